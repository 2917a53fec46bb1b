"""The dense equations that a `Tableau` needs for the leave-one-out residuals of selected rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from normaleq import memory
from normaleq.devices import to_host
from normaleq.inputs import Array, is_sparse
from normaleq.kernels.tuning import TABLEAU_UNCOMPRESSED_ROWS, TARGET
from normaleq.linalg import ladder
from normaleq.models.ridge.tableau import Equations, Tableau
from normaleq.problem import Columns, Problem, prepare


def gather_rows(matrix: Any, rows: Array) -> Array:
    """Return the `rows` of a dense, sparse or device matrix as a float64 array on the host."""
    block = matrix[rows]
    return np.asarray(block.toarray() if is_sparse(block) else to_host(block), np.float64)


def compute_tableau_residuals(
    problem: Problem, columns: Columns, rows: Array, ridges: Array
) -> Array:
    """Return the weighted leave-one-out residuals of the stored `rows`, in working units.

    The shape is penalties × rows × targets.
    """
    equations = build_equations(problem, columns, rows)
    residuals = Tableau(equations).compute_loo_residuals(ridges, np.arange(len(rows)))
    residuals *= 1.0 if columns.unit is None else columns.unit[columns.p :]
    return residuals * equations.root_weights[: len(rows), None]


def build_equations(problem: Problem, columns: Columns, rows: Array) -> Equations:
    """Return equations that start with the stored `rows` and have the same fit as `problem`.

    The other rows are never left out. Where they are many, their R factor and their mean replace
    them, so the number of equations does not grow with n.
    """
    storage, p = problem.storage, problem.p
    other_weights = np.ones(storage.shape[0]) if storage.weights is None else storage.weights.copy()
    weights = other_weights.copy()
    other_weights[rows] = 0
    compress = int(np.count_nonzero(other_weights)) > max(p, TABLEAU_UNCOMPRESSED_ROWS)
    if not compress:
        rows = np.concatenate([rows, np.flatnonzero(other_weights)])
    count = len(rows) + compress * p
    memory.require(8 * count * (6 * p + 3 * count), f"Leave-one-out on {count:,} equations")
    Z = np.hstack([gather_rows(storage.X, rows), gather_rows(storage.Y, rows)])
    if compress:
        return _append_r_factor(problem, Z, np.sqrt(weights[rows]), other_weights)
    if problem.intercept:  # a median is one of the values, so ties become exact zeros
        Z -= np.partition(Z, len(Z) // 2, axis=0)[len(Z) // 2]
    A = np.hstack([Z[:, :p], np.ones((len(Z), int(problem.intercept)))])
    root_weights = np.sqrt(weights[rows])
    return Equations(
        A, Z[:, p:], root_weights, np.abs(A), columns.rank_tolerance, problem.intercept
    )


def _append_r_factor(
    problem: Problem, Z: Array, root_weights: Array, other_weights: Array
) -> Equations:
    """Return the equations Z = [X, Y], followed by the R factor of the rows in `other_weights`."""
    storage, p, has_intercept = problem.storage, problem.p, problem.intercept
    data = replace(problem.data, X=storage.X, Y=storage.Y, weights=other_weights)
    others = prepare(data, has_intercept, 0.0)
    fit = ladder.climb(others, ladder.Needs(TARGET, TARGET, False))
    columns, root_unit = fit.operator.columns, others.weight_unit**0.5
    unit = np.ones(Z.shape[1]) if columns.unit is None else columns.unit
    R = np.hstack([fit.factor.root() * columns.scale.T, fit.rotated_targets()]) / unit
    Z = Z - columns.shift / unit - columns.delta / unit
    # Rounding errors are relative to the column's norm in R, and to its spread in the mean.
    norms = columns.user_scale
    spreads = norms / others.total**0.5 * has_intercept
    mean_row = np.zeros((int(has_intercept), Z.shape[1]))
    stacked = np.vstack([Z, mean_row, R])
    magnitudes = np.vstack(
        [
            np.maximum(np.abs(Z[:, :p]), spreads),
            mean_row[:, :p],
            np.broadcast_to(norms, (len(R), p)),
        ]
    )
    ones = (np.arange(len(stacked)) < len(Z) + 1)[:, None][:, : int(has_intercept)]
    other_roots = np.r_[np.full(len(mean_row), others.total**0.5), np.ones(len(R))] / root_unit
    return Equations(
        np.hstack([stacked[:, :p], ones]),
        stacked[:, p:],
        np.concatenate([root_weights, other_roots]),
        np.hstack([magnitudes, ones]),
        columns.rank_tolerance,
        has_intercept,
    )
