"""Measure in worker processes, so that a crash, a hang or a lack of memory costs one row.

The built-in entrants share a worker. Each outside solver has its own, so that nothing it does to
its process can touch the others.
"""

import contextlib
import secrets
import tempfile
import time
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

import psutil

from normaleq import container
from normaleq.errors import UsageError
from normaleq.study.cells import COEFFICIENTS, NUMPY, Case, Cell, Row
from normaleq.study.plan.entrants import entrant
from normaleq.study.timing import conditions
from normaleq.study.timing.process import Lost, Worker
from normaleq.study.timing.warm_up import OverheadHistory

_SETUP_SECONDS = 1200.0
_KEPT_ENTRIES = 2**23  # an outside solver's worker gives up a larger problem between cells


@dataclass
class _Seat:
    """A worker, and what it has loaded."""

    worker: Worker
    stamp: Row  # for each row that it measures
    problem: tuple[Case, str] | None = None
    entered: dict[tuple[str, str], Row] = field(default_factory=dict)
    warm_shapes: set[tuple[Case, str]] = field(default_factory=set)  # cases with seed 0, and goals


class Bench:
    def __init__(
        self,
        threads: int | None = None,
        outside: dict[str, str] | None = None,
        files: dict[bool, Path] | None = None,
        rates: bool = False,
        device: str = NUMPY,
    ) -> None:
        """`files` hold the judge of a race, by whether X is sparse. With `rates`, each worker times
        the BLAS.
        """
        self.threads, self.outside, self.files, self.rates = threads, outside or {}, files, rates
        self.device = device
        self.run, self._replicates = secrets.token_hex(4), 0
        self._seats: dict[str | None, _Seat] = {}
        self._kept = tempfile.TemporaryDirectory(prefix="normaleq-")
        self.unloaded: dict[str, str] = {}  # the outside solvers that could not be loaded, and why
        self._unmade: dict[tuple[Case, str], Row] = {}
        self._overheads, self._unbudgeted_seconds = OverheadHistory(), 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for key in list(self._seats):
            self._leave(key)
        self._kept.cleanup()

    def read_budget_clock(self) -> float:
        """Return monotonic seconds, less those in which users' solvers imported or compiled."""
        return time.monotonic() - self._unbudgeted_seconds

    def _leave(self, key: str | None) -> None:
        if seat := self._seats.pop(key, None):
            seat.worker.stop()

    def renew(self) -> None:
        """Go on in a fresh process, whose memory and threads fall differently."""
        self._leave(None)

    def _key(self, solver: str) -> str | None:
        return solver if solver in self.outside else None

    def _seat(self, key: str | None) -> _Seat:
        if key not in self._seats:
            self._replicates += 1
            stamp = {"run": self.run, "replicate": self._replicates}
            self._seats[key] = _Seat(Worker(self.threads, self.device), stamp)
        return self._seats[key]

    @property
    def problem(self) -> tuple[Case, str] | None:
        """The case and the goal that the shared worker holds."""
        return self._seats[None].problem if None in self._seats else None

    def _enter(self, seat: _Seat, solver: str, goal: str) -> Row:
        reference = self.outside.get(solver)
        if (key := (solver, "" if reference else goal)) not in seat.entered:
            start = time.monotonic()
            try:
                seat.entered[key] = seat.worker.ask(
                    "enter", 120, solver=solver, goal=goal, reference=reference
                )
            finally:
                self._unbudgeted_seconds += time.monotonic() - start if reference else 0.0
        return seat.entered[key]

    def machine(self) -> Row:
        try:
            return self._seat(None).worker.ask("machine", _SETUP_SECONDS)
        except Lost as lost:
            reason = lost.row["reason"]
            raise UsageError(f"The measuring process could not start: {reason}.") from None

    def version(self, solver: str) -> str:
        """Load an outside solver, and return the digest of its code."""
        if solver not in self.unloaded:
            try:
                found = self._enter(seat := self._seat(solver), solver, COEFFICIENTS)
            except Lost as lost:
                self.unloaded[solver] = lost.row["reason"]
                self._leave(solver)
            else:
                seat.worker.freeze()
                return str(found["version"])
        return "not loaded"

    def _prepare(self, seat: _Seat, cell: Cell) -> None:
        if self.rates and "rates" not in seat.stamp and cell.solver not in self.outside:
            seat.stamp["rates"] = seat.worker.ask("rates", _SETUP_SECONDS)
        self._enter(seat, cell.solver, cell.goal)
        if (problem := (cell.case, cell.goal)) in self._unmade:
            raise Lost(**self._unmade[problem])
        if seat.problem != problem:
            file = self.files and str(self.files[cell.case.sparse])
            seat.problem, where = None, {"file": file, "kept": self._kept.name}
            try:
                seat.worker.ask("prepare", _SETUP_SECONDS, cell=cell.row(""), **where)
            except Lost as lost:
                self._unmade[problem] = lost.row
                raise
            seat.problem = problem

    def make_ready(self, cell: Cell) -> None:
        """Start its worker and load its problem now. A failure shows when it is measured."""
        if cell.solver not in self.outside:
            with contextlib.suppress(Lost):
                self._prepare(self._seat(None), cell)

    def _request_run(
        self, seat: _Seat, action: str, cell: Cell, limit: float, timeout: float, **arguments: float
    ) -> Row:
        """Return the worker's measurement, if `action` gives one. Kill it after `timeout`."""
        noise = Row()
        spent = partial(conditions.processor_seconds, psutil.Process(seat.worker.process.pid))
        try:
            with conditions.noise(noise, self.threads or container.cores(), spent):
                reply = seat.worker.ask(
                    action, timeout, cell=cell.row(""), limit=limit, **arguments
                )
        except Lost as lost:
            self._leave(self._key(cell.solver))
            bound: Row = noise | {"seconds": limit} if lost.row["status"] == "timeout" else {}
            return cell.row(**lost.row) | bound
        # The work of an outside solver's own children is not noise.
        return reply | noise if reply and cell.solver in self.outside else reply

    def _timed(self, seat: _Seat, cell: Cell, limit: float) -> Row:
        """The worker stops a run at the limit. Only if it cannot is it killed."""
        timeout = (4 if entrant(cell.solver, cell.goal).tuned else 1.7) * limit + 1.5
        shape = replace(cell.case, seed=0), cell.goal
        if cell.solver not in self.outside or shape in seat.warm_shapes:
            return self._request_run(seat, "measure", cell, limit, timeout)
        start, allowance = time.monotonic(), self._overheads.get_allowance(cell)
        measurement = self._request_run(
            seat, "warm_up", cell, limit, timeout + allowance, max_seconds=limit + allowance
        )
        warm_up_seconds = time.monotonic() - start
        if not measurement:
            seat.warm_shapes.add(shape)
            measurement = self._request_run(seat, "measure", cell, limit, timeout)
        self._unbudgeted_seconds += self._overheads.record_overhead(
            cell, warm_up_seconds, measurement
        )
        return measurement

    def _measure_extras(self, seat: _Seat, cell: Cell, limit: float) -> Row:
        """Return the fields that some sweeps add to a built-in solver's measurement."""
        measured, ask = Row(), seat.worker.ask
        with contextlib.suppress(Lost):
            if cell.sweep == "threads" and self.device == NUMPY:
                measured |= ask("numpy_lines", _SETUP_SECONDS)
            if cell.sweep == "peers" and cell.solver == "auto" and self.device == NUMPY:
                measured |= ask("machine_limit", _SETUP_SECONDS)
            if (
                cell.sweep in ("lessons", "compare")
                and entrant(cell.solver).traced
                and cell.goal == COEFFICIENTS
            ):
                measured |= ask("trace", _SETUP_SECONDS, cell=cell.row(""), limit=limit)
        return measured

    def measure(self, cell: Cell, limit: float) -> Row:
        seat = self._seat(key := self._key(cell.solver))
        try:
            self._prepare(seat, cell)
        except Lost as lost:
            if lost.row["status"] != "failed":
                self._leave(key)
            reason = f"before the solve, {lost.row['reason']}"
            return cell.row(lost.row["status"], failure="no_problem", reason=reason) | seat.stamp
        row = self._timed(seat, cell, limit) | seat.stamp
        if key is None and key in self._seats:
            row |= self._measure_extras(seat, cell, limit)
        if rate := seat.stamp.get("rates", {}).get("copy"):
            row["copy_seconds"] = 8 * cell.case.entries / rate
        if key in self._seats and key is not None:
            if cell.case.entries > _KEPT_ENTRIES:
                seat.problem = None
                with contextlib.suppress(Lost):
                    seat.worker.ask("release", 10)
            seat.worker.freeze()
        return row
