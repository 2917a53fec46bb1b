"""A solve uses the threads that it may, and leaves their settings as it found them."""

import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask.array as da
import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

from normaleq import container, solve
from normaleq.kernels import blas, threads
from tests.helpers import draw, error

BLAS = ThreadpoolController().select(user_api="blas")


def counts():
    return [library["num_threads"] for library in BLAS.info()]


@pytest.fixture(autouse=True)
def two_threads_before_and_after(monkeypatch):
    monkeypatch.setattr(container, "_quota", lambda: 64)
    with BLAS.limit(limits=2):
        if set(before := counts()) != {2}:
            pytest.skip("needs a BLAS that can have two threads")
        yield
        assert counts() == before


def test_calls_from_several_threads():
    problems = [draw(seed, 3000 * seed, 400 // seed, condition=10**seed) for seed in range(1, 7)]
    alone = [solve(*problem).coef for problem in problems]
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda problem: solve(*problem).coef, problems * 2))
    for coef, expected, (X, _) in zip(together, alone * 2, problems * 2, strict=True):
        assert error(coef, expected, X) < 1e-11


def test_dask_tasks():
    X, y = draw(0, 40_000, 30)
    for _ in range(3):
        assert (
            error(solve(da.from_array(X, chunks=(2500, 30)), y).coef, solve(X, y).coef, X) < 1e-13
        )


def test_every_thread_of_a_pass_has_one_blas_thread():
    assert {n for share in threads.over_rows(lambda *_: counts(), 4, 4) for n in share} == {1}


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
@pytest.mark.parametrize(("work", "times"), [("a solve", 600), ("waking a thread", 10_000)])
def test_ctrl_c_at_any_moment(work, times):
    X, y = draw(1, 20_000, 20)
    job = partial(solve, X, y) if work == "a solve" else partial(threads.over_rows, max, 2, 2)
    job()
    start = time.perf_counter()
    job()
    seconds, before, rng, stopped = time.perf_counter() - start, counts(), random.Random(0), 0
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(times):
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-6, 2 * seconds))
                for _ in range(1000):  # Python drops an interrupt that lands in a finaliser
                    job()
            except KeyboardInterrupt:
                stopped += 1
            assert counts() == before
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
    assert stopped > 0.98 * times and threads.available() == 2


def threads_that_call(name, job, monkeypatch):
    """The most threads at work in `blas.name`: ours, or else the BLAS's own."""

    def spy(*args):
        callers.add(threading.get_ident())
        most.append(max(counts()))
        return real(*args)

    callers, most, real = set(), [], getattr(blas, name)
    monkeypatch.setattr(blas, name, spy)
    job()
    return max(len(callers), most[0])


@pytest.mark.parametrize("rows", [7700, 7999, 8000, 8001, 8030, 8100])
def test_qr_uses_both_threads_around_twenty_rows_per_feature(rows, monkeypatch):
    X = np.random.default_rng(0).standard_normal((rows, 400))
    assert threads_that_call("householder", lambda: solve(X, X[:, 0], "qr"), monkeypatch) >= 2


def test_passes_use_the_cores_where_no_blas_can_be_seen(monkeypatch):
    monkeypatch.setattr(threads, "_limits", list)
    monkeypatch.delenv("VECLIB_MAXIMUM_THREADS", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(container, "processors", lambda: [0, 1, 2])
    assert threads.workers(2**30) == 3
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", "2")
    assert threads.workers(2**30) == 2
    X, y = draw(2, 30_000, 40)
    monkeypatch.setitem(globals(), "counts", lambda: [1])
    assert threads_that_call("householder", lambda: solve(X, y, "qr"), monkeypatch) == 2
    monkeypatch.undo()
