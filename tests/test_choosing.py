"""Advice and races on the user's own data."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import normaleq
from normaleq.study import race
from normaleq.study.analysis import data_advice
from normaleq.study.cells import Case, Cell
from normaleq.study.plan import problems
from normaleq.study.plan.entrants import ON_PATH, entrant
from normaleq.study.timing import measure
from tests.helpers import draw


@pytest.fixture
def unfactored(monkeypatch):
    """As for thousands of features, with a trial of twenty steps however fast they are."""
    monkeypatch.setattr(data_advice, "_FACTORED", 0)
    monkeypatch.setattr(data_advice, "_SHARE", 0)
    monkeypatch.setattr(data_advice.trial, "_FEWEST_STEPS", 20)


@pytest.mark.parametrize("condition", [3, 300, 1e8])
def test_the_condition_is_measured_and_rules_methods_out(condition):
    X, y = draw(0, 3000, 60, condition, decades=3)
    found = normaleq.advise(X.astype("f4") if condition < 1e3 else X, y)
    assert 0.5 < found.condition / condition < 2 and found.collinear is False
    assert ("cholesky" in found.ruled_out, "gd" in found.ruled_out) == (
        condition > 1e3,
        condition > 3,
    )
    assert normaleq.solve(X, y, found.named).method == found.named
    assert list(found.seconds) == list(normaleq.METHODS)
    assert normaleq.advise(X, y, ridge=1e15).condition < 2


def test_a_short_trial_does_not_flatter_the_iterative_methods(unfactored):
    easy, hard = (normaleq.advise(*draw(0, 2000, 300, condition)) for condition in (2, 1e4))
    taken = normaleq.solve(*draw(0, 2000, 300, 2), "cg", tol=1e-6).iterations
    assert 0.7 < easy.steps["cg"] / taken < 1.5 and 1.6 < easy.condition < 2.5
    assert hard.steps["cg"] > 1000 and "at least" in hard.source and hard.collinear is None
    assert hard.named == "cholesky"


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_a_short_trial_finds_copies_and_dummies(unfactored, storage):
    X, y = draw(0, 2000, 100, 1e3)
    for more in -2.54 * X[:, :1], np.eye(5)[np.arange(2000) % 5]:
        found = normaleq.advise(storage(np.c_[X, more]), y)
        assert found.collinear and found.seconds["cholesky"] == math.inf
        assert "cholesky" not in normaleq.advise(storage(np.c_[X, more]), y, ridge=1).ruled_out


def test_prediction_needs_fewer_steps(unfactored):
    X, y = draw(0, 2000, 200, 100, noise=3)
    exact, rough = (normaleq.advise(X, y, goal=goal) for goal in ("coefficients", "prediction"))
    assert "at least" in rough.source
    assert rough.steps["cg"] < exact.steps["cg"] / 10


@pytest.mark.parametrize(
    "X", [np.ones((12, 2)), np.eye(12), np.arange(12.0), 1e200 * np.vander(np.arange(12.0), 3)]
)
@pytest.mark.parametrize("goal", ["coefficients", "prediction"])
def test_degenerate_data_get_advice(X, goal):
    for y in np.zeros(12), np.arange(12.0) % 5:
        assert 0 < min(normaleq.advise(X, y, goal=goal).seconds.values()) < math.inf


def test_a_shape_assumes_real_data_and_says_where_the_answer_changes():
    shape = {"rows": 200_000, "features": 10_000}
    found = normaleq.advise(**shape)
    assert found.condition > 100 and not normaleq.METHODS[found.method].steps
    assert len(found.changes) > 1
    for before, after in zip(found.changes, found.changes[1:], strict=False):
        assert normaleq.advise(**shape, condition=after["condition"]).method == after["method"]
        assert (
            normaleq.advise(**shape, condition=after["condition"] / 1.12).method == before["method"]
        )
    with pytest.raises(ValueError, match="for advice on a shape"):
        normaleq.advise(np.eye(3), np.ones(3), rows=3)


def test_a_race_to_predict_with_a_solver_of_the_users():
    X, y = draw(0, 400, 10, 30, noise=1)
    solvers = ["cg", "cholesky", lambda X, y: np.zeros(X.shape[1])]
    table = normaleq.compare(pd.DataFrame(X), y, solvers, "30s", goal="prediction")
    assert table["status"].tolist() == ["ok", "ok", "inaccurate"]
    assert table.attrs["ridge"] > 0 and table.attrs["advice"].startswith("Use ")
    with pytest.raises(ValueError, match="one target"):
        normaleq.compare(X, np.c_[y, y])


@pytest.mark.parametrize("solver", ON_PATH)
def test_every_penalty_of_a_path_is_judged(solver):
    cell = Cell(Case("independent", 400, 40), solver, goal="path")
    judge = problems.make(cell.case, "path")
    assert measure.measure(cell, judge, entrant(solver, "path"), 2)["status"] == "ok"
    assert judge.error(judge.coef * np.r_[np.ones(19), 1.01]) == pytest.approx(0.01)


@pytest.mark.parametrize("method", ["auto", "svd", "cg"])
def test_a_full_set_of_dummies_is_named_as_the_cause(method):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": rng.random(60), "g": np.resize(list("abc"), 60), "h": np.resize(list("uv"), 60)}
    )
    X, y = pd.get_dummies(frame, dtype=float), rng.random(60)
    with pytest.warns(normaleq.RankWarning, match="dummies.*'g_a' to 'g_c', 'h_u' to 'h_v'"):
        normaleq.solve(X, y, method)
    with pytest.warns(normaleq.RankWarning) as caught:
        normaleq.solve(X[["x", "h_u"]].assign(copy=X["h_u"]), y, method)
    assert "dummies" not in str(caught[0].message)


def in_mixed_units():
    rng = np.random.default_rng(1)
    X = np.c_[rng.lognormal(14, 1, 3000), rng.poisson(30, 3000), rng.uniform(0, 1e-4, 3000)]
    return X, X @ [1e-6, 3, 1e5] + rng.normal(0, 1, 3000)


def powers_of_years():
    rng = np.random.default_rng(0)
    year = rng.integers(1990, 2025, 4000).astype(float)
    return year[:, None] ** np.arange(1, 6), np.sin(year / 6) + rng.normal(0, 0.1, 4000)


@pytest.mark.parametrize("table", [in_mixed_units, powers_of_years])
def test_a_races_penalty_predicts_as_well_as_none_whatever_the_units(table):
    judge, _ = race._judge(*table(), "prediction", None, None)
    assert judge.error(normaleq.solve(judge.X, judge.y).coef) > -0.01


@pytest.mark.parametrize("goal", ["coefficients", "prediction"])
def test_no_iteration_is_advised_where_it_would_refuse(goal):
    X, y = powers_of_years()
    with pytest.raises(normaleq.SolveError):
        normaleq.solve(X, y, "cg", tol=1e-6)
    assert {"gd", "momentum", "cg"} <= set(normaleq.advise(X, y, goal=goal).ruled_out)


def test_a_plateau_of_the_held_out_error_is_not_taken_for_its_least(monkeypatch):
    monkeypatch.setattr(data_advice.trial, "_MOST_STEPS", 12)
    X = draw(0, 3000, 40, 1e5)[0]
    weakest = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[0][:, -1]
    y = weakest * 3000**0.5 + np.random.default_rng(0).normal(0, 0.1, 3000)
    assert normaleq.advise(X, y, goal="prediction").steps["cg"] > 100
