"""normaleq fit, advise and compare, on a table."""

import json
import subprocess

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeCV

from tests import browser
from tests.flats import CLEAN, EXPECTED, FLATS
from tests.helpers import NORMALEQ, command, needs_posix


def test_fit_and_predict(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN, "utf-8")
    new = (
        FLATS.drop(columns="Price")
        .iloc[:4, ::-1]
        .rename(columns=str.upper)
        .astype({"ROOMS": float})
    )
    new.loc[2, "ROOMS"] = np.nan
    new.to_csv(tmp_path / "new.csv", sep=";", decimal=",", index=False)
    arguments = "fit", "a.csv", "--target", "price", "--predict", "new.csv"
    found = json.loads(
        command(*arguments, "--json", cwd=tmp_path).stdout, parse_constant=pytest.fail
    )
    reference = sm.OLS(FLATS["Price"].to_numpy(), sm.add_constant(EXPECTED)).fit()
    assert_allclose([found["intercept"], *found["coef"].values()], reference.params, rtol=1e-8)
    assert_allclose(list(found["stderr"].values()), reference.bse, rtol=1e-8)
    assert (found["rank"], found["rows_used"], found["predictions"].pop(2)) == (5, 30, None)
    assert_allclose(found["predictions"], reference.fittedvalues[[0, 1, 3]])

    shown = command(*arguments, "--out", "out.csv", cwd=tmp_path).stdout
    assert "'Château' is dropped" in shown and "days since" in shown
    assert pl.read_csv(tmp_path / "out.csv")["line"].to_list() == [2, 3, 4, 5]
    assert "exists already" in command(*arguments, "--out", "a.csv", cwd=tmp_path).stderr
    new.assign(DISTRICT="east").to_csv(tmp_path / "new.csv", index=False)
    assert "'east' at line 2" in command(*arguments, cwd=tmp_path).stderr


@pytest.mark.slow
def test_compare(tmp_path):
    name = "<b>$x$"
    FLATS.rename(columns={"Price": name}).assign(Twice=2 * FLATS["Rooms"]).to_csv(
        tmp_path / "a.csv", index=False
    )
    done = command("compare", "a.csv", "--target", name, cwd=tmp_path)
    status = {
        line.split()[0]: line.split()[-1] for line in done.stdout.split("\n\n")[0].splitlines()
    }
    assert (status["auto"], status["svd"], status["cholesky"]) == ("ok", "ok", "failed")
    assert "Use auto" in done.stdout and "'Rooms', 'Twice' are collinear" in done.stderr
    page = tmp_path / "reports" / "compare" / "index.html"
    assert page.read_text("utf-8").count("<svg") == 2
    if not browser.CHROMIUM:
        pytest.skip("the last assertion needs Chromium")
    assert name in browser.check(page)


def test_fit_with_ridge_gives_no_standard_errors(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN, "utf-8")
    arguments = "fit", "a.csv", "--target", "price", "--drop", "sold", "--ridge"
    found = json.loads(command(*arguments, "auto", "--json", cwd=tmp_path).stdout)
    reference = RidgeCV(found["ridges"]).fit(EXPECTED[:, :4], FLATS["Price"])
    assert found["ridge"] == reference.alpha_ and "stderr" not in found
    assert_allclose(list(found["coef"].values()), reference.coef_, rtol=1e-7)
    assert found["held_out_rmse"] ** 2 == pytest.approx(-reference.best_score_)
    shown = command(*arguments, repr(found["ridge"]), cwd=tmp_path).stdout
    assert f"{found['coef']['Rooms']:.8g}" in shown and "std error" not in shown
    assert "or auto" in command(*arguments, "-1", cwd=tmp_path).stderr


@needs_posix
def test_a_full_disk_leaves_no_file(tmp_path):
    import resource

    (tmp_path / "a.csv").write_text(CLEAN, "utf-8")
    done = subprocess.run(
        [*NORMALEQ, "fit", "a.csv", "--target", "price", "--predict", "a.csv", "--out", "b.csv"],
        cwd=tmp_path,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert b"Error: File too large" in done.stderr
    assert [file.name for file in tmp_path.iterdir()] == ["a.csv"]


def test_advise_and_race_a_one_hot_table(tmp_path):
    rng = np.random.default_rng(0)
    group, x = rng.integers(0, 40, 2000), rng.random(2000)
    frame = pd.DataFrame({"g": group, "x": x, "y": group + x + rng.random(2000)})
    frame.to_csv(tmp_path / "a.csv.gz", index=False)
    arguments = "a.csv.gz", "--target", "y", "--categorical", "g", "--json"
    advice = json.loads(command("advise", *arguments, cwd=tmp_path).stdout)
    assert advice["collinear"] is False and advice["named"] in ("cholesky", "cg")
    race = "--solver", "auto,cg,numpy-lstsq", "--ridge", 2, "--budget", "30s"
    found = json.loads(command("compare", *arguments, *race, cwd=tmp_path).stdout)
    assert {(row["solver"], row["storage"]): row["status"] for row in found["results"]} == {
        ("numpy-lstsq", "dense"): "skipped",
        **{(name, storage): "ok" for name in ("auto", "cg") for storage in ("dense", "sparse")},
    }
