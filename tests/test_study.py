"""The measuring machinery, run for real on small problems."""

import errno
import getpass
import json
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from normaleq import METHODS, container, solve, study
from normaleq.errors import UsageError
from normaleq.study import interface, results
from normaleq.study.cells import FAMILIES, Case, Cell
from normaleq.study.plan import problems, profiles
from normaleq.study.plan.entrants import ENTRANTS, Entrant
from normaleq.study.rows import complete, current
from normaleq.study.timing import measure, warm_up
from normaleq.study.timing.isolation import Bench
from normaleq.study.timing.sweep import Sweep
from tests.helpers import NORMALEQ, command, error, exact, needs_posix
from tests.study.helpers import simulate_quiet_machine

SOLVERS = """
import os
import numpy as np

def good(X, y):
    print("chatter")
    coef = np.linalg.lstsq(X, y)[0]
    X[:] = 0
    return coef

def zeros(X, y): return np.zeros(X.shape[1])
def short(X, y): return [1.0]
def raises(X, y): open(os.path.abspath("no/such/file.txt"))
def greedy(X, y): return np.ones(2**50)
def segfaults(X, y): os.abort()

def hangs(X, y):
    open("hanging", "w").close()
    sum(range(10**15))  # holds the GIL
"""
SMALL = {"features": [10, 20], "rows_per_feature": [5], "solvers": ["cholesky"]}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(SOLVERS)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("family", FAMILIES[:-1])
@pytest.mark.parametrize("intercept", [True, False])
def test_the_planted_answer_is_the_exact_one(family, intercept):
    case = Case(family, 90, 8, 1e3 if family == "conditioned" else None, seed=3)
    known = problems.make(case)
    X = known.X.toarray() if family == "sparse" else known.X
    assert known.error(exact(X, known.y, intercept)[0]) < 1e-12
    assert np.linalg.norm(X @ known.coef - known.y) > 1e-5
    assert known.error(known.coef + 1) == pytest.approx(error(known.coef + 1, known.coef, X))
    assert np.array_equal(problems.make(case).y, known.y)
    assert Case.parse(str(case)) == case


def test_families_have_the_structure_they_claim():
    X = problems.make(Case("correlated", 20_000, 4)).X
    assert np.diag(np.corrcoef(X.T), 1) == pytest.approx(0.9, abs=0.01)
    known = problems.make(Case("conditioned", 500, 100, 1e6))
    assert solve(known.X, known.y, "svd").condition == pytest.approx(1e6, rel=0.15)


@pytest.mark.parametrize(
    "solver",
    [n for n in ENTRANTS if not n.startswith(("gd-", "sklearn-", "sgd", "adam", "torch-"))],
)
def test_every_entrant_meets_the_target(solver):
    if not ENTRANTS[solver].installed():
        pytest.skip("not installed")
    cell = Cell(Case("independent", 400, 20), solver)
    row = measure.measure(cell, problems.make(cell.case), ENTRANTS[solver], 2, 10)
    assert (row["status"], row["reason"]) == ("ok", None)


def test_memory_is_the_peak_above_the_input():
    cell = Cell(Case("independent", 200_000, 50), "greedy")
    known = problems.make(cell.case)
    greedy = Entrant(lambda *_: time.sleep(np.ones(2**24)[0] / 9) or known.coef, "")
    row = measure.measure(cell, known, greedy, 2)
    assert row["peak_bytes"] == pytest.approx(2**27, rel=0.1)


def test_a_busy_machine_is_noticed():
    cell, cores = Cell(Case("independent", 50, 5), "slow"), len(container.processors())
    known = problems.make(cell.case)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            slow = Entrant(lambda *_: time.sleep(0.5) or known.coef, "")
            row = measure.measure(cell, known, slow, cores)
        finally:
            busy.kill()
    assert row["noisy"]
    quiet = complete(row | {"noisy": False})
    assert current([complete(row), quiet]) == [quiet]


