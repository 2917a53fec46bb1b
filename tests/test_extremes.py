"""Ridge, weights and units at the ends of their ranges."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer

from normaleq import METHODS, Accumulator, solve
from tests.helpers import draw, error


def fit(method, X, y, weights=None, **options):
    if method == "accumulator":
        return Accumulator().update(X, y, weights).solve(**options)
    return solve(X, y, method, weights=weights, **options)


@pytest.mark.parametrize("method", [*METHODS, "accumulator"])
@pytest.mark.parametrize("shape", [(200, 3), (20, 300), (20, 1200), (30_000, 8)])
def test_a_ridge_that_dwarfs_X(method, shape):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal(shape), rng.standard_normal(shape[0])
    for unit, ridge in (1, 1e21), (1, 1e33), (1, 1e300), (1e-17, 1), (1e-100, 1):
        expected = X.T @ (y - y.mean()) * (unit / ridge)  # XᵀX is negligible beside the ridge
        found = fit(method, X * unit, y, ridge=ridge).coef
        assert np.abs(found - expected).max() < 1e-9 * np.abs(expected).max()
    with pytest.raises(ValueError, match="ridge outweighs"):
        fit(method, X * 1e-200, y, ridge=1)


@pytest.mark.parametrize("method", [*METHODS, "accumulator"])
def test_a_ridge_that_X_dwarfs(method):
    X, y = draw(1, 200, 3)
    assert_allclose(fit(method, X * 1e300, y, ridge=1).coef * 1e300, solve(X, y).coef, rtol=1e-8)


def test_weights_at_the_ends_of_float64():
    X, y = draw(2, 200, 3)
    for weight in 1e308, 1e-320:
        assert_allclose(solve(X, y, weights=np.full(200, weight)).coef, solve(X, y).coef)
    with pytest.raises(ValueError, match="too large to add up"):
        Accumulator().update(X, y, np.full(200, 1e308))


@pytest.mark.parametrize(("method", "unit"), [("cg", 1e4), ("cg", 1e6), ("momentum", 1e3)])
def test_unscaled_columns_in_uneven_units(method, unit):
    X, y = draw(3, 200, 3)
    X *= [1, unit, 1]
    found = solve(X, y, method, scale=False)
    assert error(found.coef, solve(X, y).coef, X) < 1e-10
    assert found.iterations < (20 if method == "cg" else 50_000)


def test_unscaled_real_columns():
    X, y = load_breast_cancer(return_X_y=True)
    assert error(solve(X, y, "cg", scale=False).coef, solve(X, y).coef, X) < 1e-10
