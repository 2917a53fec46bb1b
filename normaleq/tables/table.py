"""The options of a read, its result, and the syntax of a cell."""

import re
import unicodedata
from dataclasses import dataclass, field
from typing import Any, NoReturn

import polars as pl

from normaleq.errors import UsageError
from normaleq.inputs import Array

MISSING = ("", "na", "n/a", "nan", "null", "?", "#n/a", "<na>")
# In a text column, the additional markers are labels.
MISSING_NUMBER = (*MISSING, "none", "–", "—", *(c * n for c in "-.*" for n in range(1, 9)))
CURRENCIES = "$€£¥₹"
CELL_ADVICE = "Name it in --missing, or the column in --categorical or --drop."
# A value is a cell that starts like a number, a date or a time. Any other present cell is a word.
VALUE = rf"[ \u00a0{CURRENCIES}%+−(.,-]*\d"
# By decimal mark. The other mark, a space or an apostrophe may separate thousands.
NUMBER = {
    mark: rf"^[+-]?(?:(?:[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}}|\d+)"
    rf"(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?$"
    for mark, group in ((".", "[, '’]"), (",", "[. '’]"))
}


@dataclass(frozen=True)
class Options:
    separator: str | None = None
    decimal: str | None = None
    header: int | None = None  # line number; 0 for no header
    dates: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    categorical: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    ambiguous_rows: str | None = None  # "keep" or "drop"
    fitted_target: str | None = None  # this and the next field are set for --predict
    fitted_decimal: str | None = None

    def is_categorical(self, name: str, index: int) -> bool:
        keys = {normalise_name(name), str(index + 1)}
        return not keys.isdisjoint(map(normalise_name, self.categorical))


@dataclass
class Table:
    names: list[str]
    columns: list[pl.Series]
    line_numbers: Array
    has_header: bool = True
    row_noun: str = "row"
    decimal: str | None = None  # the mark for a column whose own cells fit both
    notes: list[str] = field(default_factory=list)
    short_lines: list[int] = field(default_factory=list)  # rows with too few cells, set to null
    row_lines: Any = ()  # the lines that get a --predict output row, even if they hold no data
    index_names: list[str] = field(default_factory=list)  # declared by pandas metadata
    categorical_names: list[str] = field(default_factory=list)  # likewise
    generated_names: list[str] = field(default_factory=list)  # of columns under an empty name
    matrix: Any = None  # replaces `columns` if the file is one dense or sparse array

    def refuse_cells(self, column: int, mask: pl.Series, reason: str) -> None:
        """Raise UsageError for the first cell of `column` at which `mask` is true, if any."""
        for row in mask.arg_true().head(1):
            cell = self.columns[column][row] if self.matrix is None else self.matrix[row, column]
            location = f"{self.row_noun} {self.line_numbers[row]}, column {self.names[column]!r}"
            refuse_cell(cell.to_list() if isinstance(cell, pl.Series) else cell, location, reason)

    def drop_unnamed_columns(self) -> None:
        """Drop the unnamed columns that are empty or hold row names, and number the others."""
        kept = []
        for index, (name, cells) in enumerate(zip(self.names, self.columns, strict=True)):
            if name in ("", "Unnamed: 0", "...1") and not cells.dtype.is_nested():
                text = cells.cast(pl.String).str.strip_chars().replace("", None)
                has_fractions = (text.cast(pl.Float64, strict=False) % 1 > 0).any()
                if not text.count():
                    continue
                if self.has_header and (name or index == 0) and not has_fractions:
                    self.notes.append("The unnamed column holds row names, and is not a feature.")
                    continue
            kept.append(index)
        self.generated_names = [str(j + 1) for j in kept if self.has_header and not self.names[j]]
        self.names = [self.names[index] or str(index + 1) for index in kept]
        self.columns = [self.columns[index] for index in kept]


def refuse_cell(cell: object, location: str, reason: str) -> NoReturn:
    raise UsageError(f"{str(cell)[:60]!r} at {location} {reason}")


def normalise_name(name: str) -> str:
    """Return `name` without differences of case, spacing and Unicode form."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_]+", " ", folded).strip("# ") or name


def is_value(cell: str) -> bool:
    return bool(re.match(VALUE, cell))


def mask_markers(text: pl.Series, markers: tuple[str, ...]) -> pl.Series:
    """Return `text` with null in place of the lower-case `markers`, matched in any case."""
    return text.set(text.str.to_lowercase().is_in(markers).fill_null(False), None)


def parse_numbers(text: pl.Series, mark: str) -> pl.Series:
    """Return `text` as Float64, with null where it is no number under the decimal `mark`."""
    digits = text.str.extract(NUMBER[mark], 0).str.replace_all(f"[{'.,'[mark == '.']} '’]", "")
    return digits.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