@pytest.mark.parametrize(
    ("busy_cores", "thread_count", "is_noisy"), [(0, 4, False), (1, 2, False), (2, 4, True)]
)
def test_only_work_on_the_solvers_cores_is_noise(busy_cores, thread_count, is_noisy, monkeypatch):
    def get_cpu_times(percpu):
        idle = [0.0] * busy_cores + [time.perf_counter()] * (4 - busy_cores)
        return [SimpleNamespace(idle=seconds) for seconds in idle]

    def solve_in_1000_seconds(*_):
        elapsed.append(1000)
        return problem.coef

    cell, elapsed = Cell(Case("independent", 50, 5), "slow"), []
    problem, perf_counter = problems.make(cell.case), time.perf_counter
    monkeypatch.setattr(time, "perf_counter", lambda: perf_counter() + sum(elapsed))
    monkeypatch.setattr(container, "processors", lambda: [0, 1, 2, 3])
    monkeypatch.setattr(psutil, "cpu_times", get_cpu_times)
    row = measure.measure(cell, problem, Entrant(solve_in_1000_seconds, ""), thread_count)
    assert (row["status"], row["noisy"]) == ("ok", is_noisy)


@pytest.mark.slow
def test_a_bad_outside_solver_costs_its_own_rows_only(folder, monkeypatch):
    monkeypatch.setattr(warm_up, "MAX_OVERHEAD_SECONDS", 0.0)
    simulate_quiet_machine(monkeypatch)
    names = ["zeros", "short", "raises", "greedy", "segfaults", "hangs", "good"]
    solvers = ["cholesky", *(f"{name}=mine:{name}" for name in names)]
    table = study.run("tiny", out="out", **SMALL | {"solvers": solvers, "features": [10]})
    assert table.groupby("solver")["status"].agg(set).to_dict() == {
        "cholesky": {"ok"},
        "good": {"ok"},
        "zeros": {"inaccurate"},
        "short": {"failed"},
        "raises": {"failed"},
        "greedy": {"out_of_memory"},
        "segfaults": {"crashed"},
        "hangs": {"timeout", "skipped"},
    }
    assert table[table["status"] != "ok"]["reason"].notna().all()
    text = (folder / "out" / results.FILE).read_text("utf-8")
    assert "file.txt" in text
    for private in str(folder), sys.prefix, f'"{socket.gethostname()}"', f'"{getpass.getuser()}"':
        assert private not in text
    for line in text.splitlines():
        assert json.loads(line, parse_constant=pytest.fail)["format"] == 2


def test_a_function_from_python_and_an_edited_solver(folder):
    table = study.run(
        "tiny", out="a", **SMALL | {"solvers": [lambda X, y: np.linalg.pinv(X) @ y, "qr"]}
    )
    assert set(table["solver"]) == {"<lambda>", "qr"} and set(table["status"]) == {"ok"}
    options = SMALL | {"solvers": ["qr", "mine.py:good"], "features": [10]}
    before = set(study.run("tiny", out="b", **options)["solver_version"].dropna())
    (folder / "mine.py").write_text(SOLVERS.replace("return coef", "return 2 * coef"))
    after = study.run("tiny", out="b", **options).query("solver == 'mine:good'")
    assert set(after["status"]) == {"inaccurate"} and before.isdisjoint(after["solver_version"])


@pytest.mark.parametrize("how", ["killed", pytest.param("interrupted", marks=needs_posix)])
@pytest.mark.slow
def test_kill_and_resume(folder, how):
    arguments = ["study", "--profile", "tiny", "--out", "out"]
    file = folder / "out" / results.FILE
    with subprocess.Popen([*NORMALEQ, *arguments], stderr=subprocess.PIPE) as first:
        wait_for(lambda: file.exists() and file.read_text("utf-8").count("\n") >= 3)
        workers = psutil.Process(first.pid).children(recursive=True)
        first.kill() if how == "killed" else first.send_signal(signal.SIGINT)
        assert b"Traceback" not in first.stderr.read()
    assert workers
    wait_for(lambda: all(map(is_gone, workers)))
    quiet_rows = [row | {"noisy": False} for row in results.read(file)]
    kept = "".join(json.dumps(row) + "\n" for row in quiet_rows)
    file.write_text(kept + '{"format":1,"solver":"to')
    done = command(*arguments)
    assert done.returncode == 0 and "index.html" in done.stdout
    assert file.read_text("utf-8").startswith(kept)
    resumed_cells = set(map(Cell.of, results.read(file)[len(quiet_rows) :]))
    assert resumed_cells and resumed_cells.isdisjoint(map(Cell.of, quiet_rows))
    assert {Cell.of(row) for row in results.read(file)} == set(profiles.named("tiny").cells)


