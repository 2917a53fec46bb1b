"""Convert text to records: decoding, separator detection and unquoting.

A record is a `line` number and a `text` without quoting, with ESCAPE for a separator in a cell.
"""

import csv
import math
import re
from codecs import BOM_UTF8
from collections.abc import Iterable
from contextlib import suppress
from typing import IO

import polars as pl
from charset_normalizer import from_bytes

from normaleq.errors import UsageError
from normaleq.tables import limits
from normaleq.tables.table import VALUE, Options, is_value, normalise_name, refuse_cell

BLOCK_LENGTH = 2**25
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]  # UTF-16 and UTF-32 need their BOM
_BYTES_PER_LINE = 200  # of memory, besides the text
ESCAPE = "\x1f"
_QUOTED = r'"(?:[^"]|"")*"'


def join_cells(cells: Iterable[str], separator: str) -> str:
    return separator.join(" ".join(cell.split()).replace(separator, ESCAPE) for cell in cells)


def _read_bytes(file: IO[bytes], file_size: int) -> bytes:
    blocks, byte_count = [], 0  # an uncompressed file is one block, which join does not copy
    while block := file.read(max(BLOCK_LENGTH, file_size)):
        blocks.append(block)
        limits.check_size(byte_count := byte_count + len(block), file_size)
    return b"".join(blocks)


def _convert_to_utf8(data: bytes, encoding: str | None) -> bytes:
    """Without `encoding`, valid UTF-8 is UTF-8, whatever the library's statistical ranking says."""
    with suppress(LookupError, UnicodeError):
        if encoding or data.isascii():
            return data.decode(encoding).encode() if encoding else data
        matches = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf)
        best = sorted(matches, key=lambda one: "utf_8" not in one.could_be_from_charset)[0]
        return str(best).encode()
    advice = "Give its --encoding, such as cp1251 or shift_jis."
    raise UsageError(f"it cannot be decoded as {encoding or 'Unicode or cp1252'}. {advice}")


def read_lines(file: IO[bytes], encoding: str | None, file_size: int) -> pl.DataFrame:
    data = _convert_to_utf8(_read_bytes(file, file_size), encoding).removeprefix(BOM_UTF8)
    data, limit = data.replace(b"\0", b"") if b"\0" in data else data, limits.MAX_LINE_LENGTH
    if not (data := data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data):
        raise UsageError("it is empty.")
    limits.check_size(len(data) + _BYTES_PER_LINE * data.count(b"\n"))
    dialect: dict = {"separator": "\0", "quote_char": None, "schema": {"text": pl.String}}
    lines = pl.read_csv(data, has_header=False, **dialect).fill_null("").with_row_index("line", 1)
    for number, line in lines.filter(pl.col("text").str.len_bytes() > limit).iter_rows():
        refuse_cell(line, f"line {number}", f"exceeds the limit of {limit:,} bytes.")
    return lines


def _count_split_lines(text: pl.Series, separator: str) -> int:
    """Count the lines in which `separator` isolates a value, and leaves no numbers joined."""
    text = text.str.replace_all(*(("\t", " ") if separator == " " else (r" (\d{3})\b", "$1")))
    escaped = re.escape(separator)
    start, number, gap = f"(?:^|{escaped})", rf"[[-+\d.,]--{escaped}]+", f"[[ \t;]--{escaped}]+"
    is_joined = text.str.contains(rf"{start} *{number}(?:{gap}{number})+ *(?:{escaped}|$)")
    return int((text.str.contains(start + VALUE) & ~is_joined).sum())


