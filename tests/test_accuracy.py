"""`auto` against exact answers: never worse than 1e-12, or than a few times Householder QR."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import io, sparse

from normaleq import RankWarning, inference, solve
from normaleq.kernels import blas, gram, packed
from tests.helpers import OUTSIDE, draw, error, exact, householder, machine, needs_outside_data

seeds = st.integers(0, 2**32)
ignore_rank = pytest.mark.filterwarnings("ignore::normaleq.RankWarning")


def assert_within_promise(coef, X, y, truth=None, **options):
    truth = exact(X, y, **options)[0] if truth is None else truth
    metric = {key: options[key] for key in ("intercept", "weights") if key in options}
    yardstick = error(householder(X, y, **options), truth, X, **metric)
    assert error(coef, truth, X, **metric) <= max(1e-12, 4 * yardstick)


@st.composite
def problems(draw_value, rows, most_condition=11):
    seed, n = draw_value(seeds), draw_value(st.sampled_from(rows))
    X, y = draw(
        seed,
        n,
        p=draw_value(st.integers(1, 7)),
        condition=10 ** draw_value(st.floats(0, most_condition)),
        decades=draw_value(st.sampled_from([0, 6, 30])),
        offset=draw_value(st.sampled_from([0, 3, 50])),
        noise=draw_value(st.sampled_from([0, 1e-6, 1, 100])),
        one_weak=draw_value(st.booleans()),
    )
    options = {"intercept": draw_value(st.booleans()) or X.mean() != 0 and X.shape[1] > 1}
    if draw_value(st.booleans()):
        options["weights"] = np.random.default_rng(seed).lognormal(0, 1, n)
    if draw_value(st.integers(0, 3)) == 3:
        options["ridge"] = 10 ** draw_value(st.floats(-9, 3))
    return np.asarray(X, order=draw_value(st.sampled_from("CF"))), y, options


@settings(max_examples=150)
@given(problems([12, 60, 6000], most_condition=10))
def test_promise_over_shape_scale_offset_and_condition(problem):
    X, y, options = problem
    assert_within_promise(solve(X, y, **options).coef, X, y, **options)


@ignore_rank
@settings(max_examples=120)
@given(
    seeds, st.sampled_from([2, 5, 30, 5000]), st.integers(1, 5), st.integers(1, 4), st.booleans()
)
def test_minimum_norm_in_the_users_units(seed, n, rank, extra, intercept):
    rng = np.random.default_rng(seed)
    base = rng.integers(-50, 50, (n, rank))
    mix = rng.integers(-2, 3, (rank, extra)) * (rng.random((rank, extra)) < 0.5)
    X = np.hstack([base, base @ mix]) + intercept * rng.integers(0, 100, rank + extra)
    X = rng.permutation(X * 2.0 ** rng.integers(-12, 12, rank + extra), axis=1)
    y = rng.standard_normal(n)
    coef, level, true_rank = exact(X, y, intercept)
    for method in "auto", "svd":
        fit = solve(X, y, method, intercept=intercept)
        assert fit.rank == true_rank
        assert error(fit.coef, coef, X, intercept) < 1e-11
        assert_allclose(fit.predict(X), X @ coef + level, atol=1e-9)


def consistent(seed, n, p):
    """Whole numbers, so that y = X·coef holds exactly and coef is the answer."""
    rng = np.random.default_rng(seed)
    return rng.integers(-1000, 1000, (n, p)).astype(float), rng.integers(-9, 10, p).astype(float)


@pytest.mark.parametrize(
    ("n", "p", "route"),
    [(50_000, 8, "one float64 pass"), (6000, 300, "a Gram matrix in"), (9000, 600, "uncorrelated")],
)
def test_large_problems_take_the_fast_routes(n, p, route):
    X, coef = consistent(0, n, p)
    with machine(features_per_pass=4):
        fit = solve(X, X @ coef, tol=None if p < 600 else 1e-9)
    assert route in fit.reason
    assert error(fit.coef, coef, X) < (1e-12 if p < 600 else 1e-9)
    assert abs(fit.intercept) < (1e-9 if p < 600 else 1e-6)


@pytest.mark.parametrize("n, p", [(50_000, 8), (6000, 300), (9000, 600)])
def test_one_weak_direction_is_not_missed(n, p):
    X, coef = consistent(1, n, p)
    X[:, 1] = X[:, 0] + np.random.default_rng(2).integers(-1, 2, n) * 2.0**-16
    with machine(features_per_pass=4):
        fit = solve(X, X @ coef, tol=1e-9 if p > 500 else None)
    assert error(fit.coef, coef, X) < 1e-9
    assert fit.condition > 1e7


@pytest.mark.parametrize("n, p", [(50_000, 8), (6000, 300), (9000, 600)])
def test_collinear_columns_are_found_on_every_route(n, p):
    X, coef = consistent(2, n, p)
    X[:, 1], coef[:2] = 2 * X[:, 0], (1, 2)
    with pytest.warns(RankWarning, match="Columns 0, 1 are collinear"), machine(4):
        fit = solve(X, X @ coef, tol=1e-9 if p > 500 else None)
    assert fit.rank == p - 1
    assert error(fit.coef, coef, X) < 1e-12


@pytest.mark.parametrize("n, p", [(50_000, 8), (6000, 300)])
def test_rows_that_a_sample_misses(n, p):
    X, coef = consistent(3, n, p)
    X[:, 0], X[:, 1] = np.arange(n) == 1, np.sort(X[:, 1]) ** 3
    X[1, 2] = 2.0**40
    X[:, 3] += 2.0**30 * (np.arange(n) % (max(1, n // 32) | 1) > 0)
    assert error(solve(X, X @ coef).coef, coef, X) < 1e-12


def test_magnitudes_beyond_float32():
    X, coef = consistent(4, 6000, 300)
    scale = 2.0 ** np.random.default_rng(0).integers(-200, 200, 300)
    fit = solve(X * scale, X @ coef)
    assert error(fit.coef * scale, coef, X) < 1e-12


def test_small_problems_are_correctly_rounded():
    X = np.vander(np.arange(21.0), 6, increasing=True)[:, 1:]
    y = 1 + X.sum(axis=1) + np.random.default_rng(0).integers(-(10**6), 10**6, 21)
    coef, level, _ = exact(X, y)
    fit = solve(X, y)
    assert_allclose([*fit.coef, fit.intercept], [*coef, level], rtol=1e-15)


CEILINGS = {"Norris": 14.1, "Pontius": 13.5, "NoInt1": 14.7, "NoInt2": 15, "Filip": 7.7}
CEILINGS |= {"Longley": 14.6, "Wampler1": 15, "Wampler2": 13.2, "Wampler3": 15}
CEILINGS |= {"Wampler4": 15, "Wampler5": 15}


def nist_digits(name):
    """The fewest correct digits among the coefficients, and among the standard errors."""
    lines = (OUTSIDE / "nist" / f"{name}.dat").read_text("utf-8").splitlines()
    rows = [line.split() for line in lines[30:60] if line.strip().startswith("B")]
    certified = np.array([row[1:3] for row in rows], float)
    data = np.array([[Fraction(v) for v in line.split()] for line in lines[60:] if line.strip()])
    intercept, y, X = "NoInt" not in name, data[:, 0].astype(float), data[:, 1:]
    if X.shape[1] == 1:
        X = X ** np.arange(1, len(rows) + 1 - intercept).astype(object)
    X = X.astype(float)
    fit = solve(X, y, intercept=intercept)
    found = [*[fit.intercept][:intercept], *fit.coef], inference(X, y, intercept=intercept).stderr
    errors = np.abs(np.transpose(found) - certified) / np.where(certified, abs(certified), 1)
    return -np.log10(np.maximum(errors.max(axis=0), 1e-15))


@needs_outside_data
def test_nist():
    digits = {name: nist_digits(name) for name in CEILINGS}
    for name, (coefficients, errors) in digits.items():
        assert coefficients >= CEILINGS[name] - 1, name
        assert errors >= (6 if name == "Filip" else 10), name
    assert np.mean([pair[0] for pair in digits.values()]) >= 13.5


@needs_outside_data
@pytest.mark.parametrize(
    ("name", "length", "residual"),
    [
        ("illc1033", 10302.3152, 0.7521578687),
        ("illc1850", 16200.64368, 1.278139346),
        ("well1033", 10278.82228, 0.7521578692),
        ("well1850", 16184.10251, 1.278139346),
    ],
)
def test_harwell_boeing(name, length, residual):
    folder = OUTSIDE / "harwell-boeing"
    A = sparse.csr_array(io.mmread(folder / f"{name}.mtx.gz", spmatrix=False))
    y = io.mmread(folder / f"{name}_rhs1.mtx.gz", spmatrix=False).ravel()
    for method in "inverse", "cholesky", "qr", "svd", "auto":
        coef = solve(A.toarray(), y, method, intercept=False).coef
        assert np.linalg.norm(coef) == pytest.approx(length, rel=1e-6)
        assert np.linalg.norm(A @ coef - y) == pytest.approx(residual, rel=1e-6)
    assert np.linalg.norm(solve(A, y, intercept=False).coef - coef) < 1e-9 * length


@pytest.mark.parametrize("unit", [1e11, 1e-11])
def test_a_route_that_fails_leaves_no_trace(unit):
    """CG is tried and runs out of steps. Then the narrow pass must change a column's unit."""
    rng = np.random.default_rng(0)
    X, coef = (
        rng.standard_normal((9000, 600), np.float32).astype(float),
        rng.standard_normal(600),
    )
    X[:, 20:40] = X[:, :20] + np.geomspace(0.3, 0.03, 20) * X[:, 20:40]
    X[:, 99] *= unit
    coef[99] /= unit
    with machine(features_per_pass=2):
        fit = solve(X, X @ coef + 3)
    assert "CG was left" in fit.reason
    assert_allclose(fit.coef, coef, rtol=1e-8)
    assert fit.intercept == pytest.approx(3, abs=1e-10)


