"""Limits on the size of an input, checked before memory is spent on it."""

from normaleq import memory
from normaleq.errors import UsageError

MAX_LINE_LENGTH = 2**25
MAX_COLUMN_COUNT = 500_000
MAX_SPARSE_SHEET_CELLS = 5_000_000
MAX_DECOMPRESSED_BYTES = 2**28  # data may exceed this or MAX_COMPRESSION_RATIO, but not both
MAX_COMPRESSION_RATIO = 200


def check_size(byte_count: int, file_size: int | None = None) -> None:
    if file_size and byte_count > max(MAX_DECOMPRESSED_BYTES, MAX_COMPRESSION_RATIO * file_size):
        limit = f"{MAX_DECOMPRESSED_BYTES >> 20} MiB and {MAX_COMPRESSION_RATIO} times its size"
        raise UsageError(f"it expands beyond the limit of {limit}. Store the data uncompressed.")
    if not memory.fits(byte_count):
        raise UsageError("it is too large for memory. Pass it to normaleq.Accumulator in chunks.")


def check_shape(row_count: int, column_count: int) -> None:
    if column_count > MAX_COLUMN_COUNT:
        raise UsageError(f"it has {column_count:,} columns. The limit is {MAX_COLUMN_COUNT:,}.")
    check_size(16 * row_count * column_count)
