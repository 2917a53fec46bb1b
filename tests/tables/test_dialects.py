"""Random tables in random dialects give the clean table's X and y or a refusal, in any row order.

Set NORMALEQ_DIALECT_COUNT to run more cases.
"""

import csv
import io
import os
import random

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from normaleq.errors import UsageError
from normaleq.tables.design_matrix import load_design
from normaleq.tables.table import Options

CASE_COUNT = int(os.environ.get("NORMALEQ_DIALECT_COUNT", 120))
LABELS = [
    ["north", "south", "Château"],
    ["New York", "Paris, TX", 'the "Loop"'],
    ["partial", "total", "annular"],
    ["Average", "Good", "Poor"],
    ["1st", "2nd", "3rd"],
    ["1,4-dioxane", "2,4-D", "water"],
    ["1.6 TDI", "2.0 TSI Sport", "Elektro"],
    ["SD", "Max", "N"],
]
DATE_FORMATS = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%y-%m-%d", "%d-%b-%y", "%b %d, %Y"]
TOTAL_LABELS = ["Total", "TOTAL", "Grand Total"]


def generate_frame(rng):
    """Return numeric, date and label columns in random order. The target is y."""
    row_count = rng.choice([12, 30, 60, 450])
    columns = {}
    for name in ["y", *"abc"[: rng.randint(1, 3)]]:
        scale, decimals = 10 ** rng.randint(1, 6), rng.randint(0, 4)
        low = rng.choice([0, -scale])
        columns[name] = [round(rng.uniform(low, scale), decimals) for _ in range(row_count)]
    if rng.random() < 0.6:
        columns["group"] = rng.choices(rng.choice(LABELS), k=row_count)
    if rng.random() < 0.4:
        start, span = pd.Timestamp(rng.choice(["1998-03-01", "2019-01-01"])), rng.choice([11, 900])
        columns["day"] = [start + pd.Timedelta(days=rng.randint(0, span)) for _ in range(row_count)]
    if rng.random() < 0.4:
        columns["id"] = [f"r{index}" for index in range(row_count)]
    frame = pd.DataFrame(columns)[rng.sample(list(columns), len(columns))]
    if rng.random() < 0.3:
        frame.loc[rng.sample(range(row_count), 2), "a"] = np.nan
    return frame


def encode_frame(frame):
    """Return the expected X and y, side by side."""
    frame, blocks = frame.dropna(), []
    for name, column in frame.drop(columns=["y", "id"], errors="ignore").items():
        if name == "group":
            blocks.append(pd.get_dummies(column, drop_first=True))
        else:
            blocks.append((column - pd.Timestamp(0)).dt.days if name == "day" else column)
    return np.column_stack([*blocks, frame["y"]]).astype(float)


def generate_dialect(rng, frame):
    """Return a function that writes `frame`, in some row order, in one random dialect."""
    separator, decimal = rng.choice(",,;;\t| "), rng.choice("..,")
    group = rng.choice(["", "", ".,"[decimal == "."], "\u202f" * (separator != " ")])
    marker = rng.choice(["NA", "n/a", "?", "---", *[""] * (separator != " ")])
    prefix, date_format = rng.choice(["", "", "", "$"]), rng.choice(DATE_FORMATS)
    quoting = rng.choice([csv.QUOTE_MINIMAL] * 3 + [csv.QUOTE_ALL])
    terminator, change_case = rng.choice(["\n", "\r\n"]), rng.choice([str, str.upper, str.title])
    has_title, has_units, has_gap, has_total, has_note = (rng.random() < 0.25 for _ in range(5))
    has_trailing_separator = separator != " " and rng.random() < 0.25
    label_names = [name for name in frame if name in ("group", "id")]
    total = {name: frame[name].sum() for name in frame.select_dtypes("number")}
    total |= {"group": frame.get("group", [""])[0], "id": "r-all"}
    total |= dict.fromkeys(rng.sample(label_names, len(label_names))[:1], rng.choice(TOTAL_LABELS))

    def format_cell(name, value):
        if name in ("group", "id", "day"):
            return value.strftime(date_format) if name == "day" else value
        # By convention, 1.234 and "1,234" are English in a comma-separated file. Four decimals
        # keep a decimal comma from depending on that.
        digits = f"{value:,.4f}"
        digits = digits if separator == decimal else digits.rstrip("0").rstrip(".")
        digits = digits.translate({ord(","): group, ord("."): decimal})
        return marker if np.isnan(value) else prefix * (name == "y") + digits

    def write_text(shuffled):
        rows = [[format_cell(*item) for item in row.items()] for row in shuffled.to_dict("records")]
        if has_total and "day" not in frame:
            index = len(rows) if shuffled is frame else rng.randint(0, len(rows))
            rows.insert(index, [format_cell(name, total[name]) for name in frame])
        rows = [row + [""] * has_trailing_separator for row in rows]
        if has_gap:
            rows.insert(len(rows) // 2, [])
        if has_units:
            rows.insert(0, [{"y": "EUR", "a": "10^3 m²"}.get(name, "-") for name in frame])
        text = io.StringIO()
        writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=terminator)
        writer.writerows([map(change_case, frame), *rows])
        title, note = "Survey of 2024, second wave\n\n", "\nSource: made up\n"
        return title * has_title + text.getvalue() + note * has_note

    return write_text


@pytest.mark.slow
def test_a_dialect_gives_the_clean_table_or_a_refusal(tmp_path):
    path, refusals = tmp_path / "table.txt", []
    for seed in range(CASE_COUNT):
        rng = random.Random(seed)
        frame = generate_frame(rng)
        write_text, outcomes = generate_dialect(rng, frame), []
        for rows in frame, frame.sample(frac=1, random_state=seed):
            path.write_bytes(write_text(rows).encode(rng.choice(["utf-8", "utf-8-sig"])))
            try:
                design = load_design(path, "y", [], Options())
            except UsageError as error:
                assert "line " in str(error) and "--" in str(error), (seed, error)
                outcomes.append(str(error))
            else:
                actual = np.c_[design.X, design.y]
                assert_allclose(actual, encode_frame(rows), rtol=1e-14, err_msg=f"seed {seed}")
                outcomes.append(None)
        assert (outcomes[0] is None) == (outcomes[1] is None), (seed, outcomes)
        refusals += [(seed, outcome) for outcome in outcomes if outcome]
    print(f"{len(refusals)} refusals in {2 * CASE_COUNT} files")
    assert len(refusals) < 0.25 * 2 * CASE_COUNT, refusals
