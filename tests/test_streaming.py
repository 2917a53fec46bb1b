import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from normaleq import Accumulator, RankWarning, solve
from tests.helpers import ROOT, draw, error, exact, householder


def assert_as_good_as_qr(fit, X, y, weights=None):
    """One run of QR can be lucky, so its level is its worst error over a few row orders."""
    weights = np.ones(len(y)) if weights is None else weights
    truth = exact(X, y, weights=weights)[0]
    orders = [np.random.default_rng(seed).permutation(len(y)) for seed in range(5)]
    level = max(error(householder(X[o], y[o], weights=weights[o]), truth, X) for o in orders)
    assert error(fit.coef, truth, X) <= max(1e-12, 10 * level)


@settings(max_examples=50)
@given(
    seed=st.integers(0, 2**32),
    condition=st.sampled_from([1, 20, 1e3, 1e6, 1e10]),
    offset=st.sampled_from([0, 1e3, 1e9]),
    weighted=st.booleans(),
    ordered=st.booleans(),
)
def test_any_chunks_in_any_order(seed, condition, offset, weighted, ordered):
    X, y = draw(seed, 6000, 5, condition, offset=offset)
    rng = np.random.default_rng(seed)
    if ordered:
        X, y = X[np.argsort(X[:, 0])], y[np.argsort(X[:, 0])]
    w = rng.integers(0, 4, 6000) * 0.3 if weighted else np.ones(6000)
    chunks = np.split(np.arange(6000), np.sort([0, 1, 1, 2, *rng.integers(0, 6000, 6)]))
    parts = [Accumulator() for _ in range(3)]
    for i in rng.permutation(len(chunks)):
        parts[i % 3].update(X[chunks[i]], y[chunks[i]], w[chunks[i]] if weighted else None)
    whole = parts[0].merge(pickle.loads(pickle.dumps(parts[1]))).merge(parts[2])
    assert whole.rows == np.count_nonzero(w)
    assert_as_good_as_qr(whole.solve(), X, y, weights=w)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("ridge", [0, 2.0])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_options_match_solve(intercept, ridge, storage):
    X, y = draw(0, 40_000, 4, decades=40, offset=3)
    Y, rows = np.column_stack([y, -y]), Accumulator()
    for chunk in np.split(np.arange(40_000), [7, 30_000]):
        rows.update(storage(X[chunk]), Y[chunk])
    options = {"intercept": intercept, "ridge": ridge}
    fit, expected = rows.solve(**options), solve(X, Y, **options)
    assert_allclose(fit.predict(X), expected.predict(X), atol=1e-11)


@pytest.mark.parametrize("rows", [2, 3000])
def test_collinear_and_constant_columns(rows):
    x = np.arange(float(rows))
    X = pd.DataFrame({"a": x, "b": 2 * x, "c": 0.1})
    whole = Accumulator().update(X, 5 * x).update(X[["c", "b", "a"]], 5 * x)
    with pytest.warns(RankWarning, match="'c' is constant.*'a', 'b' are collinear"):
        fit = whole.solve()
    assert_allclose(fit.coef, [1, 2, 0])
    assert fit.rank == 1


@pytest.mark.parametrize("rows", [5, 5000])
def test_a_bad_chunk_changes_nothing(rows):
    X, y = draw(1, rows, 3)
    whole = Accumulator().update(X, y)
    before, bad = whole.solve().coef, X.copy()
    bad[-1, 1] = np.nan
    for chunk in (bad, y), (X[:, :2], y), (X, y[1:]), (X, X), (X, y, -np.ones(rows)):
        with pytest.raises(ValueError):
            whole.update(*chunk)
    assert_array_equal(whole.solve().coef, before)
    with pytest.raises(ValueError, match="no rows"):
        Accumulator().update(X[:0], y[:0]).solve()


def test_state_does_not_grow_with_the_rows():
    X, y = draw(2, 1100, 4)
    whole = Accumulator().update(X, y)
    size = len(pickle.dumps(whole, 4))  # protocol 5's headers vary with an array's layout
    for _ in range(300):
        whole.update(X, y)
    assert len(whole._state.summaries) <= 4
    assert len(pickle.dumps(whole, 4)) < size + 16
    assert error(whole.solve().coef, exact(X, y)[0], X) < 1e-13


def test_threads_may_share_an_accumulator():
    X, y = draw(3, 400_000, 3)
    whole, chunks = Accumulator(), np.split(np.arange(400_000), np.cumsum([500, 1500] * 199))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda rows: whole.update(X[rows], y[rows]), chunks))
    assert whole.rows == 400_000
    assert_allclose(whole.solve().coef, solve(X, y).coef, rtol=1e-12)


def test_pickles_from_0_1_0_open_whole():
    stored = pickle.loads((ROOT / "tests" / "stored" / "accumulators-0.1.0.pickle").read_bytes())
    i = np.arange(3400.0)
    X = pd.DataFrame({"a": i % 5, "b": (i % 11) ** 2})
    y = np.column_stack([1 + 2 * X.a - 3 * X.b + i % 7, i % 3])
    assert (stored["empty"].rows, stored["frame"].rows) == (0, 3400)
    fit = stored["frame"].merge(stored["empty"]).update(X[["b", "a"]], y).solve()
    assert fit.names == ("a", "b")
    assert_allclose(fit.coef, solve(X, y, weights=2 + i % 2).coef, atol=1e-12)
    with pytest.warns(RankWarning):  # 0.1.0 itself could take these for independent
        again = pickle.loads(pickle.dumps(stored["dummies"]))
        assert_allclose(again.solve().coef, [-0.49970588, 0.49970588])
