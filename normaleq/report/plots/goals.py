"""Plots for real problems, for prediction and for the law."""

from typing import Any

import numpy as np

from normaleq.report.colours import GREY
from normaleq.report.evidence import Evidence
from normaleq.report.plot import DOTS, ERROR, SMOOTH, TIME, Axis, Line, Plot, Point
from normaleq.study.cells import PREDICTION, Case, Row
from normaleq.text import slug

_WORST_RATIO = 100
_MOST_PROBLEMS = 3
_FLOOR, _CEILING = 2e-3, 8  # an excess error beyond these, or below zero, is drawn at them


def performance_profiles(evidence: Evidence) -> list[Plot]:
    plots = []
    for (real, goal), standings in evidence.standings.items():
        total, lines = len(standings.times), {}
        for name in (row["solver"] for row in standings.table() if real):
            ratios = np.array(standings.ratios(name))
            at = np.unique([1, *ratios[ratios < _WORST_RATIO], _WORST_RATIO])
            shares = 100 * np.searchsorted(ratios, at, side="right") / total
            steps = SMOOTH | {"drawstyle": "steps-post"}
            lines[name] = Line(
                evidence.colours[name], list(map(Point, at, shares, strict=True)), steps
            )
        x = Axis("time allowed ÷ the winner's", lambda ratio: f"{ratio:g}×", limits=(0.97, 100))
        y = Axis(f"% of {total} problems solved", "{:g}".format, False, (-2, 102))
        caption = (
            "A line starts at the share of problems that its solver won, and rises as more time "
            "is allowed. What it lacks at the right was not run, was wrong or was stopped."
        )
        title, first = f"Real problems, for {goal}", ("gd", "cholesky", *lines)
        if lines:
            plots.append(Plot(f"real-{goal}", title, x, y, lines, caption, first))
    return plots


def _curve(row: Row, column: int, ink: str) -> Line:
    points = [
        Point(point[column], point[2])
        for point in row["curve"] or [(row["seconds"], row["passes"], row["error"])]
        if point[column] and point[2] is not None
    ]
    return Line(ink, points, SMOOTH if points[1:] else DOTS)


def _curves_of(evidence: Evidence, rows: list[Row], column: int) -> list[Plot]:
    """Against time for column 0 of a curve, and against passes for column 1."""
    one, x = rows[0], (TIME, Axis("passes over X"))[column]
    lines = {row["solver"]: _curve(row, column, evidence.colours[row["solver"]]) for row in rows}
    if not (lines := {name: line for name, line in lines.items() if line.points}):
        return []
    problem, y, caption = one["problem"] or one["family"], ERROR, "The grey line is the goal."
    if one["goal"] == PREDICTION:
        y = Axis("held-out error above the best", lambda share: f"{100 * share:,g}%")
        y = y._replace(bounds=(_FLOOR, _CEILING))
        caption += f" Errors are drawn between {_FLOOR:.1%} and {_CEILING:.0%}."
    else:
        caption += " Errors above 1,000 are drawn at 1,000."
    caption += " A dot is a solver that gives only its last answer."
    outside = [row["solver"] for row in rows if row["kind"] == "outside" and row["curve"]]
    return [
        Plot(
            slug(f"convergence {problem} {one['goal']} {x.label.split()[0]}"),
            f"Error against {x.label}: {problem}, {one['rows']:,} × {one['features']:,}",
            x,
            y,
            lines,
            caption,
            [*outside[:3], "cholesky", "gd", "cg", "sgd"],
            lambda ax: ax.axhline(one["target"], color=GREY, linewidth=1.1),
        )
    ]


def curves(evidence: Evidence) -> list[Plot]:
    """Error against time and against passes, on the largest problems that have curves."""
    raced: dict[tuple[Case, str], list[Row]] = {}
    for row in evidence.rows:
        shown = row["curve"] or (row["solver"] in ("cholesky", "auto") and row["error"] is not None)
        if shown and row["sweep"] != "search":
            raced.setdefault((Case.of(row), row["goal"]), []).append(row)
    raced = {key: rows for key, rows in raced.items() if any(row["curve"] for row in rows)}

    def interest(key: tuple[Case, str]) -> tuple[int, bool, bool, int]:
        own = sum(row["kind"] == "outside" and bool(row["curve"]) for row in raced[key])
        return own, bool(key[0].problem), len(raced[key]) > 4, key[0].features

    chosen: dict[tuple[object, ...], list[Row]] = {}
    for key in sorted(raced, key=interest, reverse=True):
        chosen.setdefault((key[0].family, raced[key][0]["design"], key[1]), raced[key])
    return [
        plot
        for rows in list(chosen.values())[:_MOST_PROBLEMS]
        for column in (0, 1)
        for plot in _curves_of(evidence, rows, column)
    ]


def law_against_measurement(evidence: Evidence) -> list[Plot]:
    if not evidence.checks or evidence.busy:
        return []
    lines: dict[str, Line] = {}
    for one in evidence.checks:
        rival, note = one["against"], f"overtaken by {one['solver']}, for {one['goal']}"
        line = lines.setdefault(rival, Line(evidence.colours[rival], [], DOTS))
        line.points.append(Point(one["predicted"], one["measured"], note=note))
    sizes = [one[key] for one in evidence.checks for key in ("predicted", "measured")]
    ends = np.array([min(sizes) / 1.5, max(sizes) * 1.5])

    def band(ax: Any) -> None:
        ax.fill_between(ends, ends / 1.3, ends / 0.7, color=GREY, alpha=0.13, linewidth=0)

    caption = (
        "Each dot is one measured crossover, in the colour of the solver that is overtaken. "
        "Inside the band, the law is right to 30%."
    )
    axes = Axis("features, by the law"), Axis("features, measured")
    return [Plot("law", "The law against measurement", *axes, lines, caption, ground=band)]
