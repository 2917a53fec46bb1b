"""Frames have labels on their columns and rows. Values are matched by them, or refused."""

from typing import Any

import numpy as np

from normaleq.frames import expand_vector_columns, is_vector
from normaleq.inputs import Names, as_matrix, column_names, is_dask, listing
from normaleq.row_order import require_same_order


def in_memory(X: Any, y: Any, weights: Any) -> tuple[Any, Any, Any]:
    """Return the inputs with Dask's computed in one row order, and vector columns expanded."""
    if is_dask(X) or is_dask(y) or is_dask(weights):
        from normaleq import blocks

        inputs = {"X": X, "y": y} | ({} if weights is None else {"weights": weights})
        X, y, weights = map(blocks.computed(inputs).get, ("X", "y", "weights"))
    return expand_vector_columns(X, "X"), expand_vector_columns(y, "y"), weights


def paired(X: Any, y: Any, weights: Any) -> tuple[Any, Any, Any]:
    """The inputs in memory, unless their labels say that their rows are in different orders."""
    if not (type(X) is type(y) is np.ndarray and weights is None):
        X, y, weights = in_memory(X, y, weights)
        require_same_order({"X": X, "y": y, "weights": weights})
    return X, y, weights


def _is_pandas_series(values: Any) -> bool:
    return type(values).__module__.startswith("pandas") and type(values).__name__ == "Series"


def select_columns(X: Any, names: Names) -> Any:
    """A frame's columns in the order of `names`; anything without names is taken by position."""
    found = column_names(X)
    if names is None or found is None or found == names:
        return X
    present = set(found)
    if vectors := _find_vector_columns(found, names):
        return _select_vector_features(X, names, vectors)
    if absent := [name for name in names if name not in present]:
        raise ValueError(f"X lacks the column(s) {listing(absent)}, which the fit uses.")
    if len(set(names)) < len(names) or len(present) < len(found):
        raise ValueError("Repeated column names cannot be matched. Rename them, or pass an array.")
    return _take_columns(X, list(names))


def _select_vector_features(X: Any, names: tuple[Any, ...], vectors: list[Any]) -> Any:
    """As `select_columns`, where the columns `vectors` of X expand into some of `names`."""
    if is_dask(X) and X.ndim == 1:
        return X.to_frame()
    required = {*vectors, *names}
    X = _take_columns(X, [name for name in column_names(X) or () if name in required])
    if is_dask(X):  # each block is expanded when it is computed
        return X
    if not len(X):
        return np.empty((0, len(names)))
    X = expand_vector_columns(X, "X")
    if surplus := [
        name for name in column_names(X) or () if name in vectors or name not in required
    ]:
        raise ValueError(
            f"X has the feature(s) {listing(surplus)}, which the fit lacks. Give the column(s) "
            f"{listing(vectors)} vectors of the fitted length."
        )
    return select_columns(X, names)


def _take_columns(X: Any, names: list[Any]) -> Any:
    return X.select(names) if hasattr(X, "column_names") else X[names]


def _find_vector_columns(columns: tuple[Any, ...], feature_names: tuple[Any, ...]) -> list[Any]:
    """Return those of `columns` that were expanded into `feature_names`, as `v` into `v[1]`."""
    absent = set(feature_names).difference(columns)
    return [name for name in columns if f"{name}[1]" in absent] if absent else []


def one_row_as_frame(X: Any, names: Names) -> Any:
    """A Series, a named tuple or a dict that holds one row, labelled by the features, as a frame.

    With one feature a Series is a column. One that has only pandas' own numbering has no labels.
    """
    if names is not None and (isinstance(X, dict) or hasattr(X, "_asdict")):
        import pandas as pd

        row = X if isinstance(X, dict) else X._asdict()
        features = set(names)
        row = {name: cell for name, cell in row.items() if {name, f"{name}[1]"} & features}
        if all(np.ndim(cell) == (f"{name}[1]" in features) for name, cell in row.items()):
            return pd.DataFrame([row])
        return pd.DataFrame({k: list(v) if np.ndim(v) == 2 else v for k, v in row.items()})
    if names is None or not _is_pandas_series(X):
        return X
    labelled = set(names) <= set(X.index) if len(X) < 100_000 else False
    numbered = X.index.equals(type(X)(range(len(X))).index)
    if len(names) == 1:
        return X.to_frame().T if labelled and isinstance(names[0], str) else X
    return X.to_frame().T if labelled or not numbered else X


def match_features(X: Any, names: Names) -> Any:
    """Return rows to predict with the fit's columns: by name if both have names, else as given."""
    is_row = _is_pandas_series(X) and not all(map(is_vector, X.iloc[:1000]))
    is_positional = names is None or not (is_row or column_names(X))
    if is_positional and (expanded := expand_vector_columns(X, "X")) is not X:
        return as_matrix(expanded, column_names(expanded))
    return select_columns(one_row_as_frame(X, names), names)


def require_no_new(found: tuple[Any, ...], names: tuple[Any, ...]) -> None:
    known = set(names)
    if new := [name for name in found if name not in known]:
        raise ValueError(
            f"These rows have the column(s) {listing(new)}, which the earlier ones lacked. Give "
            "every chunk the same columns; for dummies, list all the categories in advance."
        )


def as_earlier(chunk: Any, names: Names) -> Any:
    """A chunk with its columns in the order of the earlier chunks'. None may be new or missing."""
    if names is not None and (found := column_names(chunk)) is not None and found != names:
        require_no_new(found, names)
    return select_columns(chunk, names)
