"""Users' own solvers: generators, changed ones, and ones that meddle with their process."""

import json
import subprocess
from functools import partial

import numpy as np
import psutil
import pytest

from normaleq import study
from normaleq.report.document import Report
from normaleq.study import results
from normaleq.study.cells import Case, Cell
from normaleq.study.plan import outside
from normaleq.study.plan.task import Task
from normaleq.study.timing.isolation import Bench
from tests.helpers import NORMALEQ, needs_posix
from tests.test_study import is_gone, wait_for

SOLVERS = """
import os, time
import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

def meddles(X, y):
    threadpool_limits(1)
    os.chdir("/")
    return np.linalg.lstsq(X, y)[0]

def looks(X, y):
    open("seen", "w").write(str(max(pool["num_threads"] for pool in threadpool_info())))
    return np.linalg.lstsq(X, y)[0]

def forks(X, y):
    if not os.path.exists("child") and not os.fork():
        os.fork() and os._exit(0)
        open("child", "w").write(str(os.getpid()))
        while True:
            time.sleep(0.01)
    time.sleep(0.4)
    return np.linalg.lstsq(X, y)[0]

def shouts(X, y):
    raise ValueError("\\x1b[2J \\ud800")
"""
SMALL = {"features": [10], "rows_per_feature": [20]}
CELL = partial(Cell, Case("independent", 100, 10))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(SOLVERS)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("goal", ["coefficients", "prediction"])
@pytest.mark.slow
def test_a_generator_gets_a_curve(goal, folder):
    def sgd(X, y, ridge=0.0):
        A, coef = X - X.mean(axis=0), np.zeros(X.shape[1])
        for _ in range(300):
            coef -= 0.3 * (A.T @ (A @ coef - y) + ridge * coef) / len(X)
            yield coef

    table = study.run("tiny", out="out", solvers=[sgd, "cholesky"], goal=goal, **SMALL)
    own = table.query("solver == 'your-sgd'")
    assert set(own["status"]) == {"ok"} and set(table["goal"]) == {goal}
    assert (own["iterations"] == 300).all() == (goal == "coefficients")
    for curve, target in zip(own["curve"], own["target"], strict=True):
        assert curve[0][2] > target >= curve[-1][2]
    report = Report([row | {"noisy": False} for row in results.read(folder / "out")])
    assert report.figure(f"convergence-independent-{goal}-time", "your-sgd").axes[0].lines


@pytest.mark.slow
def test_other_arguments_and_other_closures_are_measured_again():
    def ridge(X, y, alpha):
        return np.linalg.solve(X.T @ X + alpha * np.eye(X.shape[1]), X.T @ y)

    def closure(alpha):
        return lambda X, y: ridge(X, y, alpha)

    for make in closure, lambda alpha: partial(ridge, alpha=alpha):
        for alpha, status in (0, "ok"), (1000, "inaccurate"), (0, "ok"):
            table = study.run("tiny", out="out", solvers=[make(alpha), "qr"], **SMALL)
            name = "<lambda>" if make is closure else "ridge"
            assert set(table[table["solver"] == name]["status"]) == {status}


@needs_posix
def test_a_meddling_solver_does_not_touch_the_others(folder):
    with Bench(2, {name: f"mine:{name}" for name in ("meddles", "looks", "forks")}) as bench:
        for name in "meddles", "looks", "forks", "qr":
            assert bench.measure(CELL(name), 30)["status"] == "ok"
        child = psutil.Process(int((folder / "child").read_text("utf-8")))
        wait_for(lambda: child.status() == psutil.STATUS_STOPPED)
        assert int((folder / "seen").read_text("utf-8")) == bench.machine()["threads"]
    wait_for(lambda: is_gone(child))


@needs_posix
def test_a_forked_child_dies_with_a_killed_study(folder):
    arguments = ["study", "--solver", "mine:forks", "--features", "10", "--out", "out"]
    with subprocess.Popen([*NORMALEQ, *arguments], stderr=subprocess.DEVNULL) as parent:
        wait_for(lambda: (folder / "child").exists() and (folder / "child").read_text("utf-8"))
        child = psutil.Process(int((folder / "child").read_text("utf-8")))
        parent.kill()
    wait_for(lambda: is_gone(child))


def test_error_text_is_plain():
    with Bench(outside={"shouts": "mine:shouts"}) as bench:
        assert bench.measure(CELL("shouts"), 30)["reason"] == (
            r"ValueError: \x1b[2J \ud800 (line 25 of mine.py)"
        )


@pytest.mark.slow
def test_noisy_rows_are_measured_again_by_the_next_run(folder):
    options = SMALL | {"solvers": ["qr"], "out": "out"}
    study.run("tiny", **options)
    file = folder / "out" / results.FILE
    rows = [json.loads(line) | {"noisy": True} for line in file.read_text("utf-8").splitlines()]
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    again = study.run("tiny", **options).iloc[len(rows) :]
    assert set(again["seed"]) == {row["seed"] for row in rows}


def test_penalties_and_last_answers_reach_the_right_place():
    def needs(X, y, ridge):
        yield [0]
        return [ridge]

    def run(function, ridge):
        return outside.as_fit(function)(None, None, Task(0, ridge)).coef

    assert (run(needs, 0.0), run(needs, 2.0), run(partial(needs, ridge=9), 2.0)) == ([0], [2], [9])
    assert run(lambda X, y, ridge=5: iter([[ridge]]), 0.0) == [5]
    with pytest.raises(ValueError, match="tuple; return or yield the 2 coefficients alone"):
        study.problem("independent", 1e2, 2).error((1, np.ones(2)))


def test_functions_that_share_a_name_are_numbered():
    solvers = [lambda X, y: np.zeros(10), lambda X, y: np.linalg.lstsq(X, y)[0], "qr"]
    table = study.run(
        "tiny", out="out", solvers=solvers, features=np.array([10]), rows_per_feature=5
    )
    found = table.groupby("solver")["status"].agg(set).to_dict()
    assert found == {"<lambda>": {"inaccurate"}, "<lambda>-2": {"ok"}, "qr": {"ok"}}
