"""The options that say how to read the user's table, shared by every command that takes one."""

import csv
import inspect
import re
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from normaleq.errors import UsageError

if TYPE_CHECKING:
    from normaleq.tables.design_matrix import Design

Load = partial["Design"]  # called with a file
KINDS = "Text such as CSV, perhaps compressed; xlsx; Parquet, or a folder of it; npy or npz."
File = Annotated[Path, Argument(help=KINDS)]


def _names(texts: list[str] | None) -> list[str]:
    """From A,B, given once or more. A name that holds a comma goes in double quotes."""
    return [
        name
        for row in csv.reader(texts or (), skipinitialspace=True)
        for name in row
        if name.strip()
    ]


def _load(
    file: Path,
    *,
    target: Annotated[
        str | None,
        Option(help="The column to predict: its name, its number from 1, or a .npy file."),
    ] = None,
    features: Annotated[
        list[str] | None, Option(help="Columns to use, as A,B; for a shape, their number.")
    ] = None,
    drop: Annotated[list[str] | None, Option(help="Columns to leave out, as A,B.")] = None,
    categorical: Annotated[
        list[str] | None, Option(help="Columns to take as categories, as A,B.")
    ] = None,
    missing: Annotated[
        list[str] | None, Option(help="Another mark for a missing value, such as -200. Repeatable.")
    ] = None,
    separator: Annotated[
        str | None, Option(help="One character, tab or space.  [default: detected]")
    ] = None,
    decimal: Annotated[
        str | None, Option(help="The decimal mark, . or ,  [default: detected]")
    ] = None,
    header: Annotated[
        int | None, Option(min=0, help="The header's line; 0 for none.  [default: detected]")
    ] = None,
    dates: Annotated[str | None, Option(help="dmy, mdy or ymd, for dates like 01/02/24.")] = None,
    ambiguous_rows: Annotated[
        str | None, Option(help="keep or drop, for rows that may be totals or comments.")
    ] = None,
    encoding: Annotated[str | None, Option(help="Such as cp1251.  [default: detected]")] = None,
    sheet: Annotated[str | None, Option(help="The sheet of a workbook.")] = None,
) -> "Design":
    from normaleq.tables.design_matrix import load_design
    from normaleq.tables.table import Options

    if target is None:
        raise UsageError("Give --target, the column to predict.")
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator or "", separator)
    if separator is not None and (not re.fullmatch(r"[\t -!#-~]", separator)):
        raise UsageError("--separator takes one ASCII character, or the word tab or space.")
    if decimal not in (None, ".", ","):
        raise UsageError("--decimal takes . or ,")
    if dates not in (None, "dmy", "mdy", "ymd"):
        raise UsageError("--dates takes dmy, mdy or ymd.")
    if ambiguous_rows not in (None, "keep", "drop"):
        raise UsageError("--ambiguous-rows takes keep or drop.")
    if features and not _names(features):
        raise UsageError("--features names no column. Write it like --features area,rooms.")
    # A comma between digits is part of a number, and any other separates two marks.
    marks = [part.strip() for one in missing or () for part in re.split(r"(?<!\d),|,(?!\d)", one)]
    lists = (*_names(categorical),), (*marks,)
    options = Options(separator, decimal, header, dates, encoding, sheet, *lists, ambiguous_rows)
    return load_design(file, target, _names(features), options, _names(drop))


def reads_a_table(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command these options in place of its first parameter, which loads a file by them."""
    _, *shared = inspect.signature(_load).parameters.values()
    _, *own = inspect.signature(command).parameters.values()

    @wraps(command)
    def run(**given: Any) -> None:
        command(partial(_load, **{one.name: given.pop(one.name) for one in shared}), **given)

    every = [
        one.replace(kind=one.KEYWORD_ONLY) for one in (own[0], *shared[:3], *own[1:], *shared[3:])
    ]
    run.__annotations__ = {one.name: one.annotation for one in every}
    run.__signature__ = inspect.Signature(every)  # type: ignore[attr-defined]
    return run
