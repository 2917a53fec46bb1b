"""The gradient of the loss with about 22 more bits than float64, from float64 alone.

Adding and subtracting a large number rounds a value to a coarse grid. Products of such short
numbers, and sums of those, are exact in any BLAS; the remainders are 2⁻²² as large, and so are
their rounding errors. This is the splitting of Ozaki, Ogita, Oishi and Rump (2012), cut once.
It needs no long double, which is plain float64 on Windows and on Apple silicon.
"""

from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from normaleq.inputs import Array
from normaleq.kernels import threads
from normaleq.kernels.blas import dots, lengths
from normaleq.problem.operator import Operator


class Residual(NamedTuple):
    gradient: Array  # of the centred problem, with its ridge, in working units
    mean: Array  # of the residual, weighted
    squares: Array


def _on_grid(values: Array, large: Array) -> tuple[Array, Array]:
    """The values rounded to the last bit of `large`, and the rest."""
    high = (values + large) - large
    return high, values - high


def _halves(values: Array) -> tuple[Array, Array]:
    """Veltkamp's split into two numbers of 26 bits."""
    large = values * (2.0**27 + 1)
    head = large - (large - values)
    return head, values - head


def _add(first: Any, second: Any) -> tuple[Array, Array, Array]:
    """Add two of (exact part, remainder, squares). Knuth's two-sum keeps what rounding loses."""
    if first is None:
        return tuple(second)
    total = first[0] + second[0]
    taken = total - first[0]
    lost = (first[0] - (total - taken)) + (second[0] - taken)
    return total, first[1] + second[1] + lost, first[2] + second[2]


def added(parts: Iterable[Any]) -> Any:
    return reduce(_add, parts, None)


def _level(base: Array, V1: Array, V2: Array, others: list[Array], grid: Array) -> Any:
    """base·(V1 + V2) plus the `others`, as a part on the grid and a small remainder."""
    used = np.flatnonzero(base)
    base, V1, V2 = base[used, None], V1[used], V2[used]
    head, tail = _halves(base)
    terms = np.concatenate([others, head * V1, tail * V1, base * V2])
    high, low = _on_grid(terms, 4 * np.abs(terms).sum(axis=0))
    level, rest = _on_grid(high.sum(axis=0), grid)
    return level, rest + low.sum(axis=0)


def _split_sums(operator: Operator, coef: Array, intercept: Array) -> tuple[list[Any], Array]:
    """Parts that add up to [X − origin, 1]ᵀ·(w·r), and that origin."""
    storage, columns = operator.storage, operator.columns
    (n, p, k), mean, weights = storage.shape, columns.mean, storage.weights

    # Each column keeps 23 bits of its spread. An all-zero column has no grid; any will do.
    large = columns.norms * (2.0**30 / columns.total**0.5) + 4 * np.abs(mean)
    large += large == 0
    # Each target's terms share a grid, so that their sum is exact.
    large[p:] += np.einsum("i,ij->j", large[:p], np.abs(coef))
    grid, rounder = large[p:], large - mean
    base = large - rounder  # the mean, on the grid
    V1, V2 = _on_grid(coef, grid * 2.0**29 / large[:p, None])
    origin = storage.split_base(base[:p])
    level, rest = 0.0, 0.0
    if columns.centred:
        level, rest = _level(origin, V1, V2, [intercept, -base[p:]], grid)

    def share(first: int, last: int) -> Any:
        found = None
        for rows, high, low in storage.split(rounder[:p], base[:p], first, last):
            Y1, Y2 = _on_grid(storage.targets(rows), rounder[p:])
            exact = high @ V1 - (Y1 - base[p:] - level)
            small = high @ V2 + low @ coef - (Y2 - rest)
            r = weighted = exact + small
            if weights is not None:
                w1, w2 = _halves(weights[rows, None])
                head = _halves(r)[0]
                exact, small = w1 * head, w2 * head + weights[rows, None] * ((exact - head) + small)
                weighted = exact + small
            r1 = _on_grid(weighted, lengths(weighted) * (2.0**25 * len(r) ** 0.5))[0]
            r2 = (exact - r1) + small
            G1, G2 = np.empty((2, p + 1, k))  # the last row is for the column of ones
            G1[:p], G1[p] = high.T @ r1, r1.sum(axis=0)
            G2[:p], G2[p] = high.T @ r2 + low.T @ weighted, r2.sum(axis=0)
            found = _add(found, (G1, G2, dots(r, weighted)))
        return found

    return threads.over_rows(share, n, storage.workers((storage.entries + n * k) * 16)), origin


def residual(operator: Operator, coef: Array, intercept: Array) -> Residual:
    """What is left of Y by these coefficients and intercepts, in working units."""
    columns, p = operator.columns, len(coef)
    parts, origin = operator.storage.exact_sums(coef, intercept), columns.shift[:p]
    if parts is None:
        parts, origin = _split_sums(operator, coef, intercept)
    found = added(parts)
    G = found[0] + found[1]
    gradient = G[:p] - (columns.shift[:p] - origin + columns.delta[:p])[:, None] * G[p]
    if columns.ridge:
        gradient += columns.penalty * coef
    return Residual(gradient, G[p] / columns.total, found[2])
