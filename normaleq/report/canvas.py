"""Draw a plot with seaborn, without touching Matplotlib's global state."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
import seaborn as sns
from matplotlib import figure, ticker
from matplotlib.lines import Line2D

from normaleq.report.colours import GREY
from normaleq.report.plot import EXTRA, FAILED, MARKS, MISSED, STOPPED, Axis, Line, Plot
from normaleq.text import printable

_STYLE = {
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 10.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e9e9e9",
    "text.parse_math": False,
    "svg.fonttype": "none",  # text stays text
}
_LINE = {"marker": "o", "markersize": 3.8, "markeredgewidth": 0, "linewidth": 1.7}
_HOLLOW = {"linestyle": "", "markerfacecolor": "white", "markersize": 5.5}
_MARKERS: dict[str, Any] = {
    EXTRA: {"linestyle": "", "marker": ".", "markersize": 3},
    STOPPED: _HOLLOW | {"marker": "^"},
    MISSED: _HOLLOW | {"marker": "o"},
    FAILED: {"linestyle": "", "marker": "x", "markersize": 6, "markeredgewidth": 1.6},
}
# In inches: the axes, their margins, and a line of the title or of the legend.
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _BELOW, _ABOVE, _TEXT = 3.8, 2.7, 1.05, 0.3, 0.55, 0.25, 0.21
_CHARACTERS = 54  # that fit across a figure


class Figure(figure.Figure):
    """It shows in a notebook even where pyplot has not been imported."""

    def _repr_png_(self) -> bytes:
        return saved(self, "png")


@contextmanager
def _styled(salt: str = "") -> Iterator[None]:
    style: Any = dict(sns.axes_style("whitegrid")) | _STYLE | {"svg.hashsalt": f"normaleq{salt}"}
    with mpl.rc_context(style), warnings.catch_warnings(action="ignore"):  # such as missing glyphs
        yield


def saved(drawn: Figure, kind: str, salt: str = "") -> bytes:
    """With no date in it, so that the same results give the same file."""
    metadata = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}}.get(kind)
    with _styled(salt):
        drawn.savefig(file := io.BytesIO(), format=kind, dpi=200, metadata=metadata)
    return file.getvalue()


def failure_heights(plot: Plot, names: Sequence[str]) -> dict[str, float]:
    """Failures are marked along the top, a row for each solver, as a share of the height."""
    failing = [name for name in names if FAILED in plot.marks([name])]
    return {name: 0.98 - 0.04 * (number % 6) for number, name in enumerate(failing)}


def _draw_line(ax: Any, line: Line, y: Axis, failure_height: float) -> None:
    if joined := [point for point in line.points if not point.kind]:
        xs, ys = [point.x for point in joined], [y.drawn_at(point.y) for point in joined]
        style: Any = _LINE | line.style | {"estimator": None, "sort": False, "legend": False}
        sns.lineplot(x=xs, y=ys, color=line.ink, ax=ax, **style)
        spreads = (map(y.drawn_at, point.spread or (point.y, point.y)) for point in joined)
        low, high = zip(*spreads, strict=True)
        if low != high:
            ax.fill_between(xs, low, high, color=line.ink, alpha=0.2, linewidth=0)
    for kind, marker in _MARKERS.items():
        if marked := [point for point in line.points if point.kind == kind]:
            xs, ys = [point.x for point in marked], [point.y for point in marked]
            if kind == FAILED:
                ys, marker = [failure_height] * len(xs), marker | {"clip_on": False}
                marker["transform"] = ax.get_xaxis_transform()
            # Unlike a line's points, these are drawn by themselves and joined to nothing.
            ax.scatter(xs, ys, s=0, transform=marker.get("transform", ax.transData))
            ax.add_line(Line2D(xs, ys, color=line.ink, **marker))
    if line.annotate:
        line.annotate(ax)


def _set_ticks(axis: Any, wanted: Axis) -> None:
    low, high = axis.get_view_interval()
    if wanted.ticks is not None:
        axis.set_major_locator(ticker.FixedLocator(wanted.ticks))
    elif wanted.log and high / low < 4:
        axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
    elif wanted.log:
        subs = (1, 2, 5) if high / low < 60 else (1,)
        axis.set_major_locator(ticker.LogLocator(subs=subs, numticks=7))
    if wanted.log or wanted.ticks is not None:
        axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: wanted.spell(value)))
    axis.set_label_text(printable(wanted.label))


def _draw_axes(drawn: Figure, plot: Plot, names: Sequence[str], bottom: float) -> None:
    """Each line's artists carry its place in the plot as their group id."""
    width, height = drawn.get_size_inches()
    ax = drawn.add_axes((_LEFT / width, bottom / height, _WIDTH / width, _HEIGHT / height))
    ax.set(xscale="log" if plot.x.log else "linear", yscale="log" if plot.y.log else "linear")
    ax.minorticks_off()
    ax.set(xlabel=" ", ylabel=" ")  # or seaborn would lay out the ticks for each line
    heights = failure_heights(plot, names)
    if plot.ground:
        plot.ground(ax)
    for name in names:
        before = set(ax.get_children())
        _draw_line(ax, plot.lines[name], plot.y, heights.get(name, 0))
        for part, artist in enumerate(one for one in ax.get_children() if one not in before):
            artist.set_gid(f"line-{list(plot.lines).index(name)}-{part}")
    ax.set_xmargin(0.05)
    ax.autoscale_view()
    low, high = plot.y.limits or ax.get_ylim()
    if heights and plot.y.log:
        high *= (high / low) ** (1.03 - min(heights.values()))
    ax.set(xlim=plot.x.limits or ax.get_xlim(), ylim=(low, high))
    _set_ticks(ax.xaxis, plot.x)
    _set_ticks(ax.yaxis, plot.y)


