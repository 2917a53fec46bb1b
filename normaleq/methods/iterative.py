"""Gradient descent, momentum and conjugate gradients. Each yields iterates; one loop stops them.

The loss is the mean squared error over two, on centred columns of unit variance, so a learning
rate means what it does in a textbook. Its gradient is H·x − b, with H = AᵀA and b = Aᵀy.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from normaleq.errors import SolveError
from normaleq.inputs import Array
from normaleq.kernels.blas import lengths
from normaleq.kernels.tuning import ITERATIVE_TOL, MAX_ITER, RATE_MARGIN, RESTART
from normaleq.linalg.krylov import Conjugate
from normaleq.linalg.system import System
from normaleq.methods.outcome import Settings

# An iterate, and for each target a bound on the length of its gradient.
Iterates = Iterator[tuple[Array, Array]]
Iteration = Callable[[System, Settings], Iterates]


def gradient_descent(system: System, settings: Settings) -> Iterates:
    """x ← x − rate·gradient. The best fixed rate is 2/(λmax + λmin); it needs O(κ²) steps."""
    smallest, largest = system.estimate_spectrum()
    _require_hope(system, settings, descent_steps)
    rate = settings.learning_rate or 2 / (RATE_MARGIN * largest + smallest)
    b, gradient_at = system.for_descent()
    x, gradient = 0 * b, -b
    while True:
        yield x, lengths(gradient)
        x = x - rate * gradient
        gradient = gradient_at(x)


def momentum(system: System, settings: Settings) -> Iterates:
    """Polyak's heavy ball (1964): each step keeps a share of the last. It needs O(κ) steps."""
    smallest, largest = system.estimate_spectrum()
    _require_hope(system, settings, accelerated_steps)
    high, low = (RATE_MARGIN * largest) ** 0.5, smallest**0.5 / RATE_MARGIN
    rate = settings.learning_rate or 4 / (high + low) ** 2
    inertia = max(0.0, 1 - low * rate**0.5) ** 2
    b, gradient_at = system.for_descent()
    x, velocity, gradient = 0 * b, 0 * b, -b
    while True:
        yield x, lengths(gradient)
        velocity = inertia * velocity - rate * gradient
        x = x + velocity
        gradient = gradient_at(x)


def conjugate_gradients(system: System, settings: Settings) -> Iterates:
    """CG on the normal equations, which are never formed: O(κ) steps, and no learning rate.

    Its recurrence drifts from the true gradient by rounding. When that is all that is left, it
    starts again from the true gradient, for as long as that helps.
    """
    x, b, noise = np.zeros_like(system.b), system.b, system.noise
    bound, tol = lengths(b) + noise, settings.tol or ITERATIVE_TOL
    yield x, bound
    best = np.full(len(bound), np.inf)  # of the bounds that the earlier rounds ended with
    while True:
        solver, deep = Conjugate(b), RESTART * lengths(b)
        while solver.running.any():
            alpha, _ = solver.step(system.times(solver.direction), system.least_curvature)
            residual = np.sqrt(solver.rr)
            if not system.probe.done and (residual < deep).any():
                system.estimate_spectrum()  # from here on, a null space must be known
            rounding = noise + system.drift(alpha) * lengths(solver.x)
            bound = residual + rounding
            yield x + solver.x, bound
            solver.stop(residual <= rounding)
        if not (bound < best).any():
            return
        best = best if b is system.b else np.minimum(best, bound)
        x = system.in_row_space(solver.x, tol) if b is system.b else x + solver.x
        b, noise = system.true_residual(x, tol)
        bound = lengths(b) + noise
        if not b.any():
            yield x, bound


def descent_steps(condition: float, tol: float) -> float:
    """Steps that gradient descent needs in theory, at its best fixed learning rate."""
    return accelerated_steps(condition * condition, tol)


def accelerated_steps(condition: float, tol: float) -> float:
    """Steps that momentum and conjugate gradients need in theory."""
    return max(1.0, math.log(1 / tol) / math.log1p(2 / max(condition - 1, 1e-9)))


def _require_hope(
    system: System, settings: Settings, theory: Callable[[float, float], float]
) -> None:
    """Refuse at once what would only fail later, unless someone wants to watch it."""
    steps = theory(system.probe.condition, settings.tol or ITERATIVE_TOL)
    hopeless = steps > 10 * (settings.max_iter or MAX_ITER)
    if hopeless and not (settings.watch or settings.learning_rate):
        raise SolveError(system.too_hard(f"it needs about {steps:,.0f} steps to converge"))
