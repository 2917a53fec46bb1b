"""`tol` bounds the error of the minimum-norm solution, in uneven units too."""

from fractions import Fraction

import numpy as np
import pytest

from normaleq import solve
from tests.helpers import error, exact

pytestmark = pytest.mark.filterwarnings("ignore::normaleq.RankWarning")


def make_wide_problem(seed, feature_count, condition, unit_decades, noise=0.0):
    """Return X with three distinct rows, two of them repeated, y, and the exact solution."""
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.standard_normal((3, 3)))[0]
    rows = rotation * np.geomspace(1, 1 / condition, 3) @ rng.standard_normal((3, feature_count))
    rows *= 10.0 ** rng.uniform(-unit_decades, unit_decades, feature_count)
    indices, y = np.array([0, 1, 2, 0, 2]), rng.integers(-99, 99, 5) / 8
    means = np.bincount(indices, y) / np.bincount(indices)
    y = y + noise * np.array([1, 0, 1, -1, -1])  # orthogonal to every column
    integers, denominator = convert_to_integers(rows)
    dual = solve_rational(integers @ integers.T, means)
    return rows[indices], y, (integers.T @ dual * denominator).astype(float)


def convert_to_integers(values):
    denominator = 2**200
    return np.vectorize(lambda value: int(value * 2.0**200), [object])(values), denominator


def solve_rational(matrix, right_side):
    rows = np.column_stack([matrix, right_side]).astype(object)
    rows = np.vectorize(Fraction, [object])(rows)
    for pivot in range(len(rows)):
        rows[pivot] /= rows[pivot, pivot]
        others = np.arange(len(rows)) != pivot
        rows[others] -= np.outer(rows[others, pivot], rows[pivot])
    return rows[:, -1]


@pytest.mark.parametrize("tol", [1e-10, 1e-12])
@pytest.mark.parametrize(("feature_count", "unit_decades"), [(25, 1), (60, 3), (270, 0)])
def test_cg_meets_tol_on_wide_x_with_repeated_rows(feature_count, unit_decades, tol):
    for seed in range(25):
        X, y, expected = make_wide_problem(seed, feature_count, 3e3, unit_decades)
        coef = solve(X, y, "cg", intercept=False, tol=tol).coef
        assert error(coef, expected, X, intercept=False) <= tol, seed


@pytest.mark.parametrize("method", ["gd", "momentum"])
def test_descent_does_not_drift_into_a_large_null_space(method):
    for seed in 1, 2, 4, 7:
        X, y, expected = make_wide_problem(seed, 270, 5, 0, noise=1e4)
        coef = solve(X, y, method, intercept=False, tol=1e-11).coef
        assert error(coef, expected, X, intercept=False) <= 1e-11, seed
        row_basis = np.linalg.qr(X[:3].T)[0]
        null_component = coef - row_basis @ (row_basis.T @ coef)
        assert np.linalg.norm(null_component) <= 2e-14 * np.linalg.norm(coef), seed


@pytest.mark.parametrize("method", ["gd", "momentum", "cg"])
@pytest.mark.parametrize("tol", [1e-4, 1e-8])
def test_projection_does_not_magnify_the_error_on_tall_x(method, tol):
    """Two nearly parallel columns in large units must represent the others."""
    for seed in range(4):
        rng = np.random.default_rng(seed)
        factors = rng.integers(-9, 10, (50, 3)).astype(float)
        mix = np.array([[512, 512, 0, 1, 0], [0, 1, 1, 0, 1], [0, 0, 1, 1, 0]])
        X, y = factors @ mix * 2.0 ** np.array([20, 20, 0, 0, 0]), factors[:, 0]
        assert error(solve(X, y, method, tol=tol).coef, exact(X, y)[0], X) <= tol, seed
