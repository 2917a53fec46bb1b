"""The fields of a row, in this format and in format 1, and which rows stand."""

from collections import defaultdict
from numbers import Real
from typing import Any

from normaleq.study.cells import ALL_GOALS, COEFFICIENTS, DEFAULT_TARGET, STATUSES, Cell, Row
from normaleq.study.plan.entrants import OUTSIDE, entrant
from normaleq.text import printable

FORMAT = 2
_MAX_RUN_NOISY_FRACTION = 0.1  # above it, the report leads with a warning and gives no verdicts
_MAX_WORKER_NOISY_FRACTION = 0.5  # above it, every timing of the worker process counts as noisy

_REQUIRED = {"solver": str, "family": str, "rows": int, "features": int, "status": str}
_DEFAULTS: Row = {"seed": 0, "order": "C", "target": DEFAULT_TARGET, "sweep": "features"}
_DEFAULTS |= {"goal": COEFFICIENTS, "machine": {}, "device": "cpu"}
_DEFAULTS |= {"run": "", "replicate": 0}
NUMBERS = ["seconds", "error", "iterations", "passes", "probe_passes", "peak_bytes"]
NUMBERS += ["condition_found", "limit_seconds", "tuning_seconds", "penalty_seconds", "ridge"]
NUMBERS += ["copy_seconds"]
_MAY_BE_NULL: dict[str, Any] = dict.fromkeys((*NUMBERS, "condition", "threads", "wall"), Real)
_MAY_BE_NULL |= dict.fromkeys(("reason", "failure", "method", "problem", "design", "credit"), str)
_MAY_BE_NULL |= {"name": str}
_MAY_BE_NULL |= dict.fromkeys(("trace", "curve", "samples"), list)
_MAY_BE_NULL |= {"phases": dict, "rates": dict, "row_entries": int, "solver_version": str}
_MAY_BE_NULL |= {"noisy": bool, "collinear": bool, "numpy_seconds": dict}
FIELDS = [*_REQUIRED, *_DEFAULTS, *_MAY_BE_NULL, "kind", "aims", "summary"]
_WORDS = {Real: "a number", int: "a whole number", str: "text", dict: "an object", list: "a list"}
# The numbers in each point of a list.
_NESTED = {"rates": 0, "phases": 0, "numpy_seconds": 0, "trace": 2, "curve": 3}


def _is_sound(key: str, row: Row) -> bool:
    value, width = row.get(key), _NESTED[key]
    if value is None:
        return True
    if isinstance(value, dict):
        numbers = [value.get("flops"), value.get("bytes")] if key == "rates" else value.values()
        return all(isinstance(one, int | float) and (one > 0 or key != "rates") for one in numbers)
    return all(
        isinstance(point, list)
        and len(point) == width
        and all(isinstance(one, int | float | None) for one in point)
        for point in value
    )


def fault(row: Any) -> str | None:
    """Why a line is not a row, if it is not."""
    if not isinstance(row, dict):
        return "it is not a JSON object"
    kinds = {key: Real if key == "target" else type(value) for key, value in _DEFAULTS.items()}
    given = {key: kind for key, kind in kinds.items() if key in row}
    given |= {key: kind for key, kind in _MAY_BE_NULL.items() if row.get(key) is not None}
    for key, kind in (_REQUIRED | given).items():
        if not isinstance(row.get(key), kind):
            return f'"{key}" must be {_WORDS.get(kind, "true or false")}'
    for key, choices in ("status", STATUSES), ("goal", ALL_GOALS), ("format", (1, FORMAT)):
        if row.get(key, choices[0]) not in choices:
            return f'"{key}" must be one of {", ".join(map(str, choices))}'
    positive = ["rows", "features", *["target"] * ("target" in row)]
    for key in positive + ["seconds"] * (row["status"] == "ok"):
        if not (row.get(key) or 0) > 0:
            return f'"{key}" must be above 0'
    return next((f'"{key}" is malformed' for key in _NESTED if not _is_sound(key, row)), None)


