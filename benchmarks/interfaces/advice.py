"""How near the advised method comes to the best: python -m benchmarks.interfaces.advice [SEED]."""

import math
import sys
import warnings
from collections import defaultdict
from typing import Any

from normaleq import METHODS, advise
from normaleq.kernels import loading, threads
from normaleq.study.cells import Case, Cell
from normaleq.study.plan import problems, real
from normaleq.study.plan.entrants import entrant
from normaleq.study.timing.measure import measure


def _times(case: Case, judge: Any, first: list[str]) -> dict[str, float]:
    """Each method's best time by the study's measurement, in up to three rounds. One that takes
    twice as long as the best named method so far is stopped.
    """
    times = dict.fromkeys([*first, *METHODS], math.inf)
    for round_ in range(3):
        for name in times:
            least = min(seconds for other, seconds in times.items() if other != "auto")
            if not round_ or times[name] < min(2 * least, 0.3):
                cell, limit = Cell(case, name), min(2 * least + 0.05, 40)
                row = measure(cell, judge, entrant(name), threads.available(), limit)
                times[name] = min([times[name], *(row["samples"] if row["status"] == "ok" else ())])
    return times


def main(seed: int) -> None:
    """On each real problem, the advised methods' times over the best."""
    ratios = defaultdict(list)
    for name, facts in real.problems().items():
        if not facts.features:
            continue
        judge = problems.reference(case := facts.case(seed))
        found = advise(judge.X, judge.y)
        times = _times(case, judge, [found.named, found.method])
        for key, among in ("named", times | {"auto": math.inf}), ("method", times):
            winner, chosen = min(among, key=among.__getitem__), getattr(found, key)
            ratios[key].append(among[chosen] / among[winner])
            print(f"{name}, {key}: {chosen} took {ratios[key][-1]:.2f} times as long as {winner}")
    for key, each in ratios.items():
        print(f"{key}: within 1.2× on {sum(ratio <= 1.2 for ratio in each)} of {len(each)}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    loading.load()
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
