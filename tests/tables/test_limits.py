"""Inputs beyond a documented limit are refused before they are expanded."""

import gzip
import zipfile

import numpy as np
import openpyxl
import polars as pl
import pytest

from normaleq import memory
from normaleq.errors import UsageError
from normaleq.tables import limits
from normaleq.tables.design_matrix import load_design
from normaleq.tables.table import Options


def load_path(path):
    return load_design(path, "y", [], Options())


def write_workbook(path, stray_cell, value="note"):
    workbook = openpyxl.Workbook()
    for row in ["x", "y"], [1, 2], [3, 5]:
        workbook.active.append(row)
    workbook.active[stray_cell] = value
    workbook.active[stray_cell].number_format = "0.00"
    workbook.save(path)
    return path


@pytest.mark.parametrize(("cell", "extent"), [("ZZ100000", "100,000.*702"), ("XFD5000", "16,384")])
def test_a_distant_cell_is_refused_before_the_sheet_is_loaded(tmp_path, monkeypatch, cell, extent):
    monkeypatch.setattr("python_calamine.CalamineWorkbook", None)
    with pytest.raises(UsageError, match=f"{extent}.*5,000,000 cells"):
        load_path(write_workbook(tmp_path / "a.xlsx", cell))


@pytest.mark.parametrize(("cell", "value"), [("Z300", "note"), ("ZZ100000", None)])
def test_a_nearby_note_or_distant_formatting_is_ignored(tmp_path, cell, value):
    assert load_path(write_workbook(tmp_path / "a.xlsx", cell, value)).X.tolist() == [[1], [3]]


@pytest.mark.parametrize(
    ("mebibytes", "message"), [(40, "line 2 .* limit of 33,554,432 bytes"), (500, "256 MiB")]
)
def test_line_length(tmp_path, mebibytes, message):
    path = tmp_path / "a.csv.gz"
    path.write_bytes(gzip.compress(b"x,y\n") + gzip.compress(b"1," * 2**19) * mebibytes)
    with pytest.raises(UsageError, match=message):
        load_path(path)


def test_column_count(tmp_path):
    (path := tmp_path / "a.csv").write_text("x,y\n1,2\n".replace("\n", ",1" * 500_000 + "\n"))
    with pytest.raises(UsageError, match="500,002 columns. The limit is 500,000"):
        load_path(path)


@pytest.mark.parametrize("name", ["a.csv.gz", "a.zip", "a.xlsx", "a.npz"])
def test_decompressed_size(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_DECOMPRESSED_BYTES", 2**20)
    path, data = tmp_path / name, b"x,y\n" + b"1,2\n" * 2**19
    path.write_bytes(gzip.compress(data))
    if not name.endswith(".gz"):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("member", data)
    with pytest.raises(UsageError, match="limit of 1 MiB and 200 times its size"):
        load_path(path)


@pytest.mark.parametrize("name", ["a.parquet", "a.csv", "a.npz"])
def test_a_table_too_large_for_memory(tmp_path, monkeypatch, name):
    frame = pl.DataFrame({"x": np.ones(10_000), "y": np.ones(10_000)})
    frame.write_parquet(tmp_path / "a.parquet")
    frame.write_csv(tmp_path / "a.csv")
    np.savez_compressed(tmp_path / "a.npz", **frame.to_dict())
    monkeypatch.setattr(memory, "fits", lambda byte_count: byte_count < 100_000)
    with pytest.raises(UsageError, match="too large for memory"):
        load_path(tmp_path / name)
