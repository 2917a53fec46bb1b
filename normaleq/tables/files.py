"""Open a file by its format: text, perhaps compressed; a spreadsheet; Parquet; or NumPy."""

import bz2
import gzip
import json
import lzma
import os
import re
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import numpy as np
import polars as pl

from normaleq import extras
from normaleq.errors import UsageError
from normaleq.inputs import listing
from normaleq.tables import limits, records
from normaleq.tables.layout import Layout
from normaleq.tables.reader import read_table
from normaleq.tables.summary_rows import find_sum_rows
from normaleq.tables.table import Options, Table, normalise_name

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET, _ARRAYS = (".parquet", ".pq"), (".npy", ".npz")
_BINARY = (*_WORKBOOKS, *_PARQUET, *_ARRAYS, ".tar")
_UNSUPPORTED = r"\.(dta|sav|sas7bdat|rd[sa]|feather|pkl|mat|h5|zst|7z|rar|tar|tgz)"
_DTYPES = {"S": "U", "M": "datetime64[us]", "m": "timedelta64[us]", "?": "f4", "e": "f4", "g": "f8"}


def _open_zip_member(path: Path, mode: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX/", name)]
        if len(names) == 1 and not names[0].lower().endswith(_BINARY):
            with suppress(RuntimeError):  # encrypted, or an unknown compression method
                return archive.open(names[0])
    raise UsageError(f"it holds [{listing(names)}], not one readable text file. Extract it first.")


def _read_plain_csv(path: Path, names: list[str]) -> Table | None:
    """Read plain names over complete rows of plain numbers, which admit only one reading.
    Return None for any other file. This path is twice as fast as the general one."""
    limits.check_size(2 * path.stat().st_size)
    with path.open("rb") as file, suppress(UnicodeError, pl.exceptions.PolarsError):
        line = file.readline(2**20).decode("utf-8-sig")
        header = [name.strip('"') for name in line.rstrip("\r\n").split(",")]
        is_plain = re.fullmatch(r'(?:("?)[A-Za-z]\w*(?:[ .-]\w+)*\1(?:,(?=.)|\r?\n))+', line)
        if is_plain and len(set(header)) == len(header) > 1 and set(names) & set(header):
            schema = dict.fromkeys(header, pl.Float64)
            frame = pl.read_csv(path.absolute(), schema=schema, glob=False, null_values="NA")
            if len(frame) and not frame[:, -1].has_nulls():  # a short or empty line ends in null
                columns, line_numbers = frame.get_columns(), np.arange(len(frame)) + 2
                table = Table(header, columns, line_numbers, True, "line", ".")
                return None if find_sum_rows(table, range(len(header))).any() else table
    return None


def _read_text(path: Path, names: list[str], options: Options) -> Table:
    if options == Options() and (table := _read_plain_csv(path, names)):
        return table
    openers: dict = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _open_zip_member}
    with openers.get(path.suffix.lower(), open)(path, "rb") as file:
        lines = records.read_lines(file, options.encoding, path.stat().st_size)
    return read_table(Layout(*records.parse_records(lines, names, options), options), names, "line")


def _check_extent(row_count: int, column_count: int, byte_count: int) -> None:
    if row_count * column_count > max(limit := limits.MAX_SPARSE_SHEET_CELLS, byte_count):
        raise UsageError(
            f"a sheet extends to row {row_count:,} and column {column_count:,}. The limit for a "
            f"mostly empty sheet is {limit:,} cells. Delete the stray cells."
        )
    limits.check_size(100 * row_count * column_count)


def _check_archive(path: Path) -> None:
    """Check sizes first, because Calamine allocates the bounding box of a sheet's filled cells."""
    with zipfile.ZipFile(path) as archive:
        limits.check_size(sum(one.file_size for one in archive.infolist()), path.stat().st_size)
        for name in filter(re.compile(r"xl/worksheets/.*\.xml$").match, archive.namelist()):
            xml, row_count, letters = archive.read(name), 0, {b""}
            for cell in re.finditer(rb'r="([A-Z]{1,3})(\d{1,9})"[^<>]{0,99}(?<!/)><(?!/)', xml):
                row_count = max(row_count, int(cell[2]))
                letters.add(cell[1])
            indices = (sum((c - 64) * 26**i for i, c in enumerate(one[::-1])) for one in letters)
            _check_extent(row_count, max(indices), len(xml))


