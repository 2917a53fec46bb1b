"""Text tables as agencies, libraries and spreadsheets publish them."""

import bz2
import gzip
import lzma
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from normaleq.errors import UsageError


@pytest.mark.parametrize(
    "footer",
    [
        "Total,5,6\n\n",
        "Total,,6\r\n,,\r\n\r\nSource: made up,,\n",
        "Average,1.5,2.5",
        "\nSource: Smith, Jones and others\n# the end\n",
    ],
)
def test_footers(table, footer):
    table.check(table.load("a,b,y\n" + table.body() + footer), note="totals")


def test_a_subtotal_is_no_category_and_average_may_be_one(table):
    body = table.body("Average,{},{},{}").replace("\nAverage", "\nSubtotal,9,9,9\nGood", 1)
    found = table.load("grade,a,b,y\n" + body, ambiguous_rows="drop")
    assert found.names == ["grade[Good]", "a", "b"]
    assert_array_equal(found.y, table.y)


@pytest.mark.parametrize("later", ["x", '"x"', 'x"'])
def test_an_unclosed_quote(table, later):
    rows, half = table.body("{},{},x,{}").splitlines(), table.rows // 2
    rows[half] = rows[half].replace("x", '"x')
    rows[half + 4] = rows[half + 4].replace("x", later)
    with pytest.raises(UsageError, match=f"quote opens on line {half + 2} "):
        table.load("\n".join(["a,b,g,y", *rows]))


def test_quotes_that_are_meant(table):
    body = table.body('{},5" pipe,"two\nlines, ""quoted""",{},{}')
    table.check(table.load("a,g,h,b,y\n" + body))
    table.check(table.load("a,b,g,y,h\n" + table.body('{},{},"x\nz",{},u')))


def test_comments(table):
    body = table.body(" {}   {}  {}").replace("\n", '\n# a "pause\n', 3)
    table.check(table.load("# Made up\n#\n# a b (mm) y\n" + body))
    table.check(table.load("#a,b,y\n" + table.body()))
    table.check(table.load(misfit := "#      b y (mm)\n" + body, "3"))
    with pytest.raises(UsageError, match="no column 'b'.*--header.* from 1 to 3"):
        table.load(misfit, "b")
    with pytest.raises(UsageError, match="line 2 has 4 values for 2 columns.*--header"):
        table.load("b y (mm)\n" + table.body("1950 {} {} {}"), "b")


def test_units(table):
    text = "a,b,y\n" + table.body("{} bhp,{}km/l,{}")
    table.check(table.load(text), note="the unit bhp is dropped")
    with pytest.raises(UsageError, match=f"'7 kW' at line {table.rows + 2}.* is not in bhp"):
        table.load(text + "7 kW,1km/l,2\n")
    ranks = np.resize(["1st", "2nd", "3rd"], table.rows)
    assert table.load(table.frame.assign(c=ranks).to_csv(index=False)).names[2] == "c[2nd]"


def test_na_that_means_has_none(table):
    pool = np.resize(["NA", "NA", "NA", "Good"], table.rows)
    found = table.load(text := table.frame.assign(pool=pool).to_csv(index=False))
    assert (found.names[2], found.dropped_row_count) == ("pool[NA]", 0)
    assert_array_equal(found.encode_file(table.folder / "t.csv")[0], found.X)
    table.check(table.load(text, missing=("NA",)), pool != "NA", "missing in 'pool'")
    with pytest.raises(UsageError, match=f"every row.*'c' \\({table.rows - 1:,}\\), 'd' \\(1\\)"):
        table.load(
            table.frame.assign(c=pd.Series({0: 1.0}), d=table.frame["a"][1:]).to_csv(index=False)
        )


def test_a_header_of_years(table):
    titles = '"Data Source","Indicators",\n\n"Last Updated Date","2024-06-28",\n\n'
    text = (
        titles
        + '"Indicator","1960","1961","1962","1963",\n'
        + table.body('"GDP","","{}","{}","{}",')
    )
    table.check(found := table.load(text, "1963"))
    assert found.names == ["1961", "1962"]


def test_marks_for_missing(table):
    kept = np.arange(table.rows) != table.rows - 3
    for mark, given in ("***", ()), ("-200", ("-200",)), ("-200.0", ("-200",)), ("M", ("m",)):
        text = table.frame.assign(b=table.frame["b"].where(kept)).to_csv(index=False, na_rep=mark)
        table.check(table.load("Title\n" + text, missing=given), kept)
    with pytest.raises(UsageError, match=f"'M' at line {table.rows - 1}.*--missing"):
        table.load(text)


