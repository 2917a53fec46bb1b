"""LAPACK's workspace size is a 32-bit integer, which limits the order of some of its drivers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse
from scipy.linalg import lapack

from normaleq import SolveError, ridge_path, solve
from normaleq.inputs import check
from normaleq.kernels import blas
from normaleq.kernels.tuning import MAX_GELSD_ENTRIES, MAX_SVD_ORDER, MAX_SYEVD_ORDER
from normaleq.linalg import ladder
from normaleq.methods import direct
from normaleq.models.ridge.primal import Primal
from normaleq.problem import prepare


def test_the_limits_fit_32_bits():
    order = MAX_SYEVD_ORDER
    assert lapack.dsyevd_lwork(order)[0] == 2 * order**2 + 6 * order + 1 < 2**31
    assert 4 * MAX_SVD_ORDER**2 + 10 * MAX_SVD_ORDER < 2**31  # SciPy's default for gesdd
    order = 2**20
    assert 26 * order <= lapack.dsyevr_lwork(order)[0] < 2**31
    assert (
        MAX_GELSD_ENTRIES < lapack.dgelsd_lwork(order, order, MAX_GELSD_ENTRIES // order)[0] < 2**31
    )


@pytest.mark.parametrize("shape", [(200, 30), (30, 200)], ids=["tall", "wide"])
def test_a_large_path_uses_syevr(shape, monkeypatch):
    rng, ridges = np.random.default_rng(0), np.logspace(-1, 3, 8)
    X, y = rng.standard_normal(shape), rng.standard_normal(shape[0])
    expected = ridge_path(X, y, ridges)
    monkeypatch.setattr(blas, "MAX_SYEVD_ORDER", 29)
    for name in "dsyevd", "dgesdd", "dgejsv":
        monkeypatch.delattr(lapack, name)
    actual = ridge_path(X, y, ridges)
    assert_allclose(actual.errors, expected.errors, rtol=1e-10)
    assert_allclose(actual.coef, expected.coef, atol=1e-13)


@pytest.mark.parametrize("shape", [(30_000, 23_170), (23_170, 30_000)], ids=["tall", "wide"])
def test_a_large_svd_is_refused_before_x_is_factored(shape, monkeypatch):
    problem = prepare(check(sparse.eye_array(*shape), np.ones(shape[0])), True, 0.0)
    monkeypatch.delattr(ladder, "climb")
    with pytest.raises(SolveError, match="23,170 exceeds LAPACK's 32-bit limit of 23,169"):
        Primal.by_singular_values(problem)


def test_the_svd_method_solves_many_targets_in_batches(monkeypatch):
    rng, widths, lstsq = np.random.default_rng(0), [], linalg.lstsq
    X, Y = rng.standard_normal((40, 5)), rng.standard_normal((40, 7))

    def record_width(R, C, *args, **options):
        widths.append(C.shape[1])
        return lstsq(R, C, *args, **options)

    monkeypatch.setattr(direct, "MAX_GELSD_ENTRIES", 15)
    monkeypatch.setattr(linalg, "lstsq", record_width)
    assert_allclose(solve(X, Y, "svd").coef, solve(X, Y, "qr").coef)
    assert widths == [3, 3, 1]
