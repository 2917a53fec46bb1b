"""What fails `make regressions` and `asv run`, and what does not."""

import importlib
import math
from types import SimpleNamespace

import pytest

from benchmarks.regressions import gate
from normaleq.study.analysis import promises
from normaleq.study.cells import Case, Cell
from normaleq.study.rows import complete
from tests.helpers import ROOT


class Scripted(gate.Version):
    """Each round gives the next time. None is a wrong answer."""

    def __init__(self, *times):
        super().__init__(None, None)
        self.times = list(times)

    def measure(self, cells, timeout):
        seconds = self.times.pop(0) if self.times[1:] else self.times[0]
        if seconds is None:
            self.faults["cell"] = "wrong answer"
        else:
            self.best["cell"] = min(seconds, self.best.get("cell", math.inf))


@pytest.mark.parametrize(
    ("before", "after", "passes"),
    [
        ([1], [1.2], True),
        ([1], [3, 2, 1.1], True),
        ([1], [2], False),
        ([1.5, 1], [2.1, 1.9], False),
        ([1], [None], False),
        ([None], [1], True),
    ],
)
def test_only_a_lasting_slowdown_or_a_wrong_answer_fails(before, after, passes):
    base, head = Scripted(*before), Scripted(*after)
    gate.race(base, head, ["cell"])
    assert gate.outcome(base, head, ["cell"])[1] == passes


@pytest.mark.parametrize(
    ("compile_seconds", "round_seconds", "times", "expected_rounds", "passes"),
    [
        (0, 10, [1], 1, True),
        (200, 30, [2, 2, 2, 2, 2, 1], 6, True),
        (200, 250, [2, 2, 1], 3, True),
        (200, 30, [2], 6, False),
        (0, 55, [2], 4, False),
        (200, 250, [2], 3, False),
        (200, 30, [None], 1, False),
    ],
)
def test_the_budget_excludes_compilation_and_leaves_later_rounds(
    compile_seconds, round_seconds, times, expected_rounds, passes, monkeypatch
):
    compilations, measurements = [], []

    class Simulated(Scripted):
        def compile_kernels(self, timeout):
            assert timeout > compile_seconds and not measurements
            compilations.append(compile_seconds)

        def measure(self, cells, timeout):
            assert timeout > round_seconds / 2 and len(compilations) == 2
            measurements.append(round_seconds / 2)
            super().measure(cells, timeout)

    clock = SimpleNamespace(monotonic=lambda: sum(compilations + measurements))
    monkeypatch.setattr(gate, "time", clock)
    base, head = Simulated(1), Simulated(*times)
    gate.measure_versions(base, head, ["cell"])
    assert len(measurements) == 2 * expected_rounds
    assert gate.outcome(base, head, ["cell"])[1] == passes


def test_compilation_solves_every_cell_with_the_copy_despite_errors(tmp_path, monkeypatch):
    monkeypatch.setattr(gate, "CELLS", [(m, Case("independent", 200, 5)) for m in ("qr", "gd")])
    gate._write_problems(tmp_path)
    (copy := tmp_path / "copy").mkdir()
    (copy / "normaleq.py").write_text(
        "def solve(X, y, method):\n    open(f'{method}.solved', 'w').close()\n    raise ValueError"
    )
    gate.Version(copy, tmp_path).compile_kernels(120)
    assert {path.stem for path in copy.glob("*.solved")} == {"qr", "gd"}


def test_asv_times_the_copy_and_names_its_wrong_answer(tmp_path, monkeypatch):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a checkout")
    monkeypatch.setattr(gate, "CELLS", [(m, Case("independent", 200, 5)) for m in ("qr", "gd")])
    right, wrong = gate._write_problems(tmp_path)
    (tmp_path / "copy").mkdir()
    (tmp_path / "copy" / "normaleq.py").write_text(
        "import numpy as np, types\n"
        "def solve(X, y, method):\n"
        "    coef = np.linalg.lstsq(X, y)[0] + (method == 'gd')\n"
        "    return types.SimpleNamespace(coef=coef, predict=lambda X: X @ coef)",
        "utf-8",
    )
    version = gate.Version(tmp_path / "copy", tmp_path)
    version.measure([right, wrong], 120)
    assert list(version.best) == [right] and version.faults[wrong].startswith("wrong answer")


def row(solver, condition, status, failure, error=None):
    cell = Cell(Case("conditioned", 500, 100, condition), solver)
    return complete(cell.row(status, failure=failure, error=error, seconds=1.0))


@pytest.mark.parametrize(
    ("found", "at_fault"),
    [
        (row("auto", 1e8, "inaccurate", "missed_target", 0.1), True),
        (row("cholesky", 10, "inaccurate", "missed_target", 1e-5), True),
        (row("cholesky", 1e6, "inaccurate", "missed_target", 1e-4), False),
        (row("cholesky", 1e8, "failed", "refused"), False),
        (row("qr", 10, "failed", "refused"), True),
        (row("qr", 1e12, "failed", "raised"), True),
        (row("gd", 1e4, "inaccurate", "missed_target", 1e-3), True),
        (row("gd", 1e4, "failed", "not_converged"), False),
        (row("gd", 2, "failed", "diverged"), True),
        (row("textbook", 2, "inaccurate", "missed_target", 1), False),
    ],
)
def test_a_method_is_at_fault_only_beyond_its_theory(found, at_fault):
    assert bool(promises.broken(found)) == at_fault


def test_asv_is_given_a_failure_and_not_a_skip(monkeypatch):
    monkeypatch.setenv("NORMALEQ_PROFILE", "tiny")
    suite = importlib.import_module("benchmarks.study")
    monkeypatch.setattr(suite, "_row", lambda _: row("qr", 10, "inaccurate", "missed_target", 1))
    with pytest.raises(AssertionError, match="qr is wrong"):
        suite.Conditioning().track_seconds(suite.Conditioning.params[0][0], "qr")
