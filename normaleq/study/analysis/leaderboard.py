"""A race with outside solvers: who was right, how fast, and why each failure failed."""

import math
from collections import defaultdict
from statistics import geometric_mean

from normaleq.study.cells import COEFFICIENTS, Case, Row

_YARDSTICKS = "auto", "cholesky", "gd"  # shown beside the outside solvers, where many more ran

Problem = tuple[Case, str, float]


def _problem(row: Row) -> Problem:
    return Case.of(row), row["goal"], row["target"]


def _call(row: Row) -> str:
    """The Python that gives the very X and y that the solver was given."""
    words = [repr(row["problem"] or row["family"])]
    words += [f"{key}={row[key]}" for key in ("rows", "features")]
    words += [f"{key}={row[key]:.10g}" for key in ("condition", "seed") if row[key]]
    words += [f"goal={row['goal']!r}"] * (row["goal"] != COEFFICIENTS)
    return f"normaleq.study.problem({', '.join(words)})"


def _failures(rows: list[Row]) -> list[Row]:
    """Each kind of failure, with the smallest problem that shows it. The commonest comes first."""
    kinds = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row["condition"] or 0, Case.of(row).entries)):
        if row["status"] != "ok":
            exception = (row["reason"] or "").split(":")[0] * (row["failure"] == "raised")
            kinds[row["failure"], exception].append(row)
    return [
        {"failure": first["failure"], "problems": 1 + len(others), "example": _call(first)}
        | {"reason": first["reason"] or first["status"], "condition": first["condition"]}
        for first, *others in sorted(kinds.values(), key=len, reverse=True)
    ]


def _entry(rows: list[Row], fastest: dict[Problem, float]) -> Row:
    ran = [row for row in rows if row["status"] != "skipped"]
    right = [row for row in ran if row["status"] == "ok"]
    timed = [row for row in right if not row["noisy"]]
    ratios = [row["seconds"] / fastest[_problem(row)] for row in timed]
    largest = max(timed, key=lambda row: Case.of(row).entries * row["features"], default=None)
    return {
        "solver": rows[0]["solver"],
        "outside": rows[0]["kind"] == "outside",
        "right": len(right),
        "ran": len(ran),
        "out_of_time": sum(row["failure"] == "no_time" for row in rows),
        "time_over_fastest": geometric_mean(ratios) if ratios else None,
        "largest": largest and {key: largest[key] for key in ("rows", "features", "seconds")},
        "failures": _failures(ran or rows),
    }


def of(rows: list[Row]) -> list[Row]:
    """By the share of right answers, then by time. A noisy row counts for the first only.

    Built-in solvers follow, for comparison: they do not run on all of the same problems.
    """
    rows = [row for row in rows if row["sweep"] != "search"]
    raced = {_problem(row) for row in rows if row["kind"] == "outside"}
    solvers: dict[str, dict[Problem, Row]] = defaultdict(dict)
    fastest: dict[Problem, float] = {}
    for row in rows:
        if (problem := _problem(row)) in raced:
            if row["status"] != "skipped" or problem not in solvers[row["solver"]]:
                solvers[row["solver"]][problem] = row  # two sweeps may share a problem
            if row["status"] == "ok" and not row["noisy"]:
                fastest[problem] = min(row["seconds"], fastest.get(problem, math.inf))
    entries = [_entry(list(own.values()), fastest) for own in solvers.values()]
    if sum(not entry["outside"] for entry in entries) > len(_YARDSTICKS):
        entries = [one for one in entries if one["outside"] or one["solver"] in _YARDSTICKS]

    def place(entry: Row) -> tuple[bool, float, float]:
        share = entry["right"] / max(entry["ran"], 1)
        return not entry["outside"], -share, entry["time_over_fastest"] or math.inf

    return sorted(entries, key=place)