@pytest.mark.parametrize(("dtype", "per_pass"), [("f", 20), ("d", 1e6)])
@pytest.mark.parametrize("share", [0.0, 1e6])
def test_a_broken_blas_is_noticed(dtype, per_pass, share, monkeypatch):
    def broken(C, A, alpha=1.0):
        add_gram(C, A, alpha * (share if C.dtype == dtype else 1))

    add_gram = blas.add_gram
    monkeypatch.setattr(blas, "add_gram", broken)
    monkeypatch.setattr(packed, "MOST_FEATURES", 0)
    X = np.random.default_rng(0).standard_normal((20_000, 200))
    with machine(per_pass, integers=False):
        fit = solve(X, X.sum(axis=1))
    assert "was left" in fit.reason
    assert_allclose(fit.coef, 1, rtol=1e-12)


def test_a_broken_kernel_of_our_own_is_noticed(monkeypatch):
    monkeypatch.setattr(gram, "kernel", lambda *_: lambda *_: None)
    packed._check_kernel.cache_clear()
    X = np.random.default_rng(0).standard_normal((20_000, 20))
    fit = solve(X, X.sum(axis=1))
    assert "computed XᵀX wrongly" in fit.reason
    assert_allclose(fit.coef, 1, rtol=1e-12)


@pytest.mark.parametrize("integers", [False, True])
def test_repeated_values_whose_narrow_sums_are_biased(integers):
    rng = np.random.default_rng(0)
    X, y = 0.3 * (rng.standard_normal((12_000, 200)) > rng.uniform(-1, 2, 200)), rng.random(12_000)
    y += X @ rng.standard_normal(200)
    with machine(10, integers):
        fit, reference = solve(X, y), solve(X, y, "qr")
    assert "a Gram matrix in" in fit.reason
    assert error(fit.coef, reference.coef, X) < 3e-13
    assert fit.intercept == pytest.approx(reference.intercept, abs=1e-11)
