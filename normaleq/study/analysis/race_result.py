"""What a race on the user's data showed: its table, and which solver to use."""

import math
from dataclasses import dataclass
from typing import Any

from normaleq import memory
from normaleq.methods import iterative
from normaleq.solution import Solution
from normaleq.study.cells import (
    COEFFICIENTS,
    DEFAULT_TARGET,
    IMPERCEPTIBLE,
    PREDICTION,
    Row,
)
from normaleq.text import about, counted, duration


@dataclass(frozen=True)
class Race:
    fit: Solution  # the default solver's, on every row
    rows: list[Row]  # those that met the goal first, each group by time
    goal: str
    ridge: float
    cautions: list[str]

    def name(self, row: Row) -> str:
        """With its storage, where both were raced."""
        both = len({storage_of(one) for one in self.rows}) > 1
        return str(row["solver"]) + " (sparse)" * (both and storage_of(row) == "sparse")


def storage_of(row: Row) -> str:
    return "sparse" if row["row_entries"] else "dense"


def digits(row: Row) -> float | None:
    known = row["error"] is not None and row["goal"] == COEFFICIENTS
    return max(0.0, -math.log10(max(row["error"], 1e-16))) if known else None


def _descent(race: Race, good: list[Row]) -> str:
    """What gradient descent took, or would take."""
    kappa, took = race.fit.condition, [row for row in good if row["solver"] == "gd"]
    if took:
        return f"Gradient descent took {counted(took[0]['iterations'], 'step')}."
    if not kappa or race.goal != COEFFICIENTS:
        return ""
    steps = about(iterative.descent_steps(kappa, DEFAULT_TARGET))
    whole = race.ridge or race.fit.rank == len(race.fit.coef)
    where = "Here" if whole else "Collinear directions aside,"
    return f"{where} κ is {kappa:.3g}, so gradient descent needs about {steps} steps in theory."


def advice(race: Race) -> tuple[Row | None, str]:
    """The row of the solver to use, and why."""
    good = [row for row in race.rows if row["status"] == "ok"]
    aim = (
        "give six correct digits"
        if race.goal == COEFFICIENTS
        else "predict within 1% of the exact fit"
    )
    descent = _descent(race, good)
    if not good:
        return (
            None,
            f"Use auto: no solver in this race could {aim} in the time allowed. {descent}".strip(),
        )
    if sum(bool(row["noisy"]) for row in good) > len(good) / 3:
        return None, (
            "Use auto, the default: this machine was too busy for the times to choose a solver. "
            f"Run the race again while nothing else does. {descent}"
        ).strip()
    fastest = best = next(row for row in good if not row["noisy"])
    why = f"it was the fastest to {aim}"
    if fastest["kind"] == "iterative" and race.goal == PREDICTION:
        why += f", when stopped at step {fastest['iterations'] or 1:,}"
    default = next((row for row in good if row["solver"] == "auto" and not row["noisy"]), fastest)
    if default is not fastest:
        lag = default["seconds"] - fastest["seconds"]
        if lag < max(IMPERCEPTIBLE, 0.25 * fastest["seconds"]):
            best = default
            why = f"it checks its own answer, and {race.name(fastest)} saves only {duration(lag)}"
    how = ", on X as a scipy.sparse.csr_array" * race.name(best).endswith("(sparse)")
    return (
        best,
        f"Use {best['solver']}{how} ({duration(best['seconds'])}): {why}. {descent}".strip(),
    )


def records(race: Race) -> list[Row]:
    fields = "status", "seconds", "error", "iterations", "passes", "peak_bytes", "reason"
    return [
        {"solver": row["solver"], "storage": storage_of(row)}
        | {field: row[field] for field in fields}
        | {"digits": digits(row), "noisy": row["noisy"]}
        for row in race.rows
    ]


def as_frame(race: Race) -> Any:
    import pandas as pd

    table = pd.DataFrame(records(race))
    table.attrs |= {"advice": advice(race)[1], "goal": race.goal, "ridge": race.ridge}
    return table


def summary(race: Race) -> list[dict[str, str]]:
    """The race as a table of text."""

    def accuracy(row: Row) -> dict[str, str]:
        if race.goal == COEFFICIENTS:
            return {"correct digits": "-" if row["error"] is None else f"{digits(row):.1f}"}
        return {"excess error": "-" if row["error"] is None else f"{row['error']:.2%}"}

    return [
        {"solver": race.name(row)}
        | {
            "time": "> " * (row["status"] == "timeout") + duration(row["seconds"])
            if row["seconds"]
            else "-"
        }
        | accuracy(row)
        | {"iterations": f"{row['iterations']:,}" if row["iterations"] else "-"}
        | {"memory": "-" if row["peak_bytes"] is None else memory.describe(row["peak_bytes"])}
        | {"status": row["status"]}
        for row in race.rows
    ]
