"""Categorical, sparse and vector-valued frame columns, through every interface."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import normaleq
from normaleq import Accumulator, inference, ridge_path, solve
from normaleq.estimator import LinearRegression, Ridge, RidgeCV
from normaleq.inputs import check

FITTERS = {
    "solve": solve,
    "inference": lambda X, y: inference(X, y).fit,
    "accumulator": lambda X, y: Accumulator().update(X, y).solve(),
    "ridge_path": lambda X, y: ridge_path(X, y, [1e-12]),
    "LinearRegression": lambda X, y: LinearRegression().fit(X, y),
    "Ridge": lambda X, y: Ridge(1e-12).fit(X, y),
    "RidgeCV": lambda X, y: RidgeCV([1e-12]).fit(X, y),
}
LABELS = np.tile([10, 20, 500], 10)
CATEGORICAL_FRAMES = {
    "pandas": pd.DataFrame({"zone": pd.Categorical(LABELS)}),
    "mixed pandas": pd.DataFrame({"x": np.arange(30.0), "zone": pd.Categorical(LABELS / 4)}),
    "Arrow": pa.table({"zone": pa.array(LABELS).dictionary_encode()}),
    "Polars": pl.DataFrame({"zone": pl.Series(LABELS).cast(str).cast(pl.Categorical)}),
}
CATEGORICAL_FRAMES["Arrow in pandas"] = CATEGORICAL_FRAMES["Arrow"].to_pandas(
    types_mapper=pd.ArrowDtype
)


@pytest.fixture(params=FITTERS)
def fit_model(request):
    return FITTERS[request.param]


@pytest.mark.parametrize("library", CATEGORICAL_FRAMES)
def test_categorical_column_is_refused(fit_model, library):
    with pytest.raises(ValueError, match="column 'zone' of X is categorical.*not a real number"):
        fit_model(CATEGORICAL_FRAMES[library], LABELS == 20)


def test_categorical_target_and_prediction_input_are_refused(fit_model):
    X = pd.DataFrame({"zone": LABELS})
    with pytest.raises(ValueError, match="dtype of y is categorical"):
        fit_model(X, pd.Series(LABELS, dtype="category"))
    with pytest.raises(ValueError, match="column 'zone' of X is categorical"):
        fit_model(X, LABELS**2).predict(X.astype("category"))


def test_categorical_column_is_refused_by_dask_and_advice():
    frame = CATEGORICAL_FRAMES["mixed pandas"]
    for run, X in (solve, dd.from_pandas(frame, 2)), (normaleq.advise, frame):
        with pytest.raises(ValueError, match="column 'zone' of X is categorical"):
            run(X, LABELS)


def make_sparse_frame(dtype, with_dense_columns):
    rng = np.random.default_rng(0)
    frame = pd.get_dummies(np.arange(400) % 40, sparse=True, drop_first=True, dtype=dtype)
    frame = frame.add_prefix("level")
    if with_dense_columns:
        frame.insert(3, "age", pd.array(rng.integers(0, 90, 400), "Int64"))
        frame["ones"] = pd.arrays.SparseArray(rng.choice([1.0, 1, 1, 0, 5], 400), fill_value=1.0)
    dense = np.column_stack([np.asarray(column, float) for _, column in frame.items()])
    return frame, dense, 3 + dense @ np.arange(dense.shape[1])


@pytest.mark.parametrize("dtype", [float, bool])
@pytest.mark.parametrize("with_dense_columns", [False, True])
def test_sparse_frame_is_never_densified(fit_model, dtype, with_dense_columns, monkeypatch):
    frame, dense, y = make_sparse_frame(dtype, with_dense_columns)
    monkeypatch.delattr(pd.core.generic.NDFrame, "__array__")
    monkeypatch.delattr(pd.DataFrame, "to_numpy")
    X = check(frame, y).X
    assert sparse.issparse(X) and (X.toarray() == dense).all()
    assert_allclose(fit_model(frame, y).predict(frame), y, rtol=1e-8)


def test_missing_value_in_sparse_frame_is_located():
    frame, _, y = make_sparse_frame(float, False)
    frame["rate"] = pd.arrays.SparseArray(np.where(np.arange(400) == 7, np.nan, 0.0))
    with pytest.raises(ValueError, match="row 7, column 'rate' of X"):
        solve(frame, y)


def make_vector_table():
    values = np.random.default_rng(1).standard_normal((40, 4))
    columns = {"embedding": values[:, :3].tolist(), "age": values[:, 3]}
    return pa.table(columns), 5 + values @ [1.0, 2, 3, 4]


VECTOR_CONVERTERS = {
    "Arrow": lambda table: table,
    "pandas": pa.Table.to_pandas,
    "pandas lists": lambda table: pd.DataFrame(table.to_pydict(), index=[7] * len(table)),
    "Arrow in pandas": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "Polars list": pl.from_arrow,
    "Polars array": lambda table: pl.from_arrow(table).cast({"embedding": pl.Array(float, 3)}),
}


@pytest.mark.parametrize("library", VECTOR_CONVERTERS)
def test_vector_column_gives_one_feature_per_entry(fit_model, library):
    table, y = make_vector_table()
    X = VECTOR_CONVERTERS[library](table)
    assert_allclose(fit_model(X, y).predict(X), y, rtol=1e-9)


@pytest.mark.parametrize("library", VECTOR_CONVERTERS)
def test_vector_features_are_named_and_matched_by_name(library):
    (table, y), convert = make_vector_table(), VECTOR_CONVERTERS[library]
    fit = solve(convert(table), y)
    assert fit.names == ("embedding[1]", "embedding[2]", "embedding[3]", "age")
    assert_allclose(fit.coef, [1, 2, 3, 4])
    ragged = pa.array([[0.0] * (i % 3) for i in range(40)])
    assert_allclose(fit.predict(convert(table.select([1, 0]).append_column("tags", ragged))), y)
    column, y = convert(table)["embedding"], y - 4 * table["age"].to_numpy()
    assert_allclose(solve(column, y).predict(column), y)


def test_vector_column_in_dask_frame_with_empty_partition():
    table, y = make_vector_table()
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = dd.from_pandas(table.to_pandas().assign(y=y, row=range(40)), 4)
        kept = lazy[lazy.row >= 10]
        fit = solve(kept[["embedding", "age"]], kept.y)
        assert_allclose(fit.coef, [1, 2, 3, 4])
        assert_allclose(fit.predict(kept).compute(), y[10:])


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(("cell", "message"), [([1.0], "length 1"), (None, "None")])
def test_ragged_vector_column_is_located(make_frame, cell, message):
    X = make_frame({"embedding": [[1.0, 2.0], [3.0, 5.0], cell]})
    with pytest.raises(
        ValueError, match=f"'embedding' of X have length 2, but row 2 has {message}"
    ):
        solve(X, [1, 2, 3])


def filter_array(values, chunk_lengths, mask):
    lazy = da.from_array(values, (chunk_lengths, *values.shape[1:]))
    return lazy[da.from_array(mask, (chunk_lengths,))]


@pytest.mark.parametrize(
    ("y_chunks", "weight_chunks"), [((70, 10, 20), (30, 30, 40)), ((30, 30, 40), (30, 1, 69))]
)
def test_filtered_dask_arrays_with_different_block_boundaries(y_chunks, weight_chunks):
    rng = np.random.default_rng(2)
    X, y, weights, mask = rng.random((100, 3)), *rng.random((2, 100)), rng.random(100) < 0.7
    lazy_X, lazy_weights = (
        filter_array(X, (30, 30, 40), mask),
        filter_array(weights, weight_chunks, mask),
    )
    fit = solve(lazy_X, filter_array(y, y_chunks, mask), weights=lazy_weights)
    assert_allclose(fit.coef, solve(X[mask], y[mask], weights=weights[mask]).coef)
    with pytest.raises(ValueError, match=f"X has {mask.sum()} rows but y has length 100"):
        solve(lazy_X, filter_array(y, y_chunks, mask | True))


def test_dask_frame_with_repartitioned_target(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(3).random((90, 3)), columns=["a", "b", "y"])
    dd.from_pandas(frame, 3).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    lazy, frame = lazy[lazy.a > 0.3], frame[frame.a > 0.3]
    y = lazy.y.repartition(npartitions=1).repartition(npartitions=3)
    assert_allclose(solve(lazy[["a", "b"]], y).coef, solve(frame[["a", "b"]], frame.y).coef)


@pytest.mark.parametrize("library", ["pandas", "Polars list", "Arrow"])
@pytest.mark.parametrize("length", [2, 5])
def test_prediction_refuses_vectors_of_another_length(fit_model, library, length):
    (table, y), convert = make_vector_table(), VECTOR_CONVERTERS[library]
    resized = table.set_column(0, "embedding", pa.array(np.ones((40, length)).tolist()))
    with pytest.raises(ValueError, match=r"embedding\[[34]\]"):
        fit_model(convert(table), y).predict(convert(resized))
    with pytest.raises(ValueError, match=f"{length} columns, but the fit has 3"):
        solve(convert(table)["embedding"], y).predict(convert(resized)["embedding"])


def test_labelled_rows_with_vectors_are_predicted():
    table, y = make_vector_table()
    frame, fit = table.to_pandas(), solve(table, y)
    row = frame.iloc[0]
    for X in row, row.to_dict() | {"tags": [1, 2]}, next(frame.itertuples()):
        assert_allclose(fit.predict(X), y[:1])
    assert_allclose(fit.predict({"age": frame.age, "embedding": np.stack(frame.embedding)}), y)
    assert fit.predict(frame[:0]).shape == (0,)


def test_dask_vector_columns_are_predicted(tmp_path):
    table, y = make_vector_table()
    table.to_pandas().to_parquet(tmp_path / "rows.parquet", row_group_size=15)
    lazy = dd.read_parquet(tmp_path / "rows.parquet", split_row_groups=True)
    assert_allclose(LinearRegression().fit(lazy, y).predict(lazy), y)
    y = y - 4 * table["age"].to_numpy()
    assert_allclose(solve(lazy.embedding, y).predict(lazy.embedding).compute(), y)


def test_arrow_index_and_tensor_columns_are_features():
    table, y = make_vector_table()
    indexed = pa.Table.from_pandas(table.to_pandas().set_index("age"))
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(table["embedding"].to_pylist()))
    for X in indexed, table.set_column(0, "embedding", tensors):
        assert_allclose(solve(X, y).coef, [1, 2, 3, 4])


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("dtype", ["datetime64[ms]", "timedelta64[ms]", str])
def test_dates_and_numeric_text_are_refused_by_name(fit_model, make_frame, dtype):
    X = make_frame({"x": np.sqrt(np.arange(30)), "code": LABELS.astype(dtype)})
    with pytest.raises(ValueError, match="column 'code' of X"):
        fit_model(X, np.arange(30))


def test_sparse_frame_with_nonzero_fill_value(fit_model):
    frame, _, y = make_sparse_frame(float, False)
    assert_allclose(fit_model(frame - 0.1, y).predict(frame - 0.1), y, rtol=1e-8)


def test_sparse_targets_select_the_same_penalty_as_dense_ones():
    X = np.random.default_rng(0).standard_normal((60, 3))
    Y = pd.get_dummies(np.arange(60) % 4, sparse=True, dtype=float)
    actual, expected = (RidgeCV([0.1, 1e2], cv=3).fit(X, y) for y in (Y, Y.to_numpy()))
    assert (actual.alpha_, actual.best_score_) == (1e2, pytest.approx(expected.best_score_))
