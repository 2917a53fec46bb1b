"""How the crossover and the solvers' speed follow the machine: its threads, or its GPU."""

from statistics import median

import numpy as np

from normaleq.report.evidence import Evidence, columns_of
from normaleq.report.plot import DOTS, Axis, Line, Plot, Point
from normaleq.study.analysis.crossover import Series
from normaleq.study.cells import Row

_INKS = "#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00"


def crossovers(machines: dict[str, Evidence]) -> list[Row]:
    """Gradient descent against Cholesky, wherever more than one run measured it."""
    found = [
        {"run": label, "features_per_pass": evidence.rates.features_per_pass} | one
        for label, evidence in machines.items()
        if evidence.rates and not evidence.busy
        for one in evidence.checks
        if (one["solver"], one["against"]) == ("gd", "cholesky")
        and one["family"] != "sparse"  # where the law goes as the root of the ratio
    ]
    shared = [one for one in found if sum(_series(o) == _series(one) for o in found) > 1]
    return [one | {"columns": columns_of(_series(one))} for one in shared]


def _series(check: Row) -> Series:
    return Series(*(check[field] for field in Series._fields))


def against_the_ratio(found: list[Row]) -> list[Plot]:
    lines = {}
    for ink, series in zip(_INKS, dict.fromkeys(map(_series, found)), strict=False):
        own = [one for one in found if _series(one) == series]
        points = [Point(one["features_per_pass"], one["measured"], note=one["run"]) for one in own]
        slope = median(one["predicted"] / one["features_per_pass"] for one in own)
        ends = np.array([min(at.x for at in points) / 1.5, max(at.x for at in points) * 1.5])

        def law(ax: object, ends: np.ndarray = ends, slope: float = slope, ink: str = ink) -> None:
            ax.plot(ends, slope * ends, color=ink, linewidth=1, linestyle="--")  # type: ignore[attr-defined]

        label = f"{series.family}, n = {series.rows_per_feature:g}p, {series.goal}"
        lines[f"{label} to {series.target:g}" if label in lines else label] = Line(
            ink, points, DOTS, annotate=law
        )
    axes = Axis("features that cost as much as a pass, 8·F/B"), Axis("crossover, in features")
    caption = "Each dot is one run. The dashed line is the law, with the runs' median passes."
    title = "The crossover against arithmetic over bandwidth"
    return [Plot("hardware", title, *axes, lines, caption)] if lines else []


def _seconds(evidence: Evidence) -> dict[tuple[int, int, str], float]:
    seconds: dict[tuple[int, int, str], float] = {}
    for row in evidence.rows:
        if row["sweep"] == "threads" and row["status"] == "ok":
            jobs = {row["solver"]: row["seconds"]} | (row["numpy_seconds"] or {})
            seconds |= {(row["rows"], row["features"], job): t for job, t in jobs.items()}
    return seconds


def thread_speedups(machines: dict[str, Evidence]) -> list[Row]:
    """For a study with an axis of threads: each job's speed over its speed on the fewest."""
    along = [evidence.machine for evidence in machines.values() if _seconds(evidence)]
    first = along[0] | {"threads": None} if along else None
    timed = {
        evidence.machine["threads"]: seconds
        for evidence in machines.values()
        if evidence.machine | {"threads": None} == first and (seconds := _seconds(evidence))
    }
    if len(timed) < 2:
        return []
    fewest, *more = sorted(timed)
    return [
        {"rows": n, "features": p, "job": job, "threads": fewest, "seconds": seconds}
        | {"speedups": {str(t): seconds / timed[t][key] if key in timed[t] else None for t in more}}
        for key, seconds in sorted(
            timed[fewest].items(), key=lambda item: (item[0][1], "@" in item[0][2], item[0])
        )
        for n, p, job in [key]
    ]


def copying(evidence: Evidence) -> list[Row]:
    """On a GPU: `auto`'s largest solves, beside the time that copying their X there would take."""
    own = [
        r
        for r in evidence.rows
        if r["copy_seconds"] and (r["solver"], r["status"]) == ("auto", "ok")
    ]
    largest = {
        row["features"]: row for row in sorted(own, key=lambda row: (row["features"], row["rows"]))
    }
    keys = "rows", "features", "seconds", "copy_seconds", "peak_bytes"
    return [{key: row[key] for key in keys} for row in list(largest.values())[-8:]]
