"""The answer, in the few sentences that a reader sees first."""

import math

from normaleq.kernels.costs import Rates
from normaleq.report.evidence import Evidence, columns_of
from normaleq.study.analysis import law
from normaleq.study.analysis.crossover import Crossover
from normaleq.study.cells import COEFFICIENTS, DEFAULT_TARGET, PATH, PREDICTION, Row
from normaleq.text import about, counted, joined

_WORDS = {
    "gd": "gradient descent",
    "sgd": "stochastic gradient descent",
    "cg": "conjugate gradients",
    "cholesky": "the normal equation (solved by Cholesky)",
    "inverse": "the normal equation (with an explicit inverse)",
    "textbook": "the formula as it is usually typed",
    "qr": "QR",
    "scipy-lsqr": "LSQR",
    "lbfgs": "L-BFGS",
    "adam": "Adam",
}
_GREW = " On the real table they were too early: trust the crossovers that were measured there."


def interval(one: Crossover) -> str:
    found = one.estimate
    return f"{found.low:,} to {found.high:,}" if found.high else f"{found.low:,} or more"


def _lead(one: Crossover) -> str:
    found, solver, against = one.estimate, _WORDS.get(one.solver, one.solver), _WORDS[one.against]
    where = f"on {'made-up, ' * (not one.series.problem)}{columns_of(one.series)}"
    if found.features is None:
        span = f"from {found.smallest:,} to {found.largest:,} features"
        span = span if found.smallest != found.largest else f"at {found.largest:,} features"
        if found.faster_at_largest == "solver":
            return (
                f"On this machine, {solver} led {against} at {found.largest:,} features, {where}. "
                f"No crossover was found {span}."
            )
        ending = "it was still behind" if found.faster_at_largest else "they were too close to call"
        return (
            f"On this machine, {solver} did not overtake {against} {span}, {where}: at the "
            f"largest size {ending}."
        )
    size = f"about {about(found.features)} features (95% interval {interval(one)})"
    if found.kind == "extrapolated":
        return (
            f"By extrapolation from sizes up to {found.largest:,}, {solver} would overtake "
            f"{against} on this machine at {size}, {where}."
        )
    last = f"; the curves cross {found.crossings} times, and this is the last" * (
        found.crossings > 1
    )
    return f"On this machine, {solver} overtakes {against} at {size}, {where}{last}."


def _movement(evidence: Evidence, lead: Crossover) -> str:
    """How the crossover moves when one thing changes."""
    moves, ratios = dict[str, str](), list[str]()
    for one in evidence.crossovers:
        found, series = one.estimate, one.series
        if (
            one.solver != lead.solver
            or series.goal != lead.series.goal
            or series.target != lead.series.target
            or one is lead
        ):
            continue
        same_pair, same_family = one.against == lead.against, series.family == lead.series.family
        if same_pair and series.family == "correlated" and not same_family and not found.features:
            if found.faster_at_largest == "against":
                moves["family"] = f"on correlated columns it was still behind at {found.largest:,}"
        elif found.features and found.kind == "measured":
            if same_pair and same_family:
                ratio = f"{series.rows_per_feature:g} rows per feature"
                ratios.append(f"near {about(found.features)} with {ratio}")
                moves["ratio"] = f"it is {joined(ratios)}"
            elif one.against == "textbook" and series == lead.series:
                moves["form"] = f"it is near {about(found.features)} against {_WORDS['textbook']}"
    others = [
        f"{_WORDS.get(one.solver, one.solver)} near {about(one.estimate.features or 0)}"
        for one in evidence.crossovers
        if (one.series, one.against, one.estimate.kind) == (lead.series, lead.against, "measured")
    ]
    if others and lead.estimate.kind != "measured":
        return f"Other methods did overtake it there: {', '.join(others)} features."
    if not moves:
        return "Expect it to move with the rows per feature, the conditioning and the accuracy."
    *first, last = (moves[key] for key in ("ratio", "form", "family") if key in moves)
    return f"There is no single crossover: {', '.join(first)}{', and ' * bool(first)}{last}."


