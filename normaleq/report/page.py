"""One HTML file that opens offline, for a study or for a race on the user's table."""

import base64
import gzip
from collections import Counter
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from normaleq import memory
from normaleq.inputs import Array
from normaleq.report import calculator, colours, folder, headline, inline, leads, sheets
from normaleq.report.claims import CLAIMS
from normaleq.report.claims.verdict import UNMEASURED
from normaleq.report.evidence import Evidence, columns_of, frame, goal_of
from normaleq.report.plot import MARKS, Plot
from normaleq.report.plots import fit, lessons
from normaleq.report.plots.scaling import Panel
from normaleq.study.cells import Row
from normaleq.study.plan.entrants import FACTORING
from normaleq.text import about, duration, printable, scientific

_CASUALTIES = ("memory", "crashed", "hung", "no_problem")
_MOST_ROWS_SHOWN = 1500
_LARGEST_PLAIN_DOWNLOAD = 400_000


def _with_code(text: str) -> Markup:
    """Our own sentences mark names with backticks."""
    parts = [escape(printable(part)) for part in text.split("`")]
    return Markup().join(Markup("<code>%s</code>") % p if i % 2 else p for i, p in enumerate(parts))


def _download(name: str, data: bytes) -> dict[str, str]:
    kind = "text/csv"
    if len(data) > _LARGEST_PLAIN_DOWNLOAD:
        data, name, kind = gzip.compress(data, mtime=0), f"{name}.gz", "application/gzip"
    return {"name": name, "uri": f"data:{kind};base64,{base64.b64encode(data).decode()}"}


def _render(template: str, inks: dict[str, str], tables: dict[str, bytes], **context: Any) -> str:
    environment = Environment(
        loader=PackageLoader("normaleq.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals |= {"inline": inline.of, "marks": MARKS, "inks": inks}
    environment.filters |= {"duration": duration, "size": memory.describe, "about": about}
    environment.filters |= {"code": _with_code, "printable": printable, "scientific": scientific}
    environment.filters |= {"n": "{:,}".format, "g": "{:g}".format, "columns": columns_of}
    environment.filters |= {"interval": headline.interval, "goal": goal_of}
    downloads = [_download(name, data) for name, data in tables.items()]
    return environment.get_template(template).render(context, downloads=downloads)


def _crossover_tables(evidence: Evidence) -> dict[Any, dict[str, dict[str, Any]]]:
    tables: dict[Any, dict[str, dict[str, Any]]] = {}
    for one in evidence.crossovers:
        tables.setdefault(one.series, {}).setdefault(one.solver, {})[one.against] = one
    return tables


def study(
    found: Row,
    machines: dict[str, Evidence],
    runs: dict[str, list[Row]],
    panels: list[Panel],
    plots: dict[str, list[Plot]],
    tables: dict[str, bytes],
) -> str:
    evidence = next(iter(machines.values()))
    later = zip(list(machines)[1:], found["other_machines"], strict=True)
    listed, against = evidence.listed, {one.against for one in evidence.crossovers}
    claims = [
        (claim, plots.get(CLAIMS[claim["claim"]].plots, []))
        for claim in found["claims"]
        if claim["verdict"] != UNMEASURED and not evidence.busy
    ]
    summaries = {row["solver"]: row["summary"] for row in listed if row["kind"] != "outside"}
    return _render(
        "study.html",
        evidence.colours,
        tables,
        found=found,
        leads=leads.of(found),
        answer=headline.around_the_plot(evidence, found["peers"]),
        panels=panels,
        plots=plots,
        calculator=calculator.of(evidence),
        claims=claims,
        crossovers=_crossover_tables(evidence),
        rivals=[name for name in FACTORING if name in against],
        runs={label: rows[0]["machine"] for label, rows in runs.items()},
        named=bool(listed[0]["name"]),
        answers={label: one["headline"] for label, one in later if one["crossovers"]},
        solvers={name: summaries[name] for name in evidence.colours if name in summaries},
        statuses=Counter(row["status"] for row in listed),
        casualties=[row for row in evidence.rows if row["failure"] in _CASUALTIES][:30],
        noisy=[row for row in listed if row["noisy"]][:10],
        unknown_noise=headline.describe_unknown_noise(evidence),
        rows=sorted(listed, key=lambda row: row["sweep"] == "search")[:_MOST_ROWS_SHOWN],
        total=len(listed),
    )


def write_race(
    rows: list[Row],
    summary: list[dict[str, str]],
    advice: str,
    notes: list[str],
    names: tuple[str, str],
    values: tuple[Array, Array],
    out: Path,
) -> None:
    """`names` are the file's and the target's; `values` are the actual and the fitted ones."""
    alike = [row for row in rows if bool(row["row_entries"]) == bool(rows[0]["row_entries"])]
    plots = lessons.convergence(frame(alike), "steps", "Convergence of the iterative methods")
    text = _render(
        "race.html",
        colours.BUILT_IN,
        {"results.csv": sheets.as_csv(sheets.results({names[0]: rows}))},
        file=names[0],
        target=names[1],
        first=rows[0],
        summary=summary,
        advice=advice,
        notes=notes,
        plots=[*plots, fit.predicted_against_actual(*values, names[1])],
        solvers={row["solver"]: row["summary"] for row in rows},
    )
    folder.write_page(out, {"index.html": text})
