"""Time and memory against the size of the problem, and the ratio in which a crossover shows."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from normaleq import memory
from normaleq.report.colours import GREY
from normaleq.report.evidence import CASE, PURPOSES, USUAL_LIMIT, Evidence, columns_of, goal_of
from normaleq.report.plot import (
    EXTRA,
    FEATURES,
    MOST_LINES,
    TIME,
    Axis,
    Plot,
    of_solvers,
    ratio_axis,
)
from normaleq.study.analysis.crossover import Crossover, Series
from normaleq.study.cells import COEFFICIENTS, PATH
from normaleq.study.plan.entrants import FACTORING
from normaleq.study.plan.profiles import TARGETS
from normaleq.text import about, scientific, slug

CLASSIC = "inverse", "cholesky", "qr", "gd"
_FAMILIES = {
    "independent": "The columns are random and unrelated, which is the easiest case.",
    "correlated": "Each column is much like its neighbours, as in most real data.",
    "sparse": "A row has few entries that are not zero. A step costs only those, while the "
    "normal equation still works on a full p × p matrix.",
    "real": "Random features turn one real table into as many columns as are wanted.",
}


class Panel(NamedTuple):
    """One series of problems: its times, and their ratios to the normal equation's."""

    goal: str
    problem: str
    plots: list[Plot]


def has_runs(table: pd.DataFrame) -> bool:
    return bool(table["status"].isin(["ok", "inaccurate"]).any())


