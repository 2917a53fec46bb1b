"""The one place that decides threads.

A BLAS threads a tall, thin product badly, so passes split the rows over Python threads and hold
the BLAS to one. There are as many threads as the BLAS would have used, and a container allows.

threadpoolctl finds the libraries, but their own functions set the limits. From version 3.8,
threadpoolctl lets only the first thread that sets OpenBLAS's limit change it again, and here the
last solve to end must restore what the first one found.
"""

import os
import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from normaleq import container
from normaleq.kernels import pool
from normaleq.kernels.tuning import (
    OWN_MATRIX_FEATURES,
    OWN_MATRIX_ROWS,
    THREAD_BYTES,
    THREAD_FLOPS,
)


class _Limit(NamedTuple):
    """The thread limit of one BLAS."""

    threads: Callable[[], int]
    read: Callable[[], int]  # the value that `write` takes to restore the limit
    write: Callable[[int], Any]
    per_thread: bool


def _limit_of(library: Any) -> _Limit:
    functions = library.dynlib
    if library.internal_api == "mkl":
        write = functions.MKL_Set_Num_Threads_Local

        def read() -> int:
            write(own := write(0))  # 0 means that the thread follows the process's limit
            return int(own)

        return _Limit(functions.MKL_Get_Max_Threads, read, write, per_thread=True)
    if library.internal_api == "openblas":
        if library.threading_layer == "openmp" and hasattr(functions, "omp_set_num_threads"):
            count = functions.omp_get_max_threads
            return _Limit(count, count, functions.omp_set_num_threads, per_thread=True)
        for prefix in "", "scipy_":
            for suffix in "", "64_", "_64":
                name = f"{prefix}openblas_{{}}_num_threads{suffix}"
                if count := getattr(functions, name.format("get"), None):
                    return _Limit(count, count, functions[name.format("set")], per_thread=False)
    count = library.get_num_threads
    return _Limit(count, count, library.set_num_threads, per_thread=False)


@cache
def _limits() -> list[_Limit]:
    from threadpoolctl import ThreadpoolController

    return list(map(_limit_of, ThreadpoolController().select(user_api="blas").lib_controllers))


class _Holds:
    """Limits that are held at one thread, until the last holder lets go.

    `take` and `drop` can each be cut short anywhere, and `drop` will still put things right.
    """

    def __init__(self, per_thread: bool) -> None:
        self.per_thread, self.lock = per_thread, threading.RLock()
        self.holders: set[object] = set()
        self.found: dict[int, int] = {}  # the value to restore, by position in `_limits()`

    def take(self, holder: object) -> None:
        with self.lock:
            self.holders.add(holder)
            for i, limit in enumerate(_limits()):
                if limit.per_thread == self.per_thread and i not in self.found:
                    self.found[i] = limit.read()
                    limit.write(1)

    def drop(self, holder: object) -> None:
        with self.lock:
            self.holders.discard(holder)
            if not self.holders:
                for i, value in self.found.items():
                    _limits()[i].write(value)
                self.found = {}


class _ThisThread(threading.local):
    allowed = 0  # threads for our passes while this thread holds the BLAS; 0 while it does not

    def __init__(self) -> None:
        self.holds = _Holds(per_thread=True)


_process, _thread = _Holds(per_thread=False), _ThisThread()


def _after_fork() -> None:
    """The child has none of the parent's other threads, so their holds end."""
    pool.forget_threads()
    _process.lock = threading.RLock()
    _process.holders.clear()
    _process.drop(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _without_a_blas() -> int:
    """Accelerate, on macOS, has no limit to read. Its users set these variables."""
    for name in "VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS":
        if (value := os.environ.get(name, "")).isdecimal() and int(value):
            return int(value)
    return container.cores()


def available() -> int:
    """How many threads a pass may use."""
    if _thread.allowed:
        return _thread.allowed
    with _process.lock:
        counts = [_process.found.get(i) or limit.threads() for i, limit in enumerate(_limits())]
    return container.within_quota(min(counts) if counts else _without_a_blas())


def held() -> int:
    """How many threads we may use while the BLAS is held to one; 0 while it is not."""
    return _thread.allowed


def _holding[T](task: Callable[[], T], allowed: int, holds: tuple[_Holds, ...]) -> T:
    """This is no context manager, because Ctrl-C can land between `with` and its `__exit__`."""
    before, holder = _thread.allowed, object()

    def let_go() -> None:
        for hold in holds:
            hold.drop(holder)
        _thread.allowed = before

    try:
        _thread.allowed = allowed
        for hold in holds:
            hold.take(holder)
        result = task()
        let_go()
    except BaseException:
        let_go()
        raise
    return result


def with_one_blas_thread[T](task: Callable[[], T]) -> T:
    """Run `task` with the BLAS held to one thread. Our own passes keep as many as it had."""
    return task() if _thread.allowed else _holding(task, available(), (_process, _thread.holds))


def alone[T](task: Callable[[], T]) -> T:
    """Use the calling thread only: for a task whose scheduler already fills the cores."""
    return _holding(task, 1, (_process, _thread.holds))


def workers(size: int) -> int:
    """How many threads should share a pass over `size` bytes."""
    return 1 if size < 2 * THREAD_BYTES else min(available(), size // THREAD_BYTES)


def splits_rows(n: int, p: int) -> bool:
    """Whether each thread factors its own rows. If not, the BLAS's threads share one matrix."""
    return p <= OWN_MATRIX_FEATURES or n >= OWN_MATRIX_ROWS * p * available()


def solving[T](task: Callable[[], T], n: int, p: int, k: int) -> T:
    """Run a whole solve of n rows, p features and k targets.

    Overflow and NaN are found by their results, not by warnings. And where our threads split the
    rows, the BLAS's stay asleep between passes: once woken they spin for 0.1 s, and take a core.
    """
    with np.errstate(all="ignore"):
        if n * p * (p + k) > THREAD_FLOPS and splits_rows(n, p):
            return with_one_blas_thread(task)
        return task()


def over_rows[T](task: Callable[[int, int], T], rows: int, parts: int) -> list[T]:
    """`task(start, stop)` on equal shares of the rows. The split is fixed, so sums repeat."""
    parts = min(parts, rows)
    if parts <= 1:
        return [task(0, rows)]
    edges = [rows * part // parts for part in range(parts + 1)]

    def share(part: int) -> T:
        with np.errstate(all="ignore"):  # each thread has its own error state
            return _holding(partial(task, edges[part], edges[part + 1]), 1, (_thread.holds,))

    return with_one_blas_thread(partial(pool.run_parts, share, parts))
