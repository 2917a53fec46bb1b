"""Random starts that no input can be built against, and the ends of a triangle's spectrum."""

import hashlib
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import get_blas_funcs, lapack

from normaleq.inputs import Array
from normaleq.kernels.resident import Resident
from normaleq.kernels.tuning import EXACT_SPECTRUM, POWER_STEPS, PROBES


def random_vectors(rows: int, count: int, *facts: Array) -> Array:
    """Columns of independent uniform entries with variance 1.

    They come from a cryptographic hash of some facts about the problem. So a solve repeats
    exactly, and yet no input is unlucky for a seed that was chosen before it.
    """
    seed = hashlib.shake_128(b"".join(fact.tobytes() for fact in facts))
    whole = np.frombuffer(seed.digest(4 * rows * count), np.int32)
    return (whole * (3**0.5 / 2**31)).reshape(count, rows).T


@cache
def _upper(order: int) -> Array:
    return np.triu(np.ones((order, order)))


def _applying(R: Any, inverse: bool) -> Callable[[Array, bool], Array]:
    """A product with upper R or with its inverse, or with the transpose of either."""
    if isinstance(R, Resident):
        return R.divide if inverse else lambda V, transposed: (R.T if transposed else R) @ V
    apply = get_blas_funcs("trsm" if inverse else "trmv", dtype=R.dtype)
    if inverse:
        return lambda V, transposed: apply(1.0, R, V, 0, 0, transposed, 0, 1)  # in place
    return lambda V, transposed: apply(R, V, 0, 1, 0, transposed, 0, 1)


def _power_method(R: Any, V: Array, inverse: bool) -> tuple[float, Array]:
    """‖R‖ or ‖R⁻¹‖, from below, and vectors along the direction that attains it."""
    apply, norm = _applying(R, inverse), get_blas_funcs("nrm2", dtype=R.dtype)
    V, size = V.astype(R.dtype, order="F"), 0.0
    for step in range(POWER_STEPS):
        V = apply(V, step % 2 != inverse)
        if step == 3 or step >= POWER_STEPS - 2:  # four steps cannot overflow a usable factor
            size = norm(V.ravel("F"))
            if not 0 < size < np.inf:
                return np.inf, V
            V *= 1 / size
    return size, V


def starts_for(R: Array) -> Array:
    return random_vectors(len(R), PROBES, R.diagonal(), R[:, -1])


def weakest_directions(R: Array) -> Array:
    """A few vectors that R shrinks about as much as any."""
    return _power_method(R, starts_for(R), inverse=True)[1].astype(np.float64)


def extreme_singular_values(R: Array) -> tuple[float, float]:
    """The largest and the smallest singular value of the upper triangle of R."""
    if len(R) <= 1:
        return (abs(float(R[0, 0])),) * 2 if len(R) else (1.0, 1.0)
    if len(R) <= EXACT_SPECTRUM:
        _, values, _, failed = lapack.dgesvd(np.asarray(R) * _upper(len(R)), compute_uv=False)
        if not failed:
            return float(values[0]), float(values[-1])
    starts = starts_for(R)
    return _power_method(R, starts[:, 0], False)[0], 1 / _power_method(R, starts, True)[0]
