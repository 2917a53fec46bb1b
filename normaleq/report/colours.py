"""A colour for each solver. A built-in one keeps its colour from report to report."""

from collections.abc import Iterable

import numpy as np
import seaborn as sns
from matplotlib.colors import to_hex, to_rgb

from normaleq.study.plan.entrants import ENTRANTS

# Okabe and Ito's colour-blind-safe set first, then the darker of Paul Tol's.
_PALETTE = ["#56B4E9", "#0072B2", "#009E73", "#999933", "#7A4E2D", "#D55E00", "#E69F00", "#CC79A7"]
_PALETTE += ["#332288", "#000000", "#777777", "#882255", "#44AA99", "#225555", "#666633", "#AA4499"]
_PALETTE += ["#663333", "#555555", "#997700", "#6699CC", "#994455", "#661100", "#117733", "#0099BB"]
_PALETTE += ["#888888"]
BUILT_IN = {name: _PALETTE[number % len(_PALETTE)] for number, name in enumerate(ENTRANTS)}
GREY = "#555555"  # for lines and marks that belong to no solver
_OUTSIDE = ["#E7298A", "#66A61E", "#8C510A", "#17BECF", "#9B59D0", "#E6C200", "#252525", "#B2182B"]
_OFTEN_BESIDE = "cholesky", "gd", "auto"  # an outside solver must not be taken for these


def of(solvers: Iterable[str]) -> dict[str, str]:
    """Past the first few, each outside solver takes the colour furthest from those taken."""
    outside = [name for name in dict.fromkeys(solvers) if name not in BUILT_IN]
    hues = max(24, len(outside))
    choices = np.vstack([sns.husl_palette(hues, s=1, l=light) for light in (0.3, 0.5, 0.7)])
    taken, colours = [to_rgb(BUILT_IN[name]) for name in _OFTEN_BESIDE], dict(BUILT_IN)
    for number, name in enumerate(outside):
        distances = np.linalg.norm(choices[:, None] - np.array(taken), axis=2).min(axis=1)
        taken.append(to_rgb(_OUTSIDE[number] if _OUTSIDE[number:] else choices[distances.argmax()]))
        colours[name] = to_hex(taken[-1])
    return colours
