"""A few rows, for a first guess at the columns."""

from typing import Any

import numpy as np

from normaleq.inputs import Array


def sample_index(weights: Array | None, n: int, count: int) -> Any:
    """About `count` evenly spaced rows that have weight. The step is odd, to miss even cycles."""
    if weights is None or weights.all():
        return slice(None, None, max(1, n // count) | 1)
    rows = np.flatnonzero(weights)
    return rows[:: max(1, len(rows) // count) | 1]


def median_row(sample: Array) -> tuple[Array, bool]:
    """The median of each column of a sample, and whether any column repeats a value.

    A median is near the mean, unmoved by rare values, and exact for a constant column.
    """
    sample.sort(axis=0)
    return sample[len(sample) // 2].copy(), bool((sample[1:] == sample[:-1]).any())
