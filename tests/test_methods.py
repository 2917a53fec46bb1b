"""What each named method promises."""

import os
import subprocess
import sys
import tracemalloc
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from normaleq import METHODS, SolveError, memory, solve
from normaleq.kernels import blas
from normaleq.linalg.krylov import Conjugate
from normaleq.linalg.probe import Lanczos
from normaleq.problem import Operator
from tests.helpers import INTERFACES, draw, error, exact, householder, peak_memory

ITERATIVE = [name for name, method in METHODS.items() if method.steps]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shape", [(40, 3, 2), (9000, 40, 3), (3000, 300, 6), (9000, 5, 40)])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("order", "CF")
def test_several_targets_with_weights_and_ridge(method, shape, intercept, order):
    n, p, k = shape
    X, y = draw(0, n, p, condition=3, decades=1, offset=300 * intercept)
    rng = np.random.default_rng(1)
    Y = y[:, None] * rng.standard_normal(k) + rng.standard_normal((n, k))
    Y[:, -1] = 7 * intercept
    options = {"intercept": intercept, "weights": rng.random(n), "ridge": 3.0}
    fit = solve(np.asarray(X, order=order), Y, method, **options)
    assert (fit.coef.shape, fit.intercept.shape) == ((p, k), (k,))
    assert error(fit.coef[:, 0], householder(X, Y[:, 0], **options), X) < 1e-9
    assert not fit.coef[:, -1].any()
    balance = np.average(Y - fit.predict(X), axis=0, weights=options["weights"])
    assert_allclose(balance if intercept else fit.intercept, 0, atol=1e-9)


@pytest.mark.parametrize("method", ITERATIVE)
@settings(max_examples=30)
@given(st.integers(0, 2**32), st.floats(1, 20), st.sampled_from([1e-3, 1e-6, 1e-10]), st.booleans())
def test_tol_bounds_the_error(method, seed, condition, tol, scale):
    X, y = draw(seed, 60, 6, condition, decades=3 if scale else 0.2, offset=10)
    assert error(solve(X, y, method, tol=tol, scale=scale).coef, exact(X, y)[0], X) <= tol


@pytest.mark.parametrize("method", ITERATIVE)
def test_steps_follow_the_theory(method):
    X, y = draw(0, 2000, 200, condition=12)
    fit = solve(X, y, method)
    assert fit.condition == pytest.approx(solve(X, y, "svd").condition, rel=0.05)
    assert 0.6 < fit.iterations / METHODS[method].steps(fit.condition, 1e-10) < 1.4


@pytest.mark.parametrize("method", ITERATIVE)
@pytest.mark.parametrize("condition", [1e5, 1e7, 1e9])
def test_a_weak_direction_gives_the_answer_or_an_error(method, condition):
    X, y = draw(1, 300, 30, condition, noise=0, one_weak=True)
    if (method, condition) == ("cg", 1e5):
        coef = solve(X, y, method, tol=1e-6, max_iter=500).coef
        assert error(coef, householder(X, y), X) < 1e-6
    else:
        with pytest.raises(SolveError, match="(needs about|too ill-conditioned).*'auto'"):
            solve(X, y, method, tol=1e-6, max_iter=500)


def test_learning_rate_means_what_it_does_in_a_tutorial():
    X, y = draw(2, 50, 3, condition=2, decades=2)
    A, theta, path = (X - X.mean(0)) / X.std(0), np.zeros(3), []
    solve(X, y, "gd", learning_rate=0.1, callback=lambda step, coef: path.append(coef))
    assert len(path) >= 20
    for coef in path[:20]:
        assert_allclose(coef * X.std(0), theta, atol=1e-12)
        theta -= 0.1 * A.T @ (A @ theta - y) / len(y)


def test_divergence_and_slow_convergence_raise():
    X, y = draw(3, 50, 3, condition=5, decades=3)
    with pytest.raises(SolveError, match="diverged.*learning_rate must be below"):
        solve(X, y, "gd", learning_rate=5)
    with pytest.raises(SolveError, match="did not converge.*20 steps"):
        solve(X, y, "gd", learning_rate=1e-3, max_iter=20)
    with pytest.raises(SolveError, match="scale=True"):
        solve(X, y, "gd", scale=False)


@pytest.mark.parametrize("method", ["inverse", "cholesky", "qr", "svd"])
def test_a_direct_method_refuses_a_tol_it_cannot_meet(method):
    X, y = draw(4, 100, 5, condition=1e6)
    with pytest.raises(SolveError, match="ill-conditioned"):
        solve(X, y, method, tol=1e-13)


def test_phases_are_timed_apart():
    X, y = draw(5, 100, 5)
    assert list(solve(X, y, "inverse").phases) == ["gram", "invert", "apply"]


