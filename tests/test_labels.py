"""Labels and masks are honoured, or the input is refused."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from normaleq import Accumulator, inference, solve
from normaleq.estimator import LinearRegression

FLATS = pd.DataFrame({"area": [50.0, 80, 65, 120], "rooms": [1.0, 3, 2, 3]}, index=list("wxyz"))
PRICE = 10 + 2 * FLATS.area + 5 * FLATS.rooms


def test_one_row_is_matched_by_its_labels():
    fit = solve(FLATS, PRICE)
    for row in {"rooms": 2, "area": 100}, {"note": "new", "rooms": 2, "area": 100}, [100, 2]:
        assert_allclose(fit.predict(pd.Series(row)), [220])
    with pytest.raises(ValueError, match="lacks the column.*'area'"):
        fit.predict(pd.Series({"rooms": 2, "size": 100}))
    single = solve(FLATS[["area"]], 2 * FLATS.area)
    assert_allclose(single.predict(pd.Series({"rooms": 2, "area": 100})), [200])
    assert_allclose(single.predict(FLATS.area), 2 * FLATS.area)


@pytest.mark.parametrize("fit", [solve, inference, Accumulator().update])
def test_the_same_labels_in_another_order_are_refused(fit):
    with pytest.raises(ValueError, match=r"different orders.*y\.loc\[X\.index\]"):
        fit(FLATS, PRICE[::-1])
    with pytest.raises(ValueError, match=r"weights\.loc\[y\.index\]"):
        fit(FLATS.to_numpy(), PRICE, weights=PRICE[::-1])


def test_other_labels_are_paired_by_position():
    assert_allclose(solve(FLATS, PRICE.reset_index(drop=True)).coef, [2, 5])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_column_that_first_appears_in_a_later_chunk_is_named(frame):
    first = Accumulator().update(frame({"a": [1, 0, 1], "b": [0, 1, 0]}), [1, 2, 3])
    later = frame({"a": [1, 0, 0], "b": [0, 1, 0], "c": [0, 0, 1]}), [1, 2, 3]
    with pytest.raises(ValueError, match="column.*'c'.*earlier"):
        first.update(*later)
    assert first.rows == 3


def test_targets_are_matched_by_name_between_chunks():
    Y = pd.DataFrame({"up": PRICE, "down": -PRICE})
    fit = Accumulator().update(FLATS, Y).update(FLATS, Y[["down", "up"]]).solve()
    assert_allclose(fit.coef, [[2, -2], [5, -5]])


@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y, w: solve(X, y, weights=w),
        lambda X, y, w: inference(X, y, weights=w),
        lambda *data: Accumulator().update(*data),
        lambda *data: LinearRegression().fit(*data),
        lambda *data: LinearRegression().partial_fit(*data),
    ],
)
@pytest.mark.parametrize("where", [0, 1, 2])
def test_a_masked_value_is_a_missing_one(fit, where):
    data = [np.arange(5.0)[:, None], 2 * np.arange(5.0), np.ones(5)]
    data[where][3] = 999
    data[where] = np.ma.masked_equal(data[where], 999)
    with pytest.raises(ValueError, match="missing.*row 3"):
        fit(*data)
    data[where] = list(data[where])
    with pytest.raises(ValueError, match="missing.*row 3"):
        fit(*data)


def test_a_masked_value_is_not_predicted_from():
    X, masked = np.arange(4.0)[:, None], np.ma.masked_equal([[1], [-999]], -999)
    for model in solve(X, X[:, 0]), LinearRegression().fit(X, X[:, 0]):
        with pytest.raises(ValueError, match="missing.*row 1"):
            model.predict(masked)


def test_indexes_with_several_levels():
    index = pd.MultiIndex.from_product([["n", "s"], [1, 2]])
    X, y = FLATS.set_axis(index), PRICE.set_axis(index)
    for other in PRICE, y.swaplevel(), pd.concat({"all": y}), PRICE.reset_index(drop=True):
        assert_allclose(solve(X, other).coef, [2, 5])
    for other in y[::-1], y.swaplevel().sort_index():
        with pytest.raises(ValueError, match="different orders"):
            solve(X, other)


def test_a_named_tuple_or_a_dict_is_matched_by_name():
    fit = solve(FLATS, PRICE)
    assert_allclose(fit.predict(next(FLATS[["rooms", "area"]].itertuples())), [115])
    assert_allclose(fit.predict({"rooms": 2, "area": 100}), [220])
    assert_allclose(fit.predict({"rooms": [2, 1], "area": [100, 50]}), [220, 115])
    with pytest.raises(ValueError, match=r"LazyFrame.*collect\(\)"):
        solve(pl.from_pandas(FLATS).lazy(), PRICE)
