"""The untimed first call of a user's solver, in which it may import modules and compile.

The call is made on the real problem, once per shape, because a JIT compiler specialises on the
dtype and memory order (Numba) or on the shape too (JAX).
"""

import time
import warnings
from collections.abc import Hashable
from typing import Any

from normaleq.study.cells import Cell, Row
from normaleq.study.plan.entrants import Entrant
from normaleq.study.plan.judges import Judge
from normaleq.study.plan.task import Task
from normaleq.study.timing import failures
from normaleq.study.timing.measure import Trial

MAX_OVERHEAD_SECONDS = 30.0  # by which a warm-up may exceed the time limit of its measurement
# A generator is warm once it has run for `_GENERATOR_SECONDS` after this many iterates.
_GENERATOR_ITERATE_COUNT, _GENERATOR_SECONDS = 3, 0.3


class _GeneratorIsWarm(BaseException):
    """Ends the warm-up of a generator."""


def run_warm_up(cell: Cell, objective: Judge, solver: Entrant, limit: float, timeout: float) -> Row:
    """Call `solver` once, in the worker. Return {} if it can be timed now, and otherwise the
    cell's measurement: its exception, or a timeout with the lower bound `limit`.
    """
    iterate_count, deadline = 0, 0.0

    def count_iterate(coef: Any, passes: float | None) -> None:
        nonlocal iterate_count, deadline
        iterate_count += 1
        if iterate_count <= _GENERATOR_ITERATE_COUNT:
            deadline = time.monotonic() + _GENERATOR_SECONDS
        elif time.monotonic() > deadline:
            raise _GeneratorIsWarm

    try:
        with warnings.catch_warnings(action="ignore"):
            task = Task(0.0, objective.ridge, watch=count_iterate)
            attempt = Trial(cell, objective, solver, timeout).run_without_evaluation(task)
    except _GeneratorIsWarm:
        return {}
    except (Exception, SystemExit) as error:
        return cell.row(**objective.facts | failures.describe(error, outside=True))
    if attempt.answer is not None or iterate_count:
        return {}
    reason = f"it was stopped after {attempt.seconds:.3g} s"
    return cell.row("timeout", **objective.facts, seconds=limit, failure="stopped", reason=reason)


class OverheadHistory:
    """The time that each solver's warm-ups took beyond its timed calls, by type of input.

    Only the first warm-up on a type of input gets `MAX_OVERHEAD_SECONDS`, so a solver that is slow
    or hangs costs that once. Later ones get twice the largest overhead so far.
    """

    def __init__(self) -> None:
        self._seconds: dict[Hashable, float] = {}

    @staticmethod
    def _get_key(cell: Cell) -> Hashable:
        return cell.solver, cell.goal, cell.case.sparse, cell.case.order

    def get_allowance(self, cell: Cell) -> float:
        overhead = self._seconds.get(self._get_key(cell), MAX_OVERHEAD_SECONDS)
        return min(2 * overhead, MAX_OVERHEAD_SECONDS)

    def record_overhead(self, cell: Cell, warm_up_seconds: float, measurement: Row) -> float:
        """Return the overhead of this warm-up, in seconds."""
        overhead = max(0.0, warm_up_seconds - (measurement["seconds"] or 0.0))
        key, is_timeout = self._get_key(cell), measurement["status"] == "timeout"
        if is_timeout:
            overhead = min(overhead, self.get_allowance(cell))
        # After a timeout, the overhead cannot be told from the rest of the solve.
        self._seconds[key] = max(self._seconds.get(key, 0.0), 0.0 if is_timeout else overhead)
        return overhead
