"""`make regressions BASE=main`: fail if the working tree is wrong, or is slower than BASE.

Both versions compile their kernels, and asv then times them in this environment. A cell's time is
its best sample, since other work on the machine only ever adds time. A cell that looks slower is
timed again, in fresh processes and in alternating order, and fails only if it stays slower.
"""

import ast
import io
import json
import math
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from normaleq import METHODS
from normaleq.study.cells import Case
from normaleq.study.plan import problems
from normaleq.text import aligned, duration, printable

ROOT = Path(__file__).resolve().parents[2]
FACTOR = 1.3  # by which a time may grow
_SUITE = Path(__file__).with_name("suite")
# A slower cell always gets the minimum. Further rounds run only if they fit in `_BUDGET_SECONDS`.
_MIN_ROUND_COUNT, _MAX_ROUND_COUNT = 3, 6
_BUDGET_SECONDS = 240  # counted from the start of the first round
_TIMEOUT_SECONDS = 300  # for one version's compilation, or for its part of one round

_TALL, _BROAD = Case("independent", 100_000, 40), Case("independent", 5000, 500, order="F")
# Besides the two that every method gets, these take the other routes of `auto`.
_FOR_AUTO = [Case("independent", 500, 10), Case("correlated", 20_000, 300)]
_FOR_AUTO += [Case("sparse", 40_000, 10_000), Case("conditioned", 10_000, 150, 1e5)]
CELLS = [(method, case) for method in METHODS for case in (_TALL, _BROAD)]
CELLS += [("auto", case) for case in _FOR_AUTO]


def _git(*words: str) -> bytes:
    done = subprocess.run(["git", "-C", str(ROOT), *words], capture_output=True)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()
        sys.exit(f"Error: {printable(said)}. BASE must be a commit of this repository.")
    return done.stdout


def _write_problems(folder: Path) -> list[str]:
    names = []
    for method, case in CELLS:
        known = problems.reference(case)
        names.append(f"{method}, {case.family} {case.rows}x{case.features}")
        parts = known.X, known.y, known.coef, known.scale
        (folder / f"{names[-1]}.pickle").write_bytes(pickle.dumps(parts))
    return names


class Version:
    """A copy of the package, with its best time in each cell, or the reason why it has none."""

    def __init__(self, folder: Path, problem_folder: Path) -> None:
        self.folder, self.problems = folder, problem_folder
        self.best: dict[str, float] = {}
        self.faults: dict[str, str] = {}

    def _run_python(self, *arguments: str, timeout: float) -> str:
        # asv keeps its machine file in the home folder. The user's own is left alone.
        paths = dict.fromkeys(("HOME", "USERPROFILE", "NORMALEQ_COPY"), str(self.folder))
        environment = os.environ | paths | {"NORMALEQ_PROBLEMS": str(self.problems)}
        command = [sys.executable, *arguments]
        done = subprocess.run(
            command, cwd=self.folder, env=environment, timeout=timeout, capture_output=True
        )
        return (done.stdout + done.stderr).decode(errors="replace")

    def compile_kernels(self, timeout: float) -> None:
        """Solve every cell once, so that no timed process compiles."""
        self._run_python(str(_SUITE / "solve.py"), timeout=timeout)

    def measure(self, cells: list[str], timeout: float) -> None:
        if not (self.folder / "asv.conf.json").exists():
            settings = {"version": 1, "repo": str(ROOT), "branches": ["HEAD"]}
            settings |= {"benchmark_dir": str(_SUITE), "environment_type": "existing"}
            (self.folder / "asv.conf.json").write_text(json.dumps(settings), "utf-8")
            self._run_python("-m", "asv", "machine", "--yes", timeout=timeout)
        shutil.rmtree(self.folder / "results", ignore_errors=True)
        options = ["--record-samples", "--set-commit-hash=HEAD", *(f"--bench={c}'" for c in cells)]
        said = self._run_python("-m", "asv", "run", *options, timeout=timeout)
        samples = self._samples()
        if samples is None:
            sys.exit(f"{said}\nError: asv stored no results. Its output is above.")
        for cell in cells:
            reason = self.problems / f"{cell}.reason"
            if samples.get(cell):
                self.best[cell] = min(self.best.get(cell, math.inf), *samples[cell])
            else:
                known = reason.exists() and reason.read_text("utf-8")
                self.faults[cell] = known or "it could not be imported, crashed or hung"
                reason.unlink(missing_ok=True)

    def _samples(self) -> dict[str, list[float]] | None:
        for file in self.folder.glob("results/*/*-*.json"):
            stored = json.loads(file.read_bytes())
            (columns,) = stored["results"].values()
            found = dict(zip(stored["result_columns"], columns, strict=False))
            names = map(ast.literal_eval, found["params"][0])
            return dict(zip(names, found.get("samples") or (), strict=False))
        return None


