"""What a method is given besides the problem, what it hands back, and the way to a `Solution`."""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from normaleq.errors import RankWarning, SolveError
from normaleq.inputs import Array, Names, label, listing
from normaleq.linalg.factor import Factor
from normaleq.linalg.ladder import Fit
from normaleq.problem import Columns
from normaleq.solution import Solution


class Settings(NamedTuple):
    tol: float | None = None
    max_iter: int | None = None
    learning_rate: float | None = None
    scale: bool = True
    watch: Callable[[int, Array], None] | None = None  # gets the step and the user's coefficients


class Outcome(NamedTuple):
    """Coefficients in working units, one column a target."""

    columns: Columns
    coef: Array
    method: str
    rank: int | None
    condition: float | None
    collinear: Array | None = None  # the columns that take part in a dependence
    reason: str = "asked for by name"
    iterations: int = 0
    intercept: Array | None = None  # None when it follows from the means
    phases: dict[str, float] | None = None
    passes: tuple[int | None, int | None] = None, None  # in all, and for the probe alone


def from_factor(method: str, columns: Columns, factor: Factor, Z: Array) -> Outcome:
    coef = Z * columns.inverse_scale
    return Outcome(columns, coef, method, factor.rank(columns), factor.condition, factor.tied)


def from_fit(fit: Fit) -> Outcome:
    columns, factor, (coef, intercept, steps, _) = fit.operator.columns, fit.factor, fit.answer
    facts = fit.method, factor.rank(columns), factor.condition, factor.tied
    return Outcome(columns, coef, *facts, fit.reason, steps, intercept)


def _warn_about_rank(outcome: Outcome, names: Names) -> None:
    def named(indices: Array, state: str) -> str:
        labels = listing(indices, partial(label, names))
        return (
            f"Column {labels} is {state}."
            if len(indices) == 1
            else f"Columns {labels} are {state}."
        )

    columns, facts = outcome.columns, []
    if columns.constants:
        facts.append(named(np.flatnonzero(columns.constant), "constant"))
    if outcome.collinear is not None:
        facts.append(named(outcome.collinear, "collinear"))
        sets = columns.dummy_sets(outcome.coef[:, 0])
        if sets := [run for run in sets if run.start in outcome.collinear]:
            spans = listing(
                sets, lambda run: f"{label(names, run[0])} to {label(names, run[-1])}", 5
            )
            facts.append(
                f"A full set of dummies adds up to the intercept: {spans}. Drop one column of each "
                "set to fix the coefficients; the predictions stay the same."
            )
    rank = "" if outcome.rank is None else f" The rank is {outcome.rank:,} of {columns.p:,}."
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("normaleq."):
        frame, level = frame.f_back, level + 1
    message = f"{' '.join(facts)}{rank} Of the equally good fits, this is the minimum-norm one."
    warnings.warn(message, RankWarning, stacklevel=level)


def finish(outcome: Outcome, names: Names, one_target: bool) -> Solution:
    """The outcome in the user's units and shapes, with one warning if the rank is short."""
    columns = outcome.columns
    intercept = columns.intercept(outcome.coef) if outcome.intercept is None else outcome.intercept
    coef, intercept = columns.in_user_units(outcome.coef, intercept)
    if not (np.isfinite(coef).all() and np.isfinite(intercept).all()):
        raise SolveError("The coefficients are too large for float64. Rescale X or y.")
    if not columns.ridge and (columns.constants or outcome.collinear is not None):
        _warn_about_rank(outcome, names)
    coef = np.add(coef, 0.0, order="C")  # no negative zeros
    return Solution(
        coef[:, 0] if one_target else coef,
        float(intercept[0]) if one_target else intercept,
        outcome.method,
        outcome.reason,
        None if columns.ridge else outcome.rank,
        outcome.condition,
        outcome.iterations,
        names,
        outcome.phases or {},
        *outcome.passes,
    )
