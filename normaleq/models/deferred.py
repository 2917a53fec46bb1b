"""A summary of some rows that is made only if someone asks for it."""

import threading
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from normaleq.inputs import Array
from normaleq.models.summary import Summary
from normaleq.problem import Problem


def _same(summary: Summary | None) -> Summary | None:
    return summary


def _fingerprint(problem: Problem) -> Array:
    sums = problem.storage.sums()
    return np.concatenate([sums.totals, sums.squares, sums.cross.ravel()])


class Deferred:
    """It refers to the user's X until then. It pickles as the summary, never as the rows."""

    def __init__(self, problem: Problem) -> None:
        storage = problem.storage
        weights = None if storage.weights is None else storage.weights.copy()
        self._problem: Problem | None = replace(
            problem, storage=replace(storage, Y=storage.Y.copy(), weights=weights)
        )
        self._before = _fingerprint(self._problem)
        self._summary: Summary | None = None
        self._lock = threading.Lock()

    def get_summary(self) -> Summary | None:
        """Compute the summary once, from any thread. It is None if X has been overwritten."""
        with self._lock:
            if self._problem is not None:
                self._summary, self._problem = self._compute_summary(self._problem), None
            return self._summary

    def _compute_summary(self, problem: Problem) -> Summary | None:
        now, squares = problem.solving(partial(_fingerprint, problem)), problem.p + problem.k
        lengths = np.sqrt(self._before[squares : 2 * squares])
        sizes = lengths * problem.total**0.5, lengths**2, np.outer(*np.split(lengths, [problem.p]))
        # Another number of threads would round the sums differently.
        allowed = 1e-11 * np.concatenate([size.ravel() for size in sizes])
        with np.errstate(all="ignore"):
            same = ((np.abs(now - self._before) <= allowed) | ~np.isfinite(allowed)).all()
        return problem.solving(partial(Summary.of, problem)) if same else None

    def __reduce__(self) -> tuple[Any, ...]:
        return _same, (self.get_summary(),)
