"""The manual's examples run, and its figures are the reference study's."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest
import typer.main

from normaleq.cli import app
from normaleq.report import load
from normaleq.study import machine, results
from normaleq.study.analysis.advice import TYPICAL_CONDITION
from normaleq.study.plan.real import GROWN
from normaleq.study.rows import current
from normaleq.text import about
from tests import simulated
from tests.helpers import ROOT, command

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = ROOT / "reports" / "reference"
FOUND = json.loads((REFERENCE / "findings.json").read_bytes())


_NOT_TORCH = r"(?<!PyTorch -->\n)"


def blocks(page, language):
    return re.findall(
        rf"(?<!cluster -->\n){'' if find_spec('torch') else _NOT_TORCH}```{language}\n(.*?)```",
        page.read_text("utf-8"),
        re.S,
    )


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples(page, tmp_path):
    code = "\n".join(blocks(page, "python"))
    (tmp_path / "reports" / "reference").mkdir(parents=True)
    shutil.copy(REFERENCE / results.FILE, tmp_path / "reports" / "reference")
    subprocess.run(
        [sys.executable, "-W", "error::UserWarning", "-c", code], cwd=tmp_path, check=True
    )


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "sh")], ids=lambda p: p.name)
def test_commands(page, tmp_path):
    """Those that measure for minutes are only parsed; the others run."""
    (tmp_path / "flats.csv").write_text(blocks(ROOT / "docs" / "commands.md", "csv")[0])
    for line in "".join(blocks(page, "sh")).splitlines():
        words = shlex.split(line, comments=True)
        if words[:1] == ["normaleq"]:
            typer.main.get_command(app).commands[words[1]].make_context(words[1], words[2:])
            if words[1] in ("fit", "compare", "advise"):
                assert command(*words[1:], cwd=tmp_path).returncode == 0, line


def test_examples_are_detected():
    names = {
        language: {page.name for page in PAGES if blocks(page, language)}
        for language in ("python", "sh")
    }
    assert {"README.md", "solvers.md", "choosing.md"} <= names["python"]
    assert {"README.md", "commands.md", "choosing.md"} <= names["sh"]
    assert "normaleq fit" in "".join(blocks(ROOT / "docs" / "commands.md", "sh"))


def test_links():
    pattern = re.compile(r"\]\(([^)#:]+)(?:#[^)]*)?\)")
    paths = [
        page.parent / link for page in PAGES for link in pattern.findall(page.read_text("utf-8"))
    ]
    assert len(paths) >= len(PAGES)
    assert not [path for path in paths if not path.exists()]


def test_the_reference_findings_are_rebuilt_from_its_results():
    rebuilt = load(REFERENCE).findings
    for key in "headline", "crossovers", "claims", "exponents", "peers":
        assert rebuilt[key] == FOUND[key]


def crossover(solver, family, ratio, goal="coefficients"):
    wanted = {"solver": solver, "family": family, "rows_per_feature": ratio, "goal": goal}
    wanted |= {"against": "cholesky", "target": 1e-6 if goal == "coefficients" else 0.01}
    (found,) = (one for one in FOUND["crossovers"] if wanted.items() <= one.items())
    return found


def test_the_reference_measures_the_large_sizes():
    rows = results.read(REFERENCE)
    done = {
        (r["solver"], r["features"])
        for r in rows
        if r["status"] == "ok" and r["sweep"] == "features"
    }
    for solver in "inverse", "cholesky", "qr", "gd":
        assert {(solver, p) for p in (10_000, 12_000, 16_000, 20_000)} <= done
    assert crossover("gd", "correlated", 5)["largest"] == 10_000


def test_the_readme_quotes_the_reference():
    readme = " ".join(PAGES[0].read_text("utf-8").split())
    rows = current(results.read(REFERENCE))

    def near(*which):
        assert crossover(*which)["kind"] == "measured"
        return f"near {about(crossover(*which)['features'])}"

    def behind(*which):
        assert crossover("gd", *which)["faster_at_largest"] == "cholesky"
        return f"{crossover('gd', *which)['largest']:,}"

    direct = {
        (row["problem"], row["solver"])
        for row in rows
        if (row["sweep"], row["goal"], row["kind"]) == ("real", "coefficients", "direct")
        and row["method"] != "cg"
    }
    real = [one for one in FOUND["real_problems"] if one["problem"] != GROWN]
    wins = sum((one["problem"], one["coefficients"][0]) in direct for one in real)
    iterative = {row["solver"] for row in rows if row["kind"] == "iterative"}
    predictors = [one["prediction"][0] for one in real]
    peers = FOUND["peers"]
    phrases = [
        f"grown to {behind('real', 3)} features, gradient descent was still behind",
        f"first on {wins} of [{len(real)} real problems]",
        f"first on {sum(name in iterative for name in predictors)} of the {len(real)} problems, "
        f"and plain gradient descent on {predictors.count('gd')}.",
        f"still behind at {behind('real', 3, 'prediction')} features",
        f"conjugate gradients overtook {near('cg', 'real', 3, 'prediction')}",
        f"stochastic gradient descent {near('sgd', 'real', 3, 'prediction')}",
        f"{near('gd', 'independent', 20)} features with 20 rows",
        f"{near('gd', 'independent', 5)} with 5 and {near('gd', 'independent', 2)} with 2",
        f"correlated columns it was still behind at {behind('correlated', 5)}",
        f"{peers['geometric_mean']:.1f}× as fast as the fastest accurate peer on "
        f"{len(peers['shapes'])}",
    ]
    phrases += [
        f"`{row['solver']}` {row['seconds']:.0f} s"
        for row in rows
        if (row["features"], row["sweep"]) == (20_000, "features")
        and row["solver"] in ("inverse", "cholesky", "qr", "gd", "auto")
    ]
    assert len(phrases) == 15 and not [phrase for phrase in phrases if phrase not in readme]
    measured = (ROOT / "docs" / "performance.md").read_text("utf-8")
    _, large, designs = re.findall(r"[\d.]+×", readme.split("## Figures")[1])
    assert f"features | {large} |" in measured and f"real designs | {designs} |" in measured


def test_advise_falls_back_on_the_reference(tmp_path):
    (tmp_path / "reports").mkdir()  # a study of small problems says nothing of large ones
    tiny = [row | {"machine": machine.describe()} for row in simulated.table("tiny")]
    simulated.saved(tmp_path / "reports" / "tiny", tiny)
    stored = json.loads((ROOT / "normaleq" / "study" / "analysis" / "reference.json").read_bytes())
    assert stored["models"] == FOUND["models"]
    typical = FOUND["law"]["typical"]["coefficients"]["condition"]
    assert about(typical) == about(TYPICAL_CONDITION)
    shown = command("advise", "--rows", 10**5, "--features", 100, cwd=tmp_path).stdout
    tall = command("advise", "--rows", 10**5, "--features", 5000, "--json", cwd=tmp_path).stdout
    seconds = json.loads(tall)["seconds"]
    assert seconds["cholesky"] < seconds["qr"] <= seconds["svd"]
    assert "another machine" in " ".join(shown.split()) and "reference study" in shown
