"""`sketch` is as stable as QR, and `auto` takes it only where it should."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from normaleq import RankWarning, solve, study
from tests.helpers import draw, error, machine


def backward_error(X, y, coef):
    """Karlson and Waldén's estimate of the least change in X that would make `coef` exact."""
    r = (y.astype(np.longdouble) - X.astype(np.longdouble) @ coef).astype(float)
    U, s, _ = np.linalg.svd(X, full_matrices=False)
    size = np.linalg.norm(coef)
    return np.linalg.norm(s * (U.T @ r) / np.hypot(s, np.linalg.norm(r) / size)) / size / s[0]


@pytest.mark.parametrize("condition", [1, 1e4, 1e8, 1e12])
@pytest.mark.parametrize("noise", [0, 1e-8, 1])
def test_it_is_backward_stable(condition, noise):
    rng = np.random.default_rng(0)
    U, V = (np.linalg.qr(rng.standard_normal((n, 31)))[0] for n in (6000, 31))
    X = U[:, :30] * np.geomspace(1, 1 / condition, 30) @ np.linalg.qr(V[:30, :30])[0]
    y = X @ rng.standard_normal(30) + noise * U[:, 30]
    fit = solve(X, y, "sketch", intercept=False)
    assert fit.iterations and backward_error(X, y, fit.coef) < 1e-15
    assert condition / 10 < fit.condition < condition * 10
    assert np.array_equal(fit.coef, solve(X, y, "sketch", intercept=False).coef)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_columns_that_live_in_single_rows_and_a_full_set_of_dummies(kind):
    rng = np.random.default_rng(0)
    X = np.hstack([np.eye(5000, 60), np.eye(4)[rng.integers(4, size=5000)]])
    y = rng.standard_normal(5000)
    with pytest.warns(RankWarning, match="Columns 60, 61, 62, 63 are collinear"):
        fit, reference = solve(kind(X), y, "sketch"), solve(X, y, "svd")
    assert fit.rank == 63 and error(fit.coef, reference.coef, X) < 1e-12


def test_auto_takes_it_for_tall_ill_conditioned_problems():
    known = study.problem("conditioned", 30_000, 150, condition=1e9)
    with machine(features_per_pass=10):
        fit = solve(known.X, known.y)
    assert fit.method == "sketch"
    plain = solve(known.X, known.y, "qr")
    assert known.error(fit.coef) < 2 * known.error(plain.coef)
    with machine(features_per_pass=1000):  # rounding X has moved the true answer
        refined = solve(known.X, known.y)
    stored = replace(known, coef=refined.coef)
    assert refined.method == "qr" and known.error(refined.coef) < 1e-8
    assert stored.error(fit.coef) < stored.error(plain.coef)
    assert solve(*draw(0, 700, 300, condition=1e9)).method == "qr"


def test_extra_precision_leaves_no_intercept_where_none_is_fitted():
    X, y = draw(0, 9000, 20, condition=1e3)
    fit = solve(X, y + 100, "sketch", intercept=False, tol=1e-9)
    with machine(features_per_pass=4):
        rough = solve(*draw(1, 3000, 200, 3000), intercept=False)
        hard = solve(draw(0, 30_000, 150, 1e9)[0], np.arange(30_000.0), intercept=False)
    assert hard.method == "sketch" and fit.intercept == rough.intercept == hard.intercept == 0