def _format_value(value: Any, options: Options) -> str:
    if not isinstance(value, float):
        return str(value)
    # A fourth decimal shows that the mark does not separate thousands.
    text = re.sub(r"\.\d{3}$", r"\g<0>0", repr(value).removesuffix(".0"))
    return text.replace(".", options.decimal or ".")


def _read_workbook(path: Path, names: list[str], options: Options) -> Table:
    extras.require("python_calamine", "excel", "Reading a spreadsheet")
    from python_calamine import CalamineError, CalamineWorkbook

    keys, sheets, matching = set(map(normalise_name, names)), {}, []
    try:
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        titles = workbook.sheet_names
        selected = [t for t in titles if normalise_name(options.sheet or t) == normalise_name(t)]
        for title in selected or titles * bool(options.fitted_target):
            if (sheet := workbook.get_sheet_by_name(title, load_merged_cells=False)).end:
                _check_extent(sheet.end[0] + 1, sheet.end[1] + 1, 100 * path.stat().st_size)
                rows = sheet.to_python(skip_empty_area=False)
                sheets[title] = [[_format_value(cell, options) for cell in row] for row in rows]
                if any(keys & set(map(normalise_name, row)) for row in sheets[title][:100]):
                    matching.append(title)
    except CalamineError as error:
        raise UsageError(f"it is not a readable spreadsheet ({error}). Save it again.") from None
    if len(matching := matching or list(sheets)) != 1:
        raise UsageError(f"{len(matching)} sheets could be the table. Choose a --sheet: {titles}.")
    texts = [records.join_cells(row, "\t") for row in sheets.pop(matching[0])]
    layout = Layout(pl.DataFrame({"text": texts}).with_row_index("line", 1), "\t", options)
    return read_table(layout, names, "row")


def _convert_extension(column: pl.Series) -> pl.Series:
    """Return a pandas period as its start time, and any other extension type as its storage."""
    if not isinstance(dtype := column.dtype, pl.Extension):
        return column
    if dtype.ext_name() != "pandas.period":
        return column.ext.storage()
    import pandas as pd

    ordinals = column.ext.storage().fill_null(pd.NaT.value).to_numpy()
    periods = pd.PeriodIndex.from_ordinals(ordinals, **json.loads(dtype.ext_metadata() or ""))
    return pl.Series(column.name, periods.to_timestamp().to_numpy("datetime64[us]"))


def _read_part(path: Path, root: Path) -> pl.DataFrame:
    """Each directory named like year=2024 between `root` and `path` adds a column."""
    scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
    names, row_count = scan.collect_schema().names(), scan.select(pl.len()).collect().item()
    limits.check_shape(row_count, len(names))
    try:
        columns: dict = scan.collect().to_dict()
    except pl.exceptions.InvalidOperationError:  # Binary is refused only if the column is used
        columns = dict.fromkeys(names, pl.repeat(None, row_count, dtype=pl.Binary, eager=True))
        for index, name in enumerate(names):
            with suppress(pl.exceptions.InvalidOperationError):
                columns[name] = scan.select(pl.nth(index)).collect().to_series()
    columns = {name: _convert_extension(column) for name, column in columns.items()}
    for name, value in re.findall(r"([^/=]+)=([^/]*)/", path.relative_to(root).as_posix()):
        columns.setdefault(name, unquote(value).replace("__HIVE_DEFAULT_PARTITION__", ""))
    return pl.DataFrame(columns)


