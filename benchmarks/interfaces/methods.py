"""The named methods, each beside the lines that it stands for; and `auto` on each kind of X."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from scipy import linalg

from benchmarks.interfaces.races import Race, by_svd, calling, expecting, from_the_study
from normaleq import solve
from normaleq.inputs import Array
from normaleq.study.cells import Case
from normaleq.study.plan import answers, problems
from normaleq.study.plan.entrants import Entrant, entrant
from normaleq.study.plan.judges import Reference

_DIRECT_PEERS = "ridge-cholesky", "intelex", "numpy-lstsq"


def _by_qr(A: Array, y: Array) -> Array:
    R: Any = np.linalg.qr(np.column_stack([A, y]), mode="r")
    return np.asarray(linalg.solve_triangular(R[:-1, :-1], R[:-1, -1]))


_LINES: dict[str, Callable[[Array, Array], Array]] = {
    "inverse": lambda A, y: np.linalg.inv(A.T @ A) @ (A.T @ y),
    "cholesky": lambda A, y: linalg.cho_solve(linalg.cho_factor(A.T @ A), A.T @ y),
    "qr": _by_qr,
    "svd": lambda A, y: np.linalg.lstsq(A, y)[0],
}


def _direct(name: str, known: Reference) -> Race:
    lines = calling(lambda X, y: _LINES[name](X - X.mean(axis=0), y))
    return Race(known, entrant(name), {"plain NumPy": lines})


def _named(name: str, peers: tuple[str, ...], known: Reference) -> Race:
    return Race(known, entrant(name), from_the_study(*peers))


def _ridge(X: Any, y: Any, weights: Any = None) -> Any:
    from sklearn.linear_model import Ridge

    return Ridge(0.0).fit(X, y, weights).coef_.T


def _held_as(form: Callable[[Array], Any], known: Reference) -> Race:
    X = form(known.X)
    peers = {"Ridge": calling(lambda _, y: _ridge(X, y))}
    return Race(known, calling(lambda _, y: solve(X, y)), peers)


def single_precision(known: Reference) -> Race:
    """`Ridge` works in float32 unless X is widened first, and may then miss the target."""
    X = known.X.astype(np.float32)
    race = _held_as(lambda _: X, known)
    race.peers["Ridge, widened"] = calling(lambda _, y: _ridge(X.astype(float), y))
    return race._replace(judge=expecting(known, by_svd(X.astype(float), known.y)))


def targets(known: Reference) -> Race:
    Y = known.y[:, None] + known.y.std() * np.random.default_rng(0).normal(size=(len(known.y), 30))
    judge = expecting(replace(known, y=Y), by_svd(known.X, Y))
    return Race(judge, calling(lambda X, Y: solve(X, Y).coef), {"Ridge": calling(_ridge)})


def weighted(known: Reference) -> Race:
    w = np.random.default_rng(0).lognormal(size=len(known.y))
    peers = {"Ridge": calling(partial(_ridge, weights=w))}
    judge = expecting(known, by_svd(known.X, known.y, w))
    return Race(judge, calling(partial(solve, weights=w)), peers)


def penalised(known: Reference) -> Race:
    ridge = 1e-3 * answers.mean_eigenvalue(answers.lengths_of(known.X))
    judge = expecting(known, by_svd(known.X, known.y, ridge=ridge), ridge)
    return Race(judge, entrant("auto"), from_the_study("ridge-cholesky", "ridge-lsqr"))


def transposed(known: Reference) -> Race:
    X, y = np.ascontiguousarray(known.X.T), known.y[: known.X.shape[1]]
    return penalised(Reference(X, y, np.zeros(0), answers.lengths_of(X)))


def collinear(known: Reference) -> Race:
    """With one more column, the sum of two others. Only the fitted values are judged."""
    X = np.column_stack([known.X, known.X[:, 0] + known.X[:, 1]])
    judge = replace(known, X=X, coef=np.r_[known.coef, 0], unique=False)
    return _named("auto", ("sklearn", "numpy-lstsq"), judge)


def sparse(known: Reference) -> Race:
    """Both sides are told the target. Collinear columns must get the minimum norm, which LSQR
    gives only if they are left unscaled, as `Ridge` leaves them.
    """
    ours = Entrant(lambda X, y, task: solve(X, y, tol=task.tolerance), "")
    return Race(replace(known, unique=True), ours, from_the_study("scipy-lsqr", "ridge-lsqr"))


def _conditioned(condition: float, known: Reference) -> Race:
    rows, features = known.X.shape
    judge = problems.reference(Case("conditioned", rows, features, condition))
    return _named("auto", _DIRECT_PEERS, judge)


FEATURES: dict[str, Callable[[Reference], Race]] = {
    **{name: partial(_direct, name) for name in _LINES},
    "sketch": partial(_named, "sketch", ("numpy-lstsq",)),
    "gd": partial(_named, "gd", ("textbook-gd",)),
    "momentum": partial(_named, "momentum", ("ridge-lsqr", "scipy-lsqr")),
    "cg": partial(_named, "cg", ("ridge-lsqr", "scipy-lsqr")),
    "auto": partial(_named, "auto", _DIRECT_PEERS),
    "Fortran order": partial(_held_as, np.asfortranarray),
    "pandas": partial(_held_as, pd.DataFrame),
    "Polars": partial(_held_as, partial(pl.DataFrame, orient="row")),
    "float32": single_precision,
    "30 targets": targets,
    "weights": weighted,
    "ridge": penalised,
    "transposed": transposed,
    "collinear": collinear,
    "κ = 1e5": partial(_conditioned, 1e5),
    "κ = 1e9": partial(_conditioned, 1e9),
}
