"""Rough times and memory for planning a study, corrected by each row as it comes in."""

import math
from collections import defaultdict
from dataclasses import replace

from normaleq.kernels.costs import USUAL
from normaleq.study.cells import COEFFICIENTS, PATH, PREDICTION, Case, Cell, Row
from normaleq.study.plan.entrants import entrant

OVERHEAD = 0.12  # seconds around each solve
_TO_PREDICT = 20  # passes
_PATH_READS, _EIGENVECTORS = 3, 12  # for a step on twenty penalties; multiples of p³


def _prior(cell: Cell) -> float:
    case, solver = cell.case, entrant(cell.solver)
    n, p = case.rows, case.features
    read = 3e-5 + USUAL.seconds(0, case.entries * (50 if case.sparse else 10))
    if solver.steps and cell.goal == PREDICTION:
        return read * _TO_PREDICT
    if case.sparse:
        if solver.steps or cell.solver == "auto":
            return read * (
                20 + (solver.steps or (lambda *_: 60))(case.typical_condition, cell.target)
            )
        n = 0 if solver.flops[0] == 1 else n
    if n < p and not case.sparse and (solver.loses == 1 or cell.solver == "ridge-cholesky"):
        n, p = p, n  # these work on the smaller side
    steps = min(solver.steps(case.typical_condition, cell.target) + 8, 1e5) if solver.steps else 0
    flops = max(solver.flops[0] * n + solver.flops[1] * p, 0) * p * p
    if cell.goal == PATH:
        steps, flops = steps * _PATH_READS, flops and flops + _EIGENVECTORS * p**3
    return read * (8 + steps) + USUAL.seconds(flops, 0)


def _drawing_seconds(case: Case) -> float:
    return case.entries * {"independent": 5e-9, "sparse": 6e-8}.get(case.family, 1e-8)


def problem_bytes(case: Case) -> float:
    copies = 2.5 if case.problem else 1  # checking the reference answer takes a copy
    return copies * case.entries * (40 if case.sparse else 8) + 32 * case.rows


def working_bytes(cell: Cell) -> float:
    case, solver = cell.case, entrant(cell.solver, cell.goal)
    if case.sparse and cell.solver == "auto":
        return 200.0 * case.features
    copies = solver.copies * (case.entries if solver.steps else case.rows * case.features)
    order = min(case.rows, case.features) if solver.loses == 1 else case.features
    return 8 * (copies + solver.squares * order * case.features)


class Forecast:
    """Scales a prior by how far off it was for the most similar measurement."""

    def __init__(self) -> None:
        self._seen: dict[str, list[tuple[str, float, float]]] = defaultdict(list)

    @staticmethod
    def _kind(cell: Cell) -> str:
        """Cells of one kind miss their priors alike."""
        iterative = bool(entrant(cell.solver).steps) or cell.solver == "auto"
        wide = cell.case.rows < cell.case.features
        goal = cell.goal * (iterative or cell.goal == PATH)
        return f"{cell.case.sparse} {wide} {cell.case.family * iterative} {goal}"

    def learn(self, row: Row) -> None:
        if row["seconds"] and row["status"] in ("ok", "inaccurate", "timeout"):
            prior = _prior(cell := Cell.of(row))
            if row["status"] != "timeout" or row["seconds"] > self.seconds(cell):
                self._seen[row["solver"]].append((self._kind(cell), prior, row["seconds"] / prior))

    def seconds(self, cell: Cell) -> float:
        prior, kind = _prior(cell), self._kind(cell)

        def distance(seen: tuple[str, float, float]) -> float:
            return abs(math.log(seen[1] / prior)) + 3 * (seen[0] != kind)

        _, nearest, factor = min(self._seen[cell.solver], key=distance, default=("", prior, 1.0))
        if factor > 1 and nearest * factor < 0.01 and nearest < prior:
            return prior + nearest * (factor - 1)  # in so short a time, the excess is a fixed cost
        return prior * factor

    def rival_seconds(self, cell: Cell) -> float:
        """Of the normal equation on this problem: tuned against tuned, plain against plain."""
        rival = "textbook" if entrant(cell.solver).plain else "cholesky"
        if cell.case.rows < cell.case.features:  # it needs a penalty, and then works on X·Xᵀ
            rival = "auto" if cell.goal == PREDICTION else "numpy-lstsq"
        return self.seconds(replace(cell, solver=rival))

    def setup_seconds(self, cell: Cell) -> float:
        """To make the problem, and to work out what its judge must know."""
        solves = 3 if cell.case.problem or cell.goal != COEFFICIENTS else 0
        exact = replace(cell, solver="cholesky")
        return _drawing_seconds(cell.case) + (solves and solves * self.rival_seconds(exact))
