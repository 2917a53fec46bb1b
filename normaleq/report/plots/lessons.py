"""The plots that test the usual advice on phases, scaling, learning rates and stability."""

from typing import Any

import numpy as np
import pandas as pd

from normaleq.kernels.tuning import ROUNDOFF
from normaleq.report.colours import BUILT_IN, GREY
from normaleq.report.evidence import Evidence
from normaleq.report.plot import (
    DOTS,
    ERROR,
    FEATURES,
    MARKS,
    SMOOTH,
    TIME,
    Axis,
    Line,
    Plot,
    Point,
    medians,
    of_solvers,
    ratio_axis,
)
from normaleq.report.plots.scaling import has_runs
from normaleq.study.analysis import costs

_PHASES = {
    "gram": ("forming XᵀX", "#0072B2"),
    "invert": ("inverting it", "#D55E00"),
    "apply": ("applying the inverse", "#009E73"),
}


def phases(evidence: Evidence) -> list[Plot]:
    if evidence.phases.empty:
        return []
    table, lines = evidence.largest_phases, {}
    for phase, own in table.groupby("phase", sort=False):
        label, ink = _PHASES.get(phase, (phase, GREY))
        slope = costs.exponent(own["features"], own["seconds"])
        label += f", p^{slope['exponent']:.2f}" if slope else ""
        lines[phase] = Line(ink, medians(own["features"], own["seconds"]), label=label)
    title = f"Where the time of inverse goes, {table['ratio'].iloc[0]:g} rows per feature"
    caption = "Powers of p are fitted over the largest sizes. As n grows with p, theory gives 3, 3 "
    return [Plot("phases", title, FEATURES, TIME, lines, caption + "and 2.")]


def against_conditioning(evidence: Evidence) -> list[Plot]:
    if not has_runs(table := evidence.sweep("conditioning")):
        return []
    features = table.groupby("features")["condition"].nunique().idxmax()
    # An iterative method stops at the target, so its error says nothing about stability.
    table = table[(table["features"] == features) & ~table["aims"].astype(bool)]
    if not has_runs(table):
        return []

    def theory(ax: Any) -> None:
        for power in 1, 2:
            top = min(table["condition"].max(), 1e16 ** (1 / power))
            kappa = np.array([table["condition"].min(), top])
            ax.plot(kappa, ROUNDOFF * kappa**power, color="#bbbbbb", linewidth=3, alpha=0.6)

    caption = (
        "The grey lines are κ and κ² times the rounding error of one operation. The known answer "
        "is itself good only to the lower one. Errors above 1,000 are drawn at 1,000."
    )
    lines = of_solvers(table, "condition", "error", evidence.colours)
    title = f"Error against the condition number, {features:,} features"
    axes, first = (Axis("condition number, κ"), ERROR), ("qr", "cholesky", "textbook", "auto")
    return [Plot("conditioning", title, *axes, lines, caption, first, theory)]


def convergence(table: pd.DataFrame, name: str, title: str) -> list[Plot]:
    """Error against steps, for the rows that carry a trace."""
    lines = {}
    for solver, trace in zip(table["solver"], table["trace"], strict=True):
        points = [
            Point(step, error)
            for step, error in (trace if isinstance(trace, list) else ())
            if step and error is not None and error < ERROR.bounds[1]
        ]
        if points:
            lines[solver] = Line(BUILT_IN.get(solver, GREY), points, SMOOTH if points[1:] else DOTS)
    return [Plot(name, title, Axis("steps"), ERROR, lines)] if lines else []


def learning_rates(evidence: Evidence) -> list[Plot]:
    table = evidence.sweep("lessons")
    table = table[(table["family"] == "independent") & (table["solver"] != "gd-unscaled")]
    return convergence(table, "learning-rate", "A learning rate too small, right and too large")


def feature_scaling(evidence: Evidence) -> list[Plot]:
    table = evidence.sweep("lessons")
    table = table[(table["family"] == "unscaled") & (table["status"] != "skipped")]
    if not has_runs(table):
        return []
    errors, lines = dict(zip(table["solver"], table["error"], strict=True)), {}
    for height, (solver, error) in enumerate(errors.items()):
        ink, cross = evidence.colours[solver], {"marker": "x", "markeredgewidth": 2}
        if error >= 0:
            lines[solver] = Line(ink, [Point(max(error, 1e-16), height)], DOTS | {"markersize": 9})
        else:
            point = Point(1, height, note=MARKS["failed"][1])
            lines[solver] = Line(ink, [point], DOTS | cross | {"markeredgecolor": ink})
    caption = "`textbook` and `gd-unscaled` take the columns as they are; the others scale them."
    caption += " × gave no usable answer." * bool(table["error"].isna().any())
    names = list(errors)
    y = Axis("", lambda at: names[round(at)], False, (-0.7, len(names) - 0.3), range(len(names)))
    title = "Columns whose sizes differ a million-fold"
    return [Plot("scaling", title, ERROR._replace(limits=(1e-17, 10)), y, lines, caption)]


def qr_relative(evidence: Evidence) -> list[Plot]:
    both = pd.concat(
        evidence.versus("qr", other, "features") for other in ("cholesky", "inverse", "textbook")
    )
    if (both := both[(both["status"] == "ok") & (both["status_other"] == "ok")]).empty:
        return []
    ratio = both.loc[both["features"] == both["features"].max(), "ratio"].min()
    lines = {
        rival: Line(
            BUILT_IN[rival], medians(own["features"], own["seconds"] / own["seconds_other"])
        )
        for rival, own in both[both["ratio"] == ratio].groupby("solver_other")
    }
    return [
        Plot(
            "qr",
            f"QR against each form of the normal equation, {ratio:g} rows per feature",
            FEATURES,
            ratio_axis("QR's time ÷ the other's"),
            lines,
            "Above the grey line, QR is the slower.",
            ground=lambda ax: ax.axhline(1, color=GREY, linewidth=1.1),
        )
    ]
