"""Progress, tables and JSON on a terminal."""

import json
import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from normaleq.text import aligned, printable


def say(text: str) -> None:
    print(textwrap.fill(printable(text), 100, break_long_words=False, break_on_hyphens=False))


def paragraph(text: str) -> None:
    say(text)
    print()


def table(rows: list[dict[str, str]]) -> None:
    print(aligned([list(rows[0]), *(list(row.values()) for row in rows)]))


def print_json(value: Any) -> None:
    """Strict JSON, with null for NaN and infinity."""
    print(json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=2))


@contextmanager
def status() -> Iterator[Callable[[str], None]]:
    """Show what is going on: in place on a terminal, and every few seconds in a log."""
    if not sys.stderr.isatty():
        last = -float("inf")

        def log(text: str) -> None:
            nonlocal last
            if time.monotonic() - last > 5:
                last = time.monotonic()
                print(printable(text), file=sys.stderr, flush=True)

        yield log
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    # No refresh thread: it would take time from the solver being measured.
    with Live(console=Console(stderr=True), auto_refresh=False, transient=True) as live:
        yield lambda text: live.update(Text(printable(text), no_wrap=True), refresh=True)


def warn(text: str) -> None:
    print(f"Warning: {printable(text)}", file=sys.stderr)


def solver_names(options: list[str] | None) -> list[str]:
    """Each --solver may list several, as A,B. One of the user's own comes last."""
    names = []
    for item in options or ():
        *known, last = item.split(",", item.partition(":")[0].partition("/")[0].count(","))
        names += [*known, last]
    return names
