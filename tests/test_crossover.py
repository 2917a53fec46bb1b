"""The crossover's estimate, the search and the cost model, on simulated timings."""

import numpy as np
import pytest

from normaleq.study.analysis import costs, crossover
from normaleq.study.analysis.crossover import Crossover, Series
from normaleq.study.analysis.locate import locate
from normaleq.study.cells import Case, Cell
from normaleq.study.timing import search
from tests import simulated

COARSE = [50, 150, 400, 1000, 2000, 4000, 8000]


def noise(rng, count, level):
    """Log ratios of two timings: each jitters, and now and then is slowed a lot."""
    slowed = rng.exponential(0.25, (2, count)) * (rng.random((2, count)) < 0.05)
    return np.subtract(*(rng.normal(0, level, (2, count)) + slowed))


def curve(p, truth):
    def log_ratio(p):
        in_memory = 1 + 0.6 / (1 + (500 / p) ** 4)
        return np.log(2e-3 + 6e-8 * p**2 * in_memory) - np.log(2e-4 + 2e-8 * p**2 + 3e-11 * p**3)

    return log_ratio(p) - log_ratio(truth)


def searched(rng, truth, rounds, level):
    """One run, in six processes. The run and each process have a bias of their own."""
    sizes, bias = np.repeat(COARSE, 2), rng.normal(0, 0.03) + rng.normal(0, 0.04, 6)
    processes = np.zeros(len(sizes), int)
    ratios = curve(sizes, truth) + noise(rng, len(sizes), level) + bias[0]
    for step in range(rounds):
        found = locate(sizes, ratios, processes)
        one = Crossover("gd", "cholesky", Series("independent", 5, 1e-6), found, len(sizes))
        for cell in search.choose([one], int(rng.integers(10**6)), lambda cells: 1.0)[:1]:
            sizes, processes = np.append(sizes, cell.case.features), np.append(processes, step % 6)
            ratio = curve(sizes[-1:], truth) + noise(rng, 1, level) + bias[step % 6]
            ratios = np.append(ratios, ratio)
    return locate(sizes, ratios, processes)


@pytest.mark.parametrize("rounds", [0, 6, 20])
@pytest.mark.parametrize("level", [0.04, 0.1])
@pytest.mark.slow
def test_the_interval_covers_a_rerun(rounds, level):
    covered, widths = 0, []
    for trial in range(100):
        rng = np.random.default_rng(trial)
        truth = rng.uniform(1500, 3500)
        found, again = (searched(rng, truth, rounds, level) for _ in range(2))
        covered += found.kind != "none" and found.low <= (again.features or 0) <= (
            found.high or 1e9
        )
        widths += [found.high / found.low] if found.high else []
    assert covered >= 90
    assert np.median(widths) < (1.6 if rounds == 20 else 3)


def test_processes_that_disagree_widen_the_interval():
    sizes, processes = np.tile(np.geomspace(1400, 2800, 6), 4), np.repeat(np.arange(4), 6)
    ratios = curve(sizes, 2000) + np.array([0.2, -0.2, 0.1, -0.1])[processes]
    apart, mixed = locate(sizes, ratios, processes), locate(sizes, ratios, np.arange(24))
    assert apart.low < 0.97 * mixed.low and apart.high > 1.03 * mixed.high


@pytest.mark.parametrize(("gap", "slope"), [(0.5, 0), (-0.5, 0), (0.3, 0.2), (-0.3, -0.3), (2, 0)])
def test_curves_that_never_cross_give_none(gap, slope):
    sizes, rng = np.repeat(COARSE, 2), np.random.default_rng(0)
    ratios = gap + slope * np.log(sizes / 50)
    kinds = [locate(sizes, ratios + noise(rng, len(sizes), 0.06)).kind for _ in range(200)]
    assert "measured" not in kinds and kinds.count("none") >= 196


def test_the_last_of_several_crossings():
    sizes = np.array([50, 100, 200, 400, 800, 1600, 3200])
    found = locate(sizes, np.array([1, -0.6, -0.6, 0.8, 0.5, -0.5, -1.0]))
    assert found.crossings == 3 and found.low <= 1000 < found.features < 1300 <= found.high


def test_a_crossing_beyond_the_data_is_called_extrapolated():
    sizes = np.array([250, 500, 1000, 2000])
    found = locate(sizes, np.log(6000 / sizes))
    assert (found.kind, found.features) == ("extrapolated", pytest.approx(6000, rel=0.01))


def test_the_search_looks_past_a_race_that_ends_level():
    found = locate(np.array([100, 1000]), np.array([0.6, 0.0]))
    level = Crossover("cg", "qr", Series("independent", 5, 1e-6), found, 3)
    assert found.kind == "none"
    assert search.choose([level], 0, lambda cells: 1.0)[0].case.features > 1000


def test_only_accurate_times_count_and_a_timeout_is_a_bound():
    def rows(**change):
        table = simulated.table()
        return [
            row | change if row["solver"] == "gd" and row["features"] > 1000 else row
            for row in table
        ]

    def kind(table):
        return crossover.find(table)[0].estimate.kind

    assert kind(rows()) == "measured"
    assert kind(rows(status="inaccurate", error=1.0)) != "measured"
    assert kind(rows(status="timeout", seconds=1e-3, error=None)) != "measured"


def test_the_cost_model_predicts_far_beyond_its_data():
    models = costs.fit(simulated.table("quick"))
    case = Case("independent", 60_000, 15_000)
    for name in "inverse", "cholesky", "qr", "gd", "cg":
        predicted = models[name].seconds(case.rows, case.features, case.typical_condition, 1e-6)
        assert predicted == pytest.approx(simulated.seconds(Cell(case, name))[0], rel=0.2)
        assert not models[name].covers(case.rows, case.features, 3, 1e-6)
    gd = models["gd"]
    assert gd.covers(gd.features, 50, 2, 1e-6)
    assert not gd.covers(gd.entries / gd.features, gd.features, gd.condition, 1e-12)


def test_exponent():
    sizes = np.repeat([500, 1000, 2000, 4000], 3)
    found = costs.exponent(sizes, sizes**3.0 * np.random.default_rng(0).lognormal(0, 0.05, 12))
    assert found["low"] < 3 < found["high"] < 3.2


def test_a_stopped_run_shows_the_loser_but_no_trend():
    sizes, ratios = np.array([30, 30, 300, 1000, 4000]), np.log([14, 1.3, 9, 3, 1.5])
    found = locate(sizes, ratios, stopped=sizes > 100)
    assert (found.kind, found.faster_at_largest) == ("none", "against")
