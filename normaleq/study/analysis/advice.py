"""Name the method for a shape, from the cost models of a study."""

import json
from dataclasses import dataclass, field, replace
from importlib import resources
from pathlib import Path

import numpy as np

from normaleq import memory
from normaleq.errors import UsageError
from normaleq.inputs import check_number
from normaleq.methods import METHODS
from normaleq.study import machine, results, sources
from normaleq.study.analysis import costs, law
from normaleq.study.cells import COEFFICIENTS, NUMPY, Case, Row
from normaleq.study.rows import trusted

# The median κ of the real profile's 30 dense, tall problems with 50 or more features.
TYPICAL_CONDITION = 540.0
IN_DOUBT = "may not reach the accuracy"
_ENOUGH_PROBLEMS = 20  # real ones in a study, from which its own median is used
_FEWEST_FEATURES = 400  # that a study must reach, or Python's own costs would be all it shows
_CONDITIONS = np.geomspace(1.0, 1e15, 301)  # at which the answer is looked at


@dataclass(frozen=True)
class Advice:
    """Which method to use. The dictionaries have an entry for each method.

    Attributes:
        method: The fastest that would reach the goal, which may be "auto".
        named: The same, of the methods that keep to one algorithm.
        seconds, peak_bytes: Predicted. A method that would refuse the data has endless seconds.
        extrapolated: Whether a time lies beyond what was measured.
        ruled_out: Why a method is not advised, for those that are not.
        condition: κ of the centred, scaled columns: measured, given or assumed.
        steps: For data, the steps that each iterative method would take.
        collinear: For data, whether columns depend on each other; None if that is not known.
        changes: For a shape, each κ from which another method is the answer.
        source, certainty: What was measured, and how sure the advice is.
    """

    method: str
    named: str
    seconds: dict[str, float]
    peak_bytes: dict[str, float]
    extrapolated: dict[str, bool]
    ruled_out: dict[str, str]
    condition: float
    accuracy: float
    goal: str = COEFFICIENTS
    steps: dict[str, int] = field(default_factory=dict)
    collinear: bool | None = None
    changes: list[Row] = field(default_factory=list)
    source: str = ""
    certainty: str = ""
    other_machine: bool = False


def fastest(seconds: dict[str, float], ruled_out: dict[str, str]) -> tuple[str, str]:
    """Of all the methods, and of the named ones. The most robust stand in where none would do."""
    usable = sorted((name for name in seconds if name not in ruled_out), key=seconds.__getitem__)
    return next(iter(usable), "auto"), next((name for name in usable if name != "auto"), "svd")


def _models(rows: list[Row]) -> dict[str, costs.Model]:
    found = costs.fit(trusted(rows))
    return {name: found[name] for name in METHODS if name in found}


def _own_study() -> Path | None:
    """Of the studies of this machine under reports/, the one with the most results."""
    here, found = machine.describe(), []
    for file in Path("reports").glob(f"*/{results.FILE}"):
        rows = [] if file.parent.name == "reference" else results.read(file)
        rows = results.by_machine(rows)[0] if rows and rows[0]["device"] == NUMPY else []
        same = rows and all(rows[0]["machine"].get(key) == here[key] for key in ("cpu", "cores"))
        telling = any(row["status"] == "ok" and row["features"] >= _FEWEST_FEATURES for row in rows)
        if same and telling and (models := _models(rows)):
            found.append((len(models), len(rows), file.parent))
    return max(found)[-1] if found else None


def _source(folder: Path | None) -> tuple[dict[str, costs.Model], float, str, bool]:
    """The models, the typical κ, where they come from, and whether that is another machine."""
    if folder := folder or _own_study():
        rows = results.by_machine(sources.load(folder))[0]
        if not (models := _models(rows)):
            raise UsageError(
                f"{folder} has too few timings to predict from. They must be of made-up dense "
                "problems, on a quiet machine: run `normaleq study` while nothing else runs."
            )
        facts, source = rows[0]["machine"], f"the study in {folder}"
        real = law.typical_passes(trusted(rows)).get(COEFFICIENTS, {})
        typical = real.get("condition") if real.get("problems", 0) >= _ENOUGH_PROBLEMS else None
        return (
            models,
            typical or TYPICAL_CONDITION,
            source,
            facts.get("cpu") != machine.describe()["cpu"],
        )
    stored = json.loads(resources.files(__package__).joinpath("reference.json").read_bytes())
    where = f"{stored['machine']['cpu']}, {stored['machine']['threads']} threads"
    return (
        costs.from_json(stored["models"]),
        TYPICAL_CONDITION,
        f"the reference study ({where})",
        True,
    )


def weigh(
    models: dict[str, costs.Model],
    n: int,
    p: int,
    kappa: float,
    accuracy: float,
    free_bytes: float,
) -> Advice:
    """Each method's predicted cost, and the fastest that can do the job."""
    wide = n <= p  # the work is then that of the transposed shape
    n, p = (p + 1, n) if wide else (n, p)
    models = {name: model for name, model in models.items() if name in METHODS}
    seconds = {name: costs.predict(models, name, n, p, kappa, accuracy) for name in models}
    peaks = {name: model.peak_bytes(n, p) for name, model in models.items()}
    ruled_out = {}
    for name, model in models.items():
        if wide and not METHODS[name].collinear:
            ruled_out[name] = "needs more rows than features"
        elif not model.reaches(kappa, accuracy):
            ruled_out[name] = IN_DOUBT
        elif peaks[name] > free_bytes - 8 * n * p > 0:
            ruled_out[name] = "would not fit in memory"
    unseen = wide or kappa > 1.5 * max(model.condition for model in models.values())
    beyond = {
        name: unseen or not model.covers(n, p, kappa, accuracy) for name, model in models.items()
    }
    return Advice(*fastest(seconds, ruled_out), seconds, peaks, beyond, ruled_out, kappa, accuracy)


def advise(n: int, p: int, condition: float | None, accuracy: float, folder: Path | None) -> Advice:
    """Without a condition, that of typical real data is assumed."""
    check_number(n, "rows", 1, 1e15)
    check_number(p, "features", 1, 1e15)
    if condition is not None:
        check_number(condition, "condition", 1, 1e17)
    (models, typical, source, other), free = _source(folder), memory.available()
    least = Case("independent", max(n, p), min(n, p)).typical_condition
    changes = list[Row]()
    for kappa in _CONDITIONS.tolist():
        method = weigh(models, n, p, kappa, accuracy, free).method
        if not changes or method != changes[-1]["method"]:
            changes.append({"condition": kappa, "method": method})
    sure = f"Independent columns of this shape would have κ = {least:.3g}."
    if condition is None:
        sure = f"κ is assumed to be that of typical real data; give yours to measure it. {sure}"
    found = weigh(models, n, p, condition or max(typical, least), accuracy, free)
    return replace(found, changes=changes, source=source, certainty=sure, other_machine=other)
