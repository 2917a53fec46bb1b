"""normaleq advise and compare: which solver to use."""

import math
from collections import defaultdict
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from normaleq import memory
from normaleq.cli import terminal
from normaleq.cli.table import KINDS, File, Load, reads_a_table
from normaleq.errors import UsageError
from normaleq.inputs import is_sparse
from normaleq.methods import METHODS
from normaleq.study.cells import COEFFICIENTS, DEFAULT_TARGET, IMPERCEPTIBLE
from normaleq.text import about, counted, duration

if TYPE_CHECKING:
    from normaleq.study.analysis.advice import Advice

Goal = Annotated[str, Option(help="coefficients or prediction.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def _kappa(value: float) -> str:
    return about(value) if value < 1e6 else f"{value:.0e}"


def _print_advice(found: "Advice", problem: str) -> None:
    aim = f"to an accuracy of {found.accuracy:g}" if found.goal == COEFFICIENTS else "to predict"
    text = f"Use {found.method} for {problem}, {aim}."
    if found.method in found.ruled_out:
        text += " No method is sure to reach that accuracy at that condition; it comes nearest."
    elif found.named != found.method and found.named not in found.ruled_out:
        text += f" Of the named methods, {found.named} would be the fastest."
    if found.goal == COEFFICIENTS and METHODS[found.method].steps:
        text += f" Give it tol={found.accuracy:g}."
    elif found.method in found.steps:
        text += (
            f" Stop it after about {counted(found.steps[found.method], 'step')}: `callback` gives "
            "each step's coefficients."
        )
    lag = found.seconds.get("auto", 0) - found.seconds.get(found.method, 0)
    if 0 < lag < IMPERCEPTIBLE:
        text += f" The default, auto, takes only {duration(lag)} longer, and checks its own answer."
    terminal.paragraph(text)
    basis = ("modelled", "extrapolated") if found.steps else ("interpolated", "extrapolated")
    terminal.table(
        [
            {
                "method": name,
                "time": duration(seconds) if seconds < math.inf else "-",
                "extra memory": memory.describe(found.peak_bytes[name]),
                "basis": "tried"
                if name in found.steps and not found.extrapolated[name]
                else basis[found.extrapolated[name]],
                "": found.ruled_out.get(name, ""),
            }
            for name, seconds in sorted(found.seconds.items(), key=lambda item: item[1])
        ]
    )
    print()
    if found.steps:
        terminal.say(f"{found.source} {found.certainty}")
        return
    first, *later = found.changes
    changes = "".join(f", {one['method']} from κ = {_kappa(one['condition'])}" for one in later)
    changes = f"The advice is {first['method']} from κ = 1{changes}."
    terminal.paragraph(f"{found.certainty} {changes if later else 'No κ changes the advice.'}")
    other = " It describes another machine; run `normaleq study` to measure this one."
    terminal.say(f"Predicted from {found.source}.{other if found.other_machine else ''}")


@reads_a_table
def advise(
    load: Load,
    file: Annotated[Path | None, Argument(help=KINDS)] = None,
    goal: Goal = COEFFICIENTS,
    ridge: Annotated[float, Option(min=0, help="The penalty that you will fit with.")] = 0.0,
    accuracy: Annotated[float, Option(help="Relative error of the coefficients.")] = DEFAULT_TARGET,
    rows: Annotated[int | None, Option(min=1, help="Without a file: samples, n.")] = None,
    condition: Annotated[
        float | None, Option(help="Without a file: κ.  [default: that of typical real data]")
    ] = None,
    results: Annotated[
        Path | None, Option(help="Without a file: a study.  [default: yours, under reports/]")
    ] = None,
    as_json: Json = False,
) -> None:
    """Name the method for your table, or for a shape given as --rows N --features P."""
    from normaleq.study import choosing

    options: dict[str, Any] = {
        "goal": goal.lower(),
        "ridge": ridge,
        "accuracy": accuracy,
        "rows": rows,
    }
    options |= {"condition": condition, "results": results}
    notes, count = list[str](), "".join(load.keywords["features"] or ())
    if file:
        table = load(file)
        found, (n, p), notes = (
            choosing.advise(table.X, table.y, **options),
            table.X.shape,
            table.notes,
        )
        problem = (
            f"these {n:,} rows of {p:,} {'sparse ' * is_sparse(table.X)}{table.X.dtype} features"
        )
    elif rows and count.isdecimal():
        found = choosing.advise(features=int(count), **options)
        problem = f"{rows:,} × {int(count):,} at κ = {found.condition:.3g}"
        problem += " (assumed)" * (condition is None)
        if not memory.fits(size := 8 * rows * int(count)):
            taken = memory.describe(size)
            notes = [f"X itself takes {taken}, more than is free: see normaleq.Accumulator."]
    else:
        raise UsageError(
            "Give a file and --target, or a shape such as --rows 50000 --features 2000."
        )
    if as_json:
        terminal.print_json(asdict(found) | {"notes": notes})
        return
    for note in notes:
        terminal.paragraph(note)
    _print_advice(found, problem)


@reads_a_table
def compare(
    load: Load,
    file: File,
    solver: Annotated[
        list[str] | None,
        Option(help="Race this solver, or your own as [NAME=]module:function. Repeatable."),
    ] = None,
    budget: Annotated[
        str | None, Option(help="Time to spend, such as 30s or 5m.  [default: 60s]")
    ] = None,
    goal: Goal = COEFFICIENTS,
    ridge: Annotated[
        float | None, Option(min=0, help="The penalty.  [default: none; to predict, the best]")
    ] = None,
    as_json: Json = False,
    out: Annotated[
        Path | None, Option(help="Folder for the page.  [default: reports/compare]")
    ] = None,
) -> None:
    """Race every method and installed peer on a table, and say which to use."""
    from normaleq.report.folder import require_own_page
    from normaleq.study import choosing, race, results
    from normaleq.study.analysis import race_result

    if out and (out / results.FILE).exists():
        raise UsageError(f"{out} holds a study, whose page would be lost. Choose another --out.")
    if out:
        require_own_page(out)
    table, goal = load(file), goal.lower()
    data = replace(
        choosing.checked(table.X, table.y, None, goal, ridge or 0.0), names=(*table.names,)
    )
    out = out or results.default_folder("compare")
    out.mkdir(parents=True, exist_ok=True)
    with terminal.status() as show:
        found = race.run(
            data,
            terminal.solver_names(solver),
            budget,
            goal,
            ridge,
            lambda name: show(f"Timing {name}"),
        )
    for caution in found.cautions:
        terminal.warn(caution)
    (best, advice), summary = race_result.advice(found), race_result.summary(found)
    notes = table.notes + [f"The ridge penalty is {found.ridge:.3g}."] * bool(found.ridge)
    reasons = defaultdict(list)
    for row in filter(lambda row: row["reason"], found.rows):
        reasons[row["reason"].removeprefix(row["solver"] + ": ")].append(found.name(row))
    notes += [f"{', '.join(names)}: {reason}" for reason, names in reasons.items()]
    from normaleq.report import page

    values, rows = (table.y, found.fit.predict(table.X)), found.rows
    page.write_race(
        rows, summary, advice, notes + found.cautions, (file.name, table.target.name), values, out
    )
    if as_json:
        facts = {
            "solver": best["solver"] if best else "auto",
            "storage": best and race_result.storage_of(best),
        }
        facts |= {
            "advice": advice,
            "goal": goal,
            "ridge": found.ridge,
            "results": race_result.records(found),
        }
        terminal.print_json(facts | {"notes": notes, "warnings": found.cautions})
        return
    terminal.table(summary)
    print()
    for line in notes:
        terminal.say(line)
    print()
    terminal.say(advice)
    print(f"\nReport: {out / 'index.html'}")
