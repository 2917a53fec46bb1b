"""`ridge_path`: the fit under each of many penalties, and the one that predicts best."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from normaleq import devices, memory
from normaleq.inputs import Array, Data, check, is_dask
from normaleq.kernels.tuning import (
    PATH_CG_MULTIPLES,
    PATH_CG_SPREAD,
    PATH_DECADES,
    PATH_MIN_GAIN,
    PATH_MOST,
    PATH_PER_DECADE,
)
from normaleq.labels import in_memory
from normaleq.models.ridge.search import (
    CrossValidationErrors,
    Search,
    is_solved_by_cg,
    search,
    search_fold,
)
from normaleq.problem import prepare
from normaleq.row_order import require_same_order
from normaleq.solution import Solution


@dataclass(frozen=True, eq=False)
class RidgePath:
    """Ridge fits for m penalties, in the order in which they were given.

    Attributes:
        ridges: The penalties.
        coef: Shape (m, p), or (m, p, k) for y of shape (n, k).
        intercept: Shape (m,) or (m, k).
        errors: Shape (m,): the mean squared error on held-out rows, over all the targets.
        target_errors: The same for each target, in the shape of `intercept`.
        best: The penalty with the least error.
        solution: The `Solution` for that penalty.
    """

    ridges: Array
    coef: Array = field(repr=False)
    intercept: Array = field(repr=False)
    errors: Array
    target_errors: Array = field(repr=False)
    best: float
    solution: Solution = field(repr=False)

    def predict(self, X: Any) -> Any:
        """Fitted values for new rows, under the best penalty."""
        return self.solution.predict(X)


def as_penalties(values: Any, name: str) -> Array:
    ridges = np.atleast_1d(np.asarray(devices.to_host(values)))
    # Integers from 2**64 and fractions arrive as Python objects.
    is_real = ridges.dtype.kind in "iuf" or all(isinstance(one, Real) for one in ridges.flat)
    if ridges.ndim > 1 or not len(ridges) or not is_real:
        raise ValueError(f"{name} must be a list of one or more numbers, not {values!r:.60}.")
    try:
        ridges = ridges.astype(float)
    except OverflowError:
        raise ValueError(f"{name} must be finite, but one exceeds the range of float64.") from None
    if not (is_valid := np.isfinite(ridges) & (ridges >= 0)).all():
        raise ValueError(f"{name} must be finite and at least 0, not {ridges[~is_valid][0]}.")
    return ridges


def _select_default_ridges(data: Data, intercept: bool, has_folds: bool) -> tuple[Array, float]:
    """Return penalties from one that barely shrinks the shortest column to one that zeroes the
    longest, and the least penalty down to which cross-validation may extend them.

    Where each penalty needs its own CG solve, a tiny one takes minutes, so the grid starts higher.
    """
    problem = prepare(data, intercept, 0.0)
    columns = problem.solving(problem.operator).columns
    norms = columns.user_scale[~columns.constant] / problem.weight_unit**0.5
    powers = 2 * np.log10(norms) if len(norms) else np.zeros(1)
    low, high = np.clip(np.round([powers.min(), powers.max()]) + PATH_DECADES, -300, 300)
    below, above, count = PATH_CG_MULTIPLES
    if has_folds and len(norms) and is_solved_by_cg(problem, count):
        mean_square = np.mean(norms**2)
        extra_count = max(0, int(2 * (np.log10(mean_square) - powers.min() - PATH_CG_SPREAD)))
        exponents = np.linspace(below - extra_count / 2, above, count + extra_count)
        return mean_square * 10**exponents, 10**low
    high += np.round(np.log10(max(1, problem.p / problem.n)))
    ridges = np.logspace(low, high, min(int(high - low) * PATH_PER_DECADE + 1, PATH_MOST))
    return ridges, ridges[0]


def _extend_ridges(
    ridges: Array, min_ridge: float, cross_validate: Callable[[Array], CrossValidationErrors]
) -> tuple[Array, CrossValidationErrors]:
    """Cross-validate `ridges`, and add smaller ones for as long as the smallest is clearly best."""
    scores = cross_validate(ridges)
    while ridges[0] / 10 >= min_ridge:
        totals = scores.ranking.sum(axis=1)
        if not totals[0] < (1 - PATH_MIN_GAIN) * totals[1:].min():
            break
        added = ridges[0] * np.array([0.1, 0.1**0.5])
        ridges = np.r_[added, ridges]
        pairs = zip(cross_validate(added), scores, strict=True)
        scores = CrossValidationErrors(*map(np.concatenate, pairs))
    return ridges, scores


def _fold_numbers(folds: Any, rows: int) -> Array:
    if isinstance(folds, Integral):
        if not 2 <= int(folds) <= rows:
            raise ValueError(f"folds must be from 2 to the number of rows, {rows:,}; not {folds}.")
        size, longer = divmod(rows, count := int(folds))
        return np.repeat(np.arange(count), size + (np.arange(count) < longer))
    if np.shape(folds) != (rows,):
        raise ValueError(f"folds must be a whole number, or a label for each of the {rows:,} rows.")
    import pandas as pd

    numbers, labels = pd.factorize(np.asarray(devices.to_host(folds)))
    if numbers.min() < 0 or len(labels) < 2:
        raise ValueError("folds must have two or more different labels, and none missing.")
    return np.asarray(numbers)


def _cross_validate(
    data: Data, intercept: bool, ridges: Array, folds: Any
) -> CrossValidationErrors:
    numbers = _fold_numbers(folds, len(data.Y))
    weights = np.ones(len(numbers)) if data.weights is None else data.weights / data.weights.max()
    data.require_finite()
    targets = devices.to_host(data.Y)
    size = float(np.abs(targets[weights > 0]).max()) or 1.0

    def sum_squared_errors(test_rows: Array, solver: Search) -> Array:
        predictions = solver.predictions(data.X[test_rows], ridges)
        test_weights, expected = weights[test_rows], targets[test_rows]
        return np.array([test_weights @ ((one - expected) / size) ** 2 for one in predictions])

    errors = np.zeros((len(ridges), targets.shape[1]))
    for fold in np.unique(numbers[weights > 0]):  # a fold without weight adds no error
        job = partial(sum_squared_errors, np.flatnonzero((numbers == fold) & (weights > 0)))
        errors += search_fold(data, intercept, ridges, np.flatnonzero(numbers != fold), job)
    errors /= weights.sum()
    with np.errstate(over="ignore"):
        return CrossValidationErrors(errors * size * size, errors)


def ridge_path(
    X: Any,
    y: Any,
    ridges: Any = None,
    *,
    intercept: bool = True,
    weights: Any = None,
    folds: Any = None,
) -> RidgePath:
    """Minimise Σ weightsᵢ·(Xᵢ·coef + intercept − yᵢ)² + ridge·‖coef‖² for each of `ridges`.

    Args:
        X, y, intercept, weights: As for `solve`. X must be in memory.
        ridges: The penalties. By default they span the squared lengths of the columns.
        folds: None leaves out one row at a time, which is exact and needs no second fit. A number
            cuts the rows into so many runs. A label for each row holds out each label in turn.

    Raises:
        ValueError: The input is bad.
        SolveError: The decomposition does not fit in memory.
    """
    if is_dask(X):
        raise ValueError("ridge_path needs X in memory. Call .compute() on it first.")
    X, y, weights = in_memory(X, y, weights)
    require_same_order({"X": X, "y": y, "weights": weights, "folds": folds})
    return path_of(check(X, y, weights, stay=True), bool(intercept), ridges, folds)


def path_of(data: Data, intercept: bool, ridges: Any = None, folds: Any = None) -> RidgePath:
    if ridges is None:
        ridges, min_ridge = _select_default_ridges(data, intercept, folds is not None)
    else:
        ridges, min_ridge = as_penalties(ridges, "ridges"), np.inf
    count = len(ridges) * data.X.shape[1] * data.Y.shape[1]
    if not memory.fits(16 * count):
        raise ValueError(
            f"The path has {count:,} coefficients, too many for memory. Use fewer ridges."
        )
    by_folds = None
    if folds is not None:
        cross_validate = partial(_cross_validate, data, intercept, folds=folds)
        ridges, by_folds = _extend_ridges(ridges, min_ridge, cross_validate)

    def job(solver: Search) -> tuple[CrossValidationErrors, list[Solution]]:
        held_out = by_folds or solver.leave_one_out(ridges)
        return held_out, [solver.solution(ridge) for ridge in ridges.tolist()]

    (errors, ranking), fits = search(data, intercept, ridges, job, folds is None)
    best = int(np.argmin(ranking.sum(axis=1)))
    return RidgePath(
        ridges,
        np.array([fit.coef for fit in fits]),
        np.array([fit.intercept for fit in fits]),
        errors.mean(axis=1),
        errors[:, 0] if data.one_target else errors,
        float(ridges[best]),
        fits[best],
    )
