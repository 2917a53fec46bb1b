"""Distinguish observations from totals, statistics and commented-out rows."""

import re
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import polars as pl

from normaleq.inputs import Array, listing
from normaleq.tables.layout import Layout
from normaleq.tables.table import Table, is_value, parse_numbers

_TOTAL = r"(?:grand[ -]|sub-?)?totals?(?: \([^)]*\))?"
_STATISTICS: dict[str, Callable] = {
    rf"{_TOTAL}|sum|all|overall": lambda data: (data.sum(), data.mean()),
    "mean|average|avg": np.mean,
    "median": np.median,
    r"s\.?d|std|st(?:d|andard)?\.? ?dev\w*": lambda data: (data.std(), data.std(ddof=1)),
    r"s\.?e\.?m?|st(?:d|andard)?\.? ?err\w*": lambda data: data.std(ddof=1) / len(data) ** 0.5,
    "var|variance": lambda data: data.var(ddof=1),
    "min|minimum": np.min,
    "max|maximum": np.max,
    "n|count": len,
}
_LABEL = rf"(?i)^\s*({'|'.join(_STATISTICS)}|.+ total|total .+?)[\s:.*]*$"
_EXPLICIT_LABEL = rf"{_TOTAL}|sum|mean|average|median|st.*dev\w*"  # unlike SD or Max


def _iterate_values(table: Table, indices: Iterable[int]) -> Iterator[Array]:
    for column in (table.columns[index] for index in indices):
        if column.dtype == pl.String:
            digits = column.str.replace("[(−]", "-").str.replace_all(r"[\s\p{Sc}]|\D+$", "")
            column = parse_numbers(digits, table.decimal or ".")
        yield np.where(np.isfinite(values := column.to_numpy()), values, np.nan)


def find_sum_rows(table: Table, numeric: Iterable[int]) -> Array:
    """Return a mask of the rows in which each of several numbers is the sum of the other rows."""
    is_sum = np.full(len(table.line_numbers), len(table.line_numbers) > 4)
    match_count, is_significant = 0, False  # small signed integers often add up by chance
    for values in _iterate_values(table, numeric):
        if len(data := values[~np.isnan(values)]) > 4 and np.ptp(data):
            is_match = np.isclose(2 * values, data.sum(), 5e-4, 0)
            if not (is_sum := is_sum & (is_match | np.isnan(values))).any():
                break
            match_count += is_match & (values != 0)
            is_significant |= (abs(values) > np.sort(abs(data))[-2]) | (values % 1 > 0)
    return is_sum & is_significant & (match_count > 1)


def _score_match(label: str, is_row: Array, is_data: Array, columns: list[Array]) -> int:
    """Return 2 if the rows hold the statistic `label` of the data, 1 if maybe by chance, or 0."""
    compute = next((f for key, f in _STATISTICS.items() if re.fullmatch(key, label)), np.sum)
    row_count, matches, has_sum, digits = is_row.sum(), [], False, ""
    for values in columns:
        value, data = values[is_row].sum(), values[is_data & ~np.isnan(values)]
        if len(data) < 2 * row_count or np.isnan(value) or not np.ptp(data):
            continue
        # Subtotals and a grand total under one label add up to twice the sum.
        expected = compute(data) if row_count == 1 else (data.sum(), 2 * data.sum())
        matches.append(np.isclose(value, [np.round(expected, n) for n in range(9)], 1e-3, 0).any())
        digits += f"{value:g}".replace(".", "").strip("-0") * int(matches[-1])
        has_sum |= bool(np.isclose(value, data.sum(), 1e-2, 0) and abs(value) > abs(data).max())
    if 2 * sum(matches) > len(matches):  # an observation may tie with the minimum or maximum
        return 2 if has_sum or (len(digits) > 3 and compute not in (np.min, np.max)) else 1
    return 2 if has_sum and row_count == 1 and re.search("total|sum|all", label) else 0


def _iterate_labels(table: Table) -> Iterator[tuple[int, str, Array]]:
    """Yield a column index, a summary label and its row mask. A repeated `Mean` is a category."""
    for index, column in enumerate(table.columns):
        if column.dtype == pl.String and column.str.contains(_LABEL).any():
            labels = column.str.extract(_LABEL).str.replace("(?i)^grand ", "grand-")
            labels = labels.str.replace("(?i).+ total|total [^(].*", "group total")
            for label, count in labels.drop_nulls().value_counts().iter_rows():
                if count == 1 or "total" in label.lower():
                    yield index, label.lower(), labels.eq_missing(label).to_numpy()


def _is_observation(table: Table, index: int, row: int, columns: list[Array]) -> bool:
    """Whether a row is too small to be a sum, and shares one of several categories with others."""
    others = (c for j, c in enumerate(table.columns) if j != index and c.dtype == pl.String)
    counts = (c.eq_missing(c[row]).sum() for c in others if c[row] and not is_value(c[row]))
    is_member = any(2 < count < len(table.line_numbers) / 2 for count in counts)
    return is_member and not any(values[row] >= np.nanmax(values, initial=0) for values in columns)


def find_non_data_rows(table: Table, layout: Layout, body: pl.DataFrame, numeric: set) -> Array:
    """Return a mask of the rows whose label and values both show a summary. A row with only one
    of the two, or one that may be commented out, is subject to --ambiguous-rows."""
    options, groups = layout.options, list(_iterate_labels(table))
    is_dropped, is_ambiguous = np.zeros((2, len(body)), bool)
    is_labelled = np.any([is_row for _, _, is_row in groups], axis=0)
    columns = list(_iterate_values(table, numeric)) if groups else []
    for index, label, is_row in groups:
        # The other labelled rows may be observations, such as the state SD, so score both readings.
        score = max(_score_match(label, is_row, ~mask, columns) for mask in (is_labelled, is_row))
        is_single, is_explicit = is_row.sum() == 1, bool(re.fullmatch(_EXPLICIT_LABEL, label))
        is_category = options.is_categorical(table.names[index], index)
        is_verified = score > 1 and (is_single or not is_category)
        if is_verified or (is_explicit and index in numeric) or label in layout.markers:
            is_dropped |= is_row & (not options.fitted_target or "total" in label)
        elif (
            is_single and not score and _is_observation(table, index, int(is_row.argmax()), columns)
        ):
            continue  # such as the company Total
        elif not is_category and (score or is_single or index == 0):
            has_mean = any(j == index and name in ("mean", "average") for j, name, _ in groups)
            is_ambiguous |= is_row & bool(score or is_explicit or has_mean)
    if options.fitted_target:
        return is_dropped
    is_ambiguous |= body["is_comment"].to_numpy() & (body["is_comment"].sum() < 0.9 * len(body))
    is_ambiguous |= find_sum_rows(table, numeric) & ~is_labelled
    if (is_ambiguous := is_ambiguous & ~is_dropped).any() and not options.ambiguous_rows:
        rows = f"{table.row_noun}(s) {listing(table.line_numbers[is_ambiguous].tolist(), str)}"
        reason = f"may be a summary or a comment. Give --ambiguous-rows keep or drop for {rows}."
        index = next((j for j, _, is_row in groups if is_row[is_ambiguous.argmax()]), 0)
        table.refuse_cells(index, pl.Series(is_ambiguous), reason)
    return is_dropped | (is_ambiguous & (options.ambiguous_rows == "drop"))
