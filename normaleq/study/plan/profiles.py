"""What each profile measures. All three front ends take their cells from here."""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from normaleq.errors import UsageError
from normaleq.methods import METHODS
from normaleq.study.cells import (
    COEFFICIENTS,
    DEFAULT_TARGET,
    FAMILIES,
    GOALS,
    MARGIN,
    PATH,
    PREDICTION,
    Case,
    Cell,
)
from normaleq.study.plan import real
from normaleq.study.plan.entrants import (
    FACTORING,
    ITERATIVE,
    LESSONS,
    ON_PATH,
)

RACERS = (*ITERATIVE, *FACTORING)
_EVERYONE = (*METHODS, "textbook", "numpy-lstsq", "sklearn", "sklearn-sgd")
SPARSE = ("cholesky", *ITERATIVE, "auto", "scipy-lsqr")
_LEARNERS = (*ITERATIVE, "lbfgs", "sgd", "adam")
PREDICTORS = ("cholesky", "textbook", *_LEARNERS, "textbook-gd")
# The direct methods come first, since their times decide how long the others may take.
ON_REAL = {
    COEFFICIENTS: (
        *(
            "cholesky",
            "inverse",
            "qr",
            "svd",
            "sketch",
            "auto",
            "textbook",
            "numpy-lstsq",
            "sklearn",
        ),
        *(*ITERATIVE, "lbfgs", "textbook-gd", "scipy-lsqr"),
    ),
    PREDICTION: ("auto", "ridge-cholesky", *PREDICTORS, "ridge-lsqr"),
}
TARGETS = {COEFFICIENTS: DEFAULT_TARGET, PREDICTION: MARGIN, PATH: DEFAULT_TARGET}
RIVALS = ("ridge-cholesky", "ridge-lsqr", "intelex", "sklearn", "numpy-lstsq", "statsmodels")
TIGHT_TARGET = 1e-10
PEER_TARGET = 1e-9


@dataclass(frozen=True)
class Profile:
    cells: tuple[Cell, ...]
    seconds: float  # the budget, unless the user gives one
    patience: float  # a solve that is predicted to take longer is skipped
    main_search: float = 0  # seconds for the main crossover, unless the user gives a budget
    other_search: float = 0  # and for the others
    required: frozenset[Cell] = frozenset()  # measured however long they take
    main: tuple[tuple[str, float, str], ...] = ()  # family, n/p and goal of the main series; or all

    def is_main(self, cell: Cell) -> bool:
        case = cell.case
        series = case.family, round(case.rows / case.features, 2), cell.goal
        return not self.main or (series in self.main and cell.target != TIGHT_TARGET)


def cells_for(
    sweep: str,
    cases: Iterable[Case],
    solvers: Sequence[str],
    target: float | None = None,
    goal: str = COEFFICIENTS,
) -> Iterator[Cell]:
    for case in cases:
        turn = 0 if case.problem else case.seed % len(solvers)  # no solver always runs first
        for solver in (*solvers[turn:], *solvers[:turn]):
            yield Cell(case, solver, target or TARGETS[goal], sweep, goal)


def seeded(cases: Iterable[Case], seeds: int, up_to: float) -> list[Case]:
    """Each case with several seeds, while np² is small enough to repeat."""
    return [
        replace(case, seed=seed)
        for case in cases
        for seed in range(seeds if case.entries * case.features <= up_to else 1)
    ]


def ladder(family: str, ratio: int, sizes: Iterable[int]) -> list[Case]:
    problem = real.GROWN if family == "real" else None
    return [Case(family, ratio * p, p, problem=problem) for p in sizes]


def _conditioned(features: int, conditions: Iterable[float]) -> list[Case]:
    return [Case("conditioned", 5 * features, features, float(kappa)) for kappa in conditions]


def _lessons(features: int, targets: Sequence[float]) -> Iterator[Cell]:
    plain, unscaled = Case("independent", 1000, 200), Case("unscaled", 1000, 200)
    yield from cells_for("lessons", [plain], ("gd", *LESSONS, "textbook", "inverse"))
    yield from cells_for("lessons", [unscaled], ("gd", "gd-unscaled", "textbook", "inverse"))
    case = Case("independent", 5 * features, features)
    yield from cells_for("accuracy", [case], ("cholesky", "qr", "auto"))
    for target in targets:
        yield from cells_for("accuracy", [case], ITERATIVE, target)


def _paths(cases: Iterable[Case]) -> Iterator[Cell]:
    return cells_for("features", cases, tuple(ON_PATH), goal=PATH)


def _real(names: Iterable[str], solvers: Sequence[str] | None = None) -> Iterator[Cell]:
    for name in names:
        for goal in GOALS:
            entered = [one for one in ON_REAL[goal] if solvers is None or one in solvers]
            yield from cells_for("real", [real.problems()[name].case()], entered, goal=goal)


