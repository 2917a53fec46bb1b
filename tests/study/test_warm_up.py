"""A user's solver imports and compiles in a first call that is off the clock and off the budget."""

import itertools
import time
from types import SimpleNamespace

import numpy as np
import pytest

import normaleq
from normaleq import study
from normaleq.study.cells import Case, Cell
from normaleq.study.plan import outside, problems
from normaleq.study.plan.entrants import OUTSIDE
from normaleq.study.timing import isolation, warm_up
from tests.study.helpers import simulate_quiet_machine

CELL = Cell(Case("independent", 100, 10), "mine")
# A compilation takes 1000 s on the worker's timer, and on the study's by way of the file.
SOLVERS = """
import time
import numpy as np

shapes, perf_counter = set(), time.perf_counter
time.perf_counter = lambda: perf_counter() + 1000 * len(shapes)

def spend_time():
    with open("compilations", "a") as file:
        file.write("x")

def function(X, y):
    if X.shape not in shapes:
        shapes.add(X.shape)
        spend_time()
    return np.linalg.lstsq(X - X.mean(axis=0), y)[0]

def generator(X, y):
    yield np.zeros(X.shape[1])
    yield function(X, y)

spend_time()
"""


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    (path := tmp_path / "compilations").touch()
    (tmp_path / "mine.py").write_text(SOLVERS)
    monotonic = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 1000 * path.stat().st_size)
    monkeypatch.chdir(tmp_path)
    simulate_quiet_machine(monkeypatch)
    return path


def test_a_study_does_not_count_imports_or_compilation_for_each_shape(compilations):
    solvers = ["mine.py:function", "mine.py:generator", "textbook"]
    table = study.run("tiny", out="out", solvers=solvers, features=[10, 20], rows_per_feature=5)
    assert compilations.read_text() == "x" * 6
    assert set(table["status"]) == {"ok"} and table["solver"].nunique() == 3
    assert table["seconds"].max() < 1000 and table["wall"].sum() < 1000


def test_compare_does_not_count_compilation(compilations):
    problem = study.problem("independent", 200, 5)
    solvers = ["mine.py:generator", "mine.py:function"]
    table = normaleq.compare(problem.X, problem.y, [*solvers, "textbook"], 500)
    assert compilations.read_text() == "x" * 4
    assert list(table["status"]) == ["ok"] * 3 and table["seconds"].max() < 1000


def test_a_warm_up_may_outlast_the_limit_of_the_measurement(tmp_path):
    (tmp_path / "slow_import.py").write_text("import time\ntime.sleep(1.2)")
    (tmp_path / "mine.py").write_text(
        "import numpy as np\n"
        "def fit(X, y):\n    import slow_import\n    return np.linalg.lstsq(X, y)[0]"
    )
    with isolation.Bench(outside={"mine": f"{tmp_path}/mine.py:fit"}) as bench:
        measurement = bench.measure(CELL, 1.0)
    assert measurement["status"] == "ok" and max(measurement["samples"]) < 1.2


def run_warm_up(function, timeout):
    solver = OUTSIDE._replace(fit=outside.as_fit(function))
    return warm_up.run_warm_up(CELL, problems.make(CELL.case), solver, 0.01, timeout)


def test_an_endless_generator_is_stopped_once_it_is_warm(monkeypatch):
    monkeypatch.setattr(warm_up, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    iterates = itertools.repeat(np.zeros(10), 1000)
    assert run_warm_up(lambda X, y: iterates, 60) == {}
    assert len(list(iterates)) == 1000 - 4


def test_a_failed_warm_up_is_the_measurement():
    def loop_forever(X, y):
        while True:
            pass

    measurement = run_warm_up(loop_forever, 0.05)
    assert (measurement["status"], measurement["seconds"]) == ("timeout", 0.01)
    assert run_warm_up(lambda X, y: 1 / 0, 60)["reason"].startswith("ZeroDivisionError")


@pytest.mark.parametrize(
    ("status", "warm_up_seconds", "overhead", "next_allowance"),
    [("ok", 5, 4, 8), ("ok", 1, 0, 0), ("ok", 21, 20, 30), ("timeout", 40, 30, 0)],
)
def test_only_the_first_warm_up_gets_the_full_allowance(
    status, warm_up_seconds, overhead, next_allowance
):
    history = warm_up.OverheadHistory()
    assert history.get_allowance(CELL) == 30
    assert history.record_overhead(CELL, warm_up_seconds, CELL.row(status, seconds=1)) == overhead
    assert history.get_allowance(Cell(Case("correlated", 900, 30), "mine")) == next_allowance
    assert history.get_allowance(Cell(Case("independent", 100, 10, order="F"), "mine")) == 30
