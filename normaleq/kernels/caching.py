"""Compile each kernel once per process, and cache its machine code on disk.

Numba's `cache=True` hashes only the file that defines a function, so it misses changes to the
constants and inlined functions of other files. Here an entry is one checksummed file, named by a
digest of every input of the compilation. There is no index for concurrent processes to corrupt.
"""

import hashlib
import os
import pickle
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import serialize
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.compiler_lock import global_compiler_lock

from normaleq.kernels import sources, tuning

SUFFIX = ".kernel"
MAX_ENTRY_COUNT = 128  # about 15 MB, and five builds of every kernel
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_CODEGEN_SETTINGS = (
    "OPT",
    "BOUNDSCHECK",
    "LOOP_VECTORIZE",
    "SLP_VECTORIZE",
    "DISABLE_INTEL_SVML",
    "DEBUGINFO_DEFAULT",
    "EXTEND_VARIABLE_LIFETIMES",
)
# The values that the kernel modules import, which differ from the source if a caller assigns them.
_TUNING_VALUES = repr({name: value for name, value in vars(tuning).items() if name.isupper()})
_dispatchers: dict[tuple[Any, ...], Any] = {}


def _read_entry(path: Path) -> bytes | None:
    """Return the payload, or None if the file is missing, unreadable or fails its checksum."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    if hashlib.sha256(payload).digest() != checksum:
        return None
    with suppress(OSError):
        os.utime(path)  # the modification time is the eviction order
    return payload


def _write_entry(path: Path, payload: bytes) -> None:
    temporary_path = path.with_stem(f"{path.stem}.{secrets.token_hex(4)}")
    try:
        temporary_path.write_bytes(hashlib.sha256(payload).digest() + payload)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _evict_entries(directory: Path) -> None:
    """Keep the `MAX_ENTRY_COUNT` most recently used entries."""
    paths = sorted(directory.glob(f"*{SUFFIX}"), key=lambda path: path.stat().st_mtime_ns)
    for path in paths[:-MAX_ENTRY_COUNT]:
        path.unlink(missing_ok=True)


class _KernelCache(NullCache):
    """Numba's cache protocol. Numba selects the directory, so NUMBA_CACHE_DIR applies."""

    def __init__(self, function: Callable[..., None], options: dict[str, Any]) -> None:
        self._serializer: Any = CompileResultCacheImpl(function)
        self._name = f"{function.__module__}.{function.__name__}"
        self._options = {
            name: sorted(value) if isinstance(value, set) else value
            for name, value in options.items()
        }

    @property
    def cache_path(self) -> str:
        return str(self._serializer.locator.get_cache_path())

    def _get_entry_path(self, signature: Any, codegen: Any) -> Path:
        key = (
            sources.DIGEST_AT_IMPORT,
            _TUNING_VALUES,
            str(signature),
            self._options,
            codegen.magic_tuple(),  # the target triple, the CPU's name and its features
            [repr(getattr(numba.config, name, None)) for name in _CODEGEN_SETTINGS],
            [library.__version__ for library in (numba, llvmlite, np)],
            sys.version,
        )
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:24]
        return Path(self.cache_path, f"{self._name}-{digest}{SUFFIX}")

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        payload = _read_entry(self._get_entry_path(sig, target_context.codegen()))
        return self._serializer.rebuild(target_context, pickle.loads(payload)) if payload else None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if self._serializer.check_cachable(cres):
            path = self._get_entry_path(sig, cres.codegen)
            with suppress(OSError):  # a full disk costs only a compilation in the next process
                _write_entry(path, serialize.dumps(self._serializer.reduce(cres)))
                _evict_entries(path.parent)


def _create_cache(function: Callable[..., None], options: dict[str, Any]) -> NullCache:
    digest = sources.compute_source_digest()
    if digest is None or digest != sources.DIGEST_AT_IMPORT:
        return NullCache()  # the imported modules may mix two versions of the sources
    try:
        return _KernelCache(function, options)
    except RuntimeError, OSError:  # no cache directory is writable
        return NullCache()


def compile_kernel(function: Callable[..., None], signature: Any, **options: Any) -> Any:
    """Return `function` compiled for `signature` by `numba.njit(**options)`. Thread-safe."""
    key = function, signature, repr(options)
    with global_compiler_lock:
        if key not in _dispatchers:
            dispatcher: Any = numba.njit(**options)(function)
            if dispatcher is not function:  # NUMBA_DISABLE_JIT returns it unchanged
                dispatcher._cache = _create_cache(function, options)
                dispatcher.compile(signature)
                dispatcher.disable_compile()
            _dispatchers[key] = dispatcher
        return _dispatchers[key]
