"""What a feature's race is made of: a judge, our entrant, and its peers."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from normaleq.inputs import Array
from normaleq.study.plan.entrants import Entrant, entrant
from normaleq.study.plan.judges import Judge, Penalties, Reference


class Race(NamedTuple):
    judge: Judge
    ours: Entrant
    peers: dict[str, Entrant]


def calling(fit: Callable[[Any, Any], Any]) -> Entrant:
    return Entrant(lambda X, y, _: fit(X, y), "")


def from_the_study(*names: str) -> dict[str, Entrant]:
    return {name: entrant(name) for name in names if entrant(name).installed()}


def by_svd(X: Array, y: Array, weights: Array | None = None, ridge: Any = 0.0) -> Array:
    """The answer by none of normaleq's solvers, with a column for each target or penalty."""
    root = np.ones((len(X), 1)) if weights is None else np.sqrt(weights)[:, None]
    A, Y = ((M - np.average(M, 0, weights)) * root for M in (X, y.reshape(len(X), -1)))
    scale = 1 if np.any(ridge) else np.linalg.norm(A, axis=0)[:, None] + 1e-300
    U, s, Vt = linalg.svd(A / np.transpose(scale), full_matrices=False)
    kept = s > 1e-12 * s[0]
    s = s[kept, None]
    return np.asarray(Vt[kept].T @ (s / (s * s + ridge) * (U.T @ Y)[kept]) / scale)


def expecting(known: Reference, answer: Array, ridge: Any = 0.0) -> Judge:
    """The same data, with another answer: one column, or several."""
    if answer.shape[1] == 1:
        return replace(known, coef=answer[:, 0], ridge=ridge)
    return Penalties(known.X, known.y, ridge, answer, known.scale)


def of_values(known: Reference, values: Array) -> Reference:
    """A judge of something other than the coefficients, such as their standard errors."""
    return replace(known, coef=values, scale=1 / values)
