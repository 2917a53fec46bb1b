"""normaleq study and report."""

import sys
import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from normaleq.cli import terminal
from normaleq.errors import UsageError
from normaleq.inputs import listing
from normaleq.study.cells import Row
from normaleq.text import duration, printable

_REPORT_SECONDS = 9.0  # kept back from the budget, for the page and the figures


def _whole_numbers(text: str | None, option: str) -> list[int]:
    try:
        return [int(item) for item in (text or "").replace(",", " ").split()]
    except ValueError:
        raise UsageError(
            f"{option} takes whole numbers, like 100,400,1600; not {text!r}."
        ) from None


def _print_findings(found: Row) -> None:
    from normaleq.report import leads

    leading = [lead for some in leads.of(found).values() for lead in some]
    sentences = [*found["headline"], *found["notes"]]
    if leading and not found["main_crossover"]:
        sentences = found["headline"][: found["busy"]] + found["notes"]
    if found["busy"]:
        terminal.paragraph(sentences.pop(0))
    for lead in leading:
        terminal.paragraph(lead.answer)
        if lead.table:
            terminal.table(lead.table)
            print()
        for note in lead.notes:
            terminal.say(f"{note.solver}: {note.text}")
            print(f"  Try it on {printable(note.example)}\n" if note.example else "")
        terminal.paragraph(lead.method)
    for sentence in sentences:
        terminal.paragraph(sentence)
    if found["threads"]:
        terminal.table(
            [
                {"job": one["job"], "X": f"{one['rows']:,} × {one['features']:,}"}
                | {f"time on {one['threads']}": duration(one["seconds"])}
                | {
                    f"speed-up on {t}": f"{g:.2f}×" if g else "-"
                    for t, g in one["speedups"].items()
                }
                for one in found["threads"]
            ]
        )
        print()


def _write_report(sources: list[Path], out: Path | None) -> None:
    from normaleq.report import load
    from normaleq.study import results

    report = load(*sources)
    out = out or results.default_folder("report")
    if len(sources) > 1 and (out / results.FILE).exists():
        terminal.warn(f"This replaces the report of {out}. `normaleq report` can write it again.")
    if kept := report.save(out):
        names = listing(kept, str, 5)
        terminal.warn(
            f"These files in {out} are yours, or changed, and were not replaced: {names}."
        )
    _print_findings(report.findings)
    print(f"Report: {out / 'index.html'}")


def study(
    profile: Annotated[str, Option(help="quick, standard, full, real or peers.")] = "quick",
    budget: Annotated[str | None, Option(help="Time to spend, such as 90s or 10m.")] = None,
    solver: Annotated[
        list[str] | None,
        Option(
            help="Race only this solver, or add your own as [NAME=]module:function. Repeatable."
        ),
    ] = None,
    features: Annotated[str | None, Option(help="Feature counts, such as 100,400,1600.")] = None,
    rows_per_feature: Annotated[str | None, Option(help="n/p, such as 2,20.")] = None,
    family: Annotated[
        str | None, Option(help="independent, correlated, conditioned, unscaled, sparse or real.")
    ] = None,
    condition: Annotated[float | None, Option(help="κ, for the conditioned family.")] = None,
    goal: Annotated[
        str | None,
        Option(
            help="coefficients, prediction or path.  [default: all; for your own sweep, the first]"
        ),
    ] = None,
    target: Annotated[
        float | None,
        Option(help="The error to reach.  [default: 1e-6; with --goal prediction, 0.01]"),
    ] = None,
    threads: Annotated[
        str | None, Option(help="BLAS threads; several, as 1,2,4, are an axis.  [default: all]")
    ] = None,
    device: Annotated[
        str, Option(help="cpu, cuda, or torch for PyTorch on the processor.")
    ] = "cpu",
    seed: Annotated[int, Option(help="Draw other problems.")] = 0,
    name: Annotated[
        str | None, Option(help="A label for this run, to tell it from others in a report.")
    ] = None,
    out: Annotated[Path | None, Option(help="Folder for the results and the page.")] = None,
) -> None:
    """Measure the solvers on this machine, and write the report. Run it again to resume."""
    from normaleq.report.folder import require_own_page
    from normaleq.study.interface import conduct

    if out:
        require_own_page(out)
    began = time.monotonic()
    try:
        with terminal.status() as show:

            def progress(doing: str, left: float) -> None:
                spent, left = time.monotonic() - began, max(left, 0) + _REPORT_SECONDS
                show(f"{spent / (spent + left):4.0%}  about {duration(round(left))} left  {doing}")

            folder = conduct(
                profile.lower(),
                out=out,
                budget=budget,
                solvers=terminal.solver_names(solver),
                features=_whole_numbers(features, "--features"),
                rows_per_feature=_whole_numbers(rows_per_feature, "--rows-per-feature"),
                family=family and family.lower(),
                condition=condition,
                target=target,
                goal=goal and goal.lower(),
                threads=_whole_numbers(threads, "--threads") or None,
                device=device.lower(),
                seed=seed,
                name=name,
                progress=progress,
                reserve=_REPORT_SECONDS,
            )
    except KeyboardInterrupt:
        print("Stopped. Finished rows are kept; the same command goes on.", file=sys.stderr)
        raise typer.Exit(130) from None
    _write_report([folder], folder)


def report(
    sources: Annotated[
        list[Path] | None,
        Argument(help="Study folders, asv's results (the default) or pytest-benchmark JSON."),
    ] = None,
    out: Annotated[
        Path | None, Option(help="Folder for the report.  [default: reports/report]")
    ] = None,
) -> None:
    """Turn results into a page, tables and figures. Later sources are compared with the first."""
    from normaleq.study.sources import ASV_RESULTS

    _write_report(sources or [ASV_RESULTS], out)
