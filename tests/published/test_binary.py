"""Parquet, NumPy and Excel files as their libraries write them."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from normaleq.errors import UsageError


def test_parquet_from_pandas(table):
    months = pd.period_range("2020-01", periods=12, freq="M")[table.a % 12]
    frame = table.frame.assign(month=months).set_index(pd.Index(table.b / 7, name="key"))
    frame.to_parquet(table.folder / "t.parquet")
    found = table.load(name="t.parquet")
    assert found.names == ["a", "b", "month"]
    assert_array_equal(found.X[:, 2], (months.to_timestamp() - pd.Timestamp(0)).days)
    assert table.load(name="t.parquet", features=["key"]).names == ["key"]
    table.frame.set_index(table.b / 7).to_parquet(table.folder / "t.parquet")
    table.check(table.load(name="t.parquet"))


def test_a_folder_of_parquet_files_with_vectors(table):
    (folder := table.folder / "parts").mkdir()
    (folder / "_SUCCESS").touch()
    frame = pl.DataFrame(
        {"v": table.X.astype("f4").tolist(), "y": table.y},
        {"v": pl.List(pl.Float32), "y": pl.Float64},
    )
    for number, part in enumerate(frame.iter_slices(table.rows // 11 + 1)):
        part.write_parquet(folder / f"part-{number}.parquet")
    table.check(found := table.load(name="parts"))
    assert (found.names, found.X.dtype) == (["v[1]", "v[2]"], np.float32)
    pl.DataFrame({"v": [[1.0], None, [2.0], [3.0, 4.0]], "y": range(4)}).write_parquet(
        folder / "a.pq"
    )
    with pytest.raises(UsageError, match="row 4, column 'v' does not have 1 numbers"):
        table.load(name="parts/a.pq")


def test_numpy_files(table):
    whole, folder = np.c_[table.a, table.y, table.b], table.folder
    np.save(folder / "t.npy", whole)
    np.save(folder / "x.npy", table.X)
    np.save(folder / "y.npy", table.y)
    np.savez_compressed(folder / "t.npz", X=table.X, y=table.y, about=np.array(["made", "up"]))
    sparse.save_npz(folder / "s.npz", sparse.coo_array(whole))
    table.check(found := table.load(name="t.npy", target="2"))
    assert_array_equal(found.encode_file(folder / "x.npy")[0], table.X)
    assert table.load(name="t.npy", target="2", drop=["1"]).names == ["3"]
    table.check(table.load(name="x.npy", target=str(folder / "y.npy")))
    table.check(table.load(name="t.npz"))
    assert_array_equal(table.load(name="s.npz", target="2").X.toarray(), table.X)
    np.save(folder / "t.npy", np.array([{}]))
    with pytest.raises(UsageError, match="no plain arrays"):
        table.load(name="t.npy")


def test_durations_and_clock_times(table):
    import openpyxl

    book, a = openpyxl.Workbook(write_only=True), table.a[:3000].tolist()
    sheet = book.create_sheet()
    sheet.append(["took", "at", "y"])
    for minutes in a:
        sheet.append(
            [datetime.timedelta(minutes=5 * minutes), datetime.time(*divmod(minutes, 60)), 1]
        )
    book.save(table.folder / "t.xlsx")
    assert_allclose(table.load(name="t.xlsx").X * 1440, np.outer(a, [5, 1]))
    assert_allclose(table.load("t,y\n12:30 AM,1\n1:00 PM,2\n").X[:, 0] * 24, [0.5, 13])


def test_numeric_marks_in_any_type(table):
    kept = np.arange(table.rows) != 4
    whole = np.c_[table.X, np.where(kept, table.y, -999.9)].astype("f4")
    np.save(table.folder / "t.npy", whole)
    pl.DataFrame(whole, ["a", "b", "y"]).write_parquet(table.folder / "t.parquet.gzip")
    sparse.save_npz(table.folder / "t.npz", sparse.csr_array(whole))
    for name in "t.npy", "t.parquet.gzip":
        table.check(table.load(name=name, target="3", missing=("-999.9",)), kept)
    assert table.load(name="t.npz", target="1", missing=("-999.9",)).dropped_row_count == 1
    text = "a,y\n-9.0,1\n1,2\n2,3\n"
    assert table.load(text, missing=("-9", "1,000"), categorical=("a",)).names == ["a[2]"]


def test_named_arrays_that_are_not_used_are_named(table):
    X = table.X
    np.savez(table.folder / "t.npz", X=X, y=table.y, T=X.T, names=np.array([{}]))
    table.check(found := table.load(name="t.npz"), note="'T', 'names'")
    np.savez(table.folder / "new.npz", X=X[:3])
    assert_array_equal(found.encode_file(table.folder / "new.npz")[0], X[:3])
