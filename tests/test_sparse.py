import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from normaleq import RankWarning, SolveError, solve
from tests.helpers import error


def scattered(n, p, per_row, seed=0):
    """Whole numbers in columns whose counts are very uneven."""
    rng = np.random.default_rng(seed)
    columns = (p * rng.random(n * per_row) ** 3).astype(int)
    values = rng.integers(1, 9, n * per_row) * rng.choice([-1.0, 1.0], n * per_row)
    X = sparse.coo_array((values, (np.arange(n).repeat(per_row), columns)), shape=(n, p))
    return X.tocsr(), rng.integers(-9, 10, p).astype(float)


def one_hot(n, levels, power):
    rng = np.random.default_rng(0)
    groups = [(count * rng.random(n) ** power).astype(int) for count in levels]
    return sparse.hstack(
        [sparse.coo_array((np.ones(n), (np.arange(n), g))) for g in groups]
    ).tocsr()


@pytest.mark.parametrize(("p", "method"), [(40, "cholesky"), (30_000, "cg")])
def test_auto_chooses_by_cost(p, method):
    X, coef = scattered(150_000, p, 10)
    fit = solve(X, X @ coef + 5)
    assert (fit.method, fit.rank) == (method, p)
    assert_allclose([*fit.coef, fit.intercept], [*coef, 5], atol=1e-9)


@pytest.mark.parametrize("power", [1, 3])
@pytest.mark.parametrize("levels", [(30, 7), (4000, 500, 3)])
def test_one_hot_columns_get_the_minimum_norm_answer(levels, power):
    X = one_hot(200_000, levels, power)
    parts = [np.random.default_rng(count).standard_normal(count) for count in levels]
    coef = np.concatenate([part - part.mean() for part in parts])  # each group sums to zero
    with pytest.warns(RankWarning, match="collinear"):
        fit = solve(X, X @ coef + 2)
    assert_allclose([*fit.coef, fit.intercept], [*coef, 2], atol=1e-9)
    assert fit.rank in (None, sum(levels) - len(levels))


@pytest.mark.parametrize("method", ["auto", "cg", "cholesky", "qr"])
def test_a_full_column_with_a_large_mean_and_an_empty_one(method):
    X, coef = scattered(5000, 300, 6)
    X = sparse.hstack([X, 1e9 + np.arange(5000.0)[:, None], sparse.csr_array((5000, 1))]).tocsr()
    coef = np.append(coef, [1, 0])
    with pytest.warns(RankWarning, match="Column 301 is constant"):
        assert error(solve(X, X @ coef, method).coef, coef, X.toarray()) < 1e-10


@pytest.mark.slow
def test_a_weak_direction_sends_auto_back_to_a_factorisation():
    X, coef = scattered(8000, 1500, 8)
    twin = X[:, [0]] + 2.0**-24 * X[:, [1]].multiply(X[:, [2]])
    X, coef = sparse.hstack([X, twin]).tocsr(), np.append(coef, 3)
    fit = solve(X, X @ coef)
    assert fit.method == "qr"
    assert_allclose(fit.coef, coef, atol=1e-6)


@pytest.mark.filterwarnings("ignore::normaleq.RankWarning")
@pytest.mark.parametrize("ridge", [0, 0.5])
def test_more_features_than_rows(ridge):
    X, _ = scattered(300, 5000, 30)
    y = np.random.default_rng(1).standard_normal(300)
    assert_allclose(
        solve(X, y, ridge=ridge).coef, solve(X.toarray(), y, ridge=ridge).coef, atol=1e-11
    )


@pytest.mark.parametrize("method", ["inverse", "cholesky", "qr", "svd"])
def test_dense_work_that_cannot_fit_is_refused(method):
    X = sparse.eye_array(1_000_001, 1_000_000, format="csr")
    with pytest.raises(SolveError, match=r"needs [\d,.]+ TB of memory.*'cg'"):
        solve(X, np.ones(1_000_001), method)


