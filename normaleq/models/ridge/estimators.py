"""scikit-learn's `Ridge` and `RidgeCV`, on normaleq's solvers."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from normaleq.frames import has_special_columns
from normaleq.inputs import Array, Data, check, is_sparse
from normaleq.labels import in_memory
from normaleq.methods import auto
from normaleq.models.estimators import LinearModel
from normaleq.models.ridge.path import as_penalties
from normaleq.models.ridge.search import Search, search
from normaleq.problem.columns import unit_for

# isort: split
# `LinearModel`'s module has checked that scikit-learn is installed.
from sklearn import config_context, get_config
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

Fit = tuple[Array, Array]  # features × targets, and an intercept for each target


def _fit_per_target_ridges(solver: Search, ridges: Array) -> Fit:
    """`ridges` has a penalty for each target."""
    if (ridges == ridges[0]).all():
        fit = solver.solution(float(ridges[0]))
        return fit.coef.reshape(solver.problem.p, -1), np.atleast_1d(fit.intercept)
    coef, intercept = np.empty((solver.problem.p, len(ridges))), np.empty(len(ridges))
    for ridge in np.unique(ridges).tolist():
        fit = solver.solution(ridge, targets := np.flatnonzero(ridges == ridge))
        coef[:, targets], intercept[targets] = fit.coef.reshape(len(coef), -1), fit.intercept
    return coef, intercept


def _fit_single_ridge(data: Data, intercept: bool, ridge: float) -> Fit:
    fit = auto.by_default(replace(data, one_target=False), intercept, ridge)
    return fit.coef, fit.intercept


class _Penalised(LinearModel):
    def _adopt(self, data: Data, coef: Array, intercept: Array) -> Self:
        self.coef_ = coef[:, 0] if coef.shape[1] == 1 else coef.T
        self.intercept_ = (
            (intercept[0] if data.one_target else intercept) if self.fit_intercept else 0.0
        )
        return self


class Ridge(_Penalised):
    """Least squares with a penalty, in place of `sklearn.linear_model.Ridge`.

    `alpha` is one penalty, or one for each target. `copy_X`, `max_iter`, `tol`, `solver` and
    `random_state` are accepted and have no effect, because the default solver always works to full
    accuracy. `positive` must be False.
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if self.positive:
            raise ValueError("normaleq has no constraints. For positive=True, use scikit-learn's.")
        data = check(*self._checked(X, y, sample_weight, reset=True))
        ridges, targets = as_penalties(self.alpha, "alpha"), data.Y.shape[1]
        if len(ridges) not in (1, targets):
            raise ValueError(
                f"alpha has {len(ridges)} penalties for {targets} target(s). Give one, or one each."
            )
        if (ridges == ridges[0]).all():
            fit = _fit_single_ridge(data, self.fit_intercept, float(ridges[0]))
        else:
            fit = search(
                data,
                self.fit_intercept,
                ridges,
                lambda solver: _fit_per_target_ridges(solver, ridges),
                False,
            )
        self.n_iter_, self.solver_ = np.ones(targets, int), "auto"
        return self._adopt(data, *fit)


class _IdentityRegressor(LinearModel):
    """Passes precomputed predictions to a scorer, which receives them in place of X."""

    def predict(self, X: Any) -> Any:
        return X


