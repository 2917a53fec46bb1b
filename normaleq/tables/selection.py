"""Select the target, the features and the complete rows of a table."""

import difflib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from normaleq.errors import UsageError
from normaleq.inputs import Array, listing
from normaleq.tables.column_types import MAX_LEVEL_COUNT, Column, ColumnParser, build_vector_column
from normaleq.tables.files import read_file
from normaleq.tables.table import Options, Table, normalise_name

LARGE_ROW_FRACTION = 0.1


@contextmanager
def prefix_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{path.name}: {error}") from None


def find_column(table: Table, name: str, allow_number: bool = True) -> int:
    """Return the index of a column given by name, in any letter case, or by number from 1."""
    for normalise in str.strip, normalise_name:
        key = normalise(name)
        indices = [j for j, other in enumerate(table.names) if normalise(other) == key]
        if len(indices) > 1:
            numbers = " and ".join(str(j + 1) for j in indices)
            raise UsageError(f"columns {numbers} are both called {name!r}. Choose one by number.")
        if indices:
            return indices[0]
    if allow_number and name.strip().isdecimal() and 0 < int(name) <= len(table.names):
        return int(name) - 1
    names = {normalise_name(other): other for other in table.names}
    similar = difflib.get_close_matches(normalise_name(name), names, n=1, cutoff=0.5)
    hint = f"Did you mean {names[similar[0]]!r}? " if similar else ""
    hint += f"The columns are {listing(table.names, most=20)}."
    hint += "" if "".join(table.names).isascii() else " If they look garbled, give --encoding."
    if not table.has_header:
        hint = f"No header was found. Give --header, or a number from 1 to {len(table.names)}."
    raise UsageError(" ".join([f"there is no column {name!r}.", hint, *table.notes]))


@dataclass
class Feature:
    """One column of the file, and the columns of X that encode it."""

    name: str
    index: Any  # an array of indices for the columns of a matrix
    column: Column
    levels: list[str]  # the terms of a vector, or the labels that occur in the fitted rows

    @property
    def terms(self) -> list[str]:
        if self.column.kind == "text":
            return [f"{self.name}[{level}]" for level in self.levels[1:]]
        return self.levels if self.column.kind == "vector" else [self.name]

    def get_level_indices(self, column: Column) -> Array:
        """Return the index in `levels` of each label of `column`, or -1."""
        indices = {level: index for index, level in enumerate(self.levels)}
        return np.array([indices.get(label, -1) for label in column.labels], int)

    def describe_encoding(self) -> str | None:
        if self.column.kind == "text":
            count, baseline = len(self.levels), self.levels[0]
            return f"{self.name!r} has {count:,} categories; {baseline!r} is dropped as baseline."
        return {
            "date": f"{self.name!r} holds dates, taken as days since 1970-01-01.",
            "duration": f"{self.name!r} holds times, taken as days.",
            "number": self.column.unit
            and f"In {self.name!r}, the unit {self.column.unit} is dropped.",
        }.get(self.column.kind)


def parse_matrix(table: Table, indices: Array, options: Options) -> Column:
    """Return the numeric columns at `indices` as one vector column."""
    if table.matrix is None:
        parsers = (ColumnParser(table, int(j), options, Column("number")) for j in indices)
        values = np.column_stack([parser.parse_column().values for parser in parsers])
        return build_vector_column(values, options)
    key = slice(indices[0], indices[-1] + 1) if (np.diff(indices) == 1).all() else indices
    return build_vector_column(table.matrix[:, key], options)


def _find_missing(column: Column) -> Array:
    is_series = isinstance(values := column.values, pl.Series)
    if is_series and not values.has_nulls() and np.isfinite(values.sum()):
        return np.zeros(len(values), bool)
    return np.asarray(np.isnan(values.sum(axis=1) if values.shape[1:] else np.asarray(values)))


def find_complete_rows(columns: list[Column]) -> Array:
    return ~reduce(np.logical_or, map(_find_missing, columns))


def resolve_na_labels(features: list[Feature]) -> list[str]:
    """Treat NA in text columns as missing, unless it is frequent. Return a note if it is."""
    columns = {f.name: f.column for f in features if "NA" in f.column.labels}
    if not columns:
        return []
    masks = [column.values == column.labels.index("NA") for column in columns.values()]
    is_complete = find_complete_rows([feature.column for feature in features])
    lost_count = (np.any(masks, axis=0) & is_complete).sum()
    if lost_count > max(2, LARGE_ROW_FRACTION * is_complete.sum()):
        return [f"NA is a category in {listing([*columns])}. Give --missing NA if it marks a gap."]
    for column, is_na in zip(columns.values(), masks, strict=True):
        column.values = np.where(is_na, np.nan, column.values)
    return []


