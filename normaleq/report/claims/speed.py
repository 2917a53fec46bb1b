"""The claims about where the time goes and how it grows."""

from normaleq.report.claims.verdict import FAILS, HOLDS, UNDECIDED, UNMEASURED, Verdict, from_cases
from normaleq.report.evidence import Evidence
from normaleq.study.analysis import costs
from normaleq.text import about, joined

_NOT_QUADRATIC = 2.2  # an exponent that is clearly above this is nearer to the claim than to p²
_LARGE = 4000  # features from which fixed costs can no longer explain a low exponent
_LINEAR = 0.75, 1.3  # the exponents that pass for proportion
_NO_PHASES = Verdict(UNMEASURED, "The phases of `inverse` were not timed.")


def cubic_inverse(evidence: Evidence) -> Verdict:
    invert = evidence.largest_phases[evidence.largest_phases["phase"] == "invert"]
    if invert.empty:
        return _NO_PHASES
    if not (slope := costs.exponent(invert["features"], invert["seconds"])):
        return Verdict(UNDECIDED, "Inverting was timed at fewer than three sizes.")
    detail = (
        f"From {slope['from']:,} to {slope['to']:,} features, inverting grew as "
        f"p^{slope['exponent']:.2f} (95% interval {slope['low']:.2f} to {slope['high']:.2f})."
    )
    if slope["low"] > _NOT_QUADRATIC:
        short = " That is short of p³, because larger matrices still run more efficiently."
        return Verdict(HOLDS, detail + short * (slope["high"] < 3))
    if slope["high"] < _NOT_QUADRATIC and slope["to"] >= _LARGE:
        return Verdict(FAILS, detail)
    return Verdict(UNDECIDED, f"{detail} Larger sizes are needed to tell p³ from p².")


def inverse_dominates(evidence: Evidence) -> Verdict:
    invert = evidence.phases[evidence.phases["phase"] == "invert"]
    if invert.empty:
        return _NO_PHASES
    cases, shares = {}, []
    for ratio, own in invert.groupby("ratio"):
        share = own[own["features"] == own["features"].max()]["share"].median()
        shares.append(f"{share:.0%} at {ratio:g} rows per feature")
        if abs(share - 0.5) > 0.05:
            cases[f"there are {ratio:g} rows per feature"] = bool(share > 0.5)
    rest = "" if all(cases.values()) else " Most of the rest is forming XᵀX, which costs np²."
    return from_cases(cases, f"Its share of the largest solves was {joined(shares)}.{rest}")


def linear_in_samples(evidence: Evidence) -> Verdict:
    both = evidence.versus("gd", "cholesky", "samples")
    both = both[(both["status"] == "ok") & (both["status_other"] == "ok")]
    slopes = [costs.exponent(both["rows"], both[key]) for key in ("seconds", "seconds_other")]
    if not slopes[0] or not slopes[1]:
        return Verdict(UNMEASURED, "`gd` and `cholesky` were not timed at three sample sizes.")
    ratios = (both["seconds"] / both["seconds_other"]).groupby(both["rows"]).median()
    same = (ratios > 1).nunique() == 1
    detail = (
        f"From {slopes[0]['from']:,} to {slopes[0]['to']:,} rows of "
        f"{both['features'].iloc[0]:,} features, `gd` grew as n^{slopes[0]['exponent']:.2f} and "
        f"`cholesky` as n^{slopes[1]['exponent']:.2f}. `gd` took {about(ratios.iloc[0])} times as "
        f"long at {ratios.index[0]:,} rows, and {about(ratios.iloc[-1])} times at "
        f"{ratios.index[-1]:,}{', so more rows did not change the winner' * same}."
    )
    found = [slope for slope in slopes if slope]
    if all(_LINEAR[0] <= slope["exponent"] <= _LINEAR[1] for slope in found):
        return Verdict(HOLDS, detail)
    clear = any(slope["low"] > _LINEAR[1] for slope in found)  # fixed costs explain a low one
    if clear:
        return Verdict(FAILS, detail)
    return Verdict(UNDECIDED, f"These sizes are too few or too small to show proportion. {detail}")


def qr_is_faster(evidence: Evidence) -> Verdict:
    cases, ratios = {}, []
    for rival, form in (
        ("cholesky", "solved by Cholesky"),
        ("inverse", "solved with an explicit inverse"),
        ("textbook", "typed the usual way (`textbook`)"),
    ):
        both = evidence.versus("qr", rival, "features")
        both = both[(both["status"] == "ok") & (both["status_other"] == "ok")]
        if len(both):
            top = both[both["features"] == both.groupby("ratio")["features"].transform("max")]
            times = (top["seconds"] / top["seconds_other"]).groupby(top["ratio"]).median()
            clear = times[(times - 1).abs() > 0.1]
            wins, case = clear.index[clear < 1], f"the normal equation is {form}"
            if 0 < len(wins) < len(clear):
                cases[case] = False
                case += f", at {joined(f'{ratio:g}' for ratio in wins)} rows per feature"
            if len(clear):
                cases[case] = bool(len(wins))
            span = " to ".join(dict.fromkeys(f"{t:.2g}" for t in (times.min(), times.max())))
            ratios.append(f"QR took {span} times as long as `{rival}`.")
    if not ratios:
        return Verdict(
            UNMEASURED, "QR and the normal equation were not timed on the same problems."
        )
    detail = "On the largest problem of each shape:"
    return from_cases(cases, detail)._replace(points=tuple(ratios))
