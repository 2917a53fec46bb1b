import json
import re
import subprocess
import sys

import pytest

from normaleq.errors import UsageError
from normaleq.report import findings
from normaleq.report.claims import behaviour, rule, speed
from normaleq.report.document import Report
from normaleq.report.evidence import Evidence
from normaleq.study import results, sources
from normaleq.study.cells import Case, Cell
from normaleq.text import about
from tests import simulated
from tests.helpers import ROOT, command
from tests.simulated import saved, times

TABLE = simulated.table()


def changed(solvers, change):
    return simulated.changed(TABLE, solvers, change)


def inverting_as(power):
    return lambda row: {"phases": {"gram": 1, "invert": row["features"] ** power}}


def works(row):
    return {"status": "ok", "seconds": 1.0, "error": 1e-7, "iterations": 20}


@pytest.mark.parametrize(
    ("judge", "before", "solvers", "change", "after"),
    [
        (
            speed.inverse_dominates,
            "does not hold",
            ["inverse"],
            lambda row: {"phases": {"gram": 1, "invert": 9}},
            "holds",
        ),
        (
            speed.inverse_dominates,
            "does not hold",
            ["inverse"],
            lambda row: {"phases": {"gram": row["rows"], "invert": 3 * row["features"]}},
            "holds only when",
        ),
        (rule.descent_past_ten_thousand, "holds only when", ["gd"], times(1e3), "does not hold"),
        (rule.descent_past_ten_thousand, "holds only when", ["gd"], times(1e-4), "holds"),
        (rule.direct_below, "holds only when", ["gd"], times(1e3), "holds"),
        (rule.direct_below, "holds only when", ["gd"], times(1e-4), "does not hold"),
        (speed.cubic_inverse, "holds", ["inverse"], inverting_as(1), "does not hold"),
        (
            speed.linear_in_samples,
            "holds",
            ["gd"],
            lambda row: {"seconds": row["rows"] ** 2},
            "does not hold",
        ),
        (behaviour.feature_scaling, "holds", ["gd-unscaled"], works, "does not hold"),
        (
            behaviour.feature_scaling,
            "holds",
            ["textbook"],
            lambda row: {"status": "inaccurate", "error": 1},
            "does not hold",
        ),
        (
            behaviour.learning_rate,
            "holds",
            ["gd-small-rate", "gd-large-rate"],
            works,
            "does not hold",
        ),
        (behaviour.qr_is_stabler, "holds", ["qr"], lambda row: {"error": 1e9}, "does not hold"),
        (speed.qr_is_faster, "holds only when", ["qr"], times(10), "does not hold"),
        (speed.qr_is_faster, "holds only when", ["qr"], times(0.1), "holds"),
    ],
)
def test_verdicts_follow_the_table(judge, before, solvers, change, after):
    assert judge(Evidence(TABLE)).verdict == before
    assert judge(Evidence(changed(solvers, change))).verdict == after
    without = [row for row in TABLE if row["solver"] not in solvers]
    assert judge(Evidence(without)).verdict == "not measured"


def headline(rows):
    return " ".join(findings.of_machine(Evidence(rows))["headline"])


def test_the_headline_follows_the_table():
    assert "gradient descent overtakes" in headline(TABLE)
    assert "one pass over X for every 40 features" in headline(TABLE)
    assert "gradient descent led" in headline(changed(["gd"], times(1e-4)))
    assert "did not overtake" in headline(changed(["gd"], times(1e4)))


def test_the_law_predicts_a_machine_that_obeys_it():
    assert findings.the_law(Evidence(TABLE))["median_miss"] < 0.1
    faster = [row | {"rates": {"flops": 4e11, "bytes": 4e10}} for row in TABLE]
    assert findings.the_law(Evidence(faster))["median_miss"] > 0.7


def test_the_winner_table_leaves_no_entrant_out():
    standings = findings.of_machine(Evidence(TABLE))["standings"]
    assert len({(one["real"], one["goal"]) for one in standings}) == 4
    for one in standings:
        assert sum(row["wins"] for row in one["entrants"]) >= 0.9 * one["problems"]
        ran = {
            row["solver"]
            for row in TABLE
            if (row["family"] == "real", row["goal"]) == (one["real"], one["goal"])
            and row["sweep"] in ("features", "real")
        }
        assert {row["solver"] for row in one["entrants"]} >= ran > {"cholesky"}


