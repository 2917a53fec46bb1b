"""Cross-validation of a ridge path by scikit-learn's `GridSearchCV`, factoring each fold once.

`GridSearchCV` routes the metadata, calls the splitter, turns failures into NaN and warnings, and
ranks the penalties. But it fits every pair of penalty and fold from a copy of X. So it is given row
indices in place of X, with proxies that call the user's splitter and scorer on the real X and y.
Its first request for a fold's score factors that fold and scores every penalty, one at a time.
Later requests receive the cached score, or the exception that the scorer raised.
"""

import copy
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.model_selection import GridSearchCV, check_cv
from sklearn.utils import _safe_indexing

from normaleq.inputs import Array, Data
from normaleq.models.ridge.search import Search, search_fold

# From a fold's decomposition and its test rows: a scorer's (estimator, X) for each penalty.
type ScorerInputs = Callable[[Search, Array], Iterator[tuple[Any, Any]]]


class _Proxy:
    """Exposes the metadata requests and the signature of the object that it wraps."""

    def __init__(self, wrapped: Any) -> None:
        self.__wrapped__ = wrapped

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


class _SplitterProxy(_Proxy):
    """Splits the real X and y, and keeps each fold's training rows."""

    def __init__(self, cv: Any, X: Any, y: Any) -> None:
        super().__init__(check_cv(cv))
        self._X, self._y = X, y
        self.train_rows: list[Array] = []

    def get_n_splits(self, *_: Any, **params: Any) -> Any:
        return self.__wrapped__.get_n_splits(self._X, self._y, **params)

    def split(self, rows: Array, *_: Any, **params: Any) -> Iterator[tuple[Array, Array]]:
        """Yield training sets whose length is the fold's index, so that no weights are copied."""
        for fold, (train, test) in enumerate(self.__wrapped__.split(self._X, self._y, **params)):
            self.train_rows.append(_safe_indexing(rows, train))
            yield np.zeros(fold, int), _safe_indexing(rows, test)


class _Candidate(BaseEstimator):  # type: ignore[misc]
    """The estimator in the grid: an index into the penalties, and once fitted a fold's index."""

    __metadata_request__fit = {"sample_weight": True}

    def __init__(self, check_fold: Callable[[int], None], ridge_index: int = 0) -> None:
        self.check_fold = check_fold
        self.ridge_index = ridge_index

    def __sklearn_clone__(self) -> Self:
        return copy.copy(self)

    def __repr__(self, *_: Any) -> str:
        return "Ridge()"

    def fit(self, X: Array, y: None = None, sample_weight: Any = None) -> Self:
        self.fold_ = len(X)
        self.check_fold(self.fold_)
        return self


class _ScorerProxy(_Proxy):
    """Serves each fold's scores from one call of `score_fold`."""

    def __init__(self, scorer: Any, score_fold: Callable[..., list[Any]]) -> None:
        super().__init__(scorer)
        self._score_fold = score_fold
        self._results: dict[int, list[Any]] = {}
        self.solver_error: Exception | None = None

    def __call__(self, candidate: _Candidate, test_rows: Array, **params: Any) -> Any:
        if self.solver_error is None and candidate.fold_ not in self._results:
            try:
                self._results[candidate.fold_] = self._score_fold(
                    candidate.fold_, test_rows, params
                )
            except Exception as error:  # `GridSearchCV` would report it as the scorer's
                self.solver_error = error
        if self.solver_error is not None:
            return 0.0
        if isinstance(result := self._results[candidate.fold_][candidate.ridge_index], Exception):
            raise result
        return result


def select_ridge(
    frames: tuple[Any, Any],
    data: Data,
    intercept: bool,
    ridges: Array,
    *,
    cv: Any,
    scorer: Any,
    iter_scorer_inputs: ScorerInputs,
    params: dict[str, Any],
) -> tuple[int, float]:
    """Return the index of the best of `ridges`, and its mean score over the folds of `cv`.

    `frames` are X and y as the user passed them, and `params` is the metadata of `fit`.
    """
    X, y = frames
    splitter, float_errors = _SplitterProxy(cv, X, y), np.geterr()

    def check_fold(fold: int) -> None:
        rows = splitter.train_rows[fold]
        if not (len(rows) if data.weights is None else data.weights[rows].any()):
            raise ValueError(f"Fold {fold} has 0 training rows with sample_weight > 0.")

    def score_ridges(test_rows: Array, score_params: dict[str, Any], solver: Search) -> list[Any]:
        y_test, results = _safe_indexing(y, test_rows), []
        for estimator, X_test in iter_scorer_inputs(solver, test_rows):
            try:
                with np.errstate(**float_errors):
                    results.append(scorer(estimator, X_test, y_test, **score_params))
            except Exception as error:
                traceback.clear_frames(error.__traceback__)  # they hold the predictions
                results.append(error)
        return results

    def score_fold(fold: int, test_rows: Array, score_params: dict[str, Any]) -> list[Any]:
        job = partial(score_ridges, test_rows, score_params)
        return search_fold(data, intercept, ridges, splitter.train_rows[fold], job)

    scorer_proxy = _ScorerProxy(scorer, score_fold)
    grid = {"ridge_index": list(range(len(ridges)))}
    grid_search = GridSearchCV(
        _Candidate(check_fold), grid, scoring=scorer_proxy, cv=splitter, n_jobs=1, refit=False
    )
    with config_context(skip_parameter_validation=True):
        grid_search.fit(np.arange(len(data.Y)), **params)
    if scorer_proxy.solver_error is not None:
        raise scorer_proxy.solver_error
    return int(grid_search.best_index_), float(grid_search.best_score_)
