"""One run against another."""

import math

from normaleq.report.colours import GREY
from normaleq.report.evidence import Evidence, columns_of
from normaleq.report.plot import DOTS, FEATURES, TIME, Axis, Line, Plot, Point, medians, ratio_axis
from normaleq.study.cells import Row


def speedups(comparisons: list[Row], colours: dict[str, str]) -> list[Plot]:
    plots: list[Plot] = []
    for comparison in comparisons:
        lines, run, base = dict[str, Line](), comparison["run"], comparison["against"]
        changes: dict[str, float] = {}
        for one in comparison["solvers"]:
            points = [
                Point(at["rows"] * at["features"], at["before"] / at["after"], note=note)
                for at in one["problems"]
                for note in [f"{at['problem']}, {at['rows']:,} × {at['features']:,}"]
            ]
            name = " ÷ ".join(dict.fromkeys((one["solver"], one["against"])))
            changes[name] = abs(math.log(one["speedup"] or 1))
            lines |= {name: Line(colours[one["solver"]], points, DOTS)} if points else {}
        if lines:
            plots.append(
                Plot(
                    f"speedup-{len(plots) + 1}" if plots else "speedup",
                    f"The speed-up of {run} over {base}, problem by problem",
                    Axis("entries of X, n × p"),
                    ratio_axis("speed-up"),
                    lines,
                    "Above the grey line, the later run is the faster.",
                    sorted(changes, key=changes.__getitem__, reverse=True),
                    lambda ax: ax.axhline(1, color=GREY, linewidth=1.1),
                )
            )
    return plots


def main_pair(machines: dict[str, Evidence]) -> list[Plot]:
    """The two solvers of the first machine's main crossover, on each machine."""
    lead, lines = next(iter(machines.values())).headline, {}
    if lead is None:
        return []
    for number, (label, evidence) in enumerate(machines.items()):
        table = evidence.ran(lead.series) if lead.series in evidence.series else evidence.table[:0]
        table = table[(table["status"] == "ok") & (table["sweep"] != "search")]
        dashes = {"linestyle": ("-", "--", ":", "-.")[number % 4]}
        for solver in lead.solver, lead.against:
            if len(own := table[table["solver"] == solver]):
                points = medians(own["features"], own["seconds"])
                lines[f"{label}: {solver}"] = Line(evidence.colours[solver], points, dashes)
    title = f"Each run on {columns_of(lead.series)}"
    return [Plot("runs", title, FEATURES, TIME, lines, first=list(lines)[:4])] * (len(lines) > 2)