@pytest.mark.parametrize("size", [2.0**8, 2.0**16, 2.0**30])
def test_collinear_pairs_in_very_different_units(size):
    X, coef = scattered(100_000, 20_000, 10)
    large, small = X[:, [0]] * size, X[:, [1]] / size
    X = sparse.hstack([large, small, X[:, 2:], 2 * large, 2 * small]).tocsr()
    units = np.concatenate([[size, 1 / size], np.ones(19_998), [size, 1 / size]])
    scaled = np.concatenate([[1, 1], coef[2:], [2, 2]])
    with pytest.warns(RankWarning, match="Columns 0, 1, 20000, 20001 are collinear"):
        fit = solve(X, X @ (scaled / units))
    assert (fit.method, fit.rank) == ("cg", 20_000)
    assert_allclose(fit.coef * units, scaled, atol=1e-8)


@pytest.mark.slow
def test_workers_and_firms():
    """Few workers move, so the firms fall into hundreds of groups, each with a null direction."""
    rng = np.random.default_rng(0)
    workers, firms, n = 30_000, 3000, 150_000
    worker = np.arange(n) // 5
    firm = np.where(
        rng.random(n) < 0.02, rng.integers(0, firms, n), rng.integers(0, firms, workers)[worker]
    )
    dummies = [sparse.eye_array(c, format="csr")[g] for c, g in ((workers, worker), (firms, firm))]
    X = sparse.hstack([*dummies, rng.standard_normal((n, 2)) * [1, 10]]).tocsr()
    mix = rng.standard_normal(n)
    coef = X.T @ (mix - mix.mean())  # in the row space, so it is the minimum-norm answer
    coef[-2:] = 0.5, -0.2
    with pytest.warns(RankWarning, match="collinear"):
        fit = solve(X, X @ coef + 1)
    assert np.linalg.norm(fit.coef - coef) < 1e-10 * np.linalg.norm(coef)
    assert_allclose([*fit.coef[-2:], fit.intercept], [0.5, -0.2, 1], atol=1e-10)


def nested(seed):
    """Pupils' classes and schools, whose dummies add up to each other in 300 ways."""
    rng = np.random.default_rng(seed)
    group = (2400 * rng.random(40_000) ** 1.5).astype(int)
    levels = (2400, group), (300, group % 300)
    X = sparse.hstack([sparse.eye_array(count, format="csr")[g] for count, g in levels]).tocsr()
    mix = rng.standard_normal(40_000)
    return X, X.T @ (mix - mix.mean())  # in the row space, so it is the minimum-norm answer


@pytest.mark.parametrize("seed", range(3))
def test_a_large_null_space_is_probed_only_once(seed):
    X, coef = nested(seed)
    with pytest.warns(RankWarning, match="collinear"):
        fit = solve(X, X @ coef + 1, "cg")
    assert np.linalg.norm(fit.coef - coef) < 1e-10 * np.linalg.norm(coef)
    assert fit.probe_passes < fit.passes / 10


def test_cg_stops_when_rounding_keeps_it_from_tol():
    X = nested(0)[0] * 10.0 ** (np.arange(2700) % 2)
    with pytest.raises(SolveError, match="rounding error keeps it"):
        solve(X, np.random.default_rng(0).standard_normal(40_000), "cg", tol=1e-16)


def test_a_collinear_column_in_large_units_is_named_and_the_advice_works():
    X, coef = nested(0)
    salary = X[:, :2400] @ np.random.default_rng(0).integers(20_000, 90_000, 2400)
    with pytest.raises(SolveError, match="drop or standardise column 2700"):
        solve(sparse.hstack([X, salary[:, None]]), X @ coef, "cg")
    X1 = sparse.hstack([X, ((salary - salary.mean()) / salary.std())[:, None]])
    with pytest.warns(RankWarning, match="collinear"):
        assert_allclose(solve(X1, X @ coef, "cg").predict(X1), X @ coef, atol=1e-7)
