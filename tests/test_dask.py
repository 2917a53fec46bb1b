import os

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.distributed import Client, LocalCluster
from numpy.testing import assert_allclose

from normaleq import Accumulator, SolveError, solve
from normaleq.estimator import LinearRegression
from tests.helpers import draw, error, exact
from tests.test_streaming import assert_as_good_as_qr


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "5s"}),  # to a worker that has died
        LocalCluster(n_workers=2, **options) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize("condition", [1, 1e10])
def test_dask_arrays_on_a_cluster(cluster, condition):
    X, y = draw(3, 9000, 5, condition, offset=1e9 if condition == 1 else 1)
    lazy = da.from_array(X, chunks=((0, 1, 4999, *[400] * 10), (2, 3)))
    with cluster.as_current():
        assert_as_good_as_qr(solve(lazy, da.from_array(y, chunks=700)), X, y)


def test_a_worker_killed_partway(cluster, tmp_path):
    X, y = draw(4, 20_000, 4)
    marker, parent = tmp_path / "killed", os.getpid()

    def die_once(block, block_id=None):
        if block_id[0] == 6 and os.getpid() != parent and not marker.exists():
            marker.touch()
            os._exit(1)
        return block

    lazy = da.from_array(X, chunks=(2000, 4))
    with cluster.as_current():
        survived = solve(lazy.map_blocks(die_once, dtype=float), y)
        assert marker.exists()
        assert error(survived.coef, solve(lazy, y).coef, X) < 1e-14


def test_dask_frames_and_filtered_arrays():
    X, y = draw(5, 3000, 3)
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=y, w=np.abs(y))
    lazy = dd.from_pandas(frame, npartitions=4)
    lazy, frame = lazy[lazy.a > -1], frame[frame.a > -1]
    expected = solve(frame[["a", "b", "c"]], frame.y, weights=frame.w)
    for target in lazy.y, frame.y.to_numpy():
        fit = solve(lazy[["a", "b", "c"]], target, weights=lazy.w)
        assert fit.names == ("a", "b", "c")
        assert_allclose(fit.predict(lazy).compute(), expected.predict(frame))
    A, b = da.from_array(X, chunks=500), da.from_array(y, chunks=500)
    assert_allclose(solve(A[b > 2], b[b > 2]).coef, solve(X[y > 2], y[y > 2]).coef)
    with pytest.raises(ValueError, match="3000 rows but y has length 2999"):
        solve(A, y[1:])


@pytest.fixture
def table(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((2000, 6)), columns=list("abuvwx"))
    frame = frame.assign(k=rng.integers(0, 5, 2000), y=1 + 2 * frame.a - frame.b + frame.u / 9)
    dd.from_pandas(frame, npartitions=5).to_parquet(tmp_path)
    return frame, dd.read_parquet(tmp_path), solve(frame[["a", "b"]], frame.y)


def test_a_parquet_frame_with_targets_of_any_kind(table):
    frame, lazy, expected = table
    X = lazy[["a", "b"]]
    for y in frame.y.to_numpy(), frame.y, lazy.y, lazy.y.repartition(npartitions=2):
        for weights in None, np.full(2000, 2.0), lazy.k * 0 + 1:
            assert_allclose(solve(X, y, weights=weights).coef, expected.coef)
    assert_allclose(solve(X, lazy[["y", "u"]]).coef[:, 0], expected.coef)
    assert_allclose(solve(X, dd.from_pandas(frame[["y", "u"]], 3)).coef[:, 0], expected.coef)
    assert_allclose(expected.predict(lazy).compute(), expected.predict(frame))


def test_predict_on_one_dimension(table):
    frame, lazy, two = table
    one, column = solve(frame.a, frame.y), frame.a.to_numpy()
    for X in da.from_array(column, chunks=300), lazy.a:
        assert_allclose(one.predict(X).compute(), one.predict(column))
    assert_allclose(two.predict(da.ones(2)), two.predict([1, 1]))


def test_unused_columns_are_not_read(table, monkeypatch):
    from pyarrow import parquet

    def spy(self, *args, columns=None, **kwargs):
        read.update(columns or "all")
        return real(self, *args, columns=columns, **kwargs)

    frame, lazy, expected = table
    read, real = set(), parquet.ParquetFile.read
    monkeypatch.setattr(parquet.ParquetFile, "read", spy)
    for y in lazy.y, frame.y.to_numpy():
        solve(lazy[["a", "b"]], y)
    expected.predict(lazy).compute()
    assert {name for name in read if not name.startswith("__")} == {"a", "b", "y"}


def test_shuffled_rows_are_paired_rightly_or_refused(table):
    frame, lazy, expected = table
    for shuffled in lazy.sort_values("k"), lazy.set_index("k"), lazy.merge(lazy[["x"]], on="x"):
        X = shuffled[["a", "b"]]
        assert_allclose(solve(X, shuffled.y).coef, expected.coef)
        others = shuffled.y.repartition(npartitions=2), frame.y.to_numpy(), shuffled.y.values
        for y in others:
            with pytest.raises(ValueError, match="cannot be paired.*persist"):
                solve(X, y)
        kept = shuffled.persist()
        assert_allclose(
            solve(kept[["a", "b"]], kept.y.repartition(npartitions=1)).coef, expected.coef
        )


def test_options_are_honoured_or_refused():
    X, y = draw(6, 500, 3, condition=1e8)
    lazy = da.from_array(X, chunks=200)
    assert error(solve(lazy, y, tol=1e-6).coef, exact(X, y)[0], X) < 1e-6
    with pytest.raises(SolveError, match="tol=1e-12"):
        solve(lazy, y, tol=1e-12)
    for option in {"max_iter": 5}, {"callback": print}:
        with pytest.raises(ValueError, match=f"no steps for {[*option][0]}"):
            solve(lazy, y, **option)


def test_every_interface_pairs_shuffled_rows_rightly_or_refuses(table):
    frame, lazy, expected = table
    shuffled = lazy.sort_values("k")
    X, y = shuffled[["a", "b"]], shuffled.y
    assert_allclose(LinearRegression().fit(X, y).coef_, expected.coef)
    assert_allclose(Accumulator().update(X, y).solve().coef, expected.coef)
    for call in lambda: solve(X.compute(), y), lambda: expected.predict(shuffled):
        with pytest.raises(ValueError, match="cannot be paired.*persist"):
            call()


def test_the_same_labels_in_another_order_are_refused(table):
    frame, _, expected = table
    mixed = frame.sample(frac=1, random_state=0)
    X, y = dd.from_pandas(frame[["a", "b"]], 4), dd.from_pandas(mixed.y, 3, sort=False)
    for pair in (X, mixed.y), (X, y), (frame[["a", "b"]], y):
        with pytest.raises(ValueError, match="different orders"):
            solve(*pair)
    assert_allclose(solve(X, dd.from_pandas(frame.y, 7)).coef, expected.coef)


def test_a_categorised_frame_and_an_empty_one(table):
    frame, lazy, expected = table
    coded = dd.from_pandas(frame, 4).categorize(["k"])
    assert_allclose(solve(coded[["a", "b"]], coded.y).coef, expected.coef)
    none = lazy[lazy.a > 99]
    with pytest.raises(ValueError, match="X has no rows"):
        solve(none[["a"]], none.y)
