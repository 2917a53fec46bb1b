"""Windows, macOS and containers, simulated by taking away or faking what differs there."""

import errno
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from normaleq import container, memory
from normaleq.kernels import threads
from normaleq.study import results
from normaleq.study.timing import conditions, process
from normaleq.study.timing.isolation import Bench
from tests.helpers import NORMALEQ, ROOT, command, needs_posix
from tests.test_study import wait_for

# Each is a sitecustomize.py, so that it holds in the workers too.
WINDOWS = """
import os, signal, warnings
import filelock, psutil, subprocess  # these know their system in other ways
psutil._pslinux.signal = psutil.signal = type("", (), dict(vars(signal)))
subprocess.signal = psutil.signal
for name in "fork", "killpg", "register_at_fork", "sched_getaffinity":
    delattr(os, name)
for name in "SIGKILL", "SIGSTOP", "SIGCONT", "SIGALRM", "setitimer":
    delattr(signal, name)
warnings.filterwarnings("error", category=EncodingWarning, module="normaleq|benchmarks")
"""
MACOS = """
import threadpoolctl
threadpoolctl.ThreadpoolController._load_libraries = lambda self: None
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="simulates other systems on Linux")


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    def start(system):
        (tmp_path / "sitecustomize.py").write_text(system, "utf-8")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.chdir(tmp_path)

    return start


@on_linux
def test_a_study_without_posix_or_utf8(simulate, tmp_path, monkeypatch):
    simulate(WINDOWS)
    monkeypatch.setenv("PYTHONWARNDEFAULTENCODING", "1")
    (tmp_path / "mine.py").write_text("def fit(X, y): raise ValueError('θ → ∞')", "utf-8")
    asked = ["--solver", "mine:fit", "--solver", "qr", "--features", "10", "--out", "out"]
    done = subprocess.run(
        [*NORMALEQ, "study", "--profile", "tiny", *asked],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr
    assert {row["status"] for row in results.read(tmp_path / "out")} == {"ok", "failed"}
    assert "θ → ∞" in (tmp_path / "out" / "index.html").read_text("utf-8")


@on_linux
@pytest.mark.parametrize(("system", "spawner"), [("", "ForkServer"), (WINDOWS, "Spawner")])
def test_asv_forks_only_where_it_can(system, spawner, simulate):
    simulate(system)
    code = (
        "from asv import config, plugin_manager, runner;"
        "conf = config.Config.load();"
        "[plugin_manager.plugin_manager.import_plugin(name) for name in conf.plugins];"
        "runner.ForkServer = type('ForkServer', (runner.Spawner,), {});"
        "print(type(runner.get_spawner(None, '.', launch_method=conf.launch_method)).__name__)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT).split() == [
        spawner.encode()
    ]


def test_a_dead_worker_that_refuses_writes_as_windows_does():
    def refuse(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    worker = process.Worker(1)
    worker.process.kill()
    worker.process.stdin.close()
    worker.process.stdin = SimpleNamespace(write=refuse, close=refuse)
    with pytest.raises(process.Lost):
        worker.ask("machine", 30)
    worker.stop()


@needs_posix
def test_a_worker_is_frozen_without_process_groups(monkeypatch):
    monkeypatch.setattr(process, "_HAS_GROUPS", False)
    worker = process.Worker(1)
    worker.freeze()
    wait_for(lambda: psutil.Process(worker.process.pid).status() == psutil.STATUS_STOPPED)
    assert worker.ask("machine", 30)["threads"] == 1
    worker.stop()


@pytest.mark.parametrize("phase", [0, 0.001, 0.004, 0.012])
def test_spinning_threads_are_seen_through_a_coarse_clock(phase, monkeypatch):
    now, tick, spinning = [phase], 1 / 64, 0.2
    clock = SimpleNamespace(
        sleep=lambda seconds: now.append(now[-1] + seconds),
        process_time=lambda: min(now[-1], spinning) // tick * tick,
    )
    for name, value in {"time": clock, "_COARSE": True, "_TICK": tick}.items():
        monkeypatch.setattr(conditions, name, value)
    conditions.let_threads_settle()
    assert spinning <= now[-1] < spinning + 0.1


def test_threads_are_set_and_recorded_where_no_blas_can_be_seen(simulate, tmp_path):
    simulate(MACOS)
    (tmp_path / "mine.py").write_text(
        "import os\ndef fit(X, y): raise ValueError(os.environ['VECLIB_MAXIMUM_THREADS'])", "utf-8"
    )
    asked = "--solver", "mine:fit", "--solver", "qr", "--features", 10, "--threads", 1
    assert command("study", "--profile", "tiny", *asked, "--out", "out").returncode == 0
    rows = results.read(tmp_path / "out")
    assert {row["machine"]["threads"] for row in rows} == {1}
    assert {row["reason"] for row in rows} == {None, "ValueError: 1 (line 2 of mine.py)"}
    assert "unknown" not in json.dumps(rows[0]["machine"])


@pytest.fixture
def cgroup(tmp_path, monkeypatch):
    def write(files):
        for name, text in {"membership": "0::/pod/box\n", **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text, "utf-8")
        container._quota.cache_clear()

    monkeypatch.setattr(container, "_ROOT", tmp_path)
    monkeypatch.setattr(container, "_MEMBERSHIP", tmp_path / "membership")
    yield write
    container._quota.cache_clear()


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "max 100000\n"}, 16),
        ({"pod/box/cpu.max": "800000 100000\n", "pod/cpu.max": "250000 100000\n"}, 2),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 16),
    ],
)
def test_a_processor_quota_counts(files, cores, cgroup, monkeypatch):
    monkeypatch.setattr(container, "processors", lambda: list(range(16)))
    cgroup(files)
    assert container.cores() == cores


def test_a_quota_holds_the_passes_and_the_workers_blas(cgroup):
    cgroup({"cpu.max": "100000 100000"})
    assert threads.workers(2**30) == 1
    with Bench() as bench:
        assert bench.machine()["threads"] == 1


@pytest.mark.parametrize(
    ("active_mb", "inactive_mb", "expected_mb"),
    [(0, 0, 4), (0, 50, 54), (70, 2, 76), (36, 36, 76), (70, 10, 80)],
)
@pytest.mark.parametrize("version", [1, 2])
def test_page_cache_counts_as_free_and_shared_memory_does_not(
    version, active_mb, inactive_mb, expected_mb, cgroup
):
    active, inactive = active_mb * 10**6, inactive_mb * 10**6
    if version == 2:
        names = "pod/memory.max", "pod/memory.current", "pod/memory.stat"
        stat = f"file 76000000\nshmem 4000000\nactive_file {active}\ninactive_file {inactive}\n"
    else:
        names = (f"memory/memory.{name}" for name in ("limit_in_bytes", "usage_in_bytes", "stat"))
        stat = "total_cache 76000000\nactive_file 1\ninactive_file 1\n"
        stat += f"total_active_file {active}\ntotal_inactive_file {inactive}\n"
    cgroup(dict(zip(names, ("80000000", "76000000", stat), strict=True)))
    assert memory.available() == expected_mb * 10**6
