"""Collinear columns, through every interface and at many numbers of rows."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse

from normaleq import RankWarning, SolveError, solve
from tests.helpers import INTERFACES, error, exact, on_one_thread, standardised

ignore_rank = pytest.mark.filterwarnings("ignore::normaleq.RankWarning")
WITH_QR = INTERFACES | {"qr": partial(solve, method="qr")}
ROWS = [*np.geomspace(6, 30_000, 40).astype(int).tolist(), 3400, 4000, 8000, 100_000]


def two_dummies(rows):
    i = np.arange(rows)
    y = (i % 2 + i % 7).astype(float)
    half = (y[1::2].mean() - y[::2].mean()) / 2
    return np.eye(2)[i % 2], y, [-half, half]


@pytest.mark.parametrize("interface", INTERFACES)
def test_two_dummies_at_many_row_counts(interface):
    assert two_dummies(3400)[2][1] == pytest.approx(0.49970588)
    for rows in ROWS:
        X, y, coef = two_dummies(rows)
        with pytest.warns(RankWarning, match="collinear"):
            fit = INTERFACES[interface](X, y)
        assert fit.rank == 1, rows
        assert_allclose(fit.coef, coef, atol=1e-10, err_msg=f"{rows} rows")


@pytest.mark.parametrize("method", ["inverse", "cholesky", "qr"])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_methods_for_full_rank_refuse_them(method, storage):
    for rows in [*ROWS, 1_000_000]:
        X, y, _ = two_dummies(rows)
        with pytest.raises(SolveError, match="collinear"):
            solve(storage(X * [0.1, 0.7]), y, method)


@pytest.mark.parametrize("interface", ["auto", "svd", "accumulator", "inference", "estimator"])
@pytest.mark.parametrize("rows", [300, 3400, 20_000])
def test_a_weak_direction_beside_a_null_one_is_kept(interface, rows):
    """The weak one is within QR's rounding on repeated values, so only X can tell them apart."""
    i = np.arange(rows)
    X = np.column_stack([i % 2, 1 - i % 2, i % 3, i % 3 + 2.0**-40 * (i % 5)])
    y = X @ [1, -1, 3, 0] + i % 5
    with pytest.warns(RankWarning, match="Columns 0, 1 are collinear"):
        fit = INTERFACES[interface](X, y)
    assert fit.rank == 3
    assert_allclose(fit.coef, [1, -1, -(2.0**40), 2.0**40], rtol=2e-2)


@on_one_thread
def by_qr_of_the_transpose(X, y, intercept, ridge=0.0):
    A, b = standardised(X, intercept)[0], y
    if intercept:  # centring makes one row redundant
        basis = linalg.null_space(np.ones((1, len(X)))).T
        A, b = basis @ A, basis @ b
    Q, R = linalg.qr(np.vstack([A.T, ridge**0.5 * np.eye(len(A))]), mode="economic")
    return (Q @ linalg.solve_triangular(R, b, trans=1))[: X.shape[1]]


WIDE = ["auto", "svd", "accumulator", "dask", "inference", "estimator"]


@ignore_rank
@pytest.mark.parametrize("interface", WIDE)
def test_spectra(interface):
    for seed in range(40 if interface == "auto" else 4):
        rng = np.random.default_rng(seed)
        peaks = np.exp(-(((np.linspace(0, 1, 700) - rng.random((12, 1))) / 0.08) ** 2))
        X, y = rng.random((80, 12)) @ peaks + 1e-4 * rng.standard_normal((80, 700)), rng.random(80)
        truth = by_qr_of_the_transpose(X, y, intercept=True)
        assert error(INTERFACES[interface](X, y).coef, truth, X) < 1e-11, seed


@ignore_rank
@pytest.mark.parametrize("interface", WIDE[:4])
@pytest.mark.parametrize("ridge", [0, 1e-10])
def test_wide_with_large_means_and_no_intercept(interface, ridge):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X, y = rng.standard_normal((40, 600)) + 1e7 * rng.random(600), rng.standard_normal(40)
        fit = INTERFACES[interface](X, y, intercept=False, ridge=ridge)
        assert error(fit.coef, by_qr_of_the_transpose(X, y, False, ridge), X, False) < 2e-8


def with_a_copy(X, coef, copy, original):
    """Make one column 2.54 times another, and give coefficients that are the minimum-norm ones."""
    X[:, copy], coef[copy] = 2.54 * X[:, original], 2.54 * coef[original]
    return X @ coef


