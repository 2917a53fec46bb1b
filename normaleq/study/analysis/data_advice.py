"""Name the method for the user's own X and y, from a short trial on them and the cost model.

No study is used, and nothing here is fitted to the study's real problems.
"""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from normaleq import memory
from normaleq.errors import SolveError
from normaleq.inputs import Array, is_sparse
from normaleq.kernels import blas, threads
from normaleq.kernels.costs import USUAL, Costs, Rates, best_seconds
from normaleq.kernels.tuning import (
    MAX_ITER,
    ROUNDOFF,
    SINGLE_ROUNDOFF,
    SLOWEST_RATE,
    TARGET,
    WEAKEST_DIRECTION,
    WIDE_RIDGE_FEATURES,
)
from normaleq.linalg import ladder, plan, sketch
from normaleq.methods import METHODS, auto, iterative
from normaleq.problem import Operator, Problem
from normaleq.study.analysis import trial
from normaleq.study.analysis.advice import IN_DOUBT, TYPICAL_CONDITION, Advice, fastest
from normaleq.study.analysis.trial import Trial
from normaleq.study.cells import COEFFICIENTS, MARGIN, Case, Cell
from normaleq.study.plan import forecast
from normaleq.text import about, counted, duration

_FACTORED = 2000  # features below which X is factored, at the least precision that will do
_SHARE = 0.1  # of a Cholesky solve, that the trial may take from there on
_BRIEF = 0.05  # seconds that a trial may always take below that
_CALL = 1.2e-4  # seconds of Python around a solve
_COLLINEAR_STEPS = 3  # times as many: a probe to rounding's level, and a second iteration
_SWEEPS = 4  # steps of CG for each feature. Without rounding, one would always do.
_ROUGH = MARGIN**0.5  # the relative error of a fit whose squared error is within the margin


class _Spectrum(NamedTuple):
    condition: float
    collinear: bool | None  # None if the trial was too short to tell
    how: str
    at_least: float | None = None  # what was seen of κ, where the condition is only assumed


@cache
def _flops(parts: int) -> float:
    """This machine's rate of float64 arithmetic, from a small product on each thread."""
    A = np.ones((448, 448), order="F")

    def multiply(*_: int) -> None:
        blas.add_product(np.zeros_like(A), A, A)

    return parts * 2 * 448**3 / best_seconds(lambda: threads.over_rows(multiply, parts, parts), 4)


def _direct_seconds(
    problem: Problem, costs: Costs, read: float, collinear: bool
) -> dict[str, float]:
    """`read` is the unit of the costs, in seconds."""
    k, rows = problem.k, sketch.rows_for(problem)
    gram, ranking = costs.gram(np.float64, k), costs.pivoting() * (collinear or problem.wide)
    if problem.ridge and problem.p <= max(WIDE_RIDGE_FEATURES, 2 * problem.n):
        ranking += 2 * costs.inverting()  # about what reflecting the penalty's rows in costs
    triangle = costs.triangle() + ranking + costs.targets(k)
    sketched = triangle if rows >= problem.n else costs.sketch(rows, k) + ranking
    reads = {"cholesky": gram, "inverse": gram + costs.inverting(), "qr": triangle}
    reads |= {"svd": triangle + costs.singular_values(), "sketch": sketched}
    return {name: _CALL * (1 + 3 * collinear) + read * cost for name, cost in reads.items()}


def _factored(problem: Problem) -> _Spectrum | None:
    if problem.wide or problem.p >= _FACTORED:
        return None
    one = replace(problem, k=1, storage=problem.storage.for_targets(np.arange(1)))
    with suppress(SolveError):
        factor = ladder.climb(one, ladder.Needs(1e-3, extra_precision=False)).factor
        collinear = factor.tied is not None and not problem.ridge
        return _Spectrum(factor.condition, collinear, "a factor of X")
    return None


