"""The default: try the cheapest route that could be right, and let it check its own answer.

Conjugate gradients comes first where a few passes cost less than XᵀX, and X·Xᵀ where there are
more features than rows. Then comes the ladder of factorisations, whose top rung always answers.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from normaleq import memory
from normaleq.errors import SolveError
from normaleq.inputs import Array, Data
from normaleq.kernels import blas
from normaleq.kernels.tuning import (
    CG_FEATURES,
    CG_WORTH_TRYING,
    COLLINEAR_COST,
    COPIED_ROWS,
    MAX_ITER,
    TARGET,
)
from normaleq.linalg import ladder, plan
from normaleq.linalg.routes import Route, first_to_answer
from normaleq.methods import iterative, wide
from normaleq.methods.minimise import minimise
from normaleq.methods.outcome import Outcome, Settings, finish, from_fit
from normaleq.problem import Problem, prepare
from normaleq.solution import Solution


def _cg(problem: Problem, settings: Settings, steps: int, why: str, **how: Any) -> Route[Outcome]:
    limit = min(steps, settings.max_iter or steps)
    settings = settings._replace(tol=settings.tol or TARGET, max_iter=limit, scale=True)

    def run() -> Outcome:
        outcome = minimise("cg", iterative.conjugate_gradients, problem, settings, **how)
        return outcome._replace(reason=why)

    return Route("CG", run)


def _look_uncorrelated(rows: Array) -> bool:
    """Whether a sample of rows suggests that the columns are nearly uncorrelated.

    The mean square of the products of distinct standardised rows, over p, estimates one plus the
    sum of a column's squared correlations with the others.
    """
    rows -= rows.mean(axis=0)
    rows /= rows.std(axis=0) + 1e-300
    products = np.zeros((len(rows),) * 2, order="F")
    blas.add_gram(products, rows.T)
    return bool(products[np.triu_indices(len(rows), 1)].var() / rows.shape[1] < 1.3)


def _cg_by_sample(problem: Problem, settings: Settings) -> Iterator[Route[Outcome]]:
    """CG for as many steps as uncorrelated columns need, if they look so and that is cheap."""
    n, p, k, storage = problem.n, problem.p, problem.k, problem.storage
    if p < CG_FEATURES or n <= p or k > 2:
        return
    condition = (n**0.5 + p**0.5) / (n**0.5 - p**0.5)  # by Marchenko and Pastur
    steps = iterative.accelerated_steps(condition, (settings.tol or TARGET) / 4)
    single = n < COPIED_ROWS * p
    cost = 3 + k * (5 + 0.7 * steps if single else (1.25 if storage.by_rows else 1.7) * steps)
    if cost < plan.cheapest_gram(problem, settings.tol or TARGET) and _look_uncorrelated(
        storage.sample(64)
    ):
        why = "the columns are nearly uncorrelated, so a few passes cost less than XᵀX"
        yield _cg(problem, settings, int(1.5 * steps) + 8, why, on_trial=True, single=single)


def blind_steps(problem: Problem) -> int:
    """How many steps CG gets where no sample of rows can say how many it needs.

    It gets as long as the Gram route would take, so neither choice can cost more than double.
    """
    if problem.storage.sample_tells:
        return 0
    if not memory.fits(24 * problem.p**2):
        return MAX_ITER
    steps = problem.storage.costs.gram() / problem.k
    return min(int(steps), MAX_ITER) if steps > CG_WORTH_TRYING else 0


def _routes(problem: Problem, settings: Settings) -> Iterator[Route[Outcome]]:
    if steps := blind_steps(problem):
        why = "X is sparse, and a product with it costs far less than factoring XᵀX"
        longer = 1 if settings.max_iter else max(1, min(COLLINEAR_COST, MAX_ITER // steps))
        how = {"best_effort": steps == MAX_ITER, "longer_if_collinear": longer}
        yield _cg(problem, settings, steps, why, **how)
    elif problem.storage.sample_tells:
        yield from _cg_by_sample(problem, settings)
    if problem.wide and not problem.small:
        yield from wide.routes(problem, settings)
    for name, rung in ladder.rungs(problem, ladder.Needs(settings.tol or TARGET)):
        yield Route(name, lambda rung=rung: from_fit(rung()))  # type: ignore[misc]
    if steps < MAX_ITER:
        why = "no factorisation fits in memory"
        yield _cg(problem, settings, MAX_ITER, why, best_effort=True)


def auto(problem: Problem, settings: Settings) -> Outcome:
    try:
        outcome, note = first_to_answer(_routes(problem, settings))
    except SolveError as error:
        raise type(error)(f"auto: {error}") from None
    return outcome._replace(reason=outcome.reason + note) if note else outcome


def by_default(data: Data, intercept: bool, ridge: float, tol: float | None = None) -> Solution:
    """`solve` with the default method, for input that has been checked."""
    problem = prepare(data, intercept, ridge)
    return problem.solving(
        lambda: finish(auto(problem, Settings(tol)), data.names, data.one_target)
    )
