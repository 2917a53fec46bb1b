"""Start or resume a study from the user's options."""

import hashlib
import json
import re
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from normaleq import container, extras
from normaleq.errors import UsageError
from normaleq.inputs import check_number
from normaleq.study import results, rows
from normaleq.study.cells import COEFFICIENTS, FAMILIES, NUMPY, Case, check_goal
from normaleq.study.machine import check_device
from normaleq.study.plan import axes, outside, real
from normaleq.study.plan.entrants import ENTRANTS
from normaleq.study.plan.judges import Judge
from normaleq.study.plan.question import Question, ask
from normaleq.study.timing.isolation import Bench
from normaleq.study.timing.schedule import Progress, Schedule
from normaleq.study.timing.sweep import Sweep
from normaleq.text import printable, slug

if TYPE_CHECKING:
    import pandas as pd

Solver = str | Callable[..., Any]


def parse_budget(budget: str | float) -> float:
    """Seconds, from a number of them or from text such as 90s, 10m or 1h30m."""
    text = str(budget).lower().replace(" ", "")
    part = r"(\d+\.?\d*|\.\d+)(h(?:ours?)?|m(?:in(?:utes?)?)?|s(?:ec(?:onds?)?)?|$)"
    units = {"h": 3600, "m": 60, "s": 1, "": 1}
    seconds = sum(float(number) * units[unit[:1]] for number, unit in re.findall(part, text))
    if not re.fullmatch(f"(?:{part})+", text) or not seconds:
        raise UsageError(f"Cannot read the budget {budget!r}. Write it like 90s, 10m or 1h30m.")
    return seconds


def sort_solvers(solvers: Sequence[Solver]) -> tuple[list[str], dict[str, str]]:
    known, own = [], {}
    for solver in [solvers] if isinstance(solvers, str) or callable(solvers) else solvers:
        if callable(solver) or ":" in solver:
            name, reference = outside.describe(solver)
            name = f"your-{name}" if name in ENTRANTS else printable(name)
            if name in own and not callable(solver):
                raise UsageError(f"The name {name!r} is taken. Give it as NAME=module:function.")
            name = next(n for n in chain([name], (f"{name}-{i}" for i in count(2))) if n not in own)
            own[name] = reference
        elif solver.lower() in ENTRANTS:
            known.append(solver.lower())
        else:
            raise UsageError(
                f"Unknown solver {solver!r}. Choose from {', '.join(ENTRANTS)}, or give your own "
                "as module:function."
            )
    return known, own


def load_own(bench: Bench) -> dict[str, str]:
    """Each outside solver's version. If only some cannot be loaded, the race goes on without."""
    versions = {one: bench.version(one) for one in bench.outside}
    if versions and len(bench.unloaded) == len(versions):
        reasons = "; ".join(f"{one}: {why}" for one, why in bench.unloaded.items())
        raise UsageError(
            f"Could not load the solver {reasons}. Give it as module:function or as "
            "file.py:function, with the module installed or in this folder."
        )
    return versions


def _whole(values: Any, name: str) -> list[int]:
    """One whole number or several, as a list."""
    found = np.ravel(list(values) if isinstance(values, Iterable) else values).tolist()
    if not all(isinstance(value, int | float) and value % 1 == 0 for value in found):
        raise UsageError(f"{name} takes whole numbers, not {values!r}.")
    return list(map(int, found))


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=str, sort_keys=True).encode()).hexdigest()[:8]


