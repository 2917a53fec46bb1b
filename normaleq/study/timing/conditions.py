"""The state of the machine around a solve: idle threads, resident memory and other processes."""

import contextlib
import ctypes
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from normaleq import container, devices, memory
from normaleq.study.cells import Row

_STATUS = Path("/proc/self/status")
# Seconds. Windows counts processor time only in ticks, and other systems count idle time so.
_COARSE = sys.platform == "win32"
_TICK = 1 / 64 if _COARSE else 0.01


def let_threads_settle() -> None:
    """A BLAS's threads spin for a while after a call, and would slow the next solver."""
    pause = 2.5 * _TICK if _COARSE else 0.01  # a spinning thread must show within it
    for _ in range(round(0.6 / pause)):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < 0.2 * pause:
            return


def warm_memory(size: float) -> None:
    """Touch and free what the solve will use. A virtual machine's host backs pages lazily, and
    would otherwise charge its delay, at random, to whichever solver asks for most memory.
    """
    if size > 2**22:
        with contextlib.suppress(MemoryError):
            np.empty(int(min(size, memory.available() * 0.8)), np.uint8)[::4096] = 1


def _kernel_figure(name: str) -> int:
    return 1024 * int(_STATUS.read_text("utf-8").split(f"{name}:")[1].split()[0])


@contextlib.contextmanager
def peak_memory(into: Row) -> Iterator[None]:
    """Peak resident memory above the present, so that LAPACK's workspace counts too."""
    with contextlib.suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)  # freed pages that are still resident would hide use
    try:
        Path("/proc/self/clear_refs").write_bytes(b"5")
    except OSError:
        pass
    else:
        before = _kernel_figure("VmRSS")
        yield
        into["peak_bytes"] = max(0, _kernel_figure("VmHWM") - before)
        return
    process, done = psutil.Process(), threading.Event()
    seen = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.01):
            seen.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
    into["peak_bytes"] = max(*seen, process.memory_info().rss) - seen[0]


@contextlib.contextmanager
def on_a_gpu(X: Any, into: Row) -> Iterator[None]:
    """If X is on one: start when it is idle, and count its memory in place of the host's."""
    if not devices.holds(X) or (device := devices.of(X)).is_host:
        yield
        return
    cuda = sys.modules["torch"].cuda
    device.wait()
    cuda.reset_peak_memory_stats(device.place)
    before = cuda.memory_allocated(device.place)
    yield
    into["peak_bytes"] = cuda.max_memory_allocated(device.place) - before


def processor_seconds(process: psutil.Process) -> float:
    """Of a process and of every process that it has started."""
    seconds = 0.0
    with contextlib.suppress(psutil.Error):
        for one in process, *process.children(recursive=True):
            seconds += sum(one.cpu_times()[:4])
    return seconds


@contextlib.contextmanager
def noise(into: Row, threads: int, own: Callable[[], float] = time.process_time) -> Iterator[None]:
    """Noisy if other processes took over a quarter of a core that the solve could have used."""
    cores = container.processors()

    def clocks() -> tuple[float, float]:
        each = psutil.cpu_times(percpu=True)
        idle = sum(each[i].idle + getattr(each[i], "iowait", 0) for i in cores if i < len(each))
        return time.perf_counter(), idle + own()

    before = clocks()
    try:
        yield
    finally:
        wall, accounted = (now - then for now, then in zip(clocks(), before, strict=True))
        spare, ticks = max(0, len(cores) - threads) + 0.25, _TICK * (len(cores) ** 0.5 + 0.5)
        into["noisy"] = wall * len(cores) - accounted > wall * spare + ticks
