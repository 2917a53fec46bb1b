import contextlib
import copy
import itertools
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from normaleq import solve
from normaleq.estimator import LinearRegression
from normaleq.linalg import plan
from normaleq.models.summary import Summary
from tests.helpers import draw, error, exact, machine


@pytest.mark.filterwarnings("ignore::normaleq.RankWarning")
@parametrize_with_checks([LinearRegression()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("targets", [(), (1,), (3,)])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_attributes_match_scikit_learns(targets, fit_intercept):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((40, 4)), columns=list("abcd"))
    y, w = rng.random((40, *targets)), rng.random(40)
    ours = LinearRegression(fit_intercept=fit_intercept).fit(X, y, w)
    theirs = linear_model.LinearRegression(fit_intercept=fit_intercept).fit(X, y, w)
    for name in "coef_", "intercept_", "rank_", "singular_", "n_features_in_":
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
        assert_allclose(getattr(ours, name), getattr(theirs, name))
    assert list(ours.feature_names_in_) == list("abcd")
    assert_allclose(ours.predict(X), theirs.predict(X))


def test_in_a_pipeline_under_cross_validation():
    X, y = draw(0, 60, 3)
    ours, theirs = (
        cross_val_score(make_pipeline(StandardScaler(), model()), X, y)
        for model in (LinearRegression, linear_model.LinearRegression)
    )
    assert_allclose(ours, theirs)


def test_partial_fit_equals_fit():
    X, y = draw(1, 3000, 3, offset=4)
    streamed = LinearRegression().partial_fit(X[:10], y[:10]).partial_fit(X[10:], y[10:])
    continued = LinearRegression().fit(X[:2000], y[:2000]).partial_fit(X[2000:], y[2000:])
    for model in streamed, continued:
        assert_allclose(model.predict(X), LinearRegression().fit(X, y).predict(X))


@pytest.mark.parametrize("condition", [10, 300, 1e6])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_fit_is_continued_as_accurately_as_partial_fit(condition, storage):
    X, y = draw(2, 20_000, 6, condition)
    truth, first, rest = exact(X, y)[0], (storage(X[:12_000]), y[:12_000]), (X[12_000:], y[12_000:])
    streamed = LinearRegression().partial_fit(*first).partial_fit(*rest)
    continued = LinearRegression().fit(*first).partial_fit(*rest)
    for model in streamed, continued:
        assert error(model.coef_, truth, X) < max(1e-13, 4e-15 * condition)


def test_pandas_rows_are_paired_by_position_as_in_scikit_learn():
    X = pd.DataFrame({"x": [1.0, 2, 4]})
    y = pd.Series([2.0, 4, 8], index=[2, 1, 0])
    assert_allclose(LinearRegression().fit(X, y, y / y).coef_, [2])


@pytest.mark.parametrize("shape", [(4000, 300), (200, 900)])
@pytest.mark.filterwarnings("ignore::normaleq.RankWarning")
def test_a_fast_fit_makes_its_factor_only_when_asked(shape):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal(shape), rng.standard_normal(shape[0])
    with machine(features_per_pass=8):
        models = [LinearRegression().fit(X[50:], y[50:]) for _ in range(3)]
        assert models[0].solution_.reason == solve(X[50:], y[50:]).reason
    original, y[50:] = y.copy(), 0
    y, values = original, np.linalg.svd(X[50:] - X[50:].mean(axis=0), compute_uv=False)
    assert_allclose(models[0].singular_, values, atol=1e-11)
    stored = pickle.dumps(models[1])
    assert X[77].tobytes() not in stored
    assert (
        error(pickle.loads(stored).partial_fit(X[:50], y[:50]).coef_, solve(X, y).coef, X) < 1e-11
    )
    X[99, 7] += 1e-3
    with pytest.raises(ValueError, match="has since been overwritten"):
        models[2].partial_fit(X[:50], y[:50])
    assert pickle.loads(pickle.dumps(models[2])).coef_.shape == (shape[1],)


def test_an_intercept_cannot_be_gained_after_a_fit_without_one():
    X, y = draw(0, 60, 3, offset=5)
    model = LinearRegression(fit_intercept=False).fit(X, y).set_params(fit_intercept=True)
    with pytest.raises(ValueError, match="cannot gain one"):
        model.partial_fit(X, y)


@pytest.mark.parametrize("other_use", [pickle.dumps, copy.deepcopy, attrgetter("singular_")])
def test_deferred_factor_is_computed_once_across_threads(other_use, monkeypatch):
    X, y = draw(0, 40, 3)
    monkeypatch.setattr(plan, "factor_costs_extra", lambda problem: True)
    model, compute_summary, call_count = LinearRegression().fit(X, y), Summary.of, itertools.count()
    barrier = threading.Barrier(2)

    def wait_for_second_caller(problem):
        next(call_count)
        with contextlib.suppress(threading.BrokenBarrierError):
            barrier.wait(timeout=0.2)
        return compute_summary(problem)

    monkeypatch.setattr(Summary, "of", wait_for_second_caller)
    with ThreadPoolExecutor(2) as pool:
        stored, _ = pool.map(lambda use: use(model), [pickle.dumps, other_use])
    assert next(call_count) == 1
    assert_allclose(pickle.loads(stored).singular_, np.linalg.svdvals(X - X.mean(axis=0)))
