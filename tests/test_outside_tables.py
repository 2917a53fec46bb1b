"""Tables from outside the project, against pandas and statsmodels."""

import json

import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

from normaleq.tables.design_matrix import load_design
from normaleq.tables.table import Options
from tests.helpers import OUTSIDE, command, needs_outside_data


def outside_tables():
    folder = OUTSIDE / "tables"
    cars = pd.read_csv(folder / "auto-mpg.data", sep=r"\s+", header=None, na_values="?").iloc[:, :8]
    sales = pd.read_csv(folder / "titled-sales.csv", skiprows=3).map(lambda cell: str(cell).strip())
    sales = sales.rename(columns=str.strip).query("Area != 'nan'")
    numbers = {
        name: sales[name].str.replace(",", "").astype(float)
        for name in ("Area", "Rooms", "Sale Price")
    }
    return {
        "winequality-red.csv": (pd.read_csv(folder / "winequality-red.csv", sep=";"), "quality"),
        "penguins.csv": (pd.read_csv(folder / "penguins.csv"), "body_mass_g"),
        "ENB2012_data.xlsx": (
            pd.read_excel(folder / "ENB2012_data.xlsx", engine="openpyxl").iloc[:768, :10],
            "Y1",
        ),
        "auto-mpg.data": (cars.rename(columns=lambda number: str(number + 1)), "1"),
        "titled-sales.csv": (sales.assign(**numbers), "Sale Price"),
    }


@needs_outside_data
@pytest.mark.filterwarnings("ignore:The design matrix is rank")
def test_outside_tables_match_statsmodels():
    for name, (frame, target) in outside_tables().items():
        frame = frame.dropna()
        X = pd.get_dummies(frame.drop(columns=target), drop_first=True, prefix_sep="[", dtype=float)
        reference = sm.OLS(frame[target], sm.add_constant(X)).fit()
        done = command("fit", OUTSIDE / "tables" / name, "--target", target, "--json")
        found = json.loads(done.stdout)
        coef = pd.Series(found["coef"]).rename(lambda term: term.rstrip("]"))[X.columns]
        assert_allclose(X @ coef + found["intercept"], reference.fittedvalues, rtol=1e-9)
        if "ENB" in name:
            assert "'X2', 'X3', 'X4' are collinear" in done.stderr
        else:
            assert_allclose([found["intercept"], *coef], reference.params, rtol=1e-9)


@needs_outside_data
def test_outside_tables_in_other_forms(load):
    for name, (frame, target) in outside_tables().items():
        frame = frame.dropna()
        original = load_design(OUTSIDE / "tables" / name, target, [], Options())
        for sep, decimal, encoding in (
            (";", ",", "cp1252"),
            ("\t", ".", "utf-16"),
            (" ", ".", "utf-8-sig"),
        ):
            text = frame.rename(columns=lambda c: f"c{c}").to_csv(sep=sep, decimal=decimal)
            assert_array_equal(
                load(f"A title\n\n{text}".encode(encoding), f"C{target}", encoding=encoding).X,
                original.X,
            )