def in_groups(names: list[str], size: int) -> list[list[str]]:
    """As few groups as may be, of nearly one size."""
    groups = -(-len(names) // size)
    return [list(part) for part in np.array_split(np.array(names, object), groups)] if names else []


def _mark_usual_limit(ax: Any) -> None:
    edge = {"transform": ax.get_xaxis_transform(), "fontsize": 9, "color": GREY, "va": "bottom"}
    ax.axvline(USUAL_LIMIT, color=GREY, linewidth=0.9, linestyle="--")
    ax.update_datalim([(USUAL_LIMIT, 1)], updatey=False)
    ax.text(USUAL_LIMIT, 0.02, " the usual advice", rotation=90, ha="right", **edge)


def _mark_equal_time(ax: Any) -> None:
    ax.axhline(1, color=GREY, linewidth=1.1)
    ax.update_datalim([(1, 0.7), (1, 1.4)], updatex=False)


def _mark_crossover(crossing: Crossover, ink: str, ax: Any) -> None:
    found, guess = crossing.estimate, crossing.estimate.kind == "extrapolated"
    assert found.features and found.low
    ax.axvline(found.features, color=ink, linewidth=1, linestyle=":" if guess else "-")
    ax.axvspan(found.low, found.high or 3 * found.features, color=ink, alpha=0.13, linewidth=0)
    text = f"{'extrapolated' if guess else 'crossover'} ≈ {about(found.features)}"
    text = f"cg: {text}" if crossing.solver == "cg" else text
    above = {
        "xycoords": ax.get_xaxis_transform(),
        "textcoords": "offset points",
        "xytext": (-14, 3),
    }
    ax.annotate(text, (found.features, 1), ha="center", color=ink, fontsize=9.5, **above)


def _crossing(evidence: Evidence, series: Series) -> Crossover | None:
    """The crossover to mark: gradient descent's, or if that has none, conjugate gradients'."""
    if evidence.headline and evidence.headline.series == series:
        return evidence.headline
    pairs = [
        one
        for one in evidence.crossovers
        if (one.series, one.against) == (series, "cholesky") and one.solver in ("gd", "cg")
    ]
    return min(
        pairs, key=lambda one: (one.estimate.kind != "measured", one.solver != "gd"), default=None
    )


def _lines(evidence: Evidence, table: pd.DataFrame, y: str, crossing: Crossover | None) -> Any:
    lines = of_solvers(table, "features", y, evidence.colours)
    for name, line in lines.items():
        if y == "seconds":  # the search's timings would crowd the line; they show past its end
            end = max((at.x for at in line.points if not at.kind), default=0)
            line = replace(
                line, points=[p for p in line.points if p.kind != EXTRA or p.x > 1.5 * end]
            )
        if crossing and crossing.solver == name and crossing.estimate.features:
            line = replace(line, annotate=partial(_mark_crossover, crossing, line.ink))
        lines[name] = line
    return {name: line for name, line in lines.items() if line.points}


def _ratio(evidence: Evidence, series: Series, times: Plot, name: str) -> list[Plot]:
    table, crossing = evidence.ran(series), _crossing(evidence, series)
    good = table[table["status"] == "ok"]
    rivals = [crossing.against] if crossing else [*FACTORING, "auto"]
    if not (rival := next((one for one in rivals if (good["solver"] == one).any()), None)):
        return []
    base = good[good["solver"] == rival].groupby(CASE)["seconds"].median().rename("base")
    table = table[(table["solver"] != rival) | (table["sweep"] != "search")]
    both = table.join(base, on=CASE, how="inner")
    if not has_runs(both[both["solver"] != rival]):
        return []
    lines = _lines(evidence, both.assign(times=both["seconds"] / both["base"]), "times", crossing)
    caption = f"Below the level line, a solver is faster than `{rival}`."
    if crossing and crossing.estimate.features:
        caption += f" The band is the 95% interval for where `{crossing.solver}` crosses it."
    caption += " Loose dots are extra timings." * bool((both["sweep"] == "search").any())
    axes = FEATURES, ratio_axis(f"time ÷ {rival}'s")
    title = f"Ratio: {times.title[0].lower()}{times.title[1:]}"
    shown = [one for one in times.shown if one in lines]  # one set of switches serves both plots
    return [Plot(name, title, *axes, lines, caption, shown, _mark_equal_time, len(shown))]


def _panel(evidence: Evidence, series: Series, names: tuple[str, str]) -> Panel | None:
    table, crossing = evidence.ran(series), _crossing(evidence, series)
    if not has_runs(table[table["sweep"] != "search"]):
        return None
    first = [crossing.solver, crossing.against] if crossing else []
    classic = series.goal == COEFFICIENTS and series.family != "sparse"
    first = [*CLASSIC, *first] if classic else [*first, "cholesky", "gd", "cg", "sgd"]
    problem = columns_of(series._replace(goal=COEFFICIENTS))
    problem = problem[0].upper() + problem[1:]
    problem += f", to {scientific(series.target)}" * (series.target != TARGETS[series.goal])
    title = problem + PURPOSES[series.goal]
    caption = f"Time to {goal_of(series)}. {_FAMILIES.get(series.family, '')}"
    if series.goal == PATH:
        caption += " `cholesky` factors X once. The others take every penalty in each pass."
    lines = _lines(evidence, table, "seconds", crossing)
    times = Plot(names[0], title, FEATURES, TIME, lines, caption, first, _mark_usual_limit)
    return Panel(series.goal, problem, [times, *_ratio(evidence, series, times, names[1])])


def _file_name(series: Series) -> str:
    words = [series.family, f"{series.rows_per_feature:g}"]
    words += [f"kappa {series.condition:g}"] if series.condition else []
    words += [series.goal] * (series.goal != COEFFICIENTS)
    words += [f"to {series.target:g}"] * (series.target != TARGETS[series.goal])
    return slug(" ".join(words))


def _main_series(evidence: Evidence) -> Series | None:
    if evidence.headline:
        return evidence.headline.series
    return max(evidence.series, key=lambda series: len(evidence.series[series]), default=None)


def panels(evidence: Evidence) -> list[Panel]:
    """The main series comes first. Its plots are named "crossover" and "ratio"."""
    main, found = _main_series(evidence), list[Panel]()
    for series in sorted(evidence.series, key=lambda s: (s != main, s.goal, s[:2], -s.target)):
        name = _file_name(series)
        names = (f"time-{name}", f"ratio-{name}") if found else ("crossover", "ratio")
        found += filter(None, [_panel(evidence, series, names)])
    return found


def outside_solvers(evidence: Evidence) -> list[Plot]:
    """Those with a right answer, in order, a few at a time, beside one built-in solver."""
    if not evidence.leaderboard or (series := _main_series(evidence)) is None:
        return []
    table = evidence.ran(series).query("sweep != 'search'")
    lines = _lines(evidence, table, "seconds", None) if has_runs(table) else {}
    lines = {name: one for name, one in lines.items() if not all(at.kind for at in one.points)}
    entered = [entry for entry in evidence.leaderboard if entry["solver"] in lines]
    ours = [entry["solver"] for entry in entered if not entry["outside"]]
    yardstick = ["cholesky"] if "cholesky" in ours else ours[:1]
    groups = in_groups([one["solver"] for one in entered if one["outside"]], MOST_LINES - 1)
    caption = f"Time to {goal_of(series)}."
    return [
        Plot(
            f"race-{number}" if number > 1 else "race",
            f"The race{f', part {number}' * (len(groups) > 1)}: {columns_of(series)}",
            FEATURES,
            TIME,
            {name: lines[name] for name in (*group, *yardstick)},
            caption,
        )
        for number, group in enumerate(groups, 1)
    ]


def against_samples(evidence: Evidence) -> list[Plot]:
    if not has_runs(table := evidence.sweep("samples")):
        return []
    title = f"More rows, at {table['features'].iloc[0]:,} features"
    lines = of_solvers(table, "rows", "seconds", evidence.colours)
    return [Plot("samples", title, Axis("rows, n"), TIME, lines, first=CLASSIC)]


def peak_memory(evidence: Evidence) -> list[Plot]:
    if (series := _main_series(evidence)) is None:
        return []
    table = evidence.ran(series)
    table = table[(table["sweep"] != "search") & (table["peak_bytes"] > 0)]
    if not has_runs(table):
        return []
    sizes = table.groupby("features")["rows"].max()

    def size_of_x(ax: Any) -> None:
        ax.plot(sizes.index, 8 * sizes * sizes.index, color="#bbbbbb", linewidth=3, alpha=0.7)

    axis = Axis("extra memory", memory.describe)
    caption = (
        "The most memory that a solve took besides X and y. The grey line is the size of X, with "
        "every zero stored. A few megabytes that are kept between solves do not show."
    )
    lines = of_solvers(table, "features", "peak_bytes", evidence.colours)
    title = f"Memory: {columns_of(series)}"
    return [Plot("memory", title, FEATURES, axis, lines, caption, CLASSIC, size_of_x)]


def time_to_accuracy(evidence: Evidence) -> list[Plot]:
    table = evidence.sweep("accuracy")
    if (table := table[table["status"] == "ok"]).empty:
        return []
    # One time buys every digit that a direct method can give.
    steps, direct = table[table["kind"] == "iterative"], table[table["kind"] != "iterative"]
    parts = [
        steps.assign(digits=-np.log10(steps["target"])),
        direct.assign(digits=-np.log10(table["target"].max())),
        direct.assign(digits=-np.log10(direct["error"].clip(lower=1e-16))),
    ]
    lines = of_solvers(pd.concat(parts), "digits", "seconds", evidence.colours)
    title = f"Time to each accuracy, {table['rows'].iloc[0]:,} × {table['features'].iloc[0]:,}"
    caption = "A direct method takes one time whatever is asked. Its line ends at its last digit."
    first = "cholesky", "qr", "gd", "cg"
    return [Plot("accuracy", title, Axis("correct digits", log=False), TIME, lines, caption, first)]
