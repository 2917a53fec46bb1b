"""`inference`: a least-squares fit with its standard errors, tests and intervals."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from normaleq.inputs import Array, Names, check, check_number, is_dask
from normaleq.kernels.blas import lengths
from normaleq.kernels.tuning import STANDARD_ERROR_ACCURACY
from normaleq.labels import paired
from normaleq.linalg import ladder
from normaleq.methods.outcome import finish, from_fit
from normaleq.problem import Problem, exact, prepare
from normaleq.solution import Solution
from normaleq.text import aligned


@dataclass(frozen=True, eq=False, repr=False)
class Inference:
    """Classical statistics, for independent errors of equal variance. Prints as a table.

    The arrays follow `terms`: the intercept first, if there is one. A coefficient that the data
    do not fix, because its column is constant or collinear, has NaN for every statistic.
    """

    fit: Solution
    terms: tuple[str, ...]
    estimate: Array
    stderr: Array
    t: Array
    p: Array
    intervals: Array
    level: float
    r_squared: float
    residual_std: float
    degrees_of_freedom: int
    rows: int

    def __repr__(self) -> str:
        tail = 50 * (1 - self.level)
        lines = [["", "coefficient", "std error", "t", "p", f"{tail:g}%", f"{100 - tail:g}%"]]
        numbers = np.column_stack([self.estimate, self.stderr, self.t, self.p, self.intervals])
        for term, row in zip(self.terms, numbers, strict=True):
            digits = zip(row, (8, 5, 4, 3, 5, 5), strict=True)
            lines.append([term, *("-" if v != v else f"{v:.{d}g}" for v, d in digits)])
        fit = self.fit
        facts = {
            "R²": f"{self.r_squared:.6g}",
            "residual std": f"{self.residual_std:.6g} on {self.degrees_of_freedom:,} degrees of "
            "freedom",
            "rank": f"{fit.rank} of {len(fit.coef)}",
            "condition": f"{fit.condition:.3g}",
            "method": fit.method,
            "rows used": f"{self.rows:,}",
        }
        return "\n".join(
            [aligned(lines), "", *(f"{name:<14}{value}" for name, value in facts.items())]
        )


def _residual_squares(fit: ladder.Fit) -> Array:
    """‖y‖² − ‖Qᵀy‖² for each target, or from X itself where that would cancel too many digits."""
    columns, (coef, intercept, *_) = fit.operator.columns, fit.answer
    total = columns.norms[columns.p :] ** 2
    left = total - lengths(fit.rotated_targets()) ** 2
    if (left > 1e-4 * total * fit.factor.condition).all():
        return np.asarray(left)
    residual = exact.residual(fit.operator, coef, intercept)
    return np.asarray(
        np.maximum(0, residual.squares - columns.centred * columns.total * residual.mean**2)
    )


def _total_squares(problem: Problem, fit: ladder.Fit, squares: Array) -> float:
    """What R² is a share of: y's squares about its mean if the model has a constant, else about 0.

    Without an intercept, the columns may still hold a constant, or add up to one as dummies do.
    A second target of ones shows that, by being fitted exactly.
    """
    columns, storage = fit.operator.columns, problem.storage
    if not problem.intercept:
        size = np.hypot(columns.norms[-1], linalg.norm(fit.answer.coef[:, 1:] * columns.scale))
        if squares[1] ** 0.5 <= columns.rank_tolerance * size:
            y = fit.operator.storage.targets(slice(None))[:, 0]
            centred = y - np.average(y, weights=storage.weights)
            centred -= np.average(centred, weights=storage.weights)
            return float(np.average(centred**2, weights=storage.weights) * problem.total)
    return float(columns.norms[problem.p] ** 2)


def _unit_errors(fit: ladder.Fit) -> Array:
    """Standard errors for a residual deviation of one, intercept first, in working units."""
    columns, factor = fit.operator.columns, fit.factor
    inverse = factor.spread(factor.inverse()) * columns.inverse_scale
    mean, level = columns.mean[: columns.p], columns.total**-0.5
    errors = np.concatenate(
        [[np.hypot(level, linalg.norm(np.einsum("i,ij", mean, inverse)))], lengths(inverse.T)]
    )
    errors[1:][columns.constant] = np.nan
    if factor.null_space is not None:
        errors[1 + factor.null_space.tied] = np.nan
        # The intercept is not fixed either, if moving along a null vector would change it.
        (basic, free, mix), mean = factor.null_space.dependence, mean * columns.inverse_scale[:, 0]
        size = np.abs(mean[free]) + np.abs(mean[basic]) @ np.abs(mix) + level
        if (np.abs(mean[free] - mean[basic] @ mix) > 1e-8 * size).any():
            errors[0] = np.nan
    return errors


def inference(
    X: Any, y: Any, *, intercept: bool = True, weights: Any = None, level: float = 0.95
) -> Inference:
    """Fit one target, with standard errors, t, two-sided p and intervals at `level`.

    Weights are inverse variances, so the degrees of freedom count rows, not weight. R² is
    centred if there is an intercept, or if the columns hold or add up to a constant.
    """
    return infer(X, y, intercept, weights, level)


def infer(
    X: Any,
    y: Any,
    intercept: bool = True,
    weights: Any = None,
    level: float = 0.95,
    names: Names = None,
) -> Inference:
    level = check_number(level, "level", 1e-6, 1.0)
    if is_dask(X):
        raise ValueError("inference needs X in memory. Call .compute() on it first.")
    data = check(*paired(X, y, weights))
    if data.Y.shape[1] != 1:
        raise ValueError(f"y has {data.Y.shape[1]} targets. Call inference once for each.")
    data = replace(data, names=names or data.names, one_target=True)
    if not intercept:
        data = replace(data, Y=np.column_stack([data.Y, np.ones(len(data.Y))]))
    problem = prepare(data, bool(intercept), 0.0)
    return problem.solving(partial(_statistics, problem, level))


def _statistics(problem: Problem, level: float) -> Inference:
    from scipy.special import stdtr, stdtrit

    found = ladder.climb(problem, ladder.Needs(factor=STANDARD_ERROR_ACCURACY))
    columns, names, first = found.operator.columns, problem.data.names, 1 - problem.intercept
    fit = finish(from_fit(found), names, one_target=True)
    freedom = columns.most_rank - (fit.rank or 0)
    squares = _residual_squares(found)
    deviation = (squares[0] / freedom) ** 0.5 if freedom > 0 else np.nan
    errors = deviation * _unit_errors(found)
    slopes, level_error = columns.in_user_units(errors[1:, None], errors[:1])
    stderr = np.concatenate([level_error[:1], slopes[:, 0]])[first:]
    estimate = np.concatenate([[fit.intercept], fit.coef])[first:]
    t = estimate / stderr
    margin = stdtrit(freedom, (1 + level) / 2) * stderr
    unit = problem.weight_unit**0.5 * (1.0 if columns.unit is None else columns.unit[problem.p])
    terms = names or [f"x{column}" for column in range(problem.p)]
    return Inference(
        fit=fit,
        terms=("(intercept)", *map(str, terms))[first:],
        estimate=estimate,
        stderr=stderr,
        t=t,
        p=2 * stdtr(freedom, -np.abs(t)),
        intervals=np.column_stack([estimate - margin, estimate + margin]),
        level=level,
        r_squared=float(1 - squares[0] / _total_squares(problem, found, squares)),
        residual_std=float(deviation / unit),
        degrees_of_freedom=freedom,
        rows=problem.n,
    )