def slower(base: Version, head: Version) -> list[str]:
    both = [cell for cell in head.best if cell in base.best and cell not in head.faults]
    return [cell for cell in both if head.best[cell] > FACTOR * base.best[cell]]


def race(base: Version, head: Version, cells: list[str]) -> None:
    deadline, round_seconds = time.monotonic() + _BUDGET_SECONDS, 0.0
    for number in range(_MAX_ROUND_COUNT):
        began = time.monotonic()
        if not cells or (number >= _MIN_ROUND_COUNT and began + round_seconds > deadline):
            return
        print(f"Round {number + 1}: timing {len(cells)} cells in each version", flush=True)
        for version in (base, head)[:: -1 if number % 2 else 1]:
            version.measure(cells, _TIMEOUT_SECONDS)
        suspects = slower(base, head)
        round_seconds = (time.monotonic() - began) * len(suspects) / len(cells)
        cells = suspects


def measure_versions(base: Version, head: Version, cells: list[str]) -> None:
    """Compile both versions at once, and only then start the budget of the timed rounds."""
    print("Compiling the kernels of each version", flush=True)
    with ThreadPoolExecutor() as executor:
        list(executor.map(lambda version: version.compile_kernels(_TIMEOUT_SECONDS), (base, head)))
    race(base, head, cells)


def outcome(base: Version, head: Version, cells: list[str]) -> tuple[str, bool]:
    """A table, and whether the change passes. A cell that only BASE gets wrong is a fix."""
    lines, slow = [["cell", "before", "after", "ratio", ""]], slower(base, head)
    for cell in cells:
        before, after = base.best.get(cell), head.best.get(cell)
        times = [duration(seconds) if seconds else "-" for seconds in (before, after)]
        word = "FAILS" if cell in head.faults else "SLOWER" if cell in slow else ""
        lines.append([cell, *times, f"{after / before:.2f}" if before and after else "-", word])
    reasons = [f"{cell}: {printable(reason)}" for cell, reason in head.faults.items()]
    return "\n".join([aligned(lines), *reasons]), not (slow or head.faults)


def main(name: str) -> None:
    archive = _git("archive", "--format=zip", "--end-of-options", name, "normaleq")
    with tempfile.TemporaryDirectory() as scratch:
        shared = Path(scratch)
        base, head = Version(shared / "base", shared), Version(shared / "head", shared)
        zipfile.ZipFile(io.BytesIO(archive)).extractall(base.folder)
        caches = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / "normaleq", head.folder / "normaleq", ignore=caches)
        cells = _write_problems(shared)
        try:
            measure_versions(base, head, cells)
        except subprocess.TimeoutExpired:
            sys.exit("Failed: the solves took minutes. One hangs, or the machine is very busy.")
    table, passed = outcome(base, head, cells)
    print(table)
    if not base.best:
        sys.exit(f"Error: {name} gave no time to compare with. Choose another BASE.")
    if not passed:
        sys.exit(f"Failed: an answer is wrong, or takes over {FACTOR} times as long as at {name}.")
    print(f"Passed: all answers are right, and none takes {FACTOR} times as long as at {name}.")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "main")
