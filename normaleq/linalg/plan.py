"""Which rungs of the ladder are worth their cost. A wrong guess here costs only time."""

import math

import numpy as np
from scipy.linalg import lapack

from normaleq.kernels import blas
from normaleq.kernels.tuning import PILOT_SHARE, ROUNDOFF, SINGLE_ROUNDOFF, SLOWEST_RATE, TARGET
from normaleq.problem import Problem

# That a step of refinement typically gains.
_DIGITS_A_STEP = {np.int16: 4.0, np.float32: 5.0, np.float16: 3.0}
_FEWEST_STEPS = 12
_PILOT_ROWS = 3  # per feature
_PILOT_OVERHEAD = 2**21  # entries of X that could be read in the time of its calls
_SMALLEST_PIVOT = 1e-12  # of the pilot's Gram matrix: below it lies only rounding
_PILOT_MARGIN = 3  # by which a few rows may look worse than all of them


def _float64_cost(problem: Problem) -> float:
    """About every other problem needs a step of refinement too."""
    costs = problem.storage.costs
    return costs.gram(np.float64, problem.k) + costs.products(problem.k) / 2


def _narrow_cost(problem: Problem, tol: float) -> float:
    if (precision := problem.storage.narrow_precision) is None or problem.k > problem.p:
        return math.inf
    costs, steps = problem.storage.costs, -math.log10(tol / 4) / _DIGITS_A_STEP[precision] - 1
    return costs.gram(precision, problem.k) + max(1, steps + 0.5) * costs.products(problem.k)


def cheapest_gram(problem: Problem, tol: float) -> float:
    """In reads of X, for well-conditioned columns."""
    return min(_float64_cost(problem), _narrow_cost(problem, tol))


def factor_costs_extra(problem: Problem) -> bool:
    """Whether the answer alone, and a pass more, come well before a float64 factor would."""
    if not problem.storage.is_compiled:
        return False
    return problem.wide or _narrow_cost(problem, TARGET) + 1.5 < 0.8 * _float64_cost(problem)


def pilot_condition(problem: Problem) -> float:
    """A rough lower bound on κ from a few rows, or 1 where looking would cost too much.

    Rare values leave a sample's columns exactly dependent when X's are not, so only a direction
    that is weak, and yet not zero, counts.
    """
    (n, p, _), storage = problem.storage.shape, problem.storage
    if not storage.is_compiled or problem.ridge or storage.entries < 4 * _PILOT_OVERHEAD:
        return 1.0
    gram = storage.costs.gram
    cost = (gram() + 8) * (_PILOT_ROWS + 2) * p / n + _PILOT_OVERHEAD / storage.entries
    if cost > PILOT_SHARE * (gram(storage.narrow_precision) + 2):
        return 1.0
    A = storage.sample(_PILOT_ROWS * p)
    A -= problem.intercept * A.mean(axis=0)
    A /= blas.lengths(A) + 1e-300
    G = np.zeros((p, p), order="F")
    blas.add_gram(G, A)
    if not np.isfinite(G).all():
        return 1.0
    R, _, rank, _ = lapack.dpstrf(G, tol=_SMALLEST_PIVOT, overwrite_a=True)
    last = float(R[rank - 1, rank - 1]) if rank else 1.0
    return math.inf if last**2 < 4 * _SMALLEST_PIVOT else 1 / last  # they fell into the rounding


def _may_converge(condition: float, roundoff: float, dtype: str) -> bool:
    return 2 * roundoff * (condition / _PILOT_MARGIN) ** 2 <= SLOWEST_RATE[dtype]


def narrow_is_worth_trying(problem: Problem, tol: float, condition: float) -> bool:
    cheaper = _narrow_cost(problem, tol) < _float64_cost(problem)
    return cheaper and _may_converge(condition, SINGLE_ROUNDOFF, "float32")


def steps_instead_of_float64(problem: Problem) -> int:
    """How many steps of CG each of a probe and two rounds may take, before starting again in
    float64 would have been quicker. It is 0 where so few could not be enough.
    """
    steps = int(_float64_cost(problem) / problem.storage.costs.products(problem.k) / 2)
    return steps if steps >= _FEWEST_STEPS and not problem.ridge else 0


def gram_is_worth_trying(condition: float) -> bool:
    return _may_converge(condition, ROUNDOFF, "float64")


def sketch_is_worth_trying(problem: Problem) -> bool:
    """QR too must be refined, in two steps of extra precision."""
    if not problem.storage.is_compiled:
        return False
    costs = problem.storage.costs
    return costs.sketch(costs.sketch_rows(), problem.k) < costs.triangle() + 4 * problem.k
