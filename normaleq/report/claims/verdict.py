"""A verdict on a claim. One is given only where the data decide it."""

from typing import NamedTuple

HOLDS, ONLY_WHEN, FAILS = "holds", "holds only when", "does not hold"
UNDECIDED, UNMEASURED = "not decided", "not measured"


class Verdict(NamedTuple):
    verdict: str
    detail: str
    when: tuple[str, ...] = ()  # the situations in which it holds
    extrapolated: bool = False
    points: tuple[str, ...] = ()  # the evidence, case by case


def from_cases(cases: dict[str, bool], detail: str, extrapolated: bool = False) -> Verdict:
    """`cases` says, of each situation that the data decide, whether the claim holds there."""
    if not cases:
        return Verdict(UNDECIDED, detail)
    if all(cases.values()) or not any(cases.values()):
        return Verdict(HOLDS if all(cases.values()) else FAILS, detail, (), extrapolated)
    return Verdict(ONLY_WHEN, detail, tuple(filter(cases.get, cases)), extrapolated)
