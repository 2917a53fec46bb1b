"""A caller's arrays, lists and frames as NumPy or SciPy arrays, or a ValueError that says why not.

Numeric arrays are neither copied nor scanned here: a solver's first pass over X shows whether
anything is not finite, and only then does `require_finite` look for the place.
"""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from normaleq import devices, frames

type Array = NDArray[Any]
type Names = tuple[Any, ...] | None


@dataclass(frozen=True, slots=True)
class Data:
    """Checked input. X is dense of any real dtype, or CSR; Y is float64 with a column a target.

    Both may be on a device. The weights are always on the host.
    """

    X: Any
    Y: Any
    weights: Array | None
    names: Names
    one_target: bool

    def require_finite(self) -> None:
        require_finite(self.X, "X", self.names)
        require_finite(self.Y[:, 0] if self.one_target else self.Y, "y")


def is_sparse(X: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(X))


def is_dask(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__")


def column_names(X: Any) -> Names:
    if hasattr(type(X), "collect"):  # a lazy frame, which `as_numbers` refuses
        return None
    columns = getattr(X, "column_names", None) if type(X).__module__ == "pyarrow.lib" else None
    columns = getattr(X, "columns", None) if columns is None else columns
    return None if columns is None else tuple(columns)


def label(names: Names, column: int) -> str:
    return str(column) if names is None else repr(names[column])


def listing(items: Any, spell: Callable[[Any], str] = repr, most: int = 12) -> str:
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(spell, items[:most])) + rest


def _place(what: str, names: Names, index: Sequence[int]) -> str:
    column = f", column {label(names, int(index[1]))}" if len(index) > 1 else ""
    return f"row {index[0]}{column} of {what}"


def _missing(what: str, names: Names, index: Sequence[int], value: Any) -> ValueError:
    kind = "An infinite" if isinstance(value, float) and np.isinf(value) else "A missing (NaN)"
    return ValueError(
        f"{kind} value is at {_place(what, names, index)}, counting from 0. "
        "Drop that row or fill the value in."
    )


def _from_objects(values: Array, what: str, names: Names) -> Array:
    """Numbers held as Python objects; anything else is refused by its place."""
    kinds = set(map(type, values.ravel()))
    if not any(issubclass(kind, str | bytes | complex | np.datetime64) for kind in kinds):
        try:
            return values.astype(np.float64)
        except TypeError, ValueError, OverflowError:
            pass
    for index, value in np.ndenumerate(values):
        if value is None or type(value).__name__ in ("NAType", "NaTType"):
            raise _missing(what, names, index, value)
        if frames.is_vector(value):
            raise ValueError(
                f"The cell at {_place(what, names, index)} holds a sequence, not a real number. "
                "Give each entry its own column, for example with numpy.stack."
            )
        if isinstance(value, str | bytes | complex) or not hasattr(value, "__float__"):
            raise ValueError(
                f"{value!r} at {_place(what, names, index)} is not a real number. "
                "Encode text and dates as numbers, or leave that column out."
            )
    raise ValueError(f"{what} holds a number that float64 cannot represent. Rescale it.")


def require_unmasked(values: Any, what: str, names: Names = None) -> None:
    """A masked value is a missing one. Converting to an array would quietly unmask it."""
    masked = getattr(sys.modules.get("numpy.ma"), "MaskedArray", None)
    if masked is None:
        return
    if isinstance(values, masked) and np.any(values.mask):
        raise _missing(what, names, np.argwhere(np.atleast_1d(values.mask))[0], None)
    if isinstance(values, list | tuple) and any(
        issubclass(t, masked) for t in {*map(type, values)}
    ):
        for row, item in enumerate(values):
            if isinstance(item, masked) and np.any(item.mask):
                raise _missing(what, names, (row, *np.argwhere(item.mask)[0]), None)


def as_numbers(values: Any, what: str, names: Names = None) -> Array:
    """One or two dimensions of real numbers, in the caller's memory where possible."""
    if type(values) is not np.ndarray:
        require_unmasked(values, what, names)
        frames.require_no_labels_or_dates(values, what)
        if is_sparse(values):
            values = values.toarray()
        elif devices.holds(values):
            devices.require_usable(values, what)
            if not (device := devices.of(values)).is_host:
                raise ValueError(
                    f"{what} is on {device}. Only solve and ridge_path work there, with X on it "
                    f"too. Move X there, or {what} to the host."
                )
            values = devices.to_host(values)
        elif type(values).__module__.startswith("pandas") and hasattr(values, "columns"):
            # Mixed numeric columns would otherwise arrive as one Python object a cell.
            dtypes = set(values.dtypes.tolist())
            kinds = {dtype if isinstance(dtype, np.dtype) else None for dtype in dtypes}
            if (len(kinds) > 1 or None in kinds) and all(d.kind in "biuf" for d in dtypes):
                values = values.to_numpy(dtype=np.float64, na_value=np.nan)
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"The rows of {what} differ in length. Give each the same.") from None
    if array.ndim not in (1, 2):
        if not array.ndim and array.dtype == object:
            advice = "Call .collect() first" if hasattr(values, "collect") else "Convert it first"
            raise ValueError(
                f"{what} is a {type(values).__name__}, not an array, a list or a frame. {advice}."
            )
        raise ValueError(f"{what} must have one or two dimensions, not {array.ndim}.")
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind == "c":
        raise ValueError(f"{what} holds complex numbers; only real least squares is supported.")
    if array.dtype.kind in "mM":
        raise ValueError(f"{what} holds dates or durations. Make them numbers, such as days.")
    return _from_objects(np.asarray(values, dtype=object), what, names)


