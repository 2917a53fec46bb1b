"""A kill or a full disk can cut the last line of results.jsonl at any byte."""

import json

import pytest

from normaleq.errors import UsageError
from normaleq.study import results
from normaleq.study.cells import Case, Cell

MACHINE = {"threads": 2, "versions": {"numpy": "2"}, "cpu": "Some"}
CELL = Cell(Case("independent", 100, 10), "qr")


def encode_line(newline=b"\n", **fields):
    row = CELL.row("ok", seconds=1.0, **fields) | {"machine": MACHINE}
    return json.dumps(row, ensure_ascii=False).encode() + newline


@pytest.mark.parametrize(
    "line",
    [
        encode_line(phases={"gram": 0.5}),
        encode_line(reason='KeyError: {"θ"}} \\"}'),
        encode_line(b"\r\n", reason="{{"),
    ],
    ids=["nested objects", "braces in a string", "CRLF"],
)
def test_a_line_cut_at_any_byte_is_dropped_and_the_log_resumes(line, tmp_path):
    path = tmp_path / results.FILE
    for length in range(len(line) + 1):
        path.write_bytes(encode_line() + line[:length])
        expected_count = 1 + (length >= len(line.rstrip()))
        assert len(results.read(path)) == expected_count
        results.Log(tmp_path, MACHINE).add(CELL.row("failed"))
        assert [row["status"] for row in results.read(path)] == ["ok"] * expected_count + ["failed"]


@pytest.mark.parametrize(
    "content",
    [
        encode_line(b"").replace(b",", b"", 1),
        encode_line(b"")[:-1] + b"\n" + encode_line(),
        encode_line(b"")[:-1] + b"\r" + encode_line(),
    ],
    ids=["whole but malformed", "cut before a newline", "cut before a carriage return"],
)
def test_other_damage_is_refused_and_kept(content, tmp_path):
    (path := tmp_path / results.FILE).write_bytes(content)
    with pytest.raises(UsageError, match="Line 1 "):
        results.Log(tmp_path, MACHINE)
    assert path.read_bytes() == content
