"""A scikit-learn regressor on normaleq's default solver."""

from typing import Any, Self

import numpy as np
from scipy import linalg

from normaleq import extras, frames
from normaleq.inputs import (
    Array,
    as_matrix,
    as_numbers,
    check,
    column_names,
    is_dask,
    require_unmasked,
)
from normaleq.labels import in_memory
from normaleq.linalg import ladder, plan
from normaleq.methods import auto
from normaleq.methods.outcome import Outcome, Settings, finish, from_fit
from normaleq.models.accumulator import Accumulator
from normaleq.models.deferred import Deferred
from normaleq.models.summary import NEEDS, Summary
from normaleq.problem import Problem, prepare
from normaleq.solution import Solution

extras.require("sklearn", "sklearn", "normaleq.estimator")

from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin  # noqa: E402
from sklearn.utils import check_array, check_X_y  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

# normaleq finds values that are not finite in its own pass, and names their place.
_CHECKS: dict[str, Any] = {"accept_sparse": ["csr", "csc", "coo"], "ensure_all_finite": False}
_TARGET_CHECKS = {"y_numeric": True, "multi_output": True}
_NO_FACTOR = "it kept no factor, and its X was sparse or has since been overwritten"


def _is_plain(values: Any, *dimensions: int) -> bool:
    is_array = type(values) is np.ndarray
    return is_array and values.dtype.kind == "f" and values.ndim in dimensions and values.size > 0


def _fit_and_summarise(problem: Problem) -> tuple[Outcome, Summary | Deferred | None]:
    """The fit, and the summary that `partial_fit` and `singular_` need. Sparse CG leaves none.

    Where a float64 factor would slow the fit down, the summary is left until it is asked for.
    """
    if plan.factor_costs_extra(problem):
        return auto.auto(problem, Settings()), Deferred(problem)
    if problem.wide or auto.blind_steps(problem):
        outcome = auto.auto(problem, Settings())
        return outcome, None if outcome.method == "cg" else Summary.of(problem)
    fit = ladder.climb(problem, NEEDS)
    return from_fit(fit), Summary.of_fit(problem, fit)


class LinearModel(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """What the estimators share: the checks on their input, and `predict`."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _checked(self, X: Any, y: Any, weights: Any, reset: bool) -> tuple[Any, Any, Any]:
        if not isinstance(self.fit_intercept, bool | np.bool_):
            raise ValueError(f"fit_intercept must be True or False, not {self.fit_intercept!r}.")
        X, y, weights = in_memory(X, y, weights)
        for parameter, values in ("X", X), ("y", y):
            require_unmasked(values, parameter)
        y = as_numbers(y, "y", column_names(y)) if frames.has_special_columns(y) else y
        if reset and _is_plain(X, 2) and _is_plain(y, 1, 2):  # checking costs more than a small fit
            self.n_features_in_ = X.shape[1]
            self.__dict__.pop("feature_names_in_", None)
        elif frames.has_special_columns(X):
            # scikit-learn would read labels, text and dates as numbers, and densify sparse columns.
            validate_data(self, X, y, reset, skip_check_array=True)
            X, y = check_X_y(as_matrix(X, column_names(X)), y, **_TARGET_CHECKS, **_CHECKS)
        else:
            X, y = validate_data(self, X, y, reset, **_TARGET_CHECKS, **_CHECKS)
        return X, y, np.full(X.shape[0], weights) if np.isscalar(weights) else weights

    def predict(self, X: Any) -> Array:
        check_is_fitted(self)
        require_unmasked(X, "X")
        X = frames.expand_vector_columns(X.compute() if is_dask(X) else X, "X")
        if frames.has_special_columns(X):
            validate_data(self, X, reset=False, skip_check_array=True)
            X = check_array(as_matrix(X, column_names(X)), accept_sparse=True, input_name="X")
        else:
            X = validate_data(self, X, reset=False, accept_sparse=_CHECKS["accept_sparse"])
        return np.asarray(X @ self.coef_.T + self.intercept_)


class LinearRegression(LinearModel):
    """Ordinary least squares, in place of `sklearn.linear_model.LinearRegression`.

    `copy_X`, `tol` and `n_jobs` are accepted and have no effect: X is never changed, the solver
    always works to full accuracy, and threads follow the BLAS. There is no `positive`.
    `solution_` holds the `normaleq.Solution`.
    """

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
    ) -> None:
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.tol = tol
        self.n_jobs = n_jobs

    def _adopt(self, solution: Solution) -> Self:
        self.solution_ = solution
        self.coef_ = solution.coef.T
        self.intercept_ = np.asarray(solution.intercept)[()] if self.fit_intercept else 0.0
        self.rank_ = solution.rank
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit from scratch."""
        data = check(*self._checked(X, y, sample_weight, reset=True))
        problem = prepare(data, self.fit_intercept, 0.0)
        names = tuple(getattr(self, "feature_names_in_", ())) or None

        def run() -> Solution:
            outcome, summary = _fit_and_summarise(problem)
            solution = finish(outcome, names, data.one_target)
            self._rows: Accumulator | Summary | Deferred | None = summary
            self._lacks_means = not self.fit_intercept
            return solution

        return self._adopt(problem.solving(run))

    def _fitted_rows(self) -> Accumulator | Summary | None:
        rows = self._rows
        return rows.get_summary() if isinstance(rows, Deferred) else rows

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows to those already fitted, by `fit` or by this method."""
        rows = self._fitted_rows() if hasattr(self, "_rows") else Accumulator()
        X, y, weights = self._checked(X, y, sample_weight, reset=not hasattr(self, "coef_"))
        if rows is None:
            raise ValueError(
                f"This fit cannot be continued: {_NO_FACTOR}. Give every chunk to partial_fit, on "
                "a new estimator."
            )
        if self.fit_intercept and getattr(self, "_lacks_means", False):
            raise ValueError("This fit had no intercept, and cannot gain one. Call fit again.")
        if isinstance(rows, Summary):
            rows = Accumulator._of(rows, self.coef_.T.shape)
        self._rows = rows.update(X, y, weights)
        return self._adopt(rows.solve(intercept=self.fit_intercept))

    @property
    def singular_(self) -> Array:
        """Singular values of the centred X, worked out from the stored factor when asked for."""
        rows = self._fitted_rows() if hasattr(self, "_rows") else None
        if rows is None:
            raise AttributeError(f"singular_ needs a fit. If there was one, {_NO_FACTOR}.")
        summary = rows if isinstance(rows, Summary) else rows._state.whole()
        summary = summary if self.fit_intercept else summary.uncentred()
        root = summary.triangle[:, : summary.features]
        values = np.zeros(min(summary.rows, summary.features))
        found = linalg.svdvals(root)[: len(values)]
        values[: len(found)] = found
        return values