def test_a_busy_machine_is_named_first_and_decides_nothing(tmp_path):
    rows = [row | {"noisy": number % 5 > 0} for number, row in enumerate(TABLE)]
    found = (report := Report(rows)).findings
    assert "was busy" in found["headline"][0] and "was busy" in report.html
    assert {claim["verdict"] for claim in found["claims"]} == {"not decided"}
    assert not (found["crossovers"] or found["law"] or found["models"])
    shape = "--rows", 1000, "--features", 10
    assert "quiet" in command("advise", *shape, "--results", saved(tmp_path / "a", rows)).stderr


def test_machines_are_compared_and_not_pooled():
    other = [row | {"machine": {"cpu": "Another"}} for row in changed(["gd"], times(2))]
    found = json.loads(json.dumps(Report(TABLE, other).findings), parse_constant=pytest.fail)
    fields = {
        "solver",
        "against",
        "family",
        "rows_per_feature",
        "target",
        "kind",
        "features",
        "low",
        "high",
    }
    assert all(fields <= set(one) for one in found["crossovers"])
    first, second = (
        next(c for c in each["crossovers"] if c["rows_per_feature"] == 5)
        for each in (found, *found["other_machines"])
    )
    assert second["features"] > 1.5 * first["features"]


@pytest.mark.parametrize("status", ["skipped", "crashed", "timeout", "inaccurate"])
def test_a_table_with_no_success_still_gives_a_page(status, tmp_path):
    rows = [row | {"status": status, "error": None} for row in simulated.table("tiny")]
    (report := Report(rows)).save(tmp_path)
    assert "No crossover" in report.findings["headline"][0]
    assert status in (tmp_path / "index.html").read_text("utf-8")


def test_the_headline_says_what_was_measured_on_real_data():
    made_up, real = simulated.table("quick"), simulated.table("real")
    for rows in made_up, real:
        assert not any("was raced on" in one for one in Report(rows).findings["headline"])
    found = Report(made_up + real).findings
    wanted = {"solver": "cg", "against": "cholesky", "family": "real", "goal": "prediction"}
    crossing = next(one for one in found["crossovers"] if wanted.items() <= one.items())
    told = found["headline"][0]
    assert "was raced on" in told
    assert "coefficients, gradient descent is still behind at" in told
    assert f"conjugate gradients overtakes it near {about(crossing['features'])} features" in told


def test_results_that_the_first_release_stored_open_whole():
    """Some rows of its reference study: each sweep, status and solver, and one crossover's."""
    file = ROOT / "tests" / "stored" / "results-0.1.0.jsonl"
    stored, rows = list(map(json.loads, file.read_text("utf-8").splitlines())), results.read(file)
    assert {row["format"] for row in stored} == {1} and len(rows) == len(stored)
    assert all(old.items() <= new.items() for old, new in zip(stored, rows, strict=True))
    report = Report(rows)
    main = report.findings["main_crossover"]
    assert (main["rows_per_feature"], main["features"]) == (20, pytest.approx(920, rel=0.05))
    assert len(report.results) == len(stored) and "about 920 features" in report.html


