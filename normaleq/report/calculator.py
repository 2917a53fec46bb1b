"""The advice of `normaleq advise` on a grid of problems, for the page to look up."""

import math
from itertools import product
from typing import Any

from normaleq import memory
from normaleq.methods import METHODS
from normaleq.report.evidence import Evidence
from normaleq.study.analysis import advice
from normaleq.study.cells import Row
from normaleq.text import duration, scientific


def _steps(lowest: int, highest: int) -> list[int]:
    """1, 2, 5, 10, 20, … between two powers of ten."""
    return [lead * 10**power for power in range(lowest, highest) for lead in (1, 2, 5)] + [
        10**highest
    ]


ROWS, FEATURES = _steps(2, 8), _steps(1, 5)
CONDITIONS = 1.5, 3, 10, 30, 100, advice.TYPICAL_CONDITION, 1e4, 1e6, 1e8, 1e12
ACCURACIES = 1e-3, 1e-6, 1e-9, 1e-12
_START = 100_000, 1000, advice.TYPICAL_CONDITION, 1e-6
_BASES = "within the measured range", "extrapolated"
_HINTS = {1.5: "unrelated columns", advice.TYPICAL_CONDITION: "real data", 1e6: "polynomials"}


def _controls() -> list[Row]:
    def kappa(value: float) -> str:
        spelt = f"{value:,g}" if value < 1e6 else scientific(value)
        return f"{spelt}, as for {_HINTS[value]}" if value in _HINTS else spelt

    axes: list[tuple[str, str, Any, Any]] = [
        ("rows", "Rows, n", ROWS, "{:,}".format),
        ("features", "Features, p", FEATURES, "{:,}".format),
        ("condition", "Condition number, κ", CONDITIONS, kappa),
        ("accuracy", "Accuracy", ACCURACIES, lambda error: f"{-math.log10(error):.0f} digits"),
    ]
    return [
        {"name": name, "label": label, "start": f"{start:.12g}"}
        | {"options": {f"{value:.12g}": spell(value) for value in values}}
        for (name, label, values, spell), start in zip(axes, _START, strict=True)
    ]


def _size(n: int, p: int, memory_bytes: float) -> str:
    beyond = ", more than this machine has: see normaleq.Accumulator"
    return memory.describe(8 * n * p) + beyond * (8 * n * p > memory_bytes > 0)


def _note(found: advice.Advice, method: str) -> str:
    return found.ruled_out.get(method, _BASES[found.extrapolated[method]])


def of(evidence: Evidence) -> Row | None:
    """`grid` holds a list over the shapes for each κ and accuracy, of places in `words`.

    Most of those lists repeat, so each is stored once, in `lists`. Times come first in `words`,
    from short to long, so that the page can sort the methods by their places.
    """
    methods = [name for name in METHODS if name in evidence.models]
    if len(methods) < 2 or evidence.busy:
        return None
    free, shapes = 1e9 * (evidence.machine.get("memory_gb") or 0), list(product(ROWS, FEATURES))
    answers = [
        [advice.weigh(evidence.models, n, p, kappa, accuracy, free) for n, p in shapes]
        for kappa, accuracy in product(CONDITIONS, ACCURACIES)
    ]
    every_time = {seconds for part in answers for one in part for seconds in one.seconds.values()}
    spelt = {seconds: duration(seconds) for seconds in sorted(every_time)}
    words = {word: place for place, word in enumerate(dict.fromkeys(spelt.values()))}
    lists: dict[tuple[int, ...], int] = {}

    def stored(texts: Any) -> int:
        places = tuple(words.setdefault(text, len(words)) for text in texts)
        return lists.setdefault(places, len(lists))

    grid = [
        {
            "winner": stored(one.method for one in part),
            "times": [stored(spelt[one.seconds[name]] for one in part) for name in methods],
            "notes": [stored(_note(one, name) for one in part) for name in methods],
        }
        for part in answers
    ]
    sizes = stored(_size(n, p, free) for n, p in shapes)
    start = advice.weigh(evidence.models, *_START, free)
    return {
        "controls": _controls(),
        "data": {"grid": grid, "sizes": sizes, "lists": list(lists), "words": list(words)}
        | {"usable": _BASES},
        "winner": start.method,
        "size": _size(*_START[:2], free),
        "methods": [
            {"place": place, "name": name, "seconds": start.seconds[name]}
            | {"note": _note(start, name)}
            for place, name in enumerate(methods)
        ],
    }
