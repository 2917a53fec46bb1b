"""Noise, threads and device in results from asv and pytest-benchmark: recorded, or unknown."""

import importlib
import itertools
import json
import re

import pytest

from normaleq.report.document import Report
from normaleq.study import sources
from normaleq.study.cells import Case, Cell

PROBLEMS = [f"'independent {5 * p}x{p} seed=0 target=1e-06'" for p in (20, 40, 80)]
PARAMETERS = [PROBLEMS, ["'gd'", "'cholesky'"]]
GPU_FACTS = {"threads": 8, "device": "A GPU", "device_gb": 80, "device_option": "cuda"}
NONE_DISTURBED, UNKNOWN_NOISE = "None that is used here was disturbed", "It is unknown whether"


def make_noise_metric(flags, device="cpu", started_at=2):
    parameters = [*PARAMETERS, [repr(device)], ["4"]]
    return {"study.Features.track_was_noisy": [flags, parameters, started_at]}


def make_machine_metric(metadata):
    return {"study.Machine.track_machine": [[8], [[repr(json.dumps(metadata))]], 3]}


def load_json(directory, content):
    (directory / "results.json").write_text(json.dumps(content))
    return sources.load(directory / "results.json")


def load_asv(directory, metrics):
    stored = {"commit_hash": "ab" * 20, "result_columns": ["result", "params", "started_at"]}
    seconds = {"study.Features.track_seconds": [[0.1] * 6, PARAMETERS, 1]}
    return load_json(directory, stored | {"results": seconds | metrics})


@pytest.mark.parametrize(
    ("metrics", "conditions", "device_name"),
    [
        ({}, (None, None, None), None),
        (make_machine_metric({"threads": 8}), (None, 8, "cpu"), "absent"),
        (make_machine_metric(GPU_FACTS), (None, 8, "cuda"), "A GPU"),
        (make_noise_metric([0] * 6), (False, 4, "cpu"), "absent"),
        (make_noise_metric([1] * 6, "cuda"), (True, 4, "cuda"), "cuda"),
        (make_noise_metric([0] * 6) | make_machine_metric(GPU_FACTS), (False, 4, "cpu"), "absent"),
        (
            make_noise_metric([0] * 6, started_at=0) | make_machine_metric(GPU_FACTS),
            (None, None, None),
            None,
        ),
        ({"mine.Sizes.time_fit": [[1.0], [["10"], ["20"]], 1]}, (None, None, None), None),
    ],
    ids=[
        "timings alone",
        "older results",
        "older results of a GPU",
        "one sweep, quiet",
        "one sweep, busy",
        "machine of an earlier run",
        "timings of a later run",
        "beside a user's benchmark",
    ],
)
def test_asv_conditions(metrics, conditions, device_name, tmp_path):
    rows = load_asv(tmp_path, metrics)
    assert [(row["noisy"], row["threads"], row["device"]) for row in rows] == [conditions] * 6
    assert rows[0]["machine"].get("device", "absent") == device_name


def test_the_page_shows_what_asv_did_not_record_as_unknown(tmp_path):
    report = Report(load_asv(tmp_path, {}))
    assert UNKNOWN_NOISE in report.html and NONE_DISTURBED not in report.html
    assert re.findall(r"<dt>(\w+)</dt><dd>unknown", report.html) == ["Device", "Threads"]
    assert report.results[["noisy", "threads", "device"]].isna().all(axis=None)
    assert report.results["counts"].sum() == 6
    quiet = Report(load_asv(tmp_path, make_noise_metric([0] * 6)))
    assert NONE_DISTURBED in quiet.html and "unknown" not in quiet.html
    assert (
        Report(*quiet.runs.values(), *report.runs.values()).findings["comparisons"][0][
            "differences"
        ]
        == []
    )


def test_a_busy_asv_run_gets_the_warning(tmp_path):
    findings = Report(load_asv(tmp_path, make_noise_metric([0, 1, 0, 0, 1, 0]))).findings
    assert findings["busy"] and "during 2 of 6 planned timings" in findings["headline"][0]


@pytest.mark.parametrize("noisy", [False, True])
def test_the_asv_suite_records_what_the_report_reads(noisy, tmp_path, monkeypatch):
    monkeypatch.setenv("NORMALEQ_PROFILE", "tiny")
    suite = importlib.import_module("benchmarks.study")
    fields = {"seconds": 0.1, "noisy": noisy}
    monkeypatch.setattr(suite, "_row", lambda cell: cell.row("ok", **fields))
    monkeypatch.setattr(suite.promises, "broken", lambda row: None)
    names = sorted(name for name in vars(suite.Samples) if name.startswith("track_"))
    assert names[-1] == "track_was_noisy"
    metrics = {"study.Features.track_seconds": [None, PARAMETERS]}
    for name in "track_seconds", "track_was_noisy":
        metric = getattr(suite.Samples(), name)
        parameters = getattr(metric, "params", suite.Samples.params)
        values = list(itertools.starmap(metric, itertools.product(*parameters)))
        metrics[f"study.Samples.{name}"] = [values, [list(map(repr, axis)) for axis in parameters]]
    conditions = [(r["noisy"], r["threads"], r["device"]) for r in load_asv(tmp_path, metrics)]
    assert conditions == [(noisy, suite._MACHINE["threads"], "cpu")] * 4


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, None),
        ({"noisy": False}, None),
        ({"noisy": True}, True),
        ({"noisy": False, "noisy_rounds": False}, False),
        ({"noisy": True, "noisy_rounds": True}, True),
    ],
)
def test_pytest_benchmark_is_quiet_only_if_its_rounds_were(flags, expected, tmp_path):
    extra_info = Cell(Case("independent", 100, 10), "qr").row("ok", **flags)
    benchmark = {"extra_info": extra_info, "stats": {"median": 0.5}}
    (row,) = load_json(tmp_path, {"benchmarks": [benchmark]})
    assert (row["noisy"], row["seconds"]) == (expected, 0.5)
