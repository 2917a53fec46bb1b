"""A compiled kernel as a `Multiplier`: vectors are packed into its lanes, and rows shared out."""

from collections.abc import Callable
from typing import Any

import numpy as np

from normaleq.inputs import Array
from normaleq.kernels import passes, threads
from normaleq.kernels.tuning import LANES
from normaleq.problem.storage import Multiplier, Products, Storage

_MOST_READS = 3  # with more vectors than fill this many reads of X, a matrix product is quicker


def multiplier(
    storage: Storage,
    kernel: Callable[[], Any],
    matrix: tuple[Array, ...],
    edges: list[int],
    for_many: Multiplier,
    roundoff: float,
    real: Any = np.float64,
    interleaved: bool = False,
) -> Multiplier:
    """`kernel()` loads it, `matrix` is X as it takes it, and thread i gets the rows from edges[i].

    An `interleaved` kernel takes its vectors as columns, and the others as rows.
    """
    p, parts = storage.X.shape[1], len(edges) - 1
    Y, y_shift = storage.targets(slice(None)).T, storage.shift[p:].copy()
    weights = np.empty(0) if storage.weights is None else storage.weights

    def one_read(V: Array, level: Array, targets: slice) -> Products:
        count = V.shape[1]
        lanes = 1 if count == 1 else LANES
        shape = (p, lanes) if interleaved else (lanes, p)
        packed, level = passes.aligned_zeros(shape, real), np.append(level, np.zeros(lanes - count))
        for lane in range(count):
            (packed.T if interleaved else packed)[lane] = V[:, lane]

        def share(part: int, _: int) -> tuple[Array, Array]:
            G, sums = passes.aligned_zeros(shape, np.float64), np.zeros((2, lanes))
            rows = edges[part], edges[part + 1]
            kernel()(*matrix, packed, Y[targets], y_shift[targets], level, weights, *rows, G, sums)
            return G, sums

        G, sums = passes.add_up(threads.over_rows(share, parts, parts))
        return Products((G if interleaved else G.T)[:, :count], *sums[:, :count])

    def run(V: Array, level: Array, targets: bool) -> Products:
        count = V.shape[1]
        if count > _MOST_READS * LANES or (targets and real is np.float32):
            return for_many.run(V, level, targets)
        if real is np.float32:  # a small vector would underflow
            size = np.abs(V).max(axis=0) + 1e-300
            V, level = V / size, level / size
        groups = [slice(first, first + LANES) for first in range(0, count, LANES)]
        reads = [one_read(V[:, g], level[g], g if targets else slice(0)) for g in groups]
        G, totals, squares = map(np.hstack, zip(*reads, strict=True)) if reads[1:] else reads[0]
        if real is np.float32:
            return Products(G * size, totals * size, squares * size**2)
        return Products(G, totals, squares)

    return Multiplier(run, roundoff if Y.shape[0] <= _MOST_READS * LANES else for_many.roundoff)
