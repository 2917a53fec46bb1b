"""BLAS and LAPACK on views, in place and without the GIL.

SciPy's Python wrappers copy a view and hold the GIL, so these go through the function pointers
that SciPy publishes for Cython. Outputs are column-major, and triangles are upper.

The symmetric kernels are halved until they are below `SYMMETRIC_TILE`. The off-diagonal parts go
to `gemm`, `trsm` and `trmm`, so every thread stays busy.
"""

import ctypes
import sys
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import blas as wrapped
from scipy.linalg import cython_blas, cython_lapack, get_lapack_funcs, lapack

from normaleq import devices
from normaleq.errors import SolveError
from normaleq.inputs import Array
from normaleq.kernels import threads
from normaleq.kernels.resident import Resident
from normaleq.kernels.tuning import CHOLESKY_PANEL, MAX_SYEVD_ORDER, SYMMETRIC_TILE

# On a little-endian machine a 64-bit integer reads the same to a 32-bit and a 64-bit BLAS.
_Int: Any = ctypes.c_int64 if sys.byteorder == "little" else ctypes.c_int32
_REALS: dict[str, Any] = {"f": ("s", ctypes.c_float), "d": ("d", ctypes.c_double)}


@cache
def _routine(name: str) -> Any:
    capsule = cython_blas.__pyx_capi__.get(name) or cython_lapack.__pyx_capi__[name]
    signature = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
        ("PyCapsule_GetName", ctypes.pythonapi)
    )
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return ctypes.CFUNCTYPE(None)(pointer(capsule, signature(capsule)))


def _layout(A: Array) -> tuple[bool, int] | None:
    """Whether A is row-major, and its leading dimension; None if the BLAS cannot address it."""
    size = A.itemsize
    for flipped, (rows, columns), (down, across) in (
        (False, A.shape, A.strides),
        (True, A.shape[::-1], A.strides[::-1]),
    ):
        leading = across // size if columns > 1 else rows
        if (rows == 1 or down == size) and max(rows, 1) <= leading < 2**31:
            return flipped, leading
    return None


def addressable(A: Array) -> bool:
    return A.dtype == np.float64 and A.flags.aligned and _layout(A) is not None


def _flipped(A: Array) -> bool:
    layout = _layout(A)
    return layout is not None and layout[0]


def _call(name: str, *arguments: Any) -> int:
    """Call a routine; a matrix stands for itself and its leading dimension, None for `info`."""
    prefix, real = _REALS[next(a for a in arguments if isinstance(a, np.ndarray)).dtype.char]
    info = _Int(0)
    passed: list[Any] = []
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            passed.append(ctypes.c_void_p(argument.ctypes.data))
            if argument.ndim == 2:
                layout = _layout(argument)
                assert layout is not None
                passed.append(ctypes.byref(_Int(layout[1])))
        elif isinstance(argument, str):
            passed.append(argument.encode())
        elif isinstance(argument, float):
            passed.append(ctypes.byref(real(argument)))
        else:
            passed.append(ctypes.byref(info if argument is None else _Int(argument)))
    _routine(prefix + name)(*passed)
    return int(info.value)


def dots(A: Array, B: Array) -> Array:
    """The dot product of each column of A with the same column of B."""
    return np.asarray(np.einsum("ij,ij->j", A, B))


def lengths(V: Any) -> Any:
    """The 2-norm of each column."""
    if devices.holds(V):
        return (V * V).sum(0) ** 0.5
    return np.sqrt(np.einsum("ij,ij->j", V, V))


def add_product(C: Array, A: Array, B: Array, alpha: float = 1.0) -> None:
    """C += alpha·A·B."""
    flags = "NT"[_flipped(A)], "NT"[_flipped(B)]
    _call("gemm", *flags, *C.shape, A.shape[1], alpha, A, B, 1.0, C)


def transposed_times(A: Array, B: Array) -> Array:
    """AᵀB."""
    C = np.zeros((A.shape[1], B.shape[1]), A.dtype, order="F")
    if B.shape[1] > 1:
        add_product(C, A.T, B)
    else:
        flipped = _flipped(A)
        shape = A.shape[::-1] if flipped else A.shape
        _call("gemv", "TN"[flipped], *shape, 1.0, A, B[:, 0].copy(), 1, 0.0, C[:, 0], 1)
    return C


