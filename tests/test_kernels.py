"""The compiled kernels at their edges, and the routes that rest on rough arithmetic."""

import ctypes
import dataclasses
import mmap
import os
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from normaleq import RankWarning, solve
from normaleq.inputs import check
from normaleq.kernels import blas, compiled, host, passes, threads
from normaleq.problem import exact, prepare
from normaleq.problem.dense import DenseStorage
from normaleq.problem.storage import Storage
from tests.helpers import draw, error, machine, needs_posix

PRECISIONS = {np.float64: 1e-13, np.float32: 1e-5} | (
    {np.int16: 2e-3} if host.HAS_INTEGER_DOTS else {}
)
LAYOUTS = [
    np.ascontiguousarray,
    np.asfortranarray,
    lambda X: np.pad(X, ((0, 0), (3, 90)), constant_values=np.nan)[:, 3:-90],
    lambda X: np.asfortranarray(np.pad(X, ((5, 2), (0, 0)), constant_values=np.nan))[5:-2],
    lambda X: np.repeat(X, 2, axis=1)[:, ::2],
]


def assert_passes_agree(X, Y, weights):
    dense = DenseStorage.of(X, Y, weights, True)
    plain = Storage(np.array(X, float), Y, weights, dense.shift)
    expected, p = plain.sums(np.float64), X.shape[1]
    sizes = np.sqrt(expected.squares) + 1e-300
    for precision, allowed in {None: 1e-13, **PRECISIONS}.items():
        found = dense.sums(precision)
        assert (abs(found.totals - expected.totals) <= allowed * sizes * len(X) ** 0.5).all()
        assert_allclose(found.squares, expected.squares, allowed)
        assert (abs(found.cross - expected.cross) <= allowed * np.outer(sizes[:p], sizes[p:])).all()
        if precision:
            assert (
                np.triu(abs(found.gram - expected.gram)) <= allowed * np.outer(sizes, sizes)[:p, :p]
            ).all()
    places = np.random.default_rng(0).integers(0, 10, (len(X), 8), np.uint16)
    assert_allclose(
        dense.sketch(places, 40), plain.sketch(places, 40), 0, 1e-12 * max(1, sizes.max())
    )
    for order in "CF":
        dense.fill(0, Z := np.empty(plain._Z.shape, order=order))
        assert_array_equal(Z, plain._Z)


@settings(max_examples=150)
@given(st.integers(1, 700), st.integers(1, 70), st.integers(1, 4), st.integers(0, 4), st.booleans())
def test_any_shape_and_layout(n, p, k, layout, weighted):
    rng = np.random.default_rng([n, p])
    X = rng.standard_cauchy((n, p)) * 10.0 ** rng.integers(-3, 4, p) * (rng.random((n, p)) < 0.7)
    assert_passes_agree(LAYOUTS[layout](X), rng.random((n, k)), rng.random(n) if weighted else None)


def test_threads_that_share_one_matrix():
    X = np.random.default_rng(0).standard_normal((1111, 401))
    assert not threads.splits_rows(*X.shape)
    assert_passes_agree(X, X[:, :3] ** 2, None)


@needs_posix
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(256, 1), (64, 9), (41, 17), (512, 3)])
def test_nothing_past_the_end_of_X_is_read(shape, order):
    page, size = mmap.PAGESIZE, 8 * shape[0] * shape[1]
    space = np.frombuffer(mmap.mmap(-1, 5 * page), np.uint8)
    assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(space.ctypes.data + 4 * page), page, 0)
    X = np.ndarray(shape, float, space, 4 * page - size, order=order)
    X[:] = np.random.default_rng(0).random(shape)
    assert_passes_agree(X, X[:, -1:], None)