def _against_peers(shapes: Iterable[tuple[int, int]], seed: int = 0) -> Iterator[Cell]:
    """Each shape with both families; the memory orders alternate."""
    for number, (n, p) in enumerate(shapes):
        for family, order in zip(FAMILIES[:2], ("CF", "FC")[number % 2], strict=True):
            case = Case(family, n, p, order=order, seed=seed)
            yield from cells_for("peers", [case], ("auto", *RIVALS), PEER_TARGET)


def _random_shapes(seed: int) -> Iterator[tuple[int, int]]:
    """From 10 to 4,000 features: five shapes whose X is over 150 MB, and five smaller ones."""
    rng = random.Random(seed)
    for large in False, True:
        for stratum in range(5):
            p = round(10 * (400 if large else 150) ** ((stratum + rng.random()) / 5))
            least, most = (max(2e7, 2 * p * p), 5e7) if large else (max(1e5, 2 * p * p), 1.8e7)
            yield round(math.exp(rng.uniform(math.log(least), math.log(most))) / p), p


def _peers(seed: int) -> Profile:
    cases = [problem.case() for problem in real.problems().values() if problem.features]
    dense = [case for case in cases if not case.sparse]
    cells = _against_peers(_random_shapes(seed), seed)
    return Profile((*cells, *cells_for("peers", dense, ("auto", *RIVALS), PEER_TARGET)), 1700, 5)


def _tiny() -> Profile:
    cells = [
        *cells_for(
            "features", ladder("independent", 5, (20, 60, 180)), ("gd", "cholesky", "inverse")
        ),
        *cells_for("samples", [Case("independent", n, 10) for n in (1000, 10_000)], ("gd", "qr")),
        *cells_for("conditioning", _conditioned(20, (10, 1e6)), ("cholesky", "qr")),
        *_real(["concrete-quadratic"], ("cholesky", "cg")),
    ]
    return Profile(tuple(cells), seconds=60, patience=1)


_FEW_REAL = ("hotel-one-hot", "colleges-quadratic", "sunspots-lagged", "diamonds-fourier")
_FEW_REAL_SOLVERS = ("cholesky", "qr", "auto", "gd", "cg", "sgd")


def _quick() -> Profile:
    core, pair = ("gd", "cholesky"), ("textbook-gd", "textbook")
    kappas = (3, 10, 30, 1e4, 1e6, 1e8, 1e10)
    tall = [Case("independent", n, 50) for n in (1000, 10_000, 50_000, 250_000)]
    to_predict = ladder("independent", 5, (20, 80, 300, 900))
    cells = [
        *cells_for("features", ladder("independent", 20, (50, 150, 400, 800)), RACERS),
        *cells_for("features", ladder("independent", 20, (1300,)), core),
        *cells_for("features", ladder("independent", 5, (50, 150, 400)), _EVERYONE),
        *cells_for("features", ladder("independent", 5, (1000,)), (*RACERS, "svd", "auto")),
        *cells_for("features", ladder("independent", 5, (50, 150, 400)), pair),
        *cells_for("features", ladder("independent", 5, (2000,)), (*core, "cg", "inverse")),
        *cells_for("features", ladder("independent", 2, (100, 300, 800, 1600)), RACERS),
        *cells_for("features", ladder("correlated", 5, (50, 150, 400)), (*ITERATIVE, "cholesky")),
        *cells_for("features", to_predict, ("cholesky", "gd", "cg", "sgd"), goal=PREDICTION),
        *_paths(ladder("independent", 20, (50, 150, 400, 800))),
        *cells_for("samples", tall, (*core, "cg", "inverse", "qr", "sketch", "auto")),
        *cells_for("conditioning", _conditioned(60, kappas), (*FACTORING, "sketch", "auto")),
        *cells_for("conditioning", _conditioned(60, kappas[:3]), ITERATIVE),
        *cells_for("sparse", ladder("sparse", 4, (100, 400, 1500, 10_000)), SPARSE),
        *_real(_FEW_REAL, _FEW_REAL_SOLVERS),
        *_lessons(400, (1e-2, 1e-6, 1e-10)),
    ]
    main = (("independent", 20, COEFFICIENTS),)
    return Profile(tuple(dict.fromkeys(cells)), 79, 1.5, main_search=27, other_search=4, main=main)


def _real_problems() -> Profile:
    """Every real problem under both goals, and one of them grown from 30 features to 12,000."""
    fixed = [name for name, problem in real.problems().items() if problem.features]
    small = seeded(ladder("real", 3, (30, 100, 300, 1000)), 2, 1e9)
    middle, top, beyond = (ladder("real", 3, sizes) for sizes in ((2000, 4000), [10**4], [12_000]))
    few = ("cholesky", "gd", "cg")
    cells = list(_real(fixed))
    for goal in GOALS:
        cells += cells_for("features", small + middle, ON_REAL[goal], goal=goal)
        cells += cells_for(
            "features", top, ("cholesky", *_LEARNERS) if goal == PREDICTION else few, goal=goal
        )
    cells += cells_for("features", beyond, (*few, "sgd"), goal=PREDICTION)
    cells += _paths(small + middle)
    required = frozenset(cell for cell in cells if cell.case in top + beyond)
    return Profile(tuple(cells), 3600, 8, 30, 120, required, (("real", 3, PREDICTION),))


