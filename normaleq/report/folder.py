"""A report's files. They replace nothing but those of an earlier report."""

import hashlib
import json
from pathlib import Path

from normaleq.errors import UsageError
from normaleq.study.results import write_whole

# What every release has written near the start of each file.
_MARKS = {"index.html": b'href="data:,">\n<title>normaleq: ', "findings.json": b'"headline": ['}
_RECORD = ".written.json"  # the digest of each table and figure that normaleq wrote


def _start(file: Path, length: int) -> bytes:
    with file.open("rb") as opened:
        return opened.read(length).replace(b"\r\n", b"\n")


def require_own_page(folder: Path) -> None:
    for name, mark in _MARKS.items():
        if (file := folder / name).exists() and mark not in _start(file, 400):
            raise UsageError(
                f"{file} is not from normaleq, and would be lost. Choose another --out."
            )


def write_page(folder: Path, files: dict[str, str]) -> None:
    require_own_page(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        write_whole(folder / name, text.encode())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _unchanged(folder: Path) -> dict[str, str]:
    """The files of the last report that are still as it left them."""
    found = [folder / "results.csv", folder / "crossovers.csv", *folder.glob("figures/*")]
    try:
        recorded = dict(json.loads((folder / _RECORD).read_bytes()))
    except OSError, ValueError, TypeError:
        return {}
    names = {file.relative_to(folder).as_posix() for file in found if file.is_file()} & set(
        recorded
    )
    digests = {name: _digest((folder / name).read_bytes()) for name in names}
    return {name: digest for name, digest in digests.items() if digest in recorded[name]}


def write_extras(folder: Path, files: dict[str, bytes]) -> list[str]:
    """Tables and figures, in place of the last report's. Returns the names that were not written,
    because the user has made or changed a file of that name.
    """
    old = _unchanged(folder)

    def is_users(name: str) -> bool:
        file = folder / name
        if name in old or not file.exists():
            return file.parent.is_file()
        return not file.is_file() or file.read_bytes() != files[name]

    kept = list(filter(is_users, files))
    new = {name: _digest(content) for name, content in files.items() if name not in kept}
    # Both digests are recorded first, so that a report that is cut short disowns no file.
    both = {name: f"{old.get(name, '')} {new.get(name, '')}" for name in old | new}
    write_whole(folder / _RECORD, json.dumps(both, sort_keys=True).encode())
    for name in new:
        (folder / name).parent.mkdir(exist_ok=True)
        write_whole(folder / name, files[name])
    for name in old.keys() - new.keys():
        (folder / name).unlink()
    return kept