@pytest.mark.parametrize("method", ["auto", "cg"])
def test_a_column_in_other_units_among_1500(method):
    rng = np.random.default_rng(0)
    X, coef = rng.standard_normal((14_000, 1500)), rng.standard_normal(1500)
    y = with_a_copy(X, coef, 55, 14)
    for A in X, sparse.csr_array(X * _pattern(rng, X.shape)):
        with pytest.warns(RankWarning, match="Columns 14, 55 are collinear"):
            fit = solve(A, y if A is X else A @ coef, method)
        assert fit.rank == 1499
        assert_allclose(fit.coef, coef, atol=1e-8)


def _pattern(rng, shape):
    kept = rng.random(shape) < 0.005
    kept[:, 55] = kept[:, 14]
    return kept


@pytest.mark.parametrize("method", ["gd", "momentum", "cg"])
def test_no_pair_of_columns_escapes_the_probe(method):
    """A probe that is blind to one direction in a thousand would miss about two of these."""
    rng = np.random.default_rng(0)
    base, pairs = rng.standard_normal((400, 36)), np.argwhere(~np.eye(36, dtype=bool))
    for copy, original in pairs[:: 1 if method == "cg" else 12]:
        X, coef = base.copy(), np.ones(36)
        with pytest.warns(RankWarning):
            assert solve(X, with_a_copy(X, coef, copy, original), method, tol=0.01).rank == 35


def factors(levels, rows):
    rng = np.random.default_rng(0)
    groups = [np.append(np.arange(count), rng.integers(0, count, rows - count)) for count in levels]
    X = sparse.hstack(
        [sparse.eye_array(c, format="csr")[g] for c, g in zip(levels, groups, strict=True)]
    )
    return X.tocsr(), X @ rng.standard_normal(sum(levels)) + rng.standard_normal(rows)


@ignore_rank
@pytest.mark.parametrize("ridge", [1e-9, 1e-15])
@pytest.mark.parametrize("interface", ["auto", "cg", "qr", "svd", "accumulator"])
def test_a_vanishing_ridge_tends_to_the_minimum_norm(interface, ridge):
    X, y = factors((750, 20), 6000)
    A = standardised(X.toarray())[0]
    values, vectors = on_one_thread(linalg.eigh)(A.T @ A)
    values, vectors = values[2:], vectors[:, 2:]
    truth = vectors @ (vectors.T @ (A.T @ y) / (values + ridge))
    assert error(WITH_QR[interface](X, y, ridge=ridge).coef, truth, A) < 1e-10


@pytest.mark.parametrize("interface", ["auto", "qr", "svd", "gd", "cg", "accumulator", "dask"])
@pytest.mark.parametrize("rows", [20, 9000])
def test_a_tiny_ridge_on_dummies_in_different_units(interface, rows):
    i = np.arange(rows)
    X, y = np.column_stack([np.eye(3)[i % 3] * [1, 2, 4], i % 11]), i % 7 + i % 3
    truth = exact(X, y, ridge=1e-13)[0]
    assert error(WITH_QR[interface](X, y, ridge=1e-13).coef, truth, X) < 1e-10


@ignore_rank
@pytest.mark.parametrize("interface", INTERFACES)
def test_pairs_in_very_different_units_do_not_disturb_each_other(interface):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        a, b, y = rng.integers(-99, 99, (3, 3000)).astype(float)
        X = rng.permutation(
            np.column_stack([a, a, b, 3 * b]) * 2.0 ** np.array([20, -20, 40, 38]), axis=1
        )
        assert error(INTERFACES[interface](X, y).coef, exact(X, y)[0], X) < 1e-10, seed


@pytest.mark.parametrize("seed", range(12))
def test_a_small_ridge_on_wide_X_with_dependent_rows(seed):
    """Copies of a column share its coefficient equally, so the exact fit to B gives the answer."""
    rng, copies = np.random.default_rng(seed), 64
    B = rng.integers(0, 9, (40, 12)) * 2.0 ** rng.integers(-2, 3, 12)
    y, weights = rng.standard_normal(40), rng.integers(1, 5, 40) if seed % 2 else None
    ridge, intercept = copies * 10.0 ** -rng.uniform(2, 4), seed % 3 > 0
    fit = solve(np.tile(B, copies), y, intercept=intercept, weights=weights, ridge=ridge)
    coef, level, _ = exact(B, y, intercept, weights, ridge / copies)
    assert "X·Xᵀ is the smaller matrix; refined with extra" in fit.reason
    assert error(fit.coef, np.tile(coef, copies) / copies, np.tile(B, copies)) < 1e-12
    assert fit.intercept == pytest.approx(level, abs=1e-11)
