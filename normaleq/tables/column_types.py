"""Infer the type of a column from all of its cells, and parse it as numbers, days or labels."""

import re
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from normaleq.errors import UsageError
from normaleq.inputs import is_sparse
from normaleq.tables import dates
from normaleq.tables import table as syntax
from normaleq.tables.table import CURRENCIES, Options, Table, mask_markers, parse_numbers

_QUANTITY = r"^([^\pL°]*[\d.]) ?([\pL°][\pL°/. ]{0,11}[23²³]?)$"
_LABEL_SUFFIX = rf"\d(?:s|[A-Z]|(?i:st|nd|rd|th| ?q[1-4]| ?{dates.MONTH}))$"  # 80s, 12B, 4th, 3 Jan
_SCALE_UNITS = ("%", "k", "m", "mn", "bn", "thousand", "million", "billion")
_FULL_WIDTH = {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
MAX_LEVEL_COUNT = 100  # a text column with more levels is a feature only on request


@dataclass
class Column:
    kind: str  # "number", "date", "duration", "text" or "vector"; "" if unknown
    values: Any = None  # floats, NaN or null where missing; for text, indices into `labels`
    labels: list[str] = field(default_factory=list)
    style: str | None = None  # a date order, a time format, or "exact" for case-sensitive labels
    unit: str | None = None  # for dates, the kind of time zone


def mask_numeric_markers(values: Any, markers: tuple[str, ...]) -> Any:
    """Return `values` with NaN in place of the numeric `markers`, also as rounded to float32."""
    numbers = pl.Series(markers, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls()
    if numbers.is_empty():
        return values
    if is_sparse(values):
        data = mask_numeric_markers(values.data, markers)
        return type(values)((data, values.indices, values.indptr), values.shape)
    return np.where(np.isin(values, [*numbers, *numbers.cast(pl.Float32)]), np.nan, values)


def build_vector_column(values: Any, options: Options) -> Column:
    values = values if values.dtype in (np.float32, np.float64) else values.astype(float)
    return Column("vector", mask_numeric_markers(values, options.missing))


def _has_few_labels(text: pl.Series) -> bool:
    return text.n_unique() <= min(20, text.count() / 2)


def _is_uniform(matches: pl.Series, text: pl.Series) -> bool:
    """Whether every cell matches or, if the cells are too varied to be labels, nearly all do."""
    return bool(matches.sum() >= text.count() * (1 if _has_few_labels(text) else 0.9))


def _is_majority(pattern: str, text: pl.Series) -> bool:
    """Whether half of the cells match, or half of the distinct cells."""
    matches = text.filter(text.str.contains(pattern))
    return 2 * len(matches) >= text.count() or 2 * matches.n_unique() >= max(12, text.n_unique())


class ColumnParser:
    """Parse one column. For a --predict file, `fitted` is the same column of the fitted file."""

    def __init__(self, table: Table, index: int, options: Options, fitted: Column | None = None):
        self.table, self.options, self.fitted = table, options, fitted or Column("")
        self.name, self.refuse = table.names[index], partial(table.refuse_cells, index)
        if table.matrix is None:
            self.cells = table.columns[index]
        else:
            column = table.matrix[:, [index]].astype(float)
            self.cells = pl.Series((column.toarray() if is_sparse(column) else column)[:, 0])

    def parse_column(self, is_categorical: bool = False) -> Column:
        cells, kind = self.cells, "text" if is_categorical else self.fitted.kind
        if cells.dtype.is_nested() or cells.dtype == pl.Binary:
            return self._parse_vectors(cells)
        if cells.dtype in (pl.Date, pl.Datetime) and kind in ("", "date"):
            zone = {None: "naive", "UTC": "utc"}.get(getattr(cells.dtype, "time_zone", None))
            days = pl.Series(cells.dt.epoch("us").to_numpy() / 864e8, nan_to_null=True)
            if prefixes := [m.replace("T", " ") for m in self.options.missing if len(m) >= 10]:
                days = days.set(cells.cast(pl.String).str.contains_any(prefixes), None)
            return self._build_date_column(days, None, zone or "offset")
        if cells.dtype in (pl.Time, pl.Duration):
            self.refuse(cells.is_not_null() & (kind == "number"), "is a time, not a number.")
            return Column("duration", cells.cast(pl.Duration("us")).to_physical() / 864e8)
        if cells.dtype.is_numeric() or (cells.dtype == pl.Boolean and kind == "number"):
            if kind in ("", "number"):
                return self._build_number_column(cells.cast(pl.Float64))
            if not cells.dtype.is_integer():
                cells = cells.cast(pl.Float64).fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        text = cells.cast(pl.String).str.strip_chars(" \t\r\n\0\u00a0\u202f\u200b\ufeff")
        if markers := tuple(marker.lower() for marker in self.options.missing):
            numbers = text.cast(pl.Float64, strict=False).fill_nan(None).fill_null(np.inf)
            is_marker = np.isnan(np.asarray(mask_numeric_markers(numbers, markers)))
            text = mask_markers(text, markers).set(pl.Series(is_marker), None)
        if kind in ("", "number") and (column := self._parse_plain_numbers(text)):
            return column
        text = text.str.normalize("NFC").str.replace_many(_FULL_WIDTH).str.replace_all(r"\s+", " ")
        present = mask_markers(text, syntax.MISSING_NUMBER)
        if not kind and not present.str.contains(r"\d").any():
            kind = "text"
        elif not kind and _is_majority(dates.DATE, present):
            kind = "date"
        elif not kind and _is_uniform(present.str.contains(dates.CLOCK), present):
            kind = "duration"
        if kind == "date":
            orders = self.options.dates, self.fitted.style
            return self._build_date_column(*dates.parse_dates(present, *orders, self.refuse))
        if kind == "duration":
            days, style = dates.parse_durations(present, self.fitted.style, self.refuse)
            return Column("duration", days, style=style)
        column = None if kind == "text" else self._parse_quantities(present, kind == "number")
        return column or self._parse_labels(text, is_categorical or self.fitted.style == "exact")

    def _parse_vectors(self, cells: pl.Series) -> Column:
        inner = getattr(cells.dtype, "inner", pl.Null)
        if not ((inner.is_numeric() or inner == pl.Boolean) and cells.count()):
            raise UsageError(f"column {self.name!r} has an unsupported type. Name it in --drop.")
        if cells.dtype == pl.List:
            size = max(cells.list.len().drop_nulls().mode())
            self.refuse(cells.list.len() != size, f"does not have {size} numbers like the rest.")
            cells = cells.list.to_array(size)
        return build_vector_column(cells.to_numpy(), self.options)

    def _build_date_column(self, days: pl.Series, order: str | None, zone: str) -> Column:
        if {zone, self.fitted.unit} == {"naive", "offset"}:
            self.refuse(days.is_not_null(), "needs a time zone only if the fitted dates have one.")
        return Column("date", days, style=order, unit=zone)

    def _parse_plain_numbers(self, text: pl.Series) -> Column | None:
        """The fast path: a known decimal mark, and no units or thousands separators."""
        mark = self.options.decimal or self.table.decimal
        digits = text.str.replace(",", ".", literal=True) if mark == "," else text
        numbers = digits.cast(pl.Float64, strict=False)
        has_words = mask_markers(text.filter(numbers.is_null()), syntax.MISSING_NUMBER).count()
        if has_words or (mark != "." and text.str.contains(".", literal=True).any()):
            return None
        return self._build_number_column(numbers)

    def _parse_quantities(self, text: pl.Series, is_required: bool) -> Column | None:
        """Parse numbers with a currency, % or a unit. Return None if the cells are labels."""
        units, is_varied = text.str.extract(f"([{CURRENCIES}%])"), not _has_few_labels(text)
        bare = text.str.replace("−", "-").str.replace_all(f" ?[{CURRENCIES}%] ?", "")
        # Accountants write -12.5 as (12.5) or 12.5-, but (1) alone is a footnote or a label.
        signed = bare.str.replace(r"^(?:\(([\d., ]+)\)|([\d.,]+)-)$", "-${1}${2}")
        amount = rf"\d[.,]\d|\d{{3}}|[{CURRENCIES}%]"
        has_negatives = text.filter(signed != bare).str.contains(amount).any()
        bare = signed if has_negatives and (is_required or is_varied) else bare
        amounts, words = bare.str.extract_groups(_QUANTITY).struct.unnest()
        words = words.set(bare.str.contains(_LABEL_SUFFIX).fill_null(False), None)
        lone_units = tuple(words.drop_nulls().unique().str.to_lowercase())  # they count as missing
        singular = words.str.to_lowercase().str.replace(r"(...)s\.?$", "$1")
        words = words.zip_with(words.str.len_chars() <= 2, singular)  # mW is not MW
        has_units = 0 < words.drop_nulls().n_unique() <= (4 if is_varied else 1)
        is_quantity = words.is_not_null() | bare.str.contains(r"^[\d., ]+$")
        if is_required or (has_units and _is_uniform(is_quantity, text)):
            bare = mask_markers(amounts.zip_with(words.is_not_null(), bare), lone_units)
            units = (units.fill_null("") + words).fill_null(units)
        # Superscripts and fractions count as numeric here, so that they are refused below.
        digits = bare.str.replace(r"[⁺⁻]?\p{No}+$", "")
        if is_required or _is_majority("|".join(syntax.NUMBER.values()), digits):
            return self._build_number_column(self._parse_grouped_numbers(bare), units)
        return None

    def _parse_grouped_numbers(self, text: pl.Series) -> pl.Series:
        point, comma = parse_numbers(text, "."), parse_numbers(text, ",")
        required = None if point.count() == comma.count() else ".,"[comma.count() > point.count()]
        mark = self.options.decimal or required or self.table.decimal
        numbers, is_ambiguous = comma if mark == "," else point, point != comma
        is_invalid = numbers.is_null() & text.is_not_null()
        self.refuse(is_invalid, f"is not a number like the rest. {syntax.CELL_ADVICE}")
        if mark:  # one 1,234 among numbers such as 0.57 may have a mistyped decimal mark
            others = numbers.set(is_ambiguous.fill_null(False), None).abs().drop_nulls()
            is_rare = is_ambiguous.sum() <= len(text) / 10
            if self.options.decimal or not (is_rare and (others % 1 > 0).any()):
                return numbers
            is_ambiguous &= numbers.abs() / 50 > others.max()
        self.refuse(is_ambiguous, "could be a decimal or thousands. Give --decimal . or ,")
        return numbers

    def _build_number_column(self, numbers: pl.Series, units: pl.Series | None = None) -> Column:
        self.refuse(numbers.is_infinite(), "is infinite. Correct it, or name it in --missing.")
        unit = self.fitted.unit
        if units is not None and units.count():
            usual = min(units.drop_nulls().mode())
            # A bare number may be money, but is not known to be a percentage or in kg.
            is_usual = usual in CURRENCIES or 2 * units.count() >= numbers.count()
            unit = usual if is_usual and not self.fitted.kind else unit
            is_bare = units.is_null() & (numbers != 0) & bool(unit and unit not in CURRENCIES)
            reason = f"is not in {unit} like the rest" if unit else "has a unit, unlike the rest"
            self.refuse((units != (unit or "")) | is_bare, f"{reason}. {syntax.CELL_ADVICE}")
        elif unit and unit.lstrip(CURRENCIES) in _SCALE_UNITS:
            self.refuse(numbers != 0, f"is not in {unit} like the fitted file. Add that unit.")
        markers = tuple(m.replace(self.table.decimal or ".", ".") for m in self.options.missing)
        return Column("number", mask_numeric_markers(numbers, markers), unit=unit)

    def _merge_spellings(self, text: pl.Series, spellings: list[str]) -> dict[str, str]:
        """Map each spelling to the first that differs from it only by ordinary capitalisation."""
        groups: dict[str, list[str]] = {}
        for spelling in dict.fromkeys([*self.fitted.labels, *spellings]):
            groups.setdefault(spelling.lower().rstrip("."), []).append(spelling)
        for key, group in groups.items():
            # In codes such as Aa and AaBb, unlike in words and phrases, the case carries meaning.
            forms = {key, key.upper(), key.title(), key.capitalize()}
            is_word = (key[2:] or key == "no") and {one.rstrip(".") for one in group} <= forms
            is_phrase = " " in key and re.search(r"[^\W\d]{5}", key)
            if group[1:] and (len(groups) == 1 or not (is_word or is_phrase)):
                if len(groups) > MAX_LEVEL_COUNT:
                    return {}  # identifiers
                reason = f"may or may not be the same as {group[0]!r}. Spell them alike, or give"
                self.refuse(text == group[1], f"{reason} --categorical to keep them apart.")
        return {spelling: group[0] for group in groups.values() for spelling in group}

    def _parse_labels(self, text: pl.Series, is_exact: bool) -> Column:
        # The caller decides whether NA is a label, unless the fitted file has decided.
        is_na = text.str.to_lowercase().is_in(("na", "n/a")).fill_null(False)
        is_na &= not self.fitted.kind or "NA" in self.fitted.labels
        is_word = text.is_in(("Na", "Nan", "Null")).fill_null(False) & is_exact
        text = text.zip_with(is_word, mask_markers(text, syntax.MISSING).set(is_na, "NA"))
        floats = {f"{label}.0" for label in self.fitted.labels} - set(self.fitted.labels)
        text = text.replace({label: label.removesuffix(".0") for label in floats})
        counts = text.drop_nulls().alias("label").value_counts(name="count")
        spellings = counts.sort("count", "label", descending=[True, False])["label"].to_list()
        if not is_exact:
            text = text.replace(self._merge_spellings(text, spellings))
        labels = text.drop_nulls().unique().sort().to_list()
        codes = text.cast(pl.Enum(labels)).to_physical().cast(pl.Float64)
        return Column("text", codes.to_numpy(), labels, "exact" if is_exact else None)
