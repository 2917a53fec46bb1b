"""One design through `solve` and another interface, changed in ways that must not matter."""

import pickle
import re
import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import sparse
from threadpoolctl import ThreadpoolController

import normaleq
from normaleq import Accumulator, RankWarning, SolveError
from normaleq.inputs import check
from normaleq.models.ridge.search import search
from tests.helpers import machine
from tests.soak import designs, reference
from tests.soak.reference import U

STORAGES = {
    "row-major": np.ascontiguousarray,
    "column-major": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "frame": lambda X: pd.DataFrame(X).add_prefix("x"),
    "sparse": sparse.csr_array,
}


def _tensor(where):
    def convert(values):
        import torch

        return torch.from_numpy(np.array(values, order="K")).to(where)

    return convert


def _cupy(values):
    import cupy

    return cupy.asarray(values)


DEVICES = {"torch": _tensor("cpu"), "cuda": _tensor("cuda"), "cupy": _cupy}
ITERATIVE = ("gd", "momentum", "cg")
BLAS = ThreadpoolController().select(user_api="blas")


@dataclass
class Result:
    counts: list = field(default_factory=list)  # routes, hand-overs and refusals
    misses: list = field(default_factory=list)


class Trial:
    """The design with its rows and columns shuffled, in some storage, and perhaps other units."""

    def __init__(self, design, truth, rng, device=None):
        (n, p), self.rng = design.X.shape, rng
        self.design, self.truth = design, truth
        rows = rng.permutation(n) if rng.random() < 0.3 else slice(None)
        self.order = rng.permutation(p) if rng.random() < 0.5 else np.arange(p)
        self.units = np.ones(p)
        unit_free = truth.rank == p and not design.ridge and design.X.max() < 1e200
        if unit_free and rng.random() < 0.3:
            self.units = 2.0 ** rng.integers(-40, 40, p)
        X = design.X[rows][:, self.order] * self.units
        mostly = "sparse" if "sparse" in design.size else "row-major"
        kinds = [kind for kind in STORAGES if kind != "sparse" or X.size < 3e5]
        self.storage = mostly if rng.random() < 0.6 else str(rng.choice(kinds))
        self.X = STORAGES[self.storage](X)
        self.y = design.Y[rows, 0] if design.Y.shape[1] == 1 else design.Y[rows]
        self.weights = None if design.weights is None else design.weights[rows]
        if device:
            self.storage = device
            self.X, self.y = (
                DEVICES[device](v) for v in (np.array(X, order=rng.choice(["C", "F"])), self.y)
            )
        # More BLAS threads than cores make a large factorisation very slow.
        self.threads = int(rng.choice([1, 2, 3, 8, 16] if p < 385 < n else [1, 2]))
        self.options = {"intercept": design.intercept, "ridge": design.ridge}

    def chunks(self):
        n = len(self.y)
        edges = np.unique([0, *self.rng.integers(1, n, self.rng.integers(1, 6)), n])
        for rows in map(slice, edges, edges[1:], strict=False):
            X = self.X.iloc[rows] if self.storage == "frame" else self.X[rows]
            yield X, self.y[rows], None if self.weights is None else self.weights[rows]

    def solve(self, method="auto"):
        limit = {"max_iter": 1500} if method in ITERATIVE else {}
        return normaleq.solve(self.X, self.y, method, weights=self.weights, **self.options, **limit)

    def path(self):
        """The design's ridge among others."""
        ridges, options = (
            [self.design.ridge, 1.0 + 30 * self.design.ridge],
            {"weights": self.weights},
        )
        found = search(
            check(self.X, self.y, **options, stay=True),
            self.design.intercept,
            np.array(ridges),
            lambda one: (one.leave_one_out(np.array(ridges)), one.solution(ridges[0])),
            True,
        )
        assert np.isfinite(found[0].ranking).all()
        return found[1]

    def accumulator(self):
        parts = [Accumulator(), Accumulator()]
        for X, y, weights in self.chunks():
            if self.storage == "frame" and parts[0].rows and parts[1].rows:
                X = X[X.columns[::-1]]
            parts[self.rng.integers(2)].update(X, y, weights)
        return parts[0].merge(pickle.loads(pickle.dumps(parts[1]))).solve(**self.options)

    def dask(self):
        import dask
        import dask.array as da

        X = self.X.toarray() if self.storage == "sparse" else np.asarray(self.X)
        lazy = da.from_array(X, chunks=(len(X) // self.rng.integers(1, 4) + 1, -1), name=False)
        with dask.config.set(scheduler="threads"):
            return normaleq.solve(lazy, self.y, weights=self.weights, **self.options)

    def estimator(self):
        from normaleq.estimator import LinearRegression

        model = LinearRegression(fit_intercept=self.design.intercept)
        first, *rest = self.chunks()
        if first[2] is not None and not first[2].any():
            return model.fit(self.X, self.y, self.weights).solution_
        with warnings.catch_warnings(action="ignore"):  # early chunks may lack a level
            if model.fit(*first).solution_.method == "cg":
                first, rest = None, []
            for chunk in rest[:-1]:
                model.partial_fit(*chunk)
        model = model.partial_fit(*rest[-1]) if rest else model.fit(self.X, self.y, self.weights)
        return model.solution_

    def inference(self):
        options = {"intercept": self.design.intercept, "weights": self.weights}
        self.statistics = normaleq.inference(self.X, self.y, **options)
        return self.statistics.fit

    def restored(self, values):
        """Values for the trial's columns, in the design's order and units."""
        values = np.reshape(values, (len(self.order), -1)) * self.units[:, None]
        return values[np.argsort(self.order)]


def allowed_error(interface, trial):
    """The manual's promise, with room for the reference's own error."""
    truth, rows = trial.truth, len(trial.y)
    floor = max(2e-12, 20 * truth.data_error, U * truth.sensitivity / 256)
    if interface in ("auto", "inference"):
        return max(floor, 4 * truth.qr_error)
    if interface in ITERATIVE:
        return max(floor, 1e-10)
    if interface in ("inverse", "cholesky"):
        null = trial.design.ridge and truth.rank < len(trial.order)
        squared = 8 * rows**0.5 * U * (truth.condition**2 + truth.sensitivity)
        return 3e-3 if null else max(floor, squared)
    return max(floor, 10 * truth.qr_error, 2 * rows**0.5 * U * truth.sensitivity)


def _statistics_are_wrong(trial):
    truth, found = trial.truth, trial.statistics
    if found.degrees_of_freedom <= 0 or truth.stderr_per_deviation is None:
        return False
    deviation = (truth.residual_squares[0] / found.degrees_of_freedom) ** 0.5
    if deviation < 1e-6 * np.abs(trial.y).min(initial=np.inf, where=trial.y != 0) + 1e-6:
        return False  # the fit is exact, and its residual is rounding error
    stderr = np.nan_to_num(trial.restored(found.stderr[trial.design.intercept :])[:, 0])
    expected = deviation * truth.stderr_per_deviation
    return not np.allclose(stderr, expected, 1e-7 + 1e-13 * truth.condition, 0)


def judge(interface, trial):
    """What was counted, and what was wrong."""
    design, truth, p = trial.design, trial.truth, trial.design.X.shape[1]
    run = getattr(trial, interface, None) or (lambda: trial.solve(interface))
    recording = warnings.catch_warnings(record=True, action="always")
    with recording as caught, BLAS.limit(limits=trial.threads):
        before = BLAS.info()
        try:
            fit = run()
        except SolveError as refusal:
            named = interface in (*ITERATIVE, "inverse", "cholesky", "qr")
            easy = truth.condition < 5 and truth.rank == p
            return [f"{interface}: refused"], [] if named and not easy else [str(refusal)]
        faults = ["the thread limits changed"] * (BLAS.info() != before)

    coef, allowed = trial.restored(fit.coef), allowed_error(interface, trial)
    if not (error := truth.error(coef)) <= allowed:
        faults.append(f"error {error:.1e} over {allowed:.1e}")
    spread = np.linalg.norm(truth.coef * truth.scale[:, None], axis=0)
    reach = np.linalg.norm(truth.mean / np.where(truth.scale, truth.scale, np.inf))
    room = allowed * (spread * reach + np.abs(truth.intercept) + design.Y[:4].std() + 1)
    if not np.all(np.abs(fit.intercept - truth.intercept) <= room):
        faults.append(f"intercept {fit.intercept} for {truth.intercept}")
    if fit.rank not in (None, truth.rank):
        faults.append(f"rank {fit.rank} for {truth.rank}")
    expected = [RankWarning] * (truth.rank < p and not design.ridge)
    if [warning.category for warning in caught] != expected:
        faults.append(f"warnings {[str(warning.message)[:80] for warning in caught]}")
    if interface == "inference" and _statistics_are_wrong(trial):
        faults.append("wrong standard errors")
    return _counts(interface, fit), [f"{fault} ({fit.reason})" for fault in faults]


ROUTES = {
    "uncorrelated": "dense CG",
    "X is sparse": "sparse CG",
    "X·Xᵀ is the smaller": "Cholesky of X·Xᵀ",
    "Gram matrix in float32": "float32 Cholesky",
    "Gram matrix in int16": "int16 Cholesky",
    "Gram matrix in float16": "float16 Cholesky",
    "a sketch costs less": "the sketch",
    "one float64 pass": "Cholesky, one pass",
    "corrected against X": "Cholesky, corrected",
    "X confirmed": "Cholesky, pivoted",
    "keeps enough digits": "Cholesky, refined",
    "Householder QR,": "QR",
    "no factorisation": "CG for lack of memory",
}


def _counts(interface, fit):
    """The route that answered and each hand-over before it, read from the fit's own reason."""
    taken, _, note = fit.reason.partition(" (")
    route = next((name for words, name in ROUTES.items() if words in taken), None)
    if route is None:
        return [f"{interface}: answered"]
    chain = [*re.findall(r"(?:^|; )([^;]+?) was left because", note), route.split(",")[0]]
    hand_overs = [f"hand-over: {a} → {b}" for a, b in zip(chain, chain[1:], strict=False)]
    return [f"{interface}: answered", f"route: {route}", *hand_overs]


def run(seed, size=None, device=None):
    design, result = designs.draw(seed, size), Result()
    rng = np.random.default_rng([seed, 1])
    try:
        with BLAS.limit(limits=1 + (design.X.size > 2e6)):
            truth = reference.solve(design)
    except reference.Doubtful:
        return Result(["design: rank in doubt, not judged"])
    others = ["inverse", "cholesky", "qr", "svd", *ITERATIVE, "cg", "accumulator", "dask"]
    if not design.ridge:
        others += ["estimator", "estimator"] + ["inference"] * 2 * (design.Y.shape[1] == 1)
    others = others[:8] if device else others  # the named methods
    result.counts.append(f"design: {design.size}")
    chosen = ["auto", *map(str, rng.choice(others, 1 + (design.X.size < 2e5)))]
    for interface in chosen + ["sketch"] * (seed % 3 == 0) + ["path"] * (seed % 3 == 1):
        trial = Trial(design, truth, rng, device)
        # Other machines would choose other routes.
        with machine((None, 4, 12, 60)[seed % 4], integers=seed % 5 > 1):
            counts, faults = judge(interface, trial)
        result.counts += [*counts, f"threads: {trial.threads}"]
        where = f"seed {seed}, {interface}, {trial.storage}, {trial.threads} threads"
        result.misses += [f"{where}: {f}\n    {design}, κ={truth.condition:.0e}" for f in faults]
    return result
