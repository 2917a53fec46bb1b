"""Many penalties: against rational arithmetic, against fitting again, and against scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model
from sklearn.model_selection import KFold, TimeSeriesSplit
from sklearn.utils.estimator_checks import parametrize_with_checks

from normaleq import ridge_path, solve
from normaleq.estimator import Ridge, RidgeCV
from normaleq.inputs import check
from normaleq.models.ridge.search import search
from tests.helpers import draw, error, exact, peak_memory

pytestmark = pytest.mark.filterwarnings("ignore::normaleq.RankWarning")
RIDGES = [3.0, 1e-18, 0.0, 1e-9, 1e-3, 1e9]


def refitted(X, y, ridge, held, weights=None, **options):
    """y less its prediction on the held rows, from a fit to the others."""
    w = np.ones(len(y)) if weights is None else weights.copy()
    w[held] = 0
    return y[held] - solve(X, y, weights=w, ridge=ridge, **options).predict(X[held])


def dummies(seed, n, levels):
    """A full set with one category of a single row, beside a number in large units."""
    rng = np.random.default_rng(seed)
    group = np.r_[0, rng.integers(1, levels, n - 1)]
    X = np.c_[np.eye(levels)[group], 1e4 * rng.random(n), np.full(n, 7.0)]
    return X, group + X[:, -2] / 1e4 + rng.standard_normal(n)


def with_a_typo(seed, n, p):
    X, y = draw(seed, n, p)
    X[3, 0] *= 1e6
    return X, y


def repeated_rows(seed, n, p):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n, p))[np.r_[0, : n - 1]] + 5, rng.standard_normal(n)


def rare_levels(seed, units):
    rng = np.random.default_rng(seed)
    group = np.r_[3, 4, rng.integers(0, 3, 28)]
    X = np.c_[rng.standard_normal((30, 2)), np.eye(5)[group]]
    return X * units, X[:, 1] + group + rng.standard_normal(30)


SMALL = {
    "rare levels beside large units": rare_levels(2, [1e5, 1, 1, 1, 1, 1, 1]),
    "rare levels beside tiny units": rare_levels(0, [1e-9, 1, 1, 1, 1, 1, 1]),
    "rare levels beside units far apart": rare_levels(1, [1e8, 1e-8, 1, 1, 1, 1, 1]),
    "rare levels in any units": rare_levels(5, [1, 1, 1e5, 1e5, 1e5, 1e-3, 1e7]),
    "ill-conditioned": draw(0, 30, 6, 1e7, noise=1e-3),
    "units far apart": draw(1, 30, 6, 100, decades=7, offset=100),
    "dummies": dummies(2, 30, 5),
    "a typo": with_a_typo(3, 30, 4),
    "nearly square": draw(4, 12, 9),
    "wide, with a repeated row": repeated_rows(5, 8, 14),
}


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize("intercept", [True, False])
def test_hard_problems_keep_their_digits_at_any_penalty(name, intercept):
    X, y = SMALL[name]
    w = np.random.default_rng(0).uniform(0.5, 2, len(y))
    path = ridge_path(X, y, RIDGES, intercept=intercept, weights=w)
    for i, ridge in enumerate(RIDGES):
        coef, level, _ = exact(X, y, intercept, w, ridge)
        assert error(path.coef[i], coef, X, intercept) < 1e-11
        assert path.intercept[i] == pytest.approx(level, rel=1e-8)
        misses = [refitted(X, y, ridge, [j], w, intercept=intercept)[0] for j in range(len(y))]
        assert path.errors[i] == pytest.approx(np.average(np.square(misses), weights=w), rel=1e-7)
    assert path.best == RIDGES[np.argmin(path.errors)]


def scattered(seed, n, p):
    rng = np.random.default_rng(seed)
    X = sparse.random_array((n, p), density=0.02, rng=rng, format="csr")
    return X, X @ rng.standard_normal(p) + rng.standard_normal(n)


LARGE = {
    "thin": (lambda: draw(0, 40_000, 8, 1e3, 2, 30), "Primal", False),
    "eigenvalues": (lambda: draw(1, 1500, 120, 3e3, 0.3, 3), "Primal", False),
    "too ill-conditioned for them": (lambda: draw(2, 1500, 120, 1e8, noise=1e-4), "Primal", True),
    "dummies": (lambda: dummies(3, 2000, 110), "Primal", True),
    "wide": (lambda: (draw(4, 2500, 60, 30)[0].T + 2, np.sin(np.arange(60))), "Dual", None),
    "wide, with a repeated row": (lambda: repeated_rows(5, 40, 900), "Primal", True),
    "sparse": (lambda: scattered(6, 3000, 150), "Primal", False),
    "sparse and wide": (lambda: scattered(7, 100, 3000), "Dual", None),
}


@pytest.mark.parametrize("name", LARGE)
def test_each_route_agrees_with_fitting_again(name):
    make, kind, by_svd = LARGE[name]
    (X, y), ridges = make(), np.array([1e-9, 0.1, 100.0])
    w = np.random.default_rng(0).uniform(0.5, 2, len(y)) * 1e6 * (np.arange(len(y)) != 5)

    def job(found):
        return found.parts, np.array(list(found.iter_loo_residuals(ridges * 1e6)))[..., 0]

    parts, misses = search(check(X, y, w), True, ridges * 1e6, job, True)
    assert type(parts).__name__ == kind and (
        kind == "Dual" or (parts.share_error is None) == by_svd
    )
    path, dense = ridge_path(X, y, ridges * 1e6, weights=w), sparse.csr_array(X).toarray()
    for i, ridge in enumerate(ridges * 1e6):
        assert error(path.coef[i], solve(dense, y, weights=w, ridge=ridge).coef, dense) < 1e-10
        again = [refitted(dense, y, ridge, [j], w)[0] for j in (0, 1, 5, 17)]
        assert_allclose(misses[i, [0, 1, 5, 17]], again, rtol=1e-6)
    assert_allclose(path.errors, misses**2 @ w / w.sum())


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.integers(4, 25), st.integers(1, 30), st.integers(2, 4))
def test_folds_equal_fitting_again(seed, n, p, count):
    rng = np.random.default_rng(seed)
    X, Y, w = rng.integers(0, 3, (n, p)), rng.standard_normal((n, 2)), rng.uniform(1, 3, n)
    path = ridge_path(X, Y, [1e-7, 2.0], weights=w, folds=count)
    for errors, ridge in zip(path.target_errors, path.ridges, strict=True):
        misses = [refitted(X, Y, ridge, held, w) for held in np.array_split(np.arange(n), count)]
        assert_allclose(errors, w @ np.concatenate(misses) ** 2 / w.sum(), rtol=1e-7)
    each = ridge_path(X, Y, path.ridges, weights=w, folds=[f"row {i}" for i in range(n)])
    assert_allclose(ridge_path(X, Y, path.ridges, weights=w).errors, each.errors, rtol=1e-7)


@pytest.mark.parametrize("p", [9, 11, 20])
def test_weights_far_apart_on_nearly_square_X(p):
    rng = np.random.default_rng(p)
    X, y, w = rng.standard_normal((12, p)), rng.standard_normal(12), 10 ** rng.uniform(-6, 6, 12)
    once, again = (ridge_path(X, y, [1e-3, 1], weights=w, folds=k).errors for k in (None, 12))
    assert_allclose(once, again, rtol=1e-5)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-120, 1), (1e120, 1e200), (1, 1e-200)])
def test_the_default_penalties_follow_the_units(x_unit, y_unit):
    X, y = draw(0, 40, 25, 30, noise=2)
    plain, scaled = ridge_path(X, y), ridge_path(X * x_unit, y * y_unit)
    assert plain.ridges[0] < plain.best < plain.ridges[-1]
    assert scaled.best == pytest.approx(plain.best * x_unit**2, rel=1e-9, abs=0)
    assert_allclose(scaled.predict(X * x_unit) / y_unit, plain.predict(X))


def test_frames_are_matched_by_name_and_bad_input_is_named():
    X, y = draw(0, 30, 3)
    frame = pd.DataFrame(X, columns=list("abc"))
    path = ridge_path(frame, y, [1, 5])
    assert_allclose(path.predict(frame.iloc[:, ::-1]), solve(X, y, ridge=path.best).predict(X))
    for options, cause in [
        ({"ridges": [1, -1]}, "at least 0"),
        ({"ridges": []}, "one or more"),
        ({"folds": pd.Series(np.arange(30) // 9)[::-1]}, "different orders"),
        ({"folds": 31}, "from 2"),
        ({"folds": [0] * 30}, "different labels"),
    ]:
        with pytest.raises(ValueError, match=cause):
            ridge_path(frame, y, **options)


def test_a_penalty_out_of_range_is_refused_as_in_solve():
    X, y = draw(0, 30, 2)
    with pytest.raises(ValueError, match="outweighs"):
        ridge_path(X * 1e-160, y, [0, 1])


def test_a_tall_path_does_not_copy_X():
    X, y = draw(0, 100_000, 60)
    ridge_path(X[:5000], y[:5000])
    assert peak_memory(lambda: ridge_path(X, y, np.logspace(-2, 2, 20))) < X.nbytes / 3


@parametrize_with_checks([Ridge(), RidgeCV(), RidgeCV(cv=3)])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


ALPHAS = {"alphas": np.logspace(-2, 3, 21)}


@pytest.mark.parametrize("shape", [(60, 8), (30, 700), (900, 110)])
@pytest.mark.parametrize(
    ("name", "targets", "weighted", "options"),
    [
        ("Ridge", (), True, {"alpha": 2}),
        ("Ridge", (1,), False, {}),
        ("Ridge", (3,), True, {"alpha": np.array([5, 0.1, 5]), "fit_intercept": False}),
        ("RidgeCV", (), True, ALPHAS | {"store_cv_results": True}),
        ("RidgeCV", (1,), False, {"fit_intercept": False}),
        ("RidgeCV", (40,), True, ALPHAS | {"store_cv_results": True, "alpha_per_target": True}),
        ("RidgeCV", (2,), False, ALPHAS | {"scoring": "r2", "alpha_per_target": True}),
        ("RidgeCV", (), False, {"scoring": "neg_mean_absolute_error", "store_cv_results": True}),
        ("RidgeCV", (2,), False, {"cv": KFold(3, shuffle=True, random_state=0)}),
        ("RidgeCV", (), False, {"cv": TimeSeriesSplit(3), "scoring": "neg_mean_squared_error"}),
    ],
)
def test_estimators_agree_with_scikit_learns(shape, name, targets, weighted, options):
    rng = np.random.default_rng(1)
    X = rng.standard_normal(shape) + 1
    y = X @ rng.standard_normal((shape[1], *targets)) / 4 + rng.standard_normal((len(X), *targets))
    w = rng.uniform(0.5, 3, len(X)) if weighted else None
    ours = {"Ridge": Ridge, "RidgeCV": RidgeCV}[name](**options).fit(X, y, w)
    theirs = getattr(linear_model, name)(**options).fit(X, y, w)
    assert ours.get_params().keys() >= theirs.get_params().keys() - {"store_cv_values"}
    for attribute in "alpha_", "best_score_", "cv_results_", "coef_", "intercept_":
        assert hasattr(ours, attribute) == hasattr(theirs, attribute)
        if hasattr(theirs, attribute):
            assert np.shape(getattr(ours, attribute)) == np.shape(getattr(theirs, attribute))
            assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), 1e-6, 1e-10)
    assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_a_repeated_row_of_wide_X_in_mixed_units_keeps_its_digits(seed):
    rng, ridges = np.random.default_rng(seed), np.logspace(-2, 18, 6)
    X, y = rng.standard_normal((25, 120)) * 10 ** rng.uniform(0, 9, 120), rng.standard_normal(25)
    X[-1] = X[0]
    misses = [[refitted(X, y, ridge, [i], method="svd")[0] for i in range(25)] for ridge in ridges]
    assert_allclose(ridge_path(X, y, ridges).errors, np.mean(np.square(misses), axis=1), rtol=1e-6)


@pytest.mark.parametrize("seed", [1661, 2230, 2448])  # on which rounding does the most harm
def test_repeated_rows_beside_weak_directions_keep_their_digits(seed):
    rng = np.random.default_rng(seed)
    X, y = (rng.random((12, 14)) < 0.2) * 2.0 ** rng.integers(0, 26, 14), rng.standard_normal(12)
    X[-2:] = X[:2]
    rest = (exact(np.delete(X, i, 0), np.delete(y, i), ridge=2.0**-10) for i in range(12))
    expected = np.mean([(y[i] - X[i] @ fit[0] - fit[1]) ** 2 for i, fit in enumerate(rest)])
    assert ridge_path(X, y, [2.0**-10, 1e26]).errors[0] == pytest.approx(expected, rel=1e-6)
