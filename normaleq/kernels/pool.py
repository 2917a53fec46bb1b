"""Threads that share a pass, and that Ctrl-C cannot leave waiting for each other.

`concurrent.futures` takes its locks in Python code, so an interrupt can land while one is held,
and the solve then hangs. The queues and locks here are taken and released in C.
"""

import os
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

_jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
_threads: list[threading.Thread] = []


def _serve() -> None:
    while True:
        _jobs.get()()


def forget_threads() -> None:
    """For the child of a fork, which has none of them."""
    global _jobs
    _jobs = SimpleQueue()
    _threads.clear()


def run_parts[T](task: Callable[[int], T], parts: int) -> list[T]:
    """`task(0)` on the calling thread, and each later part on another."""
    while len(_threads) < parts - 1 and len(_threads) < (os.cpu_count() or 1):
        thread = threading.Thread(target=_serve, name="normaleq", daemon=True)
        thread.start()
        _threads.append(thread)
    results: dict[int, T] = {}
    ends: SimpleQueue[BaseException | None] = SimpleQueue()
    running, given_up = [threading.Lock() for _ in range(parts)], False

    def run(part: int) -> None:
        with running[part]:
            try:
                if not given_up:
                    results[part] = task(part)
                ends.put(None)
            except BaseException as error:
                ends.put(error)

    try:
        for part in range(1, parts):
            _jobs.put(partial(run, part))
        results[0] = task(0)
        for _ in range(1, parts):
            if error := ends.get():
                raise error
    except BaseException:
        given_up = True
        for lock in running:  # a part may be writing to a buffer that the next solve will use
            with lock:
                pass
        raise
    return [results[part] for part in range(parts)]
