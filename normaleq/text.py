"""Users' text, kept as text wherever it is shown."""

import math
import re
from collections.abc import Iterable


def printable(text: object) -> str:
    """With control characters spelt out, so that a terminal does not act on them."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def spreadsheet_cell(value: object) -> object:
    """With an apostrophe before text that a spreadsheet would run as a formula."""
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if risky else value


def slug(text: str) -> str:
    """As part of a file's name on any system."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:80].strip("-")


def joined(items: Iterable[str]) -> str:
    """Such as "a, b and c"."""
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def counted(count: int, noun: str) -> str:
    """Such as "1 step" or "2,000 steps"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def duration(seconds: float) -> str:
    if seconds >= 3.2e7:
        years = seconds / 3.156e7
        return f"{about(years) if years < 1e6 else scientific(years)} years"
    if seconds >= 172_800:
        return f"{about(seconds / 86_400)} days"
    if seconds >= 7200:
        return f"{seconds / 3600:.1f} h"
    if seconds >= 180:
        return f"{seconds / 60:.0f} min"
    for unit, name in (1, "s"), (1e-3, "ms"):
        if seconds >= 0.9995 * unit:
            return f"{seconds / unit:.3g} {name}"
    return f"{seconds / 1e-6:.3g} µs"


def about(count: float) -> str:
    """A count to two significant figures, which is all that a timing supports."""
    rounded = float(f"{count:.2g}")
    if 1e9 <= rounded < math.inf:
        return scientific(rounded)
    return f"{rounded:,.0f}" if rounded >= 10 else f"{rounded:g}"


def aligned(rows: list[list[str]]) -> str:
    """A table with its first column to the left and the others to the right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = (
        "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths, strict=True)])
        for row in rows
    )
    return "\n".join(line.rstrip() for line in lines)


def scientific(value: float) -> str:
    """One figure and a power of ten, such as 3×10⁻⁶."""
    lead, power = f"{value:.0e}".split("e")
    raised = str(int(power)).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))
    return f"{lead}×10{raised}".removeprefix("1×") if int(power) else lead
