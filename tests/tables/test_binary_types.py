"""Parquet and NumPy columns of unusual types."""

import datetime
import decimal
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from normaleq.errors import UsageError
from normaleq.tables.design_matrix import load_design
from normaleq.tables.table import Options
from tests.helpers import command

FRAME = pd.DataFrame({"x": [1.0, 4, 2, 8, 5, 7], "y": [1.0, 2, 3, 4, 5, 7]})


def write_parquet(path, column):
    pq.write_table(pa.Table.from_pandas(FRAME).append_column("z", pa.array(column)), path)
    return path


@pytest.mark.parametrize("labels", [[10, 20, 500], [0.5, 1.5, 9.5], ["10", "20", "500"]])
def test_a_pandas_category_gives_dummies(tmp_path, labels):
    FRAME.assign(z=pd.Categorical(labels * 2)).to_parquet(path := tmp_path / "a.parquet")
    design = load_design(path, "y", [], Options())
    assert design.names == ["x", f"z[{labels[1]}]", f"z[{labels[2]}]"]
    assert design.X[:, 1:].tolist() == [[0, 0], [1, 0], [0, 1]] * 2
    (tmp_path / "new.csv").write_text(f"x,z\n3,{labels[2]}\n")
    assert design.encode_file(tmp_path / "new.csv")[0].tolist() == [[3, 0, 1]]


@pytest.mark.parametrize("minutes", [330, -210])
def test_a_fixed_offset_timestamp(tmp_path, minutes):
    zone = datetime.timezone(datetime.timedelta(minutes=minutes))
    times = pd.date_range("1970-01-02", periods=6, tz=zone)
    design = load_design(write_parquet(tmp_path / "a.parquet", times), "y", [], Options())
    assert_allclose(design.X[:, 1], np.arange(1, 7) - minutes / 1440)
    (tmp_path / "new.csv").write_text("x,z\n1,1970-01-02 00:00\n")
    with pytest.raises(UsageError, match="line 2, column 'z' needs a time zone"):
        design.encode_file(tmp_path / "new.csv")


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([1, 0] * 3, pa.bool8()), [1]),
        (pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12.0).reshape(6, 2)), [0, 1]),
    ],
)
def test_a_numeric_extension_type_is_read(tmp_path, column, expected):
    design = load_design(write_parquet(tmp_path / "a.parquet", column), "y", [], Options())
    assert design.X[0, 1:].tolist() == expected


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(pd.interval_range(0, 6)),
        pa.array([bytes(16)] * 6, pa.uuid()),
        pa.array([decimal.Decimal(1)] * 6, pa.decimal256(50, 2)),
        pa.array([[("a", 1)]] * 6, pa.map_(pa.string(), pa.int8())),
    ],
)
def test_an_unsupported_type_is_refused_by_column(tmp_path, column):
    path = write_parquet(tmp_path / "a.parquet", column)
    with pytest.raises(UsageError, match="column 'z'.*--drop"):
        load_design(path, "y", [], Options())
    assert load_design(path, "y", [], Options(), ["z"]).names == ["x"]


@pytest.mark.parametrize("metadata", [None, "{", "[]", '{"columns": [{}]}'])
def test_stale_pandas_metadata(tmp_path, metadata):
    frame = FRAME.assign(month=pd.period_range("2020", periods=6, freq="M"), key=list("abcdef"))
    table = pa.Table.from_pandas(frame.set_index("key")).select(["x", "y"])
    table = table.replace_schema_metadata({"pandas": metadata}) if metadata else table
    pq.write_table(table, path := tmp_path / "a.parquet")
    assert load_design(path, "y", [], Options()).X[:, 0].tolist() == FRAME["x"].tolist()


@pytest.mark.parametrize("dtype", [np.longdouble, np.float16, ">f8", ">i4"])
def test_numpy_dtypes(tmp_path, dtype):
    x, y = FRAME.to_numpy().astype(dtype).T
    np.savez(tmp_path / "a.npz", x=x, v=np.c_[x, x], y=y)
    np.save(tmp_path / "a.npy", np.c_[x, x, x, y].astype(dtype))
    for name, target in ("a.npz", "y"), ("a.npy", "4"):
        design = load_design(tmp_path / name, target, [], Options())
        assert design.X.tolist() == [[value] * 3 for value in FRAME["x"]]


def test_json_keeps_terms_with_one_name(tmp_path):
    frame = pd.DataFrame({"g": pd.Categorical([1, 2] * 3), "g[2]": FRAME["x"]})
    frame.assign(y=[0, 5] * 3 + 2 * FRAME["x"]).to_parquet(tmp_path / "a.parquet")
    result = json.loads(command("fit", tmp_path / "a.parquet", "--target", "y", "--json").stdout)
    assert result["coef"] == pytest.approx({"g[2]": 5, "g[2] (2)": 2})
    assert len(result["stderr"]) == 3


@pytest.mark.parametrize("name", ["fit", "advise", "compare"])
def test_each_command_prints_a_refused_cell_as_text(tmp_path, name):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n2,3\n\x1b[31m4¹,5\n3,7\n", "utf-8")
    result = command(name, "a.csv", "--target", "y", cwd=tmp_path)
    assert result.returncode == 1 and r"'\x1b[31m4¹' at line 4, column 'x'" in result.stderr
