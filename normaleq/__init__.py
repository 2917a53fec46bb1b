"""Fast, accurate least squares, and a study of when each method wins."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import scipy.linalg  # noqa: F401 - from deep inside our own imports, this takes a third longer

from normaleq.api import solve
from normaleq.errors import RankWarning, SolveError
from normaleq.methods import METHODS
from normaleq.models.accumulator import Accumulator
from normaleq.models.inference import Inference, inference
from normaleq.models.ridge.path import RidgePath, ridge_path
from normaleq.solution import Solution

if TYPE_CHECKING:
    from normaleq.study.choosing import advise, compare

__all__ = [
    "METHODS",
    "Accumulator",
    "Inference",
    "RankWarning",
    "RidgePath",
    "Solution",
    "SolveError",
    "advise",
    "compare",
    "inference",
    "ridge_path",
    "solve",
]


def __getattr__(name: str) -> Any:
    """These load on first use, as they bring in large libraries."""
    if name in ("advise", "compare"):
        return getattr(import_module("normaleq.study.choosing"), name)
    if name not in ("estimator", "study", "report"):
        raise AttributeError(f"module 'normaleq' has no attribute {name!r}")
    return import_module(f"normaleq.{name}")
