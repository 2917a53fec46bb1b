"""A profile, changed to the user's own question."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from normaleq.errors import UsageError
from normaleq.study.cells import COEFFICIENTS, FAMILIES, PATH, PREDICTION, Case, Cell, check_goal
from normaleq.study.plan import profiles, real
from normaleq.study.plan.entrants import ON_PATH, entrant
from normaleq.study.plan.profiles import Profile

_RACES = ("features", "samples", "conditioning", "sparse", "peers", "real")


@dataclass(frozen=True)
class Question:
    """Sizes, a ratio, a family or a condition make a profile one sweep over features."""

    features: Sequence[int] = ()
    rows_per_feature: Sequence[int] = ()
    family: str | None = None
    condition: float | None = None
    target: float | None = None
    goal: str | None = None  # None keeps the profile's own goals


def _one_sweep(profile: Profile, question: Question) -> Profile:
    cells, condition, goal = profile.cells, question.condition, question.goal or COEFFICIENTS
    own = next((cell.case.family for cell in cells if cell.sweep == "features"), "independent")
    family = question.family or ("conditioned" if condition else own)
    if family not in FAMILIES:
        raise UsageError(f"Unknown family {family!r}. Choose one of {', '.join(FAMILIES)}.")
    if (family == "conditioned") != bool(condition):
        raise UsageError("--condition and --family conditioned go together. Give both.")
    sweep = "sparse" if family == "sparse" else "features"
    like = [cell.case for cell in cells if cell.sweep == sweep] or [cell.case for cell in cells]
    ratios = [case.rows // case.features for case in like]
    usual = 5 if 5 in ratios and profile.seconds < 100 else ratios[0]
    sizes = question.features or sorted({c.features for c in like if c.rows == usual * c.features})
    problem = real.GROWN if family == "real" else None
    cases = [
        Case(family, ratio * p, p, condition, problem=problem)
        for ratio in question.rows_per_feature or [usual]
        for p in sizes
    ]
    cases = [replace(c, seed=c.seed + like[0].seed) for c in profiles.seeded(cases, 3, 3e10)]
    solvers = profiles.SPARSE if family == "sparse" else (*profiles.RACERS, "auto")
    solvers = {PREDICTION: profiles.PREDICTORS, PATH: tuple(ON_PATH)}.get(goal, solvers)
    cells = tuple(profiles.cells_for(sweep, cases, solvers, goal=goal))
    return replace(
        profile, cells=cells, required=frozenset(cells if question.features else ()), main=()
    )


def _for_goal(profile: Profile, goal: str) -> Profile:
    """Under prediction, the made-up families' sweeps over features are raced for it too."""
    cells = [cell for cell in profile.cells if cell.goal == goal]
    if goal == PREDICTION:
        grown = [cell.case for cell in profile.cells if cell.sweep == "features"]
        for case in dict.fromkeys(case for case in grown if not case.problem):
            cells += profiles.cells_for("features", [case], profiles.PREDICTORS, goal=goal)
    if not cells:
        raise UsageError(f"This profile has no problems for the goal {goal}. Choose another.")
    main = tuple((family, ratio, goal) for family, ratio, _ in profile.main)
    return replace(profile, cells=tuple(dict.fromkeys(cells)), main=main)


def ask(
    profile: Profile, question: Question, solvers: Sequence[str] = (), outside: Sequence[str] = ()
) -> Profile:
    """Named solvers replace the profile's; outside solvers join them."""
    check_goal(question.goal or COEFFICIENTS)
    if question.features or question.rows_per_feature or question.family or question.condition:
        profile = _one_sweep(profile, question)
    elif question.goal:
        profile = _for_goal(profile, question.goal)
    cells, required = list(profile.cells), set(profile.required)
    slots = dict.fromkeys(replace(cell, solver="") for cell in cells if cell.sweep in _RACES)
    # An outside solver need fit no intercept and take no penalty, until it is asked to.
    all_real = all(slot.case.problem for slot in slots)
    for name in (*solvers, *outside):
        solver = entrant(name)
        added = [
            replace(slot, solver=name)
            for slot in slots
            if (solver.traced or slot.target != profiles.TIGHT_TARGET)
            and (slot.goal != PATH or name in ON_PATH)
            and (slot.case.family != "sparse" or question.family == "sparse")
            and (not solver.outside or all_real or not slot.case.problem)
            and (not solver.outside or all_real or slot.goal == (question.goal or COEFFICIENTS))
        ]
        cells += added
        required |= set(added) if question.features and name in solvers else set()
    if solvers:
        cells = [cell for cell in cells if cell.solver in (*solvers, *outside)]

    def aimed(cell: Cell) -> Cell:
        applies = cell.sweep != "accuracy" and cell.goal == (question.goal or COEFFICIENTS)
        return replace(cell, target=question.target) if question.target and applies else cell

    cells = list(dict.fromkeys(map(aimed, cells)))
    return replace(profile, cells=tuple(cells), required=frozenset(map(aimed, required)))