def add_gram(C: Array, A: Array, alpha: float = 1.0) -> None:
    """C += alpha·AᵀA."""
    if len(C) <= SYMMETRIC_TILE:
        _call("syrk", "U", "TN"[_flipped(A)], len(C), len(A), alpha, A, 1.0, C)
        return
    h = len(C) // 2
    add_gram(C[:h, :h], A[:, :h], alpha)
    add_product(C[:h, h:], A[:, :h].T, A[:, h:], alpha)
    add_gram(C[h:, h:], A[:, h:], alpha)


def cholesky(G: Any) -> bool:
    """Overwrite G with R, where RᵀR = G. False if G is not positive definite."""
    if isinstance(G, Resident):
        return G.factor()
    if len(G) <= 64 and G.flags.f_contiguous:  # SciPy's wrapper is the quicker to call
        return not get_lapack_funcs("potrf", dtype=G.dtype)(G, overwrite_a=True, clean=False)[1]
    if len(G) > 2 * CHOLESKY_PANEL and (parts := threads.held()) > 1:
        return _cholesky_on_our_threads(G, parts)
    if len(G) <= SYMMETRIC_TILE:
        return not _call("potrf", "U", len(G), G, None)
    h = len(G) // 2
    if not cholesky(G[:h, :h]):
        return False
    _call("trsm", "L", "U", "T", "N", h, len(G) - h, 1.0, G[:h, :h], G[:h, h:])
    add_gram(G[h:, h:], G[:h, h:], -1.0)
    return cholesky(G[h:, h:])


def _cholesky_on_our_threads(G: Array, parts: int) -> bool:
    """A panel of rows at a time. Each thread takes its own columns of what the panel changes."""
    for start in range(0, len(G), CHOLESKY_PANEL):
        done, rest = slice(start, start + CHOLESKY_PANEL), slice(start + CHOLESKY_PANEL, None)
        R, A, C = G[done, done], G[done, rest], G[rest, rest]
        if _call("potrf", "U", len(R), R, None):
            return False

        def divide(first: int, last: int, R: Array = R, A: Array = A) -> None:
            _call("trsm", "L", "U", "T", "N", len(R), last - first, 1.0, R, A[:, first:last])

        def subtract(part: int, _: int, A: Array = A, C: Array = C) -> None:
            first, last = (round(len(C) * (i / parts) ** 0.5) for i in (part, part + 1))
            if 0 < first < last:
                add_product(C[:first, first:last], A[:, :first].T, A[:, first:last], -1.0)
            if first < last:
                add_gram(C[first:last, first:last], A[:, first:last], -1.0)

        if len(C):
            threads.over_rows(divide, len(C), parts)
            threads.over_rows(subtract, parts, parts)
    return True


def invert_triangle(R: Array) -> None:
    if len(R) <= 256:
        _call("trtri", "U", "N", len(R), R, None)
        return
    h = len(R) // 2
    invert_triangle(R[:h, :h])
    invert_triangle(R[h:, h:])
    _call("trmm", "L", "U", "N", "N", h, len(R) - h, -1.0, R[:h, :h], R[:h, h:])
    _call("trmm", "R", "U", "N", "N", h, len(R) - h, 1.0, R[h:, h:], R[:h, h:])


def times_own_transpose(U: Array) -> None:
    """Overwrite the triangle U with the upper half of U·Uᵀ."""
    if len(U) <= SYMMETRIC_TILE:
        _call("lauum", "U", len(U), U, None)
        return
    h = len(U) // 2
    times_own_transpose(U[:h, :h])
    add_gram(U[:h, :h], U[:h, h:].T)
    _call("trmm", "R", "U", "T", "N", h, len(U) - h, 1.0, U[h:, h:], U[:h, h:])
    times_own_transpose(U[h:, h:])


def invert_gram(R: Any) -> None:
    """Overwrite R with (RᵀR)⁻¹, which is R⁻¹R⁻ᵀ."""
    if isinstance(R, Resident):
        R.invert_gram()
    else:
        invert_triangle(R)
        times_own_transpose(R)


def symmetric_times(G: Any, B: Array) -> Array:
    if isinstance(G, Resident):
        return G @ B
    one = B.shape[1] == 1
    return np.asarray(wrapped.dsymv(1.0, G, B[:, 0])[:, None] if one else wrapped.dsymm(1.0, G, B))


