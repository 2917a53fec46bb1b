"""One measurement: time, error, passes and peak memory of a solve, and whether it was noisy."""

import gc
import math
import statistics
import time
import warnings
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import numpy as np

from normaleq import devices
from normaleq.inputs import is_sparse
from normaleq.solution import Solution
from normaleq.study.cells import PREDICTION, Cell, Row
from normaleq.study.plan import forecast, learners
from normaleq.study.plan.entrants import Entrant
from normaleq.study.plan.judges import Judge
from normaleq.study.plan.task import Answer, Task
from normaleq.study.timing import conditions, failures, slips, tuning
from normaleq.study.timing.attempt import Attempt, Point, attempt

# A solve is repeated for the first of these many seconds, and up to three times within the second.
# Its time is the median, because a first run also pays for fresh pages of memory.
_SHORT, _LONG = 0.04, 0.3
_MOST_SAMPLES = 25
_MOST_POINTS = 30  # of a curve


def load_kernels(entrant: Entrant) -> None:
    """Compiling is like importing: it happens once in a process, and is kept off the clock."""
    if entrant.compiled:
        from normaleq.kernels import loading

        loading.load()


def _coefficients_in(answer: Any) -> Any:
    return answer.coef if isinstance(answer, Solution | Answer) else answer


def verdict(judge: Judge, answer: Any, target: float) -> Row:
    """A time counts only when the error meets the target."""
    found: Row = {}
    if isinstance(answer, Solution | Answer):
        found = {"iterations": answer.iterations, "passes": answer.passes}
    if isinstance(answer, Solution):
        found |= {"method": answer.method, "probe_passes": answer.probe_passes}
        found |= {"condition_found": answer.condition} if answer.condition else {}
        found |= {"phases": answer.phases} if answer.phases else {}
    error = judge.error(_coefficients_in(answer))
    if not math.isfinite(error):
        reason = "its coefficients are not finite"
        return found | {"status": "inaccurate", "failure": "not_finite", "reason": reason}
    if error > target:
        found |= {"failure": "missed_target"}
        found |= {"reason": f"its error of {error:.3g} misses the target of {target:g}"}
    return found | {"status": "inaccurate" if error > target else "ok", "error": max(error, 0.0)}


def _thinned(curve: list[Point]) -> list[Point]:
    """Points spread evenly in the logarithm of the step, with the first and the last."""
    steps = [point.step for point in curve]
    kept = np.searchsorted(steps, np.geomspace(1, steps[-1], _MOST_POINTS).round())
    return [curve[i] for i in np.unique(kept) if math.isfinite(curve[i].error)]


