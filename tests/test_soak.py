"""A quick slice of `make soak`."""

import numpy as np
import pytest

from tests.helpers import error, exact
from tests.soak import designs, reference, trials

SLICE = {"small": 40, "medium": 20, "tall": 8, "square": 3, "float32": 4, "wide": 10, "sparse": 4}


@pytest.mark.parametrize(("size", "cases"), [*SLICE.items(), ("sparse CG", 2), ("very wide", 2)])
def test_designs_like_users_data(size, cases):
    results = [trials.run(seed, size) for seed in range(cases)]
    assert not [miss for result in results for miss in result.misses]
    assert sum("auto: answered" in result.counts for result in results) >= 0.7 * cases


def test_the_reference_agrees_with_rational_arithmetic():
    """On designs of whole numbers, whose dependences hold exactly."""
    judged = rank_check_count = 0
    for seed in range(60):
        design = designs.draw(seed, "small")
        design.X = np.round(np.clip(design.X, -1e3, 1e3))
        design.X[:, -1] = 2.0**20 * design.X[:, 0]
        try:
            found = reference.solve(design)
        except reference.Doubtful:
            continue
        coef, _, rank = exact(
            design.X, design.Y[:, 0], design.intercept, design.weights, design.ridge
        )
        assert design.ridge or found.rank == rank
        assert error(found.coef[:, 0], coef, design.X, design.intercept, design.weights) < 1e-9
        judged += 1
        rank_check_count += not design.ridge
    assert judged > 30 and rank_check_count > 10


@pytest.mark.parametrize(
    ("seed", "size"), [(1040, None), (2047, None), (10158, None), (30233, "small")]
)
def test_cases_that_once_missed(seed, size):
    assert not trials.run(seed, size).misses