def bare(plot: Plot) -> Figure:
    """Every line, with no title or legend: a page has those in HTML."""
    with _styled():
        drawn = Figure(figsize=(_LEFT + _WIDTH + _RIGHT, _BELOW + _HEIGHT + _ABOVE))
        _draw_axes(drawn, plot, list(plot.lines), _BELOW)
    return drawn


def whole(plot: Plot, names: Sequence[str]) -> Figure:
    """A figure that stands alone, with these lines."""
    keys: list[tuple[str, Any]] = [
        (printable(plot.label(name)), _LINE | plot.lines[name].style | {"color": line.ink})
        for name in names
        for line in [plot.lines[name]]
    ]
    keys += [(MARKS[kind][1], _MARKERS[kind] | {"color": GREY}) for kind in plot.marks(names)]
    labels = [textwrap.fill(label, _CHARACTERS) for label, _ in keys]
    columns = max(1, min(5, (_CHARACTERS + 8) // (5 + max(map(len, labels), default=0))))
    rows = -(-sum(label.count("\n") + 1 for label in labels) // columns)
    title = textwrap.fill(printable(plot.title), _CHARACTERS)
    bottom = _BELOW + rows * _TEXT + 0.1 * bool(rows)
    height = bottom + _HEIGHT + _ABOVE + _TEXT * (title.count("\n") + 1) + 0.05
    with _styled():
        drawn = Figure(figsize=(_LEFT + _WIDTH + _RIGHT, height))
        _draw_axes(drawn, plot, names, bottom)
        drawn.text(0.02, 1 - 0.06 / height, title, weight="bold", va="top")
        if keys:
            handles = [Line2D([], [], **style) for _, style in keys]
            spacing: Any = {"columnspacing": 1.1, "handlelength": 1.5, "handletextpad": 0.4}
            spacing |= {"loc": "lower center", "ncols": columns, "frameon": False, "fontsize": 9.5}
            legend = drawn.legend(handles, ["?"] * len(labels), **spacing)
            for text, label in zip(legend.texts, labels, strict=True):
                text.set_text(label)  # a label that starts with _ would have been left out
    return drawn
