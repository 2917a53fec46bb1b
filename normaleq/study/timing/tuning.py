"""Give an entrant its best settings for a problem. The time that this takes is reported apart."""

import math
import time
from collections.abc import Callable
from contextlib import suppress

from normaleq.errors import Diverged
from normaleq.study.plan.task import Task
from normaleq.study.timing.attempt import Attempt

_MOST_TOLERANCES = 6


def best_setting(
    pilot: Callable[[Task, float], Attempt], tasks: list[Task], target: float, limit: float
) -> Task:
    """Each setting gets a short run. The first to the target wins, or else the nearest.

    Together the runs take half of `limit`, and none goes on for longer than a winner took.
    """
    each, ranks = limit / (2 * len(tasks)), {}
    for number, task in enumerate(tasks):
        with suppress(Diverged):
            run = pilot(task, each)
            last = run.curve[-1] if run.curve else None
            if last and last.error <= target:
                each = min(each, 3 * run.seconds + 0.01)
                ranks[number] = 0, float(last.passes or last.step)
            elif last and math.isfinite(last.error):
                ranks[number] = 1, last.error
    return tasks[min(ranks, key=ranks.__getitem__, default=0)]


def loosest_tolerance(
    run: Callable[[Task], Attempt],
    error: Callable[[Attempt], float],
    task: Task,
    target: float,
    limit: float,
    power: int = 1,
) -> Attempt:
    """Tighten the tolerance until the answer meets the target. The error goes as its `power`."""
    deadline = time.perf_counter() + limit
    for _ in range(_MOST_TOLERANCES):
        last = run(task)
        if last.answer is None or (missed := error(last)) <= target:
            break
        if time.perf_counter() > deadline or not math.isfinite(missed):
            break
        tighter = max(1e-4, (target / missed) ** (1 / power) / 2)
        task = task._replace(tolerance=max(task.tolerance * tighter, 1e-16))
    return last
