"""Encode a table as X and y, and encode a --predict file in the same way."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from normaleq.errors import UsageError
from normaleq.inputs import Array, is_sparse, listing
from normaleq.tables import limits, selection
from normaleq.tables.column_types import Column, ColumnParser
from normaleq.tables.files import read_file
from normaleq.tables.selection import Feature
from normaleq.tables.table import Options, Table, normalise_name


def _build_matrix(features: list[Feature], columns: list[Column], is_complete: Array) -> Any:
    row_count, width = int(is_complete.sum()), sum(len(feature.terms) for feature in features)
    rows = slice(None) if is_complete.all() else is_complete
    if len(columns) == 1 and columns[0].kind == "vector":  # it keeps its dtype and storage
        return columns[0].values if is_complete.all() else columns[0].values[rows]
    limits.check_size(8 * row_count * width)
    X, start = np.zeros((row_count, width), order="F"), 0
    for feature, column in zip(features, columns, strict=True):
        values: Any = column.values if column.kind == "vector" else np.asarray(column.values)
        values = values[rows]
        if column.kind == "text":
            levels = feature.get_level_indices(column)[values.astype(int)]
            X[np.flatnonzero(levels > 0), start + levels[levels > 0] - 1] = 1
        else:
            block = values.toarray() if is_sparse(values) else values
            X[:, start : start + len(feature.terms)] = block.reshape(row_count, len(feature.terms))
        column.values = np.empty(0)  # release its memory
        start += len(feature.terms)
    return X


@dataclass
class Design:
    X: Any
    y: Array
    target: Feature
    features: list[Feature]
    dropped_row_count: int
    options: Options
    table: Table  # without its cells
    notes: list[str]

    @property
    def names(self) -> list[str]:
        """The name of each column of X. A number in brackets makes a repeated name unique."""
        names = {"(intercept)": None}
        for term in (term for feature in self.features for term in feature.terms):
            name, number = term, 1
            while name in names:
                name = f"{term} ({(number := number + 1)})"
            names[name] = None
        return list(names)[1:]

    def encode_file(self, path: Path) -> tuple[Array, Array, Array]:
        """Return X for the complete rows of `path`, their mask, and every line number."""
        options = replace(
            self.options,
            header=None if self.table.has_header else self.options.header,
            fitted_target=self.target.name,
            fitted_decimal=self.table.decimal,
            categorical=tuple(f.name for f in self.features if f.column.kind == "text"),
        )
        with selection.prefix_errors(path):
            names = [feature.name for feature in self.features] * self.table.has_header
            table = read_file(path, names, options)
            features = self.features
            if table.matrix is not None and names and len(table.names) == len(self.names):
                features = [Feature("X", None, Column("vector"), self.names)]
                columns = [selection.parse_matrix(table, np.arange(len(self.names)), options)]
            else:
                columns = [self._parse_feature(feature, table, options) for feature in features]
            is_complete = selection.find_complete_rows(columns)
            self.notes.extend(f"{path.name}: {note}" for note in table.notes)
            X = _build_matrix(features, columns, is_complete)
        lines = np.union1d(table.line_numbers, table.row_lines).astype(int)
        return X, np.isin(lines, table.line_numbers[is_complete]), lines

    def _parse_feature(self, feature: Feature, table: Table, options: Options) -> Column:
        if not isinstance(index := self._find_feature(feature, table), int):
            return selection.parse_matrix(table, index, options)
        column = ColumnParser(table, index, options, feature.column).parse_column()
        if column.values.shape[1:] != (len(feature.levels),) * (feature.column.kind == "vector"):
            raise UsageError(f"column {feature.name!r} has another length than was fitted.")
        if len(unseen := np.flatnonzero(feature.get_level_indices(column) < 0)):
            reason = (
                f"is not among the fitted categories ({listing(feature.levels)}). See --missing."
            )
            table.refuse_cells(index, pl.Series(np.isin(column.values, unseen)), reason)
        return column

    def _find_feature(self, feature: Feature, table: Table) -> Any:
        names, name = self.table.names, feature.name
        if self.table.has_header and table.has_header and table.names != names:
            index = selection.find_column(table, name, allow_number=False)
            namesakes = [other for other in names if normalise_name(other) == normalise_name(name)]
            if len(namesakes) > 1 and (table.names[index] != name or names.count(name) > 1):
                raise UsageError(f"it needs each of {listing(namesakes)}, spelled exactly so.")
            return index
        if len(table.names) not in (len(names), len(names) - 1):
            raise UsageError(f"it needs the {len(names)} fitted columns, or all but the target.")
        return feature.index - (len(table.names) < len(names)) * (feature.index > self.target.index)


def load_design(
    path: Path, target_name: str, names: Sequence[str], options: Options, drop: Sequence[str] = ()
) -> Design:
    """Read a file for fitting. Without feature `names`, every usable column is a feature."""
    with selection.prefix_errors(path):
        table = read_file(path, [target_name], options)
        if not len(table.line_numbers):
            raise UsageError("it has no rows of data.")
        target = selection.select_target(table, target_name, options)
        features = selection.select_features(table, target, names, drop, options)
        table.columns, table.matrix, notes, used = [], None, table.notes, [target, *features]
        notes += selection.resolve_na_labels(used)
        is_complete = selection.find_complete_rows([feature.column for feature in used])
        if not is_complete.any():
            raise UsageError(f"every row has a missing value. {selection.describe_missing(used)}")
        for feature in features:
            if (column := feature.column).kind == "text":
                codes = np.unique(column.values[is_complete]).astype(int)
                feature.levels = [column.labels[code] for code in codes]
        if not any(feature.terms for feature in features):
            raise UsageError(" ".join(["it has no column to use as a feature.", *notes]))
        notes += filter(None, (feature.describe_encoding() for feature in used))
        if dropped := int((~is_complete).sum()):
            causes = selection.describe_missing(used)
            notes.append(f"{dropped:,} of {len(is_complete):,} rows are left out. {causes}")
        X = _build_matrix(features, [feature.column for feature in features], is_complete)
    y = np.asarray(target.column.values)[is_complete]
    for feature in used:  # encode_file needs only the format of each column
        feature.column = replace(feature.column, values=None, labels=feature.levels)
    return Design(X, y, target, features, dropped, options, table, notes)
