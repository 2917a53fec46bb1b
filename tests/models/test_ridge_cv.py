"""Model selection in `RidgeCV` and `ridge_path`: folds, scorers, metadata, memory and pickles."""

import pickle
import threading
import weakref
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model, metrics
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning, UnsetMetadataPassedError
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from normaleq import SolveError, ridge_path, solve
from normaleq.estimator import Ridge, RidgeCV
from normaleq.models.ridge import search
from tests.helpers import ROOT, peak_memory
from tests.models.ridge_cv_cases import IndexSplitter, compute_log_error

ALPHAS = np.logspace(-2, 3, 6)
SHAPES = pytest.mark.parametrize("shape", [(48, 4), (24, 60)], ids=["tall", "wide"])


def make_data(shape=(48, 4), seed=0):
    """The targets are positive and skewed, so a weak penalty predicts some negative values."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal(shape)
    return X, np.exp(X[:, :4].sum(axis=1) / 2 + rng.standard_normal(len(X)) / 5)


def assert_matches_scikit_learn(X, y, metadata=None, alphas=ALPHAS, **options):
    """Return normaleq's fitted model."""
    actual, expected = (
        estimator_class(alphas, **options).fit(X, y, **metadata or {})
        for estimator_class in (RidgeCV, linear_model.RidgeCV)
    )
    assert actual.alpha_ == float(expected.alpha_)
    assert_allclose(actual.best_score_, expected.best_score_)
    assert_allclose(actual.coef_, expected.coef_, atol=1e-12)
    return actual


@pytest.fixture
def enable_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@SHAPES
@pytest.mark.parametrize("raises", [False, True])
def test_a_penalty_that_fails_on_one_fold_ranks_last(shape, raises):
    X, y = make_data(shape)

    def score(model, X_test, y_test):
        if model.alpha < 5 and y[0] in y_test:
            return 1 / 0 if raises else np.nan
        return -model.alpha

    with pytest.warns(UserWarning) as caught:
        assert assert_matches_scikit_learn(X, y, cv=3, scoring=score).alpha_ == 10
    assert any("ZeroDivisionError" in str(warning.message) for warning in caught) == raises


@pytest.mark.filterwarnings("ignore:invalid value", "ignore::UserWarning")
@pytest.mark.parametrize(
    "scoring",
    ["neg_mean_gamma_deviance", metrics.make_scorer(compute_log_error, greater_is_better=False)],
)
def test_negative_predictions_rule_out_a_penalty(scoring):
    model = assert_matches_scikit_learn(*make_data(), cv=4, scoring=scoring)
    assert model.alpha_ >= 100 and np.isfinite(model.best_score_)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_nan_score_ranks_last_under_leave_one_out_in_any_order():
    (X, y), scoring = make_data(), metrics.make_scorer(compute_log_error, greater_is_better=False)
    assert np.isnan(RidgeCV(ALPHAS[:1], scoring=scoring).fit(X, y).best_score_)
    expected = assert_matches_scikit_learn(X, y, alphas=ALPHAS[::-1], scoring=scoring)
    assert RidgeCV(ALPHAS, scoring=scoring).fit(X, y).alpha_ == expected.alpha_


@pytest.mark.parametrize("cv", [None, 3])
def test_routing_decides_whether_the_scorer_gets_weights(cv, enable_routing):
    (X, y), weights = make_data(), np.random.default_rng(1).lognormal(0, 2, 48)
    scores = set()
    for request in True, False:
        scoring = metrics.get_scorer("neg_mean_absolute_error")
        options = {"cv": cv, "scoring": scoring.set_score_request(sample_weight=request)}
        model = assert_matches_scikit_learn(X, y, {"sample_weight": weights}, **options)
        scores.add(model.best_score_)
    assert len(scores) == 2
    with pytest.raises(UnsetMetadataPassedError):
        RidgeCV(cv=cv, scoring=scoring.set_score_request(sample_weight=None)).fit(X, y, weights)


def test_a_scorer_without_weights_is_called_without_them():
    model = RidgeCV(cv=3, scoring=lambda model, X, y: -abs(model.alpha - 1))
    with pytest.warns(UserWarning, match="does not support sample_weight"):
        assert model.fit(*make_data(), np.ones(48)).alpha_ == 1


def test_groups_reach_a_nested_splitter(enable_routing):
    (X, y), groups = make_data(), np.arange(48) % 8
    results = []
    for estimator_class in RidgeCV, linear_model.RidgeCV:
        model = estimator_class(ALPHAS, cv=GroupKFold(2))
        pipeline = make_pipeline(StandardScaler(), model).fit(X, y, groups=groups)
        grid = GridSearchCV(model, {"fit_intercept": [True, False]}, cv=GroupKFold(2))
        scores = cross_val_score(model, X, y, cv=GroupKFold(4), params={"groups": groups})
        results.append(
            [pipeline[-1].best_score_, grid.fit(X, y, groups=groups).best_score_, *scores]
        )
    assert_allclose(*results)


@pytest.mark.parametrize("cv", [None, KFold(3)])
def test_groups_that_no_splitter_uses_are_refused(cv):
    (X, y), groups = make_data(), np.arange(48) % 8
    with pytest.raises(ValueError, match="groups .*enable_metadata_routing"):
        RidgeCV(cv=cv).fit(X, y, groups=groups)
    with (
        sklearn.config_context(enable_metadata_routing=True),
        pytest.raises(TypeError, match="gro"),
    ):
        RidgeCV(cv=cv).fit(X, y, groups=groups)


def test_the_splitter_receives_the_frames():
    (X, y), index = make_data(), np.random.default_rng(0).permutation(48)
    assert_matches_scikit_learn(pd.DataFrame(X, index), pd.Series(y, index), cv=IndexSplitter())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("library", [pd, pl])