def describe_missing(features: list[Feature]) -> str:
    counts = sorted(((int(_find_missing(f.column).sum()), f.name) for f in features), reverse=True)
    names = listing([f"{name!r} ({count:,})" for count, name in counts if count], str, 6)
    return f"Values are missing in {names}. Fill them, or leave such features out with --drop."


def _get_exclusion_reason(table: Table, index: int, column: Column) -> str | None:
    """Return why a column that the user did not name is no feature."""
    is_present = ~_find_missing(column)
    count, level_count = int(is_present.sum()), len(column.labels)
    if not count:
        return "it is empty."
    if level_count > max(2, min(count / 2, MAX_LEVEL_COUNT)):
        return f"it has {level_count:,} labels in {count:,} rows, like ids. See --categorical."
    if column.kind == "vector" or not (level_count or table.names[index] in table.generated_names):
        return None
    # An empty cell of a remark column does not mean that the row is incomplete.
    is_empty = table.columns[index].cast(pl.String).str.strip_chars().fill_null("") == ""
    empty_count = int(is_empty.sum()) - len(table.short_lines)
    if empty_count and level_count == 1:
        return f"its only label is {column.labels[0]!r}."
    if empty_count > count:
        advice = f"Name it in --drop, or in --features to fit its {count:,} rows alone."
        table.refuse_cells(index, pl.Series(is_present), f"is in a mostly empty column. {advice}")
    return None


def select_target(table: Table, target: str, options: Options) -> Feature:
    """`target` is a column, or the path of a .npy file."""
    if target.lower().endswith(".npy") and target not in table.names:
        with prefix_errors(path := Path(target)):
            own, row_count = read_file(path, [], options), len(table.line_numbers)
            if (len(own.line_numbers), len(own.names)) != (row_count, 1):
                raise UsageError(f"it must hold one number for each of the {row_count:,} rows.")
            column = ColumnParser(own, 0, options).parse_column()
            return Feature(path.name, len(table.names), column, [])
    index = find_column(table, target)
    name, column = table.names[index], ColumnParser(table, index, options).parse_column()
    if column.kind in ("text", "vector"):
        raise UsageError(f"the target {name!r} holds {column.kind} values, not numbers.")
    return Feature(name, index, column, [])


def select_features(
    table: Table, target: Feature, names: Sequence[str], drop: Sequence[str], options: Options
) -> list[Feature]:
    categorical = {find_column(table, name) for name in options.categorical}
    dropped = {find_column(table, name) for name in drop}
    requested = list(dict.fromkeys(find_column(table, name) for name in names))
    if target.index in {*requested, *dropped}:
        raise UsageError(f"the target {target.name!r} cannot also be a feature, or be dropped.")
    if (names or drop) and len(table.short_lines) > LARGE_ROW_FRACTION * len(table.line_numbers):
        advice = "Write a separator for each empty cell, or omit --features and --drop."
        raise UsageError(f"line(s) {listing(table.short_lines)} lack an unknown cell. {advice}")
    indices = [j for j in requested or range(len(table.names)) if j not in {target.index, *dropped}]
    features = []
    if table.matrix is not None and (block := [j for j in indices if j not in categorical]):
        column = parse_matrix(table, np.array(block), options)
        features.append(Feature("X", np.array(block), column, [table.names[j] for j in block]))
        indices = [j for j in indices if j in categorical]
    for index in indices:
        name, is_implicit = table.names[index], not requested and index not in categorical
        if is_implicit and name in table.index_names:
            table.notes.append(f"{name!r} is the frame's index, and is left out. See --features.")
            continue
        is_categorical = index in categorical or name in table.categorical_names
        column = ColumnParser(table, index, options).parse_column(is_categorical)
        if is_implicit and (reason := _get_exclusion_reason(table, index, column)):
            table.notes.append(f"{name!r} is left out: {reason}")
            continue
        terms = [f"{name}[{j + 1}]" for size in column.values.shape[1:] for j in range(size)]
        features.append(Feature(name, index, column, terms))
    return features
