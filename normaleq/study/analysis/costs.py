"""Cost models: each solver's time, steps and memory, fitted to its own terms.

Fits are non-negative least squares on relative error, so the largest size does not decide alone.
"""

import math
from collections import defaultdict
from dataclasses import asdict, dataclass
from functools import lru_cache
from operator import mul
from typing import Any, Self

import numpy as np
from scipy.special import stdtrit

from normaleq.inputs import Array
from normaleq.kernels.costs import USUAL, Costs
from normaleq.kernels.tuning import ROUNDOFF
from normaleq.study.cells import COEFFICIENTS, Case, Row
from normaleq.study.plan.entrants import LESSONS, entrant

_CACHE_ENTRIES = 2**21  # a pass over more entries than this comes from memory
_BRIEF = 0.02  # seconds; shorter timings say little about larger sizes, and weigh less
_AUTO_NARROW, _AUTO_FLOAT64 = 600, 2e6  # the conditions past which auto leaves each Gram matrix


def _fit(terms: list[list[float]], values: list[float], weights: Array) -> list[float]:
    from scipy.optimize import nnls

    A = np.array(terms, float) * weights[:, None]
    size = np.linalg.norm(A, axis=0)
    size[size == 0] = 1
    return list((nnls(A / size, np.array(values) * weights, maxiter=10_000)[0] / size).tolist())


@lru_cache(maxsize=4096)
def _in_theory(n: float, p: float) -> tuple[float, float]:
    """The passes that `sketch` is worth, and the least share of `cholesky` that `auto` takes."""
    usual = Costs(round(n), round(p), USUAL.features_per_pass)
    rows, narrow = usual.sketch_rows(), usual.gram(np.int16) + 2 * usual.products(1)
    return usual.sketch(rows) if rows < n else usual.triangle(), min(1.0, narrow / usual.gram())


def _time_terms(solver: str, n: float, p: float, steps: float) -> list[float]:
    if entrant(solver).steps:
        from_memory = max(0.0, n * p - _CACHE_ENTRIES)
        return [1, n, n * p, from_memory, steps, steps * n, steps * n * p, steps * from_memory]
    if solver == "sketch":  # whose size, and so whose passes and arithmetic, depend on the shape
        return [1, n, n * p, p * p, n * p * _in_theory(n, p)[0]]
    a, b = entrant(solver).flops
    # Both cubic terms run at the GEMM rate in the end; the lower ones carry the inefficiency.
    return [1, n, n * p, p * p, (a * n + b * p) * p * p, p**3 * (b > 1)]


def _memory_terms(n: float, p: float) -> list[float]:
    return [1, n, p, p * p, min(n, 32 * p) * p, n * p]


def _theory_steps(solver: str, condition: float, target: float) -> float:
    steps = entrant(solver).steps
    return steps(condition, target) if steps else 0.0


def condition_of(row: Row) -> float:
    return float(row["condition_found"] or Case.of(row).typical_condition)


@dataclass(frozen=True)
class Model:
    solver: str
    time: list[float]
    steps: list[float]  # a constant, and a multiple of the theory
    memory: list[float]
    rows: int  # the largest measured
    features: int
    entries: int
    condition: float
    longest: float  # seconds

    @classmethod
    def fit(cls, solver: str, rows: list[Row]) -> Self:
        theory = [_theory_steps(solver, condition_of(row), row["target"]) for row in rows]
        taken = [row["iterations"] or guess for row, guess in zip(rows, theory, strict=True)]
        # CG beats its theory once the steps outnumber the features, which says nothing of large p.
        typical = np.array(theory) <= 3 * np.array([row["features"] for row in rows])
        weights = (typical | (typical.sum() < 3)) / (np.array(taken) + 5)
        steps = _fit([[1, t] for t in theory], taken, weights)
        seconds = np.array([row["seconds"] for row in rows])
        terms = [
            _time_terms(solver, r["rows"], r["features"], s)
            for r, s in zip(rows, taken, strict=True)
        ]
        time = _fit(terms, list(seconds), np.minimum(1, seconds / _BRIEF) ** 0.5 / seconds)
        peaks = [row["peak_bytes"] or 0 for row in rows]
        terms = [_memory_terms(row["rows"], row["features"]) for row in rows]
        memory = _fit(terms, peaks, 1 / (np.array(peaks) + 2e7))
        n, p = max(row["rows"] for row in rows), max(row["features"] for row in rows)
        entries = max(row["rows"] * row["features"] for row in rows)
        kappa = max(map(condition_of, rows))
        return cls(solver, time, steps, memory, n, p, entries, kappa, float(seconds.max()))

    def iterations(self, condition: float, target: float) -> float:
        return self.steps[0] + self.steps[1] * _theory_steps(self.solver, condition, target)

    def seconds(self, n: float, p: float, condition: float, target: float) -> float:
        terms = _time_terms(self.solver, n, p, self.iterations(condition, target))
        return sum(map(mul, self.time, terms, strict=True))

    def peak_bytes(self, n: float, p: float) -> float:
        return sum(map(mul, self.memory, _memory_terms(n, p), strict=True))

    def reaches(self, condition: float, target: float) -> bool:
        """Whether theory expects the target to be met, within the default limit on steps."""
        solver = entrant(self.solver)
        if solver.steps:
            return self.iterations(condition, target) <= 1e5 and condition < 1e6
        return bool(4 * ROUNDOFF * condition**solver.loses <= min(target, 1e-3))

    def covers(self, n: float, p: float, condition: float, target: float) -> bool:
        """False where a prediction is an extrapolation."""
        known = not entrant(self.solver).steps or (
            condition <= 1.5 * self.condition
            and self.seconds(n, p, condition, target) <= 1.5 * self.longest
        )
        return n <= self.rows and p <= self.features and n * p <= self.entries and known


