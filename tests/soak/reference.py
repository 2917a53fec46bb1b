"""The right answer by other means: LAPACK's QR and SVD, refined in long double.

It shares no code with normaleq. Where long double is only float64 it is as good as QR, which the
allowances cover.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

U = 2.0**-53
LONG = np.longdouble
# Singular values between these leave the rank open to doubt, so such a design is not judged.
NULL, REAL = 2e-12, 1e-10


class Doubtful(Exception):
    pass


@dataclass
class Reference:
    coef: np.ndarray
    intercept: np.ndarray
    rank: int
    scale: np.ndarray  # of the centred columns, with the ridge
    mean: np.ndarray
    condition: float  # null directions aside
    sensitivity: float  # κ + κ²·‖r‖/‖z‖
    qr_error: float  # of Householder QR, as measured
    data_error: float  # what rounding in the stored columns leaves open
    residual_squares: np.ndarray
    stderr_per_deviation: np.ndarray | None

    def error(self, coef):
        wrong = (np.reshape(coef, self.coef.shape) - self.coef) * self.scale[:, None]
        return _relative(wrong, self.coef * self.scale[:, None])


def _lengths(A):
    return np.sqrt(np.einsum("ij,ij->j", A, A))


def _relative(change, of):
    return float(np.max(_lengths(change) / np.maximum(_lengths(of), 1e-300)))


def _svd(A, **options):
    try:
        return linalg.svd(A, **options)
    except linalg.LinAlgError:  # divide and conquer can fail on many equal values
        return linalg.svd(A, lapack_driver="gesvd", **options)


def _triangle(A):
    return linalg.qr(A, mode="r", check_finite=False)[0][: A.shape[1]]


def _constraints(A, null, pseudoinverse, scale, trace):
    """Rows that vanish for the minimum-norm z: the null vectors, in echelon form by units."""
    N = null.astype(LONG)
    for _ in range(2):
        N -= pseudoinverse @ (A.T @ (A @ N)).astype(float)
    for j in range(N.shape[1]):
        N /= np.abs(N).max(axis=0)
        N[np.abs(N) < trace] = 0
        i, best = np.unravel_index(np.argmax(np.abs(N[:, j:]) / scale[:, None]), N[:, j:].shape)
        N[:, [j, j + best]] = N[:, [j + best, j]]
        others = np.arange(N.shape[1]) != j
        N[:, others] -= np.outer(N[:, j], N[i, others] / N[i, j])
    N[np.abs(N / np.abs(N).max(axis=0)) < trace] = 0
    return N


def _wide(A, Y, norms, ridge, rank):
    """QR of Xᵀ, with its rows sorted by size."""
    left = _svd(A, full_matrices=False)[0][:, :rank]
    X, Y, order = left.T @ A * norms, left.T @ Y, np.argsort(-norms)
    Q, R, pivots = linalg.qr(X.T[order], mode="economic", pivoting=True)
    Q2, R2 = linalg.qr(np.vstack([R.T, ridge**0.5 * np.eye(rank)]), mode="economic")
    coef = np.empty((len(norms), Y.shape[1]))
    coef[order] = Q @ linalg.solve_triangular(R2, Q2[:rank].T @ Y[pivots])
    return coef


def solve(design):
    w = np.ones(len(design.X)) if design.weights is None else design.weights
    Z, w = np.hstack([design.X, design.Y])[w > 0].astype(LONG), w[w > 0].astype(LONG)
    p, ridge = design.X.shape[1], design.ridge
    mean = Z[0] * design.intercept
    Z -= mean
    if design.intercept:
        Z -= (rest := w @ Z / w.sum())
        mean = mean + rest
    Z *= np.sqrt(w)[:, None]
    all_norms = _lengths(Z[:, :p])
    used = np.flatnonzero(all_norms)
    if not len(used) or not _lengths(Z[:, p:]).all():
        raise Doubtful
    norms, Y = all_norms[used], Z[:, p:]
    A = Z[:, used] / norms
    rounded, m = A.astype(float), len(used)
    T = _triangle(np.hstack([rounded, Y.astype(float)]))[:m]
    values = linalg.svdvals(T[:, :m])
    rank = min(int(np.sum(values > REAL)), len(Z) - design.intercept)
    offsets = np.abs(mean[used]) * np.sqrt(w.sum()) / norms
    if np.any(values[rank:] > NULL) or offsets.max() > 1e4:
        raise Doubtful
    scale = np.hypot(norms, ridge**0.5)
    root_penalty, stderr = ridge**0.5 / scale, None
    coef = np.zeros((p, Y.shape[1]), LONG)
    condition, data_error = values[0] / values[rank - 1], 0.0

    if m - rank > max(rank, 40) or len(Z) <= m:
        rest = Y.astype(float), norms.astype(float), ridge, rank
        coef[used] = _wide(rounded, *rest)
        # The minimum norm is in the user's units, where κ can be far larger. So round X again.
        jitter = 1 + 2 * U * np.random.default_rng(0).integers(-1, 2, rounded.shape)
        moved = _wide(rounded * jitter, *rest) - coef[used]
        data_error = _relative(moved * scale[:, None], coef[used] * scale[:, None]) / 4
        smallest, qr_error = values[rank - 1], 0.0
    else:
        extra = [np.diag(root_penalty)] if ridge else []
        if rank < m:
            _, values, Vt = _svd(T[:, :m])
            pseudoinverse = Vt[:rank].T / values[:rank] ** 2 @ Vt[:rank]
            trace = min(1e-6, 1e-13 * (1 + offsets.max() / 100) / values[rank - 1])
            N = _constraints(A, Vt[rank:].T, pseudoinverse, norms, trace)
            rows = (N / (norms * scale)[:, None]).T
            extra.append(rows / _lengths(rows.T)[:, None])
        A *= norms / scale
        extra = np.vstack([np.empty((0, m)), *extra])
        T[:, :m] *= (norms / scale).astype(float)
        if len(extra):
            T = _triangle(np.vstack([T, np.pad(extra.astype(float), ((0, 0), (0, Y.shape[1])))]))
            final = linalg.svdvals(T[:m, :m])
            smallest = min(final[-1], 1.0)
        else:
            smallest = values[-1]
            stderr = np.zeros(p)
            stderr[used] = _lengths(linalg.solve_triangular(T[:m, :m], np.eye(m)).T) / norms
        first = linalg.solve_triangular(T[:m, :m], T[:m, m:])
        z = first.astype(LONG)
        for _ in range(3):
            gradient = A.T @ (A @ z - Y) + extra.T @ (extra @ z)
            z -= linalg.cho_solve((T[:m, :m], False), gradient.astype(float))
        coef[used], qr_error = z / scale[:, None], _relative(first - z, z)
        condition = max(1.0, values[0]) / smallest

    residual = _lengths(Y - Z[:, :p] @ coef)
    noise = float(np.max(residual / np.maximum(_lengths(coef[used] * scale[:, None]), 1e-300)))
    sensitivity = condition + noise / smallest**2
    if rank < m:
        # A dependence holds only to the rounding of its columns. A ridge that is large enough to
        # be solved as it stands lets that rounding show.
        weakest = max(float(root_penalty.min()) ** 2, 1e-9) if ridge else np.inf
        bare = values[0] / values[rank - 1]
        data_error += U * (1 + float(offsets.max())) * (sensitivity + bare + noise / weakest)
    return Reference(
        coef.astype(float),
        (mean[p:] - mean[:p] @ coef).astype(float),
        rank,
        np.hypot(all_norms, ridge**0.5).astype(float) * (all_norms > 0),
        mean[:p].astype(float),
        float(condition),
        float(sensitivity),
        qr_error,
        float(data_error),
        (residual**2).astype(float),
        stderr,
    )
