"""Locate a table among records: its header, its end, and the lines in it that are not data."""

import re
from typing import Any, NoReturn

import polars as pl

from normaleq.errors import UsageError
from normaleq.tables import limits, table
from normaleq.tables.records import ESCAPE
from normaleq.tables.table import VALUE, Options, is_value, normalise_name, refuse_cell

Row = dict[str, Any]  # one row of Layout.rows
# Units that start like a number: 1/s, $000, (000s), 10^3 Pa, 2015=100, 1000 t.
_NUMERIC_UNIT = re.compile(
    r"[(\[]?(?:1/\D|[^\w\s.,+-]+ ?000\b|000[s)\]]|10(?:\^|\*\*|[⁻²³⁶⁹])|[\d/-]{4,} ?= ?100"
    r"|10*(?:00|[ ,.]000) ?(?P<name>[^\d\s.,)\]]\D*\d?)$)"
)


def get_mode(values: pl.Series, default: int) -> int:
    return max(values.mode(), default=default)


class Layout:
    """The non-blank records of a file, with its usual `width` and its first row of data."""

    def __init__(self, records: pl.DataFrame, separator: str, options: Options) -> None:
        self.is_aligned, self.separator = separator == " ", separator.replace(" ", "\t")
        self.markers = (*table.MISSING_NUMBER, *map(str.lower, options.missing))
        self.options, default = options, options.fitted_decimal or {",": "."}.get(separator)
        # The separator may contradict the fitted file's decimal mark.
        self.default_decimal = None if (separator, default) in ((";", "."), (",", ",")) else default
        text, escaped = pl.col("text").str, re.escape(self.separator)
        query = records.lazy().with_columns(
            width=text.count_matches(self.separator, literal=True) + 1,
            has_value=text.contains(rf"(?:^|{escaped}){VALUE}"),
            is_comment=text.contains("^ *#") & ~text.starts_with("#N/A"),
            # Horizontal rules and Markdown code fences count as blank.
            is_blank=text.contains(rf"^(?:[\s\u200b{escaped}]*|[-=+|:\s]{{9,}}|```\w*)$"),
        )
        query = query.with_columns(follows_blank=pl.col("is_blank").shift(fill_value=False))
        rows = query.collect(engine="streaming")
        self.rows = rows.filter(~pl.col("is_blank"), pl.col("line") >= (options.header or 0))
        if options.header and options.header not in self.rows["line"]:
            raise UsageError(f"line {options.header} is empty or past the end. Correct --header.")
        if self.rows["is_comment"].all():
            raise UsageError("it is empty.")
        data = self.rows.filter("has_value", ~pl.col("is_comment"))
        self.width = get_mode(data["width"], get_mode(self.rows["width"], 1))
        limits.check_shape(1, self.rows["width"].top_k(1).item())
        # A row of empty cells is also a row to predict, as is an empty line in a single column.
        empty = rows.filter("is_blank", width=self.width).filter(~text.contains("[-=]"))["line"]
        self.empty_lines = empty if self.width > 1 else empty.filter(empty < self.rows["line"][-1])
        # The span is the usual width without the empty columns on either side.
        padded = data.filter(text.starts_with(self.separator) | text.ends_with(self.separator))
        spans = padded["text"].str.strip_chars(self.separator).str.count_matches(escaped) + 1
        self.span = get_mode(spans, 0) if 2 * len(padded) > len(data) else self.width
        self.typical_row = (data if len(data) else self.rows)[len(data) // 2].row(0, named=True)
        starts = (i for i, row in enumerate(self.rows.iter_rows(named=True)) if self._is_data(row))
        self.data_start = next(starts, 0) if len(data) else 0

    def get_cells(self, row: Row) -> list[str]:
        cells = row["text"].split(self.separator)
        return [cell.replace(ESCAPE, self.separator).strip() for cell in cells]

    def get_names(self, row: Row) -> list[str]:
        """Return the cells of `row` as a header. A leading # is a name or a comment sign."""
        cells = self.get_cells(row)
        if cells[0] == "#" and row["width"] == self.width and not self.is_aligned:
            return cells
        text = re.sub(r"^\s*#+\s*(?!\s*of\b)", "", row["text"])
        return self.get_cells({"text": text.replace(",\t", "\t") if self.is_aligned else text})

    def find_values(self, row: Row) -> set[int]:
        return {index for index, cell in enumerate(self.get_cells(row)) if is_value(cell)}

    def find_words(self, row: Row) -> set[int]:
        cells = enumerate(self.get_cells(row))
        return {j for j, cell in cells if cell.lower() not in self.markers and not is_value(cell)}

    def _is_full(self, row: Row) -> bool:
        """Whether `row` fills half of the table's columns, unlike a title."""
        cells = self.get_cells(row)  # an empty first cell may be the heading of row names
        filled_count = sum(map(bool, cells)) + (len(cells) == 2 and not cells[0])
        return 2 * filled_count >= self.span + (self.span == 2)

    def _is_data(self, row: Row) -> bool:
        if row["is_comment"] or self.get_cells(row)[0].endswith(":"):
            return False
        if not (words := self.find_words(row)):
            return sum(map(bool, self.get_cells(row))) >= min(2, self.span)
        numeric = self.find_values(self.typical_row)  # prose has words in most of these columns
        has_numbers = row["has_value"] and 2 * len(words & numeric) <= len(numeric)
        return has_numbers and row["width"] == self.width and self._is_full(row)

    def refuse_header(self, row: Row) -> NoReturn:
        advice = f"Give --header {row['line']} if it is, or --header 0 to number the columns."
        refuse_cell(row["text"], f"line {row['line']}", f"may or may not be the header. {advice}")

    def _has_names(self, row: Row, keys: set[str]) -> bool:
        """Whether `row` has one of `keys` that is a word, all of them, or a run of years."""
        names = [normalise_name(name) for name in self.get_names(row)]
        matches = keys & {*names, *(name.split(" (")[0] for name in names)}
        values = [name for name in names if is_value(name)]
        are_years = all(re.fullmatch(r"(1[89]|2[01])\d\d", value) for value in values)
        is_run = len(values) >= min(2, len(names)) and sorted(set(values)) in (values, values[::-1])
        has_word = any(not key.isdecimal() for key in matches)
        return has_word or len(matches) == len(keys) > 1 or (bool(matches) and are_years and is_run)

    def find_header(self, names: list[str]) -> Row | None:
        """`names` are the columns that the caller needs, by name or by number."""
        if self.options.header is not None:
            return self.rows.row(0, named=True) if self.options.header else None
        keys, leading = set(map(normalise_name, names)), self.rows[: self.data_start + 1].to_dicts()

        def get_rank(row: Row) -> tuple[bool, bool, int]:
            has_width = len(self.get_names(row)) == self.width
            return has_width, not row["is_comment"], len(self.find_words(row))

        full = [row for row in leading if self._is_full(row) and any(get_rank(row)[:2])]
        # The first row with a value may be a title with a date, directly above the header.
        following = self.rows[self.data_start + 1 :][:1].filter(~pl.col("has_value")).to_dicts()
        following *= bool(self.find_words(leading[-1]))
        if named := [row for row in full + following if self._has_names(row, keys)]:
            return max(reversed(named), key=get_rank)
        later = self.rows.with_row_index().filter(~pl.col("has_value"), ~pl.col("is_comment"))
        for row in later.filter(pl.col("index") < len(self.rows) - 1).iter_rows(named=True):
            if self._is_full(row) and self._has_names(row, keys):
                above, below = (self.rows.row(row["index"] + i, named=True) for i in (-1, 1))
                is_inside = self.find_values(above) == self.find_values(below)
                if is_inside and self._is_data(above) and not row["follows_blank"]:
                    self.refuse_header(row)  # the file may have been sorted
                return row
        candidates = [r for r in full if r in leading[-2 if r["is_comment"] else 0 : -1]]
        if not candidates:
            return None
        # Of two equal rows, the second holds units. With spaces, the first may be a sentence.
        header = max(reversed(candidates) if self.is_aligned else candidates, key=get_rank)
        preceding = [r for r in full if r["line"] + 1 == header["line"] and r["text"][0] != "<"]
        is_tied = get_rank(header) in map(
            get_rank, preceding
        )  # a tag such as <1960 Q1> has no name
        has_spaces = self.is_aligned or " " in header["text"].strip("# ")
        if is_tied or (header["is_comment"] and has_spaces):
            self.refuse_header(header)
        return header

    def find_next_table(self, body: pl.DataFrame, header: Row | None) -> int | None:
        """Return the index in `body` of a second table's header: distinct words over values.
        Such a row may also be data, so a title, another width or --header must confirm it."""
        is_text, follows_blank = ~pl.col("has_value"), pl.col("follows_blank")
        is_repeat = pl.col("text").eq_missing(header and header["text"])
        has_title = is_text.shift() & (follows_blank.shift() | (is_text & follows_blank).shift(2))
        is_candidate = (is_repeat | (is_text & (follows_blank | has_title))) & ~is_text.shift(-1)
        for row in body.with_row_index().filter(is_candidate, pl.col("index") > 0).to_dicts():
            above, below = (body.row(row["index"] + step, named=True) for step in (-1, 1))
            cells, numeric = self.get_cells(row), self.find_values(below)
            is_partial = above["width"] != row["width"] or not self._is_full(above)
            is_titled = is_partial and not above["has_value"]
            numeric -= set() if cells[0] else {0}  # row names have no heading
            names = {cells[index] for index in numeric & self.find_words(row)}
            is_header = len(names) == len(numeric) >= (1 if is_titled else 2)
            is_header = is_header and self._is_text_row(body, row["index"], numeric)
            if is_header or (header and row["text"] == header["text"]):
                is_resized = row["width"] == below["width"] != body["width"][0]
                if is_titled or is_resized or self.options.header:
                    return row["index"]
                advice = "Give --header with one table's line, or delete this line to pool them."
                refuse_cell(row["text"], f"line {row['line']}", f"may start a table. {advice}")
        return None

    def _is_note(self, row: Row, numeric: set[int]) -> bool:
        filled, words = [j for j, c in enumerate(self.get_cells(row)) if c], self.find_words(row)
        is_detached = row["width"] != self.width or ":" in self.get_cells(row)[0]
        if self.span == 1 or not words.intersection(filled[:1]):
            return False
        if len(filled) == 1:
            return is_detached or row["follows_blank"] or not self.options.fitted_target
        is_detached |= row["follows_blank"] and not row["has_value"]
        return is_detached and bool(words & numeric)

    def _is_text_row(self, body: pl.DataFrame, index: int, numeric: set[int]) -> bool:
        """Whether a row has words or units over numbers, no number, and no label of another row."""
        cells = self.get_cells(row := body.row(index, named=True))
        filled = [cell for cell in cells if cell]
        if filled[1:] and filled == [f"({j + 1})" for j in range(len(filled))]:  # column numbers
            return True
        units = {j: _NUMERIC_UNIT.match(cells[j]) for j in self.find_values(row)}
        words = self.find_words(row) | set(units)
        if not all(units.values()) or self.span == 1 or not numeric & words:
            return False
        edge = f"(?:^|$|{re.escape(self.separator)})"
        data = body["text"].filter(body["has_value"] & (body["line"] != row["line"]))
        labels = [edge + pl.escape_regex(cells[j]) for j in words - numeric]
        # 1000 t is a quantity if another row has a number in t.
        labels += [r"\d ?" + pl.escape_regex(m["name"]) for m in units.values() if m and m["name"]]
        return not any(data.str.contains(label + edge).any() for label in labels)

    def trim_body(self, body: pl.DataFrame, numeric: set[int]) -> pl.DataFrame:
        """Drop the first rows of units, the closing notes, and rows that are commented out."""
        start, end = 0, len(body)
        while end > 1 and self._is_note(body.row(end - 1, named=True), numeric):
            end -= 1
        while start < min(3, end) and self._is_text_row(body, start, numeric):
            start += 1
        return body[start:end].filter(~pl.col("is_comment") | (0 not in numeric))
