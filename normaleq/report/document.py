"""A study's report: its findings, tables, figures and page, each worked out when first needed."""

import html
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

import pandas as pd

from normaleq.errors import UsageError
from normaleq.report import canvas, colours, findings, folder, hardware, page, plots, sheets
from normaleq.report.evidence import Evidence
from normaleq.report.plot import Plot
from normaleq.report.plots import runs, scaling
from normaleq.study import results
from normaleq.study.cells import Row
from normaleq.study.rows import current, was_busy
from normaleq.text import counted

_FORMATS = "svg", "png", "pdf"


def _labelled(groups: list[list[Row]]) -> dict[str, list[Row]]:
    """By its name and any place on an axis of threads, or else by a letter.

    Runs that share a name get both.
    """
    on_axis = [any(row["sweep"] == "threads" for row in rows) for rows in groups]
    given = [
        " ".join(filter(None, [rows[0]["name"], counted(n, "thread") if axis else ""]))
        for rows, axis in zip(groups, on_axis, strict=True)
        for n in [rows[0]["threads"] or 0]
    ]
    names, labelled = Counter(given), {}
    for number, rows in enumerate(groups):
        name, letter = given[number], chr(ord("A") + number) if number < 26 else str(number + 1)
        clashes = names[name] > 1 if name else letter in names
        label = f"{name or 'run'} ({letter})" if clashes else name or letter
        labelled[label] = rows
    return labelled


class Report:
    """Each source is a run, or several if it holds several machines' results. Runs are compared
    with the first that had a quiet machine. Those of one machine and one name are also pooled, for
    everything else.
    """

    def __init__(self, *sources: list[Row]) -> None:
        runs = _labelled([group for rows in sources for group in results.by_machine(rows)])
        self.runs = dict(sorted(runs.items(), key=lambda run: was_busy(current(run[1]))))
        labels = {id(rows[0]): label for label, rows in self.runs.items()}
        pooled = results.by_machine([row for rows in self.runs.values() for row in rows])
        self.machines = {labels[id(rows[0])]: Evidence(rows) for rows in pooled}
        self.evidence = next(iter(self.machines.values()))

    @cached_property
    def findings(self) -> Row:
        """Every number and sentence of the page, as in findings.json."""
        return findings.compute(self.machines, self.runs)

    @cached_property
    def results(self) -> pd.DataFrame:
        """One row a measurement. `counts` is False where it was noisy, or was measured again."""
        return sheets.results(self.runs)

    @cached_property
    def crossovers(self) -> pd.DataFrame:
        """One row for each solver, rival and series of problems."""
        return sheets.crossovers(self.machines)

    @cached_property
    def panels(self) -> list[scaling.Panel]:
        return scaling.panels(self.evidence)

    @cached_property
    def sections(self) -> dict[str, list[Plot]]:
        inks = colours.of(row["solver"] for rows in self.runs.values() for row in rows)
        return plots.of(self.evidence) | {
            "speedups": runs.speedups(self.findings["comparisons"], inks | self.evidence.colours),
            "hardware": hardware.against_the_ratio(self.findings["across_runs"]),
            "runs": runs.main_pair(self.machines),
        }

    @cached_property
    def _plots(self) -> dict[str, Plot]:
        groups = [panel.plots for panel in self.panels] + list(self.sections.values())
        return {plot.name: plot for group in groups for plot in group}

    @property
    def figures(self) -> dict[str, str]:
        """The name and the title of each figure."""
        return {name: plot.title for name, plot in self._plots.items()}

    def figure(
        self, name: str = "crossover", solvers: Iterable[str] | None = None
    ) -> canvas.Figure:
        """A Matplotlib figure, with these solvers or else with those that the page starts with."""
        if name not in self._plots:
            known = ", ".join(self._plots) or "none, since nothing met its target"
            raise UsageError(f"There is no figure named {name!r}. This report has: {known}.")
        plot = self._plots[name]
        if solvers is None:
            return canvas.whole(plot, plot.shown)
        names = list(dict.fromkeys([solvers] if isinstance(solvers, str) else solvers))
        if (missing := [one for one in names if one not in plot.lines]) or not names:
            what = f"has no line for {', '.join(map(repr, missing))}" if names else "needs a solver"
            raise UsageError(f"The figure {name!r} {what}. Choose from {', '.join(plot.lines)}.")
        return canvas.whole(plot, names)

    @cached_property
    def _sheets(self) -> dict[str, bytes]:
        tables = {"results.csv": self.results, "crossovers.csv": self.crossovers}
        return {name: sheets.as_csv(table) for name, table in tables.items()}

    @cached_property
    def html(self) -> str:
        """The page, which needs no other file."""
        return page.study(
            self.findings, self.machines, self.runs, self.panels, self.sections, self._sheets
        )

    def _repr_html_(self) -> str:
        """In a frame, so that the notebook's styles and the page's stay apart."""
        inside = html.escape(self.html.replace("<style>", '<base href="about:srcdoc"><style>', 1))
        return (
            '<iframe title="normaleq report" sandbox="allow-scripts allow-downloads" '
            f'style="width: 100%; height: 50rem; border: 0" srcdoc="{inside}"></iframe>'
        )

    def _figure_files(self) -> Iterator[tuple[str, bytes]]:
        for name in self._plots:
            drawn = self.figure(name)
            for kind in _FORMATS:
                yield f"figures/{name}.{kind}", canvas.saved(drawn, kind)

    def save(self, out: str | Path) -> list[str]:
        """Write the page, the findings, the tables and the figures into a folder.

        Returns the names of the files that were left, because the user had made or changed them.
        """
        folder.require_own_page(Path(out))  # before the seconds that drawing takes
        text = json.dumps(self.findings, indent=1, allow_nan=False) + "\n"
        folder.write_page(Path(out), {"findings.json": text, "index.html": self.html})
        return folder.write_extras(Path(out), self._sheets | dict(self._figure_files()))