def test_format_one_with_only_its_required_fields_opens(tmp_path):
    names = (
        "solver family rows features seed target status seconds error iterations peak_bytes reason"
    )
    rows = [
        {key: row[key] for key in names.split()} | {"format": 1}
        for row in TABLE
        if (row["sweep"], row["goal"]) == ("features", "coefficients")
    ]
    assert "gradient descent overtakes" in Report(sources.load(saved(tmp_path / "old", rows))).html


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 3}, "Upgrade"),
        ({"solver": 1}, 'Line 2 .*"solver" must be text'),
        ({"target": "1e-6"}, 'Line 2 .*"target" must be a number'),
        ({"machine": None}, 'Line 2 .*"machine" must be an object'),
        ({"status": "fine"}, 'Line 2 .*"status" must be one of'),
        ({"rates": {"flops": 1, "bytes": 0}}, 'Line 2 .*"rates" is malformed'),
        ({"curve": [[1, 2]]}, 'Line 2 .*"curve" is malformed'),
        (None, "Line 2 .*not a JSON object"),
    ],
)
def test_a_bad_last_line_is_named_and_kept(change, cause, tmp_path):
    line = json.dumps(TABLE[0] | change) if change else json.dumps(TABLE[0]).replace(",", "", 1)
    file = saved(tmp_path / "bad", TABLE[:1]) / results.FILE
    file.write_text(text := f"{file.read_text('utf-8')}{line}\n")
    with pytest.raises(UsageError, match=cause):
        results.Log(file.parent, simulated.MACHINE)
    assert file.read_text("utf-8") == text


def test_asv_results(tmp_path):
    params = [["'independent 100x20 seed=0 target=1e-06'"], ["'gd'", "'qr'", "'svd'"]]
    nan = float("nan")
    stored = {
        "commit_hash": "ab" * 20,
        "env_name": "e",
        "date": 1,
        "result_columns": ["result", "params"],
    }
    stored["params"] = {"cpu": "Some", "machine": "private-host"}
    stored["results"] = {
        "study.Features.track_seconds": [[0.5, nan, nan], params],
        "study.Features.track_status": [[0, 4, nan], params],
    }
    (tmp_path / "private-host").mkdir()
    (tmp_path / "private-host" / "run.json").write_text(json.dumps(stored))
    gd, qr = sources.load(tmp_path)
    assert (Cell.of(gd), gd["seconds"]) == (Cell(Case("independent", 100, 20), "gd"), 0.5)
    assert qr["status"] == "crashed" and "private" not in json.dumps(qr)


@pytest.mark.slow
def test_pytest_benchmark_through_to_a_report(tmp_path):
    options = [
        "--benchmark-only",
        "-k",
        "250x50 and independent",
        f"--benchmark-json={tmp_path}/b.json",
    ]
    subprocess.run(
        [sys.executable, "-m", "pytest", *options], cwd=ROOT, check=True, capture_output=True
    )
    rows = sources.load(tmp_path / "b.json")
    assert {"gd", "cholesky", "textbook"} <= {row["solver"] for row in rows}
    benchmarks = json.loads((tmp_path / "b.json").read_bytes())["benchmarks"]
    assert [row["noisy"] for row in rows] == [b["extra_info"]["noisy_rounds"] for b in benchmarks]
    assert command("report", "b.json", cwd=tmp_path).returncode == 0
    assert (tmp_path / "reports" / "report" / "index.html").exists()


def test_advice_follows_the_results(tmp_path):
    def advise(folder, *more):
        shape = "--rows", 400_000, "--features", 20_000
        return json.loads(command("advise", *shape, "--results", folder, "--json", *more).stdout)

    plain = saved(tmp_path / "a", TABLE)
    assert advise(plain, "--condition", 1.6)["method"] in ("cg", "momentum")
    assert advise(plain)["extrapolated"]["cg"]
    hard = advise(plain, "--condition", 1e8)
    assert hard["method"] in ("qr", "svd", "sketch", "auto") and "cholesky" in hard["ruled_out"]
    beyond = advise(plain, "--condition", 1e14, "--accuracy", 1e-12)
    assert beyond["method"] == "auto" and "auto" in beyond["ruled_out"]
    unfitted = advise(saved(tmp_path / "c", changed(["auto"], times(1e-5))))["seconds"]
    assert unfitted["auto"] > unfitted["cholesky"] / 4
    assert advise(saved(tmp_path / "b", changed(["qr"], times(1e-5))))["method"] == "qr"


def test_help_loads_no_plotting_or_table_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "normaleq", "--help"],
        capture_output=True,
        text=True,
    )
    assert "compare" in done.stdout
    modules = set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
    assert "typer" in modules
    assert not modules & {"pandas", "polars", "matplotlib", "seaborn", "pyarrow"}
