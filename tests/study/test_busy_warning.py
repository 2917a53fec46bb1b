"""The two thresholds on noisy timings: a tenth of a run's, and half of a worker's."""

import pytest

from normaleq.report.document import Report
from normaleq.study import rows
from tests import simulated

MEASUREMENTS = [row for row in simulated.table("quick") if row["seconds"]][:100]


def mark_noisy(noisy_count):
    return [row | {"noisy": index < noisy_count} for index, row in enumerate(MEASUREMENTS)]


@pytest.mark.parametrize(
    ("noisy_count", "is_busy"), [(0, False), (10, False), (11, True), (30, True), (50, True)]
)
def test_over_a_tenth_noisy_gives_the_warning_and_no_verdicts(noisy_count, is_busy):
    findings = Report(mark_noisy(noisy_count)).findings
    assert (findings["busy"], findings["stayed_noisy"]) == (is_busy, noisy_count)
    assert (f"during {noisy_count} of 100 planned" in findings["headline"][0]) == is_busy
    assert ({claim["verdict"] for claim in findings["claims"]} == {"not decided"}) == is_busy


@pytest.mark.parametrize(("noisy_count", "trusted_count"), [(11, 89), (50, 50), (51, 0)])
def test_over_half_noisy_discards_the_worker(noisy_count, trusted_count):
    assert len(rows.trusted(mark_noisy(noisy_count))) == trusted_count
