"""The law: from a machine's arithmetic and bandwidth, and a problem's passes, to the crossover.

A pass reads 8np bytes, and the normal equation takes np² + p³/3 operations. With F operations and
B bytes a second, a method that needs m passes wins from

    p* = 8·m·(F/B) / (1 + p/3n).

F and B come from plain BLAS calls. Nothing here is fitted to a crossover.
"""

import math
from statistics import median

from normaleq.kernels.costs import Rates
from normaleq.methods.iterative import descent_steps
from normaleq.study.analysis.crossover import Crossover, Series
from normaleq.study.cells import COEFFICIENTS, GOALS, SPARSE_ROW, Case, Row
from normaleq.study.rows import process_of

TYPICAL_FEATURES = 50  # a narrower problem says little about wide ones
_SPARSE_ENTRY = 12  # bytes: a value and its column


def rates_of(rows: list[Row]) -> Rates | None:
    """The medians over the processes that measured them."""
    found = {process_of(row): row["rates"] for row in rows if row["rates"]}.values()
    return Rates(*(median(one[key] for one in found) for key in Rates._fields)) if found else None


def crossover(rates: Rates, passes: float, series: Series, flops: tuple[float, float]) -> float:
    """p*, against a method that takes flops[0]·np² + flops[1]·p³ operations."""
    ratio = series.rows_per_feature
    if series.family == "sparse":  # a pass reads only the entries, and XᵀX costs little
        read = rates.seconds(0, passes * ratio * SPARSE_ROW * _SPARSE_ENTRY)
        return math.sqrt(read * rates.flops / flops[1])
    return passes * rates.features_per_pass / (flops[0] + flops[1] / ratio)


def _passes_near(rows: list[Row], solver: str, features: float) -> float | None:
    own = [row for row in rows if row["solver"] == solver and row["status"] == "ok"]
    own = sorted(own, key=lambda row: abs(math.log(row["features"] / features)))
    nearest = own[:2] + [row for row in own[2:] if abs(math.log(row["features"] / features)) < 0.5]
    counts = [row["passes"] for row in nearest if row["passes"]]
    return median(counts) if counts else None


def check(rates: Rates, crossovers: list[Crossover], series: dict[Series, list[Row]]) -> list[Row]:
    """Each measured crossover whose passes were counted, beside what the law says of it."""
    checks = []
    for one in crossovers:
        rows, measured = series[one.series], one.estimate.features
        if one.estimate.kind != "measured" or not measured:
            continue
        if passes := _passes_near(rows, one.solver, measured):
            flops = next(row["flops"] for row in rows if row["solver"] == one.against)
            predicted = crossover(rates, passes, one.series, flops)
            checks.append(
                {"solver": one.solver, "against": one.against}
                | one.series._asdict()
                | {"measured": measured, "passes": passes, "predicted": predicted}
            )
    return checks


def median_miss(checks: list[Row]) -> float | None:
    return median(abs(one["predicted"] / one["measured"] - 1) for one in checks) if checks else None


def typical_passes(rows: list[Row]) -> dict[str, Row]:
    """For each goal, the passes that each iterative method needs on the median real problem.

    A run that did not finish counts as endless, and a median that is endless is None. To six
    digits gradient descent rarely finishes, so there its passes follow from each measured κ.
    """
    found = {}
    for goal in GOALS:
        own = [
            row
            for row in rows
            if (row["sweep"], row["goal"], row["kind"]) == ("real", goal, "iterative")
            and row["features"] >= TYPICAL_FEATURES
            and row["status"] != "skipped"
            and not Case.of(row).sparse
            and row["rows"] > row["features"]
        ]
        passes: dict[str, list[float]] = {}
        for row in own:
            count = row["passes"] if row["status"] == "ok" and row["passes"] else math.inf
            passes.setdefault(row["solver"], []).append(count)
        if not passes:
            continue
        medians = {name: median(counts) for name, counts in passes.items()}
        found[goal] = {"problems": len({row["problem"] for row in own}), "passes": medians}
        kappas = {row["problem"]: row["condition_found"] for row in own if row["condition_found"]}
        if goal == COEFFICIENTS and kappas:
            kappa = median(kappas.values())
            found[goal] |= {
                "condition": kappa,
                "gd_in_theory": descent_steps(kappa, own[0]["target"]),
            }
    return found
