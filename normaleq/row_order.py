"""Rows are paired by position. That is wrong if pandas' labels pair them another way."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np


class Order(NamedTuple):
    """Hashes of an index, small enough to leave a Dask worker."""

    rows: int
    labels: int  # the same in any order
    positions: int  # changes with the order

    @classmethod
    def of(cls, index: Any) -> Order:
        import pandas as pd

        hashes = np.zeros(len(index), np.uint64)
        for level in map(index.get_level_values, range(index.nlevels)):
            if pd.api.types.is_numeric_dtype(level):  # so that 1 and 1.0 are one label
                level = level.astype("Float64")
            hashes += pd.util.hash_pandas_object(level).to_numpy()
        hashes = pd.util.hash_array(hashes)
        return cls(len(index), int(hashes.sum()), int(hashes @ np.arange(len(index), dtype="u8")))

    @classmethod
    def joined(cls, parts: Iterable[Order]) -> Order:
        """The order of several blocks, one after the other."""
        rows = labels = positions = 0
        for part in parts:
            positions = (positions + part.positions + rows * part.labels) % 2**64
            rows, labels = rows + part.rows, (labels + part.labels) % 2**64
        return cls(rows, labels, positions)


def has_index(values: Any) -> bool:
    return hasattr(type(values), "loc") and hasattr(type(values), "index")


def require_one_order(orders: dict[str, Order]) -> None:
    for (first, ours), (second, theirs) in combinations(orders.items(), 2):
        if ours.labels == theirs.labels and ours.positions != theirs.positions:
            raise ValueError(
                f"The indexes of {first} and {second} hold the same labels in different orders. "
                f"Pass {second}.loc[{first}.index] to pair rows by labels that do not repeat, or "
                f"{second}.to_numpy() to pair them by position."
            )


def require_same_order(inputs: dict[str, Any]) -> None:
    """The same, for inputs in memory."""
    indexes = {what: values.index for what, values in inputs.items() if has_index(values)}
    if not all(ours.equals(theirs) for ours, theirs in combinations(indexes.values(), 2)):
        require_one_order({what: Order.of(index) for what, index in indexes.items()})
