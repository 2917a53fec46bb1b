"""What the processor offers to compiled code, and the options of every kernel."""

from collections.abc import Callable
from typing import Any

import llvmlite.binding
import numba
from numba.core.codegen import get_host_cpu_features

from normaleq.kernels.caching import compile_kernel


def _get_cpu_features() -> set[str]:
    """Return the features that Numba compiles for: the host's, unless NUMBA_CPU_NAME is set."""
    features = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
    if features is None:
        features = get_host_cpu_features()  # empty where LLVM cannot detect them
    return {feature[1:] for feature in features.split(",") if feature.startswith("+")}


_FEATURES = _get_cpu_features()
# Every AArch64 CPU has 32 NEON registers. LLVM reports no features on Apple silicon.
_IS_AARCH64 = llvmlite.binding.get_process_triple().startswith(("aarch64", "arm64"))
# Any width and count give the right answer, since LLVM splits and spills what does not fit.
VECTOR_BYTES = 64 if "avx512f" in _FEATURES else 32 if "avx" in _FEATURES else 16
REGISTERS = 32 if _IS_AARCH64 or "avx512f" in _FEATURES else 16
# VNNI multiplies and adds pairs of 16-bit integers, at twice the rate of float32.
HAS_INTEGER_DOTS = ("avx512vnni" if VECTOR_BYTES == 64 else "avxvnni") in _FEATURES

_OPTIONS: Any = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# A part of a kernel. It makes no arrays, so it need not count references to them.
part: Any = numba.extending.register_jitable(_nrt=False, error_model="numpy")
# A function that writes its own instructions. Its first parameter is Numba's, and is not passed.
instructions: Any = numba.extending.intrinsic


def array(dtype: str, dimensions: int, layout: Any = "C", written: bool = False) -> Any:
    return numba.types.Array(getattr(numba, dtype), dimensions, layout, readonly=not written)


def kernel(function: Callable[..., None], *types: Any, **options: Any) -> Any:
    """Compile for these types, or load the code from disk. It runs without the GIL."""
    return compile_kernel(function, numba.void(*types), **_OPTIONS, **options)