@pytest.mark.parametrize("method", ["inverse", "cholesky", "auto"])
def test_tiled_kernels(method, monkeypatch):
    X, y = draw(6, 2000, 601, condition=4)
    monkeypatch.setattr(blas, "SYMMETRIC_TILE", 70)
    assert error(solve(X, y, method).coef, householder(X, y), X) < 1e-12


@pytest.mark.slow
def test_symmetric_kernels_survive_16500_columns_on_two_threads():
    if memory.available() < 4e9:
        pytest.skip("needs 4 GB")
    code = """
import numpy as np
from normaleq.kernels import blas
G = np.zeros((16500, 16500), order="F")
blas.add_gram(G, np.ones((400, 16500)))
G.flat[::16501] += 1
assert blas.cholesky(G) and abs(G[0, 0] ** 2 - 401) < 1e-9
"""
    subprocess.run(
        [sys.executable, "-c", code], check=True, env=os.environ | {"OMP_NUM_THREADS": "2"}
    )


@pytest.mark.parametrize("method", ["inverse", "cholesky", "qr", "svd"])
def test_work_that_cannot_fit_is_refused(method):
    X = np.broadcast_to(np.arange(400_000.0)[:, None], (400_000, 300_000))
    with pytest.raises(SolveError, match=r"needs [\d,.]+ [GT]B of memory"):
        solve(X, X[:, 0], method)


@pytest.mark.parametrize("p", [10, 200])
def test_a_memory_map_is_never_loaded_whole(p, tmp_path):
    rng = np.random.default_rng(0)
    np.save(tmp_path / "X.npy", rng.standard_normal((8_000_000 // p, p), np.float32))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    y = X[:, 0].astype(float)
    solve(X, y)  # loading the compiler is not counted
    tracemalloc.start()
    fit = solve(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(fit.coef, np.eye(p)[0], atol=1e-12)
    assert peak < X.nbytes / 4


@pytest.mark.parametrize(
    ("interface", "condition"),
    [(name, 2) for name in METHODS]
    + [(name, 1e8) for name in ("auto", "qr", "svd", "accumulator", "dask", "estimator")],
)
def test_memory_is_linear_in_the_targets(interface, condition):
    X = draw(7, 200, 10, condition)[0]
    coef = np.random.default_rng(0).standard_normal((10, 5000))
    Y, fits = X @ coef, []
    run = INTERFACES.get(interface, partial(solve, method=interface))
    run(X, Y[:, :2])  # imports are not counted
    assert peak_memory(lambda: fits.append(run(X, Y))) < 8 * Y.nbytes
    assert_allclose(fits[0].coef, coef, atol=1e-5)


def test_fifty_thousand_targets():
    X = draw(8, 200, 10, condition=100)[0]
    coef = np.random.default_rng(0).standard_normal((10, 50_000))
    assert_allclose(solve(X, X @ coef).coef, coef, atol=1e-12)


def test_importing_loads_no_heavy_library():
    code = "import sys, normaleq; normaleq.solve([1, 2, 4], [1, 2, 3], 'cg'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pandas", "matplotlib", "sklearn", "dask", "polars", "psutil", "numba"} & set(
        loaded
    )


@pytest.mark.parametrize("method", ["gd", "momentum", "cg"])
def test_every_pass_over_X_is_counted(method, monkeypatch):
    def counted(*args, **kwargs):
        calls.append(1)
        return real(*args, **kwargs)

    calls, real = [], Operator.normal
    monkeypatch.setattr(Operator, "normal", counted)
    fit = solve(*draw(0, 500, 30, condition=3), method, tol=1e-6)
    assert fit.passes == 1 + len(calls) > fit.iterations + fit.probe_passes
    assert method == "cg" or fit.passes == 1 + fit.iterations + fit.probe_passes


@pytest.mark.parametrize("steps", [1, 2, 40])
def test_the_probes_polynomial_is_that_of_its_ritz_values(steps):
    eigenvalues = np.geomspace(1e-3, 1, 200)[:, None]
    solver = Conjugate(np.ones((200, 1)))
    taken = [solver.step(eigenvalues * solver.direction) for _ in range(steps)]
    T = Lanczos.of(*np.array(taken)[:, :, 0].T)
    ritz = np.linalg.eigvalsh(np.diag(T.diagonal) + np.diag(T.beside, -1))
    assert T.ends() == pytest.approx((ritz[0], ritz[-1]), rel=1e-9)
    assert T.kept(ritz[0] / 4) == pytest.approx(np.prod(1 - ritz[0] / 4 / ritz), rel=1e-9)
    assert T.kept(1e-3) == pytest.approx(solver.r[0, 0], rel=1e-6)
