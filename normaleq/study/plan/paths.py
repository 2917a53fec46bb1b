"""The goal `path`: accurate coefficients for each of twenty penalties, as a search for one needs.

The direct side decomposes X once. The iterative side takes every penalty in the same pass over X,
estimates the spectrum once, and drops each penalty as soon as it has converged.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from normaleq.errors import SolveError
from normaleq.inputs import Array, check
from normaleq.kernels import threads
from normaleq.kernels.blas import lengths
from normaleq.kernels.tuning import MAX_ITER, RATE_MARGIN
from normaleq.linalg.krylov import Conjugate
from normaleq.linalg.system import Passes, System
from normaleq.models.ridge.search import Search, search
from normaleq.problem import prepare
from normaleq.study.plan.task import Answer, Fit, Task

MULTIPLES = np.logspace(-4, 1, 20)  # of the mean eigenvalue of XᵀX


def decomposed(X: Any, y: Array, task: Task) -> Array:
    def job(found: Search) -> Array:
        return np.hstack([coef for coef, _ in found.estimates(task.ridge)])

    return search(check(X, y, stay=True), True, task.ridge, job, False)


class _Systems:
    """(H + extra)·z = b, for the H of the least penalty and a column of `extra` for each."""

    def __init__(self, X: Any, y: Array, task: Task) -> None:
        least = float(task.ridge.min())
        operator, b = prepare(check(X, y, stay=True), True, least).measure()
        operator = operator.for_iteration()
        self.system = System(operator, operator, b, None, MAX_ITER, Passes())
        self.b, self.inverse = np.repeat(b, len(task.ridge), axis=1), operator.inverse_scale
        self.extra, self.tolerance = self.inverse**2 * (task.ridge - least), task.tolerance
        smallest, largest = self.system.estimate_spectrum()
        lift = self.extra[~operator.columns.constant].min(axis=0)
        self.smallest, self.largest = smallest + lift, largest + self.extra.max(axis=0)
        self.floor = self.system.probe.floor + lift

    def times(self, Z: Array, running: Array) -> Array:
        product = np.zeros_like(Z)
        product[:, running] = self.system.times(Z[:, running])
        return np.asarray(product + self.extra * Z)

    def unfinished(self, Z: Array, gradient: Array) -> Array:
        return np.asarray(lengths(gradient) > self.tolerance * self.floor * lengths(Z))


def _entrant(iterate: Callable[[_Systems], tuple[Array, int]]) -> Fit:
    def fit(X: Any, y: Array, task: Task) -> Answer:
        def run() -> Answer:
            Z, steps = iterate(systems := _Systems(X, y, task))
            return Answer(Z * systems.inverse, steps)

        with np.errstate(all="ignore"):
            return threads.with_one_blas_thread(run)

    return fit


@_entrant
def gradient_descent(systems: _Systems) -> tuple[Array, int]:
    rates = 2 / (RATE_MARGIN * systems.largest + systems.smallest)
    Z, gradient, running = np.zeros_like(systems.b), -systems.b, np.ones(len(rates), bool)
    for step in range(1, MAX_ITER):
        Z -= rates * running * gradient
        gradient = systems.times(Z, running) - systems.b
        if not (running := running & systems.unfinished(Z, gradient)).any():
            return Z, step
    raise SolveError(f"it did not converge in {MAX_ITER:,} steps")


@_entrant
def conjugate_gradients(systems: _Systems) -> tuple[Array, int]:
    solver = Conjugate(systems.b)
    for step in range(1, MAX_ITER):
        solver.step(systems.times(solver.direction, solver.running))
        solver.stop(~systems.unfinished(solver.x, solver.r))
        if not solver.running.any():
            return solver.x, step
    raise SolveError(f"it did not converge in {MAX_ITER:,} steps")
