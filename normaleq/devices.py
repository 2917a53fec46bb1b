"""PyTorch tensors and CuPy arrays. Arithmetic goes through the array API, and the few operations
that the standard lacks are here, once for each library.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from normaleq.errors import NotEnoughMemory

_BLOCK_BYTES = 2**23, 2**30  # the least and the most that is converted at a time


def holds(values: Any) -> bool:
    """Whether this is a tensor or a CuPy array. Neither library is imported to find out."""
    if type(values) is np.ndarray:
        return False
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    return any(
        isinstance(values, kind) for kind in (torch and torch.Tensor, cupy and cupy.ndarray) if kind
    )


def to_host(values: Any) -> Any:
    """As a NumPy array, which waits for the device."""
    if not holds(values):
        return values
    if not hasattr(values, "cpu"):
        return values.get()
    return (
        (values.float() if re.search("bfloat|float8", str(values.dtype)) else values)
        .cpu()
        .numpy(force=True)
    )


def beside(example: Any, values: Any) -> Any:
    """Host values, put where the example is."""
    return of(example).put(values) if holds(example) else values


def namespace(values: Any) -> Any:
    return of(values).xp if holds(values) else np


def of(values: Any) -> Device:
    from array_api_compat import array_namespace, device

    return (_Torch if hasattr(values, "cpu") else Device)(array_namespace(values), device(values))


@dataclass(frozen=True)
class Device:
    """Where some arrays live. This class serves CuPy, and `_Torch` overrides what differs."""

    xp: Any
    place: Any

    @property
    def multiplies_halves(self) -> bool:
        """Whether float16 products can be summed in float32."""
        return False

    def __str__(self) -> str:
        return f"CuPy's device {self.place.id}"

    @property
    def is_host(self) -> bool:
        return False

    def put(self, values: Any, dtype: Any = None) -> Any:
        if isinstance(values, np.ndarray):
            odd = any(step < 0 or step % values.itemsize for step in values.strides)
            values = values.copy() if odd or not values.flags.writeable else values  # for PyTorch
        return self.xp.asarray(values, dtype=dtype, device=self.place)

    def zeros(self, *shape: int, dtype: Any = None) -> Any:
        return self.xp.zeros(shape, dtype=dtype or self.xp.float64, device=self.place)

    def widened(self, values: Any) -> Any:
        return self.xp.astype(values, self.xp.float64, copy=False)

    def block_rows(self, rows: int, width: int) -> int:
        """A sixteenth of the rows, so that a converted block is small beside X."""
        size = min(max(rows * width // 2, _BLOCK_BYTES[0]), _BLOCK_BYTES[1])
        return max(256, size // (8 * width))

    def times(self, X: Any, V: Any) -> Any:
        """X·V in float64, for X of any type."""
        V, step = self.put(V), self.block_rows(*X.shape)
        if X.dtype == self.xp.float64 or len(X) <= step:
            return self.widened(X) @ V
        return self.xp.concat([self.widened(X[i : i + step]) @ V for i in range(0, len(X), step)])

    @contextmanager
    def working(self) -> Iterator[None]:
        """On this device, with a lack of its memory as normaleq's own error."""
        try:
            with self._current():
                yield
        except self._out_of_memory() as error:
            raise NotEnoughMemory(
                f"There is not enough free memory on {self} ({str(error).split('. ')[0]}). "
                "method='cg' needs almost none."
            ) from None

    def _current(self) -> Any:
        return self.place

    def _out_of_memory(self) -> Any:
        return sys.modules["cupy"].cuda.memory.OutOfMemoryError

    def free_bytes(self) -> int:
        return int(
            self.place.mem_info[0] + sys.modules["cupy"].get_default_memory_pool().free_bytes()
        )

    def wait(self) -> None:
        self.place.synchronize()

    def cholesky(self, G: Any) -> Any | None:
        """R from the upper half of G, or None if G is not positive definite."""
        import cupyx

        try:
            with cupyx.errstate(linalg="raise"):
                return self.xp.linalg.cholesky(self.xp.triu(G) + self.xp.triu(G, k=1).T).T
        except np.linalg.LinAlgError:
            return None

    def divide(self, R: Any, B: Any, transposed: bool) -> Any:
        """R⁻¹·B or R⁻ᵀ·B, for upper triangular R."""
        from cupyx.scipy.linalg import solve_triangular

        return solve_triangular(R, B, trans=int(transposed))

    def gram_inverse(self, R: Any) -> Any:
        """(RᵀR)⁻¹."""
        identity = self.xp.eye(len(R), dtype=R.dtype, device=self.place)
        return self.divide(R, self.divide(R, identity, True), False)

    def triangle(self, A: Any) -> Any:
        """R of A, by Householder QR."""
        return sys.modules["cupy"].linalg.qr(A, mode="r")

    def squared_lengths(self, A: Any) -> Any:
        """Of the columns, a block at a time, since CuPy squares its input into a copy."""
        step, norm = self.block_rows(*A.shape), self.xp.linalg.vector_norm
        return sum(norm(A[i : i + step], axis=0) ** 2 for i in range(0, len(A), step))

    def halved(self, A: Any, mean: Any, factors: Any) -> Any:
        """(A − mean)·factors in float16, in one read of A."""
        raise NotImplementedError

    def half_product(self, A: Any, B: Any) -> Any:
        raise NotImplementedError


