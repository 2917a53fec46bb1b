"""Thread counts as an axis of one study, and the page that sets machines side by side."""

import pytest

from normaleq import study
from normaleq.report.document import Report
from normaleq.study import results
from normaleq.study.plan import axes
from tests import browser, simulated
from tests.study.helpers import simulate_quiet_machine


@pytest.mark.slow
def test_one_study_with_two_thread_counts_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(axes, "THREAD_SHAPES", [(20_000, 50)])
    simulate_quiet_machine(monkeypatch)
    asked = {"threads": [1, 2], "out": tmp_path, "solvers": ["auto", "gd"], "features": [20]}
    table = study.run("tiny", **asked)
    assert set(table["threads"]) == {1, 2} == {facts["threads"] for facts in table["machine"]}
    planned = table.query("sweep != 'search'")
    assert set(planned.query("status == 'ok'")["threads"]) == {1, 2}
    assert len(study.run("tiny", **asked).query("sweep != 'search'")) == len(planned)
    assert list(Report(results.read(tmp_path)).runs) == ["2 threads", "1 thread"]


def run_on(threads, arithmetic):
    """The simulated machine, with its arithmetic so many times as fast."""
    rows = simulated.table()
    rows += [
        rows[0]
        | {
            "sweep": "threads",
            "solver": "auto",
            "kind": "direct",
            "seconds": 1.0,
            "copy_seconds": 9.0,
            "numpy_seconds": {"X @ w": 0.5 / threads**0.5},
        }
    ]
    rows = simulated.changed(rows, ["cholesky", "auto"], simulated.times(1 / arithmetic))
    rates = simulated.RATES | {"flops": simulated.RATES["flops"] * arithmetic}
    return [
        row | {"machine": simulated.MACHINE | {"threads": threads}, "rates": rates} for row in rows
    ]


@pytest.mark.slow
def test_the_crossover_follows_arithmetic_over_bandwidth(tmp_path):
    found = Report(run_on(4, 1.0) + run_on(1, 0.5))
    gains = {one["job"]: one["speedups"]["4"] for one in found.findings["threads"]}
    assert gains == {"auto": 2, "X @ w": 2}
    fast, slow = (
        [one for one in found.findings["across_runs"] if one["run"] == run][0] for run in found.runs
    )
    assert fast["features_per_pass"] == 2 * slow["features_per_pass"]
    assert fast["measured"] / slow["measured"] == pytest.approx(2, rel=0.35)
    assert found.findings["copying"][0]["copy_seconds"] == 9 and "hardware" in found.figures
    gpu = [
        row
        | {
            "machine": row["machine"] | {"device": "A GPU"},
            "sweep": row["sweep"].replace("threads", "peers"),
        }
        for row in run_on(4, 8)
    ]
    beside = Report(gpu, *found.runs.values()).findings
    assert beside["threads"] and len(beside["comparisons"]) == 2
    assert {"fact": "device", "before": "A GPU", "after": "NumPy"} in beside["comparisons"][0][
        "differences"
    ]
    assert "speed-up on 4" in found.html
    if not browser.CHROMIUM:
        pytest.skip("Chromium is not installed")
    (page := tmp_path / "index.html").write_text(found.html, "utf-8")
    assert "speed-up on 4" in browser.check(page)
