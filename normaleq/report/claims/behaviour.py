"""The claims about scaling, learning rates and stability, which rest on errors and steps."""

import numpy as np

from normaleq.report.claims.verdict import FAILS, HOLDS, ONLY_WHEN, UNMEASURED, Verdict
from normaleq.report.evidence import Evidence
from normaleq.study.cells import Row
from normaleq.text import joined, scientific


def _lessons(evidence: Evidence, family: str) -> dict[str, Row]:
    rows = [row for row in evidence.rows if row["sweep"] == "lessons" and row["family"] == family]
    return {row["solver"]: row for row in rows if row["status"] in ("ok", "inaccurate", "failed")}


def _suffers(row: Row, right: Row) -> bool:
    return bool(row["status"] != "ok" or (row["iterations"] or 0) > 3 * (right["iterations"] or 0))


def _fate(row: Row) -> str:
    if row["status"] == "ok":
        return f"converged in {int(row['iterations'] or 0):,} steps"
    return "diverged" if row["failure"] == "diverged" else "had not converged at its limit on steps"


def feature_scaling(evidence: Evidence) -> Verdict:
    rows = _lessons(evidence, "unscaled")
    if not {"textbook", "gd", "gd-unscaled"} <= set(rows):
        return Verdict(UNMEASURED, "No solver was run on badly scaled columns.")
    textbook, needs = rows["textbook"], _suffers(rows["gd-unscaled"], rows["gd"])
    error = (
        "failed"
        if textbook["error"] is None
        else f"had an error of {scientific(textbook['error'])}"
    )
    return Verdict(
        HOLDS if textbook["status"] == "ok" and needs else FAILS,
        f"On columns whose sizes differ a million-fold, `textbook` {error} without scaling. "
        f"Gradient descent {_fate(rows['gd-unscaled'])} without scaling, and "
        f"{_fate(rows['gd'])} with it.",
    )


def learning_rate(evidence: Evidence) -> Verdict:
    rows = _lessons(evidence, "independent")
    if not {"gd", "gd-small-rate", "gd-large-rate"} <= set(rows):
        return Verdict(UNMEASURED, "No learning rates were compared.")
    right, small, large = rows["gd"], rows["gd-small-rate"], rows["gd-large-rate"]
    free = " So the rate matters, but it can be computed." if right["status"] == "ok" else ""
    matters = _suffers(small, right) or _suffers(large, right)
    return Verdict(
        HOLDS if matters else FAILS,
        f"With a small rate, gradient descent {_fate(small)}; with a large one, it "
        f"{_fate(large)}. With the rate that normaleq estimates from X, it {_fate(right)}."
        f"{free if matters else ''}",
    )


def qr_is_stabler(evidence: Evidence) -> Verdict:
    for rival in "cholesky", "inverse", "textbook":
        both = evidence.versus("qr", rival, "conditioning")
        both = both[both["status"].isin(["ok", "inaccurate", "failed"])]
        both = both[both["status_other"].isin(["ok", "inaccurate", "failed"])]
        if len(both):
            break
    else:
        return Verdict(UNMEASURED, "QR and the normal equation were not run over conditioning.")
    errors = both[["error", "error_other"]].fillna(np.inf).clip(lower=1e-16)
    errors = errors.groupby(both["condition"]).median()
    better, worse = (
        10 * errors["error"] < errors["error_other"],
        errors["error"] > 10 * errors["error_other"],
    )
    finite = errors[np.isfinite(errors).all(axis=1)]
    detail = ""
    if len(finite):
        mine, theirs = finite.iloc[-1]
        detail = (
            f"At κ = {scientific(finite.index[-1])}, the error was {scientific(mine)} for QR and "
            f"{scientific(theirs)} for `{rival}`."
        )
    if len(gone := errors[np.isinf(errors["error_other"]) & np.isfinite(errors["error"])]):
        kappa, mine = gone.index[0], scientific(gone["error"].iloc[0])
        guard = (both[both["condition"] == kappa]["failure_other"] == "refused").all()
        why = ", as normaleq refuses one with under three correct digits" * bool(guard)
        detail += (
            f" From κ = {scientific(kappa)}, `{rival}` gave no answer{why}; QR's error there was "
            f"{mine}."
        )
        bare = evidence.sweep("conditioning").query("solver == 'textbook' and condition == @kappa")
        if guard and bare["error"].notna().any():
            unchecked = scientific(bare["error"].median())
            detail += f" `textbook`, which checks nothing, had a relative error of {unchecked}."
    if better.any() and worse.any():
        when = f"κ is one of {joined(map(scientific, errors.index[better]))}"
        return Verdict(ONLY_WHEN, detail, (when,))
    return Verdict(HOLDS if better.any() else FAILS, detail)
