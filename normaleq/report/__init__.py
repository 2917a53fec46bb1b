"""From the results table, and nothing else, to findings, figures and a page."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from normaleq.report.document import Report


def load(source: str | Path, *others: str | Path) -> "Report":
    """The report on a study's folder, asv's results or pytest-benchmark JSON.

    It has the tables `results` and `crossovers`, gives any `figure` for chosen solvers, and shows
    as the whole page in a notebook. Further sources are compared with the first.
    """
    from normaleq.report.document import Report  # late, since it brings in the plotting libraries
    from normaleq.study import sources

    paths = {
        Path(path).expanduser().resolve(): Path(path).expanduser() for path in (source, *others)
    }
    return Report(*map(sources.load, paths.values()))
