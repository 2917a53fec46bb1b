"""A study's table from a made-up machine, whose crossovers are known."""

import json

import numpy as np

from normaleq.study import results
from normaleq.study.plan import profiles, real
from normaleq.study.plan.entrants import entrant
from normaleq.study.rows import complete

MACHINE = {"cpu": "Simulated", "cores": 2, "threads": 2, "memory_gb": 16, "versions": {}}
RATES = {"flops": 2e11, "bytes": 4e10}


def seconds(cell):
    case, solver = cell.case, entrant(cell.solver)
    n, p = case.rows, case.features
    steps = solver.steps(case.typical_condition, cell.target) if solver.steps else 0
    steps = min(steps, 20) if cell.goal == "prediction" else steps
    flops = max(solver.flops[0] * n + solver.flops[1] * p, n * (not steps)) * p * p
    return 1e-4 + (steps + 4) * case.entries / 5e9 + flops / 2e11, round(steps)


def table(profile="standard"):
    rng, rows = np.random.default_rng(0), []
    for cell in profiles.named(profile).cells:
        time, steps = seconds(cell)
        case, loses = cell.case, entrant(cell.solver).loses
        error = 1e-16 * case.typical_condition**loses if loses else cell.target / 2
        row = cell.row(
            "ok" if error <= cell.target else "inaccurate", error=error, iterations=steps
        )
        row |= {"seconds": time * rng.lognormal(0, 0.03), "peak_bytes": 8 * case.features**2}
        row |= {"passes": steps or None, "rates": RATES} | real.about(case)
        if case.problem:
            row["condition_found"] = case.typical_condition
        if cell.goal == "prediction" and steps:
            row["curve"] = [[time / 2, steps / 2, 0.5], [time, steps, 0.005]]
        if cell.solver == "inverse":
            cubic = case.features / (case.rows + case.features)
            row["phases"] = {
                "gram": time * (1 - cubic),
                "invert": time * cubic,
                "apply": time / 1e3,
            }
        if cell.solver.startswith("gd-") or steps > 1e5:
            row = cell.row("failed", failure="diverged", reason="it diverged")
        if cell.sweep == "lessons" and steps:
            row["trace"] = [[step, 0.5**step] for step in range(9)]
        rows.append(complete(row | {"format": 2, "machine": MACHINE}))
    return rows


def changed(rows, solvers, change):
    return [row | change(row) if row["solver"] in solvers else row for row in rows]


def times(factor):
    return lambda row: {"seconds": row["seconds"] and row["seconds"] * factor}


def saved(folder, rows):
    folder.mkdir()
    (folder / results.FILE).write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    return folder
