"""Frame columns that are not plain numbers: categorical, temporal, sparse and vector-valued.

`numpy.asarray` would read category labels as numbers and make sparse columns dense. No frame
library is imported here unless the input already comes from it.
"""

import re
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MAX_SPARSE_DENSITY = 0.25  # above this fraction of stored entries, dense passes are faster
_NUMBER_TYPE = re.compile(r"(u?int|float)\d+|double|halffloat|bool(ean)?", re.IGNORECASE)
_TEMPORAL_TYPE = re.compile(r"date|time|duration|period", re.IGNORECASE)


def _get_library(values: Any) -> str:
    return type(values).__module__.partition(".")[0]


def _list_column_types(values: Any) -> list[tuple[Any, Any]]:
    """Return the name and the dtype of each column. The name is None for a single column."""
    library = _get_library(values)
    if library == "pandas" and hasattr(values, "columns"):
        return list(zip(values.columns.tolist(), values.dtypes.tolist(), strict=True))
    if library == "polars" and hasattr(values, "get_columns"):
        return list(values.schema.items())
    if library == "pyarrow" and hasattr(values, "column_names"):
        return list(zip(values.column_names, values.schema.types, strict=True))
    dtype = getattr(values, "type" if library == "pyarrow" else "dtype", None)
    return [(None, dtype)] if library in ("pandas", "polars", "pyarrow") else []


def _get_type_name(dtype: Any) -> str:
    return type(getattr(dtype, "pyarrow_dtype", dtype)).__name__


def _describe_column(name: Any, parameter: str) -> str:
    return parameter if name is None else f"column {name!r} of {parameter}"


def has_special_columns(values: Any) -> bool:
    """Whether `values` is a frame or a column with some dtype that is not a dense number."""
    dtypes = {dtype for _, dtype in _list_column_types(values)}
    return not all(_NUMBER_TYPE.fullmatch(str(dtype)) for dtype in dtypes)


def require_no_labels_or_dates(values: Any, parameter: str) -> None:
    """Raise ValueError for a column whose categories or dates NumPy would read as numbers."""
    for dtype, name in {dtype: name for name, dtype in _list_column_types(values)[::-1]}.items():
        description = _describe_column(name, parameter)
        if _get_type_name(dtype) in ("CategoricalDtype", "Categorical", "Enum", "DictionaryType"):
            raise ValueError(
                f"The dtype of {description} is categorical, and a label is not a real number. "
                "Encode it, for example with pandas.get_dummies, or convert it to float if its "
                "labels are quantities."
            )
        if _TEMPORAL_TYPE.match(str(dtype)):
            raise ValueError(
                f"The dtype of {description} is {dtype}, so it holds dates or durations. Convert "
                "it to numbers, such as days."
            )


def is_sparse_frame(values: Any) -> bool:
    """Whether `values` is a numeric pandas frame whose sparse columns make it mostly zeros."""
    if _get_library(values) != "pandas" or not hasattr(values, "columns"):
        return False
    dtypes = set(values.dtypes)
    if not any(map(_has_zero_fill, dtypes)) or any(dtype.kind not in "biuf" for dtype in dtypes):
        return False
    entry_count = sum(
        column.array.npoints if _has_zero_fill(column.dtype) else len(column)
        for _, column in values.items()
    )
    return bool(entry_count <= _MAX_SPARSE_DENSITY * values.size)


def _has_zero_fill(dtype: Any) -> bool:
    is_sparse = _get_type_name(dtype) == "SparseDtype"
    return bool(is_sparse and np.isscalar(dtype.fill_value) and dtype.fill_value == 0)


def convert_to_sparse(frame: Any) -> Any:
    """Return a frame for which `is_sparse_frame` holds as a SciPy CSC array of float64."""
    from scipy import sparse

    rows, entries = [], []
    for _, column in frame.items():
        if _has_zero_fill(column.dtype):
            rows.append(column.array.sp_index.indices)
            entries.append(column.array.sp_values)
        else:
            dense = column.to_numpy(np.float64, na_value=np.nan)
            rows.append(np.flatnonzero(dense))
            entries.append(dense[rows[-1]])
    column_starts = np.cumsum([0, *map(len, rows)])
    parts = np.concatenate(entries, dtype=np.float64), np.concatenate(rows), column_starts
    return sparse.csc_array(parts, shape=frame.shape)


