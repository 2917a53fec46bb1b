"""One run of a solver on the clock, with its iterates judged off it."""

import _thread
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from normaleq.inputs import Array
from normaleq.study.plan.task import Answer, Task

_SPACING = 1.04  # the next iterate to be judged is this many times as far along
_WITH_JUDGING = 1.6  # times the limit: the most that a run and its judging may take together


class _Stop(BaseException):
    """Ends a run from outside. A solver's own `except Exception` does not catch it."""


class Point(NamedTuple):
    step: int
    passes: float | None
    seconds: float
    error: float


class Attempt(NamedTuple):
    task: Task
    seconds: float
    answer: Any  # None if it was stopped for time
    curve: list[Point]


@contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    """Raise `_Stop` in the running Python code after so long, as Ctrl-C would."""
    armed = seconds < math.inf and threading.current_thread() is threading.main_thread()
    if not armed:
        yield
        return

    def ring(*_: Any) -> None:
        if armed:
            raise _Stop

    before = signal.signal(signal.SIGABRT, ring)
    timer = threading.Timer(seconds, _thread.interrupt_main, [signal.SIGABRT])
    try:
        timer.start()
        yield
    finally:
        armed = False
        timer.cancel()
        timer.join()
        signal.signal(signal.SIGABRT, before)


class _Clock:
    """Counts the solver's time, and stands still while an iterate is judged."""

    def __init__(self, error: Callable[[Any], float] | None, enough: float, limit: float) -> None:
        self.error, self.enough, self.limit, self.steps = error, enough, limit, 0
        self.curve: list[Point] = []
        self.reached: Answer | None = None
        self.start, self.paused_at = time.perf_counter(), 0.0

    def seconds(self) -> float:
        return (self.paused_at or time.perf_counter()) - self.start

    def watch(self, coef: Array, passes: float | None) -> None:
        self.steps += 1
        late = self.seconds() > self.limit
        soon = bool(self.curve) and self.steps < _SPACING * self.curve[-1].step
        if self.error is None or (soon and not late):
            return
        self.paused_at = time.perf_counter()
        self.curve.append(Point(self.steps, passes, self.seconds(), self.error(coef)))
        if self.curve[-1].error <= self.enough:
            self.reached = Answer(coef, self.steps, passes)
        if late or self.reached:
            raise _Stop
        self.start, self.paused_at = self.start + time.perf_counter() - self.paused_at, 0.0


def attempt(
    run: Callable[[Task], Any],
    task: Task,
    limit: float,
    error: Callable[[Any], float] | None = None,
    enough: float = -math.inf,
) -> Attempt:
    """With `error`, iterates are judged, and the run ends at the first that is good `enough`."""
    clock = _Clock(error, enough, limit)
    watched = task._replace(watch=clock.watch) if error else task
    try:
        with _alarm(limit * (_WITH_JUDGING if error else 1)):
            clock.start = time.perf_counter()
            answer = run(watched)
            seconds = clock.seconds()
    except _Stop:
        answer, seconds = clock.reached, clock.seconds()
    return Attempt(task, seconds, answer, clock.curve)
