"""A class's leaderboard, and one run against another."""

import json

import numpy as np
import pytest

import normaleq
from normaleq import study
from normaleq.errors import UsageError
from normaleq.report import colours, leads
from normaleq.report.document import Report
from normaleq.study.analysis import speedups
from normaleq.study.cells import Case, Cell
from normaleq.study.plan import outside, problems
from normaleq.study.plan.entrants import OUTSIDE
from normaleq.study.timing import measure
from tests.helpers import command
from tests.simulated import changed, saved, table, times

QUICK = table("quick")


def exact(X, y):
    return np.linalg.lstsq(np.c_[np.ones(len(X)), X], y)[0]


def descent(X, y, rate=0.5, steps=200):
    coef = np.zeros(X.shape[1])
    for _ in range(steps):
        coef = coef - rate * X.T @ (X @ coef - y) / len(X)
    return coef


def endless(X, y):
    coef = np.ones(X.shape[1])
    while True:
        yield (coef := 1.1 * coef)


@pytest.mark.parametrize(
    ("solver", "failure", "words"),
    [
        (exact, None, ""),
        (lambda X, y: tuple(exact(X, y)), None, ""),
        (lambda X, y: exact(X, y)[:, None], None, ""),
        (lambda X, y: np.linalg.lstsq(X, y), "wrong_shape", "a tuple"),
        (lambda X, y: (exact(X, y)[1:], 0.0), "wrong_shape", "a tuple"),
        (lambda X, y: None, "wrong_shape", "None"),
        (lambda X, y: y, "wrong_shape", "predictions"),
        (lambda X, y: np.roll(exact(X, y), -1), "intercept_last", "put it first"),
        (lambda X, y: np.roll(exact(X, y), -1) * 1.001, "intercept_last", "put it first"),
        (lambda X, y: -exact(X, y), "wrong_sign", "sign"),
        (lambda X, y: exact(X / X.std(axis=0), y), "left_scaled", "divide"),
        (descent, "diverged", "not centred"),
        (lambda X, y: descent(X, y, steps=2000), "diverged", "not finite"),
        (endless, "diverged", "diverge"),
        (lambda X, y: (X.T @ X) ** -1 @ X.T @ y, "missed_target", "misses"),
        (lambda X, y: descent(X, y, 0.01, 20), "missed_target", "misses"),
    ],
)
def test_the_usual_slips_are_named(solver, failure, words):
    cell = Cell(Case("independent", 300, 30), "mine")
    entrant = OUTSIDE._replace(fit=outside.as_fit(solver))
    row = measure.measure(cell, problems.make(cell.case), entrant, 1, 0.3)
    assert row["failure"] == failure and words in (row["reason"] or "")


def test_the_rate_that_is_advised_is_the_edge_of_divergence():
    cell = Cell(Case("independent", 300, 30), "mine")
    known, entrant = problems.make(cell.case), OUTSIDE._replace(fit=outside.as_fit(descent))
    rate = float(measure.measure(cell, known, entrant, 1)["reason"].split("below ")[1].split()[0])
    assert known.error(descent(known.X, known.y, 0.9 * rate)) < 1e-3
    assert known.error(descent(known.X, known.y, 1.1 * rate)) > 1e3


@pytest.mark.slow
def test_a_race_leads_with_its_leaderboard_and_a_way_to_debug(tmp_path):
    (tmp_path / "pupils.py").write_text(
        "import numpy as np\n"
        "def right(X, y): return np.linalg.lstsq(X, y)[0]\n"
        "def first_value(X, y): raise ValueError(X[0, 0] + y[0])"
    )
    solvers = "--solver", "pupils:first_value", "--solver", "pupils:right", "--solver", "qr"
    solvers += "--solver", "pupils.py:misnamed"
    options = "--profile", "tiny", "--features", 10, "--seed", 2, "--name", "Week 3"
    said = command("study", *options, *solvers, cwd=tmp_path).stdout
    assert "pupils:right leads" in said.split("solver ")[0]
    assert "could not be loaded: it has no function named misnamed" in " ".join(said.split())
    (folder,) = (tmp_path / "reports").glob("week-3-*")
    assert "<h1>Who was right" in (folder / "index.html").read_text("utf-8")
    board = json.loads((folder / "findings.json").read_bytes())["leaderboard"]
    (failure,) = board[1]["failures"]
    again = eval(failure["example"], {"normaleq": normaleq})
    assert failure["example"] in said
    assert failure["reason"] == f"ValueError: {again.X[0, 0] + again.y[0]} (line 3 of pupils.py)"
    with pytest.raises(UsageError, match="holds the run 'Week 3'"):
        study.run("tiny", out=folder, name="Week 4")


