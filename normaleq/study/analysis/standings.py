"""Who wins how often, and by how much the others lose (Dolan and Moré, 2002)."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from statistics import median

from normaleq.study.cells import Case, Row

_RACES = ("features", "samples", "conditioning", "sparse", "real")


@dataclass(frozen=True)
class Standings:
    """The entrants on a set of problems, under one goal."""

    times: dict[Case, dict[str, float]]  # infinite where an entrant ran and missed the target
    kinds: dict[str, str]

    def winner(self, case: Case, without: str = "") -> str | None:
        times = {
            name: t for name, t in self.times[case].items() if t < math.inf and name != without
        }
        return min(times, key=times.__getitem__, default=None)

    def ratios(self, solver: str) -> list[float]:
        """Its time over the winner's, on each problem that it solved."""
        return sorted(
            times[solver] / min(times.values())
            for times in self.times.values()
            if times.get(solver, math.inf) < math.inf
        )

    def table(self) -> list[Row]:
        wins = Counter(self.winner(case) for case in self.times)
        # `auto` chooses among the others, and so hides which kind of method is the faster.
        named = Counter(self.winner(case, "auto") for case in self.times)
        rows = [
            {"solver": solver, "kind": kind, "wins": wins[solver]}
            | {"wins_without_auto": named[solver], "solved": len(ratios := self.ratios(solver))}
            | {"entered": sum(solver in times for times in self.times.values())}
            | {"median_ratio": median(ratios) if ratios else None}
            for solver, kind in self.kinds.items()
        ]
        return sorted(
            rows, key=lambda row: (-row["wins"], -row["wins_without_auto"], -row["solved"])
        )


def of(rows: list[Row], goal: str, real: bool) -> Standings | None:
    """A problem with any noisy timing is left out whole, since that one might have won."""
    rows = [
        row
        for row in rows
        if row["sweep"] in _RACES
        and (row["goal"], row["family"] == "real") == (goal, real)
        and row["status"] != "skipped"
    ]
    usual = Counter(row["target"] for row in rows).most_common(1)
    rows = [row for row in rows if row["target"] == usual[0][0]]
    noisy = {Case.of(row) for row in rows if row["noisy"]}
    times: dict[Case, dict[str, float]] = defaultdict(dict)
    for row in rows:
        times[Case.of(row)][row["solver"]] = row["seconds"] if row["status"] == "ok" else math.inf
    raced = {case: own for case, own in times.items() if len(own) > 1 and case not in noisy}
    # A table that was split again is still one problem.
    first: dict[tuple[object, ...], Case] = {}
    for case in sorted(raced, key=lambda case: case.seed):
        first.setdefault(
            (case.family, case.problem, case.rows, case.features, case.condition), case
        )
    raced = {case: raced[case] for case in first.values()}
    entered = {name for own in raced.values() for name in own}
    kinds = {row["solver"]: row["kind"] for row in rows if row["solver"] in entered}
    return Standings(raced, kinds) if raced else None