def _from_trial(problem: Problem, operator: Operator, B: Array, run: Trial) -> _Spectrum:
    columns = operator.columns
    wide = columns.most_rank < columns.p - columns.constants
    dummies = bool(columns.dummy_sets(B[:, 0] * columns.scale[:, 0]))
    collinear = False if problem.ridge else wide or dummies or run.singular
    how = f"{run.steps} steps of conjugate gradients from random starts"
    if run.settled:
        return _Spectrum(run.condition, collinear, how)
    most = math.inf  # a ridge holds the least eigenvalue up
    if problem.ridge:
        most = math.sqrt(problem.p / float(operator.penalty[~columns.constant].min(initial=1)))
    return _Spectrum(
        max(run.condition, min(TYPICAL_CONDITION, most)), collinear, how, run.condition
    )


def _steps(
    run: Trial, spectrum: _Spectrum, goal: str, accuracy: float, order: int
) -> dict[str, float]:
    if goal != COEFFICIENTS:
        kappa = trial.condition_for(run.needed, _ROUGH)
        slower = max(2 * run.needed, iterative.descent_steps(kappa, _ROUGH))
        return {"gd": slower, "momentum": 1.5 * run.needed, "cg": run.needed}
    theory = iterative.accelerated_steps(spectrum.condition, accuracy)
    if run.finished:
        cg = run.needed
    elif run.settled:
        cg = min(run.needed, 1.5 * theory + run.steps)
    else:
        cg = max(min(theory, _SWEEPS * order), 1.5 * run.steps)
    times = _COLLINEAR_STEPS if spectrum.collinear and not run.finished else 1
    descent = iterative.descent_steps(spectrum.condition, accuracy)
    # The other two need the probe to end before they start.
    return {"gd": times * (cg + descent), "momentum": times * (cg + theory), "cg": times * cg}


def _auto_seconds(
    problem: Problem, seconds: dict[str, float], spectrum: _Spectrum, costs: Costs, read: float
) -> float:
    """By the route that it would take. It works to twelve digits, whatever is asked here."""
    k, kappa = problem.k, spectrum.condition
    steps = seconds["cg"] * (1.1 if spectrum.collinear else 2)  # a null space sets its own pace
    if problem.wide and not problem.small:
        turned = Costs(problem.p, problem.n, costs.per_pass)
        direct = 8 * problem.n * problem.p / USUAL.bytes if is_sparse(problem.storage.X) else read
        direct *= turned.gram(np.float64, k) + 4 * turned.products(k)
    elif problem.small:
        direct = 2 * seconds["qr" if spectrum.collinear else "cholesky"]
    elif 2 * ROUNDOFF * kappa**2 > SLOWEST_RATE["float64"]:
        direct = seconds["cholesky"] + min(seconds["qr"], seconds["sketch"])
    elif spectrum.collinear:
        direct = read * (2 * costs.gram(np.float64, k) + 4 * costs.products(k))
    elif 2 * kappa**2 * SINGLE_ROUNDOFF <= SLOWEST_RATE["float32"]:
        direct = read * plan.cheapest_gram(problem, TARGET) + read * costs.products(k)
    else:
        direct = seconds["cholesky"] + read * 4 * costs.products(k)
    return min(steps, 2 * direct) if auto.blind_steps(problem) else direct + _CALL


def _sentences(spectrum: _Spectrum, run: Trial, ridge: float) -> tuple[str, str]:
    kappa = about(spectrum.condition)
    found = f"κ is about {kappa}"
    if spectrum.at_least:
        found = f"κ is at least {about(spectrum.at_least)}, and is taken as {kappa}"
    if ridge:
        found += " with the ridge"
    elif spectrum.collinear is not None:
        found += f", and {'some' if spectrum.collinear else 'no'} columns are collinear"
    measured = f"From {spectrum.how}, {found}. A step on X took {duration(run.step_seconds)}."
    ended = "reached the goal" if run.finished else "was stopped short of the goal"
    steps = counted(round(run.needed) if run.finished else run.steps, "step")
    measured += f" In a trial, conjugate gradients {ended} after {steps}."
    sure = "The direct methods' times come from a model, and may be off by a factor of two."
    sure += " The iterative ones are extrapolated from the trial." * (not run.finished)
    if spectrum.collinear is None:
        sure += " The trial was too short to rule out columns that are collinear or nearly so."
        sure += " Cholesky may refuse those; auto allows for them."
    return measured, sure


