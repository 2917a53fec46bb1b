"""The usual slips in a learner's solver, recognised from its wrong answer."""

import math
from typing import Any

import numpy as np

from normaleq.inputs import is_sparse
from normaleq.kernels.tuning import ROUNDOFF
from normaleq.study.cells import Cell, Row
from normaleq.study.plan.judges import Judge

_MENDED = 30  # a slip is named if undoing it makes the error this many times smaller
_RUNAWAY = 1e8  # an error that a wrong formula would hardly reach
_GROWTH = 100  # of the error of a solver's iterates, from the first to the last


def _stable_rate(X: Any, centred: bool) -> float:
    """2/λmax of XᵀX/n, by the power method. Above this rate, plain gradient descent diverges."""
    v = np.random.default_rng(0).standard_normal(X.shape[1])
    for _ in range(20):
        fitted = X @ (v / np.linalg.norm(v))
        v = X.T @ (fitted - centred * fitted.mean()) / X.shape[0]
    return float(2 / np.linalg.norm(v))


def _diverged(judge: Judge, error: float) -> Row:
    how = f"its error is {error:.0e}" if math.isfinite(error) else "its answer is not finite"
    plain, centred = (_stable_rate(judge.X, choice) for choice in (False, True))
    reason = (
        f"it seems to diverge: {how}. A step along Xᵀ(Xθ − y)/n, with that division by n, needs a "
        f"rate below {plain:.2g} on X as it is given, which is not centred, or below {centred:.2g} "
        "on centred columns"
    )
    return {"failure": "diverged", "reason": reason}


def _grew(errors: list[float]) -> bool:
    return bool(errors) and not errors[-1] < _GROWTH * max(1, errors[0])


def recognise(cell: Cell, judge: Judge, answer: Any, errors: list[float]) -> Row:
    """A failure code and a reason for an answer that missed its target, if the slip is known.

    `errors` are those of its iterates, if it gave any.
    """
    coef, p, error = np.asarray(answer, float).ravel(), judge.X.shape[1], judge.error(answer)
    mended = [(-coef, "wrong_sign", "its coefficients have the wrong sign")]
    if len(coef) > p:
        reason = "it puts the intercept last; put it first, or leave it out"
        mended.append((np.roll(coef, 1), "intercept_last", reason))
    if not is_sparse(judge.X):
        reason = "its coefficients are for scaled columns; divide each by its column's deviation"
        with np.errstate(all="ignore"):
            mended.append((coef[-p:] / judge.X.std(axis=0), "left_scaled", reason))
    for other, failure, reason in mended:
        if math.isfinite(error) and judge.error(other) <= max(cell.target, error / _MENDED):
            return {"failure": failure, "reason": reason}
    # Forming XᵀX can by itself give an error of many times u·κ².
    rounding = ROUNDOFF * (cell.case.condition or 1) ** 2
    runaway = _grew(errors) or not error < _RUNAWAY * max(1, rounding)
    return _diverged(judge, error) if runaway else {}


def of_stopped_run(judge: Judge, errors: list[float]) -> Row:
    """A generator that ran out of time may have been diverging."""
    return _diverged(judge, errors[-1]) | {"status": "inaccurate"} if _grew(errors) else {}
