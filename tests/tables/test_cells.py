"""Numbers, dates and labels, in text, spreadsheets and Parquet."""

import re

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from normaleq.errors import UsageError

NUMBERS = [str(3 * index + 100) for index in range(12)]


def match_refusal(cell, column, option):
    return pytest.raises(
        UsageError, match=rf"{re.escape(repr(cell))} at (line|row) \d+, column '{column}'.*{option}"
    )


def compute_days(*timestamps):
    return [[pd.Timestamp(text, tz="UTC").timestamp() / 86_400] for text in timestamps]


@pytest.mark.parametrize("cell", ["124¹", "10³", "7₂", "⑤", "1½", "2.5²"])
def test_a_superscript_is_no_digit(load_columns, cell):
    with match_refusal(cell, "x", "--missing"):
        load_columns({"x": [*NUMBERS, cell]})


def test_a_column_of_powers_is_refused(load_columns):
    with match_refusal("10³", "x", "--categorical"):
        load_columns({"x": ["10³", "10⁴", "10⁻²"] * 4})


def test_full_width_digits_and_squared_units_are_read(load_columns):
    design = load_columns({"x": ["１２.5", "7"], "area": ["40 m²", "55 m²"]})
    assert design.X.tolist() == [[12.5, 40], [7, 55]]


@pytest.mark.parametrize("cell", ["50%", "5k", "$5", "3 kg", "13:05", "2024-01-01"])
def test_predict_refuses_a_unit_that_was_not_fitted(load_columns, write_columns, cell):
    with pytest.raises(UsageError, match=rf"{re.escape(cell)}' at \w+ [12], column 'x'"):
        load_columns({"x": NUMBERS}).encode_file(write_columns({"x": [cell]}, "new"))


@pytest.mark.parametrize(("unit", "cell"), [("%", "0.5"), ("k", "5000"), (" kg", "5 lb")])
def test_predict_needs_the_fitted_unit(load_columns, write_columns, unit, cell):
    design = load_columns({"x": [number + unit for number in NUMBERS]})
    assert design.encode_file(write_columns({"x": [f"7{unit}"]}, "new"))[0].tolist() == [[7]]
    with pytest.raises(UsageError, match=f"column 'x' is not in {unit.strip()}"):
        design.encode_file(write_columns({"x": [cell]}, "new"))


@pytest.mark.parametrize(("first", "second"), [("t", "T"), ("a_b", "a b")])
def test_predict_does_not_feed_two_features_from_one_column(
    load_columns, write_columns, first, second
):
    design = load_columns({first: [1, 2, 4], second: [5, 3, 9]})
    path = write_columns({second: [7], first: [8]}, "new")
    assert design.encode_file(path)[0].tolist() == [[8, 7]]
    with pytest.raises(UsageError, match=f"needs each of '{first}', '{second}'"):
        design.encode_file(write_columns({first: [1]}, "new"))


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("Mon Jan 01 2024 12:00:00 GMT+0200", "2024-01-01 10:00"),
        ("Mon Jan 01 2024 12:00:00 GMT-0330 (Newfoundland Standard Time)", "2024-01-01 15:30"),
        ("2024-01-01 12:00 UTC+2", "2024-01-01 10:00"),
        ("2024-01-01 12:00 UTC-10", "2024-01-01 22:00"),
        ("2024-01-01T12:00:00.5-00:30", "2024-01-01 12:30:00.5"),
        ("2024-11-03 01:30 EDT", "2024-11-03 05:30"),
        ("2024-11-03 01:30 EST", "2024-11-03 06:30"),
        ("Sun, 14 Jul 2024 1:30 PM CEST", "2024-07-14 11:30"),
    ],
)
def test_time_zones(load_columns, cell, expected):
    design = load_columns({"t": [cell, "2024-01-01T00:00:00Z"]})
    assert_allclose(design.X, compute_days(expected, "2024-01-01"), rtol=1e-15)


@pytest.mark.parametrize("zone", [" CST", " IST", " BST", " XYZ", ""])
def test_an_unknown_zone_is_refused(load_columns, zone):
    with match_refusal(cell := f"2024-03-01 12:00{zone}", "t", "--drop"):
        load_columns({"t": ["2024-01-01 12:00 EST", cell]})


def test_predict_needs_a_zone_if_the_fitted_dates_have_one(load_columns, write_columns):
    design = load_columns({"t": ["2024-01-01 12:00+02:00", "2024-01-02 12:00+02:00"]})
    with pytest.raises(UsageError, match="column 't' needs a time zone"):
        design.encode_file(write_columns({"t": ["2024-01-03 12:00"]}, "new"))


@pytest.mark.parametrize("mark", "-/.")
def test_a_two_digit_year_may_come_first(load_columns, write_columns, mark):
    cells = [text.replace("-", mark) for text in ("24-01-06", "24-02-28")]
    with match_refusal(cells[0], "d", "--dates dmy or ymd"):
        load_columns({"d": cells})
    design = load_columns({"d": cells}, dates="ymd")
    assert design.X.tolist() == compute_days("2024-01-06", "2024-02-28")
    design = load_columns({"d": [*cells, f"99{mark}12{mark}31"]})
    assert design.X.tolist() == compute_days("2024-01-06", "2024-02-28", "1999-12-31")
    X = design.encode_file(write_columns({"d": [f"03{mark}02{mark}01"]}, "new"))[0]
    assert X.tolist() == compute_days("2003-02-01")


def test_years_on_both_sides_of_the_century_pivot_are_refused(load_columns):
    with pytest.raises(UsageError, match="column 'd' could be in either century"):
        load_columns({"d": [f"15-Jan-{year:02}" for year in range(100)]})


@pytest.mark.parametrize(
    "labels", [["AABB", "AaBb", "aabb"], ["AAbb", "aaBB", "x"], ["ABC", "abc"]]
)
def test_case_distinguishes_labels(load_columns, write_columns, labels):
    with pytest.raises(UsageError, match="column 'g' may or may not be the same.*--categorical"):
        load_columns({"g": labels * 4})
    design = load_columns({"g": labels * 4}, categorical=("g",))
    assert design.features[0].levels == sorted(labels)
    assert (
        design.encode_file(write_columns({"g": labels}, "new"))[0].tolist()
        == design.X[: len(labels)].tolist()
    )


def test_ordinary_capitalisation_is_one_label(load_columns, write_columns):
    design = load_columns({"g": ["north", "North", "NORTH", "north", "south", "south"]})
    assert (design.names, design.X[:, 0].tolist()) == (["g[south]"], [0, 0, 0, 0, 1, 1])
    assert design.encode_file(write_columns({"g": ["SOUTH"]}, "new"))[0].tolist() == [[1]]


def test_a_remark_costs_no_rows(load_columns):
    design = load_columns({"x": NUMBERS, "remark": [None] * 10 + ["outlier"] * 2})
    assert (design.names, len(design.y)) == (["x"], 12)
    columns = {"x": NUMBERS, "remark": [None] * 8 + ["check", "late"] * 2}
    with match_refusal("check", "remark", "--drop"):
        load_columns(columns)
    assert len(load_columns(columns, drop=["remark"]).y) == 12
    assert len(load_columns(columns, features=["x", "remark"]).y) == 4


def test_terms_have_unique_names(load_columns):
    design = load_columns({"g": ["a", "b"] * 6, "g[b]": NUMBERS, "(intercept)": NUMBERS})
    assert design.names == ["g[b]", "g[b] (2)", "(intercept) (2)"]
