"""Race methods, peers and the user's own solvers on the user's own data."""

import math
import pickle
import tempfile
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from normaleq import memory
from normaleq.errors import RankWarning, UsageError
from normaleq.inputs import Array, Data, Names, check, is_sparse
from normaleq.methods import METHODS
from normaleq.methods.auto import by_default
from normaleq.solution import Solution
from normaleq.study import results
from normaleq.study.analysis.race_result import Race
from normaleq.study.cells import (
    COEFFICIENTS,
    PREDICTION,
    Case,
    Cell,
)
from normaleq.study.interface import load_own, parse_budget, sort_solvers
from normaleq.study.plan import answers, real
from normaleq.study.plan.entrants import PEERS, entrant
from normaleq.study.plan.judges import HeldOut, Judge, Reference
from normaleq.study.plan.profiles import ON_REAL, TARGETS, Profile
from normaleq.study.rows import current
from normaleq.study.timing.isolation import Bench
from normaleq.study.timing.sweep import Sweep

_BUDGET = 60.0  # seconds
_HOPELESS, _LEAST_WAIT = 30, 1.0  # a run is stopped at so many times the best, or so many seconds
_FIRST = "auto", "cholesky"
_SPARSE_SHARE = 0.2  # of the entries that are not zero, up to which X races as sparse too


def _judge(
    X: Any, y: Array, goal: str, ridge: float | None, names: Names
) -> tuple[Judge, Solution]:
    """For coefficients it is the default solver, refined as far as extra precision goes."""
    data = replace(check(X, y), names=names)
    if goal == COEFFICIENTS:
        fit = by_default(data, True, ridge or 0.0, None if is_sparse(X) else 1e-16)
        unique = bool(ridge) or fit.rank == X.shape[1]
        return Reference(X, y, fit.coef, answers.lengths_of(X), unique, ridge=ridge or 0.0), fit
    held = real.held_out_rows(len(y) * 4 // 5)
    train, test = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) - held])
    kept = X[train]
    judge = HeldOut(kept, y[train], X[test], y[test], np.asarray(kept.mean(axis=0, dtype=float)))
    tried = [answers.best_ridge(judge, ridge)]
    if ridge is None and not is_sparse(X) and len(train) > X.shape[1]:
        tried.append(answers.best_ridge(judge, 0.0))  # as on polynomials, where any penalty harms
    judge = replace(judge, **min(tried, key=lambda found: found["best"]))
    return judge, by_default(data, True, judge.ridge)


def _storages(judge: Judge) -> list[Judge]:
    """The judge as it is, and with X stored the other way if that might be the faster."""
    X, size = judge.X, math.prod(judge.X.shape)
    if is_sparse(X):
        worth = X.nnz > _SPARSE_SHARE / 20 * size and memory.fits(6 * 8 * size)
        return [judge, *([replace(judge, X=X.toarray())] if worth else [])]
    sample = X[:: max(1, len(X) // 1000)]
    worth = np.count_nonzero(sample) <= _SPARSE_SHARE * sample.size
    return [judge, *([replace(judge, X=sparse.csr_array(X, dtype=float))] if worth else [])]


def _cells(judge: Judge, condition: float | None, goal: str, named: list[str]) -> list[Cell]:
    X, (n, p) = judge.X, judge.X.shape
    order = "F" if not is_sparse(X) and X.flags.f_contiguous and p > 1 else "C"
    case = Case(
        "table", n, p, condition, order, row_entries=max(1, X.nnz // n) if is_sparse(X) else None
    )
    usual = ON_REAL[goal] if goal == PREDICTION else (*METHODS, *PEERS, "lbfgs")
    able = [
        name
        for name in usual
        if entrant(name).installed()
        and (entrant(name).sparse or not case.sparse)
        and (entrant(name).penalised or not judge.ridge)
    ]
    return [Cell(case, name, TARGETS[goal], "compare", goal) for name in named or able]


def run(
    data: Data,
    solvers: Sequence[Any] = (),
    budget: str | float | None = None,
    goal: str = COEFFICIENTS,
    ridge: float | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> Race:
    """The likely winners go first, so that a hopeless solver is stopped early."""
    seconds = parse_budget(_BUDGET if budget is None else budget)
    known, own = sort_solvers(solvers)
    if data.Y.shape[1] > 1:
        raise UsageError(f"A race is on one target, and y has {data.Y.shape[1]}. Give one column.")
    with warnings.catch_warnings(record=True, action="always", category=RankWarning) as caught:
        X = data.X if is_sparse(data.X) or data.X.dtype.kind == "f" else data.X.astype(float)
        judge, fit = _judge(X, np.ascontiguousarray(data.Y[:, 0]), goal, ridge, data.names)
    cautions = [str(warning.message) for warning in caught or ()][-1:]
    with tempfile.TemporaryDirectory() as folder:
        cells, files = list[Cell](), dict[bool, Path]()
        for one in _storages(judge):
            found = _cells(one, fit.condition, goal, known)
            found += [replace(found[0], solver=name) for name in own if one is judge]
            cells += [
                cell
                for cell in found
                if one is judge or entrant(cell.solver).sparse or not cell.case.sparse
            ]
            files[found[0].case.sparse] = Path(folder, f"{len(files)}.pickle")
            with files[found[0].case.sparse].open("wb") as file:
                pickle.dump(one, file, protocol=5)
        with (
            Bench(outside=own, files=files) as bench,
            results.appending(Path(folder), bench.machine()) as log,
        ):
            load_own(bench)
            sweep = Sweep(bench, log, Profile(tuple(cells), seconds, math.inf))
            _race(sweep, cells, seconds, bool(judge.ridge), progress)
    rows = list({Cell.of(row): row for row in current(log.rows)}.values())
    rows.sort(key=lambda row: (row["status"] != "ok", row["seconds"] or math.inf))
    return Race(fit, rows, goal, float(judge.ridge), cautions)


def _race(
    sweep: Sweep,
    cells: list[Cell],
    seconds: float,
    penalised: bool,
    progress: Callable[[str], None],
) -> None:
    cells = sorted(
        cells, key=lambda cell: (cell.solver not in _FIRST, sweep.forecast.seconds(cell))
    )
    sweep.bench.make_ready(cells[0])
    sweep.deadline = sweep.bench.read_budget_clock() + seconds
    for done, cell in enumerate(cells):
        left = sweep.get_seconds_left()
        best = min(
            (row["seconds"] for row in sweep.spent if row["status"] == "ok"), default=math.inf
        )
        limit = min(
            max(_HOPELESS * best, _LEAST_WAIT),
            max(left / min(4, len(cells) - done), 4 * best if best < math.inf else left),
        )
        if penalised and not entrant(cell.solver).penalised:
            sweep.skip(cell, "unsupported", "it takes no ridge penalty")
        elif done and (
            left <= 0
            or sweep.forecast.seconds(cell) > 4 * max(left, limit)
            and not entrant(cell.solver).steps
        ):
            sweep.skip(cell, "no_time", "it would not fit in what is left of the budget")
        else:
            progress(cell.solver)
            sweep.measure(cell, max(min(limit, left), _LEAST_WAIT / 2))
