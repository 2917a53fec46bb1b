"""The direct methods, as the textbooks give them: no refinement, and no change of course.

A stands for the centred columns of X, scaled to length one, and z for their coefficients. κ is
the condition number of A, and u ≈ 1e-16 the rounding error of float64.
"""

from time import perf_counter

import numpy as np
from scipy import linalg

from normaleq import memory
from normaleq.errors import SolveError
from normaleq.inputs import Array
from normaleq.kernels import blas
from normaleq.kernels.tuning import MAX_GELSD_ENTRIES, REPEATS_GROWTH, ROUNDOFF, THREE_DIGITS
from normaleq.linalg import factorise
from normaleq.linalg import sketch as sketching
from normaleq.linalg.factor import Factor
from normaleq.methods.outcome import Outcome, Settings, from_factor
from normaleq.problem import Operator, Problem

_NEXT_STEP = "Use method='auto' or 'svd', or add ridge."


def inverse(problem: Problem, settings: Settings) -> Outcome:
    """z = (AᵀA)⁻¹·(Aᵀy), with the inverse formed explicitly: np² + p³ flops, error κ²·u."""
    clock = [perf_counter()]
    operator, G, B = _normal_equations("inverse", problem)
    clock.append(perf_counter())
    factor = _cholesky_factor("inverse", operator, G, settings)  # G becomes R, with RᵀR = AᵀA
    blas.invert_gram(G)  # then R⁻¹R⁻ᵀ, which is (AᵀA)⁻¹
    clock.append(perf_counter())
    Z = blas.symmetric_times(G, B)
    outcome = from_factor("inverse", operator.columns, factor, Z)
    return outcome._replace(phases=_phases(clock, "gram", "invert", "apply"))


def cholesky(problem: Problem, settings: Settings) -> Outcome:
    """Factor AᵀA = RᵀR, then solve RᵀR·z = Aᵀy by substitution: np² + p³/3 flops, error κ²·u."""
    clock = [perf_counter()]
    operator, G, B = _normal_equations("cholesky", problem)
    clock.append(perf_counter())
    factor = _cholesky_factor("cholesky", operator, G, settings)
    clock.append(perf_counter())
    outcome = from_factor("cholesky", operator.columns, factor, factor.solve(B))
    return outcome._replace(phases=_phases(clock, "gram", "factor", "apply"))


def qr(problem: Problem, settings: Settings) -> Outcome:
    """Factor A = QR by Householder, then solve R·z = Qᵀy: 2np² − 2p³/3 flops, error about κ·u."""
    _require_rows("qr", problem)
    operator, factor, C = factorise.householder_system(problem)
    if factor.null_space is not None and not problem.ridge:
        raise SolveError(f"qr: some columns are collinear, so R is singular. {_NEXT_STEP}")
    require_tol("qr", factor.condition, settings.tol)
    return from_factor("qr", operator.columns, factor, factor.back_substitute(C))


def svd(problem: Problem, settings: Settings) -> Outcome:
    """QR, then R = UΣVᵀ and z = VΣ⁻¹Uᵀ·Qᵀy. Collinear columns get the minimum-norm answer."""
    memory.require(40 * min(problem.n, problem.p) * problem.p, f"The SVD of {problem.p:,} features")
    operator, factor, C = factorise.householder_system(problem)
    if len(C):
        C, values = _solve_by_singular_values(np.triu(factor.R), C)
        factor = factor._replace(largest=float(values[0]), smallest=float(values[-1]))
    require_tol("svd", factor.condition, settings.tol)
    return from_factor("svd", operator.columns, factor, factor.shortest(C))


def sketch(problem: Problem, settings: Settings) -> Outcome:
    """QR of a small random sketch of A makes A·R⁻¹ well-conditioned, whatever κ. Conjugate
    gradients then needs a few dozen passes, and a second round makes it as stable as QR.
    """
    try:
        operator, factor, answer = sketching.solve(problem, settings.tol or 0.0, bool(settings.tol))
    except SolveError as error:
        raise type(error)(f"sketch: {str(error).split('. ')[0]}. {_NEXT_STEP}") from None
    require_tol("sketch", factor.condition, settings.tol)
    columns = operator.columns
    outcome = from_factor("sketch", columns, factor, answer.coef * columns.scale)
    return outcome._replace(iterations=answer.steps)


def _solve_by_singular_values(R: Array, C: Array) -> tuple[Array, Array]:
    """Return the solution of R·Z = C, and R's singular values."""
    if C.shape[1] > (step := max(1, MAX_GELSD_ENTRIES // len(R))):
        starts = range(0, C.shape[1], step)
        parts = [_solve_by_singular_values(R, C[:, start : start + step]) for start in starts]
        return np.hstack([Z for Z, _ in parts]), parts[0][1]
    for driver in "gelsd", "gelss":  # the slower one converges where the fast one fails
        try:
            Z, _, _, values = linalg.lstsq(R, C, 1e-300, check_finite=False, lapack_driver=driver)
        except linalg.LinAlgError:
            continue
        return Z, values
    raise SolveError("svd: LAPACK's SVD did not converge. Use method='auto', which needs none.")


def _normal_equations(method: str, problem: Problem) -> tuple[Operator, Array, Array]:
    """A as an operator, AᵀA and Aᵀy."""
    _require_rows(method, problem)
    return problem.gram()


def _cholesky_factor(method: str, operator: Operator, G: Array, settings: Settings) -> Factor:
    """Overwrite G with its Cholesky factor, or refuse if that cannot give enough digits."""
    try:
        factor = factorise.cholesky_factor(G)
        error = factorise.squaring_error(
            factor, 2 * (REPEATS_GROWTH if operator.storage.repeats else 1)
        )
        if error <= (settings.tol or THREE_DIGITS):
            factorise.confirm_weakest(operator, factor)
            return factor
    except SolveError:
        raise SolveError(
            f"{method}: XᵀX is singular to working precision, so some columns are collinear or "
            f"nearly so. {_NEXT_STEP}"
        ) from None
    raise _too_few_digits(method, factor.condition, settings.tol, _NEXT_STEP)


def _require_rows(method: str, problem: Problem) -> None:
    if problem.wide and not problem.ridge:
        columns = problem.operator().columns
        if columns.most_rank < problem.p - columns.constants:  # a constant column needs no row
            raise SolveError(
                f"{method}: {problem.n:,} rows cannot fix {problem.p:,} coefficients, so the "
                f"problem is singular. {_NEXT_STEP}"
            )


def require_tol(method: str, condition: float, tol: float | None, advice: str = _NEXT_STEP) -> None:
    """Refuse a `tol` that QR's error of about κ·u rules out."""
    if tol and not 2 * ROUNDOFF * condition <= tol:
        raise _too_few_digits(method, condition, tol, advice)


def _too_few_digits(method: str, condition: float, tol: float | None, advice: str) -> SolveError:
    wanted = f"tol={tol:g}" if tol else "three correct digits"
    return SolveError(
        f"{method}: the columns are collinear or too ill-conditioned (condition {condition:.1e}) "
        f"to give {wanted}. {advice}"
    )


def _phases(clock: list[float], *names: str) -> dict[str, float]:
    ends = [*clock[1:], perf_counter()]
    return {name: end - start for name, start, end in zip(names, clock, ends, strict=True)}
