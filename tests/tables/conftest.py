import openpyxl
import polars as pl
import pytest

from normaleq.tables.design_matrix import load_design
from normaleq.tables.table import Options


@pytest.fixture(params=["csv", "xlsx", "parquet"])
def write_columns(request, tmp_path):
    """Return a function that writes a dict of columns in each format, and returns the path."""

    def write_file(columns, stem="table"):
        path, frame = tmp_path / f"{stem}.{request.param}", pl.DataFrame(columns)
        if request.param != "xlsx":
            getattr(frame, f"write_{request.param}")(path)
            return path
        workbook = openpyxl.Workbook()
        for row in frame.columns, *frame.rows():
            workbook.active.append(row)
        workbook.save(path)
        return path

    return write_file


@pytest.fixture
def load_columns(write_columns):
    """Return a function that loads `columns`, with a target y that counts the rows."""

    def load_file(columns, features=(), drop=(), **options):
        y = list(range(len(next(iter(columns.values())))))
        path = write_columns(columns | {"y": y})
        return load_design(path, "y", features, Options(**options), drop)

    return load_file
