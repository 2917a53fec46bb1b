"""The asv suite: the study's cells, one class a sweep. NORMALEQ_PROFILE picks the profile, and
NORMALEQ_DEVICE the device.

The first metric that asks for a cell measures it, in the study's own worker process, and the
others read that row. So asv never forks a process that has used BLAS threads.

asv runs this file against older commits too, so it may use only names that they have.
"""

import json
import math
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from normaleq.study import machine, results, sources
from normaleq.study.analysis import promises
from normaleq.study.cells import NUMPY, STATUSES, Cell, Row
from normaleq.study.plan import axes
from normaleq.study.timing.isolation import Bench
from normaleq.study.timing.sweep import Sweep

DEVICE = os.environ.get("NORMALEQ_DEVICE", NUMPY)
machine.check_device(DEVICE)
PROFILE = axes.named_on(os.environ.get("NORMALEQ_PROFILE", "standard"), DEVICE)
PROFILE = axes.on_device(PROFILE, DEVICE)
_BRIEF = 1.0  # seconds
_METRIC_VERSION = "1"  # asv hides the results of any other
_CELLS = set(PROFILE.cells)


def _machine() -> Row:
    """A process that has used CUDA cannot be forked, so a worker looks at the device."""
    if DEVICE == NUMPY:
        return machine.describe()
    with Bench(device=DEVICE) as bench:
        return bench.machine()


_MACHINE = _machine()
_OPTION = {} if DEVICE == NUMPY else {"device_option": DEVICE}


def _file(cell: Cell) -> Path:
    return Path(f"{sources.asv_label(cell)} {cell.solver}.json")


def _row(cell: Cell) -> Row:
    """From the folder that `setup_cache` gives every metric of a class, measured if need be.

    Starting a worker costs more than a brief solve, so a problem's brief cells share one.
    """
    if not _file(cell).exists():
        with Bench(device=DEVICE) as bench, results.appending(Path(), _MACHINE) as log:
            sweep = Sweep(bench, log, PROFILE)
            for other in PROFILE.cells:
                alike = replace(other, solver=cell.solver, target=cell.target) == cell
                if other == cell or (
                    alike and sweep.forecast.seconds(other) < _BRIEF and not _file(other).exists()
                ):
                    sweep.measure(other)
                    _file(other).write_text(json.dumps(log.rows[-1]), "utf-8")
    return dict(json.loads(_file(cell).read_bytes()))


def _metric(sweep: str, field: str, unit: str) -> Any:
    def track(self: Any, problem: str, solver: str, *_: Any) -> float:
        cell = sources.asv_cell(sweep, problem, solver)
        if cell not in _CELLS:
            return math.nan
        row = _row(cell)
        if row["failure"] == "no_data":
            print(row["reason"], file=sys.stderr)
        if field == "status":
            return STATUSES.index(row["status"])
        if field == "seconds" and (fault := promises.broken(row)):
            raise AssertionError(fault)  # asv takes NaN for "skipped", and would pass
        if field == "seconds" and row["status"] != "ok":
            return math.nan
        value = (row["phases"] or {}).get(field[6:]) if field.startswith("phase_") else row[field]
        return math.nan if value is None else float(value)

    metric: Any = track
    metric.__name__, metric.unit, metric.version = f"track_{field}", unit, _METRIC_VERSION
    return metric


def _suite(sweep: str) -> type:
    cells = [cell for cell in PROFILE.cells if cell.sweep == sweep]
    problems = list(dict.fromkeys(map(sources.asv_label, cells)))
    units = ("seconds", "relative error", "steps", "bytes", "status code", "passes")
    members: dict[str, Any] = {
        "params": [problems, list(dict.fromkeys(cell.solver for cell in cells))],
        "param_names": ["problem", "solver"],
        "timeout": 3600,
        "setup_cache": lambda self: None,
    }
    for field, unit in zip(sources.ASV_FIELDS, units, strict=True):
        members[f"track_{field}"] = _metric(sweep, field, unit)
    members["track_was_noisy"] = metric = _metric(sweep, "noisy", "1 if disturbed")
    metric.__name__ = "track_was_noisy"
    metric.params = [*members["params"], [DEVICE], [_MACHINE["threads"]]]
    metric.param_names = [*members["param_names"], "device", "threads"]
    for phase in ("gram", "invert", "apply") if sweep == "features" else ():
        members[f"track_phase_{phase}"] = metric = _metric(sweep, f"phase_{phase}", "seconds")
        metric.params = [problems, ["inverse"]]
    return type(sweep.title(), (), members | {"__module__": __name__})


for _sweep in dict.fromkeys(cell.sweep for cell in PROFILE.cells):
    globals()[_sweep.title()] = _suite(_sweep)


class Machine:
    """asv records neither the BLAS build nor library versions, so they ride on a parameter."""

    params = [json.dumps(_MACHINE | {"commit": None, "code": None} | _OPTION)]
    param_names = ["facts"]
    unit = "BLAS threads"

    def track_machine(self, facts: str) -> int:
        return int(_MACHINE["threads"])
