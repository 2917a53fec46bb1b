"""Run an iteration to its answer: the stopping rule, and the minimum norm for collinear columns.

From zero, an iteration stays out of the null space, and so finds the solution that is shortest in
its own units. To get the shortest in the user's units, either the null space is found and
projected out, or, when it is large, the collinear columns are given one common scale.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np

from normaleq import devices
from normaleq.errors import Diverged, SolveError
from normaleq.inputs import Array, Names, label, listing
from normaleq.kernels import threads
from normaleq.kernels.blas import lengths
from normaleq.kernels.tuning import (
    COUNTED_NULLITY,
    ITERATIVE_TOL,
    MAX_ITER,
    STEPS_UNSEEN,
)
from normaleq.linalg.probe import TooWeak
from normaleq.linalg.system import Passes, System
from normaleq.methods.iterative import Iteration, conjugate_gradients
from normaleq.methods.outcome import Outcome, Settings
from normaleq.problem import Columns, Problem

_DIVERGED = 1e8  # times the first gradient
_LONG = 100  # times the median length of the collinear columns


class _UnevenUnits(SolveError):
    """No option of an iterative method would help."""


class _NeedsOneScale(Exception):
    """In these units, the iteration would not end at the user's minimum norm."""


def _require_minimum_norm(system: System, on_trial: bool) -> None:
    if on_trial:
        raise SolveError("some columns are collinear")
    assert system.null is not None
    projected = system.null.basis is not None and not system.columns.ridge
    if system.scaled and not (projected or system.null.even):
        raise _NeedsOneScale


def _converge(
    iteration: Iteration, system: System, settings: Settings, best_effort: bool, on_trial: bool
) -> tuple[Array, int]:
    """Iterate until the gradient shows the error to be within tol."""
    tol, limit = settings.tol or ITERATIVE_TOL, settings.max_iter or MAX_ITER
    diverged = _DIVERGED * (lengths(system.b) + system.noise)
    # Where Aᵀy is all rounding error, the answer is zero, which has no relative error.
    zero = np.where(lengths(system.b) <= system.noise, np.inf, 0)
    next_look = 0
    for step, (x, gradient) in enumerate(iteration(system, settings)):
        if devices.holds(x):
            if step % STEPS_UNSEEN and step < limit and not settings.watch:
                continue
            x, gradient = devices.to_host(x), devices.to_host(gradient)
        if settings.watch:
            coef = x * system.operator.inverse_scale
            settings.watch(step, system.columns.in_user_units(coef, coef[0])[0])
        if step >= limit:
            system.estimate_spectrum()
        if system.probe.null is not None:
            _require_minimum_norm(system, on_trial)
        if (
            system.probe.done
            and (gradient <= system.compute_stopping_threshold(x, tol) + zero).all()
        ):
            return x, step
        if (
            step >= next_look
            and system.can_be_judged_scaled
            and system.may_be_within(x, gradient, tol)
        ):
            if system.is_within_when_scaled(x, tol):
                return x, step
            next_look = step + 1 + step // 16
        if not (gradient <= diverged).all():
            raise Diverged(
                f"it diverged after {step:,} steps; learning_rate must be below "
                f"{2 / system.estimate_spectrum()[1]:.3g} for plain gradient descent on these "
                "columns"
            )
        if step >= limit:
            raise SolveError(
                system.too_hard(f"it did not converge to tol={tol:g} in {limit:,} steps")
            )
    if best_effort or (system.can_be_judged_scaled and system.is_within_when_scaled(x, tol)):
        return x, step
    raise SolveError(system.too_hard(f"rounding error keeps it from tol={tol:g}"))


def _one_scale_for(which: Array, columns: Columns) -> Array:
    """The columns' inverse scale, with the chosen ones left in proportion to the user's units."""
    inverse, sizes = columns.inverse_scale.copy(), columns.user_scale[which]
    inverse[which, 0] *= sizes / (sizes.max() or 1)
    return inverse


@contextmanager
def _naming_long_columns(tied: Array, columns: Columns, names: Names) -> Iterator[None]:
    """On one scale, a few long columns among the collinear ones are what makes a problem hard."""
    sizes = columns.user_scale[tied]
    long = tied[sizes > _LONG * np.median(sizes)]
    try:
        yield
    except SolveError as error:
        if isinstance(error, Diverged) or not len(long):
            raise
        raise _UnevenUnits(
            "the minimum norm is hard to find while a collinear column is in far larger units than "
            f"the rest; drop or standardise column {listing(long, partial(label, names), 5)}"
        ) from None