def test_the_scorer_receives_the_frames_and_a_model_that_knows_their_names(library):
    X, y = make_data()
    frame = library.DataFrame(dict(zip("abcd", X.T, strict=True)))

    def score(model, X_test, y_test):
        assert list(model.feature_names_in_) == list(X_test.columns) and y_test.name == "price"
        return -np.mean((model.predict(X_test) - y_test.to_numpy()) ** 2) * X_test["a"].std()

    target = library.DataFrame({"price": y})["price"]
    assert assert_matches_scikit_learn(frame, target, cv=3, scoring=score).best_score_ < 0


@SHAPES
@pytest.mark.parametrize("convert", [tuple, list, pd.Index])
def test_folds_may_be_any_sequence_of_rows(shape, convert):
    rows = [convert(range(start, stop)) for start, stop in [(0, 15), (15, 24), (6, 24), (0, 6)]]
    assert_matches_scikit_learn(*make_data(shape), cv=[rows[:2], rows[2:]])


@pytest.mark.parametrize("penalties", [[1, 2**64, 10**30], [Fraction(1, 2), 2.5, 10**25]])
def test_penalties_may_be_any_real_numbers(penalties):
    (X, y), floats = make_data(), [float(penalty) for penalty in penalties]
    assert_allclose(ridge_path(X, y, penalties).coef, ridge_path(X, y, floats).coef)
    assert_allclose(Ridge(penalties[-1]).fit(X, y).coef_, solve(X, y, ridge=floats[-1]).coef)
    for cv in None, 3:
        expected = linear_model.RidgeCV(floats, cv=cv).fit(X, y).alpha_
        assert RidgeCV(penalties, cv=cv).fit(X, y).alpha_ == expected


@pytest.mark.parametrize("penalties", [[1, 10**400], [10**30, "1"], [10**30, None], [-(10**30)]])
def test_other_penalties_are_refused(penalties):
    with pytest.raises(ValueError, match="ridges must be"):
        ridge_path(*make_data(), penalties)


@pytest.mark.parametrize("shape", [(24, 4), (24, 60), (200, 600)])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_a_fold_without_weight_adds_no_error(shape, convert):
    (X, y), folds = make_data(shape), np.arange(shape[0]) % 3
    actual = ridge_path(convert(X), y, ALPHAS, weights=1.0 * (folds != 1), folds=folds)
    expected = ridge_path(X[folds != 1], y[folds != 1], ALPHAS, folds=folds[folds != 1])
    assert_allclose(actual.errors, expected.errors)


@pytest.mark.filterwarnings("ignore:One or more of the test scores", "ignore:Scoring failed")
@SHAPES
def test_empty_folds_fail_as_in_scikit_learn(shape):
    (X, y), rows = make_data(shape), np.arange(24)
    no_test_rows = [(rows, rows[:0]), (rows[:12], rows[12:])]
    assert np.isnan(assert_matches_scikit_learn(X, y, cv=no_test_rows).best_score_)
    with pytest.warns(FitFailedWarning, match="0 training rows"):
        RidgeCV(cv=2).fit(X, y, np.arange(len(y)) < len(y) // 2)


@pytest.mark.parametrize("shape", [(600, 10), (300, 400)], ids=["tall", "wide"])
@pytest.mark.parametrize("cv", [None, 2])
def test_scoring_memory_does_not_grow_with_the_penalties(shape, cv):
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal(shape), rng.standard_normal((shape[0], 600))
    references, live_counts = [], []

    def record_predictions(_, predictions):
        references.append(
            weakref.ref(predictions if predictions.base is None else predictions.base)
        )
        live_counts.append(sum(reference() is not None for reference in references))
        return 0.0

    def fit(penalty_count):
        scoring = metrics.make_scorer(record_predictions)
        RidgeCV(np.logspace(0, 3, penalty_count), scoring=scoring, cv=cv).fit(X, Y)

    fit(6)
    assert peak_memory(lambda: fit(36)) - peak_memory(lambda: fit(18)) < 2 * Y.nbytes
    assert set(live_counts) == {1}


def test_each_fold_is_factored_once(monkeypatch):
    problems, prepare = [], search.prepare
    monkeypatch.setattr(search, "prepare", lambda *args: problems.append(args) or prepare(*args))
    X, y = make_data()
    RidgeCV(ALPHAS, cv=4).fit(X, y)
    assert [data.X is X for data, *_ in problems] == [True] * 4


def test_a_solver_failure_is_raised_and_not_scored_as_nan(monkeypatch):
    monkeypatch.setattr("normaleq.memory.fits", lambda _: False)
    with pytest.raises(SolveError, match="memory"):
        RidgeCV(cv=3).fit(*make_data())


def test_a_scorer_and_a_splitter_are_not_copied():
    class LockedSplitter(KFold):
        def __init__(self):
            super().__init__(3)
            self.lock = threading.Lock()

    assert_matches_scikit_learn(*make_data(), cv=LockedSplitter())


def test_pickles_of_an_earlier_release_open_whole():
    stored = pickle.loads((ROOT / "tests" / "stored" / "ridge-55e860c.pickle").read_bytes())
    X = np.arange(36.0).reshape(12, 3) ** 2 % 11
    y = X @ [1, -2, 0.5] + np.arange(12) % 5
    path = stored.pop("path")
    pairs = [(model, clone(model).fit(X, y)) for model in stored.values()]
    for actual, expected in [*pairs, (path, ridge_path(X, y, path.ridges))]:
        assert_allclose(actual.predict(X), expected.predict(X))
        assert vars(actual).keys() == vars(expected).keys()
        for name, value in vars(expected).items():
            if isinstance(value, float | np.ndarray):
                assert_allclose(getattr(actual, name), value, err_msg=name)
