"""The goals, each as the data that an entrant gets and a measure of its answer's error."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from normaleq.inputs import Array, is_sparse
from normaleq.study.cells import Row
from normaleq.text import counted


class WrongShape(ValueError):
    """An answer that is not one coefficient a feature."""


def _coefficients(answer: Any, X: Any) -> Array:
    """The p coefficients, with the intercept before them if the answer has one."""
    n, p = X.shape
    advice = f"return or yield the {p} coefficients alone"
    if answer is None:
        raise WrongShape(f"it gave None; {advice}")
    if isinstance(answer, Iterator):
        raise WrongShape("it gave a generator; pass one of its iterates, such as list(it)[-1]")
    try:
        if isinstance(answer, tuple) and len(answer) > 1 and any(map(np.ndim, answer)):
            raise TypeError
        coef = np.asarray(answer, np.float64).ravel()
    except TypeError, ValueError:
        raise WrongShape(f"it gave a {type(answer).__name__}; {advice}") from None
    if len(coef) not in (p, p + 1):
        what = f"{counted(len(coef), 'value')} for {p} features"
        what = f"one value a row, as predictions have; {advice}" if len(coef) == n else what
        raise WrongShape(f"it returned {what}")
    return coef


def times(X: Any, coef: Array) -> Array:
    """X·coef without the BLAS, whose threads would go on spinning beside the solver's."""
    return np.asarray(X @ coef if is_sparse(X) else np.einsum("ij,j->i", X, coef))


@dataclass(frozen=True)
class Reference:
    """The goal `coefficients`: a problem with its least-squares answer."""

    X: Any
    y: Array
    coef: Array
    scale: Array  # the lengths of the centred columns
    unique: bool = True  # if not, only the fitted values can be judged
    facts: Row = field(default_factory=dict)  # for each row that is measured on it
    ridge: float = 0.0

    def error(self, coef: Any) -> float:
        """The relative error of the coefficients of the scaled columns."""
        p = len(self.coef)
        wrong, right = _coefficients(coef, self.X)[-p:] - self.coef, self.coef
        with np.errstate(all="ignore"):
            if not self.unique:
                return float(np.std(times(self.X, wrong)) / (np.std(times(self.X, right)) or 1))
            size = np.sqrt(np.sum((right * self.scale) ** 2)) or 1
            return float(np.sqrt(np.sum((wrong * self.scale) ** 2)) / size)


@dataclass(frozen=True)
class HeldOut:
    """The goal `prediction`: rows to fit, rows to predict, and the best that ridge can do."""

    X: Any
    y: Array
    X_test: Any
    y_test: Array
    mean: Array  # of the columns of X
    ridge: float = 0.0  # the penalty that predicts best
    best: float = 1.0  # the mean squared error with that penalty
    facts: Row = field(default_factory=dict)

    def error(self, coef: Any) -> float:
        """The share by which the mean squared error on the held-out rows exceeds the best."""
        p = self.X.shape[1]
        coef = _coefficients(coef, self.X)
        with np.errstate(all="ignore"):
            intercept = coef[0] if len(coef) > p else self.y.mean() - np.sum(self.mean * coef)
            misses = times(self.X_test, coef[-p:]) + intercept - self.y_test
            return float(np.mean(misses**2) / self.best - 1)


@dataclass(frozen=True)
class Penalties:
    """The goal `path`: a problem with its answer under each of many penalties."""

    X: Any
    y: Array
    ridge: Array
    coef: Array  # a column for each penalty
    scale: Array
    facts: Row = field(default_factory=dict)

    def error(self, coef: Any) -> float:
        """The largest relative error, over the penalties."""
        if np.shape(coef) != self.coef.shape:
            raise WrongShape("it must give a column of coefficients for each penalty")
        pairs = zip(self.coef.T, np.transpose(coef), strict=True)
        return float(np.max([Reference(self.X, self.y, a, self.scale).error(b) for a, b in pairs]))


Judge = Reference | HeldOut | Penalties
