"""What an entrant is told besides X and y, and what it may tell in return."""

from collections.abc import Callable
from typing import Any, NamedTuple

from normaleq.inputs import Array


def _ignore(coef: Array, passes: float | None) -> None:
    pass


class Task(NamedTuple):
    tolerance: float  # for its own stopping rule; 0 where the judge stops it
    ridge: Any = 0.0  # an array under the goal `path`
    setting: Any = None  # what tuning chose, such as a learning rate
    watch: Callable[[Array, float | None], None] = _ignore  # takes each iterate, and the passes

    @property
    def watched(self) -> bool:
        return self.watch is not _ignore


class Answer(NamedTuple):
    coef: Array
    iterations: int | None = None
    passes: float | None = None  # reads of X


# fit(X, y, task) returns coefficients, an Answer or a Solution.
Fit = Callable[[Any, Array, Task], Any]
