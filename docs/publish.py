"""Copy what others need from the reference study: the README's plot, and advise's cost models."""

import json
import re
from dataclasses import replace
from pathlib import Path

from normaleq.report import canvas, load

ROOT = Path(__file__).parent.parent
PANELS = {
    "time-real-3": ("A real table, for accurate coefficients", ["cholesky", "gd", "qr", "inverse"]),
    "time-real-3-prediction": ("The same table, to predict", ["cholesky", "gd", "cg", "sgd"]),
}


def side_by_side(pictures: list[str]) -> str:
    """One SVG from several."""
    parts, left, height = [], 0.0, 0.0
    for svg in pictures:
        across, down = map(float, re.findall(r'viewBox="0 0 (\S+) (\S+)"', svg)[0])
        body = svg[svg.index("<defs>") : svg.rindex("</svg>")]
        parts.append(f'<g transform="translate({left:g})">{body}</g>')
        left, height = left + across, max(height, down)
    spaces = 'xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink"'
    ground = '<rect width="100%" height="100%" fill="white"/>'
    return f'<svg {spaces} viewBox="0 0 {left:g} {height:g}">{ground}{"".join(parts)}</svg>\n'


report = load(ROOT / "reports" / "reference")
models = {key: report.findings[key] for key in ("machine", "models")}
(ROOT / "normaleq" / "study" / "analysis" / "reference.json").write_text(
    json.dumps(models) + "\n", "utf-8"
)
plots = {plot.name: plot for panel in report.panels for plot in panel.plots}
pictures = [
    canvas.saved(canvas.whole(replace(plots[name], title=title), solvers), "svg", name).decode()
    for name, (title, solvers) in PANELS.items()
]
(ROOT / "docs" / "crossover.svg").write_text(side_by_side(pictures), "utf-8")
