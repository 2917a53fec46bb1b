"""Maps of the winner: the cost model in pale colour, and measured problems as dots."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap, to_rgb

from normaleq.methods import METHODS
from normaleq.report.colours import BUILT_IN
from normaleq.report.evidence import CASE, Evidence
from normaleq.report.plot import DOTS, FEATURES, Axis, Line, Plot, Point
from normaleq.study.analysis import costs
from normaleq.study.cells import DEFAULT_TARGET, Case

_CAPTION = (
    "The fastest of normaleq's named methods to six digits. Dots are measured. The pale ground is "
    "predicted, and away from the dots it is extrapolated."
)
_CONTESTANTS = [name for name in METHODS if name != "auto"]  # which only chooses among them
_CELLS = 56


def _measured_winners(evidence: Evidence) -> pd.DataFrame:
    """The winner of each dense problem on which the best method of each kind was tried."""
    table = evidence.sweep("features", "samples", "conditioning")
    table = table[table["solver"].isin(_CONTESTANTS) & (table["target"] == DEFAULT_TARGET)]
    table = table[table.groupby(CASE)["solver"].transform("nunique") > 1]
    for name in {"cholesky", "cg"} & set(table["solver"]):
        table = table[
            table.assign(ran=table["solver"] == name).groupby(CASE)["ran"].transform("any")
        ]
    good = table[(table["status"] == "ok") & ~table["family"].isin(["sparse", "real"])]
    times = good.groupby([*CASE[:-1], "solver"], as_index=False)["seconds"].median()
    return times.loc[times.groupby(CASE[:-1])["seconds"].idxmin()]


def _map(
    evidence: Evidence,
    points: pd.DataFrame,
    y: str,
    words: tuple[str, str],
    problem: Callable[[float, float], tuple[float, float] | None],
) -> list[Plot]:
    """`problem` gives the rows and the condition at a place on the map, or None if it has none."""
    models = {name: evidence.models[name] for name in _CONTESTANTS if name in evidence.models}
    if len(models) < 2 or points.empty:
        return []
    names = list(models)

    def winner(p: float, height: float) -> float:
        if (place := problem(p, height)) is None:
            return np.nan
        n, kappa = place
        able = [name for name in names if models[name].reaches(kappa, DEFAULT_TARGET)]
        times = {name: costs.predict(models, name, n, p, kappa, DEFAULT_TARGET) for name in able}
        best = min(times, key=times.__getitem__, default=None)
        return np.nan if best is None else names.index(best)

    xs = np.geomspace(
        points["features"].min() / 1.5, max(3e4, 1.5 * points["features"].max()), _CELLS + 1
    )
    low = 1 if y == "condition" else points[y].min() / 2
    ys = np.geomspace(low, max(2 * points[y].max(), 1e3 if y == "condition" else 1e6), _CELLS + 1)
    middles: Any = [np.sqrt(edges[1:] * edges[:-1]) for edges in (xs, ys)]
    ground = np.array([[winner(p, height) for p in middles[0]] for height in middles[1]])

    def paint(ax: Any) -> None:
        pale = ListedColormap([0.72 + 0.28 * np.array(to_rgb(BUILT_IN[name])) for name in names])
        ax.pcolormesh(xs, ys, ground, cmap=pale, vmin=-0.5, vmax=len(names) - 0.5, rasterized=True)
        ax.grid(False)

    painted = {names[int(index)] for index in ground[~np.isnan(ground)]}
    lines = {
        name: Line(BUILT_IN[name], list(map(Point, own["features"], own[y], strict=True)), DOTS)
        for name in _CONTESTANTS
        if len(own := points[points["solver"] == name]) or name in painted
    }
    axes = FEATURES._replace(limits=(xs[0], xs[-1])), Axis(words[1], limits=(ys[0], ys[-1]))
    return [Plot(f"winners-{y}", words[0], *axes, lines, _CAPTION, (), paint, len(lines))]


def winners(evidence: Evidence) -> list[Plot]:
    points = _measured_winners(evidence)
    if points.empty:
        return []

    def independent(p: float, n: float) -> tuple[float, float] | None:
        return (
            (n, Case("independent", round(n), round(p)).typical_condition) if n > 1.3 * p else None
        )

    words = "The winner on independent columns", "rows, n"
    plots = _map(evidence, points[points["family"] == "independent"], "rows", words, independent)
    ratios = points["rows"] / points["features"]
    chosen = ratios[points["family"] == "conditioned"]
    ratio = float((chosen if len(chosen) else ratios).mode().iloc[0])
    points = points[ratios == ratio]
    points = points.assign(
        condition=[
            Case.of(row | {"seed": 0}).typical_condition for row in points.to_dict("records")
        ]
    )
    words = f"The winner at {ratio:g} rows per feature", "condition number, κ"
    return plots + _map(
        evidence,
        points[points["condition"] <= 1e8],
        "condition",
        words,
        lambda p, kappa: (ratio * p, kappa),
    )
