"""The one ladder from X to a trusted factor and its answer. Everything that fits climbs it.

    1. Cholesky of a Gram matrix in int16, float16 or float32, if only the answer is wanted
    2. Cholesky of a float64 Gram matrix: pivoted if columns are collinear, and corrected against
       X if the factor must be more accurate than it is
    3. QR of a sketch, as a preconditioner, if only the answer is wanted
    4. Householder QR, which always answers

A rung that cannot vouch for its answer raises SolveError, and the next starts again from X.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas as wrapped

from normaleq.errors import SolveError
from normaleq.inputs import Array
from normaleq.kernels import threads
from normaleq.kernels.tuning import (
    GRAM_GROWTH,
    NARROW_ROUNDOFF,
    PATH_ACCURACY,
    REFINED_RIDGE_CONDITION,
    ROUNDOFF,
    SLOWEST_RATE,
    TARGET,
    WIDE_RIDGE_FEATURES,
)
from normaleq.linalg import factorise, plan, refine, sketch
from normaleq.linalg.factor import Factor, Solver
from normaleq.linalg.refine import Refined
from normaleq.linalg.routes import Route, first_to_answer
from normaleq.problem import Operator, Problem


@dataclass(frozen=True)
class Needs:
    """What the caller wants of the ladder."""

    tol: float = TARGET  # the relative error of the answer
    factor: float | None = None  # that of RᵀR in any direction, if the factor is wanted too
    extra_precision: bool = True  # whether the answer should be better than QR's, where it can


class Fit(NamedTuple):
    method: str
    reason: str
    operator: Operator
    factor: Factor
    answer: Refined
    C: Array | None = None  # QᵀY, where Q was applied to Y

    def rotated_targets(self) -> Array:
        """C, where the scaled answer solves R·z = C."""
        if self.C is not None:
            return self.C
        columns, factor = self.operator.columns, self.factor
        Z, dependence = self.answer.coef * columns.scale, factor.dependence
        if columns.ridge and factor.null_space is not None:
            dependence = factor.null_space.dependence
        if dependence is not None:
            Z[dependence.basic] += dependence.mix @ Z[dependence.free]
        Z = factor.gather(Z)
        return np.asarray(wrapped.dtrmm(1.0, self.factor.R, Z))


def gram_error(operator: Operator, factor: Solver, Z: Array) -> float:
    """A cautious estimate of the error of Z, solved from a float64 Gram matrix alone."""
    targets = operator.columns.norms[len(Z) :]
    size = factor.largest**2 + refine.noise_to_signal(targets, Z) / GRAM_GROWTH
    return operator.storage.gram_roundoff * size / factor.smallest**2


def _trusted(operator: Operator, factor: Factor, moved: float = 0.0) -> Factor:
    """The factor, if refinement with it is sure to converge."""
    if not factorise.squaring_error(factor) <= SLOWEST_RATE[factor.R.dtype.name]:
        most = np.finfo(factor.R.dtype).eps ** -0.5
        raise SolveError(f"the condition is at least {min(factor.condition, most):.0e}")
    factorise.confirm_weakest(operator, factor, moved)
    return factor


def _exact_goal(problem: Problem, needs: Needs, after_one_step: float) -> float:
    """A small problem is refined to its last bit. For a large one, one step beats QR by enough."""
    return ROUNDOFF / 1024 if problem.small else max(needs.tol / 4, after_one_step)


def _rate(problem: Problem, factor: Factor, moved: float = 0.0) -> float:
    """Rounding varied values moves the columns in random directions, which are mostly harmless."""
    share = 1 if problem.storage.repeats else min(1, 3 * (problem.p / problem.n) ** 0.5)
    return factorise.squaring_error(factor) + share * moved / factor.smallest


def refined_cholesky(
    problem: Problem, operator: Operator, factor: Solver, Z: Array, needs: Needs, rate: float
) -> Refined:
    """An answer from a Gram matrix, refined by steps that each leave `rate` of its error."""
    if problem.small:
        answer, targets = refine.unrefined(operator, Z), operator.columns.norms[problem.p :]
        floor = ROUNDOFF * refine.least_squares_condition(factor, targets, Z)
    else:
        answer, floor = refine.in_float64(operator, factor, Z, rate, needs.tol)
        if floor <= needs.tol or not needs.extra_precision:
            return answer
    goal = _exact_goal(problem, needs, rate * floor)
    answer, converged = refine.in_extra_precision(operator, factor, answer, rate, goal, floor)
    if not converged:
        raise SolveError("refinement did not converge")
    return answer


def _narrow_cholesky(problem: Problem, needs: Needs) -> Fit:
    """No fact from the narrow pass decides the answer. Its lengths only scale the equations,
    refinement corrects its means, and X must confirm its constants.
    """
    precision = problem.storage.narrow_precision
    moved = NARROW_ROUNDOFF[name := np.dtype(precision).name]
    operator, G, B = problem.gram(precision)
    columns = operator.columns
    if columns.constants and operator.storage.varies(np.flatnonzero(columns.constant)):
        raise SolveError(f"a column varies too little for {name}")
    factor, most = factorise.cholesky_factor(G), plan.steps_instead_of_float64(problem)
    if most and not factorise.squaring_error(factor) <= SLOWEST_RATE["float32"]:
        # Too rough for plain refinement, it can still precondition conjugate gradients. That needs
        # the true means: with rough ones, a null direction is not null.
        (operator, B), factor = problem.measure(), factor._replace(R=factor.R.astype(np.float64))
        sketch.require_full_rank(operator, factor, most)
        answer = sketch.refined(operator, factor, factor.solve(B), needs.tol, True, most)
    else:
        factor = _trusted(operator, factor, moved)
        rate = _rate(problem, factor, moved)
        answer = refined_cholesky(problem, operator, factor, factor.solve(B), needs, rate)
    reason = f"well-conditioned enough for a Gram matrix in {name}; {answer.how}"
    return Fit("cholesky", reason, operator, factor, answer)


def _gram_factor(
    problem: Problem, operator: Operator, G: Array, tol: float
) -> tuple[Operator, Factor]:
    try:
        factor = _trusted(operator, factorise.cholesky_factor(G.copy(order="F")))
    except SolveError:
        if problem.small:  # QR is as quick
            raise
        return factorise.collinear_factor(operator, G)
    if problem.ridge and factor.condition > max(
        REFINED_RIDGE_CONDITION, (tol / ROUNDOFF / 16) ** 0.5
    ):
        with suppress(SolveError):  # with no clean null space, nothing beats the plain factor
            return factorise.collinear_factor(operator, G)
    return operator, factor


def _cholesky(problem: Problem, needs: Needs) -> Fit:
    problem.storage.require(24 * problem.p**2, f"The Gram matrix of {problem.p:,} features")
    operator, G, B = problem.gram()
    G = np.asarray(G) if needs.factor else G  # whoever wants the factor works on the host
    operator, factor = _gram_factor(problem, operator, G, needs.tol)
    Z, reason = factor.solve(B), "the Gram matrix keeps enough digits"
    if factor.null_space is not None:
        reason += ", and X confirmed which columns are collinear"
    if needs.factor and factorise.squaring_error(factor, GRAM_GROWTH) > needs.factor:
        factor = factorise.corrected_factor(operator, factor, needs.factor)
        reason += "; its factor was corrected against X"
    elif (
        not (factor.dependence or (problem.small and needs.extra_precision))
        and gram_error(operator, factor, Z) <= needs.tol
    ):
        reason = "well-conditioned enough for one float64 pass over X"
        return Fit("cholesky", reason, operator, factor, refine.unrefined(operator, Z))
    answer = refined_cholesky(problem, operator, factor, Z, needs, _rate(problem, factor))
    return Fit("cholesky", f"{reason}; {answer.how}", operator, factor, answer)


def refined_householder(
    problem: Problem, operator: Operator, factor: Solver, Z: Array, needs: Needs
) -> Refined:
    """Refining a QR solution in float64 gains nothing, so it goes straight to extra precision."""
    storage = operator.storage
    answer, targets = refine.unrefined(operator, Z), operator.columns.norms[problem.p :]
    floor = ROUNDOFF * refine.least_squares_condition(factor, targets, Z)
    growth = max(1, storage.longest_sum / 8) if storage.repeats else 1
    if needs.extra_precision and (problem.small or growth * floor > needs.tol):
        rate = 2 * ROUNDOFF * factor.condition
        goal = _exact_goal(problem, needs, rate * floor)
        answer, _ = refine.in_extra_precision(operator, factor, answer, rate, goal, floor)
    return answer


def _householder(problem: Problem, needs: Needs) -> Fit:
    operator, factor, C = factorise.householder_system(problem)
    answer = refined_householder(problem, operator, factor, factor.back_substitute(C), needs)
    return Fit("qr", f"Householder QR, {answer.how}", operator, factor, answer, C)


def _sketch(problem: Problem, needs: Needs) -> Fit:
    operator, factor, answer = sketch.solve(problem, needs.tol, needs.extra_precision)
    reason = f"tall and ill-conditioned, so a sketch costs less than QR; {answer.how}"
    return Fit("sketch", reason, operator, factor, answer)


def rungs(problem: Problem, needs: Needs) -> Iterator[Route[Fit]]:
    """The rungs that are worth trying for this problem, lowest first."""
    n, p = problem.n, problem.p
    square = not problem.wide or (problem.ridge and p <= max(WIDE_RIDGE_FEATURES, 2 * n))
    if square and not (problem.small and 0 < (needs.factor or 0) < PATH_ACCURACY):
        least = plan.pilot_condition(problem)
        if not needs.factor and plan.narrow_is_worth_trying(problem, needs.tol, least):
            name = np.dtype(problem.storage.narrow_precision).name
            run = partial(_narrow_cholesky, problem, needs)
            if name == "int16":  # it needs none of the BLAS's threads, which would spin beside ours
                run = partial(threads.with_one_blas_thread, run)
            yield Route(f"{name} Cholesky", run)
        if plan.gram_is_worth_trying(least):
            yield Route("Cholesky", partial(_cholesky, problem, needs))
        if not needs.factor and plan.sketch_is_worth_trying(problem):
            yield Route("the sketch", partial(_sketch, problem, needs))
    yield Route("QR", partial(_householder, problem, needs))


def climb(problem: Problem, needs: Needs) -> Fit:
    fit, note = first_to_answer(rungs(problem, needs))
    return fit._replace(reason=fit.reason + note) if note else fit
