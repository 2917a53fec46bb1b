"""The fit to a user's own table."""

from typing import Any

import numpy as np

from normaleq.inputs import Array
from normaleq.report.colours import BUILT_IN, GREY
from normaleq.report.plot import Axis, Plot

_MOST_DOTS = 5000


def predicted_against_actual(actual: Array, fitted: Array, target: str) -> Plot:
    shown = np.random.default_rng(0).permutation(len(actual))[:_MOST_DOTS]

    def dots(ax: Any) -> None:
        ax.axline((actual[0], actual[0]), slope=1, color=GREY, linewidth=0.9)
        style = {"s": 10, "alpha": 0.5, "linewidth": 0, "rasterized": True}
        ax.scatter(actual[shown], fitted[shown], color=BUILT_IN["auto"], **style)

    caption = "On the grey line, a prediction is exact."
    caption += f" A random {len(shown):,} of {len(actual):,} rows." * (len(shown) < len(actual))
    axes = Axis(f"actual {target}", log=False), Axis("predicted", log=False)
    return Plot("fit", "Predicted against actual", *axes, {}, caption, ground=dots)
