"""Ridge on dependent rows whose weights span many decades."""

import pytest

from normaleq import solve
from tests.helpers import error, exact, householder
from tests.models.exact_leave_one_out import generate_case


@pytest.mark.parametrize("method", ["auto", "qr", "svd"])
@pytest.mark.parametrize("ridge", [2.0**10, 2.0**20])
@pytest.mark.parametrize("dropped_row", [2, 3, 8])
def test_error_is_near_that_of_plain_qr(method, ridge, dropped_row):
    """The null vector has a real entry of 5e-7 beside a singular value of 1e-9."""
    case = generate_case(891)
    X, y, weights = case.X, case.Y[:, 0], case.weights.copy()
    weights[dropped_row] = 0
    expected = exact(X, y, False, weights, ridge)[0]
    qr_error = error(householder(X, y, False, weights, ridge), expected, X, False, weights)
    coef = solve(X, y, method, intercept=False, weights=weights, ridge=ridge).coef
    assert error(coef, expected, X, False, weights) <= min(100 * qr_error, 1e-5)