@pytest.mark.parametrize("order", "CF")
def test_the_compensated_gradient_against_rational_arithmetic(order):
    X, y = draw(0, 77, 9, condition=1e6)
    X, weights = np.asarray(X + 1e4, order=order), np.random.default_rng(0).random(77)
    fit, problem = solve(X, y, weights=weights), prepare(check(X, y, weights), True, 0.0)
    problem = dataclasses.replace(problem, storage=DenseStorage.of(X, y[:, None], weights, True))
    found = exact.residual(problem.measure()[0], fit.coef[:, None], np.array([fit.intercept]))
    X, y, w, coef = map(np.vectorize(Fraction), (X, y, weights, fit.coef))
    r = X @ coef + Fraction(fit.intercept) - y
    expected = ((X - w @ X / w.sum()).T @ (w * r)).astype(float)
    assert_allclose(found.gradient[:, 0], expected, 0, 1e-9 * abs(expected).max())


def test_a_gradient_is_one_call_without_the_gil_for_each_thread(monkeypatch):
    X, y = draw(0, 100_000, 30)
    operator, kernel = prepare(check(X, y), True, 0.0).measure, compiled.dense_kernel
    real, calls = kernel(X.flags.c_contiguous, "float64", "float64"), []
    monkeypatch.setattr(compiled, "dense_kernel", lambda *_: lambda *a: calls.append(real(*a)))
    operator()[0].gradient(np.ones((30, 1)))
    assert len(calls) == threads.workers(X.nbytes // 2) and real.targetoptions["nogil"]


@pytest.mark.parametrize("parts", [2, 3, 7])
def test_cholesky_and_merges_on_several_threads(parts):
    A = np.random.default_rng(0).standard_normal((1000, 500))
    G = np.asfortranarray(A.T @ A)
    R, indefinite = G.copy(order="F"), G - 60 * np.eye(500, order="F")
    assert blas._cholesky_on_our_threads(R, parts)
    assert_allclose(np.triu(R).T @ np.triu(R), G, atol=1e-10)
    assert not blas._cholesky_on_our_threads(
        np.asfortranarray(indefinite - 99 * np.eye(500)), parts
    )
    T = passes._merged([np.linalg.qr(part, "r") for part in np.array_split(A[:, :40], parts)], 40)
    assert_allclose(T.T @ T, G[:40, :40], atol=1e-10)


@pytest.mark.parametrize("integers", [False, True])
@pytest.mark.parametrize("condition", [3, 300, 3000])
def test_a_rough_factor_gives_every_digit_and_hides_no_null_direction(condition, integers):
    X, y = draw(1, 3000, 200, condition)
    with machine(features_per_pass=4, integers=integers):
        fit = solve(X, y)
        assert "enough for a Gram matrix in" in fit.reason
        with machine(features_per_pass=1e6):
            assert error(fit.coef, solve(X, y).coef, X) < 2e-12
        X[:, 7] = X[:, 3] - 0.37 * X[:, 100]
        with pytest.warns(RankWarning, match="Columns 3, 7, 100 are collinear"):
            assert solve(X, y).rank == 199


def test_a_generic_processor_and_a_cache_that_cannot_be_written():
    code = """
import numba.core.caching, numpy as np, normaleq
numba.core.caching.CacheImpl._locator_classes = []
from normaleq.kernels import host
X = np.random.default_rng(0).standard_normal((9000, 21))
assert abs(normaleq.solve(X, X.sum(1), "cholesky").coef - 1).max() < 1e-13
assert host.VECTOR_BYTES == 16 and not host.HAS_INTEGER_DOTS
"""
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"NUMBA_CPU_NAME": "generic"}, check=True
    )


@pytest.mark.parametrize("ridge", [0, 1e-4])
@pytest.mark.filterwarnings("ignore::normaleq.RankWarning")
def test_wide_X_with_nothing_to_fit_and_with_a_repeated_row(ridge):
    X, y = np.split(np.random.default_rng(0).standard_normal((100, 2001)), [2000], axis=1)
    fit = solve(X, np.ones(100), ridge=ridge)
    assert not fit.coef.any() and fit.intercept == 1
    X[1] = X[0]
    assert (
        error(solve(X, y[:, 0], ridge=ridge).coef, solve(X, y[:, 0], "svd", ridge=ridge).coef, X)
        < 1e-12
    )