def as_matrix(X: Any, names: Names) -> Any:
    if type(X) is not np.ndarray and frames.is_sparse_frame(X):
        X = frames.convert_to_sparse(X)
    if not is_sparse(X):
        return as_numbers(X, "X", names)
    if X.dtype.kind == "c":
        raise ValueError("X holds complex numbers; only real least squares is supported.")
    X = sys.modules["scipy.sparse"].csr_array(X.reshape(-1, 1) if X.ndim == 1 else X, dtype=float)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def require_finite(values: Any, what: str, names: Names = None) -> None:
    """Raise at the first NaN or infinity, reading a block at a time."""
    if is_sparse(values):
        if not np.isfinite(values.data).all():
            at = int(np.argmin(np.isfinite(values.data)))
            row = int(np.searchsorted(values.indptr, at, side="right")) - 1
            raise _missing(what, names, (row, values.indices[at]), float(values.data[at]))
        return
    width = math.prod(values.shape[1:])
    widened: Callable[[Any], Any]
    if devices.holds(values):
        device = devices.of(values)
        xp, step, widened = device.xp, device.block_rows(len(values), width), device.widened
    elif values.dtype.kind == "f" and values.size:
        xp, step, widened = np, max(256, 2**20 // width), np.asarray
    else:
        return
    for start in range(0, len(values), step):
        if not xp.isfinite(block := widened(values[start : start + step])).all():
            index = np.argwhere(~np.isfinite(block := devices.to_host(block)))[0]
            raise _missing(what, names, (start + index[0], *index[1:]), float(block[(*index,)]))


def _as_weights(weights: Any, rows: int) -> Array:
    array = as_numbers(weights, "weights").astype(np.float64, copy=False)
    if array.shape != (rows,):
        raise ValueError(f"weights must have one value a row, shape ({rows},), not {array.shape}.")
    require_finite(array, "weights")
    if rows and array.min() < 0:
        row = int(np.argmax(array < 0))
        raise ValueError(f"weights must not be negative, but row {row} has {array[row]}.")
    return array


def _on_device(X: Any, y: Any, weights: Any) -> tuple[Any, Any]:
    """y on X's device and the weights on the host. Arrays and lists of the host are copied over."""
    device = devices.of(X)
    for what, values in ("y", y), ("weights", weights):
        if devices.holds(values) and devices.of(values) != device:
            raise ValueError(f"X is on {device}, but {what} is on {devices.of(values)}. Move one.")
    for what, values in ("X", X), ("y", y), ("weights", weights):
        if devices.holds(values):
            devices.require_usable(values, what)
    devices.require_float64(device)
    y = y if devices.holds(y) else device.put(as_numbers(y, "y", column_names(y)).astype(float))
    return device.widened(y), devices.to_host(weights)


def check(
    X: Any, y: Any, weights: Any = None, *, allow_empty: bool = False, stay: bool = False
) -> Data:
    """Check shapes and types. A one-dimensional X is one feature. With `stay`, tensors stay so."""
    names = column_names(X)
    if stay and devices.holds(X):
        Y, weights = _on_device(X, y, weights)
    else:
        X, Y = as_matrix(X, names), as_numbers(y, "y", column_names(y)).astype(float, copy=False)
    if X.ndim == 1:
        X = X[:, None]
    rows, features = X.shape
    if len(Y) != rows:
        raise ValueError(f"X has {rows} rows but y has length {len(Y)}. They must be the same.")
    if weights is not None:
        weights = _as_weights(weights, rows)
    if not allow_empty:
        if not rows:
            raise ValueError("X has no rows, so there is nothing to fit.")
        if weights is not None and not weights.any():
            raise ValueError("All weights are zero, so there is nothing to fit.")
    if not features or Y.shape[1:] == (0,):
        raise ValueError(f"{'y' if features else 'X'} has no columns. Give it at least one.")
    return Data(X, Y[:, None] if Y.ndim == 1 else Y, weights, names, Y.ndim == 1)


def check_number(value: Any, name: str, least: float, below: float = np.inf) -> float:
    is_real = isinstance(value, float | int | np.floating | np.integer)
    is_too_large = isinstance(value, int) and value > sys.float_info.max
    if is_too_large or not (is_real and least <= value < below):
        low = "above 0" if 0 < least < 1e-300 else f"at least {least:g}"
        high = "finite" if below == np.inf else f"below {below:g}"
        raise ValueError(f"{name} must be a number, {low} and {high}, not {value!r}.")
    return float(value)
