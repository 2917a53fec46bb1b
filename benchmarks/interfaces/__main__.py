"""Time each feature beside its nearest peer, by the study's own measurement and judge.

    python -m benchmarks.interfaces [--seed SEED] [FEATURE ...]

The seed draws the shapes and the real problems. A time counts only if the answer is within 1e-6.
"""

import argparse
import math
import random
import warnings
from collections.abc import Iterator

from benchmarks.interfaces import methods, models
from benchmarks.interfaces.races import Race
from normaleq.kernels import loading, threads
from normaleq.study.cells import Case, Cell, Row
from normaleq.study.plan import problems, real
from normaleq.study.plan.entrants import Entrant
from normaleq.study.timing.measure import measure
from normaleq.text import aligned, duration

FEATURES = methods.FEATURES | models.FEATURES
SPARSE = "sparse"
_LIMIT = 8.0  # seconds, after which a time is a lower bound


def _has_full_rank(case: Case) -> bool:
    known = problems.reference(case)
    return known.unique and bool(known.scale.all())


def _dense_cases(rng: random.Random) -> Iterator[Case]:
    """A small, a tall and a broad shape, and a small and a large real problem of full rank."""
    for rows, features in ((200, 2000), (3, 30)), ((1e5, 3e5), (20, 80)), ((5e3, 1e4), (500, 900)):
        yield Case("correlated", round(rng.uniform(*rows)), rng.randint(*features))
    cases = [problem.case() for problem in real.problems().values() if problem.features]
    tall = [case for case in cases if not case.sparse and case.rows > 8 * case.features]
    rng.shuffle(tall)
    for least, most in (0, 2e5), (2e6, 2e7):
        yield next(case for case in tall if least < case.entries < most and _has_full_rank(case))


def _sparse_cases(rng: random.Random) -> Iterator[Case]:
    for power in 3, 4, 5:
        features = round(10**power * rng.uniform(0.7, 2))
        yield Case("sparse", 4 * features, features)
    yield from (one.case() for one in real.problems().values() if one.design == "fixed effects")


def _outcome(case: Case, race: Race) -> str:
    """Our time, and how many times as long the fastest accurate peer took."""

    def timed(one: Entrant, limit: float) -> Row:
        """The better of two rounds, since the first may have had to import or compile."""
        job = Cell(case, "auto"), race.judge, one, threads.available(), limit
        row = measure(*job)
        again = row["status"] == "ok" and row["seconds"] < limit / 2 and not one.tuned
        return min(row, measure(*job), key=lambda row: row["seconds"] or math.inf) if again else row

    ours = timed(race.ours, _LIMIT)
    if ours["status"] != "ok":
        return str(ours["status"])
    rows = {name: timed(one, _LIMIT) for name, one in race.peers.items()}
    times = {
        name: row["seconds"] for name, row in rows.items() if row["status"] in ("ok", "timeout")
    }
    if not times:
        return f"{duration(ours['seconds'])}, no peer was accurate"
    best = min(times, key=times.__getitem__)
    bound = ">" * (rows[best]["status"] == "timeout")
    return f"{duration(ours['seconds'])}, {bound}{times[best] / ours['seconds']:.2f}× {best}"


def _label(case: Case) -> str:
    return f"{case.problem or case.family}, {case.rows:,} × {case.features:,}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", metavar="FEATURE")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    if unknown := set(given.features) - {*FEATURES, SPARSE}:
        parser.error(f"unknown: {', '.join(unknown)}. Choose from {'; '.join([*FEATURES, SPARSE])}")
    chosen = given.features or [*FEATURES, SPARSE]
    warnings.simplefilter("ignore")
    loading.load()
    if dense := [name for name in chosen if name != SPARSE]:
        for case in _dense_cases(random.Random(given.seed)):
            known = problems.reference(case)
            lines = [[name, _outcome(case, FEATURES[name](known))] for name in dense]
            print(aligned([[_label(case), ""], *lines]), end="\n\n", flush=True)
    if SPARSE in chosen:
        for case in _sparse_cases(random.Random(given.seed)):
            race = methods.sparse(problems.reference(case))
            print(f"{_label(case)}: {_outcome(case, race)}", flush=True)


main()
