"""Build a Table from the records of a text file or a sheet."""

import re
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import polars as pl

from normaleq.errors import UsageError
from normaleq.inputs import listing
from normaleq.tables import limits
from normaleq.tables.layout import Layout, Row, get_mode
from normaleq.tables.records import ESCAPE
from normaleq.tables.summary_rows import find_non_data_rows
from normaleq.tables.table import NUMBER, VALUE, Table, is_value, mask_markers, refuse_cell

BATCH_CELL_COUNT = 2**20
_FLOAT = re.compile(r" *-?[\d.]+(e.\d+)?")


def _detect_decimal(columns: list[pl.Series], layout: Layout, marks: set) -> str | None:
    """Return the only decimal mark in `marks` or required by a wholly numeric column. Numbers with
    units may be labels such as 1.6 TDI, so they can contradict a mark but not select one."""
    vetoes: set[str] = set()
    for column in columns:
        if len(marks) < 2 and column.str.contains(rf"[{''.join({*'.,'} - marks)}]\d").any():
            text = mask_markers(column.str.strip_chars(), layout.markers)
            text = text.str.replace_all(r"[\p{Sc}%()−]|^-|-$|\s", "")
            digits = text.str.replace(r"(\d) ?[\pL°][\pL/²³]*$", "$1")
            if len(valid := [m for m in ".," if digits.str.contains(NUMBER[m]).all()]) == 1:
                (marks if digits.equals(text) else vetoes).update(valid)
    marks = (marks or {layout.default_decimal}) | vetoes
    return marks.pop() if len(marks) == 1 else None


