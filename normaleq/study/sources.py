"""Results from any of the three front ends, as rows of the one table."""

import ast
import itertools
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from normaleq.errors import UsageError
from normaleq.study import results
from normaleq.study.cells import COEFFICIENTS, NUMPY, STATUSES, Case, Cell, Row
from normaleq.study.plan import real
from normaleq.study.rows import complete

ASV_RESULTS = Path(".asv/results")
# asv stores one number a benchmark, so a row is spread over several.
ASV_FIELDS = ("seconds", "error", "iterations", "peak_bytes", "status", "passes")
# The metric whose parameters also hold the device and the thread count. asv runs metrics in the
# order of their names, and this one is last.
_ASV_NOISE_METRIC = "track_was_noisy"


def asv_label(cell: Cell) -> str:
    return f"{cell.case} target={cell.target:g}" + f" {cell.goal}" * (cell.goal != COEFFICIENTS)


def asv_cell(sweep: str, label: str, solver: str) -> Cell:
    case, asked = label.split(" target=")
    target, _, goal = asked.partition(" ")
    return Cell(Case.parse(case), solver, float(target), sweep, goal or COEFFICIENTS)


def _load(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UsageError(f"{path} is not valid JSON ({error}). Run the benchmark again.") from None


def _iterate_asv_values(sweep: str, benchmark: Row) -> Iterator[tuple[Cell, float, list[Any]]]:
    """Yield each measured cell, its value, and its parameters after the problem and the solver."""
    combinations = itertools.product(*benchmark["params"])
    for parameters, value in zip(combinations, benchmark["result"] or (), strict=False):
        if " target=" in parameters[0] and value is not None and not math.isnan(value):
            label, solver, *others = map(ast.literal_eval, parameters)
            yield asv_cell(sweep, label, solver), value, others


def _read_asv_conditions(sweep: str, metrics: dict[str, Row]) -> dict[Cell, Row]:
    """Return `noisy`, `device` and `threads` for each cell of a sweep where asv has them."""
    if _ASV_NOISE_METRIC not in metrics:
        return {}
    noise = metrics[_ASV_NOISE_METRIC]
    if (metrics.get("track_seconds", {}).get("started_at") or 0) > (noise.get("started_at") or 0):
        return {}  # `asv run -b track_seconds` has replaced the timings that they describe
    return {
        cell: {"noisy": bool(value), "device": device, "threads": thread_count}
        for cell, value, (device, thread_count) in _iterate_asv_values(sweep, noise)
    }


def _describe_asv_machine(stored: Row, metadata: Row, conditions: Row) -> Row:
    """`metadata` comes from `track_machine`, which another `asv run -b` may have recorded."""
    registration, commit = stored.get("params", {}), stored["commit_hash"][:12]
    machine: Row = {"cpu": registration.get("cpu"), "cores": registration.get("num_cpu")}
    machine |= {"versions": {"python": stored.get("python")}} | metadata
    machine |= {"threads": conditions["threads"], "code": commit, "commit": commit}
    device = conditions["device"]
    if machine.pop("device_option", NUMPY) != device:
        machine.pop("device_gb", None)
        machine["device"] = device
        if device == NUMPY:
            del machine["device"]
    return machine


def _from_asv(stored: Row) -> list[Row]:
    sweeps: dict[str, dict[str, Row]] = {}
    metadata: Row = {}
    for name, columns in stored["results"].items():
        benchmark = dict(zip(stored["result_columns"], columns, strict=False))
        *_, suite, metric = name.split(".")
        if metric == "track_machine":  # its parameters carry the metadata, which is not numeric
            metadata = json.loads(ast.literal_eval(benchmark["params"][0][0]))
        elif len(benchmark.get("params") or ()) == 2 or metric == _ASV_NOISE_METRIC:
            sweeps.setdefault(suite.lower(), {})[metric] = benchmark
    rows = []
    for sweep, metrics in sweeps.items():
        default: Row = dict.fromkeys(("noisy", "device", "threads"))
        if metadata and _ASV_NOISE_METRIC not in metrics:  # results from before that metric
            default |= {"device": metadata.get("device_option", NUMPY)}
            default |= {"threads": metadata.get("threads")}
        recorded = _read_asv_conditions(sweep, metrics)
        values: dict[Cell, Row] = {}
        for metric in (metric for metric in metrics if metric != _ASV_NOISE_METRIC):
            for cell, value, _ in _iterate_asv_values(sweep, metrics[metric]):
                values.setdefault(cell, {})[metric.removeprefix("track_")] = value
        for cell, fields in values.items():
            status = STATUSES[int(fields.pop("status"))] if "status" in fields else "ok"
            phases = {key[6:]: fields.pop(key) for key in list(fields) if key.startswith("phase_")}
            conditions = recorded.get(cell, default)
            fields |= real.about(cell.case) | conditions | {"phases": phases or None}
            fields["machine"] = _describe_asv_machine(stored, metadata, conditions)
            if status != "ok" or "seconds" in fields:
                reason = None if status == "ok" else "asv keeps no reason; normaleq study does"
                rows.append(cell.row(status, **fields, reason=reason))
    return rows


def _latest_asv(folder: Path) -> list[Row]:
    """The newest commit's results, for each machine and environment."""
    latest: dict[tuple[Path, str], Row] = {}
    for path in sorted([*folder.glob("*.json"), *folder.glob("*/*.json")]):
        stored = _load(path)
        if isinstance(stored, dict) and "result_columns" in stored:
            key = path.parent, stored["env_name"]
            latest[key] = max(latest.get(key, stored), stored, key=lambda one: one["date"])
    return [row for stored in latest.values() for row in _from_asv(stored)]


def _from_pytest(stored: Row) -> list[Row]:
    rows = []
    for benchmark in stored["benchmarks"]:
        if "solver" in (row := dict(benchmark.get("extra_info", {}))):
            # Older files have only the flag of the warm-up, which cannot clear the timed rounds.
            noisy = row.pop("noisy_rounds", row.get("noisy") or None)
            rows.append(row | {"seconds": benchmark["stats"]["median"], "noisy": noisy})
    return rows


def load(source: Path) -> list[Row]:
    """A study folder or its results.jsonl, asv's results, or pytest-benchmark JSON."""
    if not source.exists():
        raise UsageError(
            f"There is nothing at {source}. Run `normaleq study` or `asv run` first, or give the "
            "path of their results."
        )
    reported = (source / "findings.json").exists() and not (source / results.FILE).exists()
    if reported or source.suffix.lower() in (".csv", ".html"):
        raise UsageError(
            f"{source} is a report. Give the study's folder, which has {results.FILE}."
        )
    if source.suffix.lower() == ".jsonl" or (source / results.FILE).is_file():
        rows = results.read(source)
    elif source.is_dir():
        rows = _latest_asv(source / "results" if (source / "results").is_dir() else source)
    else:
        stored = _load(source)
        keys = stored if isinstance(stored, dict) else ()
        reader = _from_asv if "result_columns" in keys else _from_pytest
        rows = reader(stored) if {"result_columns", "benchmarks"} & set(keys) else []
    if not rows:
        raise UsageError(
            f"{source} holds no normaleq results. Give a study folder, asv's results folder or "
            "the JSON from pytest --benchmark-json."
        )
    return [complete(row) for row in rows]
