import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from normaleq import RankWarning, inference
from tests.helpers import ROOT, draw, peak_memory


@pytest.mark.parametrize("rows", [30, 20_000])
@pytest.mark.parametrize("condition", [2, 1e4])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("noise", [1, 1e-4])
def test_statistics_match_statsmodels(rows, condition, intercept, noise):
    X, y = draw(0, rows, 4, condition, offset=2, noise=noise)
    weights = np.random.default_rng(0).random(rows) * 1e6
    ours = inference(X, y, intercept=intercept, weights=weights, level=0.9)
    theirs = sm.WLS(y, sm.add_constant(X) if intercept else X, weights).fit()
    assert_allclose(ours.estimate, theirs.params, rtol=1e-7)
    assert_allclose(ours.stderr, theirs.bse, rtol=1e-8)
    assert_allclose(ours.p, theirs.pvalues, atol=1e-8)
    assert_allclose(ours.intervals, theirs.conf_int(0.1), rtol=1e-6)
    assert_allclose([ours.r_squared, ours.residual_std**2], [theirs.rsquared, theirs.scale])


def test_coefficients_that_the_data_do_not_fix_have_no_statistics():
    X, y = draw(1, 40, 2, offset=3)
    with pytest.warns(RankWarning):
        result = inference(np.column_stack([X, 2 * X[:, 1]]), y)
    assert_allclose(result.stderr, [*inference(X, y).stderr[:2], np.nan, np.nan])
    assert result.degrees_of_freedom == 37


def test_an_exact_fit_has_no_error():
    x = np.arange(21.0)
    assert inference(np.column_stack([x, x**2, x**5]), 1 + x + x**2 + x**5).stderr.max() < 1e-12
    assert np.isnan(inference([[1], [2]], [1, 3]).stderr).all()


def test_the_table_keeps_names_as_text():
    X, y = draw(2, 20, 1)
    table = str(inference(pd.DataFrame({"\x1b[2Jarea": X[:, 0]}), y))
    assert "\\x1b[2Jarea" in table and "\x1b" not in table


@pytest.mark.parametrize("rows", [50, 30_000])
@pytest.mark.parametrize("constant", ["a column", "dummies"])
def test_r_squared_is_centred_when_the_columns_hold_a_constant(rows, constant):
    X, y = draw(3, rows, 3, noise=1)
    X = (
        np.hstack([np.eye(3)[np.arange(rows) % 3], X])
        if constant == "dummies"
        else sm.add_constant(X)
    )
    weights = np.linspace(1, 2, rows)
    ours, theirs = (
        inference(X, y + 100, intercept=False, weights=weights),
        sm.WLS(y + 100, X, weights).fit(),
    )
    assert ours.r_squared == pytest.approx(theirs.rsquared, rel=1e-10)
    assert ours.r_squared < 0.95
    assert_allclose(ours.stderr, theirs.bse)


def test_wide_rows_take_a_few_times_their_memory():
    X = np.random.default_rng(0).standard_normal((100, 8000))
    with pytest.warns(RankWarning):
        assert peak_memory(lambda: inference(X, X[:, 0])) < 10 * X.nbytes


def test_fits_pickled_by_the_first_release_open():
    fit, statistics = pickle.loads((ROOT / "tests/stored/fits-0.1.0.pickle").read_bytes())
    now = inference([[1, 2], [2, 1], [3, 5], [4, 3]], [6, 5, 14, 11])
    assert fit.predict([5, 5]) == pytest.approx(now.fit.predict([5, 5]))
    assert statistics.estimate == pytest.approx(now.estimate)
    assert fit.passes is None and "coefficient" in repr(statistics)
