"""One machine's results, with what is derived from them worked out once."""

from functools import cached_property
from typing import Any

import pandas as pd

from normaleq.report import colours
from normaleq.study import rows as table_rows
from normaleq.study.analysis import costs, crossover, law, leaderboard, standings
from normaleq.study.analysis.crossover import Crossover, Series
from normaleq.study.cells import COEFFICIENTS, GOALS, PATH, PREDICTION, Row
from normaleq.text import scientific

USUAL_LIMIT = 10_000  # features, from which the usual advice is to use gradient descent
CASE = ["family", "problem", "rows", "features", "condition", "order", "seed"]
PURPOSES = {COEFFICIENTS: "", PREDICTION: ", to predict", PATH: ", for twenty penalties"}


def frame(rows: list[Row]) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=table_rows.FIELDS)
    table[table_rows.NUMBERS] = table[table_rows.NUMBERS].astype(float)
    # Without gaps, these can be grouped on.
    table["condition"] = table["condition"].astype(float).fillna(0)
    table["problem"] = table["problem"].astype(object).fillna("")
    table["ratio"] = (table["rows"] / table["features"]).astype(float).round(2)
    return table


def columns_of(series: Series) -> str:
    kind = f"{series.family} columns"
    kind = f"columns with κ = {series.condition:g}" if series.condition else kind
    kind = "random features of a real table" if series.problem else kind
    return f"{kind}, {series.rows_per_feature:g} rows per feature{PURPOSES[series.goal]}"


def goal_of(series: Series) -> str:
    if series.goal == PREDICTION:
        return f"a held-out error within {100 * series.target:g}% of the best ridge fit's"
    each = " for each of twenty penalties" * (series.goal == PATH)
    return f"a relative error of {scientific(series.target)}{each}"


class Evidence:
    """`listed` are the rows that stand. `rows` are those that the machine was quiet for, and only
    they count.
    """

    def __init__(self, rows: list[Row]) -> None:
        self.all_rows, self.machine = rows, rows[0]["machine"]
        self.listed = table_rows.current(rows)
        self.rows = [row for row in self.listed if not row["noisy"]]
        self.table = frame(self.rows)
        self.series = crossover.series_of(self.rows)
        self.crossovers = crossover.find(self.rows)
        self.models = costs.fit(self.rows)
        self.rates = law.rates_of([row for row in self.rows if row["seconds"]])
        self.checks = law.check(self.rates, self.crossovers, self.series) if self.rates else []
        self.standings = {
            (real, goal): found
            for real in (True, False)
            for goal in GOALS
            if (found := standings.of(self.listed, goal, real))
        }
        self.leaderboard = leaderboard.of(self.listed)
        self.colours = colours.of(row["solver"] for row in self.listed)
        self.disturbed, self.timings = table_rows.disturbed(self.listed)
        self.unknown_noise_count = sum(row["noisy"] is None for row in self.rows)
        self.busy = table_rows.was_busy(self.listed)

    def sweep(self, *names: str) -> pd.DataFrame:
        """The rows of these sweeps whose goal is accurate coefficients."""
        return self.table[self.table["sweep"].isin(names) & (self.table["goal"] == COEFFICIENTS)]

    def ran(self, series: Series) -> pd.DataFrame:
        """The rows that count for a series, and its failures."""
        failed = [
            row
            for row in self.rows
            if row["sweep"] in crossover.SWEEPS
            and row["status"] not in ("ok", "timeout")
            and Series.of(row) == series
        ]
        counted = [
            row | {"status": "ok"} if row["status"] == "inaccurate" else row
            for row in self.series[series]
        ]
        return frame(counted + failed)

    def condition(self, series: Series) -> float:
        """κ on the largest problems of a series. Each solver estimates it from below."""
        rows = [row for row in self.series[series] if row["condition_found"]] or self.series[series]
        largest = max(row["features"] for row in rows)
        return max(costs.condition_of(row) for row in rows if row["features"] == largest)

    @cached_property
    def headline(self) -> Crossover | None:
        """The crossover to lead with: the main pair, measured if possible, and the best known."""

        def standing(one: Crossover) -> tuple[Any, ...]:
            kind = ("none", "extrapolated", "measured").index(one.estimate.kind)
            classic = one.is_headline and one.series.goal == COEFFICIENTS
            pair = one.solver == "gd", one.against == "cholesky"
            return (
                classic,
                one.series.goal != PATH,
                *pair,
                kind,
                one.series.target,
                one.processes,
                one.estimate.largest,
            )

        entered = {one["solver"] for one in self.leaderboard if one["outside"]}
        # One solver of the user's may be the subject. Of a class's, none speaks for the others.
        chosen = [one for one in self.crossovers if one.solver not in entered or len(entered) == 1]
        return max(chosen, key=standing, default=None)

    @cached_property
    def phases(self) -> pd.DataFrame:
        """The phases of `inverse`: one row a phase of each solve."""
        records = [
            {"ratio": round(row["rows"] / row["features"], 2), "features": row["features"]}
            | {"phase": phase, "seconds": seconds, "share": seconds / sum(row["phases"].values())}
            for row in self.rows
            if row["solver"] == "inverse" and row["phases"] and row["sweep"] == "features"
            for phase, seconds in row["phases"].items()
            if row["family"] != "sparse" and row["goal"] == COEFFICIENTS and seconds > 0
        ]
        return pd.DataFrame(records, columns=["ratio", "features", "phase", "seconds", "share"])

    @cached_property
    def largest_phases(self) -> pd.DataFrame:
        """The phases at the n/p that reached the most features."""
        top = self.phases[self.phases["features"] == self.phases["features"].max()]
        return self.phases[self.phases["ratio"] == top["ratio"].min()]

    def versus(self, solver: str, other: str, *sweeps: str) -> pd.DataFrame:
        """The problems on which both ran, with the other's columns suffixed `_other`."""
        table = self.sweep(*sweeps)
        table = table[table["status"] != "skipped"]
        mine, theirs = table[table["solver"] == solver], table[table["solver"] == other]
        return mine.merge(theirs, on=CASE, suffixes=("", "_other"))
