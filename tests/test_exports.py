"""What can be taken from a report: its tables and its figures, as files and in Python."""

import csv
import json
import shutil
from xml.etree import ElementTree

import matplotlib as mpl
import pytest

import normaleq
from normaleq.errors import UsageError
from normaleq.report.document import Report
from tests.helpers import ROOT, command
from tests.simulated import changed, saved, table

TINY = table("tiny")


def read(file):
    return list(csv.DictReader(file.read_text("utf-8").splitlines()))


def test_a_folder_has_the_tables_and_each_figure_three_ways(tmp_path):
    rows = changed(TINY, ["inverse"], lambda _: {"solver": "=_$x$<b>", "kind": "outside"})
    report = Report(rows)
    assert report.save(tmp_path) == []
    results = read(tmp_path / "results.csv")
    assert [float(row["seconds"]) for row in results] == pytest.approx([r["seconds"] for r in rows])
    assert "'=_$x$<b>" in {row["solver"] for row in results}
    stored = json.loads((tmp_path / "findings.json").read_bytes())["crossovers"]
    assert stored
    assert [
        (row["solver"].lstrip("'"), row["low"]) for row in read(tmp_path / "crossovers.csv")
    ] == [(one["solver"], str(one["low"] or "")) for one in stored]
    for name in report.figures:
        for kind, start in ("svg", b"<?xml"), ("png", b"\x89PNG"), ("pdf", b"%PDF"):
            assert (tmp_path / "figures" / f"{name}.{kind}").read_bytes().startswith(start)
    words = ElementTree.parse(tmp_path / "figures" / "race.svg").findall(".//{*}text")
    assert {"=_$x$<b>", "features, p"} <= {word.text for word in words}


def test_old_figures_go_and_the_users_files_stay(tmp_path):
    Report(TINY).save(tmp_path)
    assert len(list(tmp_path.glob("figures/samples.*"))) == 3
    shutil.copy(tmp_path / "figures" / "ratio.svg", tmp_path / "figures" / "thesis.svg")
    names = "results.csv", "figures/ratio.png", "figures/qr.png", "figures/thesis.svg"
    for name in names[:3]:
        with (tmp_path / name).open("ab") as file:
            file.write(b"mine\n")
    before = [(tmp_path / name).read_bytes() for name in names]
    kept = Report([row for row in TINY if row["sweep"] == "features"]).save(tmp_path)
    assert [(tmp_path / name).read_bytes() for name in names] == before and kept == list(names[:2])
    assert not list(tmp_path.glob("figures/samples.*"))
    assert (tmp_path / "figures" / "ratio.pdf").exists()


@pytest.mark.parametrize("name", ["index.html", "findings.json"])
def test_a_page_of_the_users_is_never_replaced(name, tmp_path):
    (tmp_path / name).write_text("mine")
    (tmp_path / "a.csv").write_text("x,y\n1,2\n2,3\n3,5\n")
    stored = ROOT / "tests" / "stored" / "results-0.1.0.jsonl"
    for words in ["study"], ["report", stored], ["compare", tmp_path / "a.csv", "--target", "y"]:
        assert "would be lost" in command(*words, "--out", tmp_path).stderr
    assert (tmp_path / name).read_text() == "mine" and len(list(tmp_path.iterdir())) == 2


def test_a_figure_for_chosen_solvers(tmp_path):
    before = dict(mpl.rcParams)
    report = normaleq.report.load(str(saved(tmp_path / "study", TINY)))
    figure = report.figure("crossover", solvers=["inverse", "cholesky"])
    assert [text.get_text() for text in figure.legends[0].texts] == ["inverse", "cholesky"]
    own = report.results.query("solver == 'inverse' and sweep == 'features'")
    lines = [line for line in figure.axes[0].lines if line.get_gid()]
    assert len(lines) == 2 and list(lines[0].get_ydata()) == pytest.approx(list(own["seconds"]))
    assert figure._repr_png_().startswith(b"\x89PNG") and dict(mpl.rcParams) == before
    with pytest.raises(UsageError, match="no line for 'svd'. Choose from inverse, cholesky, gd"):
        report.figure(solvers=["gd", "svd"])
    with pytest.raises(UsageError, match="This report has: crossover, ratio"):
        report.figure("speed")
