"""Dask arrays and frames as blocks of rows, with X, y and the weights cut at the same rows."""

import math
import re
from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
from dask.utils import key_split

from normaleq.inputs import as_numbers, is_dask
from normaleq.row_order import Order, has_index, require_one_order

# The tasks of a sort, a merge or a shuffle, whose rows come in another order on each run.
_SHUFFLES = re.compile("diskshuffle|p2pshuffle|hashjoinp2p")


def _is_frame(values: Any) -> bool:
    return is_dask(values) and not isinstance(values, da.Array)


def _blocks(values: Any) -> list[Any]:
    if _is_frame(values):  # optimised, so that unused columns are not read
        return list(values.to_delayed())
    if values.ndim == 2 and values.numblocks[1] > 1:
        values = values.rechunk({1: -1})
    # Optimising each array alone would fuse away the tasks that X and y share.
    return list(values.to_delayed(optimize_graph=False).ravel())


def _has_lengths(values: Any) -> bool:
    return not (_is_frame(values) or math.isnan(values.shape[0]))


def _lengths(values: Any, blocks: list[Any]) -> tuple[int, ...]:
    """The rows in each block. If they are unknown, this costs a pass."""
    if _has_lengths(values):
        return tuple(values.chunks[0])
    return tuple(dask.compute(*map(dask.delayed(len), blocks)))


def _as_array(blocks: list[Any], lengths: tuple[int, ...], width: tuple[int, ...]) -> Any:
    pairs = zip(blocks, lengths, strict=True)
    return da.concatenate([da.from_delayed(one, (rows, *width), float) for one, rows in pairs])


def _recut(values: Any, blocks: list[Any], lengths: tuple[int, ...], what: str) -> list[Any]:
    if not _has_lengths(values):
        width = (
            (len(values.columns),) if _is_frame(values) and values.ndim == 2 else values.shape[1:]
        )
        numbers = [dask.delayed(as_numbers)(block, what) for block in blocks]
        values = _as_array(numbers, _lengths(values, blocks), width)
    if len(values) != sum(lengths):
        raise ValueError(f"X has {sum(lengths)} rows but {what} has length {len(values)}.")
    return _blocks(values.rechunk({0: lengths}))


def _shuffles(blocks: list[Any]) -> set[str]:
    """A name for each shuffle that these blocks wait for."""
    names = {key[0] for key in blocks[0].dask if isinstance(key, tuple)}
    return {name for name in names if isinstance(name, str) and _SHUFFLES.match(key_split(name))}


def _unpaired(what: str) -> ValueError:
    return ValueError(
        f"The rows of X and {what} cannot be paired, because a sort or a merge orders them "
        "differently each time it runs. Call .persist() on the frame first."
    )


def _sources(frame: Any) -> set[str]:
    return {step._name for step in frame.expr.walk() if not step.dependencies()}


def _from_one_frame(task: Callable[..., Any], frames: dict[str, Any]) -> list[Any] | None:
    """One expression for all the columns, so that their rows are read, and shuffled, only once."""
    X, *others = frames.values()
    if not all(map(_is_frame, frames.values())):
        return None
    if any(other.divisions != X.divisions or _sources(other) != _sources(X) for other in others):
        return None
    import dask.dataframe as dd
    import pandas as pd

    def in_a_series(*parts: Any, partition_info: Any = None) -> Any:
        return pd.Series([task(partition_info["number"], *parts)], dtype=object)

    options = {"enforce_metadata": False, "transform_divisions": False}
    together = dd.map_partitions(in_a_series, X, *others, meta=(None, object), **options)
    try:
        results = _blocks(together)
    except KeyError, ValueError:  # Dask cannot optimise two selections after `categorize`
        return None
    if (count := len(_shuffles(results))) and count > len(_shuffles(_blocks(X))):
        raise _unpaired("y")
    return [result.iloc[0] for result in results]


def _order(values: Any) -> Order:
    if not is_dask(values):
        return Order.of(values.index)
    of_block = dask.delayed(lambda block: Order.of(block.index))
    return Order.joined(dask.compute(*map(of_block, _blocks(values))))


def _require_one_run(inputs: dict[str, Any]) -> None:
    """Inputs that are computed apart must not wait for different shuffles."""
    waits = {what: _shuffles(_blocks(v)) if is_dask(v) else set() for what, v in inputs.items()}
    for what, shuffles in waits.items():
        if shuffles != waits["X"]:
            raise _unpaired(what)


def computed(inputs: dict[str, Any]) -> dict[str, Any]:
    """The inputs in memory, with their rows in one order."""
    if (results := _from_one_frame(lambda _, *parts: parts, inputs)) is not None:
        import pandas as pd

        return dict(
            zip(inputs, map(pd.concat, zip(*dask.compute(*results), strict=True)), strict=True)
        )
    _require_one_run(inputs)
    return {
        what: values.compute() if is_dask(values) else values for what, values in inputs.items()
    }


def map_rows(task: Callable[..., Any], inputs: dict[str, Any], assume_aligned: bool) -> list[Any]:
    """Return a delayed `task(number, X, *others)` for each block. The first input is a lazy X.

    With `assume_aligned`, equally many blocks of unknown lengths are paired as they are, which
    saves the pass that measures them. `task` must then check that their lengths agree.
    """
    if assume_aligned and (results := _from_one_frame(task, inputs)) is not None:
        return results
    (_, X), *others = inputs.items()
    _require_one_run(inputs)
    if len(labelled := [what for what in inputs if has_index(inputs[what])]) > 1:
        require_one_order({what: _order(inputs[what]) for what in labelled})
    columns, lengths = [_blocks(X)], None
    for what, values in others:
        if not is_dask(values):
            values = da.from_array(as_numbers(values, what), chunks=-1, name=False)
        blocks = _blocks(values)
        filtered = not any(_is_frame(one) or _has_lengths(one) for one in (X, values))
        if not (assume_aligned and filtered and len(blocks) == len(columns[0])):
            lengths = lengths or _lengths(X, columns[0])
            blocks = _recut(values, blocks, lengths, what)
        columns.append(blocks)
    return [dask.delayed(task)(i, *parts) for i, parts in enumerate(zip(*columns, strict=True))]


def predict(rows_to_values: Callable[[Any], Any], X: Any, width: tuple[int, ...]) -> Any:
    """A lazy array of predictions, each of shape `width`."""
    if _shuffles(blocks := _blocks(X)):
        raise _unpaired("its predictions")
    if _is_frame(X):
        values = [dask.delayed(rows_to_values)(block) for block in blocks]
        return _as_array(values, _lengths(X, blocks), width)
    X = X.rechunk({1: -1})
    chunks = (X.chunks[0], *((k,) for k in width))
    return X.map_blocks(rows_to_values, chunks=chunks, drop_axis=[] if width else [1], dtype=float)
