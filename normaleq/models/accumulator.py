"""Least squares in one pass over rows that arrive in chunks, in O(p²) memory."""

import threading
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from normaleq import frames, labels
from normaleq.inputs import Array, Data, Names, check, check_number, column_names, is_sparse
from normaleq.kernels.tuning import BLOCK_BYTES, LARGEST_WEIGHT, SUMMED_BLOCKS
from normaleq.methods.outcome import finish
from normaleq.models.summary import Summary
from normaleq.problem import prepare
from normaleq.solution import Solution


def _summarise(data: Data) -> Summary:
    problem = prepare(data, intercept=True, ridge=0.0)
    return problem.solving(partial(Summary.of, problem))


def _batch(p: int, k: int) -> int:
    """The fewest rows that are worth reducing by themselves."""
    return max(8 * p, min(8192, 2 * BLOCK_BYTES // (8 * (p + k))))


class _State(NamedTuple):
    """All that an accumulator has taken. It is replaced whole, so a failure changes nothing."""

    shape: tuple[int, ...] | None = None  # of the coefficients
    names: Names = None
    target_names: Names = None
    summaries: tuple[Summary, ...] = ()  # each of many more rows than the next
    waiting: tuple[Array, ...] = ()  # rows [w, X, Y] of chunks too small to reduce alone
    waiting_rows: int = 0

    def waiting_summaries(self) -> tuple[Summary, ...]:
        if not self.waiting:
            return ()
        assert self.shape is not None
        rows, p = np.concatenate(self.waiting), self.shape[0]
        weights = None if (rows[:, 0] == 1).all() else rows[:, 0].copy()
        return (_summarise(Data(rows[:, 1 : p + 1], rows[:, p + 1 :], weights, None, False)),)

    def whole(self) -> Summary:
        parts = self.summaries + self.waiting_summaries()
        return sum(parts[-2::-1], parts[-1])

    def joined(self, other: _State) -> _State:
        if other.shape is None:
            return self
        if self.shape not in (None, other.shape):
            assert self.shape is not None
            what = "features" if other.shape[0] != self.shape[0] else "targets"
            raise ValueError(
                f"These rows have other {what} than the earlier ones: their coefficients would "
                f"have shape {other.shape}, not {self.shape}."
            )
        for ours, theirs in (self.names, other.names), (self.target_names, other.target_names):
            if ours and theirs and ours != theirs:
                labels.require_no_new(theirs, ours)
                raise ValueError("The two sets of rows have different columns, or another order.")
        state = _State(
            other.shape,
            self.names or other.names,
            self.target_names or other.target_names,
            self.summaries,
            self.waiting + other.waiting,
            self.waiting_rows + other.waiting_rows,
        )
        new = other.summaries
        if state.waiting_rows >= _batch(other.shape[0], (*other.shape, 1)[1]):
            new += state.waiting_summaries()
            state = state._replace(waiting=(), waiting_rows=0)
        kept = list(state.summaries)
        for summary in new:
            # A summary absorbs only so many others, so rounding grows with log n, not with n.
            while kept and kept[-1].rows < SUMMED_BLOCKS * summary.rows:
                summary = kept.pop() + summary
            kept.append(summary)
        return state._replace(summaries=tuple(kept))


class Accumulator:
    """Takes chunks of any size, in any order and from any thread; merges and pickles."""

    def __init__(self) -> None:
        self._state, self._lock = _State(), threading.Lock()

    @classmethod
    def _of(cls, summary: Summary, shape: tuple[int, ...]) -> Self:
        accumulator = cls()
        accumulator._state = _State(shape, summaries=(summary,))
        return accumulator

    @property
    def rows(self) -> int:
        """How many rows with weight it has taken."""
        state = self._state
        return state.waiting_rows + sum(summary.rows for summary in state.summaries)

    def _take(self, more: _State) -> Self:
        with self._lock:
            self._state = self._state.joined(more)
        return self

    def update(self, X: Any, y: Any, weights: Any = None) -> Self:
        """Add a chunk. A bad one raises ValueError and changes nothing."""
        known, (X, y, weights) = self._state, labels.paired(X, y, weights)
        if frames.may_hold_vectors(X) and not len(X) and not len(y):  # its width is unknown
            return self
        X, y = labels.as_earlier(X, known.names), labels.as_earlier(y, known.target_names)
        data = check(X, y, weights, allow_empty=True)
        (rows, p), k = data.X.shape, data.Y.shape[1]
        if not rows and np.ndim(X) == 1:  # an empty list has no width
            return self
        if data.weights is not None and data.weights.max(initial=0) > LARGEST_WEIGHT:
            raise ValueError("These weights are too large to add up. Divide all by one constant.")
        target_names = column_names(y) if k > 1 else None
        chunk = _State((p,) if data.one_target else (p, k), data.names, target_names)
        weighted = rows if data.weights is None else int(np.count_nonzero(data.weights))
        if weighted >= _batch(p, k):
            return self._take(chunk._replace(summaries=(_summarise(data),)))
        data.require_finite()
        keep = slice(None) if data.weights is None else np.flatnonzero(data.weights)
        block = np.empty((weighted, 1 + p + k))
        block[:, 0] = 1 if data.weights is None else data.weights[keep]
        block[:, 1 : p + 1] = data.X[keep].toarray() if is_sparse(data.X) else data.X[keep]
        block[:, p + 1 :] = data.Y[keep]
        return self._take(chunk._replace(waiting=(block,) * bool(weighted), waiting_rows=weighted))

    def merge(self, other: Accumulator) -> Self:
        """Add the rows of another accumulator, which is left as it was."""
        if not isinstance(other, Accumulator):
            raise ValueError(f"Only an Accumulator can be merged, not {type(other).__name__}.")
        return self._take(other._state)

    def __getstate__(self) -> dict[str, Any]:
        """One summary and no raw rows, whatever has been taken."""
        state = self._state
        return {
            "_shape": state.shape,
            "_names": state.names,
            "_target_names": state.target_names,
            "_summaries": [state.whole()] if state.summaries or state.waiting else [],
        }

    def __setstate__(self, stored: dict[str, Any]) -> None:
        names = stored["_names"], stored.get("_target_names")  # 0.1.0 kept no names of targets
        self._state = _State(stored["_shape"], *names, tuple(stored["_summaries"]))
        self._lock = threading.Lock()

    def solve(self, *, intercept: bool = True, ridge: float = 0.0) -> Solution:
        """The fit to every row so far. More rows may follow."""
        ridge, state = check_number(ridge, "ridge", 0.0), self._state
        if state.shape is None or not (state.summaries or state.waiting):
            raise ValueError("The accumulator has no rows. Call update(X, y) first.")
        with np.errstate(all="ignore"):
            outcome = state.whole().solve(bool(intercept), ridge)
            return finish(outcome, state.names, len(state.shape) == 1)
