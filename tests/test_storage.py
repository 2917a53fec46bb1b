"""Every storage and every kernel gives what the plain storage gives, and changes nothing."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from normaleq.inputs import check
from normaleq.problem import prepare
from normaleq.problem.storage import Storage

KINDS = {
    "row-major": np.ascontiguousarray,
    "column-major": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "column-major float32": lambda X: np.asfortranarray(X, np.float32),
    "reversed rows": lambda X: X[::-1].copy()[::-1],
    "integers": lambda X: X.astype(np.int32),
    "sparse": sparse.csr_array,
}


def assert_close(found, expected, tolerance=1e-11):
    assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.fixture(params=[(50_001, 7), (1303, 277), (211, 1501)], ids=str)
def rows(request):
    n, p = request.param
    rng = np.random.default_rng(n)
    X = rng.integers(-9, 30, (n, p)) * (rng.random((n, p)) < 0.5)
    return X.astype(float), rng.standard_normal((n, 2)) + 5, rng.random(n) if p != 277 else None


@pytest.mark.parametrize("kind", KINDS)
def test_passes_agree_with_the_plain_storage(kind, rows):
    X, Y, weights = rows
    problem = prepare(check(KINDS[kind](X), Y, weights), True, 0.5)
    assert type(problem.storage) is not Storage
    plain = dataclasses.replace(problem, storage=Storage.of(X, Y, weights, True))
    (operator, G, B), (reference, plain_G, plain_B) = problem.gram(), plain.gram()
    assert_close(np.triu(G), np.triu(plain_G))
    assert_close(B, plain_B)
    assert_close(problem.measure()[1], plain_B)
    T, plain_T = problem.triangle()[1], plain.triangle()[1]
    assert_close(T[:, :-2].T @ T, plain_T[:, :-2].T @ plain_T)
    Z = np.random.default_rng(0).standard_normal((X.shape[1], 14))
    for one, tolerance in (
        (operator, 1e-11),
        (operator.for_iteration(), 1e-11),
        (operator.for_iteration(single=True), 1e-5),
    ):
        for vectors in 1, 3, 4, 6, 14:
            for found, expected in zip(
                one.normal(Z[:, :vectors])[:2], reference.normal(Z[:, :vectors]), strict=False
            ):
                assert_close(found, expected, tolerance)
        assert_close(one.gradient(Z[:, :2]).product, reference.gradient(Z[:, :2]).product)


def test_a_pass_leaves_the_problem_as_it_was(rows):
    X, Y, weights = rows
    problem = prepare(check(X * np.geomspace(1e-30, 1e30, X.shape[1]), Y, weights), True, 0.0)
    before = problem.measure()[1]
    with np.errstate(all="ignore"):
        assert problem.gram(np.float32)[0].columns.unit is not None
    assert_array_equal(problem.measure()[1], before)
    with pytest.raises(dataclasses.FrozenInstanceError):
        problem.storage.shift = None