def _detect_separator(text: pl.Series, names: list[str], candidates: str) -> str:
    """Return the first candidate that splits off one of `names` and splits most lines of data."""
    keys = {normalise_name(name) for name in names if not is_value(name)}
    text = text.filter(~text.str.starts_with("# ") & (text != ""))
    head = text.head(500).str.replace_all('"', "")
    head = head.filter(head.str.contains(r"\pL"))
    headers = [line for line in head if any(key in normalise_name(line) for key in keys)]
    if text.str.contains('"', literal=True).any():
        text = text.str.replace_all(_QUOTED, "0")
    lines = {one: text.filter(text.str.contains(one, literal=True)) for one in candidates}
    frequent = [one for one in lines if 10 * len(lines[one]) > max(map(len, lines.values()))]
    named = {
        separator
        for separator in frequent
        for header in headers
        if separator in header and keys & set(map(normalise_name, header.split(separator)))
    }
    if not named and len(names) == 1 and keys & set(map(normalise_name, headers)):
        return "\t"  # a single column, in which commas and spaces are part of the cell
    if len(frequent) < 2:
        return frequent[0] if frequent else "\t"
    counts = {one: _count_split_lines(lines[one], one) for one in frequent}
    valid = {one for one in frequent if 2 * counts[one] > max(counts.values())}
    first_line = text[0].replace(" ", "")
    return max(frequent, key=lambda one: (one in named, one in valid, one in first_line))


def _spans_rows(texts: list[str], separator: str, width: int) -> bool:
    """Whether the lines of a multi-line record are rows between two unrelated quotes."""
    first, *others = ([is_value(c.strip('"')) for c in text.split(separator)] for text in texts)
    opens_cell = texts[-1].replace('""', "").partition('"')[2][:1].isalnum()
    return bool(others) and (opens_cell or (any(first) and len(first) >= width and first in others))


def _remove_quotes(lines: pl.DataFrame, separator: str) -> pl.DataFrame:
    text, escaped = lines["text"], re.escape(separator)
    cell, comment = rf'(?: *"[^"{escaped}]*" *|[^"{escaped}]*)', r'\s*#\s[^"]*"[^"]*'
    is_simple = text.str.contains(rf'^(?:[^"]*|{comment}|{cell}(?:{escaped}{cell})*)$')
    texts, parsed, continuations, end = [] if is_simple.all() else [*text, ""], {}, list[int](), 0
    csv.field_size_limit(2**31 - 1)
    for start in filter(lambda index: index >= end, (~is_simple).arg_true()):
        remaining = (texts[index] + "\n" for index in range(start, len(texts)))
        reader = csv.reader(remaining, delimiter=separator, skipinitialspace=True)
        cells, end = next(reader), start + reader.line_num
        if end == len(texts) or _spans_rows(texts[start:end], separator, len(cells)):
            location = f"line {lines['line'][start]} and is not closed: {texts[start][:60]!r}"
            raise UsageError(f"a quote opens on {location}. Close it, or delete it.")
        parsed[start] = join_cells(cells, separator)
        continuations += range(start + 1, end)
    lines = lines.with_columns(
        text.str.replace_all('"', "", literal=True).scatter(list(parsed), list(parsed.values())),
        has_row_name=text.str.contains(rf'^".*{escaped}(?:NA|-?\d)'),  # as R writes a row
    )
    return lines.filter(~pl.int_range(pl.len()).is_in(continuations))


def parse_records(
    lines: pl.DataFrame, names: list[str], options: Options
) -> tuple[pl.DataFrame, str]:
    """Return the records and the file's separator. Records separated by spaces get tabs."""
    separator = options.separator
    if separator is None or options.fitted_target:
        body = lines["text"].filter(lines["line"] >= (options.header or 0))
        separator = _detect_separator(body, names, (separator or "") + "\t;|, ")
    if separator == " ":  # a unit in brackets belongs to the preceding name
        text = pl.col("text").str
        tokens = text.extract_all(rf"{_QUOTED}|\S+(?: [(\[]\D\S*[)\]])?")
        lines = lines.with_columns(tokens.list.join("\t"), is_indented=text.contains(r"^\s"))
    if options.fitted_target:  # pandas writes a missing value in a single column as ""
        lines = lines.with_columns(pl.col("text").replace('""', "NA"))
    if lines["text"].str.contains('"', literal=True).any():
        lines = _remove_quotes(lines, separator.replace(" ", "\t"))
    return lines, separator
