"""Reference answers that owe nothing to the code under test."""

import os
import subprocess
import sys
import tracemalloc
from contextlib import contextmanager
from fractions import Fraction
from functools import partial, wraps
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from scipy import linalg
from threadpoolctl import ThreadpoolController

from normaleq import Accumulator, inference, solve
from normaleq.kernels import device_rates, host, rates

NORMALEQ = [sys.executable, "-P", "-m", "normaleq"]
ROOT = Path(__file__).parent.parent
OUTSIDE = ROOT.parent / "shared" / "data"
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork or signals")
needs_outside_data = pytest.mark.skipif(not OUTSIDE.is_dir(), reason="no outside data")
_BLAS = ThreadpoolController()


def on_one_thread(function):
    """LAPACK's threads wait on each other, and crawl while other tests use the cores."""

    @wraps(function)
    def run(*args, **options):
        with _BLAS.limit(limits=1):
            return function(*args, **options)

    return run


@contextmanager
def machine(features_per_pass=None, integers=True):
    """As if on another machine, so that `auto` takes a route whatever this one's rates are."""
    measured = rates.features_per_pass
    with (
        patch.object(rates, "features_per_pass", lambda X: features_per_pass or measured(X)),
        patch.object(device_rates, "features_per_pass", lambda *_: (features_per_pass or 28) / 4),
        patch.object(host, "HAS_INTEGER_DOTS", integers and host.HAS_INTEGER_DOTS),
    ):
        yield


def _integers(column):
    """A float column as whole numbers and one denominator."""
    ratios = [float(value).as_integer_ratio() for value in column]
    denominator = max(d for _, d in ratios)
    return np.array([n * (denominator // d) for n, d in ratios], object), denominator


def _reduced(rows):
    """Gauss-Jordan elimination: the non-zero rows, and their pivot columns."""
    rows, pivots = [list(row) for row in rows], []
    for column in range(len(rows[0]) - 1):
        top = len(pivots)
        found = next((i for i in range(top, len(rows)) if rows[i][column]), None)
        if found is None:
            continue
        rows[top], rows[found] = rows[found], rows[top]
        rows[top] = [value / rows[top][column] for value in rows[top]]
        for i, row in enumerate(rows):
            if i != top and row[column]:
                rows[i] = [a - row[column] * b for a, b in zip(row, rows[top], strict=True)]
        pivots.append(column)
    return np.array(rows[: len(pivots)], object), pivots


def exact(X, y, intercept=True, weights=None, ridge=0.0):
    """The minimum-norm solution in rational arithmetic: coefficients, intercept and rank."""
    n, p = X.shape
    columns = [_integers(column) for column in (*X.T, y, np.ones(n))]
    w, w_denominator = _integers(np.ones(n) if weights is None else weights)
    S = np.array(
        [[Fraction((a * w) @ b, c * d * w_denominator) for b, d in columns] for a, c in columns]
    )
    mean = S[-1, :-1] / S[-1, -1] * int(intercept)
    G = (S[:-1, :-1] - np.outer(S[-1, :-1], mean))[:p]
    G[range(p), range(p)] += Fraction(ridge)
    system, pivots = _reduced(G)
    coef = np.array([Fraction(0)] * p)
    if len(pivots) == p:
        coef = system[:, -1]
    elif pivots:
        A = system[:, :-1]
        coef = A.T @ _reduced(np.column_stack([A @ A.T, system[:, -1]]))[0][:, -1]
    return coef.astype(float), float(mean[-1] - mean[:p] @ coef), len(pivots)


def standardised(X, intercept=True, weights=None):
    """Centred, weighted columns and their lengths."""
    w = np.ones(len(X)) if weights is None else weights
    for _ in range(2 * intercept):
        X = X - np.average(X, axis=0, weights=w)
    X = X * np.sqrt(w)[:, None]
    return X, np.array([linalg.norm(column) for column in X.T])


@on_one_thread
def householder(X, y, intercept=True, weights=None, ridge=0.0):
    """The yardstick: Householder QR on the centred, scaled columns."""
    Z, scale = standardised(np.column_stack([X, y]), intercept, weights)
    A, b, scale = Z[:, :-1], Z[:, -1], scale[:-1]
    if ridge:
        A, b = np.vstack([A, ridge**0.5 * np.eye(len(scale))]), np.append(b, 0 * scale)
        scale = np.hypot(scale, ridge**0.5)
    Q, R = linalg.qr(A / scale, mode="economic")
    return linalg.solve_triangular(R, Q.T @ b) / scale


def error(coef, truth, X, intercept=True, weights=None):
    """Relative error of the coefficients of the scaled columns."""
    scale = standardised(X, intercept, weights)[1]
    return linalg.norm((coef - truth) * scale) / (linalg.norm(truth * scale) or 1)


@on_one_thread
def draw(seed, n, p, condition=1.0, decades=0.0, offset=0.0, noise=0.1, one_weak=False):
    """Data with a chosen condition, spread of column scales, and mean in standard deviations."""
    rng = np.random.default_rng(seed)
    U = np.linalg.qr(rng.standard_normal((n, p)))[0] * n**0.5
    V = np.linalg.qr(rng.standard_normal((p, p)))[0]
    spectrum = np.geomspace(1, 1 / condition, p)
    if one_weak:
        spectrum[:-1] = 1
    A = U * spectrum @ V
    y = A @ rng.standard_normal(p) + noise * rng.standard_normal(n) + 3
    scale = 10 ** rng.uniform(-decades, decades, p)
    return (A + offset * rng.uniform(-1, 1, p)) * scale, y


def peak_memory(job):
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _streamed(X, y, **options):
    half = len(y) // 2
    return Accumulator().update(X[:half], y[:half]).update(X[half:], y[half:]).solve(**options)


def _by_dask(X, y, **options):
    import dask.array as da

    return solve(da.from_array(X, chunks=(len(X) // 2 + 1, -1)), y, **options)


def _by_estimator(X, y):
    from normaleq.estimator import LinearRegression

    return LinearRegression().fit(X, y).solution_


# Each gives a Solution from (X, y), and can take collinear columns.
INTERFACES = {name: partial(solve, method=name) for name in ("auto", "svd", "gd", "momentum", "cg")}
INTERFACES |= {"accumulator": _streamed, "dask": _by_dask, "estimator": _by_estimator}
INTERFACES["inference"] = lambda X, y: inference(X, y).fit


def command(*arguments, cwd=None):
    """Run normaleq as a user does. No outcome may show a traceback."""
    done = subprocess.run(
        [*NORMALEQ, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        env=os.environ | {"PYTHONIOENCODING": "utf-8"},
        cwd=cwd,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done
