"""Order a profile's work so that, wherever the budget ends, the most telling part is done.

The grid runs from small problems to large. At intervals it pauses for a visit to the main
crossover, each in a fresh process, so that the crossover's interval reflects the whole run. Other
crossovers get the time that is left.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from normaleq.study import rows
from normaleq.study.analysis import crossover
from normaleq.study.analysis.crossover import Crossover
from normaleq.study.cells import Case, Cell
from normaleq.study.timing import search
from normaleq.study.timing.sweep import Sweep

# What is being measured, and about how many seconds are left.
Progress = Callable[[str, float], None]

_VISITS = 6
_MAIN_SHARE = 0.3  # of a budget that the user gave
_NO_TIME = "no_time", "the time budget ran out"


class Schedule:
    """The budget counts what the same plan has already spent, so a resumed study ends where an
    unbroken one would. With `fill`, the search uses all of it.
    """

    def __init__(self, sweep: Sweep, budget: float, fill: bool, progress: Progress) -> None:
        self.sweep, self.profile = sweep, sweep.profile
        self.budget, self.progress = budget, progress
        self.for_main = _MAIN_SHARE * budget if fill else self.profile.main_search
        self.for_others = math.inf if fill else self.profile.other_search
        self.renewed = sweep.bench.read_budget_clock()
        sweep.deadline = self.renewed + budget - sum(row["wall"] or 0 for row in sweep.spent)
        self.names = {cell.solver for cell in self.profile.cells}
        self.series = {crossover.Series.of(cell.row("")) for cell in self.profile.cells}
        self.waiting = self._problems_in_order()

    def _problems_in_order(self) -> list[list[Cell]]:
        """Small before large, the main series before the others, and first seeds before repeats."""
        groups: dict[tuple[Case, str], list[Cell]] = {}
        for cell in self.profile.cells:
            groups.setdefault((cell.case, cell.goal), []).append(cell)
        repeats, ranks = Counter[tuple[Case, str]](), {}
        for (case, goal), cells in groups.items():
            repeats[shape := (replace(case, seed=0), goal)] += 1
            size = case.entries * min(case.features, case.rows) ** 0.7 + 1e6
            main = any(cell.sweep == "features" and self.profile.is_main(cell) for cell in cells)
            ranks[case, goal] = size * (1 if main else 6) * (3 * repeats[shape] - 2)
            ranks[case, goal] *= cells[0].sweep != "threads"  # every count must have these
        ordered = (groups[key] for key in sorted(groups, key=ranks.__getitem__))
        left = ([cell for cell in cells if cell not in self.sweep.tried] for cells in ordered)
        return [cells for cells in left if cells]

    def _left(self) -> float:
        return self.sweep.get_seconds_left()

    def _searched(self, main: bool) -> float:
        """The seconds spent on the main crossover, or on the others."""
        return sum(
            row["wall"] or 0
            for row in self.sweep.spent
            if row["sweep"] == "search" and bool(row.get("main")) == main
        )

    def _owed(self) -> float:
        return max(0.0, self.for_main - self._searched(main=True))

    def _measure(self, cells: list[Cell]) -> None:
        work = sum(map(self.sweep.seconds, self.waiting)) + self._owed()
        work += max(0.0, self.for_others - self._searched(main=False))
        for done, cell in enumerate(cells):
            left, case = min(self._left(), work + self.sweep.seconds(cells[done:])), cell.case
            shape = f"{case.problem or case.family} {case.rows:,} × {case.features:,}"
            self.progress(f"{cell.solver}, {shape}", left)
            if self.sweep.seconds([cell]) < self._left():
                self.sweep.measure(cell)

    def _renew(self) -> None:
        self.sweep.bench.renew()
        self.renewed = self.sweep.bench.read_budget_clock()

    def _is_main(self, one: Crossover) -> bool:
        cell = one.series.cell(one.solver, one.estimate.largest or 2)
        return (one.solver, one.against) == ("gd", "cholesky") and self.profile.is_main(cell)

    def _next_pair(self, main: bool) -> list[Cell]:
        sweep = self.sweep
        found = [
            one
            for one in crossover.find(rows.trusted(sweep.log.rows))
            if {one.solver, one.against} <= self.names
            and one.series in self.series
            and self._is_main(one) == main
        ]
        # The main crossover is worth a longer wait than anything else.
        sweep.profile = replace(self.profile, patience=self.profile.patience * (4 if main else 1))

        def cost(cells: list[Cell]) -> float | None:
            seconds = sweep.seconds(cells)
            return None if seconds > self._left() or any(map(sweep.obstacle, cells)) else seconds

        return search.choose(found, search.FIRST_SEED + len(sweep.log.rows), cost)

    def _search(self, main: bool, fresh: bool = False) -> bool:
        """Time one more pair. False if there is none worth timing."""
        cells, before = self._next_pair(main), len(self.sweep.log.rows)
        if cells and fresh:
            self._renew()
        self.sweep.marks = {"main": True} if main else {}
        self._measure(cells)
        self.sweep.profile, self.sweep.marks = self.profile, {}
        return len(self.sweep.log.rows) > before

    def _visit(self) -> bool:
        until = self._searched(main=True) + min(self.for_main / _VISITS, self._owed())
        if not self._search(main=True, fresh=True):
            return False
        while self._searched(main=True) < until - 0.5 and self._search(main=True):
            pass
        return True

    def _visit_if_due(self) -> None:
        share = 1 - self._left() / self.budget
        if self._searched(main=True) < self.for_main * (share - 0.75 / _VISITS):
            self._visit()

    def _grid(self) -> None:
        """Measure each waiting problem that fits, whole, in the time that the visits leave."""
        for cells in list(self.waiting):
            if self.sweep.seconds(cells) < self._left() - self._owed():
                self.waiting.remove(cells)
                self._measure(cells)
                self._visit_if_due()

    def run(self) -> None:
        self._grid()
        while self._searched(main=False) < self.for_others and self._left() > self._owed():
            worker_age = self.sweep.bench.read_budget_clock() - self.renewed
            stale = worker_age > self.budget / (2 * _VISITS)
            if not self._search(main=False, fresh=stale):
                break
            self._visit_if_due()
        while self._owed() > 1 and self._visit():
            pass
        self.for_main = 0
        self._grid()
        while self.for_others == math.inf and self._search(main=False):
            pass
        for cell in self.profile.cells:
            if cell not in self.sweep.tried:
                self.sweep.skip(cell, *self.sweep.obstacle(cell) or _NO_TIME)
