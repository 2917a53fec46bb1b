"""How fast this machine does arithmetic and reads memory, by plain BLAS calls on every thread."""

import numpy as np

from normaleq.devices import Device
from normaleq.inputs import Array
from normaleq.kernels import blas, device_rates, threads
from normaleq.kernels.costs import best_seconds
from normaleq.study.cells import Row

_ROWS, _WIDTH = 2048, 1024  # of the X in each thread's XᵀX: enough for the BLAS's full speed
_BYTES = 2**28  # well beyond a cache


def of_device(device: Device) -> Row:
    """Also the bytes a second that reach it from the host's ordinary memory, if it is a GPU."""
    found = device_rates.measure(device)._asdict()
    if not device.is_host:
        A = np.ones(_BYTES // 8)
        found["copy"] = _BYTES / best_seconds(lambda: float(device.put(A)[0]), 3)
    return found


def numpy_lines(X: Array) -> Row:
    """The seconds of NumPy's own products, on the BLAS's threads."""
    w = np.ones(X.shape[1])
    return {"X @ w": best_seconds(lambda: X @ w, 7), "X.T @ X": best_seconds(lambda: X.T @ X, 2)}


def measure() -> Row:
    """Float64 operations a second, and bytes a second."""
    A, v, parts = np.ones((_BYTES // (8 * _WIDTH), _WIDTH)), np.ones(_WIDTH), threads.available()
    grams = [np.ones((_WIDTH, _WIDTH), order="F") for _ in range(parts)]

    def multiply() -> None:
        threads.over_rows(lambda part, _: blas.add_gram(grams[part], A[:_ROWS]), parts, parts)

    def read() -> None:
        threads.over_rows(lambda first, last: A[first:last] @ v, len(A), parts)

    flops = parts * _ROWS * _WIDTH**2
    return {"flops": flops / best_seconds(multiply, 4), "bytes": _BYTES / best_seconds(read, 5)}


def machine_limit(X: Array) -> float:
    """Seconds for one read of X or, if longer, for np² flops at the float32 GEMM rate."""
    (n, p), flat = X.shape, X.ravel(order="K")
    A, B = np.ones((2, 1500, 1500), np.float32)
    rows = flat[: len(flat) // 100 * 100].reshape(-1, 1000 if len(flat) % 1000 == 0 else 100)
    rate, v = 2 * len(A) ** 3 / best_seconds(lambda: A @ B, 3), np.ones(rows.shape[1])
    return max(best_seconds(lambda: rows @ v, 3), n * p * p / rate)
