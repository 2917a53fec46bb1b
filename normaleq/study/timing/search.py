"""Choose the next measurement: the one that narrows a crossover most for its time."""

import math
import random
from collections.abc import Callable

from normaleq.study.analysis.crossover import Crossover
from normaleq.study.cells import Cell

FIRST_SEED = 1_000_000  # above every seed of a profile
_FEWEST_FEATURES = 8


def next_size(crossover: Crossover, rng: random.Random) -> int | None:
    """Alternately a little below and a little above the estimate, never twice at one size."""
    found, main = crossover.estimate, (crossover.solver, crossover.against) == ("gd", "cholesky")
    if found.largest is None or found.smallest is None:
        return None
    if found.features is None:  # look further where the race is level, or is the main one
        if found.faster_at_largest == "solver":  # any crossover is further down
            least = max(_FEWEST_FEATURES, found.smallest / 3)
            return round(least * max(1.0, found.largest / 8 / least) ** rng.random())
        return round(1.7 * found.largest) if main or not found.faster_at_largest else None
    if found.kind == "extrapolated":
        return round(min(1.5 * max(found.features, found.largest), 1.7 * found.largest))
    side = 1 if crossover.pairs % 2 else -1
    return max(2, round(found.features * math.exp(side * rng.uniform(0.05, 0.35))))


def _uncertainty(crossover: Crossover) -> float:
    found = crossover.estimate
    if found.kind == "measured" and found.low and found.high:
        return math.log(found.high / found.low)
    if found.kind == "none":
        return 0.3 if found.faster_at_largest else 0.6
    # An extrapolation from far away needs several measurements before it gains anything.
    return (found.largest or 0) / max(found.features or 1, found.largest or 1)


def choose(
    crossovers: list[Crossover], seed: int, cost: Callable[[list[Cell]], float | None]
) -> list[Cell]:
    """The two cells to measure next, if any.

    `cost` gives the seconds that some cells would take, or None if they cannot be afforded.
    """
    best, chosen = 0.0, []
    for crossover in crossovers:
        if (size := next_size(crossover, random.Random(seed))) is None:
            continue
        names = (crossover.solver, crossover.against)[:: 1 if seed % 2 else -1]
        cells = [crossover.series.cell(name, size, seed) for name in names]
        if (seconds := cost(cells)) is not None:
            weight = (2 if crossover.solver == "gd" else 1) * (
                4 if crossover.against == "cholesky" else 1
            )
            gain = weight * _uncertainty(crossover) ** 2 / crossover.pairs / (seconds + 1)
            if gain > best:
                best, chosen = gain, cells
    return chosen