def advise(problem: Problem, goal: str, accuracy: float) -> Advice:
    operator, B = problem.measure()
    rates = Rates(_flops(threads.available()), USUAL.bytes)
    costs = replace(problem.storage.costs, per_pass=rates.features_per_pass)
    read, spectrum = costs.unit_seconds(rates), _factored(problem)
    direct = _direct_seconds(
        problem, costs, read, bool(spectrum.collinear if spectrum else problem.wide)
    )
    rival = direct["svd" if problem.wide and not problem.ridge else "cholesky"]
    allowed = min(_SHARE * direct["cholesky"], rival)
    allowed = allowed if problem.p >= _FACTORED else max(allowed, min(rival, _BRIEF))
    share = 1 if goal == COEFFICIENTS else 0.25  # to predict, a second trial gets the rest
    run = threads.with_one_blas_thread(
        lambda: trial.for_coefficients(problem, operator, B, accuracy, allowed * share)
    )
    factored = spectrum is not None
    spectrum = spectrum or _from_trial(problem, operator, B, run)
    if goal != COEFFICIENTS:
        run = threads.with_one_blas_thread(
            lambda: trial.for_prediction(problem, allowed * 0.75, factored)
        )
    lanes = 4 if goal == COEFFICIENTS else 1
    step = run.step_seconds * costs.products(problem.k + lanes - 1) / costs.products(lanes)
    steps = _steps(run, spectrum, goal, accuracy, min(problem.n, problem.p))
    seconds = _direct_seconds(problem, costs, read, bool(spectrum.collinear))
    seconds |= {name: _CALL + step * (count + 3) for name, count in steps.items()}
    seconds["auto"] = _auto_seconds(problem, seconds, spectrum, costs, read)

    sparse = is_sparse(problem.storage.X)
    entries = max(1, problem.storage.entries // problem.n) if sparse else None
    case = Case("table", problem.n, problem.p, row_entries=entries)
    vectors = 64 * problem.p * (problem.k + 3)  # bytes
    peaks = {name: forecast.working_bytes(Cell(case, name)) + vectors for name in METHODS}
    ruled_out, wanted = {}, accuracy if goal == COEFFICIENTS else _ROUGH
    for name, method in METHODS.items():
        if spectrum.collinear and not method.collinear:
            ruled_out[name], seconds[name] = "refuses collinear columns", math.inf
        elif (
            method.loses
            and name != "auto"  # it goes on in extra precision
            and not ROUNDOFF * spectrum.condition**method.loses <= min(wanted, 1e-4)
            or name in steps
            and (steps[name] > MAX_ITER or WEAKEST_DIRECTION * ROUNDOFF * spectrum.condition**2 > 1)
        ):
            ruled_out[name] = IN_DOUBT
        elif not memory.fits(peaks[name]):
            ruled_out[name] = "would not fit in memory"
    extrapolated = {name: name in steps and not (name == "cg" and run.finished) for name in METHODS}
    measured, sure = _sentences(spectrum, run, problem.ridge)
    return Advice(
        *fastest(seconds, ruled_out),
        {name: seconds[name] for name in METHODS},
        peaks,
        extrapolated,
        ruled_out,
        spectrum.condition,
        accuracy,
        goal=goal,
        steps={name: math.ceil(count) for name, count in steps.items()},
        collinear=spectrum.collinear,
        source=measured,
        certainty=sure,
    )
