"""`solve`: check the input, prepare it once, call a method, undo the preparation."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np

from normaleq.inputs import Array, check, check_number, is_dask
from normaleq.labels import paired
from normaleq.methods import METHODS
from normaleq.methods.direct import require_tol
from normaleq.methods.outcome import Settings, finish
from normaleq.problem import prepare
from normaleq.solution import Solution


def _check_options(method: str, tol: Any, max_iter: Any, learning_rate: Any) -> None:
    if not isinstance(method, str) or method not in METHODS:
        raise ValueError(f"Unknown method {method!r}. Choose one of {', '.join(METHODS)}.")
    if tol is not None:
        check_number(tol, "tol", 1e-16, 1.0)
    if max_iter is not None and not (isinstance(max_iter, Integral) and int(max_iter) > 0):
        raise ValueError(f"max_iter must be a positive whole number, not {max_iter!r}.")
    if learning_rate is not None:
        check_number(learning_rate, "learning_rate", math.ulp(0.0))
        if not METHODS[method].takes_rate:
            users = " or ".join(repr(name) for name, row in METHODS.items() if row.takes_rate)
            raise ValueError(f"Method {method!r} has no learning_rate. Use method={users}.")


def _check_dask_options(method: str, max_iter: Any, callback: Any) -> None:
    if method != "auto":
        raise ValueError(f"Dask input is read once, which {method!r} cannot do. Use 'auto'.")
    for name, value in ("max_iter", max_iter), ("callback", callback):
        if value is not None:
            raise ValueError(f"Dask input is read once, with no steps for {name}. Leave it out.")


def solve(
    X: Any,
    y: Any,
    method: str = "auto",
    *,
    intercept: bool = True,
    weights: Any = None,
    ridge: float = 0.0,
    tol: float | None = None,
    max_iter: int | None = None,
    learning_rate: float | None = None,
    scale: bool = True,
    callback: Callable[[int, Array], None] | None = None,
) -> Solution:
    """Minimise Σ weightsᵢ·(Xᵢ·coef + intercept − yᵢ)² + ridge·‖coef‖².

    Args:
        X: n rows of p features: an array, a list, a frame, a sparse array or a Dask collection;
            or a PyTorch tensor or a CuPy array, which is solved on its device.
        y: Shape (n,), or (n, k) for k targets.
        method: A name in `METHODS`. Only "auto" changes course; the others raise `SolveError`.
        intercept: Whether to fit an intercept. It is never penalised.
        weights: One non-negative weight a row.
        ridge: The penalty, which scikit-learn calls `alpha`.
        tol: The relative error allowed in the coefficients of the scaled columns: by default
            1e-10 for the iterative methods and 1e-12 for "auto". A direct method raises if the
            condition number rules it out.
        max_iter: The most steps of an iterative method; by default 100,000.
        learning_rate: The step of "gd" or "momentum"; by default it is estimated.
        scale: False makes an iterative method work on the columns as they are.
        callback: Called with the step number and the coefficients at each iterative step.

    Raises:
        ValueError: The input is bad.
        SolveError: The method broke down, diverged, did not converge or does not fit in memory.
    """
    _check_options(method, tol, max_iter, learning_rate)
    ridge = check_number(ridge, "ridge", 0.0)
    if is_dask(X):
        from normaleq.models.distributed import accumulate

        _check_dask_options(method, max_iter, callback)
        if not (rows := accumulate(X, y, weights)).rows:
            raise ValueError("X has no rows with weight, so there is nothing to fit.")
        fit = rows.solve(intercept=intercept, ridge=ridge)
        require_tol("One pass over Dask input", fit.condition or 1.0, tol, "Loosen tol.")
        return fit
    data = check(*paired(X, y, weights), stay=True)
    caller: Any = np.geterr() if callback else {}

    def watch(step: int, coef: Array) -> None:
        assert callback is not None
        with np.errstate(**caller):
            callback(step, coef[:, 0] if data.one_target else coef)

    settings = Settings(tol, max_iter, learning_rate, bool(scale), watch if callback else None)
    problem = prepare(data, bool(intercept), ridge)
    run = METHODS[method].run
    return problem.solving(lambda: finish(run(problem, settings), data.names, data.one_target))