def may_hold_vectors(values: Any) -> bool:
    """Whether some column has a list dtype, or the object dtype."""
    return any(map(_may_be_vector_type, {dtype for _, dtype in _list_column_types(values)}))


def _may_be_vector_type(dtype: Any) -> bool:
    name = _get_type_name(dtype)
    return name in ("ObjectDType", "Array") or "List" in name or "Tensor" in name


def is_vector(cell: Any) -> bool:
    return isinstance(cell, list | tuple) or getattr(cell, "ndim", 0) > 0


def _is_missing(cell: Any) -> bool:
    return cell is None or cell is np.nan or type(cell).__name__ == "NAType"


def _stack_vectors(column: Any, description: str) -> NDArray[Any] | None:
    """Return a column of equally long vectors as a matrix, or None if it holds no vectors."""
    cells = np.asarray(column)
    if cells.ndim == 2:
        return cells
    first: Any = next((cell for cell in cells if not _is_missing(cell)), None)
    if not is_vector(first):
        return None
    for row, cell in enumerate(cells):
        if not is_vector(cell) or len(cell) != len(first):
            actual = f"length {len(cell)}" if is_vector(cell) else repr(cell)
            raise ValueError(
                f"The vectors in {description} have length {len(first)}, but row {row} has "
                f"{actual}. Drop that row, or give every vector the same length."
            )
    try:
        matrix = np.array([np.asarray(cell) for cell in cells])
    except ValueError:
        matrix = None
    if matrix is None or matrix.ndim != 2:
        raise ValueError(f"The cells in {description} are nested. Flatten each to one vector.")
    return matrix


def _find_vector_matrices(frame: Any, parameter: str) -> dict[int, NDArray[Any]]:
    """Return each vector column of a pandas or Polars frame as a matrix, by its index."""
    is_pandas, matrices = _get_library(frame) == "pandas", {}
    first_row = frame.iloc[:1].to_numpy(object)[0] if is_pandas else frame.row(0)
    for index, (name, dtype) in enumerate(_list_column_types(frame)):
        if _may_be_vector_type(dtype) and (
            is_vector(cell := first_row[index]) or _is_missing(cell)
        ):
            column = frame.iloc[:, index] if is_pandas else frame.to_series(index)
            if (matrix := _stack_vectors(column, _describe_column(name, parameter))) is not None:
                matrices[index] = matrix
    return matrices


def _as_frame(values: Any) -> Any:
    """Return a pandas or Polars frame of `values`, or None if it has no such form."""
    if _get_library(values) == "pyarrow":
        is_table = hasattr(values, "column_names")
        values = values.to_pandas(ignore_metadata=True) if is_table else values.to_pandas()
    if hasattr(values, "columns"):
        return values
    return values.to_frame() if hasattr(values, "to_frame") else None


def expand_vector_columns(values: Any, parameter: str) -> Any:
    """Replace each column `v` of vectors by the columns `v[1]`, `v[2]` and so on.

    A single column of vectors becomes a frame too. Any other input is returned unchanged.
    """
    if not (may_hold_vectors(values) and len(values)) or (frame := _as_frame(values)) is None:
        return values
    if not (matrices := _find_vector_matrices(frame, parameter)):
        return values
    library, parts, start = sys.modules[_get_library(frame)], [], 0
    is_pandas = library.__name__ == "pandas"
    by_position = frame.iloc if is_pandas else frame
    for index, matrix in matrices.items():
        names = [f"{frame.columns[index]}[{j + 1}]" for j in range(matrix.shape[1])]
        parts.append(by_position[:, start:index])
        if is_pandas:
            parts.append(library.DataFrame(matrix, frame.index, names, copy=False))
        else:
            parts.append(library.DataFrame(matrix, names, orient="row"))
        start = index + 1
    parts.append(by_position[:, start:])
    if is_pandas:
        return library.concat(parts, axis=1)
    return library.DataFrame([column for part in parts for column in part.get_columns()])