def _failure_in_format_1(row: Row) -> str | None:
    """Format 1 had only a status and a message."""
    if row["status"] == "failed":
        if "diverged" in (row["reason"] or ""):
            return "diverged"
        if (row["reason"] or "").startswith(f"{row['solver'].split('-')[0]}: "):
            return "not_converged" if row["kind"] == "iterative" else "refused"
        return "raised"
    if row["status"] == "skipped":
        return "memory" if "memory" in (row["reason"] or "") else "no_time"
    codes = {"inaccurate": "missed_target", "timeout": "stopped", "out_of_memory": "memory"}
    return codes.get(row["status"], None if row["status"] == "ok" else row["status"])


def complete(row: Row) -> Row:
    """With every field present. What format 1 and asv did not store is filled in."""
    solver = OUTSIDE if row.get("solver_version") else entrant(row["solver"])
    row = _DEFAULTS | dict.fromkeys(_MAY_BE_NULL) | solver.traits() | row
    if not row["seconds"]:  # of a timing, None means that the noise was not recorded
        row["noisy"] = bool(row["noisy"])
    row |= {key: printable(row[key]) for key in ("solver", "reason", "name") if row[key]}
    row["threads"] = row["threads"] or row["machine"].get("threads")
    row["failure"] = row["failure"] or _failure_in_format_1(row)
    return row


def process_of(row: Row) -> tuple[str, int]:
    return row["run"], row["replicate"]


def latest_versions(rows: list[Row]) -> list[Row]:
    """Without what an outside solver gave before it was last changed."""
    version: dict[str, str | None] = {}
    changed, kept = set(), []
    for row in reversed(rows):
        if version.setdefault(row["solver"], row["solver_version"]) != row["solver_version"]:
            changed.add(row["solver"])
        if row["solver"] not in changed:
            kept.append(row)
    return kept[::-1]


def _with_busy_processes_marked(rows: list[Row]) -> list[Row]:
    """A very short timing can miss a busy machine, but its neighbours do not."""
    flags = defaultdict(list)
    for row in rows:
        if row["seconds"]:
            flags[process_of(row)].append(bool(row["noisy"]))
    busy = {
        process
        for process, noisy in flags.items()
        if len(noisy) > 3 and sum(noisy) > _MAX_WORKER_NOISY_FRACTION * len(noisy)
    }
    return [
        row | {"noisy": True} if row["seconds"] and process_of(row) in busy else row for row in rows
    ]


def current(rows: list[Row]) -> list[Row]:
    """Without the skips and the noisy timings that a later measurement of the cell replaced."""
    rows = _with_busy_processes_marked(latest_versions(rows))
    standings = [0 if row["status"] == "skipped" else 1 if row["noisy"] else 2 for row in rows]
    cells = [Cell.of(row) for row in rows]
    best: dict[Cell, tuple[int, int]] = {}
    for number, (cell, standing) in enumerate(zip(cells, standings, strict=True)):
        best[cell] = max(best.get(cell, (0, 0)), (standing, number))
    return [
        row
        for number, row in enumerate(rows)
        if standings[number] == 2 or best[cells[number]][1] == number
    ]


def trusted(rows: list[Row]) -> list[Row]:
    """The rows that findings and advice may rest on."""
    return [row for row in current(rows) if not row["noisy"]]


def disturbed(standing: list[Row]) -> tuple[int, int]:
    """Of a run's planned timings: how many other work disturbed, and how many there were."""
    planned = [row for row in standing if row["sweep"] != "search"]
    noisy_count = sum(bool(row["noisy"]) for row in planned)
    return noisy_count, sum(row["status"] != "skipped" for row in planned)


def was_busy(standing: list[Row]) -> bool:
    noisy, timings = disturbed(standing)
    return noisy > _MAX_RUN_NOISY_FRACTION * timings
