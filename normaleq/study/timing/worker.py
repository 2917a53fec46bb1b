"""The process that measures. It answers one JSON request a line, and dies with its parent."""

import contextlib
import json
import os
import pickle
import sys
import threading
import time
import warnings
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from normaleq.devices import Device
from normaleq.kernels.tuning import PLAIN
from normaleq.study import machine
from normaleq.study.cells import NUMPY, Case, Cell, Row
from normaleq.study.plan import outside, placing
from normaleq.study.plan.entrants import Entrant, entrant
from normaleq.study.timing import failures, measure, rates
from normaleq.study.timing.warm_up import run_warm_up


def _follow_parent(parent: int) -> None:
    with contextlib.suppress(OSError):  # when memory runs out, this is the process to kill
        Path("/proc/self/oom_score_adj").write_bytes(b"1000")

    def watch() -> None:
        while psutil.pid_exists(parent):
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class _Requests:
    def __init__(self, device: str) -> None:
        self.device_name, self.folder = device, os.getcwd()
        self.judge: Any = None
        self.own: dict[str, Entrant] = {}

    @cached_property
    def facts(self) -> Row:
        return machine.describe(self.device_name)

    @cached_property
    def device(self) -> Device | None:
        return None if self.device_name == NUMPY else machine.device_named(self.device_name)

    def machine(self) -> Row:
        return self.facts

    def rates(self) -> Row:
        return rates.of_device(self.device) if self.device else rates.measure()

    def _entrant(self, solver: str, goal: str) -> Entrant:
        return self.own.get(solver) or entrant(solver, goal)

    def enter(self, solver: str, goal: str, reference: str | None) -> Row:
        """Load a solver, so that no import is on the clock."""
        if reference is not None:
            function, version = outside.load_solver(reference)
            self.own[solver] = entrant(solver)._replace(fit=outside.as_fit(function))
            return {"version": version}
        if not self.device:
            measure.load_kernels(entrant(solver))
        small = Cell(Case("independent", 600, 80), solver, 0.1, goal=goal)
        trial = measure.Trial(
            small, placing.make(small.case, goal, self.device), entrant(solver, goal), 30
        )
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            trial.first_run()
        return {}

    def release(self) -> Row:
        self.judge = None
        return {}

    def prepare(self, cell: Row, file: str | None, kept: str) -> Row:
        self.judge, which = None, Cell.of(cell)  # two large problems may not fit at once
        if file:
            with open(file, "rb") as stored:
                self.judge = pickle.load(stored)
            if self.judge.X.dtype == np.float32 and self.judge.X.size > PLAIN:
                from normaleq.kernels import loading

                loading.load("float32")
        else:
            self.judge = placing.make(which.case, which.goal, self.device, Path(kept))
        return {}

    def warm_up(self, cell: Row, limit: float, max_seconds: float) -> Row:
        os.chdir(self.folder)
        return run_warm_up(Cell.of(cell), self.judge, self.own[cell["solver"]], limit, max_seconds)

    def measure(self, cell: Row, limit: float) -> Row:
        which = Cell.of(cell)
        os.chdir(self.folder)
        solver = self._entrant(which.solver, which.goal)
        return measure.measure(which, self.judge, solver, self.facts["threads"], limit)

    def machine_limit(self) -> Row:
        return {"limit_seconds": rates.machine_limit(self.judge.X)}

    def numpy_lines(self) -> Row:
        return {"numpy_seconds": rates.numpy_lines(self.judge.X)}

    def trace(self, cell: Row, limit: float) -> Row:
        which = Cell.of(cell)
        return {"trace": measure.Trial(which, self.judge, entrant(which.solver), limit).trace()}


def _silence(*streams: int) -> None:
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in streams:
        os.dup2(nothing, stream)


def main() -> None:
    _follow_parent(int(sys.argv[1]))
    # A solver that prints, reads or forks must not touch the conversation with the parent.
    requests = os.fdopen(os.dup(0), encoding="utf-8")
    replies = os.fdopen(os.dup(1), "w", encoding="utf-8")
    _silence(0, 1)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: _silence(requests.fileno(), replies.fileno()))
    answers = _Requests(sys.argv[2])
    for line in requests:
        action, arguments = json.loads(line)
        try:
            reply = {"value": getattr(answers, action)(**arguments)}
        except (Exception, SystemExit) as error:
            reply = failures.describe(error)
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