def test_right_answers_rank_before_speed():
    def entered(name, change):
        own = [row for row in QUICK if (row["solver"], row["sweep"]) == ("cholesky", "features")]
        return [row | {"solver": name, "kind": "outside"} | change(row) for row in own]

    def careless(row):
        return times(0.1)(row) | ({"status": "inaccurate"} if row["features"] == 400 else {})

    rows = QUICK + entered("a", careless) + entered("b", times(3)) + entered("c", times(2))
    own = [one for one in Report(rows).evidence.leaderboard if one["outside"]]
    assert [one["solver"] for one in own] == ["c", "b", "a"]
    assert own[1]["time_over_fastest"] == pytest.approx(1.5 * own[0]["time_over_fastest"])


def test_each_of_a_class_has_its_own_colour():
    found = colours.of(map(str, range(80)))
    assert len({found[str(number)] for number in range(80)} - set(colours.BUILT_IN.values())) == 80


def only(*solvers):
    return [row for row in QUICK if row["solver"] in solvers]


def test_two_runs_of_one_machine_lead_with_speed_ups(tmp_path):
    faster = [row | {"name": "tuned"} for row in changed(only("auto", "qr"), ["qr"], times(0.5))]
    folders = saved(tmp_path / "a", only("auto", "qr")), saved(tmp_path / "b", faster)
    said = command("report", *folders, "--out", tmp_path).stdout
    assert said.startswith("Against A, “tuned” is faster for qr (2.00×). 1 of 2 showed no clear")
    assert "crossover" not in said
    assert "<h1>“tuned” against A</h1>" in (tmp_path / "index.html").read_text("utf-8")


def test_what_two_runs_share_is_compared():
    def lead(*runs):
        return leads.of(Report(*runs).findings)["speedups"][0]

    assert "qr against cholesky" in lead(only("cholesky"), only("qr")).answer
    one_thread = [row | {"machine": row["machine"] | {"threads": 1}} for row in only("qr")]
    assert "threads (2 in A, 1 in B)" in lead(only("qr"), one_thread).method
    wrong = changed(only("qr"), ["qr"], lambda _: {"status": "inaccurate"})
    assert "only in A" in lead(only("qr"), wrong).notes[0].text
    assert "no problem in common" in lead(only("qr"), only("sgd")).answer


@pytest.mark.parametrize("count", [1, 4, 20])
def test_intervals_hold_the_true_speed_up(count):
    rng, held, rows = np.random.default_rng(count), 0, only("qr")[:count]
    for _ in range(200):
        drift = rng.lognormal(0, 0.04) / 1.5
        (one,) = speedups.of(rows, [r | times(drift * rng.lognormal(0, 0.12))(r) for r in rows])
        held += one["low"] < 1.5 < one["high"]
    assert held >= 186 and one["high"] / one["low"] < (2.1 if count == 1 else 1.6)


def test_a_busy_run_is_named_and_the_others_are_drawn():
    busy = [row | {"name": "seat-1", "noisy": True} for row in only("gd", "cholesky")]
    report = Report(busy, [row | {"name": "seat-2"} for row in only("gd", "cholesky")])
    assert "crossover" in report.figures and not report.findings["busy"]
    (lead,) = leads.of(report.findings)["speedups"]
    assert lead.answer.startswith("Other work disturbed the timings of “seat-1”")
    assert "in common" not in lead.answer
