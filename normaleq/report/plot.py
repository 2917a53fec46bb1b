"""A plot as data: its axes, and a line of points for each solver. `canvas` draws it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any, NamedTuple

import pandas as pd

from normaleq.text import duration, scientific

MOST_LINES = 5
# What a point that is not on its line means, and its marker.
EXTRA, STOPPED, MISSED, FAILED = "extra", "stopped", "missed", "failed"
MARKS = {
    STOPPED: ("△", "the time limit, where it was stopped unfinished"),
    MISSED: ("○", "not accurate enough"),
    FAILED: ("×", "gave no usable answer"),
}

Draw = Callable[[Any], Any]  # takes Matplotlib's axes


def count(value: float) -> str:
    return f"{value:,g}" if 0.01 <= value < 1e6 or not value else scientific(value)


def _time(seconds: float) -> str:
    return f"{seconds:,g} s" if seconds >= 1 else duration(seconds)


class Axis(NamedTuple):
    label: str
    spell: Callable[[float], str] = count
    log: bool = True
    limits: tuple[float, float] | None = None
    ticks: Sequence[float] | None = None
    bounds: tuple[float, float] = (-math.inf, math.inf)  # a value beyond these is drawn at them

    def drawn_at(self, value: float) -> float:
        return min(max(value, self.bounds[0]), self.bounds[1])


FEATURES, TIME = Axis("features, p"), Axis("time", _time)
ERROR = Axis("relative error", bounds=(1e-17, 1e3))


def ratio_axis(label: str) -> Axis:
    return Axis(label, "{:,g}×".format)


class Point(NamedTuple):
    x: float
    y: float  # of no meaning for a run that failed
    kind: str = ""
    spread: tuple[float, float] | None = None
    note: str = ""


@dataclass(frozen=True)
class Line:
    ink: str
    points: list[Point]
    style: dict[str, Any] = field(default_factory=dict)  # Matplotlib's
    label: str = ""  # where it is not the line's name
    annotate: Draw | None = None


DOTS = {"linestyle": "", "markersize": 6.5, "markeredgecolor": "white", "markeredgewidth": 0.6}
SMOOTH = {"marker": None}


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    x: Axis
    y: Axis
    lines: dict[str, Line]
    caption: str = ""
    first: Sequence[str] = ()  # the lines to show, until the reader chooses others
    ground: Draw | None = None  # what lies behind the lines
    most: int = MOST_LINES  # only plots of dots, which cannot tangle, show more

    @property
    def shown(self) -> list[str]:
        chosen = [name for name in dict.fromkeys(self.first) if name in self.lines]
        if len(chosen) < 2 or len(self.lines) <= self.most:
            chosen += [name for name in self.lines if name not in chosen]
        return chosen[: self.most]

    def label(self, name: str) -> str:
        return self.lines[name].label or name

    def marks(self, names: Iterable[str]) -> list[str]:
        """The kinds of point that need a key."""
        kinds = {point.kind for name in names for point in self.lines[name].points}
        return [kind for kind in MARKS if kind in kinds]


def medians(xs: Iterable[float], ys: Iterable[float]) -> list[Point]:
    """The median over seeds at each x, with their range."""
    groups = defaultdict(list)
    for x, y in zip(xs, ys, strict=True):
        groups[x].append(y)
    return [Point(x, median(own), "", (min(own), max(own))) for x, own in sorted(groups.items())]


def of_solvers(table: pd.DataFrame, x: str, y: str, colours: dict[str, str]) -> dict[str, Line]:
    """A line for each solver, and a mark for each run that does not count."""
    timing, groups = y in ("seconds", "times"), defaultdict(list)
    for solver, status, sweep, *place in table[["solver", "status", "sweep", x, y]].to_numpy():
        if status == "ok" or (status == "inaccurate" and not timing):
            kind = None if not place[1] >= 0 else EXTRA if sweep == "search" else ""
        elif status == "skipped" or sweep == "search":
            kind = None
        else:
            kind = {"timeout": STOPPED, "inaccurate": MISSED}.get(status, FAILED)
            kind = kind if timing and place[1] > 0 else FAILED
        if kind is not None:
            groups[solver].append(Point(place[0], place[1], kind))
    return {
        solver: Line(
            colours[solver],
            medians([at.x for at in own if not at.kind], [at.y for at in own if not at.kind])
            + [at for at in own if at.kind],
        )
        for solver, own in sorted(groups.items(), key=lambda item: list(colours).index(item[0]))
    }
