"""What can be learnt of the user's own X in a fraction of a solve: its spectrum and its rank, the
time of a product with it, and how fast conjugate gradients gains on it.
"""

import math
import time
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from normaleq.errors import SolveError
from normaleq.inputs import Array
from normaleq.kernels.blas import lengths
from normaleq.kernels.tuning import MAX_ITER, ROUNDOFF
from normaleq.linalg.krylov import Conjugate
from normaleq.linalg.spectrum import random_vectors
from normaleq.linalg.system import Passes, System
from normaleq.methods import iterative
from normaleq.methods.auto import by_default
from normaleq.methods.minimise import first_scale
from normaleq.problem import Operator, Problem, prepare
from normaleq.study.cells import MARGIN

_FEWEST_STEPS, _MOST_STEPS = 6, 1000
_STILL_GROWING = 1.4  # times κ's estimate at half the steps; one that is far from done doubles
_MOST_HELD_OUT = 2000


@dataclass(frozen=True)
class Trial:
    steps: int  # that were run
    step_seconds: float
    needed: float  # steps in all: counted if it `finished`, and otherwise extrapolated
    finished: bool
    condition: float = 1.0  # from below
    settled: bool = False  # whether that estimate had stopped growing
    singular: bool | None = None


def has_copies(operator: Operator, product: Array) -> bool:
    """Columns that are multiples of each other have equal entries in any product with AᵀA."""
    values = np.sort(np.abs(product[~operator.columns.constant, 0]))
    return bool((np.diff(values) <= 64 * ROUNDOFF * values.max(initial=0)).any())


def _extrapolated(gaps: list[float]) -> float:
    """The steps in all, if the logarithm of the error goes on falling as in the last half."""
    half, best = len(gaps) // 2, np.minimum.accumulate(gaps)
    rate = (best[half] - best[-1]) / max(1, len(gaps) - 1 - half)
    return len(gaps) + max(best[-1], 0) / rate if rate > 0 else math.inf


def for_coefficients(
    problem: Problem, operator: Operator, B: Array, accuracy: float, seconds: float
) -> Trial:
    """Run CG on the first target, with its probe, for about so many seconds."""
    operator = operator.for_targets(np.arange(1)).for_iteration()
    passes, scale = Passes(), first_scale(problem, operator.columns, True)
    system = System(operator, operator, B[:, :1], scale, MAX_ITER, passes)
    solver, probe = Conjugate(system.b), system.probe
    gaps, conditions, times, finished = list[float](), list[float](), list[float](), False
    with suppress(SolveError):  # the probe found a direction too weak to follow
        while not finished and len(gaps) < _MOST_STEPS:
            began = time.perf_counter()
            solver.step(system.times(solver.direction), system.least_curvature)
            times.append(time.perf_counter() - began)
            if not probe.done and len(gaps) < 50:
                probe.update_spectrum()
            conditions.append(probe.condition)
            with np.errstate(all="ignore"):
                gap = np.log(np.sqrt(solver.rr) / system.allowed_gradient(solver.x, accuracy))
            gaps.append(float(np.nan_to_num(gap[0], nan=0, posinf=700, neginf=0)))
            solver.stop(np.sqrt(solver.rr) <= system.noise)
            finished = probe.done and (gaps[-1] <= 0 or not solver.running.any())
            if len(times) >= _FEWEST_STEPS and len(times) * np.median(times) > seconds:
                break
    if not probe.done:
        probe.update_spectrum()
    condition, singular = probe.condition, probe.null is not None if probe.done else None
    if not (singular or probe.done) and has_copies(operator, _any_product(operator)):
        singular = True
    settled = probe.done or condition <= _STILL_GROWING * conditions[len(conditions) // 2]
    needed = len(gaps) if finished else max(_extrapolated(gaps[1:] or gaps), 1.5 * len(gaps))
    step = float(np.median(times))
    return Trial(len(gaps), step, needed, finished, max(condition, 1.0), settled, singular)


def _any_product(operator: Operator) -> Array:
    columns = operator.columns
    return operator.normal(random_vectors(columns.p, 1, columns.norms)).product


def for_prediction(problem: Problem, seconds: float, factored: bool) -> Trial:
    """Run CG without some rows for about so many seconds, and watch its error on those.

    That error can pause for many steps. Where X is small enough to be `factored`, the exact fit's
    error tells a pause from the end.
    """
    data, rows = problem.data, len(problem.data.Y)
    weights = np.ones(rows) if data.weights is None else data.weights.copy()
    held = np.random.default_rng(0).permutation(np.flatnonzero(weights))
    held = np.sort(held[: max(1, min(problem.n // 5, _MOST_HELD_OUT))])
    X, y, importance = data.X[held].astype(float), data.Y[held, 0], weights[held]
    weights[held] = 0
    rest = replace(data, Y=data.Y[:, :1], weights=weights)
    ridge, least = problem.ridge / problem.weight_unit, math.inf

    def error_of(coef: Array, level: Any) -> float:
        return float(importance @ (X @ coef.ravel() + level - y) ** 2)

    if factored:
        with suppress(SolveError), warnings.catch_warnings(action="ignore"):
            exact = by_default(rest, problem.intercept, ridge, 1e-3)
            rounding = 1e-12 * float(importance @ (y - y.mean()) ** 2)  # where y has no noise
            least = error_of(exact.coef, exact.intercept) + rounding
    operator, b = prepare(rest, problem.intercept, ridge).measure()
    operator, solver, errors, times = operator.for_iteration(), Conjugate(b), [], list[float]()
    columns, flat = operator.columns, False
    while not flat and len(times) < _MOST_STEPS:
        began, direction = time.perf_counter(), solver.direction
        solver.step(operator.hessian_times(direction))
        times.append(time.perf_counter() - began)
        coef = solver.x * operator.inverse_scale
        errors.append(error_of(*columns.in_user_units(coef, columns.intercept(coef))))
        least = min(least, errors[-1])
        earlier = min(errors[: len(errors) // 2] or [math.inf])
        flat = len(times) >= _FEWEST_STEPS and earlier <= (1 + MARGIN / 2) * least
        flat = flat or lengths(solver.r)[0] <= 1e-12 * lengths(b)[0]
        if len(times) >= _FEWEST_STEPS and len(times) * np.median(times) > seconds:
            break
    first = 1 + int(np.argmax(np.array(errors) <= max((1 + MARGIN) * least, min(errors))))
    # Where it is still gaining, what it will gain is taken to halve as the steps double.
    gain = earlier / (least or 1) - 1
    needed = first if flat else max(first, len(times) * min(gain / MARGIN, 100))
    return Trial(len(times), float(np.median(times)), needed, flat)


def condition_for(steps: float, accuracy: float) -> float:
    """The κ at which CG would take so many steps in theory."""
    return max(1.0, steps / iterative.accelerated_steps(1e4, accuracy) * 1e4)
