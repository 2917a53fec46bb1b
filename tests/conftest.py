import pytest

from normaleq.tables.design_matrix import load_design
from normaleq.tables.table import Options


@pytest.fixture
def load(tmp_path):
    """Return a function that writes `text` to a file and loads it."""

    def load_text(text, target="price", features=(), drop=(), **options):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return load_design(path, target, features, Options(**options), drop)

    return load_text
