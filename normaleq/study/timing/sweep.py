"""Measure cells into a log, and skip with a reason those that cannot fit."""

import math
from collections import Counter, defaultdict
from importlib.util import find_spec

from normaleq import extras, memory
from normaleq.study import results, rows
from normaleq.study.cells import PATH, PREDICTION, Cell, Row
from normaleq.study.plan import forecast, real
from normaleq.study.plan.entrants import entrant
from normaleq.study.plan.profiles import Profile
from normaleq.study.timing.isolation import Bench

# Where no one can say how many steps an iteration needs, or it is sure to lose, it may take this
# many times as long as the normal equation. On a large problem that shrinks, to the second figure.
_LEAD, _LEAST_LEAD = 30, 1.5


def _count_solves(cell: Cell) -> int:
    """Return 2 if tuning or a warm-up precedes the timed solve, and otherwise 1."""
    solver = entrant(cell.solver, cell.goal)
    return 2 if solver.tuned or solver.outside else 1


class Sweep:
    def __init__(self, bench: Bench, log: results.Log, profile: Profile, plan: str = "") -> None:
        self.bench, self.log, self.profile, self.plan = bench, log, profile, plan
        self.forecast = forecast.Forecast()
        self.deadline = math.inf  # on the bench's budget clock
        self.versions = {name: bench.version(name) for name in bench.outside}
        self.marks: Row = {}  # added to each row
        self.tried: set[Cell] = set()
        self._fates: dict[str, Counter[str]] = defaultdict(Counter)
        self._repeats = Counter[bool]()
        self._clock = bench.read_budget_clock()
        self._resume()

    def _resume(self) -> None:
        """Noisy timings are measured again. A skip is open to another plan, or to a quieter run."""
        standing = [
            row
            for row in rows.current(self.log.rows)
            if self.versions.get(row["solver"], row["solver_version"]) == row["solver_version"]
        ]
        disturbed = any(row["noisy"] and row["sweep"] != "search" for row in standing)
        self.spent = [row for row in standing if row.get("plan") == self.plan and not row["noisy"]]
        for row in standing:
            final = row.get("plan") == self.plan and not disturbed
            if row["failure"] == "no_data":
                final = final and not find_spec(real.PACKAGE)
            if not row["noisy"] and (final or row["status"] != "skipped"):
                self._learn(row)

    def _learn(self, row: Row) -> None:
        self.tried.add(Cell.of(row))
        self._fates[row["solver"]][row["failure"] or "ok"] += 1
        self.forecast.learn(row)

    def add(self, row: Row) -> None:
        now, version = self.bench.read_budget_clock(), self.versions.get(row["solver"])
        stamp = {"run": self.bench.run, "replicate": 0, "threads": self.log.machine["threads"]}
        defaults = stamp | {"device": self.bench.device} | entrant(row["solver"]).traits()
        row = row | {key: value for key, value in defaults.items() if key not in row}
        row |= self.marks | {"wall": now - self._clock, "plan": self.plan}
        self._clock = now
        self.spent.append(self.log.add(row | ({"solver_version": version} if version else {})))
        self._learn(self.spent[-1])

    def get_seconds_left(self) -> float:
        return self.deadline - self.bench.read_budget_clock()

    def _limit(self, cell: Cell) -> float:
        """The seconds after which a run is stopped."""
        patience, open_ended = self.profile.patience, cell.goal == PREDICTION or cell.case.problem
        expected, rival = self.forecast.seconds(cell), self.forecast.rival_seconds(cell)
        hopeless = cell in self.profile.required and expected > max(patience, 3 * rival)
        if not ((open_ended or hopeless) and entrant(cell.solver).steps):
            return max(3 * patience, 4 * expected)
        return max(min(_LEAD * rival, patience / 5), 0.1, _LEAST_LEAD * rival)

    def _solve_seconds(self, cell: Cell) -> float:
        return min(self.forecast.seconds(cell), self._limit(cell))

    def _too_slow(self, cell: Cell) -> bool:
        seconds = self._solve_seconds(cell)
        return seconds > self.profile.patience and cell not in self.profile.required

    def obstacle(self, cell: Cell) -> tuple[str, str] | None:
        """A failure code and a reason, if the cell is to be skipped."""
        solver, fates, case = entrant(cell.solver, cell.goal), self._fates[cell.solver], cell.case
        if cell.solver in self.bench.unloaded:
            return "not_loaded", f"it could not be loaded: {self.bench.unloaded[cell.solver]}"
        if not solver.installed():
            return "not_installed", f"{solver.needs} is not installed"
        if case.problem and not find_spec(real.PACKAGE):
            return "no_data", extras.advice(real.EXTRA, "a real problem")
        if case.problem and case.rows > (most := real.problems()[case.problem].rows):
            return "unsupported", f"the table has only {most:,} rows to fit"
        if not solver.runs_on(self.bench.device):
            return "unsupported", f"it does not run on the device {self.bench.device}"
        if case.sparse and not solver.sparse:
            return "unsupported", "it does not take sparse X"
        if cell.goal not in solver.goals:
            return (
                "unsupported",
                f"it takes no {'path of penalties' if cell.goal == PATH else 'ridge penalty'}",
            )
        stuck = fates["hung"] or fates["crashed"] > 2 or (solver.outside and fates["stopped"] > 2)
        if stuck and not fates["ok"] + fates["missed_target"]:
            return "unreliable", "it has only hung or crashed so far"
        if shortage := self._shortage(cell):
            return "memory", shortage
        if self._too_slow(cell):
            seconds, limit = self._solve_seconds(cell), self.profile.patience
            return "too_slow", (
                f"it would take about {seconds:,.1f} s, over the limit of {limit:g} s a solve"
            )
        return None

    def _shortage(self, cell: Cell) -> str | None:
        """Why the cell would not fit in memory, if it would not."""
        solver, case = entrant(cell.solver, cell.goal), cell.case
        needed, held = forecast.working_bytes(cell), self.bench.problem
        if size := 1e9 * self.log.machine.get("device_gb", 0):
            needed = 8 * case.entries * 1.1 + (needed + 8 * case.features**2) * (not solver.steps)
            more = memory.describe(needed)
            return f"it needs about {more} of the device's memory" if needed > 0.97 * size else None
        if solver.outside or not held or held[0] != case:
            freed = 8 * held[0].entries if held and not solver.outside else 0
            needed += forecast.problem_bytes(case) - freed
        if memory.fits(1.05 * needed):
            return None
        more, free = memory.describe(needed), memory.describe(memory.available())
        return f"it needs about {more} more memory, and {free} is free"

    def seconds(self, cells: list[Cell]) -> float:
        """The forecast for some cells of one problem, less those that would be skipped for time."""
        kept = [cell for cell in cells if not self._too_slow(cell)]
        total = sum(
            self._solve_seconds(cell) * _count_solves(cell) + forecast.OVERHEAD for cell in kept
        )
        fresh = bool(kept) and self.bench.problem != (kept[0].case, kept[0].goal)
        return total + (self.forecast.setup_seconds(kept[0]) if fresh else 0)

    def skip(self, cell: Cell, failure: str, reason: str) -> None:
        self.add(cell.row("skipped", failure=failure, reason=reason))

    def measure(self, cell: Cell, limit: float | None = None) -> None:
        """Record the cell, twice if the machine was busy and a second try has been helping."""
        if obstacle := self.obstacle(cell):
            self.skip(cell, *obstacle)
            return
        limit = limit or self._limit(cell)
        row = self.bench.measure(cell, min(limit, max(0.5, self.get_seconds_left())))
        self.add(row)
        helping, seconds = self._repeats[True] <= 3 + 2 * self._repeats[False], row["seconds"] or 0
        if row.get("noisy") and helping and 2 * seconds < self.get_seconds_left():
            row = self.bench.measure(cell, limit)
            self._repeats[bool(row.get("noisy"))] += 1
            self.add(row)