class RidgeCV(_Penalised):
    """Ridge with its penalty chosen by cross-validation, in place of scikit-learn's `RidgeCV`.

    Every penalty is scored from one decomposition, or from one for each fold of `cv`. `gcv_mode` is
    accepted and has no effect. Unlike scikit-learn's, it allows a penalty of 0 with leave-one-out,
    predicts rows of zero weight there, and never prefers a NaN score to a number.
    """

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.gcv_mode = gcv_mode
        self.store_cv_results = store_cv_results
        self.alpha_per_target = alpha_per_target

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Select `alpha_` and fit with it. `params`, such as `groups`, need metadata routing."""
        if not (self.scoring is self.cv is self.gcv_mode is None):
            self._validate_selection_params()
        if params and not _is_routing_enabled():
            raise ValueError(
                f"RidgeCV.fit passes {', '.join(params)} to cv or scoring only with metadata "
                "routing. Call sklearn.set_config(enable_metadata_routing=True)."
            )
        X, y, sample_weight = in_memory(X, y, sample_weight)
        data = check(*self._checked(X, y, sample_weight, reset=True))
        ridges = as_penalties(self.alphas, "alphas")
        self.__dict__.pop("cv_results_", None)
        if sample_weight is not None:
            params["sample_weight"] = data.weights if np.isscalar(sample_weight) else sample_weight
        if self.cv is not None:
            self._select_by_folds(X, y, data, ridges, params)
            return self._adopt(data, *_fit_single_ridge(data, self.fit_intercept, self.alpha_))
        if _is_routing_enabled():
            params = process_routing(self, "fit", **params).scorer.score
        job = partial(self._fit_by_leave_one_out, ridges, params)
        return self._adopt(data, *search(data, self.fit_intercept, ridges, job, True))

    def get_metadata_routing(self) -> Any:
        """Return the router that sends the metadata of `fit` to the scorer and the splitter."""
        return (
            MetadataRouter(owner=self)
            .add_self_request(self)
            .add(scorer=self._get_scorer(), method_mapping=_map_fit_to("score"))
            .add(splitter=self.cv, method_mapping=_map_fit_to("split"))
        )

    def _validate_selection_params(self) -> None:
        """Raise scikit-learn's exception for an invalid `scoring`, `cv` or `gcv_mode`."""
        from sklearn import linear_model

        params = {"scoring": self.scoring, "cv": self.cv, "gcv_mode": self.gcv_mode}
        linear_model.RidgeCV(**params)._validate_params()
        for name in "store_cv_results", "alpha_per_target":
            if self.cv is not None and getattr(self, name):
                raise ValueError(f"cv!=None and {name}=True are incompatible. Pass cv=None.")

    def _get_scorer(self) -> Any:
        from sklearn.metrics import check_scoring

        if self.scoring is not None:
            return check_scoring(self, self.scoring)
        scorer = check_scoring(self, "r2")
        return scorer.set_score_request(sample_weight=True) if _is_routing_enabled() else scorer

    def _select_by_folds(
        self, X: Any, y: Any, data: Data, ridges: Array, params: dict[str, Any]
    ) -> None:
        from normaleq.models.ridge.model_selection import select_ridge  # slow to import

        data.require_finite()
        if is_sparse(y) or has_special_columns(y):  # which scorers would refuse
            y = data.Y[:, 0] if data.one_target else data.Y
        frames = indexable(X, y)
        index, self.best_score_ = select_ridge(
            frames,
            data,
            self.fit_intercept,
            ridges,
            cv=self.cv,
            scorer=self._get_scorer(),
            iter_scorer_inputs=partial(self._iter_scorer_inputs, frames[0], data, ridges),
            params=params,
        )
        self.alpha_ = float(ridges[index])

    def _iter_scorer_inputs(
        self, X: Any, data: Data, ridges: Array, solver: Search, test_rows: Array
    ) -> Iterator[tuple[Any, Any]]:
        """Yield a scorer's estimator and X for each penalty. A named one needs only predictions."""
        if callable(self.scoring):
            X_test, fits = _safe_indexing(X, test_rows), solver.estimates(ridges, data.X[test_rows])
            for ridge, fit in zip(ridges.tolist(), fits, strict=True):
                yield self._build_fitted_ridge(ridge, data, fit), X_test
        else:
            for predictions in solver.predictions(data.X[test_rows], ridges):
                yield _IdentityRegressor(), predictions[:, 0] if data.one_target else predictions

    def _build_fitted_ridge(self, ridge: float, data: Data, fit: Fit) -> Ridge:
        model = Ridge(ridge, fit_intercept=self.fit_intercept)._adopt(data, *fit)
        for name in {"n_features_in_", "feature_names_in_"} & vars(self).keys():
            setattr(model, name, getattr(self, name))
        return model

    def _fit_by_leave_one_out(
        self, ridges: Array, score_params: dict[str, Any], solver: Search
    ) -> Fit:
        data = solver.problem.data
        per_target = self.alpha_per_target and data.Y.shape[1] > 1
        results = np.empty((len(ridges), *data.Y.shape)) if self.store_cv_results else None
        if self.scoring is None:
            pair = _compute_loo_errors(solver, ridges, results)
            scores, ranking = (-one if per_target else -one.mean(axis=1) for one in pair)
        else:
            scorer = partial(self._get_scorer(), _IdentityRegressor(), **score_params)
            targets = range(data.Y.shape[1]) if per_target else [0 if data.one_target else ...]
            scores = np.empty((len(ridges), len(targets)))
            with config_context(skip_parameter_validation=True):
                for index, residuals in enumerate(solver.iter_loo_residuals(ridges)):
                    output = residuals if results is None else results[index]
                    predictions = np.subtract(data.Y, residuals, out=output)
                    scores[index] = [scorer(predictions[:, j], data.Y[:, j]) for j in targets]
            scores = ranking = scores if per_target else scores[:, 0]
        if results is not None:
            self.cv_results_ = np.moveaxis(results[..., 0] if data.one_target else results, 0, -1)
        best = np.argsort(-ranking, axis=0, kind="stable")[0]  # NaN sorts last
        if per_target:
            self.alpha_, self.best_score_ = ridges[best], scores[best, np.arange(len(best))]
        else:
            self.alpha_, self.best_score_ = float(ridges[best]), float(scores[best])
        return _fit_per_target_ridges(solver, np.broadcast_to(self.alpha_, data.Y.shape[1]))


def _compute_loo_errors(
    solver: Search, ridges: Array, results: Array | None
) -> tuple[Array, Array]:
    """Return the mean over the rows of weight × residual², and a ranking that cannot overflow.

    Both are penalties × targets. If `results` is given, it receives each row's term.
    """
    data = solver.problem.data
    weights = np.ones(len(data.Y)) if data.weights is None else data.weights
    if results is None:
        errors, ranking = solver.leave_one_out(ridges)
        return errors * weights.mean(), ranking
    for index, residuals in enumerate(solver.iter_loo_residuals(ridges)):
        np.multiply(residuals, np.sqrt(weights)[:, None], out=results[index])
    unit = unit_for(max(results.max(), -results.min()))
    ranking = np.array([np.square(one * unit).sum(axis=0) for one in results])
    return np.square(results, out=results).mean(axis=1), ranking


def _is_routing_enabled() -> bool:
    return bool(get_config()["enable_metadata_routing"])


def _map_fit_to(callee: str) -> MethodMapping:
    return MethodMapping().add(caller="fit", callee=callee)