def _whereabouts(one: Crossover) -> str:
    found = one.estimate
    if found.features:
        verb = (
            "overtakes it" if found.kind == "measured" else "would, by extrapolation, overtake it"
        )
        return f"{verb} near {about(found.features)} features"
    standing = {"solver": "is already ahead", "against": "is still behind"}
    return (
        f"{standing.get(found.faster_at_largest or '', 'is level')} at {found.largest:,} features"
    )


def _many_penalties(evidence: Evidence, lead: Crossover) -> list[str]:
    """How the crossover moves when twenty penalties are tried; on the main series if it can."""
    found = {
        (one.solver, one.series): one for one in evidence.crossovers if one.against == "cholesky"
    }
    paths = [one for one in found.values() if one.series.goal == PATH and one.solver == "gd"]
    alike = lead.series._replace(goal=PATH, target=DEFAULT_TARGET)
    if not (many := max(paths, key=lambda one: one.series == alike, default=None)):
        return []
    if not (single := found.get(("gd", many.series._replace(goal=COEFFICIENTS)))):
        return []
    return [
        f"When twenty ridge penalties are tried, one factorisation serves them all. Against that, "
        f"on {columns_of(single.series)}, gradient descent {_whereabouts(many)}; "
        f"for a single fit it {_whereabouts(single)}."
    ]


def _real_crossovers(evidence: Evidence) -> dict[tuple[str, str], Crossover]:
    """Against Cholesky on the grown real table, by goal and solver."""
    return {
        (one.series.goal, one.solver): one
        for one in evidence.crossovers
        if one.series.problem and one.against == "cholesky"
    }


def _on_real_data(evidence: Evidence) -> list[str]:
    """What was measured on the grown real table, unless the main crossover is that one."""
    if not evidence.headline or evidence.headline.series.problem:
        return []
    found, told = _real_crossovers(evidence), list[str]()
    for goal, purpose, names in (
        (COEFFICIENTS, "For accurate coefficients", ("gd",)),
        (PREDICTION, "To predict", ("gd", "cg", "sgd")),
    ):
        raced = [found[goal, name] for name in names if (goal, name) in found]
        parts = [f"{_WORDS[one.solver]} {_whereabouts(one)}" for one in raced]
        told += [f"{purpose}, {'; '.join(parts)}."] if parts else []
    start = "The normal equation was raced on random features of a real table."
    return [" ".join([start, *told])] if told else []


def _warning(evidence: Evidence) -> list[str]:
    if not evidence.busy:
        return []
    return [
        f"This machine was busy with other work during {evidence.disturbed:,} of "
        f"{evidence.timings:,} planned timings, so those times are not used. Run the same "
        "command when it is quiet, and it measures them again."
    ]


def _from(rates: Rates, passes: float) -> str:
    features = about(passes * rates.features_per_pass)
    return f"{about(passes)} passes, and would win from about {features}"


def _for_coefficients(rates: Rates, typical: Row) -> str:
    text = (
        f"For accurate coefficients on the median of {typical['problems']} dense real problems "
        f"(condition number κ = {about(typical['condition'])}), gradient descent needs in "
        f"theory {_from(rates, typical['gd_in_theory'])} features"
    )
    best = min(typical["passes"], key=typical["passes"].get)
    if typical["passes"][best] < math.inf:
        text += (
            f"; {_WORDS.get(best, best)}, the best, took {_from(rates, typical['passes'][best])}"
        )
    return f"{text}."


def _for_prediction(rates: Rates, typical: Row) -> str:
    took = [
        f"{_WORDS[name]} took {_from(rates, passes)}"
        for name in ("gd", "cg")
        if (passes := typical["passes"].get(name, math.inf)) < math.inf
    ]
    if not took:
        return ""
    return (
        f"To predict nearly as well as the best fit on the median of {typical['problems']} dense "
        f"real problems, {'; '.join([took[0] + ' features', *took[1:]])}."
    )