class _Torch(Device):
    @property
    def multiplies_halves(self) -> bool:
        """CUDA refuses a float32 result while the user has enabled float16 accumulation."""
        return not self._torch.backends.cuda.matmul.allow_fp16_accumulation

    def __str__(self) -> str:
        return f"PyTorch's device {self.place}"

    @property
    def _torch(self) -> Any:
        return sys.modules["torch"]

    @property
    def is_host(self) -> bool:
        return bool(self.place.type == "cpu")

    def _current(self) -> Any:
        return self._torch.autocast(self.place.type, enabled=False)

    def _out_of_memory(self) -> Any:
        return self._torch.OutOfMemoryError

    def free_bytes(self) -> int:
        module, place = self._torch.get_device_module(self.place), self.place
        cached = module.memory_reserved(place) - module.memory_allocated(place)
        return int(module.mem_get_info(place)[0] + cached)

    def wait(self) -> None:
        self._torch.get_device_module(self.place).synchronize(self.place)

    def cholesky(self, G: Any) -> Any | None:
        L, failed = self._torch.linalg.cholesky_ex(G.T)  # it reads only the lower half
        return None if failed else L.T

    def divide(self, R: Any, B: Any, transposed: bool) -> Any:
        return self._torch.linalg.solve_triangular(
            R.T if transposed else R, B, upper=not transposed
        )

    def gram_inverse(self, R: Any) -> Any:
        return self._torch.cholesky_inverse(R.T)

    def triangle(self, A: Any) -> Any:
        return self._torch.linalg.qr(A, mode="r")[1]

    def squared_lengths(self, A: Any) -> Any:
        return self._torch.linalg.vector_norm(A, dim=0) ** 2

    def halved(self, A: Any, mean: Any, factors: Any) -> Any:
        out = self._torch.empty_like(A, dtype=self._torch.float16)
        return self._torch.addcmul(-mean * factors, A, factors, out=out)

    def half_product(self, A: Any, B: Any) -> Any:
        """On tensor cores, whatever the TF32 setting. Elsewhere float32 gives the same sums."""
        if self.place.type == "cuda":
            return self._torch.mm(A, B, out_dtype=self._torch.float32)
        return A.float() @ B.float()


def require_usable(values: Any, what: str) -> None:
    if getattr(values, "requires_grad", False):
        raise ValueError(
            f"{what} requires gradients, which a solve does not give. Pass {what}.detach()."
        )
    if getattr(values, "is_meta", False) or "strided" not in str(
        getattr(values, "layout", "strided")
    ):
        raise ValueError(
            f"{what} is not a dense tensor of values. For sparse X, use SciPy's arrays."
        )
    if getattr(values, "is_quantized", False):
        raise ValueError(f"{what} is quantised. Pass {what}.dequantize().")
    if "complex" in str(values.dtype):
        raise ValueError(f"{what} holds complex numbers; only real least squares is supported.")
    if values.ndim not in (1, 2):
        raise ValueError(f"{what} must have one or two dimensions, not {values.ndim}.")


def require_float64(device: Device) -> None:
    try:
        device.zeros(1)
    except TypeError, RuntimeError:
        raise ValueError(
            f"{device} has no float64, in which every answer is checked. Move X and y to the CPU."
        ) from None