def conduct(
    profile: str = "quick",
    *,
    out: str | Path | None = None,
    budget: str | float | None = None,
    solvers: Sequence[Solver] = (),
    features: Sequence[int] = (),
    rows_per_feature: Sequence[int] = (),
    family: str | None = None,
    condition: float | None = None,
    target: float | None = None,
    goal: str | None = None,
    threads: int | Sequence[int] | None = None,
    device: str = NUMPY,
    seed: int = 0,
    name: str | None = None,
    progress: Progress = lambda *_: None,
    reserve: float = 0.0,
) -> Path:
    """Measure into a folder, and return it. `reserve` is the part of the budget to leave unused."""
    began = time.monotonic()
    features, rows_per_feature = (
        _whole(features, "features"),
        _whole(rows_per_feature, "rows per feature"),
    )
    counts = sorted(set([] if threads is None else _whole(threads, "threads")), reverse=True)
    check_device(device)
    for option, values, least in (
        ("features", features, 2),
        ("rows per feature", rows_per_feature, 2),
        ("threads", counts, 1),
        ("condition", [] if condition is None else [condition], 1),
        ("seed", [seed], 0),
    ):
        for value in values:
            check_number(value, option, least)
    if target is not None:
        target = results.plain(check_number(target, "target", 1e-15, 1))
    name = None if name is None else printable(name).strip() or None
    known, own = sort_solvers(solvers)
    question = Question(features, rows_per_feature, family, results.plain(condition), target, goal)
    if own and device != NUMPY:
        raise UsageError("An outside solver is given NumPy's arrays. Leave out --device.")
    plan = ask(axes.named_on(profile, device, seed), question, known, list(own))
    plan = axes.on_device(plan, device) if device != NUMPY or known else plan
    if len(counts) > 1:
        if counts[0] > (cores := container.cores()):
            raise UsageError(f"This machine has {cores} cores. Give no more --threads than that.")
        plan = axes.with_thread_axis(plan)
    if all(cell.case.problem for cell in plan.cells):
        extras.require(real.PACKAGE, real.EXTRA, "A study of real problems")
    seconds = plan.seconds if budget is None else parse_budget(budget) / max(1, len(counts))
    if budget is not None:  # the longest solve worth waiting for follows the budget
        plan = replace(plan, patience=min(max(plan.patience, seconds / 60), seconds / 10))
    axis: list[int | None] = [*counts] or [None]
    for later, limit in zip(reversed(range(len(axis))), axis, strict=True):
        with Bench(limit, own, rates=True, device=device) as bench:
            machine, versions = bench.machine(), load_own(bench)
            asked = [profile, seed, known, versions, question, *counts[1:]]
            if out is None:
                digest = _digest([results.identity(machine), asked, name])
                out = results.default_folder(f"{slug(name or '') or profile}-{digest}")
            with results.appending(Path(out), machine, name, counts if counts[1:] else ()) as log:
                sweep = Sweep(bench, log, plan, _digest([asked, seconds]))
                elapsed = bench.read_budget_clock() - began
                left = seconds - min(reserve / len(axis), seconds / 2) - elapsed

                def show(doing: str, left: float, waiting: float = later * seconds) -> None:
                    progress(doing, left + waiting)

                Schedule(sweep, left, budget is not None, show).run()
        began = time.monotonic()
    assert out is not None
    return Path(out)


def run(profile: str = "quick", **options: Any) -> "pd.DataFrame":
    """Run or resume a study, and return its results; `attrs["folder"]` is where they are kept.

    The options are those of `normaleq study`: out, budget, solvers, features, rows_per_feature,
    family, condition, target, goal, threads, device, seed and name. A solver is a name,
    "module:function" or a function `f(X, y) -> coef`.
    """
    import pandas as pd

    folder = conduct(profile, **options)
    table = pd.DataFrame(rows.latest_versions(results.read(folder)))
    table.attrs["folder"] = folder
    return table


def problem(
    name: str,
    rows: int | None = None,
    features: int | None = None,
    *,
    condition: float | None = None,
    seed: int = 0,
    goal: str = COEFFICIENTS,
) -> Judge:
    """One of the study's problems, by its family or by the name of a real one.

    It has `X`, `y`, the least-squares `coef`, and `error(coef)` as the study's judge measures it.
    Under the goal "prediction" it has `ridge` and held-out rows in place of `coef`.
    """
    from normaleq.study.plan import problems

    check_goal(goal)
    found = real.problems().get(real.GROWN if name == "real" else name)
    if not found and name not in FAMILIES:
        names = ", ".join([*FAMILIES, *real.problems()])
        raise UsageError(f"Unknown problem {name!r}. Choose one of {names}.")
    if (name == "conditioned") != (condition is not None):
        raise UsageError(
            "The family 'conditioned' and a condition go together. Give both or neither."
        )
    condition = condition if condition is None else check_number(condition, "condition", 1)
    rows, features = (
        None if size is None else _whole(size, "A size")[0] for size in (rows, features)
    )
    if found and found.features:
        if (rows, features) not in ((None, None), (found.rows, found.features)):
            raise UsageError(f"{name} has its own shape. Leave out rows and features.")
        return problems.make(found.case(seed), goal)
    if not rows or not features or not 0 < features < rows - 1:
        raise UsageError("Give rows and features, with at least two more rows than features.")
    family, grown = ("real", found.name) if found else (name, None)
    return problems.make(Case(family, rows, features, condition, "C", seed, grown), goal)