def _large(top: Sequence[int], most_rows: int, full: bool) -> Profile:
    def dense(family: str, ratio: int, sizes: Iterable[int]) -> list[Case]:
        return seeded(ladder(family, ratio, sizes), 3 if full else 2, 3e10)

    rows = [n for n in (10**3, 10**4, 10**5, 10**6, 10**7) if n <= most_rows]
    tall = seeded([Case("independent", n, 50) for n in rows], 2, 3e9)
    kappas = (2, 10, 30, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e10, 1e12)
    sparse = ladder("sparse", 4, (100, 300, 1000, 3000, 10_000, 20_000, 100_000, 1_000_000))
    five = dense("independent", 5, (50, 150, 400, 1000, 2000, 4000))
    to_predict = dense("independent", 5, (20, 80, 300, 1000))
    largest = ladder("independent", 2, top)
    correlated = ladder("correlated", 5, (50, 150, 400, 1000, 2000, 4000))
    decisive = correlated[-2:] + ladder("correlated", 5, [10_000] * full)
    deciding = list(cells_for("features", decisive, ("cholesky", "cg", "gd")))
    hard = [Case("conditioned", 100_000, 500, kappa) for kappa in (1e2, 1e4, 1e8, 1e12)]
    shapes = [(10**4, 20), (10**6, 10), (300_000, 50), (50_000, 200), (20_000, 1000), (6000, 3000)]
    cells = [
        *cells_for("features", dense("independent", 2, (50, 150, 400, 1000, 2000)), _EVERYONE),
        *cells_for("features", dense("independent", 2, (3500, 6000)), (*RACERS, "svd", "auto")),
        *cells_for("features", largest, (*RACERS, "auto")),
        *cells_for("features", five, RACERS),
        *cells_for("features", five, ITERATIVE, TIGHT_TARGET),
        *cells_for("features", dense("independent", 20, (50, 150, 400, 1000, 2000)), RACERS),
        *deciding,
        *cells_for("features", correlated, RACERS),
        *cells_for("samples", tall, _EVERYONE),
        *cells_for("conditioning", _conditioned(100, kappas), _EVERYONE[:-1]),
        *cells_for("conditioning", _conditioned(2000, (1.5, 4, 10, 100, 1e4)), RACERS),
        *cells_for("conditioning", hard, ("cholesky", "qr", "sketch", "auto")),
        *cells_for("sparse", sparse[: None if full else -1], SPARSE),
        *cells_for("sparse", [] if full else sparse[-1:], SPARSE[:-1]),
        *cells_for(
            "features", [case for case in five if case.features <= 2000], ("textbook-gd", "lbfgs")
        ),
        *cells_for("features", to_predict, PREDICTORS, goal=PREDICTION),
        *_paths(dense("independent", 20, (50, 150, 400, 1000, 2000, 3000))),
        *_paths(ladder("independent", 5, (150, 400, 1000, 2000, 4000))),
        *_real((*_FEW_REAL, "diamonds-one-hot", "lectures-effects")),
        *_lessons(2000, (1e-2, 1e-4, 1e-6, 1e-8, 1e-10, 1e-12)),
        *_against_peers([*shapes, (20_000, 10_000)] if full else shapes[:4]),
    ]
    always = *ITERATIVE, "inverse", "cholesky", "qr", "auto"
    required = set(cells_for("features", largest, always))
    # The textbook's formula goes no further, as OpenBLAS can crash on its X.T @ X at 16,000.
    required |= {*deciding, *cells_for("features", largest[:full], ["textbook"])}
    required |= {cell for cell in cells if cell.sweep == "sparse" and cell.solver in ITERATIVE}
    main = tuple(("independent", ratio, COEFFICIENTS) for ratio in (2, 5, 20))
    limits = (7000, 25, 300, 100) if full else (1700, 8, 100, 50)
    return Profile(tuple(dict.fromkeys(cells)), *limits, frozenset(required), main)


NAMES = ("quick", "standard", "full", "real", "peers", "tiny")


def named(name: str, seed: int = 0) -> Profile:
    """A profile. Another seed gives other problems and, for `peers`, other shapes."""
    if name not in NAMES:
        raise UsageError(f"Unknown profile {name!r}. Choose one of {', '.join(NAMES)}.")
    if name == "peers":
        return _peers(seed)
    if name in ("tiny", "quick", "real"):
        profile = {"tiny": _tiny, "quick": _quick, "real": _real_problems}[name]()
    elif name == "standard":
        profile = _large((10_000, 12_000), 10**6, full=False)
    else:
        profile = _large((10_000, 12_000, 16_000, 20_000), 10**7, full=True)

    def reseeded(cell: Cell) -> Cell:
        return replace(cell, case=replace(cell.case, seed=cell.case.seed + 100 * seed))

    required = frozenset(map(reseeded, profile.required))
    return replace(profile, cells=tuple(map(reseeded, profile.cells)), required=required)
