"""One table for the files as people publish them. Each is read small and large."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from normaleq.tables import reader, records
from normaleq.tables.design_matrix import load_design
from normaleq.tables.table import Options


class Table:
    """y = 2·a + b exactly, in so many rows."""

    def __init__(self, rows, folder):
        rng, self.rows, self.folder = np.random.default_rng(rows), rows, folder
        self.a, self.b = rng.integers(1, 900, rows), rng.integers(1, 9000, rows) / 8
        self.y, self.X = 2 * self.a + self.b, np.c_[self.a, self.b]
        self.frame = pd.DataFrame({"a": self.a, "b": self.b, "y": self.y})

    def body(self, layout="{},{},{}"):
        return "".join(
            layout.format(*row) + "\n" for row in zip(self.a, self.b, self.y, strict=True)
        )

    def load(self, text=None, target="y", name="t.csv", features=(), drop=(), **options):
        if text is not None:
            (self.folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return load_design(self.folder / name, target, list(features), Options(**options), drop)

    def check(self, found, rows=slice(None), note=""):
        assert_array_equal(found.X, self.X[rows])
        assert_array_equal(found.y, self.y[rows])
        assert note in " ".join(found.notes)


@pytest.fixture(params=[20, 30_000], ids=["small", "large"])
def table(request, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "BLOCK_LENGTH", 2**16)
    monkeypatch.setattr(reader, "BATCH_CELL_COUNT", 2**15)
    return Table(request.param, tmp_path)