def test_a_hung_worker_dies_with_its_parent_which_held_the_folder(folder):
    arguments = ["study", "--solver", "mine:hangs", "--features", "10", "--out", "out"]
    with subprocess.Popen([*NORMALEQ, *arguments], stderr=subprocess.DEVNULL) as first:
        wait_for((folder / "hanging").exists)
        workers = psutil.Process(first.pid).children(recursive=True)
        with pytest.raises(UsageError, match="Another study"), results.appending(Path("out"), {}):
            pass
        first.kill()
    assert workers
    wait_for(lambda: all(map(is_gone, workers)))


@pytest.mark.slow
def test_a_full_disk_loses_nothing(folder, monkeypatch):
    simulate_quiet_machine(monkeypatch)
    real = results.Log.add

    def add(log, row):
        if len(log.rows) == 2:
            with log.path.open("a") as file:
                file.write('{"format":1,"sol')
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(log, row)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(results.Log, "add", add)
        study.run("tiny", out="out", **SMALL)
    before = results.read(Path("out"))
    study.run("tiny", out="out", **SMALL)
    after = results.read(Path("out"))
    assert after[:2] == before and len(after) == len({Cell.of(row) for row in after}) == 6
    study.run("tiny", out="out", **SMALL)
    assert results.read(Path("out")) == after


def test_other_thread_counts_are_never_pooled(folder):
    if container.cores() < 2:
        pytest.skip("needs two cores")
    assert study.run("tiny", out="out", threads=1, **SMALL)["machine"][0]["threads"] == 1
    before = (folder / "out" / results.FILE).read_bytes()
    with pytest.raises(UsageError, match="threads: 1, now 2"):
        study.run("tiny", out="out", threads=2, **SMALL)
    assert (folder / "out" / results.FILE).read_bytes() == before


def test_cells_that_cannot_fit_are_skipped_with_the_reason(folder):
    table = study.run("tiny", out="out", **SMALL | {"features": [5_000_000]})
    assert set(table["status"]) == {"skipped"}
    assert "memory" in table["reason"][0]


def test_a_trace_follows_the_error_down():
    with Bench() as bench:
        trace = bench.measure(Cell(Case("independent", 200, 20), "gd", sweep="lessons"), 30)[
            "trace"
        ]
    assert trace[0] == [0, 1] and trace[-1][1] <= 1e-6


@pytest.mark.parametrize(
    ("name", "features", "rows"), [("standard", 12_000, 10**6), ("full", 20_000, 10**7)]
)
def test_profiles_reach_their_sizes(name, features, rows):
    profile = profiles.named(name)
    top = {cell.solver for cell in profile.required if cell.case.features == features}
    assert top >= {"inverse", "cholesky", "qr", "gd"}
    assert not any(cell.sweep == "peers" for cell in profile.required)
    assert max(cell.case.rows for cell in profile.cells if cell.sweep == "samples") == rows
    assert {cell.solver for cell in profile.cells} >= set(METHODS)


def test_descent_on_large_correlated_columns_is_bounded_and_not_skipped(tmp_path):
    profile = profiles.named("full")
    cell = Cell(Case("correlated", 50_000, 10_000), "gd")
    with Bench() as bench, results.appending(tmp_path, bench.machine()) as log:
        sweep = Sweep(bench, log, profile)
        rival = sweep.forecast.rival_seconds(cell)
        assert cell in profile.required and rival < sweep._limit(cell) < 2 * rival


def test_budgets():
    assert list(map(interface.parse_budget, ["90s", "10m", "1h30m", "2 MIN", 45])) == [
        90,
        600,
        5400,
        120,
        45,
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["study", "--budget", "soon"], "90s, 10m"),
        (["study", "--profile", "huge"], "quick, standard"),
        (["study", "--solver", "newton"], "module:function"),
        (["study", "--solver", "nowhere:fit"], "No module named"),
        (["study", "--features", "1.5"], "whole numbers"),
        (["study", "--family", "conditioned"], "--condition"),
        (["report"], "asv run"),
        (["report", "mine.py"], "not valid JSON"),
        (["advise", "--rows", "0", "--features", "3"], "--rows"),
    ],
)
def test_mistakes_get_one_message(folder, arguments, cause):
    done = command(*arguments)
    assert done.returncode and cause in done.stderr
    assert not (folder / "reports").exists()