def triangle_times(R: Any, V: Array) -> Array:
    return R @ V if isinstance(R, Resident) else np.asarray(wrapped.dtrmm(1.0, R, V))


def divide(R: Any, B: Array, transposed: bool = False) -> Array:
    """R⁻¹·B, or R⁻ᵀ·B."""
    if isinstance(R, Resident):
        return R.divide(B, transposed)
    return np.asarray(lapack.dtrtrs(R, B, trans=transposed)[0])


def eigen(G: Array) -> tuple[Array, Array]:
    """The eigenvalues, rising, and the eigenvectors of G's upper half. G is destroyed."""
    if len(G) <= MAX_SYEVD_ORDER:
        values, vectors, failed = lapack.dsyevd(G, overwrite_a=True)
    else:  # the workspace of `syevr` is linear in the order
        work, integer_work, _ = lapack.dsyevr_lwork(len(G))
        values, vectors, _, _, failed = lapack.dsyevr(
            G, lwork=int(work), liwork=integer_work, overwrite_a=True
        )
    if failed:
        raise SolveError("LAPACK's eigenvalues did not converge")
    return values, vectors


def householder(A: Array, columns: int | None = None) -> Array:
    """R of the QR factorisation of column-major A, which is destroyed. Q is never formed.

    Only the first `columns` are made triangular. The rest are targets, which become QᵀY above one
    last row that holds the length of each residual, so the cost is linear in their number.
    """
    rows, width = A.shape
    columns = width if columns is None or columns + 1 >= width else columns
    order = min(rows, columns)
    block = min(order, 4 if order < 24 else 8 if order < 100 else 32 if order < 800 else 128)
    T, work = np.empty((block, order), order="F"), np.empty(block * width)
    _call("geqrt", rows, columns, block, A, T, work, None)
    if columns == width:
        return np.tril(A[:order].T).T
    Y = A[:, columns:]
    _call("gemqrt", "L", "T", *Y.shape, order, block, A, T, Y, work, None)
    R = np.tril(A[: order + 1].T).T
    R[order:, columns:] = lengths(Y[order:])
    return R


def stacked_triangle(pieces: list[Array], columns: int | None = None) -> Array:
    """`householder` of several triangles, or of any other rows, one above the other."""
    stack = np.empty((sum(map(len, pieces)), pieces[0].shape[1]), order="F")
    return householder(np.concatenate(pieces, out=stack), columns)


def triangle_with_diagonal(T: Array, diagonal: Array) -> Array:
    """The first p rows of `stacked_triangle([T, diag(diagonal)])`, using the zeros of both."""
    p, used = len(diagonal), np.flatnonzero(diagonal)
    top, bottom = (np.zeros((rows, T.shape[1]), order="F") for rows in (p, len(used)))
    top[: len(T)] = T[:p]
    if not len(used):
        return top
    bottom[np.arange(len(used)), used] = diagonal[used]
    # A reflection keeps the digits of a light row only if the heavy one is on top.
    heavy = np.flatnonzero(diagonal[used] > np.abs(top.diagonal()[used]))
    top[used[heavy]], bottom[heavy] = bottom[heavy], top[used[heavy]]
    return _absorb(top, bottom, len(used))


def _absorb(top: Array, bottom: Array, triangular: int) -> Array:
    """Reflect `bottom`, whose last rows are triangular, into the square triangle `top`."""
    (p, width), block = top.shape, min(32, len(top))
    reflectors, work = np.empty((block, p), order="F"), np.empty(block * width)
    _call("tpqrt", len(bottom), p, triangular, block, top, bottom, reflectors, work, None)
    sizes = len(bottom), width - p, p, triangular, block
    _call("tpmqrt", "L", "T", *sizes, bottom, reflectors, top[:, p:], bottom[:, p:], work, None)
    return top


def merged_triangle(first: Array, second: Array, rows: Array, p: int) -> Array:
    """The first p rows of `stacked_triangle`. Two whole triangles take a fifth of the work."""
    if not len(first) == len(second) == p > 64:
        return stacked_triangle([first, second, rows], p)[:p]
    bottom = np.empty((len(rows) + p, first.shape[1]), order="F")
    return _absorb(np.array(first, order="F"), np.concatenate([rows, second], out=bottom), p)
