"""The cache of compiled kernels: its key, damaged entries, threads and eviction."""

import ast
import errno
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.caching import CacheImpl
from numba.core.codegen import JITCPUCodegen

from normaleq.kernels import caching, host, sources

KERNELS = Path(sources.__file__).parent
PROBE = """
import numpy as np
from normaleq.kernels import host
from normaleq.kernels.simd import LINES
from normaleq.kernels.tuning import SUMMED_ROWS

def write_constants(out):
    out[0], out[1] = SUMMED_ROWS, LINES

def run():
    kernel = host.kernel(write_constants, host.array("int64", 1, written=True))
    out = np.zeros(2, int)
    kernel(out)
    print(*out, len(kernel.stats.cache_hits))
"""


def increment(values):
    values[0] += 1


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(caching, "_dispatchers", {})
    return tmp_path


def compile_increment(dtype="float64", **options):
    return host.kernel(increment, host.array(dtype, 1, written=True), **options)


def is_loaded_from_disk(dtype="float64", **options):
    """Request the kernel as a new process would, and check its result."""
    caching._dispatchers.clear()
    kernel, values = compile_increment(dtype, **options), np.ones(1, dtype)
    kernel(values)
    assert values[0] == 2
    return bool(kernel.stats.cache_hits)


def list_entries(directory):
    return sorted(directory.rglob(f"*{caching.SUFFIX}"))


def test_an_edited_constant_of_another_module_is_compiled_in(tmp_path):
    kernels = tmp_path / "normaleq" / "kernels"
    shutil.copytree(KERNELS, kernels, ignore=shutil.ignore_patterns("__pycache__"))
    (kernels.parent / "__init__.py").touch()
    (kernels / "probe.py").write_text(PROBE)

    def run_probe():
        command = [sys.executable, "-B", "-c", "from normaleq.kernels import probe; probe.run()"]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    def append_line(name, line):
        with (kernels / name).open("a") as file:
            print(line, file=file)

    append_line("tuning.py", "SUMMED_ROWS = 8")
    assert run_probe() == ["8", "4", "0"]
    assert run_probe() == ["8", "4", "1"]
    append_line("tuning.py", "SUMMED_ROWS = 12")
    assert run_probe() == ["12", "4", "0"]
    append_line("simd.py", "LINES = 2")
    assert run_probe() == ["12", "2", "0"]


def test_the_digest_covers_every_module(tmp_path, monkeypatch):
    paths = [Path(shutil.copy(path, tmp_path)) for path in KERNELS.glob("*.py")]
    assert {"tiles", "simd", "vectors", "tuning", "host"} < {path.stem for path in paths}
    monkeypatch.setattr(sources, "__file__", str(tmp_path / "sources.py"))
    digests = {sources.compute_source_digest()}
    assert digests == {sources.DIGEST_AT_IMPORT}
    for path in paths:
        path.write_bytes(path.read_bytes() + b"\n")
        digests.add(sources.compute_source_digest())
    assert len(digests) == len(paths) + 1


def test_kernels_are_compiled_in_one_place_and_from_hashed_sources_only():
    compiling_modules, external_names = set(), set()
    for path in KERNELS.parent.rglob("*.py"):
        source = path.read_text("utf-8")
        nodes = list(ast.walk(ast.parse(source)))
        names = {getattr(node, "attr", None) or getattr(node, "id", None) for node in nodes}
        if names & {"jit", "njit", "vectorize", "guvectorize", "cfunc"}:
            compiling_modules.add(path.name)
        if "import numba" in source or "host.kernel(" in source or "@host." in source:
            assert path.parent == KERNELS
            external_names |= {
                alias.name
                for node in nodes
                if isinstance(node, ast.ImportFrom) and node.module.startswith("normaleq")
                for alias in node.names
                if not node.module.startswith("normaleq.kernels")
            }
    assert compiling_modules == {"caching.py"}
    assert external_names == {"Array"}  # a type annotation


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (JITCPUCodegen, "magic_tuple", lambda _: ("x86_64", "generic", "+another")),
        (caching, "_TUNING_VALUES", "{'LANES': 8}"),
        (numba.config, "BOUNDSCHECK", 1),
        (numba, "__version__", "99"),
    ],
)
def test_each_compilation_input_has_its_own_entry(owner, name, value, cache_directory, monkeypatch):
    assert not is_loaded_from_disk()
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, value)
        assert not is_loaded_from_disk()
    assert is_loaded_from_disk()
    assert len(list_entries(cache_directory)) == 2


def test_signatures_and_options_have_their_own_entries(cache_directory):
    variants = [{}, {"dtype": "int32"}, {"fastmath": {"contract"}}]
    assert [is_loaded_from_disk(**variant) for variant in variants] == [False] * 3
    assert [is_loaded_from_disk(**variant) for variant in variants] == [True] * 3


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:500] + bytes([content[500] ^ 1]) + content[501:],
        lambda content: bytes(len(content)),
    ],
    ids=["empty", "truncated", "flipped bit", "zeroed"],
)
def test_a_damaged_entry_is_recompiled_and_replaced(damage, cache_directory):
    compile_increment()
    (entry,) = list_entries(cache_directory)
    entry.write_bytes(damage(entry.read_bytes()))
    assert [is_loaded_from_disk(), is_loaded_from_disk()] == [False, True]


def test_sources_replaced_after_import_bypass_the_cache(cache_directory, monkeypatch):
    monkeypatch.setattr(sources, "compute_source_digest", lambda: "of an upgrade")
    assert not is_loaded_from_disk()
    assert list_entries(cache_directory) == []


def test_a_full_disk_costs_only_the_entry(cache_directory, monkeypatch):
    def fail(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fail)
    assert not is_loaded_from_disk()
    assert list_entries(cache_directory) == []


@pytest.mark.parametrize("is_writable", [False, True])
def test_eight_threads_compile_once(is_writable, cache_directory, monkeypatch):
    if not is_writable:
        monkeypatch.setattr(CacheImpl, "_locator_classes", [])
    barrier = threading.Barrier(8)

    def request_kernel(_):
        barrier.wait()
        return compile_increment()

    with ThreadPoolExecutor(8) as executor:
        (kernel,) = set(executor.map(request_kernel, range(8)))
    assert kernel.stats.cache_misses.total() == 1
    assert len(list_entries(cache_directory)) == is_writable


def test_the_least_recently_used_entry_is_evicted(cache_directory, monkeypatch):
    monkeypatch.setattr(caching, "MAX_ENTRY_COUNT", 2)
    compile_increment("float64"), compile_increment("int32")
    for entry in list_entries(cache_directory):
        os.utime(entry, (0, 0))
    assert is_loaded_from_disk("float64")
    compile_increment("int64")
    assert len(list_entries(cache_directory)) == 2
    assert is_loaded_from_disk("float64") and not is_loaded_from_disk("int32")
