"""Both halves of the rule that gradient descent takes over at 10,000 features."""

from typing import NamedTuple

import numpy as np

from normaleq.report.claims.verdict import ONLY_WHEN, UNMEASURED, Verdict, from_cases
from normaleq.report.evidence import USUAL_LIMIT, Evidence, columns_of
from normaleq.study.analysis.crossover import Crossover, Series
from normaleq.study.cells import COEFFICIENTS
from normaleq.text import about

_CLEAR = 2  # the factor by which the cost model must favour one side
_NO_PAIRS = Verdict(UNMEASURED, "`gd` and `cholesky` were not timed on the same dense problems.")


class _Race(NamedTuple):
    """Gradient descent against Cholesky on one series."""

    series: Series
    condition: float  # as measured on its largest problems
    leads: bool | None  # at 10,000 features; None if the data do not say
    story: str
    reached: bool  # whether it was measured that far


def _descent_over_cholesky(evidence: Evidence, series: Series, kappa: float) -> float:
    problem = series.rows_per_feature * USUAL_LIMIT, USUAL_LIMIT, kappa, series.target
    return evidence.models["gd"].seconds(*problem) / evidence.models["cholesky"].seconds(*problem)


def _race(evidence: Evidence, one: Crossover) -> _Race:
    found, kappa = one.estimate, evidence.condition(one.series)
    reached, leads = (found.largest or 0) >= USUAL_LIMIT, None
    if found.features and found.low:
        verb = "overtook" if found.kind == "measured" else "is extrapolated to overtake"
        story = f"{verb} Cholesky at about {about(found.features)} features"
        if not found.low <= USUAL_LIMIT <= (found.high or np.inf):
            leads = found.features < USUAL_LIMIT
    elif found.faster_at_largest == "solver":
        leads, story = True, f"led Cholesky at {found.largest:,} features"
    elif found.faster_at_largest is None:
        story = f"was level with Cholesky at {found.largest:,} features"
    else:
        story = f"had not overtaken Cholesky at {found.largest:,} features"
        if reached:
            leads = False
        elif {"gd", "cholesky"} <= set(evidence.models):
            ratio = _descent_over_cholesky(evidence, one.series, kappa)
            story += f"; at 10,000 it is predicted to take {about(ratio)} times as long"
            leads = None if 1 / _CLEAR < ratio < _CLEAR else ratio < 1
    return _Race(one.series, kappa, leads, story, reached)


def _races(evidence: Evidence) -> list[_Race]:
    pairs = [
        one
        for one in evidence.crossovers
        if (one.solver, one.against, one.series.goal) == ("gd", "cholesky", COEFFICIENTS)
        and one.series.family != "sparse"
    ]
    loosest = max((one.series.target for one in pairs), default=0)
    return [_race(evidence, one) for one in pairs if one.series.target == loosest]


def _by_condition(races: list[_Race], descent: bool, detail: str) -> Verdict:
    """The claim is that gradient descent leads at 10,000 features, or that it does not."""
    decided = [race for race in races if race.leads is not None]
    beyond = not any(race.reached for race in decided)
    winning = [race.condition for race in decided if race.leads]
    losing = [race.condition for race in decided if not race.leads]
    if winning and losing and max(winning) < min(losing):
        low, high = about(max(winning)), about(min(losing))
        when = f"κ is small: at {low}, but not at {high}"
        when = when if descent else f"κ is large: at {high}, but not at {low}"
        return Verdict(ONLY_WHEN, detail, (when,), beyond)
    cases = {f"X has {columns_of(race.series)}": race.leads == descent for race in decided}
    return from_cases(cases, detail, beyond)


def _condition_limit(evidence: Evidence, series: Series) -> str:
    if not {"gd", "cholesky"} <= set(evidence.models):
        return ""
    kappas = np.geomspace(1, 1e3, 200)
    wins = [kappa for kappa in kappas if _descent_over_cholesky(evidence, series, kappa) < 1]
    if not wins or wins[-1] == kappas[-1]:
        return ""
    return (
        f" At 10,000 features and {series.rows_per_feature:g} rows per feature, it is predicted to "
        f"win only while κ is below about {about(wins[-1])}."
    )


def descent_past_ten_thousand(evidence: Evidence) -> Verdict:
    if not (races := _races(evidence)):
        return _NO_PAIRS
    stories = [
        f"On {columns_of(race.series)} (κ = {about(race.condition)}), `gd` {race.story}."
        for race in races
    ]
    detail = "`gd` raced `cholesky` for accurate coefficients."
    verdict = _by_condition(races, True, detail + _condition_limit(evidence, races[0].series))
    return verdict._replace(points=tuple(stories))


def direct_below(evidence: Evidence) -> Verdict:
    if not (races := _races(evidence)):
        return _NO_PAIRS
    early = sum(race.leads is True for race in races)
    late = sum(race.leads is False for race in races)
    detail = (
        f"Of the {len(races)} races above, `gd` leads before 10,000 features in {early}, and "
        f"Cholesky leads all the way in {late}."
    )
    if unsure := len(races) - early - late:
        detail += f" In {unsure}, the two are too close at 10,000 to tell."
    return _by_condition(races, False, detail)
