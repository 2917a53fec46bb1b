"""normaleq fit."""

import math
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from typer import Option

from normaleq.api import solve
from normaleq.cli import terminal
from normaleq.cli.table import File, Load, reads_a_table
from normaleq.errors import RankWarning, UsageError
from normaleq.inputs import check, check_number
from normaleq.models.inference import infer
from normaleq.models.ridge.path import path_of
from normaleq.solution import Solution
from normaleq.text import aligned

if TYPE_CHECKING:
    from normaleq.tables.design_matrix import Design

Fitted = tuple[Solution, str, dict[str, Any]]  # with its summary, as text and for JSON


def _plain(table: "Design") -> Fitted:
    result = infer(table.X, table.y, names=tuple(table.names))
    columns = {"stderr": result.stderr, "t": result.t, "p": result.p, "intervals": result.intervals}
    facts: dict[str, Any] = {
        name: dict(zip(result.terms, v.tolist(), strict=True)) for name, v in columns.items()
    }
    facts |= {
        name: getattr(result, name) for name in ("r_squared", "residual_std", "degrees_of_freedom")
    }
    return result.fit, f"Least-squares fit of {table.target.name!r}\n\n{result}", facts


def _penalised(table: "Design", ridge: float | None) -> Fitted:
    """A penalty biases the coefficients, so classical standard errors would mislead."""
    if ridge is None:
        path = path_of(check(table.X, table.y), True)
        fit, ridge, count = path.solution, path.best, len(path.ridges)
        facts: dict[str, Any] = {"held_out_rmse": math.sqrt(path.errors.min())}
        facts |= {"ridges": path.ridges.tolist(), "held_out_errors": path.errors.tolist()}
        edge = {path.ridges[0]: ", and the smallest", path.ridges[-1]: ", and the largest"}
        lines = {"ridge": f"{ridge:.6g}: the best of {count} by leave-one-out{edge.get(ridge, '')}"}
        lines["held-out RMSE"] = f"{facts['held_out_rmse']:.6g}"
    else:
        fit, facts, lines = solve(table.X, table.y, ridge=ridge), {}, {"ridge": f"{ridge:.6g}"}
    with np.errstate(all="ignore"):
        r_squared = float(1 - np.var(table.y - fit.predict(table.X)) / np.var(table.y))
    lines |= {
        "R²": f"{r_squared:.6g} on the fitted rows" if np.var(table.y) else "-",
        "rows used": f"{len(table.y):,}",
    }
    terms = zip(("(intercept)", *table.names), (fit.intercept, *fit.coef), strict=True)
    text = [
        f"Ridge fit of {table.target.name!r}",
        "",
        aligned([["", "coefficient"], *([name, f"{v:.8g}"] for name, v in terms)]),
        "",
    ]
    text += [f"{name:<15}{value}" for name, value in lines.items()]
    table.notes.append(
        "The penalty is on the coefficients in their own units, so it shrinks a column of small "
        "numbers the most. It biases them, and so no standard errors are given."
    )
    return fit, "\n".join(text), facts | {"ridge": ridge, "r_squared": r_squared}


def _penalty(text: str) -> float | None:
    try:
        return None if text.lower() == "auto" else check_number(float(text), "--ridge", 0.0)
    except ValueError:
        raise UsageError(f"--ridge takes a number from 0 up, or auto; not {text!r}.") from None


@reads_a_table
def fit(
    load: Load,
    file: File,
    ridge: Annotated[str, Option(help="The penalty, or auto to choose it by leave-one-out.")] = "0",
    predict: Annotated[Path | None, Option(help="A second file, whose rows to predict.")] = None,
    out: Annotated[Path | None, Option(help="Write the predictions to this new CSV file.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Fit a linear model to a table: with standard errors, tests and intervals, or with ridge."""
    if out and not predict:
        raise UsageError("--out is where predictions go. Give --predict too.")
    if out and (out.exists() or not out.parent.is_dir()):
        fault = "exists already. Delete it" if out.exists() else "has no folder. Make it"
        raise UsageError(f"{out} {fault}, or choose another --out.")
    penalty, table = _penalty(ridge), load(file)
    with warnings.catch_warnings(record=True, action="always", category=RankWarning) as caught:
        solution, summary, facts = _plain(table) if penalty == 0 else _penalised(table, penalty)
    facts["warnings"] = [str(warning.message) for warning in caught or ()]
    if predict:
        X, complete, lines = table.encode_file(predict)
        predictions = np.full(len(lines), np.nan)
        predictions[complete] = solution.predict(X)
        if gaps := len(lines) - X.shape[0]:
            table.notes.append(
                f"{gaps:,} rows of {predict.name} are incomplete or not data: no prediction."
            )
        pairs = zip(lines.tolist(), predictions.tolist(), strict=True)
        listing = "line,prediction\n" + "".join(f"{n},{v if v == v else ''}\n" for n, v in pairs)
        facts["predictions"] = predictions.tolist()
        if out:
            from normaleq.study.results import write_whole

            write_whole(out, listing.encode())
    for caution in facts["warnings"]:
        terminal.warn(caution)
    if as_json:
        coef = dict(zip(table.names, solution.coef.tolist(), strict=True))
        found = {"target": table.target.name, "intercept": solution.intercept, "coef": coef}
        found |= {name: getattr(solution, name) for name in ("rank", "condition", "method")}
        found |= {"rows_used": len(table.y), "rows_left_out": table.dropped_row_count}
        terminal.print_json(found | facts | {"notes": table.notes})
        return
    print(summary, end="\n\n" if table.notes else "\n")
    for note in table.notes:
        terminal.say(note)
    if predict:
        print(f"\nPredictions: {out}" if out else f"\n{listing.rstrip()}")