def first_scale(problem: Problem, columns: Columns, scale: bool) -> Array | None:
    if not scale:
        inverse = ~columns.constant[:, None] / columns.total**0.5
        unit = columns.unit
        return inverse if unit is None else inverse * unit.min() / unit[: problem.p, None]
    if problem.wide and not problem.ridge and problem.p > COUNTED_NULLITY:
        return _one_scale_for(np.arange(problem.p), columns)
    return None


def minimise(
    name: str,
    iteration: Iteration,
    problem: Problem,
    settings: Settings,
    *,
    on_trial: bool = False,
    single: bool = False,
    best_effort: bool = False,
    longer_if_collinear: int = 1,
) -> Outcome:
    """Solve by `iteration`.

    Args:
        on_trial: Give up on collinear columns, and let the probe have only `max_iter` steps.
        single: Allow products in float32, from which the iteration restarts in float64.
        best_effort: Accept an answer that only rounding in extra precision keeps from `tol`.
        longer_if_collinear: How many times `max_iter` a large null space may take.
    """
    operator, B = problem.measure()
    columns, accurate = operator.columns, operator.for_iteration()
    fast = operator.for_iteration(single=True) if single else accurate
    limit = max(settings.max_iter or MAX_ITER, 0 if on_trial else 1000)
    first, passes = first_scale(problem, columns, settings.scale), Passes()

    def attempt(probe_ridge: bool) -> Outcome:
        system = System(accurate, fast, B, first, limit, passes, probe_ridge)
        try:
            x, steps = _converge(iteration, system, settings, best_effort, on_trial)
        except _NeedsOneScale:
            assert system.null is not None
            scaled, tied = system, system.null.tied
            one_scale = _one_scale_for(tied, columns)
            longer = (settings.max_iter or MAX_ITER) * longer_if_collinear
            system = System(accurate, fast, B, one_scale, max(limit, longer), passes, probe_ridge)
            if iteration is conjugate_gradients:  # the others take their rates from the spectrum
                system.adopt_probe(scaled, min(settings.tol or ITERATIVE_TOL, ITERATIVE_TOL))
            allowed = settings._replace(max_iter=longer)
            with _naming_long_columns(tied, columns, problem.data.names):
                x, steps = _converge(iteration, system, allowed, best_effort, on_trial)
        tol = settings.tol or ITERATIVE_TOL
        if iteration is not conjugate_gradients:  # which restarts from the row space itself
            x = system.remove_null_drift(x, tol)
        x = system.project_to_minimum_norm(x, tol)
        return _outcome(name, system, x)._replace(
            iterations=steps, passes=(passes.total, passes.probe)
        )

    def run() -> Outcome:
        # A ridge that is too weak to matter in some direction may be hiding a null one.
        for probe_ridge in (True, False) if problem.ridge and not on_trial else (True,):
            with suppress(TooWeak):
                return attempt(probe_ridge)
        raise TooWeak("the columns are too ill-conditioned for an iterative method")

    return threads.with_one_blas_thread(run)


def _outcome(name: str, system: System, x: Array) -> Outcome:
    columns, null, inverse = system.columns, system.null, system.operator.inverse_scale
    rank = columns.p - columns.constants
    if null is None:
        condition = system.probe.condition if system.scaled else None
        return Outcome(columns, x * inverse, name, rank, condition)
    if null.basis is None:
        return Outcome(columns, x * inverse, name, None, None, null.tied)
    return Outcome(columns, x * inverse, name, rank - null.basis.shape[1], None, null.tied)


def _next_step(error: SolveError, settings: Settings) -> str:
    if isinstance(error, _UnevenUnits):
        return "Or use method='auto'."
    if isinstance(error, TooWeak):
        return "Use method='auto'." if settings.scale else "Set scale=True, or use method='auto'."
    change = "learning_rate or max_iter" if settings.learning_rate else "max_iter or tol"
    change = "learning_rate" if isinstance(error, Diverged) else change
    return f"Change {change}{'' if settings.scale else ', set scale=True'}, or use method='auto'."


def method(name: str, iteration: Iteration) -> Callable[[Problem, Settings], Outcome]:
    """An iteration as a named method."""

    def run(problem: Problem, settings: Settings) -> Outcome:
        try:
            return minimise(name, iteration, problem, settings)
        except SolveError as error:
            kind = SolveError if isinstance(error, TooWeak | _UnevenUnits) else type(error)
            raise kind(f"{name}: {error}. {_next_step(error, settings)}") from None

    return run
