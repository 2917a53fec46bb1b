"""Made-up problems, whose answers are known by construction.

Each has y = X·coef + r, with r orthogonal to the columns of X and to the constant. So coef is
the least-squares answer whether or not a solver fits an intercept.
"""

import numpy as np

from normaleq.inputs import Array
from normaleq.kernels import threads
from normaleq.study.cells import NEIGHBOUR_CORRELATION, SPARSE_ROW, Case
from normaleq.study.plan.judges import Reference

NOISE = 0.5  # the residual's size, relative to the signal's


def _unit(vector: Array) -> Array:
    return np.asarray(vector / np.einsum("i,i", vector, vector) ** 0.5)


def _gaussian(case: Case, rng: np.random.Generator) -> Reference:
    """Draw the residual first and take it out of the columns: one pass, and no solve."""
    n, p = case.rows, case.features
    X = np.empty((n, p), order="F" if case.order == "F" else "C")
    r = rng.standard_normal(n)
    r = _unit(r - r.mean())
    step = max(64, 2**18 // p)
    streams, parts = rng.spawn(-(-n // step)), threads.workers(X.nbytes)
    means, units = rng.uniform(-1, 1, p), np.ones(p)
    if case.family == "unscaled":
        units = rng.permutation(np.geomspace(1e-3, 1e3, p))
    coef, signal = rng.standard_normal(p) / units, np.empty(n)
    sums = np.empty((len(streams), 2, p))

    def draw(first: int, last: int) -> None:
        for i in range(first, last):
            rows = slice(i * step, (i + 1) * step)
            block = streams[i].standard_normal(X[rows].shape)
            if case.family == "correlated":
                from scipy.signal import lfilter

                fresh = (1 - NEIGHBOUR_CORRELATION**2) ** 0.5
                block[:, 0] /= fresh
                block = lfilter([fresh], [1, -NEIGHBOUR_CORRELATION], block)
            X[rows], sums[i] = block, np.stack([r[rows], np.ones(len(block))]) @ block

    def finish(first: int, last: int) -> None:
        for i in range(first, last):
            rows = slice(i * step, (i + 1) * step)
            block = X[rows]
            block -= np.multiply(r[rows, None], along, out=np.empty_like(block))
            sums[i, 0] = np.einsum("ij,ij->j", block, block)
            block += means
            block *= units
            signal[rows] = np.einsum("ij,j->i", block, coef)

    threads.over_rows(draw, len(streams), parts)
    along, totals = sums.sum(axis=0)
    threads.over_rows(finish, len(streams), parts)
    scale = np.sqrt(sums[:, 0].sum(axis=0) - totals**2 / n) * units
    return Reference(X, signal + r * (NOISE * signal.std() * n**0.5), coef, scale)


def _conditioned(case: Case, rng: np.random.Generator) -> Reference:
    """X = U·Σ·Vᵀ from two cosine transforms, with a spare cosine as the residual.

    The residual shrinks as 1/κ. Otherwise rounding X would itself move the answer by κ²·u.
    """
    from scipy import fft

    n, p, condition = case.rows, case.features, case.condition or 1.0
    spectrum = rng.permutation(np.geomspace(1, 1 / condition, p)) * n**0.5
    *cosines, spare = 1 + rng.choice(n - 1, p + 1, replace=False)
    X, r = np.zeros((n, p)), np.zeros(n)
    X[cosines] = fft.dct(np.diag(spectrum), type=4, norm="ortho") * rng.choice([-1, 1], p)
    scale, coef = np.sqrt(np.einsum("ij,ij->j", X, X)), rng.standard_normal(p)
    r[spare] = NOISE * n**0.5 / condition
    X = fft.idct(X, axis=0, norm="ortho", overwrite_x=True, workers=-1)
    y = np.einsum("ij,j->i", X, coef) + fft.idct(r, norm="ortho")
    return Reference(np.asfortranarray(X) if case.order == "F" else X, y, coef, scale)


def _sparse(case: Case, rng: np.random.Generator) -> Reference:
    """Random rows, with column j about as common as 1/√j; then a row for each column, and an
    empty one, whose residuals cancel the others'.
    """
    from scipy import sparse

    n, p = case.rows, case.features
    free = n - p - 1
    columns = (p * rng.random(free * SPARSE_ROW) ** 2).astype(np.int32)
    starts = np.arange(0, len(columns) + 1, SPARSE_ROW, dtype=np.int32)
    S = sparse.csr_array((rng.standard_normal(len(columns)), columns, starts), shape=(free, p))
    S.sum_duplicates()
    r = rng.standard_normal(free) * NOISE
    r = np.concatenate([r, -(S.T @ r)])
    X = sparse.vstack([S, sparse.eye_array(p + 1, p, format="csr")], format="csr")
    scale = np.sqrt(X.power(2).sum(axis=0) - X.sum(axis=0) ** 2 / n)
    coef = rng.standard_normal(p)
    return Reference(X, X @ coef + np.append(r, -r.sum()), coef, scale)


def make(case: Case) -> Reference:
    build = {"conditioned": _conditioned, "sparse": _sparse}.get(case.family, _gaussian)
    return build(case, np.random.default_rng([case.seed, case.rows, case.features]))