def _parse_csv(text: pl.Series, separator: str, is_float: list[bool]) -> list[pl.Series]:
    schema = {str(j): pl.Float64 if flag else pl.String for j, flag in enumerate(is_float)}
    header, size = pl.Series([separator.join(schema)]), max(500, BATCH_CELL_COUNT // len(schema))
    dialect: dict = {"separator": separator, "quote_char": None, "truncate_ragged_lines": True}
    dialect["null_values"] = {j: "NA" for j in schema if schema[j] == pl.Float64} or None

    def parse_batch(start: int) -> pl.DataFrame:
        block = pl.concat([header, text.slice(start, size)]).str.join("\n").cast(pl.Binary)[0]
        return pl.read_csv(block, schema=schema, **dialect)

    with ThreadPoolExecutor(2) as pool:
        frame = pl.concat(pool.map(parse_batch, range(0, max(1, len(text)), size)))
    restored = pl.col(pl.String).str.replace_all(ESCAPE, separator, literal=True)
    return list(frame.with_columns(restored) if text.str.contains(ESCAPE).any() else frame)


def _split_columns(layout: Layout, body: pl.DataFrame, names: list[str], row_noun: str) -> Table:
    limits.check_shape(len(body), len(names))
    text, separator, options, columns = body["text"], layout.separator, layout.options, None
    indices = [j for j, name in enumerate(names) if not options.is_categorical(name, j)]
    ends = [line.split(separator) + [""] * len(names) for line in (*text[:1], *text[-1:])]
    # Parsing plain numbers at once changes only the time needed. Labels such as 007 stay text,
    # and so does a column that may hold 1.250 while the decimal mark is unknown.
    floats = {j for j in indices if ends and all(_FLOAT.fullmatch(cells[j]) for cells in ends)}
    points = {j for j in floats if not re.match(NUMBER[","], ends[0][j].strip())}
    has_comma = text.str.contains((ESCAPE if separator == "," else ",") + r"\d").any()
    mark = options.decimal or (None if has_comma else "." if points else layout.default_decimal)
    if mark != "." and text.str.contains(".", literal=True).any():
        floats = set() if options.decimal else points
    if not options.categorical or (any(names) and not any(map(is_value, options.categorical))):
        with suppress(pl.exceptions.ComputeError):
            columns = _parse_csv(text, separator, [j in floats for j in range(len(names))])
    marks = {"."} if columns and points else set()
    columns = columns or _parse_csv(text, separator, [False] * len(names))
    unparsed = [columns[j] for j in indices if columns[j].dtype == pl.String]
    decimal = options.decimal or _detect_decimal(unparsed, layout, marks)
    return Table(names, columns, body["line"].to_numpy(), any(names), row_noun, decimal)


def _is_numeric(column: pl.Series, layout: Layout, max_word_count: float = np.inf) -> bool:
    """Whether `column` has more values than words, and at most `max_word_count` words."""
    if column.dtype != pl.String:
        return column.count() > 0
    others = column.filter(~column.str.contains("^" + VALUE)).str.strip_chars()
    word_count = mask_markers(others, layout.markers).count()
    return column.count() - len(others) > word_count and word_count <= max_word_count


def _get_names(layout: Layout, header: Row, data: pl.DataFrame) -> list[str]:
    """Return the names in `header`, after an empty name if the rows start with row names."""
    names = [" ".join(unicodedata.normalize("NFC", n).split()) for n in layout.get_names(header)]
    if len(names) != layout.width - 1:  # rows to predict may have no cell for the target
        return names[:-1] if names[layout.width :] == [layout.options.fitted_target] else names
    text, first = data["text"].str, data["text"].str.splitn(layout.separator, 2).struct[0]
    has_trailing_separator = text.contains(re.escape(layout.separator) + " *$").median() == 1
    has_split_timestamp = layout.is_aligned and text.contains(r"[-/.]\d+\t\d\d?:\d\d").any()
    if has_trailing_separator or has_split_timestamp or not first.is_unique().all():
        return names
    # R quotes row names, or writes words or 1..n. pandas indents only the header.
    is_quoted = header.get("has_row_name") is False and data["has_row_name"].all()
    is_indented = header.get("is_indented") and not data["is_indented"].any()
    is_word, numbers = ~first.str.contains("^" + VALUE), first.cast(pl.Int64, strict=False)
    is_index = not layout.is_aligned and numbers.is_between(1, len(data)).sum() == len(data)
    is_index |= header["line"] == 1 and is_word.all()
    is_index |= bool(layout.options.header) and (is_word | numbers.is_not_null()).all()
    is_index &= layout.separator == "\t"
    return ["", *names] if is_quoted or is_indented or is_index else names


def _may_be_header(layout: Layout, row: Row, table: Table) -> bool:
    """Whether the first row of data has a word over numbers, or is like 0,1,2 or 2000,2005,2010."""
    cells, values, words = layout.get_cells(row), layout.find_values(row), layout.find_words(row)
    if cells in (["0", "1"], ["", "0", "1"]):  # data if both recur, or start a sorted series
        x, y = (column.cast(pl.Float64, strict=False).to_numpy() for column in table.columns[-2:])
        is_series = len(x) < 3 or ((np.diff(x) >= 0).all() and abs(y[1] - 1) <= 2 * np.ptp(y[1:]))
        return not (cells[0] and (is_series or (0 in x[1:] and 1 in y[1:])))
    integers = [int(cells[j]) for j in sorted(values) if re.fullmatch(r"\d{1,4}", cells[j])]
    is_even = len(integers) == len(values) > 2 and len(steps := set(np.diff(integers))) == 1
    has_name = any(_is_numeric(c, layout, 1) for j, c in enumerate(table.columns) if j in words)
    return has_name or (is_even and (steps == {1} or min(integers) >= 1800))


def _check_widths(table: Table, layout: Layout, body: pl.DataFrame, numeric: set[int]) -> None:
    """Refuse rows with values beyond the last name, and set short rows to null."""
    count = max((j + 1 for j, name in enumerate(table.names) if name), default=len(table.names))
    is_short, text_start = body["width"] < count, max(numeric, default=-1) + 1
    is_strict = layout.is_aligned or is_short.all()
    if (has_surplus := (body["width"] > count) & (table.row_noun == "line")).any():
        filled = body["text"].str.strip_chars_end(layout.separator + " ")
        has_surplus &= filled.str.count_matches(layout.separator, literal=True) >= count
    for row in body.filter(has_surplus | (is_short & is_strict)).iter_rows(named=True):
        # A word under an empty name is a remark, but a value there may have been shifted.
        cells, values = layout.get_cells(row), layout.find_values(row)
        if len(cells) < count or any(cells[len(table.names) :]) or max(values, default=0) >= count:
            reason = f"has {len(cells)} values for {count} columns. Quote any that contain the"
            advice = "separator, or give --separator, --header 0 or --header LINE."
            advice += " The last also reads unheaded row names." * (layout.separator == "\t")
            refuse_cell(row["text"], f"line {row['line']}", f"{reason} {advice}")
    if is_short.any() and numeric and all(c.count() for c in table.columns[text_start:count]):
        # A row that ends in the last numeric column can lack only the text after it.
        has_value = table.columns[text_start - 1].cast(pl.String).str.contains("^" + VALUE)
        is_short &= (body["width"] != text_start) | ~has_value.fill_null(False)
    if short_lines := body["line"].filter(is_short).to_list():
        table.columns = [column.set(is_short, None) for column in table.columns]
        table.short_lines, lines = short_lines, listing(short_lines, str, 8)
        table.notes.append(f"Line(s) {lines} have fewer than {count} values, and count as missing.")


def read_table(layout: Layout, required_names: list[str], row_noun: str) -> Table:
    header, line, notes = layout.find_header(required_names), pl.col("line"), []
    header_line = header["line"] if header else 0
    start = header_line + 1 if header else layout.rows["line"][layout.data_start]
    is_row = pl.col("has_value") & (pl.col("width") == layout.width)
    body = layout.rows.filter(line >= start, ~pl.col("is_comment") | is_row)
    if body.is_empty():
        raise UsageError("it has no rows of data.")
    if (end := layout.find_next_table(body, header)) is not None:
        notes.append(f"A second table is left out. To read it, give --header {body['line'][end]}.")
    lines, data = body["line"][:end], body[:end].filter("has_value")
    layout.width = get_mode(data["width"], layout.width)
    names = _get_names(layout, header, data) if header else [""] * layout.width
    table, first = _split_columns(layout, data, names, row_noun), body.row(0, named=True)
    numeric = {j for j, column in enumerate(table.columns) if _is_numeric(column, layout)}
    if layout.options.header is header is None and _may_be_header(layout, first, table):
        layout.refuse_header(first)
    if not (body := layout.trim_body(body[:end], numeric))["line"].equals(data["line"]):
        table = _split_columns(layout, body, names, row_noun)
    if numeric and (is_dropped := find_non_data_rows(table, layout, body, numeric)).any():
        table = _split_columns(layout, body := body.filter(~is_dropped), names, row_noun)
    titles = layout.rows.filter(line < (header_line or start), ~pl.col("is_comment"))
    if dropped := [*titles["line"], *np.setdiff1d(lines, table.line_numbers, assume_unique=True)]:
        notes.append(f"Titles, notes or totals on line(s) {listing(dropped, str)} are left out.")
    row_lines = layout.rows["line"].filter(~layout.rows["is_comment"]).append(layout.empty_lines)
    table.notes, table.row_lines = notes, row_lines.filter(row_lines > header_line)
    _check_widths(table, layout, body, numeric)
    table.drop_unnamed_columns()
    return table
