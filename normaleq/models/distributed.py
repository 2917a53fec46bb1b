"""Dask arrays and frames: an Accumulator for each chunk, merged in a tree, on any scheduler."""

from functools import reduce
from typing import Any

import dask

from normaleq import blocks
from normaleq.kernels import threads
from normaleq.models.accumulator import Accumulator

_FAN_IN = 8


def _leaf(chunk: int, X: Any, y: Any, weights: Any = None) -> Accumulator | None:
    """Return the accumulator of one block, or None if X, y and `weights` differ in length."""
    if len(y) != X.shape[0] or (weights is not None and len(weights) != len(y)):
        return None
    try:
        return threads.alone(lambda: Accumulator().update(X, y, weights))
    except ValueError as error:
        raise ValueError(f"In chunk {chunk} of the Dask input: {error}") from None


def _merged(*parts: Accumulator | None) -> Accumulator | None:
    """A new accumulator: a task that is run again must find its inputs unchanged."""
    if len(accumulators := [part for part in parts if part is not None]) < len(parts):
        return None
    return threads.alone(lambda: reduce(Accumulator.merge, accumulators, Accumulator()))


def accumulate(X: Any, y: Any, weights: Any = None) -> Accumulator:
    """Only the accumulators, of about p² numbers each, leave the workers that hold the rows."""
    inputs = {"X": X, "y": y} | ({} if weights is None else {"weights": weights})
    for assume_aligned in True, False:
        parts = blocks.map_rows(_leaf, inputs, assume_aligned)
        while len(parts) > 1:
            groups = range(0, len(parts), _FAN_IN)
            parts = [dask.delayed(_merged)(*parts[i : i + _FAN_IN]) for i in groups]
        if isinstance(whole := parts[0].compute(), Accumulator):
            return whole
    raise ValueError(
        "The blocks of X, y or weights changed length between two computations, or differ from "
        "their declared chunks. Call .persist() on the inputs first."
    )
