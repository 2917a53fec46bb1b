"""`pytest --benchmark-only`: one table a problem, and every answer checked by the judge.

NORMALEQ_DEVICE picks the device.
"""

import os
from functools import cache, lru_cache

import pytest

from normaleq.study import machine, results, rows
from normaleq.study.cells import COEFFICIENTS, NUMPY
from normaleq.study.plan import axes, forecast, placing, profiles
from normaleq.study.plan.entrants import ENTRANTS
from normaleq.study.plan.task import Task
from normaleq.study.timing import conditions, measure

DEVICE = os.environ.get("NORMALEQ_DEVICE", NUMPY)
machine.check_device(DEVICE)
SWEEPS = ("features", "samples", "sparse")
ESTIMATE = forecast.Forecast().seconds
CELLS = [
    cell
    for cell in axes.on_device(profiles.named("quick"), DEVICE).cells
    # SGD does not reach the target, so it has no time to compare.
    if cell.sweep in SWEEPS
    and cell.goal == COEFFICIENTS
    and cell.solver != "sklearn-sgd"
    and ESTIMATE(cell) < 1.5
]

describe = cache(lambda: machine.describe(DEVICE))


@lru_cache(maxsize=1)
def make(case):
    device = None if DEVICE == NUMPY else machine.device_named(DEVICE)
    return placing.make(case, COEFFICIENTS, device)


@pytest.mark.parametrize("cell", CELLS, ids=lambda cell: f"{cell.solver} {cell.case}")
def test_solve(benchmark, cell):
    entrant = ENTRANTS[cell.solver]
    if not entrant.installed():
        pytest.skip(f"{entrant.needs} is not installed")
    measure.load_kernels(entrant)
    judge = make(cell.case)
    task = Task(cell.target)
    if entrant.tuned:
        task = measure.Trial(cell, judge, entrant, 10).first_run()[0].task
    row = measure.measure(cell, judge, entrant, describe()["threads"], 10)  # also the warm-up
    assert row["status"] == "ok", row["reason"]
    benchmark.group = str(cell.case)
    rounds = max(2, min(50, int(0.1 / row["seconds"])))
    with conditions.noise(row, describe()["threads"]):
        answer = benchmark.pedantic(entrant.fit, (judge.X, judge.y, task), rounds=rounds)
    row["noisy_rounds"] = row["noisy"]
    row |= measure.verdict(judge, answer, cell.target) | entrant.traits() | {"device": DEVICE}
    benchmark.extra_info |= results.plain(row | {"format": rows.FORMAT, "machine": describe()})
    assert row["status"] == "ok", row["reason"]
