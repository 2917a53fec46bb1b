"""One table, saved in the many ways that people save it."""

import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from normaleq import extras
from normaleq.errors import UsageError
from normaleq.tables.design_matrix import load_design
from normaleq.tables.table import Options
from tests.flats import CLEAN, EXPECTED, FLATS


def spelt(number, date="%Y-%m-%d"):
    text = FLATS.assign(Sold=FLATS["Sold"].dt.strftime(date))
    return text.assign(**{name: FLATS[name].map(number) for name in ("Größe", "Price")})


def german(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


FORMS = {
    "clean": CLEAN,
    "tabs": FLATS.to_csv(index=False, sep="\t"),
    "bars": FLATS.to_csv(index=False, sep="|"),
    "aligned": FLATS.to_string(index=False),
    "aligned, with an index": FLATS.to_string(),
    "decimal commas": FLATS.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FLATS.to_csv(index=False, decimal=","),
    "thousands": spelt("{:,}".format, "%m/%d/%Y").to_csv(index=False),
    "german": spelt(german, "%d.%m.%Y").to_csv(index=False, sep=";"),
    "french": spelt(lambda v: german(v).replace(".", "\u202f"), "%d/%m/%y").to_csv(
        index=False, sep=";"
    ),
    "currency": spelt("${:,}".format, "%b %d, %Y").to_csv(index=False),
    "timestamps": spelt(str, "%Y-%m-%dT02:00:00+02:00").to_csv(index=False),
    "titles": "Flats sold\nExported:,2024-11-30\nTarget,Price\n\n" + CLEAN,
    "units": CLEAN.replace("\n", "\nm²,count,,,EUR\n", 1),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n \n"),
    "padded": CLEAN.replace(",", " ,  "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "total": CLEAN + "Total,90,,,123456\nSource: made up\n",
    "sep line": "sep=;\n" + FLATS.to_csv(index=False, sep=";"),
    "R's write.csv": FLATS.to_csv(),
    "R's write.table": FLATS.rename(index=str).to_csv(
        sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC
    ),
    "capitals": CLEAN.replace("Price", "PRICE").replace("north", "North", 1),
    "old Mac": CLEAN.replace("\n", "\r"),
    "Windows": CLEAN.replace("\n", "\r\n"),
}


def assert_is_flats(table):
    assert_array_equal(table.X, EXPECTED)
    assert_array_equal(table.y, FLATS["Price"])
    assert table.names == ["Größe", "Rooms", "District[north]", "District[south]", "Sold"]
    assert table.dropped_row_count == 0


@pytest.mark.parametrize("form", FORMS)
def test_text_forms(load, form):
    assert_is_flats(load(FORMS[form]))


@pytest.mark.parametrize("negative", ["({:,.2f})", "(${:,.2f})", "$({:,.2f})", "{:.2f}-"])
@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_negatives_as_accounts_write_them(load, negative, share):
    rng = np.random.default_rng(0)
    values = (rng.uniform(0, 3000, (60, 2)) - 3000 * share).round(2)
    spell = np.vectorize(lambda v: negative.format(-v) if v < 0 else f"{v:.2f}")
    table = load(pd.DataFrame(spell(values), columns=["cash", "price"]).to_csv(index=False))
    assert_array_equal(np.c_[table.X, table.y], values)


def rows_of_four():
    return [[f"{i % 7}.5", f"{i % 5}.25", f"{i}", f"{i % 3}"] for i in range(60)]


def as_text(rows, separator=","):
    return "\n".join(map(separator.join, [["price", "a", "b", "c"], *rows]))


def test_a_row_that_lost_a_cell_is_not_fitted_shifted(load):
    rows = rows_of_four()
    del rows[40][1]
    table = load(as_text(rows), features=["a"])
    assert table.X[:, 0].tolist() == [i % 5 + 0.25 for i in range(60) if i != 40]
    assert table.dropped_row_count == 1 and "Line(s) 42 have fewer than 4" in " ".join(table.notes)


@pytest.mark.parametrize(
    ("cell", "cause"), [("50%", "has a unit"), ("1,234", "could be a decimal")]
)
def test_one_odd_cell_is_the_one_that_is_blamed(load, cell, cause):
    rows = rows_of_four()
    rows[40][1] = cell
    with pytest.raises(UsageError, match=f"'{cell}' at line 42, column 'a' {cause}"):
        load(as_text(rows, "\t"))


def test_a_few_thousands_among_zeros_are_read(load):
    rows = [[price, "1,250" if c == "7" else "0", c, d] for price, _, c, d in rows_of_four()]
    quoted = [[f'"{cell}"' for cell in row] for row in rows]
    assert load(as_text(quoted), features=["a"]).X.sum() == 1250


def test_a_footnotes_mark_is_not_a_negative_number(load):
    rows = rows_of_four()
    rows[40][2] = "(1)"
    with pytest.raises(UsageError, match="line 42, column 'b' is not a number"):
        load(as_text(rows))


def test_labels_in_brackets_stay_labels(load):
    rows = "".join(f"({i % 3}),{i}\n" for i in range(18))
    assert load("a,price\n" + rows).names == ["a[(1)]", "a[(2)]"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_encodings(load, encoding):
    assert_is_flats(load(CLEAN.encode(encoding)))
    assert_is_flats(load(CLEAN.encode(encoding), encoding=encoding))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-32", "cp1252"])
@pytest.mark.parametrize("name", ["café", "temp °C", "µg", "£", "naïve ±"])
def test_non_ascii_name_survives_decoding(load, name, encoding):
    assert load(f"{name},price\n1,$2\n3,$5\n".encode(encoding)).names == [name]


def test_utf8_is_the_default_with_or_without_a_bom(load):
    assert_is_flats(load(CLEAN.encode("utf-8-sig")))
    assert_is_flats(load(CLEAN.encode("utf-8-sig"), encoding="UTF8"))


@pytest.mark.parametrize(
    ("actual", "given"),
    [("cp1252", "utf-8"), ("utf-16", "utf-8"), ("utf-8", "no-such-codec"), ("utf-8", "hex")],
)
def test_a_decoding_error_names_the_option(load, actual, given):
    with pytest.raises(UsageError, match=f"cannot be decoded as {given}. Give its --encoding"):
        load(CLEAN.encode(actual), encoding=given)


def test_another_code_page_is_named_by_an_option(load):
    data = "площадь;цена\n1;2\n3;5\n".encode("cp1251")
    with pytest.raises(UsageError, match="--encoding"):
        load(data, "цена")
    assert load(data, "ЦЕНА", encoding="cp1251").names == ["площадь"]


def test_workbook_and_parquet(tmp_path):
    FLATS.to_excel(tmp_path / "a.XLSX", index=False, startrow=2, startcol=1, engine="openpyxl")
    FLATS.set_index(np.random.default_rng(0).permutation(30)).to_parquet(tmp_path / "a.parquet")
    for name in "a.XLSX", "a.parquet":
        assert_is_flats(load_design(tmp_path / name, "Price", [], Options()))


def test_a_missing_extra_is_one_line(monkeypatch, tmp_path):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    (tmp_path / "a.xlsx").touch()
    with pytest.raises(ImportError, match=r'^[^\n]*pip install "\.\[excel\]"$'):
        load_design(tmp_path / "a.xlsx", "y", [], Options())


@settings(max_examples=60)
@given(
    st.integers(0, 2**32),
    st.sampled_from(",;\t "),
    st.sampled_from(".,"),
    st.booleans(),
    st.integers(0, 4),
)
def test_numbers_come_back_or_the_file_is_refused(
    tmp_path_factory, seed, separator, decimal, header, places
):
    generator = np.random.default_rng(seed)
    values = (generator.standard_normal((8, 3)) * 10.0 ** generator.integers(0, 5, 3)).round(places)
    path = tmp_path_factory.mktemp("numbers") / "t.txt"
    options = {
        "sep": separator,
        "decimal": decimal,
        "header": header,
        "float_format": f"%.{places}f",
    }
    pd.DataFrame(values, columns=["a", "b", "c"]).to_csv(path, index=False, **options)
    try:
        table = load_design(path, "3", [], Options())
    except UsageError as refusal:
        could_be_thousands = ((abs(values) >= 1) & (abs(values) < 1000)).all()
        assert places == 3 and could_be_thousands and "--decimal" in str(refusal)
    else:
        assert_array_equal(np.c_[table.X, table.y], values)


def test_missing_values_are_counted(load):
    table = load("a,b,price\nNA,NA,NA\n1,x,2\n?,x,3\n2,,4\n3,None,5\n4,x,n/a\n5,None,7\n")
    assert (table.dropped_row_count, table.X.tolist()) == (4, [[1, 1], [3, 0], [5, 0]])


def test_names_and_ids_are_left_out_aloud(load):
    text = FLATS.assign(Owner=[f"id{i}" for i in range(30)]).to_csv(index=False)
    assert_is_flats(table := load(text))
    assert any("'Owner'" in note and "left out" in note for note in table.notes)
    assert load(text, categorical=("owner", "rooms")).X.shape == (30, 4 + 4 + 29)


@pytest.mark.parametrize(
    ("text", "cause", "option"),
    [
        (
            'g,a,price\n"x\ny",1,2\n\nx,2,3\nx,oops,4\nx,4,5\n',
            "'oops' at line 6, column 'a'",
            {"categorical": ("a",)},
        ),
        ("a,price\n1,2\n2,3\ninf,4\n3,5\n", "line 4, column 'a'", None),
        ("a;price\n1.234;2\n2.345;3\n3.456;5\n", "--decimal", {"decimal": ","}),
        ("a\tprice\n1,234\t2\n2,345\t3\n3,456\t5\n", "--decimal", {"decimal": "."}),
        ("a,price\n01/02/2024,2\n03/04/2024,3\n05/04/2024,1\n", "--dates", {"dates": "dmy"}),
        (
            "a,price\n2024-01-02,2\n2024-02-30,3\n2024-03-01,1\n",
            "line 3, column 'a' is not a date",
            None,
        ),
        ("a,price\nM,1\nF,2\nm,3\nM,4\nF,1\nM,3\n", "same as 'M'", {"categorical": ("a",)}),
        ("a,price\n10%,1\n20%,2\n0.3,3\n", "line 4.*is not in %.*--missing", None),
        ("a,price\n1,2\n1,000,3\n2,4\n5,1\n", "line 3 has 3 values", None),
        ("a,prices\n1,2\n2,3\n", "Did you mean 'prices'", None),
        ("price,Price ,PRICE\n1,2,3\n2,5,1\n".replace("price", "pRice"), "both called", None),
        ("a,price\n1,x\n2,y\n", "holds text", None),
        ("a,price\n", "no rows", None),
        ("", "empty", None),
        ("1,2\n3,5\n", "from 1 to 2", None),
    ],
)
def test_what_is_wrong_or_ambiguous_is_refused(load, text, cause, option):
    with pytest.raises(UsageError, match=cause):
        load(text)
    if option:
        assert len(load(text, **option).y) > 2


def test_a_header_of_numbers_is_not_taken_for_data(load):
    text = "0,1,2\n1.5,2,3\n4,5,7\n1,1,0\n"
    with pytest.raises(UsageError, match="--header 1"):
        load(text, "2")
    assert load(text, "2", header=1).y.tolist() == [3, 7, 0]
    assert load(text, "2", header=0).y.tolist() == [1, 2, 5, 1]


@pytest.mark.parametrize(
    ("fitted", "target", "new", "expected"),
    [
        ("x;y\n1,5;3\n2,5;5\n", "y", "x\n3,5\n4,25\n", [[3.5], [4.25]]),
        ("x;y\n1.000,5;3\n2.000,5;5\n", "y", "x\n1.700\n2.400\n", [[1700], [2400]]),
        ("g,y\nA a,1\nB b,2\nA a,3\nB b,1\n", "y", "g,id\nA a,1\nB b,\n", [[0], [1]]),
        ("9 1 4\n8 2 7\n5 3 1\n", "1", "6 7\n", [[6, 7]]),
        ("d,y\n13/01/1970,1\n14/01/1970,2\n", "y", "d\n01/02/1970\n", [[31]]),
        ("g,y\n1,1\nb,2\nb,3\nb,1\n1,4\n", "y", "g,z\n1,0\n1,0\n", [[0], [0]]),
    ],
)
def test_a_second_file_is_read_like_the_first(load, tmp_path, fitted, target, new, expected):
    (tmp_path / "new.csv").write_text(new, "utf-8")
    assert load(fitted, target).encode_file(tmp_path / "new.csv")[0].tolist() == expected