def _law_was_early(evidence: Evidence, rates: Rates, typical: dict[str, Row]) -> bool:
    """Whether gd and cg, to predict on the grown real table, were both behind at the law's size."""
    passes = typical.get(PREDICTION, {}).get("passes", {})
    behind = [
        passes[name] * rates.features_per_pass < (found.low or found.largest or 0)
        and (found.kind == "measured" or found.faster_at_largest == "against")
        for (goal, name), one in _real_crossovers(evidence).items()
        if goal == PREDICTION and name in ("gd", "cg") and name in passes
        for found in [one.estimate]
    ]
    return bool(behind) and all(behind)


def _law(evidence: Evidence) -> list[str]:
    if not (rates := evidence.rates) or evidence.busy or not evidence.headline:
        return []
    if evidence.headline.series.goal == PATH:  # the law counts passes with one vector
        return []
    each, typical = about(rates.features_per_pass), law.typical_passes(evidence.rows)
    sentences = [
        f"On this machine, the normal equation takes as long as one pass over X for every {each} "
        f"features. So a method that needs m passes overtakes it from about {each} × m features."
    ]
    if "condition" in typical.get(COEFFICIENTS, {}):
        sentences.append(_for_coefficients(rates, typical[COEFFICIENTS]))
    if PREDICTION in typical:
        sentences.append(_for_prediction(rates, typical[PREDICTION]))
    sentences = list(filter(None, sentences))
    if len(sentences) > 1:
        sentences[-1] += " These sizes are extrapolated, and hold if the passes do not grow with p."
        sentences[-1] += _GREW * _law_was_early(evidence, rates, typical)
    return sentences


def _measured(evidence: Evidence, peers: Row | None) -> list[str]:
    if evidence.headline:
        lead = evidence.headline
        return [_lead(lead), _movement(evidence, lead), *_many_penalties(evidence, lead)]
    if peers:
        return [
            f"Over {len(peers['shapes'])} problems, normaleq's default was "
            f"{peers['geometric_mean']:.2f} times as fast as the fastest accurate peer, in "
            "geometric mean.",
            f"On its worst problem the ratio was {peers['worst']:.2f}.",
        ]
    if evidence.busy:
        return ["No crossover can be given."]
    ran = sum(row["status"] != "skipped" for row in evidence.rows)
    accurate = sum(row["status"] == "ok" for row in evidence.rows)
    return [
        "No crossover was measured: that needs an iterative and a direct method on one problem.",
        f"Of {ran:,} measurements, {accurate:,} met their target.",
    ]


def sentences(evidence: Evidence, peers: Row | None) -> list[str]:
    measured = _measured(evidence, peers)
    return [*_warning(evidence), *_on_real_data(evidence), *_law(evidence), *measured]


def around_the_plot(evidence: Evidence, peers: Row | None) -> tuple[list[str], list[str]]:
    """The same sentences, as a page has them: above its first plot, and below it."""
    found, *more = _measured(evidence, peers)
    beyond = _on_real_data(evidence) + _law(evidence)
    return [*_warning(evidence), found, *beyond[:1]], [*more, *beyond[1:]]


def describe_unknown_noise(evidence: Evidence) -> list[str]:
    if not (count := evidence.unknown_noise_count):
        return []
    return [
        f"It is unknown whether other work on the machine disturbed {counted(count, 'timing')}: "
        "the results do not record it."
    ]


def missing(evidence: Evidence) -> list[str]:
    """What to install for the problems that could not be made."""
    reasons = {row["reason"] for row in evidence.listed if row["failure"] == "no_data"}
    return [f"The real problems were skipped: {reason}" for reason in reasons]