def _usable(rows: list[Row]) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        dense = row["family"] not in ("sparse", "real") and row["solver"] not in LESSONS
        dense = dense and row["goal"] == COEFFICIENTS
        # auto is modelled on its usual route; `predict` adds the others.
        usual = row["method"] in (None, "cholesky") and condition_of(row) <= _AUTO_NARROW
        if row["status"] == "ok" and dense and (row["solver"] != "auto" or usual):
            groups[row["solver"]].append(row)
    return groups


def _shapes(rows: list[Row]) -> int:
    return len({(row["rows"], row["features"]) for row in rows})


def fit(rows: list[Row]) -> dict[str, Model]:
    """A model for each solver that was timed on three or more dense shapes."""
    return {name: Model.fit(name, own) for name, own in _usable(rows).items() if _shapes(own) >= 3}


def predict(
    models: dict[str, Model], solver: str, n: float, p: float, kappa: float, target: float
) -> float:
    def seconds(name: str) -> float:
        return models[name].seconds(n, p, kappa, target) if name in models else 0.0

    if solver == "svd":  # it starts with QR, and is timed on too few shapes to show that itself
        return max(seconds("svd"), seconds("qr"))
    if solver == "inverse":  # it does all that cholesky does, and more
        return max(seconds("inverse"), math.nextafter(seconds("cholesky"), math.inf))
    if solver != "auto":
        return seconds(solver)
    # On the small shapes of a short study, its np² term is too slight to be fitted.
    usual = max(seconds("auto"), seconds("cholesky") * _in_theory(n, p)[1])
    last = min(filter(None, map(seconds, ("qr", "sketch"))), default=0.0)
    return usual + seconds("cholesky") * (kappa > _AUTO_NARROW) + last * (kappa > _AUTO_FLOAT64)


def held_out_errors(rows: list[Row]) -> dict[str, Row]:
    """Each model's error on its largest cells, when refitted without the top factor 8 of work."""
    errors = {}
    for name, own in _usable(rows).items():
        power = 1 if entrant(name).steps else 2
        work = [row["rows"] * row["features"] ** power for row in own]
        kept = [row for row, w in zip(own, work, strict=True) if w <= max(work) / 8]
        held = [row for row, w in zip(own, work, strict=True) if w > max(work) / 8]
        if _shapes(kept) >= 3:
            model = Model.fit(name, kept)
            misses = [
                abs(
                    model.seconds(r["rows"], r["features"], condition_of(r), r["target"])
                    / r["seconds"]
                    - 1
                )
                for r in held
            ]
            errors[name] = {
                "median": float(np.median(misses)),
                "worst": max(misses),
                "cells": len(held),
            }
    return errors


def exponent(sizes: Any, seconds: Any) -> Row | None:
    """The log-log slope over the top factor 8 of sizes (three at least), with a 95% interval."""
    x, y = np.log(np.asarray(sizes, float)), np.log(np.asarray(seconds, float))
    distinct = np.unique(x)
    if len(distinct) < 3:
        return None
    top = x >= min(distinct[-1] - math.log(8), distinct[-3])
    x, y = x[top], y[top]
    slope, level = np.polyfit(x, y, 1)
    misfit = y - slope * x - level
    margin = (
        stdtrit(len(x) - 2, 0.975) * math.sqrt(misfit @ misfit / (len(x) - 2) / len(x)) / x.std()
    )
    return {
        "exponent": float(slope),
        "low": float(slope - margin),
        "high": float(slope + margin),
        "from": round(math.exp(x.min())),
        "to": round(math.exp(x.max())),
    }


def to_json(models: dict[str, Model]) -> list[Row]:
    return [asdict(model) for model in models.values()]


def from_json(stored: list[Row]) -> dict[str, Model]:
    return {model["solver"]: Model(**model) for model in stored}
