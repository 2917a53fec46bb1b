"""One run against another: each solver's speed-up on the problems that both runs timed."""

import math
from collections import defaultdict
from dataclasses import replace
from itertools import product
from statistics import fmean, median

from scipy.special import stdtrit

from normaleq.study.cells import Case, Row
from normaleq.study.rows import trusted

# Of a log ratio of times between two runs of the same code: for one problem, which stands in for
# missing ones, and for a whole run, which no run can measure of itself.
_USUAL_NOISE, _DRIFT = 0.12, 0.05
_MOST_PAIRS = 9

Problem = tuple[Case, str, float]


def _outcomes(rows: list[Row]) -> dict[str, dict[Problem, float | None]]:
    """Each solver's median time on each problem, or None where its answer did not count."""
    found: dict[str, dict[Problem, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in trusted(rows):
        if row["status"] != "skipped" and row["sweep"] != "search":
            # Another seed gives a made-up problem that is as hard, but another split of a real one.
            case = replace(Case.of(row), seed=row["seed"] if row["problem"] else 0)
            times = found[row["solver"]][case, row["goal"], row["target"]]
            times += [row["seconds"]] * (row["status"] == "ok")
    return {
        solver: {problem: median(times) if times else None for problem, times in own.items()}
        for solver, own in found.items()
    }


def _mean_with_interval(speedups: list[float]) -> Row:
    if not (logs := list(map(math.log, speedups))):
        return dict.fromkeys(("speedup", "low", "high"))
    mean, count = fmean(logs), len(logs)
    variance = (sum((one - mean) ** 2 for one in logs) + 2 * _USUAL_NOISE**2) / (count + 1)
    margin = math.hypot(stdtrit(count + 3, 0.975) * math.sqrt(variance / count), 1.96 * _DRIFT)
    ends = {"speedup": mean, "low": mean - margin, "high": mean + margin}
    return {key: math.exp(value) for key, value in ends.items()}


def _between(before: dict[Problem, float | None], after: dict[Problem, float | None]) -> Row:
    shared = sorted(before.keys() & after.keys(), key=lambda key: (key[0].entries, str(key)))
    problems: list[Row] = [
        {"problem": key[0].problem or key[0].family, "goal": key[1]}
        | {"rows": key[0].rows, "features": key[0].features, "before": old, "after": new}
        for key in shared
        if (old := before[key]) and (new := after[key])
    ]
    return _mean_with_interval([one["before"] / one["after"] for one in problems]) | {
        "only_before": sum(bool(before[key] and not after[key]) for key in shared),
        "only_after": sum(bool(after[key] and not before[key]) for key in shared),
        "problems": problems,
    }


def of(before: list[Row], after: list[Row]) -> list[Row]:
    """Above one, `after` is the faster. Runs with no solver in common race theirs crosswise."""
    old, new = _outcomes(before), _outcomes(after)
    pairs = [(name, name) for name in old if name in new] or list(product(old, new))[:_MOST_PAIRS]
    found = [{"solver": b, "against": a} | _between(old[a], new[b]) for a, b in pairs]
    found = [one for one in found if one["problems"] or one["only_before"] or one["only_after"]]
    return sorted(found, key=lambda one: -(one["speedup"] or 0))
