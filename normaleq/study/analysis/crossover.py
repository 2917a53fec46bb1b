"""Where an iterative method overtakes a direct one, in each series of problems."""

import math
from collections import defaultdict
from dataclasses import asdict, dataclass
from typing import NamedTuple, Self

import numpy as np

from normaleq.study.analysis.locate import Estimate, locate
from normaleq.study.cells import COEFFICIENTS, PREDICTION, Case, Cell, Row
from normaleq.study.plan.entrants import FACTORING
from normaleq.study.rows import process_of

SWEEPS = ("features", "sparse", "search")


class Series(NamedTuple):
    """Problems that differ only in size and seed, and what is asked of their solvers."""

    family: str
    rows_per_feature: float
    target: float
    condition: float | None = None
    goal: str = COEFFICIENTS
    problem: str | None = None

    @classmethod
    def of(cls, row: Row) -> Self:
        ratio = round(row["rows"] / row["features"], 2)
        ratio = int(ratio) if ratio == int(ratio) else ratio
        return cls(
            row["family"], ratio, row["target"], row["condition"], row["goal"], row["problem"]
        )

    def cell(self, solver: str, features: int, seed: int = 0) -> Cell:
        rows = max(round(self.rows_per_feature * features), features + 3)
        case = Case(self.family, rows, features, self.condition, "C", seed, self.problem)
        return Cell(case, solver, self.target, "search", self.goal)


@dataclass(frozen=True)
class Crossover:
    solver: str
    against: str
    series: Series
    estimate: Estimate
    pairs: int
    processes: int = 1  # in which the pairs were timed

    def as_json(self) -> Row:
        named = {"solver": self.solver, "against": self.against}
        found = asdict(self.estimate)
        found["faster_at_largest"] = named.get(found["faster_at_largest"])
        counts = {"pairs": self.pairs, "processes": self.processes}
        return named | self.series._asdict() | found | counts

    @property
    def is_headline(self) -> bool:
        return (self.solver, self.against, self.series.family) == ("gd", "cholesky", "independent")


def counts_for(row: Row, target: float) -> bool:
    """Whether a row says how long its solver takes to reach the target.

    A direct method takes the same time whatever is asked, so its error alone decides.
    """
    if (row["aims"] or row["goal"] == PREDICTION) and row["target"] != target:
        return False
    if row["status"] not in ("ok", "inaccurate"):
        return bool(row["status"] == "timeout" and row["seconds"])
    if row["error"] is None:
        return bool(row["status"] == "ok" and row["target"] <= target)
    return bool(row["error"] <= target and (row["status"] == "ok" or row["target"] < target))


def series_of(rows: list[Row]) -> dict[Series, list[Row]]:
    """The rows that count for each series."""
    shapes: dict[Series, list[Row]] = defaultdict(list)
    for row in rows:
        if row["sweep"] in SWEEPS:
            shapes[Series.of(row)._replace(target=0.0)].append(row)
    return {
        shape._replace(target=target): [row for row in found if counts_for(row, target)]
        for shape, found in shapes.items()
        for target in sorted({row["target"] for row in found}, reverse=True)
    }


def _compare(
    mine: dict[Case, list[Row]], theirs: dict[Case, list[Row]]
) -> list[tuple[Row, Row, float]]:
    points = []
    for case in filter(theirs.__contains__, mine):
        for a, b in zip(mine[case], theirs[case], strict=False):
            ratio = math.log(a["seconds"] / b["seconds"])
            # A timeout is a lower bound: it counts only where it already shows the loser.
            if (a if ratio < 0 else b)["status"] != "timeout":
                points.append((a, b, ratio))
    return points


def _crossover(series: Series, points: list[tuple[Row, Row, float]]) -> Crossover:
    mine, theirs, ratios = zip(*points, strict=True)
    processes = [str(process_of(row)) for row in theirs]
    sizes = np.array([row["features"] for row in mine])
    stopped = ["timeout" in (a["status"], b["status"]) for a, b, _ in points]
    estimate = locate(sizes, np.array(ratios), np.array(processes), np.array(stopped))
    names = mine[0]["solver"], theirs[0]["solver"]
    return Crossover(*names, series, estimate, len(points), len(set(processes)))


def in_series(series: Series, rows: list[Row]) -> list[Crossover]:
    timed: dict[str, dict[Case, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        timed[row["solver"]][Case.of(row)].append(row)
    racers = {row["solver"]: row["kind"] for row in rows if row["kind"] != "direct"}
    pairs = [
        _compare(timed[solver], timed[against])
        for solver in sorted(racers, key=lambda name: (racers[name], name != "gd", name))
        for against in FACTORING
    ]
    return [_crossover(series, points) for points in pairs if points]


def find(rows: list[Row]) -> list[Crossover]:
    """Every crossover in the rows of one machine; gradient descent against Cholesky first."""
    found = [one for series, part in series_of(rows).items() for one in in_series(series, part)]

    def place(one: Crossover) -> tuple[bool, str, str, float, float]:
        series = one.series
        return not one.is_headline, series.goal, series.family, -series.target, series[1]

    return sorted(found, key=place)
