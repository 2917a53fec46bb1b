"""The real problems, and the race to predict."""

import time
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from normaleq import SolveError, study
from normaleq.study.cells import MARGIN, PREDICTION, Case, Cell
from normaleq.study.plan import answers, designs, problems, profiles, real
from normaleq.study.plan.entrants import entrant
from normaleq.study.plan.task import Task
from normaleq.study.timing import measure, sweep
from normaleq.study.timing.attempt import attempt

FIXED = [problem for problem in real.problems().values() if problem.features]


def test_the_table_has_every_kind_of_problem():
    assert len(FIXED) >= 50 and all(problem.credit for problem in FIXED)
    assert {problem.design for problem in FIXED} == set(designs.DESIGNS)
    cases = {cell.case for cell in profiles.named("real").cells}
    assert sum(case.features >= 10_000 for case in cases) >= 4
    assert sum(case.features > case.rows for case in cases) >= 4


@pytest.mark.parametrize("problem", FIXED, ids=lambda problem: problem.name)
def test_each_problem_has_its_stated_shape(problem):
    _, target = real.columns_and_target(problem)
    assert len(target) >= problem.rows + real.held_out_rows(problem.rows)
    X, y = real.build(Case("real", 40, problem.features, problem=problem.name, row_entries=1))
    assert X.shape == (50, problem.features) and np.isfinite(X.sum()) and np.isfinite(y).all()


@pytest.mark.parametrize("name", ["concrete-cubic", "sacramento-one-hot", "yield-quadratic"])
def test_a_reference_is_the_least_squares_answer(name):
    problem = study.problem(name)
    A = (problem.X - problem.X.mean(axis=0)) / (problem.scale + (problem.scale == 0))
    residual = problem.y - problem.X @ problem.coef
    assert np.abs(A.T @ (residual - residual.mean())).max() < 1e-10 * np.linalg.norm(problem.y)
    assert problem.error(1.01 * problem.coef) == pytest.approx(0.01)


@pytest.mark.parametrize("flops", [0, 1e99])
def test_the_second_method_catches_a_wrong_reference(flops, monkeypatch):
    monkeypatch.setattr(answers, "_SVD_FLOPS", flops)
    problem, solve = study.problem("concrete-quadratic"), answers.solve
    monkeypatch.setattr(answers, "solve", lambda X, y: solve(X, y * (1 + 1e-6)))
    with pytest.raises(SolveError, match="two methods"):
        answers.least_squares(problem.X, problem.y)


def test_a_series_is_judged_on_its_future():
    case = real.problems()["sunspots-lagged"].case()
    X, y = real.build(case)
    series = real.columns_and_target(real.problems()[case.problem])[1]
    assert_allclose(y[case.rows :], series[case.rows - len(y) :])
    assert_allclose(X[case.rows + 1 :, 0], y[case.rows : -1])


@pytest.mark.parametrize("name", ["colleges-quadratic", "permeability-numeric"])
def test_the_yardstick_is_the_best_ridge(name):
    judge = problems.held_out(real.problems()[name].case())

    def error(ridge):
        fitted = Ridge(ridge).fit(judge.X, judge.y).predict(judge.X_test)
        return np.mean((fitted - judge.y_test) ** 2)

    assert error(judge.ridge) == pytest.approx(judge.best)
    assert min(map(error, judge.ridge * np.geomspace(1e-2, 1e2, 9))) > 0.999 * judge.best


@pytest.mark.parametrize("solver", profiles.ON_REAL[PREDICTION])
@pytest.mark.parametrize("name", ["ames-one-hot", "chemistry-effects"])
def test_every_entrant_predicts_as_well_as_ridge(solver, name):
    case, racer = real.problems()[name].case(), entrant(solver, PREDICTION)
    if case.sparse and not racer.sparse:
        pytest.skip("dense only")
    cell = Cell(case, solver, MARGIN, "real", PREDICTION)
    row = measure.measure(cell, problems.held_out(case), racer, 2, 20)
    assert row["status"] == "ok" and row["error"] <= MARGIN
    assert (row.get("tuning_seconds") is not None) == (racer.tuned and solver != "lbfgs")
    if racer.shows_iterates:
        seconds, passes, errors = np.transpose(row["curve"])
        assert (errors[:-1] > MARGIN).all() and (np.diff([seconds, passes]) > 0).all()
        assert (seconds[-1], passes[-1]) == (pytest.approx(row["seconds"], 0.2), row["passes"])


def test_judging_is_off_the_clock_and_a_slow_run_is_stopped():
    def steps(task):
        for _ in range(3):
            task.watch(np.zeros(1), None)
        return np.zeros(1)

    def endless(task):
        while True:
            try:
                sum(range(100))
            except Exception:
                continue

    run = attempt(steps, Task(0), 60, lambda coef: time.sleep(0.2) or 1.0)
    assert len(run.curve) == 3 and run.seconds < 0.2
    stopped = attempt(endless, Task(0), 0.05)
    assert stopped.answer is None and stopped.seconds >= 0.05


def test_without_the_data_the_study_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setattr(sweep, "find_spec", lambda name: None)
    table = study.run("tiny", out=tmp_path, solvers=["qr"]).query("family == 'real'")
    assert (
        Counter(table["status"]) == {"skipped": 2}
        and table["reason"].str.contains("[data]", regex=False).all()
    )
    monkeypatch.undo()
    table = study.run("tiny", out=tmp_path, solvers=["qr"]).query("family == 'real'")
    assert list(table["status"])[-2:] == ["ok", "ok"]
