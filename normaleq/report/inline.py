"""A plot as a page holds it: SVG whose lines can be hidden, and the values to read by pointing."""

import re
from typing import Any, NamedTuple

from markupsafe import Markup, escape

from normaleq.report import canvas
from normaleq.report.plot import FAILED, MARKS, Axis, Plot
from normaleq.text import joined, printable


class Inline(NamedTuple):
    svg: Markup
    points: list[list[Any]]  # a line's name; then x and y in the SVG, and the words, of each point


def _reading(axis: Axis, value: float) -> str:
    rounded = value if value % 1 == 0 else float(f"{value:.3g}")
    return printable(f"{axis.label}: {axis.spell(rounded)}") if axis.label else ""


def _points(plot: Plot, drawn: canvas.Figure) -> list[list[Any]]:
    ax, top = drawn.axes[0], drawn.bbox.height
    heights, found = canvas.failure_heights(plot, list(plot.lines)), []
    for name, line in plot.lines.items():
        own: list[Any] = [name]
        for point in line.points:
            words = [printable(point.note), _reading(plot.x, point.x)]
            if point.kind == FAILED:
                x, y = ax.get_xaxis_transform().transform((point.x, heights[name]))
            else:
                x, y = ax.transData.transform((point.x, plot.y.drawn_at(point.y)))
                words.append(_reading(plot.y, point.y))
            words += [MARKS[point.kind][1]] if point.kind in MARKS else []
            if drawn.bbox.contains(x, y):
                place = (round(72 * value / drawn.dpi, 1) for value in (x, top - y))
                own.append([*place, "\n".join(filter(None, words))])
        found.append(own)
    return found


def of(plot: Plot) -> Inline:
    drawn, names, shown = canvas.bare(plot), list(plot.lines), plot.shown
    svg = canvas.saved(drawn, "svg", plot.name).decode()
    box = re.findall(r'viewBox="([^"]+)"', svg)[0]

    def group(found: re.Match[str]) -> str:
        if not found[1]:
            return "<g>"  # Matplotlib's own ids repeat from figure to figure
        name = names[int(found[1])]
        return f'<g data-line="{escape(name)}"{"" if name in shown else " hidden"}>'

    body = svg[svg.index('<g id="figure_1">') :]
    body = re.sub(r"\s*\n\s*", " ", re.sub(r"(?<=\d\.\d\d)\d+(?=[^<>]*>)", "", body))
    body = re.sub(r'<g id="(?:line-(\d+)-\d+|[^"]*)">', group, body)
    what = f", for {joined(map(plot.label, shown))}" if shown else ""
    against = f"{plot.y.label} against " * bool(plot.y.label)
    words = escape(printable(f"{plot.title}: {against}{plot.x.label}{what}."))
    start = f'<svg viewBox="{box}" role="img" aria-label="{words}">'
    return Inline(Markup(start + body), _points(plot, drawn))
