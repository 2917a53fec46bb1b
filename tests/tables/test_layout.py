"""Headers, row widths, summary rows and decimal marks in text files and sheets."""

import openpyxl
import pytest

from normaleq.errors import UsageError
from normaleq.tables.design_matrix import load_design
from normaleq.tables.table import Options

ROWS = [[index + 1, index * index % 7, 3 * index + 2] for index in range(20)]
X = [row[:2] for row in ROWS]


def format_rows(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


@pytest.fixture(params=["csv", "xlsx"])
def load_rows(request, tmp_path):
    def load_file(rows, features=(), **options):
        path, workbook = tmp_path / f"table.{request.param}", openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        workbook.save(path) if request.param == "xlsx" else path.write_text(
            format_rows(rows), "utf-8"
        )
        return load_design(path, "price", features, Options(**options))

    return load_file


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("evidence", ["2,5", "0,125", "1.000.000", "€ 3,50"])
def test_the_whole_file_decides_the_decimal_mark(load, step, evidence):
    rows = [[index, 1, index] for index in range(700)] + [["1.250", 1, 1], [3, evidence, 2]]
    design = load("a\tb\tprice\n" + format_rows(rows[::step], "\t"))
    assert design.X[::step][-2, 0] == 1250


@pytest.mark.parametrize(("cell", "value"), [("850", 850), ("2.500", 2500)])
def test_thousands_or_decimals_without_evidence_are_refused(load, cell, value):
    text = f"a\tprice\n1.200\t2\n{cell}\t1\n"
    with pytest.raises(UsageError, match="'1.200' at line 2, column 'a'.*--decimal"):
        load(text)
    assert load(text, decimal=",").X.tolist() == [[1200], [value]]


@pytest.mark.parametrize("period", [2, 4])
def test_short_rows_are_never_shifted(load, period):
    rows = [[y, a, b, 1] if a % period else [y, b, 1] for a, b, y in ROWS]
    text = "price,a,b,batch\n" + format_rows(rows)
    assert load(text).X.tolist() == [[a, b, 1] for a, b in X if a % period]
    with pytest.raises(UsageError, match=rf"line\(s\) {period + 1}, .*--features"):
        load(text, features=["a"])


def test_a_row_may_omit_its_trailing_text(load):
    rows = [row + ["late"] * (row[0] == 5) for row in ROWS]
    assert load("a,b,price,remark\n" + format_rows(rows), features=["a", "b"]).X.tolist() == X


@pytest.mark.parametrize(
    ("text", "target", "line"),
    [
        ("a,price\n" + format_rows(ROWS), "price", 2),
        ("name,price\n" + format_rows([f"id{a}", y, b] for a, b, y in ROWS), "price", 2),
        ("a,price,\n" + format_rows(ROWS), "price", 2),
        ("a\tprice\t\t\n" + format_rows(ROWS, "\t"), "price", 2),
        ("a,b,c,price\n" + format_rows(ROWS), "b", 2),
        ("Index\nStem Mass\nSeed Mass\n" + format_rows(ROWS, " "), "Seed", 4),
        ("Unit price\n" + format_rows(ROWS, " "), "price", 2),
        ("# collected last spring\n" + format_rows(ROWS, " "), "3", 1),
        ("# Leeds, by hand, in May\n" + format_rows(ROWS), "3", 1),
        (format_rows([*ROWS[:5], ["a", "b", "price"], *ROWS[5:]]), "price", 6),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_header_that_may_not_fit_is_refused(load, text, target, line):
    with pytest.raises(UsageError, match=f"' at line {line} .*--header"):
        load(text, target)


def test_a_title_that_contains_the_target_is_no_header(load):
    design = load("price in 2024\na b price\n" + format_rows(ROWS, " "))
    assert (design.names, design.X.tolist()) == (["a", "b"], X)


@pytest.mark.parametrize("index", [0, 9, 20])
def test_a_single_total_is_dropped_from_any_row_and_column(load_rows, index):
    rows = [[*row, "uv"[row[0] % 2]] for row in ROWS]
    rows.insert(index, [*map(sum, zip(*ROWS, strict=True)), "Total"])
    assert load_rows([["a", "b", "price", "kind"], *rows], ["a", "b"]).X.tolist() == X


def test_header_zero_numbers_the_columns(load):
    for title in "a,price\n", "# Leeds, by hand, in May\n":
        assert load(title + format_rows(ROWS), "3", header=0).X.tolist() == X
    design = load("# u v w\n" + format_rows(ROWS, " "), "3", header=1)
    assert (design.names, design.X.tolist()) == (["u", "v"], X)


@pytest.mark.parametrize("separator", " \t,")
def test_quoted_row_names(load, separator):
    rows = [['"a"', '"b"', '"price"'], *([f'"{row[0]}"', *row] for row in ROWS)]
    assert load(format_rows(rows, separator)).X.tolist() == X


def test_unquoted_row_names_are_words_or_a_sequence(load):
    text = "a\tb\tprice\n"
    assert load(text + format_rows([[f"s{row[0]}", *row] for row in ROWS], "\t")).X.tolist() == X
    assert load(text + format_rows([[row[0], *row] for row in ROWS], "\t")).X.tolist() == X
    text += format_rows([[3 * row[0], *row] for row in ROWS], "\t")
    with pytest.raises(UsageError, match="line 2 has 4 values for 3 columns.*--header"):
        load(text)
    assert load(text, header=1).X.tolist() == X


def test_a_header_whose_names_start_with_digits(load):
    design = load("a,2B,price\n" + format_rows(ROWS), "3")
    assert (design.names, design.X.tolist()) == (["a", "2B"], X)


@pytest.mark.parametrize("indices", [range(1, 20, 3), [0], [7], [19]])
def test_an_observation_labelled_total_is_never_dropped(load_rows, indices):
    rows = [["total" if i in indices else "uv"[i % 2], *row] for i, row in enumerate(ROWS)]
    rows.insert(0, ["kind", "a", "b", "price"])
    location = rf"'total' at \w+ {indices[0] + 2}, column 'kind'"
    with pytest.raises(UsageError, match=f"{location}.*--ambiguous-rows"):
        load_rows(rows)
    assert len(load_rows(rows, categorical=("kind",)).y) == 20
    assert len(load_rows(rows, missing=("total",)).y) == 20 - len(indices)
    assert len(load_rows(rows, ambiguous_rows="keep").y) == 20
    assert len(load_rows(rows, ambiguous_rows="drop").y) == 20 - len(indices)


def test_totals_that_add_up_are_dropped(load_rows):
    rows = [["kind", "a", "b", "price"]]
    for label, group in ("u", ROWS[:8]), ("v", ROWS[8:]):
        rows += [*([label, *row] for row in group), ["Total", *map(sum, zip(*group, strict=True))]]
    assert load_rows(rows, ["a", "b"]).X.tolist() == X
    assert load_rows([rows[0], *reversed(rows[1:])], ["a", "b"]).X.tolist() == X[::-1]


@pytest.mark.parametrize("words", [["u", "missing", "refused"], ["v", "lost", "broken"]])
@pytest.mark.parametrize("index", [0, 6])
def test_a_row_of_words_is_no_second_table(load_rows, words, index):
    rows = [["uv"[a % 2], a, y] for a, _, y in ROWS]
    rows = [["g", "a", "price"], *rows[:index], [], words, *rows[index:]]
    with pytest.raises(
        UsageError, match=rf"'{words[2]}' at \w+ {index + 3}, column 'price'.*--missing"
    ):
        load_rows(rows)
    assert len(load_rows(rows, missing=tuple(words[1:])).y) == 20


@pytest.mark.parametrize(
    "units", [["kg", "-", "s"], ["-", "-", "$"], ["", "", "%"], ["1/s", "[-]", "(EUR)"]]
)
def test_a_row_of_units(load_rows, units):
    design = load_rows([["a", "b", "price"], units, *ROWS])
    assert (design.X.tolist(), design.dropped_row_count) == (X, 0)


@pytest.mark.parametrize("marker", ["---", "----", "..."])
def test_a_station_file(load, marker):
    rows = [[1, marker, 5], [2, marker, 6], *ROWS]
    design = load("Coastal site\n year rain price\n       mm  degC\n" + format_rows(rows, "   "))
    assert (design.X.tolist(), design.dropped_row_count) == (X, 2)


def test_a_stray_number_in_a_sheet_costs_no_rows(tmp_path):
    workbook = openpyxl.Workbook()
    for row in ["a", "b", "price"], *ROWS:
        workbook.active.append(row)
    workbook.active["F3"] = 0.19
    workbook.save(path := tmp_path / "table.xlsx")
    with pytest.raises(UsageError, match="'0.19' at row 3, column '6'.*--drop"):
        load_design(path, "price", [], Options())
    assert load_design(path, "price", [], Options(), ["6"]).X.tolist() == X


@pytest.mark.parametrize("cell", ['"' + "1.5 2.5, " * 20_000 + '"', "x" * 200_000], ids=len)
def test_a_long_cell(load, cell):
    rows = [[cell if row[0] == 1 else "p", *row] for row in ROWS]
    assert load("shape,a,b,price\n" + format_rows(rows), drop=["shape"]).X.tolist() == X


def test_a_sum_under_an_unknown_label_is_refused(load_rows):
    rows = [["kind", "a", "b", "price"], *(["uv"[row[0] % 2], *row] for row in ROWS)]
    sums = [sum(column) for column in zip(*ROWS, strict=True)]
    assert load_rows([*rows, ["Total sales", *sums]], ["a", "b"]).X.tolist() == X
    with pytest.raises(UsageError, match=r"'Summe' at \w+ 22.*--ambiguous-rows"):
        load_rows([*rows, ["Summe", *sums]])
    assert load_rows([*rows, ["Summe", *sums]], ["a", "b"], ambiguous_rows="drop").X.tolist() == X
    assert len(load_rows([*rows, ["Summe", 1, *sums[1:]]]).y) == 21


def test_an_untitled_second_table_needs_a_header_option(load_rows):
    rows = [["a", "b", "price"], *ROWS, [], ["u", "v", "w"], [7, 9, 4]]
    with pytest.raises(UsageError, match="at line 23 may start a table.*--header"):
        load_rows(rows)
    assert load_rows(rows, header=1).X.tolist() == X


@pytest.mark.parametrize("tags", ["1|2|{}", "u; {}; w"])
def test_a_separator_inside_cells_is_not_chosen(load, tags):
    rows = [[a, tags.format(a % 2), b, y] for a, b, y in ROWS]
    assert load("a,tags,b,price\n" + format_rows(rows), "4", drop=["2"]).X.tolist() == X


@pytest.mark.parametrize(
    "row", ["1,NA,3", "1,,3", "1,3", "", "1,2,", "1, 2 ,3", '"1",2e0,3', "Total,1,2"]
)
def test_plain_csv_is_read_like_any_other(load, row):
    text = "a,b,price\n" + format_rows([*ROWS[:9], [row], *ROWS[9:]])
    actual, expected = load(text), load(text, separator=",")
    assert actual.X.tolist() == expected.X.tolist() and actual.notes == expected.notes
    assert actual.table.line_numbers.tolist() == expected.table.line_numbers.tolist()


@pytest.mark.parametrize("text", [",b,a\n0,6,5\n", "a,b,price\n5,6\n", "New\nA;B\nm;s\n5,0;6\n"])
def test_predict_finds_its_columns(load, tmp_path, text):
    (path := tmp_path / "new.csv").write_text(text)
    assert load("a,b,price\n" + format_rows(ROWS)).encode_file(path)[0].tolist() == [[5, 6]]


@pytest.mark.parametrize(
    ("fitted", "text"),
    [("a,price\n1,2\n3,5\n", "a;id\n1,700;1\n"), ("a;price\n1,5;2\n3;5\n", "a,id\n1.700,1\n")],
)
def test_predict_refuses_a_decimal_mark_that_its_separator_contradicts(
    load, tmp_path, fitted, text
):
    (path := tmp_path / "new.csv").write_text(text)
    with pytest.raises(UsageError, match="700' at line 2, column 'a'.*--decimal"):
        load(fitted).encode_file(path)