def _read_parquet(path: Path) -> Table:
    """`path` is a file, or a directory whose files are concatenated in natural order."""
    if (path / "_delta_log").is_dir():
        raise UsageError("it is a Delta table, which keeps deleted rows too. Export it first.")
    files = (p for p in path.rglob("*") if p.suffix.lower() in _PARQUET and p.is_file())
    parts = [p for p in files if not re.search(r"(^|/)[._]", p.relative_to(path).as_posix())]
    parts.sort(key=lambda p: re.sub(r"\d+", lambda number: number[0].zfill(20), str(p)))
    if not (parts := parts if path.is_dir() else [path]):
        raise UsageError("it is a directory with no Parquet files. Give a file in it.")
    # Polars panics on a zone such as +05:30. The stored instants are in UTC under any zone.
    os.environ.setdefault("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "1")
    try:
        frame = pl.concat([_read_part(part, path) for part in parts], how="diagonal_relaxed")
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise UsageError(f"it is not readable Parquet ({str(error).splitlines()[0]}).") from None
    columns = [column for column in frame if not column.name.startswith("__index_level_")]
    table = Table([column.name.strip() for column in columns], columns, np.arange(len(frame)) + 1)
    table.drop_unnamed_columns()
    with parts[0].open("rb") as file, suppress(ValueError, KeyError, TypeError):  # stale metadata
        pandas = json.loads(pl.read_parquet_metadata(file)["pandas"])
        types = {str(column["name"]): column["pandas_type"] for column in pandas["columns"]}
        table.categorical_names = [name for name in types if types[name] == "categorical"]
        table.index_names = list(pandas["index_columns"])
    return table


def _load_arrays(path: Path) -> dict[str, Any]:
    """Return the arrays by name. Object arrays are None, because unpickling can run code."""
    from scipy import sparse

    stored = np.load(path, mmap_mode="r")
    if isinstance(stored, np.ndarray):
        return {name: stored[name] for name in stored.dtype.names or ()} or {"": stored}
    if {"format", "shape", "data"} <= set(stored):
        limits.check_size(100 * int(stored["shape"].max()))
        return {"": sparse.csr_array(sparse.load_npz(path))}
    arrays = dict.fromkeys(stored)
    for name in arrays:
        with suppress(ValueError):
            arrays[name] = np.asarray(stored[name])
    return arrays


def _read_arrays(path: Path, names: list[str]) -> Table:
    """Named arrays become columns or vectors. The columns of a single matrix are numbered."""
    stored, kinds = {}, {1: "biufUSMm", 2: "biuf"}  # the supported dtype kinds, by dimension
    with suppress(ValueError, EOFError, KeyError):
        stored = _load_arrays(path)
    arrays = {
        n: a for n, a in stored.items() if a is not None and a.dtype.kind in kinds.get(a.ndim, "")
    }
    if not arrays:
        raise UsageError("it holds no plain arrays of one or two dimensions. Save it with np.save.")
    if len(stored) == 1 and (matrix := next(iter(arrays.values()))).dtype.kind in "biuf":
        matrix = matrix[:, None] if matrix.ndim == 1 else matrix
        limits.check_size(100 * max(matrix.shape))
        numbers = [str(index + 1) for index in range(matrix.shape[1])]
        return Table(numbers, [], np.arange(matrix.shape[0]) + 1, has_header=False, matrix=matrix)
    keys = set(map(normalise_name, names))
    count = max((normalise_name(name) in keys, len(array)) for name, array in arrays.items())[1]
    table = Table([name for name in arrays if len(arrays[name]) == count], [], np.arange(count) + 1)
    for array in (arrays[name] for name in table.names):
        array = array[:, 0] if array.shape[1:] == (1,) else array
        dtype = _DTYPES.get(array.dtype.char, array.dtype.char)
        table.columns.append(pl.Series(np.ascontiguousarray(array, dtype)))
    if unused := [name for name in stored if name not in table.names]:
        table.notes.append(f"Left out, as they are not {count:,} rows: {listing(unused)}.")
    return table


def read_file(path: Path, names: list[str], options: Options) -> Table:
    """Return the table in a file or Parquet directory. `names` are the required columns."""
    if path.is_dir():
        return _read_parquet(path)
    if not path.is_file():
        raise UsageError("there is no such file. Check the path.")
    limits.check_size(path.stat().st_size)
    with path.open("rb") as file:
        suffix, signature = path.suffix.lower(), file.read(4)
    if signature == b"PAR1" or suffix in _PARQUET:
        return _read_parquet(path)
    is_compressed_binary = suffix not in _BINARY and path.stem.lower().endswith(_BINARY)
    if re.fullmatch(_UNSUPPORTED, suffix) or is_compressed_binary:
        raise UsageError("its format is not supported. Extract it, or save it as CSV or Parquet.")
    try:
        if suffix in _BINARY and signature == b"PK\3\4":
            _check_archive(path)
        if suffix in _ARRAYS:
            return _read_arrays(path, names)
        return (_read_workbook if suffix in _WORKBOOKS else _read_text)(path, names, options)
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise UsageError(f"it cannot be read ({error}). Download or save it again.") from None
