"""A case and a goal, as a judge that holds the data."""

import hashlib
import pickle
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from normaleq.inputs import is_sparse
from normaleq.study.cells import COEFFICIENTS, PATH, Case, Row
from normaleq.study.plan import answers, paths, real, synthetic
from normaleq.study.plan.judges import HeldOut, Judge, Penalties, Reference

_LEAST_HELD_OUT = 500  # rows of a made-up problem


def _kept(folder: Path | None, key: str, work_out: Callable[[], Row]) -> Row:
    """An answer that takes minutes is kept for the study's other processes."""
    if folder is None:
        return work_out()
    file = folder / hashlib.sha256(key.encode()).hexdigest()
    if not file.exists():
        file.with_suffix(".part").write_bytes(pickle.dumps(work_out()))
        file.with_suffix(".part").replace(file)
    return dict(pickle.loads(file.read_bytes()))


def reference(case: Case, kept: Path | None = None) -> Reference:
    if case.family != "real":
        return synthetic.make(case)
    X, y = (values[: case.rows] for values in real.build(case))
    found = _kept(kept, f"{case} answer", lambda: answers.least_squares(X, y))
    return Reference(X, y, **found | {"facts": found["facts"] | real.about(case)})


def held_out(case: Case, kept: Path | None = None) -> HeldOut:
    """Columns other than dummies get unit variance, as people give them before using a penalty."""
    n = case.rows
    if case.family == "real":
        X, y = real.build(case)
    else:
        made = synthetic.make(replace(case, rows=n + max(real.held_out_rows(n), _LEAST_HELD_OUT)))
        X, y = made.X, made.y
        if case.family in ("sparse", "conditioned"):  # their rows are not alike
            order = np.random.default_rng(case.seed).permutation(len(y))
            X, y = X[order], y[order]
    if not is_sparse(X):
        sample = X[:n][:2000]
        spread, dummy = sample.std(axis=0), ((sample == 0) | (sample == 1)).all(axis=0)
        X /= np.where(dummy | (spread <= 1e-12 * np.abs(sample[0])), 1, spread)
    judge = HeldOut(X[:n], y[:n], X[n:], y[n:], np.asarray(X[:n].mean(axis=0)))
    found = _kept(kept, f"{case} ridge", lambda: answers.best_ridge(judge))
    return replace(judge, **found | {"facts": found["facts"] | real.about(case)})


def penalties(case: Case) -> Penalties:
    """Each answer is from a Cholesky factor of its own, which no entrant uses."""
    made = synthetic.make(case) if case.family != "real" else None
    X, y = (made.X, made.y) if made else (values[: case.rows] for values in real.build(case))
    lengths = answers.lengths_of(X)
    ridges = answers.mean_eigenvalue(lengths) * paths.MULTIPLES
    coef = np.column_stack(list(map(answers.ridge_solver(X, y), ridges.tolist())))
    return Penalties(X, y, ridges, coef, lengths, real.about(case))


def make(case: Case, goal: str = COEFFICIENTS, kept: Path | None = None) -> Judge:
    if goal == PATH:
        return penalties(case)
    return reference(case, kept) if goal == COEFFICIENTS else held_out(case, kept)