class Trial:
    """An entrant on a problem. The clock covers the call from raw (X, y) to coefficients."""

    def __init__(self, cell: Cell, judge: Judge, entrant: Entrant, limit: float = math.inf) -> None:
        self.cell, self.judge, self.entrant, self.limit = cell, judge, entrant, limit
        self.predicting = cell.goal == PREDICTION
        self.follows = entrant.outside or (self.predicting and entrant.shows_iterates)
        self.memory: Row = {}

    def _attempt(self, task: Task, limit: float, judged: bool, stops: bool) -> Attempt:
        X, y = self.judge.X, self.judge.y
        if self.entrant.outside:  # it may write to them
            X, y = X.copy() if is_sparse(X) else np.copy(X), y.copy()
        error = self.judge.error if judged else None
        enough = self.cell.target if stops else -math.inf
        with nullcontext() if self.memory else conditions.peak_memory(self.memory):
            return attempt(partial(self.entrant.fit, X, y), task, limit, error, enough)

    def run(self, task: Task) -> Attempt:
        return self._attempt(task, self.limit, self.follows, self.follows and self.predicting)

    def run_without_evaluation(self, task: Task) -> Attempt:
        return self._attempt(task, self.limit, judged=False, stops=False)

    def _error(self, run: Attempt) -> float:
        return float(verdict(self.judge, run.answer, self.cell.target).get("error", math.inf))

    def first_run(self) -> tuple[Attempt, float | None]:
        """A run with tuned settings, and the seconds that tuning took besides that run."""
        entrant, judge, target = self.entrant, self.judge, self.cell.target
        began, task = time.perf_counter(), Task(0.0 if self.follows else target, judge.ridge)
        if entrant.settings:
            largest = learners.largest_eigenvalue(judge.X, judge.y, task)
            tasks = [
                Task(0.0, judge.ridge, setting) for setting in entrant.settings(judge.X, largest)
            ]
            best = tuning.best_setting(
                lambda task, limit: self._attempt(task, limit, True, True),
                tasks,
                target,
                self.limit,
            )
            task = task._replace(setting=best.setting)
        if not entrant.tunes_tolerance or self.follows:
            spent = time.perf_counter() - began if entrant.settings else None
            return self.run(task), spent
        power = 2 if self.predicting else 1  # a squared error
        task = task._replace(tolerance=target ** (1 / power))
        run = tuning.loosest_tolerance(self.run, self._error, task, target, self.limit, power)
        return run, time.perf_counter() - began - run.seconds

    def timed(self) -> Row:
        first, tuning_seconds = self.first_run()
        runs, opened = [first], time.perf_counter() - first.seconds
        while (
            runs[-1].answer is not None
            and len(runs) < _MOST_SAMPLES
            and time.perf_counter() - opened < (_LONG if len(runs) < 3 else _SHORT)
        ):
            runs.append(self.run(first.task))
        runs = [run for run in runs if run.answer is not None] or runs
        samples = [run.seconds for run in runs]
        middle = runs[samples.index(statistics.median_low(samples))]
        row: Row = self.memory | {"seconds": middle.seconds, "samples": samples}
        if self.entrant.tuned:
            chosen = middle.task.setting or middle.task.tolerance or None
            row |= {"tuning_seconds": tuning_seconds, "setting": chosen}
        if middle.curve:
            row["curve"] = [(at.seconds, at.passes, at.error) for at in _thinned(middle.curve)]
        errors = [at.error for at in middle.curve]
        if middle.answer is None:
            reason = f"it was stopped after {middle.seconds:.3g} s"
            row |= {"status": "timeout", "failure": "stopped", "reason": reason}
            if self.entrant.outside:
                row |= slips.of_stopped_run(self.judge, errors)
            return row | {"passes": middle.curve[-1].passes if middle.curve else None}
        row |= verdict(self.judge, middle.answer, self.cell.target)
        if self.entrant.outside and row["status"] != "ok":
            row |= slips.recognise(self.cell, self.judge, _coefficients_in(middle.answer), errors)
        if self.entrant.outside and self.judge.ridge and row.get("failure") == "missed_target":
            row["reason"] += "; a solver with a parameter named ridge is given the penalty"
        return row

    def trace(self) -> list[tuple[int, float]]:
        """The error against the step, counted from the start at zero, from an untimed run."""
        points: list[tuple[int, float]] = []
        last: tuple[int, Any] = -1, None

        def watch(coef: Any, passes: float | None) -> None:
            nonlocal last
            last = last[0] + 1, coef
            if not points or last[0] > 1.1 * points[-1][0]:
                points.append((last[0], self.judge.error(coef)))

        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            self.run_without_evaluation(Task(self.cell.target, self.judge.ridge, watch=watch))
        if points and last[0] > points[-1][0]:
            points.append((last[0], self.judge.error(last[1])))
        return [(step, float(f"{error:.3g}")) for step, error in points if math.isfinite(error)]


def measure(
    cell: Cell, judge: Judge, entrant: Entrant, threads: int, limit: float = math.inf
) -> Row:
    """A run that lasts longer than `limit` seconds is stopped, and its time is a lower bound."""
    row: Row = {}
    gc.collect(1)
    conditions.let_threads_settle()
    conditions.warm_memory(0 if devices.holds(judge.X) else forecast.working_bytes(cell))
    with (
        warnings.catch_warnings(action="ignore"),
        conditions.noise(row, threads),
        conditions.on_a_gpu(judge.X, row),
    ):
        try:
            row |= Trial(cell, judge, entrant, limit).timed()
        except (Exception, SystemExit) as error:
            row |= failures.describe(error, bool(entrant.steps), entrant.outside)
    return cell.row(**judge.facts | row)
