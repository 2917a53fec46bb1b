"""The vector registers that the kernels assume, for each CPU as LLVM reports it."""

import runpy

import llvmlite.binding
import numba
import pytest
from llvmlite.binding import FeatureMap

from normaleq.kernels import host


@pytest.mark.parametrize(
    ("triple", "features", "register_count", "vector_bytes"),
    [
        ("arm64-apple-darwin24.1.0", [], 32, 16),
        ("arm64-apple-darwin24.1.0", None, 32, 16),
        ("aarch64-pc-windows-msvc", ["crc"], 32, 16),
        ("aarch64-unknown-linux-gnu", ["neon"], 32, 16),
        ("x86_64-apple-darwin24.1.0", ["avx"], 16, 32),
        ("x86_64-unknown-linux-gnu", ["avx", "avx512f"], 32, 64),
        ("x86_64-unknown-linux-gnu", None, 16, 16),
    ],
)
def test_register_count_and_width(triple, features, register_count, vector_bytes, monkeypatch):
    def get_features():
        if features is None:
            raise RuntimeError("failed to get host cpu features.")
        return FeatureMap(dict.fromkeys(features, True))

    monkeypatch.setattr(llvmlite.binding, "get_process_triple", lambda: triple)
    monkeypatch.setattr(llvmlite.binding, "get_host_cpu_features", get_features)
    monkeypatch.setattr(numba.config, "CPU_FEATURES", None)
    monkeypatch.setattr(numba.config, "ENABLE_AVX", True)
    constants = runpy.run_path(host.__file__)
    assert (constants["REGISTERS"], constants["VECTOR_BYTES"]) == (register_count, vector_bytes)
