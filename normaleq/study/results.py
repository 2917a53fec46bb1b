"""results.jsonl: one line of strict JSON a measurement, each complete in itself."""

import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from normaleq.errors import UsageError
from normaleq.study.cells import Row
from normaleq.study.rows import FORMAT, complete, fault

FILE = "results.jsonl"
_JSON_STRING = re.compile(rb'"(?:[^"\\]|\\.)*+"')


def plain(value: Any) -> Any:
    """Ready for strict JSON: no NaN or infinity, and no more digits than a measurement has."""
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def _is_truncated(line: bytes) -> bool:
    """Whether the line ends before its newline and before its outermost closing brace."""
    syntax = _JSON_STRING.sub(b"", line)
    is_open = b'"' in syntax or syntax.count(b"{") > syntax.count(b"}")
    return not line.endswith(b"\n") and (is_open or not line.endswith(b"}"))


def _parse(path: Path) -> tuple[list[Row], int]:
    """The rows, and the length of the file without a torn last line."""
    lines, rows, length = path.read_bytes().splitlines(keepends=True), [], 0
    for number, line in enumerate(lines, 1):
        if line.strip(b" \r\n\xef\xbb\xbf"):
            try:
                row = json.loads(line)
            except ValueError:
                if number == len(lines) and _is_truncated(line):
                    break
                row = None
            stored = row.get("format") if isinstance(row, dict) else None
            if isinstance(stored, int) and stored > FORMAT:
                raise UsageError(
                    f"{path} has results format {stored}, and this normaleq reads formats up to "
                    f"{FORMAT}. Upgrade normaleq."
                )
            if why := fault(row):
                raise UsageError(
                    f"Line {number} of {path} is not a result: {why}. Mend or delete it."
                )
            rows.append(complete(row))
        length += len(line)
    return rows, length


def read(path: Path) -> list[Row]:
    return _parse(path / FILE if path.is_dir() else path)[0]


def identity(machine: Row) -> Row:
    """What must agree for timings to be pooled. A commit that changes no timed code may differ."""
    return {key: value for key, value in machine.items() if key != "commit"}


def by_machine(rows: list[Row]) -> list[list[Row]]:
    """The rows that may be pooled. Runs with different names are kept apart too."""
    groups: dict[str, list[Row]] = {}
    for row in rows:
        key = json.dumps([identity(row["machine"]), row["name"]], sort_keys=True)
        groups.setdefault(key, []).append(row)
    return list(groups.values())


def write_whole(path: Path, content: bytes) -> None:
    """Replace a file in one step, so that a failure leaves the old one."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class Log:
    """The results of one folder, open for appending. The rows of other thread counts on the study's
    `axis` stay in the file, and are not among `rows`.
    """

    def __init__(
        self, folder: Path, machine: Row, name: str | None = None, axis: Sequence[int | None] = ()
    ) -> None:
        self.path, self.machine = folder / FILE, machine
        self.path.touch()
        self.rows, length = _parse(self.path)
        for row in self.rows:
            old, new = identity(row["machine"]), identity(machine)
            old |= {"threads": new["threads"]} if old.get("threads") in axis else {}
            old, new = {"device": "NumPy"} | old, {"device": "NumPy"} | new
            keys = ["device"] if old["device"] != new["device"] else list(new)
            if changed := [
                f"{k}: {old.get(k)}, now {new.get(k)}" for k in keys if old.get(k) != new.get(k)
            ]:
                raise UsageError(
                    f"{folder} holds results from another machine, device, thread count or version "
                    f"({'; '.join(changed)}). They are untouched; choose another folder with --out."
                )
        self.name = self.rows[0]["name"] if self.rows else name
        if name not in (None, self.name):
            held = f"the run {self.name!r}" if self.name else "a run with no name"
            raise UsageError(f"{folder} holds {held}. Choose another --out for the run {name!r}.")
        self.rows = [row for row in self.rows if row["threads"] == machine["threads"]]
        with self.path.open("r+b") as file:
            file.truncate(length)
            file.seek(max(0, length - 1))
            if length and file.read(1) != b"\n":
                file.write(b"\n")

    def add(self, row: Row) -> Row:
        row = plain({"format": FORMAT} | row | {"name": self.name, "machine": self.machine})
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row, allow_nan=False, separators=(",", ":")) + "\n")
        self.rows.append(complete(row))
        return self.rows[-1]


@contextmanager
def appending(
    folder: Path, machine: Row, name: str | None = None, axis: Sequence[int | None] = ()
) -> Iterator[Log]:
    """The folder's log, under a lock that the system releases however this process ends."""
    from filelock import FileLock, Timeout

    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise UsageError(
            f"Another study is writing to {folder}. Wait for it, or choose another --out."
        ) from None
    with lock:
        yield Log(folder, machine, name, axis)


def default_folder(name: str) -> Path:
    """A folder under reports/ that ignores itself, so that any repository around it stays clean."""
    folder = Path("reports", name)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ".gitignore").write_bytes(b"*\n")
    return folder
