"""`advise` and `compare`: which solver for the user's own data."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from normaleq.errors import UsageError
from normaleq.inputs import Data, check, check_number, is_dask
from normaleq.labels import paired
from normaleq.problem import prepare
from normaleq.study.analysis import advice, data_advice, race_result
from normaleq.study.analysis.advice import Advice
from normaleq.study.cells import COEFFICIENTS, DEFAULT_TARGET, GOALS, check_goal

if TYPE_CHECKING:
    import pandas as pd


def checked(X: Any, y: Any, weights: Any, goal: str, ridge: float) -> Data:
    if is_dask(X):
        raise ValueError("Dask input is read once, by 'auto'. To choose a solver, call .compute().")
    check_goal(goal, GOALS)
    check_number(ridge, "ridge", 0.0)
    data = check(*paired(X, y, weights))
    if goal != COEFFICIENTS and len(data.Y) < 10:
        raise UsageError("The goal prediction holds out a fifth of the rows, and needs 10 or more.")
    return data


def advise(
    X: Any = None,
    y: Any = None,
    *,
    intercept: bool = True,
    weights: Any = None,
    ridge: float = 0.0,
    goal: str = COEFFICIENTS,
    accuracy: float = DEFAULT_TARGET,
    rows: int | None = None,
    features: int | None = None,
    condition: float | None = None,
    results: str | Path | None = None,
) -> Advice:
    """Predict each method's time, and name the fastest that would reach the goal.

    Args:
        X, y, intercept, weights, ridge: As for `solve`. A short trial is run on them.
        goal: "coefficients", to a relative error of `accuracy`; or "prediction", to within 1% of
            the least error on held-out rows.
        rows, features, condition: A dense shape and its κ, in place of X and y. By default κ is
            that of typical real data.
        results: The study whose cost models answer for a shape.
    """
    check_number(accuracy, "accuracy", 1e-16, 1)
    of_shape = {"rows": rows, "features": features, "condition": condition, "results": results}
    if X is None and y is None:
        if rows is None or features is None:
            raise UsageError("Give the data, or the numbers of rows and features.")
        if ridge or goal != COEFFICIENTS or weights is not None:
            raise UsageError("A ridge, weights or another goal need the data, not only a shape.")
        return advice.advise(
            rows, features, condition, accuracy, Path(results) if results else None
        )
    if given := [name for name, value in of_shape.items() if value is not None]:
        raise UsageError(f"{given[0]} is for advice on a shape. With data, leave it out.")
    if X is None or y is None:
        raise UsageError("Give both X and y.")
    problem = prepare(checked(X, y, weights, goal, ridge), bool(intercept), float(ridge))
    return problem.solving(lambda: data_advice.advise(problem, goal, accuracy))


def compare(
    X: Any,
    y: Any,
    solvers: Sequence[Any] | None = None,
    budget: str | float | None = None,
    *,
    goal: str = COEFFICIENTS,
    ridge: float | None = None,
) -> "pd.DataFrame":
    """Race solvers on X and y, with an intercept. The rows that met the goal come first, by time.

    Args:
        solvers: Names, "module:function" or functions `f(X, y) -> coef`. By default, every method
            and installed peer.
        budget: The time to spend, in seconds or as text such as "2m". By default 60 s.
        goal: "coefficients", to six digits; or "prediction", to within 1% of the exact fit's error
            on a held-out fifth of the rows.
        ridge: The penalty. By default none, or under "prediction" the one that predicts best.

    `attrs["advice"]` says which to use.
    """
    from normaleq.study import race

    data = checked(X, y, None, goal, ridge or 0.0)
    return race_result.as_frame(
        race.run(data, () if solvers is None else solvers, budget, goal, ridge)
    )
