"""Inputs with a plausible wrong reading: each gives the expected values, or a usable refusal."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from normaleq.errors import UsageError
from normaleq.tables.design_matrix import load_design
from normaleq.tables.table import Options
from tests.helpers import command

ROWS = [("Ann", 3, 5), ("Bob", 8, 2), ("Cy", 1, 9), ("Dee", 9, 4), ("Eve", 4, 11), ("Flo", 12, 3)]
X = [x for _, x, _ in ROWS]


def build_text(header="name,x,y", template="{name},{x},{y}"):
    """Return six rows with y = 2x + 1. The sums are x = 37 and y = 80."""
    lines = [template.format(name=name, x=x, z=z, y=2 * x + 1) for name, x, z in ROWS]
    return "\n".join([header, *lines, ""])


def format_column(cells):
    return "x,y\n" + "".join(f'"{cell}",{index}\n' for index, cell in enumerate(cells))


@pytest.fixture
def load_text(tmp_path):
    def load_file(text, features=("x",), target="y", **options):
        (path := tmp_path / "table.csv").write_text(text, "utf-8")
        return load_design(path, target, features, Options(**options))

    return load_file


@pytest.fixture
def encode_text(tmp_path):
    def encode_file(design, text):
        (path := tmp_path / "new.csv").write_text(text, "utf-8")
        return design.encode_file(path)

    return encode_file


@pytest.mark.parametrize(
    "text",
    [
        build_text("name\ty\tx\tz", "{name}\t{y}\t{x}\t{z}\t"),
        build_text('"name","y","x","z"', '"{name}",{y},{x},{z},'),
        build_text("code,name,x,y\nT00,Total,37,80", "R{x},{name},{x},{y}"),
        build_text("name,unit,year,x,y", "{name},t,2020,{x},{y}") + "Total,t,2020,37,80\n",
        build_text() + "\nMean,6.17,13.33\nSD,4.17,8.33\nSEM,1.70,3.40\n",
        build_text("name,x,y\nAverage,6.17,13.33"),
        build_text().replace("Dee", "East Total,12,27\nDee") + "West Total,25,53\nTotal,37,80\n",
        build_text("x,y\n$000,$000", "{x},{y}"),
        *(
            build_text(f"name,x,y\n{units}")
            for units in (",km,1000 t", ",(000s),($000)", ",m,10^3 Pa", ",t,2015=100")
        ),
        build_text("name,x,y\n(1),(2),(3)"),
    ],
)
def test_only_observations_are_fitted(load_text, text):
    design = load_text(text)
    assert (design.X[:, 0].tolist(), design.y.tolist()) == (X, [2 * x + 1 for x in X])


@pytest.mark.parametrize(
    "text",
    [
        build_text() + "# Zed,5,999\n",
        build_text() + "Count,6,6\n",
        build_text() + "Max,12,25\n",
        build_text("x,y", "{x},{y}") + "\n37,80\n",
        build_text("x,y\n37,80", "{x},{y}"),
    ],
)
def test_ambiguous_rows_option_resolves_the_refusal(load_text, text):
    with pytest.raises(UsageError, match=r"at line \d, column .*--ambiguous-rows"):
        load_text(text)
    assert load_text(text, ambiguous_rows="drop").X[:, 0].tolist() == X
    assert len(load_text(text, ambiguous_rows="keep").y) == 7


def test_ambiguous_rows_option_on_the_command_line(tmp_path):
    (path := tmp_path / "table.csv").write_text(build_text() + "# Zed,5,999\n")
    result = command("fit", path, "--target", "y", "--json", "--ambiguous-rows", "drop")
    assert json.loads(result.stdout)["rows_used"] == 6


@pytest.mark.parametrize("label", ["SD", "Max", "Total Recall"])
def test_an_observation_with_a_summary_word_is_fitted(load_text, label):
    text = build_text("name,x,z,y", "{name},{x},{z},{y}") + f"{label},20,,41\n"
    assert load_text(text).X[:, 0].tolist() == [*X, 20]


@pytest.mark.parametrize("labels", [["Partial", "Subtotal"] * 4, ["K", "Mg"] * 3 + ["K", "Na"]])
def test_categorical_keeps_every_label(load_text, labels):
    design = load_text(format_column(labels), categorical=("x",))
    assert (design.features[0].levels, len(design.y)) == (sorted(set(labels)), 8)


def test_a_label_does_not_select_the_decimal_mark(load_text, encode_text):
    text = 'name,x,y\n"1,4-dioxane",1.125,9\nb,1.375,11\nc,2.125,17\n'
    assert (design := load_text(text)).X[:, 0].tolist() == [1.125, 1.375, 2.125]
    assert encode_text(design, 'name,x\n"1,4-dioxane",1.422\n')[0].tolist() == [[1.422]]
    text = "model;x;y\n1.6 TDI;1;12.500\nElektro;2;14.500\n"
    with pytest.raises(UsageError, match="'12.500' at line 2.*--decimal"):
        load_text(text)
    assert load_text(text, decimal=",").y.tolist() == [12_500, 14_500]


def test_a_label_in_a_sheet_does_not_select_the_decimal_mark(tmp_path):
    frame = pd.DataFrame({"g": ["1,5 l", "b"], "x": ["1.125", "2.125"], "y": [0.5, 1]})
    frame.to_excel(path := tmp_path / "table.xlsx", index=False)
    assert load_design(path, "y", ["x"], Options()).X[:, 0].tolist() == [1.125, 2.125]


@pytest.mark.parametrize("frequency", ["7h", "25h"])
def test_the_date_of_a_timestamp_is_no_row_name(load_text, frequency):
    frame = pd.DataFrame({"x": pd.date_range("2024-01-01", periods=6, freq=frequency), "y": X})
    with pytest.raises(UsageError, match="line 2 has 3 values for 2 columns.*--header 0"):
        load_text(text := frame.to_string(index=False))
    assert load_text(text, (), "3", header=0).y.tolist() == X


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["(12%)", "4%", "(25%)"], {}, [-12, 4, -25]),
        (["1000 t", "500 t"], {}, [1000, 500]),
        (["1970-01-02 00:00:00 +0000 UTC", "1970-01-03 06:00:00 +0600 +06"], {}, [1, 2]),
        (["00-Jan-01", "00-Jan-02"], {}, [10_957, 10_958]),
        (["24-Jan-01", "24-Jan-02"], {"dates": "ymd"}, [19_723, 19_724]),
        (["01-Jan-24", "01-Feb-24"], {}, [19_723, 19_754]),
        (["99/12/31", "00/01/01"], {}, [10_956, 10_957]),
    ],
)
def test_cell_values(load_text, cells, options, expected):
    assert_allclose(load_text(format_column(cells), **options).X[:, 0], expected, rtol=1e-15)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["$1k", "€2k", "$4k"], r"'€2k' at line 3.* is not in \$k"),
        (["24-Jan-01", "24-Jan-02"], "'24-Jan-01' at line 2.*--dates dmy or ymd"),
        (["2010-11", "2011-12", "2012-13"], "'2012-13' at line 4.*--categorical"),
        (["1st try", "", "2 bubbles"], "'1st try' at line 2.*--drop"),
    ],
)
def test_cell_refusals(load_text, cells, message):
    with pytest.raises(UsageError, match=message):
        load_text(format_column(cells))


def test_a_first_row_with_a_label_among_numeric_looking_labels(load_text):
    text = "<1Mo,8\n1-3Mo,9\n1-2Yr,4\n<1Mo,5\n1-3Mo,2\n1-2Yr,3\n"
    assert load_text(text, (), "2").y.tolist() == [8, 9, 4, 5, 2, 3]


def test_a_first_row_of_zero_and_one(load_text):
    with pytest.raises(UsageError, match="'0,1' at line 1.*--header 1"):
        load_text(text := build_text("0,1", "{x},{y}"), (), "2")
    assert load_text(text, (), "1", header=1).X[:, 0].tolist() == X
    for text in "0,1\n1,3\n2,5\n4,9\n", "0,1\n1,1\n0,0\n1,0\n":
        assert len(load_text(text, (), "2").y) == 4


@pytest.mark.parametrize(
    "preamble", ["GNP 1982 Dollars\nsource: digest", "/* rates\n*/\n<1960 Q1 >"]
)
def test_a_prose_preamble_with_a_numbered_target(load_text, preamble):
    design = load_text(build_text(f"{preamble}\nx z y", "{x} {z} {y}"), (), "3")
    assert (design.names, design.X[:, 0].tolist()) == (["x", "z"], X)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("name,x,z\nA,1,0\nB,0,1\nC,1,0\nD,0,1\nE,0,0\nF,2,2\n", [True] * 6),
        ("name,x,z\nlow,1.5,1.25\nmean,2.5,2.25\nhigh,3.5,3.25\n", [True] * 3),
        ("name,x,z\nA,unknown,unknown\nB,2,1\nC\n", [False, True, False]),
        ("name,x,z\nA,1,1\n,,\nB,2,5\nTotal,3,6\n", [True, False, True, False]),
        ('x\n1\n\n3\n""\n\n', [True, False, True, False]),
    ],
)
def test_predict_has_an_output_row_for_every_row(load_text, encode_text, text, expected):
    _, is_complete, lines = encode_text(load_text(build_text()), text)
    assert (is_complete.tolist(), lines.tolist()) == (expected, list(range(2, len(expected) + 2)))


@pytest.mark.parametrize(("fitted", "new"), [("40:00", "1:01:00"), ("1:01:00", "59:00")])
def test_predict_refuses_another_time_format(load_text, encode_text, fitted, new):
    with pytest.raises(UsageError, match=f"'{new}' at line 2.*h:mm:ss"):
        encode_text(load_text(format_column([fitted] * 2)), f"x\n{new}\n")


def test_parquet_markers_and_float_categories(tmp_path, encode_text):
    frame = pd.DataFrame({"t": pd.to_datetime([-25567, 1, 2, None, 4], unit="D"), "y": range(5)})
    frame["c"] = pd.Categorical(np.resize([1.0, 2.0], 5))
    frame.to_parquet(path := tmp_path / "table.parquet")
    design = load_design(path, "y", [], Options(missing=("1900-01-01",)))
    assert design.X.tolist() == [[1, 1], [2, 0], [4, 0]]
    assert encode_text(design, "t,c\n1970-01-06,2.0\n")[0].tolist() == [[5, 1]]


def test_company_named_total_is_an_observation(load):
    countries = ["France", "Japan", "Italy"] * 4
    names = [*"ABCDE", "Total", *"FGHIJK"]
    rows = [
        f"{n},{c},{i * i % 11},{i + 3}\n"
        for i, (n, c) in enumerate(zip(names, countries, strict=True))
    ]
    for ordered_rows in rows, rows[6:] + rows[:6]:
        assert sorted(load("name,country,x,price\n" + "".join(ordered_rows)).y) == [*range(3, 15)]
