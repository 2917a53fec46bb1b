"""Inputs that break other least-squares code, at small and large sizes."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, sparse

from normaleq import METHODS, RankWarning, SolveError, solve
from tests.helpers import draw, error, exact

every_method = pytest.mark.parametrize("method", METHODS)
small_and_large = pytest.mark.parametrize("repeat", [1, 30_000])


def tiled(repeat, X, y):
    return np.tile(np.array(X, float), (repeat, 1)), np.tile(np.array(y, float), repeat)


@every_method
def test_tutorial_example(method):
    from sklearn.datasets import make_regression

    X, y = make_regression(n_samples=100, n_features=2, n_informative=2, noise=10, random_state=25)
    fit = solve(X, y, method)
    assert_allclose(fit.coef, [6.129199175400593, 96.44309685893134], rtol=1e-8)
    assert fit.intercept == pytest.approx(0.35921242677977794, rel=1e-8)
    assert fit.predict([[-2, 0.25]]) == pytest.approx([12.21158829])
    assert fit.method in set(METHODS) - {"auto"}


@every_method
@pytest.mark.parametrize("rows", [50, 100_000])
def test_columns_are_scaled_before_rank_is_decided(method, rows):
    X = np.random.default_rng(0).standard_normal((rows, 2)) * [1e7, 1]
    fit = solve(X, X @ [1e-7, 1], method)
    assert_allclose(fit.coef, [1e-7, 1], rtol=1e-9)
    assert fit.rank == 2


@every_method
def test_float32_rows_are_solved_in_float64(method):
    X = (np.random.default_rng(0).standard_normal((100_000, 2)) * [1, 1e-3]).astype(np.float32)
    fit = solve(X, X.astype(float) @ [1, 1000], method)
    assert_allclose(fit.coef, [1, 1000], rtol=1e-9)
    assert fit.coef.dtype == np.float64


@every_method
@small_and_large
def test_large_mean(method, repeat):
    X, y = tiled(repeat, 1e9 + np.arange(5)[:, None], 2 * np.arange(5))
    assert solve(X, y, method).coef == pytest.approx([2], rel=1e-10)


@pytest.mark.parametrize("method", ["auto", "svd", "gd", "momentum", "cg"])
@small_and_large
def test_both_dummies(method, repeat):
    X, y = tiled(repeat, [[1, 0], [1, 0], [0, 1], [0, 1]], [1, 3, 5, 7])
    with pytest.warns(RankWarning, match="'a', 'b' are collinear") as caught:
        fit = solve(pd.DataFrame(X, columns=["a", "b"]), y, method)
    assert [warning.filename for warning in caught] == [__file__]
    assert_allclose([*fit.coef, fit.intercept], [-2, 2, 4], rtol=1e-9)
    assert fit.rank == 1


@every_method
@small_and_large
def test_a_column_that_is_the_sum_of_two(method, repeat):
    a, b = np.array([0.1, 0.2, 0.4, 0.7]), np.array([0.3, 0.1, 0.6, 0.2])
    X, y = tiled(repeat, np.column_stack([a, b, a + b]), 3 * (a + b))
    if method in ("inverse", "cholesky", "qr"):
        with pytest.raises(SolveError, match="collinear.*'auto'"):
            solve(X, y, method, intercept=False)
    else:
        with pytest.warns(RankWarning):
            assert_allclose(solve(X, y, method, intercept=False).coef, [1, 1, 2], rtol=1e-9)


@every_method
@small_and_large
def test_constant_column(method, repeat):
    x = np.arange(-2, 3)
    with pytest.warns(RankWarning, match="Column 0 is constant"):
        fit = solve(*tiled(repeat, np.column_stack([np.ones(5), x]), 4 + 3 * x), method)
    assert_allclose([fit.intercept, *fit.coef], [4, 0, 3], rtol=1e-9)
    assert fit.rank == 1


@pytest.mark.parametrize("method", ["auto", "svd", "cg"])
def test_one_row(method):
    with pytest.warns(RankWarning):
        assert_allclose(solve([[1, 1]], [2], method, intercept=False).coef, [1, 1])
    with pytest.warns(RankWarning, match="constant"):
        fit = solve([[1, 1]], [2], method)
    assert (fit.intercept, list(fit.coef), fit.rank) == (2, [0, 0], 0)


def test_temperatures_in_two_units_are_collinear():
    celsius = np.random.default_rng(0).normal(20, 1, 500)
    with pytest.warns(RankWarning):
        fit = solve(np.column_stack([celsius, celsius + 273.15]), 2 * celsius)
    assert_allclose(fit.coef, [1, 1])


@every_method
@pytest.mark.parametrize("rows", [150, 9000])
def test_sparse_and_unit_weights_change_nothing(method, rows):
    X, y = draw(1, rows, 20)
    X[np.abs(X) < 1] = 0
    plain = solve(X, y, method, tol=1e-11).coef
    for A, weights in (sparse.csr_array(X), None), (sparse.csc_matrix(X), np.ones(rows)):
        assert_allclose(solve(A, y, method, weights=weights, tol=1e-11).coef, plain, atol=1e-10)


@every_method
@pytest.mark.parametrize("rows", [40, 30_000])
def test_whole_weights_repeat_rows(method, rows):
    X, y = draw(2, rows, 4, condition=3, offset=5)
    weights = np.random.default_rng(0).integers(0, 4, rows)
    fit = solve(X, y, method, weights=weights, ridge=2.5)
    repeated = solve(X.repeat(weights, axis=0), y.repeat(weights), method, ridge=2.5)
    assert_allclose([*fit.coef, fit.intercept], [*repeated.coef, repeated.intercept], atol=1e-8)


LAYOUTS = {
    "column-major": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X, 2, axis=0), 2, axis=1)[::2, ::2],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "columns of a wider array": lambda X: np.hstack([X, X])[:, : X.shape[1]],
    "big-endian": lambda X: X.astype(">f8"),
    "integers": lambda X: X.astype(np.int16),
    "objects": lambda X: X.astype(object),
    "list": np.ndarray.tolist,
    "pandas": lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "float32"}),
    "polars": pl.DataFrame,
}


@every_method
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rows", [30, 12_000])
def test_any_layout_is_accepted_and_left_alone(method, layout, rows):
    X, y = draw(3, rows, 28 if rows > 30 else 3)
    X, weights = np.round(100 * X), np.linspace(1, 2, rows)
    given = LAYOUTS[layout](X.copy())
    for array in given, y, weights:
        if isinstance(array, np.ndarray):
            array.flags.writeable = False
    before = y.copy(), weights.copy()
    fit = solve(given, y, method, weights=weights)
    assert error(fit.coef, solve(X, y, "qr", weights=weights).coef, X) < 1e-9
    assert_allclose(fit.predict(given), X @ fit.coef + fit.intercept, atol=1e-12)
    assert_array_equal(np.asarray(given, float), X)
    assert_array_equal([y, weights], before)


@every_method
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("rows", [10, 90_000])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_a_value_that_is_not_finite_is_named(method, value, rows, storage):
    X, y = draw(4, rows, 3)
    bad = X.copy()
    bad[rows - 3, 2] = value
    with pytest.raises(ValueError, match=f"row {rows - 3}, column 2 of X"):
        solve(storage(bad), y, method)
    y[5] = value
    with pytest.raises(ValueError, match="row 5 of y"):
        solve(storage(X), y, method)


@pytest.mark.parametrize(
    "X",
    [
        [[1, 2], [3, None], [4, 7]],
        np.ma.masked_equal([[1, 2], [3, 9], [4, 7]], 9),
        pd.DataFrame({"a": [1, 3, 4], "b": pd.array([2, None, 7], "Int64")}),
        pd.DataFrame({"a": [1, 3, 4], "b": [2, pd.NA, 7]}),
        pl.DataFrame({"a": [1, 3, 4], "b": [2, None, 7]}),
    ],
)
def test_missing_values_in_any_form(X):
    with pytest.raises(ValueError, match="missing.*row 1, column (1|'b') of X"):
        solve(X, [1, 2, 3])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"X": [[1j], [2]]}, "complex"),
        ({"y": [1, 2, 3]}, "2 rows but y has length 3"),
        ({"X": np.empty((0, 2)), "y": []}, "no rows"),
        ({"X": np.empty((2, 0))}, "no columns"),
        ({"X": [[1, 2], [3]]}, "differ in length"),
        ({"X": [["1"], ["a"]]}, "not a real number"),
        ({"X": np.array([[1], [2]], "datetime64[D]")}, "dates"),
        ({"weights": [1, -1]}, "negative"),
        ({"weights": [0, 0]}, "All weights are zero"),
        ({"weights": [1, np.nan]}, "row 1 of weights"),
        ({"ridge": -1}, "ridge"),
        ({"tol": 0}, "tol"),
        ({"max_iter": 0.5}, "max_iter"),
        ({"method": "newton"}, "Choose one of inverse"),
        ({"learning_rate": 0.1}, "no learning_rate"),
    ],
)
def test_bad_input_names_its_cause(change, cause):
    with pytest.raises(ValueError, match=cause):
        solve(**{"X": [[1], [2]], "y": [1, 2]} | change)


@pytest.mark.parametrize("method", ["auto", "svd"])
def test_an_svd_that_does_not_converge(method, monkeypatch):
    def failing(real):
        def call(*args, lapack_driver=None, **kwargs):
            if lapack_driver in (None, "gelsd", "gesdd"):
                raise linalg.LinAlgError("SVD did not converge")
            return real(*args, lapack_driver=lapack_driver, **kwargs)

        return call

    for name in "svd", "lstsq":
        monkeypatch.setattr(linalg, name, failing(getattr(linalg, name)))
    monkeypatch.setattr(linalg.lapack, "dgesvd", lambda *a, **k: (None, None, None, 1))
    X, y = draw(5, 30, 3)
    X = np.column_stack([X, 2 * X[:, 0]])
    with pytest.warns(RankWarning):
        assert_allclose(solve(X, y, method).coef, exact(X, y)[0])


@every_method
@pytest.mark.parametrize("rows", [20, 20_000])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_extreme_magnitudes(method, rows, storage):
    X, y = draw(6, rows, 4, offset=2)
    scale = np.array([1e200, 1e-200, 1, 1e-30])
    fit, plain = solve(storage(X * scale), y * 1e100, method), solve(X, y)
    assert_allclose(fit.coef * scale / 1e100, plain.coef, atol=1e-9)
    assert fit.intercept / 1e100 == pytest.approx(plain.intercept, abs=1e-8)


def test_predict_matches_columns_by_name():
    X, y = draw(7, 20, 3)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    fit = solve(frame, y)
    assert fit.names == ("a", "b", "c")
    assert_allclose(fit.predict(frame[["c", "a", "b"]].assign(note="x")), fit.predict(X))
    assert_allclose(
        fit.predict(pl.DataFrame({"b": X[:, 1], "c": X[:, 2], "a": X[:, 0]})), fit.predict(X)
    )
    with pytest.raises(ValueError, match="lacks the column.*'b'"):
        fit.predict(frame[["a", "c"]])
    with pytest.raises(ValueError, match="row 0, column 'b'"):
        fit.predict([[1, np.nan, 2]])
