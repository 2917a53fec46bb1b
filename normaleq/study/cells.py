"""What names a problem and a measurement, and the vocabulary of the results table."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

from normaleq.errors import UsageError

Row = dict[str, Any]

FAMILIES = ("independent", "correlated", "conditioned", "unscaled", "sparse", "real")
STATUSES = ("ok", "inaccurate", "timeout", "out_of_memory", "crashed", "failed", "skipped")
COEFFICIENTS, PREDICTION = GOALS = "coefficients", "prediction"
PATH = "path"  # accurate coefficients for twenty penalties; only some sweeps have this goal
ALL_GOALS = (*GOALS, PATH)
NUMPY = "cpu"  # the device of a study that uses no tensors
DEFAULT_TARGET = 1e-6  # the relative error of the coefficients
MARGIN = 0.01  # by which the held-out error may exceed that of the best ridge solution
IMPERCEPTIBLE = 0.01  # seconds, which are not worth leaving the default solver for
NEIGHBOUR_CORRELATION = 0.9
SPARSE_ROW = 10  # entries in a row of the sparse family
_REAL_CONDITION = 100.0  # a guess for planning; a row holds the κ that was measured


def check_goal(goal: str, among: tuple[str, ...] = ALL_GOALS) -> None:
    if goal not in among:
        raise UsageError(f"Unknown goal {goal!r}. Choose one of {', '.join(among)}.")


@dataclass(frozen=True)
class Case:
    """A seeded problem."""

    family: str
    rows: int
    features: int
    condition: float | None = None  # for the conditioned family only
    order: str = "C"
    seed: int = 0
    problem: str | None = None  # the name of a real problem
    row_entries: int | None = None  # in a row of a real problem that is sparse

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> Self:
        return cls(**{field.name: row[field.name] for field in fields(cls) if field.name in row})

    @property
    def sparse(self) -> bool:
        return self.family == "sparse" or bool(self.row_entries)

    @property
    def entries(self) -> int:
        return self.rows * ((self.row_entries or SPARSE_ROW) if self.sparse else self.features)

    @property
    def typical_condition(self) -> float:
        """κ before anything is measured: Marchenko and Pastur's, for independent columns."""
        if self.condition or self.problem:
            return self.condition or _REAL_CONDITION
        root = min((self.features / self.rows) ** 0.5, 0.999)
        sampling = (1 + root) / (1 - root)
        if self.family == "correlated":
            population = (1 + NEIGHBOUR_CORRELATION) / (1 - NEIGHBOUR_CORRELATION)
            return float(population * sampling**0.75)
        return float(sampling)

    def __str__(self) -> str:
        extra = f" condition={self.condition:g}" if self.condition else ""
        extra += " order=F" if self.order == "F" else ""
        extra += f" problem={self.problem}" if self.problem else ""
        extra += f" entries={self.row_entries}" if self.row_entries else ""
        return f"{self.family} {self.rows}x{self.features}{extra} seed={self.seed}"

    @classmethod
    def parse(cls, text: str) -> Self:
        family, shape, *rest = text.split()
        extra = dict(item.split("=") for item in rest)
        rows, features = map(int, shape.split("x"))
        return cls(
            family,
            rows,
            features,
            float(extra["condition"]) if "condition" in extra else None,
            extra.get("order", "C"),
            int(extra["seed"]),
            extra.get("problem"),
            int(extra["entries"]) if "entries" in extra else None,
        )


@dataclass(frozen=True)
class Cell:
    """One solver on one problem, to one goal. Under prediction, the target is the margin."""

    case: Case
    solver: str
    target: float = DEFAULT_TARGET
    sweep: str = "features"
    goal: str = COEFFICIENTS

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> Self:
        return cls(Case.of(row), row["solver"], row["target"], row["sweep"], row["goal"])

    def row(self, status: str, **measured: Any) -> Row:
        blank = dict.fromkeys(("seconds", "error", "iterations", "peak_bytes", "reason", "failure"))
        where = {"goal": self.goal, "target": self.target, "sweep": self.sweep, "status": status}
        return {"solver": self.solver} | asdict(self.case) | where | blank | measured
