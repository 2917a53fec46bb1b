"""Optimisers as people use them to predict: a tuned rate, no probe and no promise of accuracy.

Each works on the coefficients z of the centred columns A, scaled to length one, through the same
products as normaleq's own methods. The gradient is H·z − b, with H = AᵀA plus the ridge and
b = Aᵀy. Measuring the columns is the first pass over X, and gives b.
"""

import math
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from normaleq.inputs import Array, check
from normaleq.kernels import threads
from normaleq.kernels.tuning import MAX_ITER
from normaleq.linalg.krylov import Conjugate
from normaleq.linalg.probe import Lanczos
from normaleq.problem import Operator, prepare
from normaleq.study.plan.task import Answer, Fit, Task

_EPOCHS = 100  # after which a stochastic method stops, if no judge will stop it
_BATCH_ROWS, _BATCH_ENTRIES = 32, 8192  # the least in a batch, so that Python's cost is small
_FORGETTING = 3  # of the running average of iterates (Shamir and Zhang, 2013)


class Loss(NamedTuple):
    X: Any
    y: Array
    operator: Operator
    b: Array  # p × 1


Iterates = Iterator[tuple[Array, float]]  # z, and the passes so far


def _on_loss(minimise: Callable[[Loss, Task], Any]) -> Fit:
    def fit(X: Any, y: Array, task: Task) -> Any:
        def run() -> Any:
            operator, b = prepare(check(X, y, stay=True), True, task.ridge).measure()
            return minimise(Loss(X, y, operator.for_iteration(), b), task)

        with np.errstate(all="ignore"):
            return threads.with_one_blas_thread(run)

    return fit


def _coefficients(loss: Loss, z: Array) -> Array:
    return np.asarray(z.ravel() * loss.operator.inverse_scale[:, 0])


def _learner(iterates: Callable[[Loss, Any], Iterates]) -> Fit:
    def minimise(loss: Loss, task: Task) -> Answer:
        steps, coef, passes = 0, np.zeros(len(loss.b)), 1.0
        for z, passes in iterates(loss, task.setting):
            steps, coef = steps + 1, _coefficients(loss, z)
            task.watch(coef, passes)
            if passes > _EPOCHS and not task.watched:
                break
        return Answer(coef, steps, passes)

    return _on_loss(minimise)


@_on_loss
def largest_eigenvalue(loss: Loss, task: Task) -> float:
    """λmax of H, from above. Learning rates are tried as multiples of its inverse."""
    start = np.random.default_rng(0).standard_normal(loss.b.shape)
    solver, steps = Conjugate(loss.operator.hessian_times(start)), list[Any]()
    enough = 1e-20 * solver.rr
    while len(steps) < 12 and solver.rr > enough:
        steps.append(solver.step(loss.operator.hessian_times(solver.direction)))
    return 1.04 * Lanczos.of(*np.array(steps)[:, :, 0].T).ends()[1]


@_learner
def gradient_descent(loss: Loss, rate: float) -> Iterates:
    z, gradient = np.zeros_like(loss.b), -loss.b
    for passes in range(1, MAX_ITER):
        z = z - rate * gradient
        yield z, passes
        gradient = loss.operator.gradient(z).product


@_learner
def nesterov(loss: Loss, rate: float) -> Iterates:
    """Momentum in Nesterov's form (1983), which needs no λmin and does not ring as it starts."""
    z, ahead, gradient = np.zeros_like(loss.b), np.zeros_like(loss.b), -loss.b
    for step in range(1, MAX_ITER):
        z, before = ahead - rate * gradient, z
        yield z, step
        ahead = z + step / (step + 3) * (z - before)
        gradient = loss.operator.gradient(ahead).product


@_learner
def conjugate_gradients(loss: Loss, setting: None) -> Iterates:
    solver = Conjugate(loss.b)
    for passes in range(2, MAX_ITER):
        solver.step(loss.operator.hessian_times(solver.direction))
        yield solver.x, passes


@_on_loss
def lbfgs(loss: Loss, task: Task) -> Answer:
    """SciPy's L-BFGS. Its first step has length one, so the unknown is z over the length of y."""
    from scipy.optimize import minimize

    size, passes = float(loss.operator.columns.norms[-1]), 1
    b = loss.b[:, 0] / size

    def value_and_gradient(u: Array) -> tuple[float, Array]:
        nonlocal passes
        if not u.any():
            return 0.0, -b
        passes += 1
        gradient = loss.operator.gradient(size * u[:, None]).product[:, 0] / size
        return float(u @ (gradient - b)) / 2, gradient

    stop = {"ftol": 0, "gtol": task.tolerance * np.abs(b).max()}
    found = minimize(
        value_and_gradient,
        np.zeros(len(b)),
        jac=True,
        method="L-BFGS-B",
        callback=lambda u: task.watch(_coefficients(loss, size * u), passes),
        options=stop | {"maxiter": MAX_ITER, "maxfun": MAX_ITER},
    )
    return Answer(_coefficients(loss, size * found.x), found.nit, passes)


def batch_rows(X: Any) -> int:
    n = X.shape[0]
    return max(1, min(n // 8, max(_BATCH_ROWS, _BATCH_ENTRIES * n // X.size)))


def _stochastic(loss: Loss, move: Callable[[Array], Array]) -> Iterates:
    """z ← z − move(a batch's estimate of the gradient). The iterates are averaged.

    The study's rows are in random order, so a batch is a block of them, and needs no copy.
    """
    (n, p), rows, columns = loss.X.shape, batch_rows(loss.X), loss.operator.columns
    inverse, penalty = loss.operator.inverse_scale[:, 0], loss.operator.penalty[:, 0]
    mean, y = columns.mean[:p], loss.y - columns.mean[p]
    blocks = [loss.X[start : start + rows] for start in range(0, n, rows)]
    batches = [(A, A.T, y[i * rows :][:rows]) for i, A in enumerate(blocks)]
    z, average, rng, steps = np.zeros(p), np.zeros(p), np.random.default_rng(0), count(1)
    to_gradient, between_looks = inverse * len(batches), max(1, len(batches) // 16)
    for _ in range(MAX_ITER):
        for batch in rng.permutation(len(batches)).tolist():
            (A, At, targets), coef, step = batches[batch], z * inverse, next(steps)
            residual = A @ coef - (targets + mean @ coef)
            z -= move((At @ residual - mean * residual.sum()) * to_gradient + penalty * z)
            average += (z - average) * ((_FORGETTING + 1) / (step + _FORGETTING))
            if step % between_looks == 0:
                yield average, 1 + step / len(batches)


@_learner
def sgd(loss: Loss, rate: float) -> Iterates:
    return _stochastic(loss, lambda gradient: rate * gradient)


@_learner
def adam(loss: Loss, rate: float) -> Iterates:
    """Kingma and Ba (2015), with their constants. The rate is for a target of unit variance."""
    size, steps = float(loss.operator.columns.norms[-1]), count(1)
    first, second = np.zeros((2, len(loss.b)))

    def move(gradient: Array) -> Array:
        step = next(steps)
        first[:] += 0.1 * (gradient - first)
        second[:] += 0.001 * (gradient * gradient - second)
        unbiased = size * rate * math.sqrt(1 - 0.999**step) / (1 - 0.9**step)
        return np.asarray(unbiased * first / (np.sqrt(second) + 1e-8 * size))

    return _stochastic(loss, move)