@pytest.mark.parametrize(
    "second", [",a,b,y\n" + "1,5,6,7\n" * 50, ",u,v,w,x,z\n" + "1,2,3,4,5,6\n" * 50]
)
def test_a_second_table(table, second):
    first = "Made by a program, Inc.\n\n,a,b,y\n" + table.body("192607,  {},  {},  {}")
    text = f"{first}\n Annual: January-December \n{second}\nCopyright 2024\n"
    table.check(table.load(text), note=f"--header {table.rows + 6}")
    assert len(table.load(text, "1", header=table.rows + 6).y) == 50
    with pytest.raises(UsageError, match=f"'a,b,y' at line {table.rows + 2} .*--header"):
        table.load(2 * ("a,b,y\n" + table.body()))


def test_what_shows_only_late(table):
    """A word, an accent or a decimal comma, after many plain rows."""
    text = "a\tb\ty\tg\n" + table.body("{}\t{}\t{}\t") + "1\t2\t3\tcafé\n"
    design = table.load(text.encode("cp1252"), categorical=("g",))
    assert design.features[2].levels == ["café"]
    found = table.load("a\ty\n" + "1.200\t1\n" * table.rows + "1.234,5\t2\n")
    assert found.X[[0, -1], 0].tolist() == [1200, 1234.5]


def test_compressed_text(table):
    data = ("a,b,y\n" + table.body()).encode("utf-16")
    for suffix, module in ("gz", gzip), ("bz2", bz2), ("xz", lzma):
        table.check(table.load(packed := module.compress(data), name=f"t.csv.{suffix}"))
        with pytest.raises(UsageError, match="cannot be read"):
            table.load(packed[:-20], name=f"t.csv.{suffix}")
    with zipfile.ZipFile(table.folder / "t.zip", "w") as archive:
        archive.writestr("t.csv", data)
    table.check(table.load(name="t.zip"))


@pytest.mark.parametrize(
    "layout", ["%Y-%m-%d %H:%M:%S+00:00", "%m/%d/%Y %H:%M", "%d.%m.%Y %I:%M %p"]
)
def test_timestamps(table, layout):
    minutes = 28_000_000 + 977 * np.arange(table.rows)
    frame = table.frame.assign(t=pd.to_datetime(minutes, unit="m").strftime(layout))
    assert_allclose(table.load(frame.to_csv(index=False)).X[:, 2] * 1440, minutes, rtol=1e-14)


@pytest.mark.parametrize("rows", ["a,ND,ND,ND\n" * 2, "\nb,ND,ND,ND\n", "b,,,\nb,ND,ND,ND\n"])
def test_rows_of_words_are_no_second_table(table, rows):
    text = "g,a,b,y\n" + table.body("a,{},{},{}").replace("\n", "\n" + rows, 9)
    table.check(table.load(text, missing=("ND",)))
    with pytest.raises(UsageError, match="'ND' at line"):
        table.load(text)


@pytest.mark.parametrize(
    "footer",
    [
        "Total,4,{sum[b]:.3E},NA",
        "Total (all),{sum[a]:.0f} kg,8,9",
        "All,{sum[a]},{sum[b]},{sum[y]}",
        "Mean,{mean[a]:.1f},{mean[b]:.1f},{mean[y]:.1f}\nSD,{std[a]:.0f},{std[b]:.0f},{std[y]:.0f}",
    ],
)
def test_other_spellings_of_a_total(table, footer):
    footer = footer.format(**table.frame.agg(["sum", "mean", "std"]).to_dict("index"))
    table.check(table.load("g,a,b,y\n" + table.body("x,{},{},{}") + footer))


def test_a_hash_that_is_no_comment(table):
    found = table.load("g,a,b,y\n" + table.body("# 1 Pick,{},{},{}") + "x,1,2,4\n")
    assert len(found.y) == table.rows + 1
    table.check(table.load("#\ta\tb\ty\n" + table.body("1\t{}\t{}\t{}"), drop=["#"]))
    table.check(table.load("a,b,y\n####,1,2\n" + table.body()), note="line(s) 2 are left out")
    table.check(table.load("# a, b, y\n# m s kg\n" + table.body("{} {} {}")))


@pytest.mark.parametrize(
    "labels",
    [
        ["4th", "5th"],
        ["80s", "90s"],
        ["1970 Q2", "1970 Q3"],
        ["placebo", "10mg", "20mg"],
        ["4wd", "fwd"],
    ],
)
def test_labels_that_start_with_a_number(table, labels):
    found = table.load(table.frame.assign(c=np.resize(labels, table.rows)).to_csv(index=False))
    assert found.features[2].levels == sorted(labels)


def test_a_review_with_commas_on_its_second_line(table):
    table.check(
        table.load("a,b,y,note\n" + table.body('{},{},{},"Nice.\nClean, quiet, cheap, near."'))
    )
