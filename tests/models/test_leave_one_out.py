"""Leave-one-out against exact rational refits.

The seeded sweep runs 150 cases by default. For the full count, with its worst error:

    NORMALEQ_TEST_CASES=5000 pytest -s tests/models/test_leave_one_out.py -k seeded
"""

import json
import os

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from normaleq import ridge_path
from normaleq.estimator import RidgeCV
from normaleq.inputs import check
from normaleq.linalg import ladder
from normaleq.models.ridge.search import search
from normaleq.models.ridge.tableau import Tableau
from tests.helpers import command, error, exact
from tests.models.exact_leave_one_out import (
    Case,
    compute_exact_residuals,
    generate_case,
    measure_error,
)

pytestmark = pytest.mark.filterwarnings("ignore::normaleq.RankWarning")
CASE_COUNT = int(os.environ.get("NORMALEQ_TEST_CASES", 150))


def compute_residuals(case, X=None):
    data = check(case.X if X is None else X, case.Y, case.weights, stay=True)

    def collect_residuals(solver):
        return np.array(list(solver.iter_loo_residuals(case.ridges)))

    return search(data, case.intercept, case.ridges, collect_residuals, True)


def compute_path_errors(case, X=None):
    options = {"weights": case.weights, "intercept": case.intercept}
    return ridge_path(case.X if X is None else X, case.Y, case.ridges, **options).target_errors


def average_squares(residuals, weights):
    return np.average(residuals**2, axis=1, weights=weights)


def make_singleton_case(seed, row_count=9, unit=2.0**30):
    """Row 0 alone fixes column 0, which is in large units, and has the largest weight."""
    rng = np.random.default_rng(seed)
    X = rng.integers(-20, 21, (row_count, 5)) * 2.0 ** np.array([0, 19, -3, 7, -9])
    X[:, 0] = (np.arange(row_count) == 0) * unit
    weights = 2.0 ** np.r_[9, rng.integers(-7, 2, row_count - 1)]
    Y = rng.integers(-99, 100, (row_count, 2)).astype(float)
    return Case(X, Y, weights, np.array([0.1, 1.0, 10.0]), True)


def count_calls(monkeypatch, owner, name):
    """Return a list that grows by one item with each call of `owner.name`."""
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(name) or original(*args))
    return calls


def test_seeded_cases_match_exact_refits():
    residual_errors, mean_errors = {}, {}
    for seed in range(CASE_COUNT):
        case = generate_case(seed, 90 if seed % 50 == 49 else None)
        expected = compute_exact_residuals(case)
        residual_errors[seed] = measure_error(compute_residuals(case), expected, case.weights)
        ratios = compute_path_errors(case) / average_squares(expected, case.weights)
        mean_errors[seed] = np.abs(ratios - 1).max()
    for name, errors in ("residual", residual_errors), ("mean squared error", mean_errors):
        median, worst = np.quantile(list(errors.values()), [0.5, 1])
        print(f"{len(errors):,} cases, error of a {name}: median {median:.0e}, worst {worst:.0e}")
        assert {seed: error for seed, error in errors.items() if not error < 1e-6} == {}


# In order: eigenvalue errors beside a leverage near 1 (three cases), an ill-conditioned
# minimum-norm basis (three), one row with nearly all the weight, only constant columns, and light
# rows in wide X. Then an outlier that hides a column, and one in a row without weight.
@pytest.mark.parametrize("seed", [115, 252, 815, 196, 210, 4957, 211, 3782, 5754, 583, 7850])
@pytest.mark.parametrize("tolerance", [1e-9, 1e-6], ids=["small", "large"])
def test_each_error_bound_triggers_its_fallback(seed, tolerance, monkeypatch):
    monkeypatch.setattr("normaleq.models.ridge.leave_one_out.SMALL_LOO_TOLERANCE", tolerance)
    case = generate_case(seed)
    assert (
        measure_error(compute_residuals(case), compute_exact_residuals(case), case.weights) < 1e-6
    )


@pytest.mark.parametrize("unit", [2.0**23, 2.0**60, 2.0**300])
@pytest.mark.parametrize("intercept", [True, False])
def test_a_weighted_singleton_in_large_units_through_each_interface(unit, intercept):
    case = make_singleton_case(0, unit=unit)._replace(intercept=intercept)
    expected = compute_exact_residuals(case)
    errors = average_squares(expected, case.weights)
    assert_allclose(compute_path_errors(case), errors, rtol=1e-9)
    model = RidgeCV(case.ridges, fit_intercept=intercept, store_cv_results=True)
    model.fit(case.X, case.Y, case.weights)
    assert model.alpha_ == case.ridges[errors.sum(axis=1).argmin()]
    assert_allclose(model.cv_results_, expected.T.swapaxes(0, 1) ** 2 * case.weights[:, None, None])


def test_the_command_scores_a_singleton_in_large_units(tmp_path):
    case = make_singleton_case(1, unit=2.0**45)
    table = np.c_[case.X, case.Y[:, 0]]
    np.savetxt(tmp_path / "table.csv", table, "%.17g", ",", header="a,b,c,d,e,y", comments="")
    process = command("fit", tmp_path / "table.csv", "--target", "y", "--ridge", "auto", "--json")
    result = json.loads(process.stdout)
    case = Case(case.X, case.Y[:, :1], np.ones(len(table)), np.array(result["ridges"]), True)
    expected = average_squares(compute_exact_residuals(case), case.weights)[:, 0]
    assert_allclose(result["held_out_errors"], expected, rtol=1e-8)


def convert_to_tensor(X):
    return pytest.importorskip("torch").from_numpy(X)


STORAGES = pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, convert_to_tensor])


@STORAGES
def test_high_leverage_rows_of_large_tall_data(convert, monkeypatch):
    case = make_singleton_case(2, row_count=20_000)
    case.X[1, 1], case.weights[2] = 2.0**90, 0  # an outlier, and a row without weight
    case = case._replace(X=np.c_[case.X, case.X[:, 3] * 2.0**20], ridges=np.array([0, 1e-4, 1e9]))
    tableaus = count_calls(monkeypatch, Tableau, "compute_loo_residuals")
    actual = compute_residuals(case, convert(case.X))[:, :4]
    assert_allclose(actual, compute_exact_residuals(case, range(4)), rtol=1e-8)
    assert len(tableaus) == 1


@STORAGES
def test_high_leverage_rows_of_large_wide_data(convert):
    case = make_singleton_case(3)
    wide = np.repeat(case.X / 64, 64**2, axis=1)  # X·Xᵀ is unchanged, and so is every prediction
    expected = compute_exact_residuals(case)
    assert measure_error(compute_residuals(case, convert(wide)), expected, case.weights) < 1e-8


@pytest.mark.parametrize(("dummy_unit", "number_unit"), [(1, 1e9), (1e9, 1), (2.0**-30, 1e12)])
def test_singletons_are_not_refitted_one_by_one(dummy_unit, number_unit, monkeypatch):
    rng = np.random.default_rng(0)
    levels = np.r_[np.arange(20), rng.integers(20, 23, 180)]
    X = np.c_[np.eye(23)[levels] * dummy_unit, rng.integers(1, 99, 200) * number_unit]
    case = Case(X, rng.integers(0, 99, (200, 1)) * 1.0, np.ones(200), np.array([1e-6, 1.0]), True)
    factorisations = count_calls(monkeypatch, ladder, "climb")
    actual = compute_residuals(case)[:, [0, 19, 20]]
    assert len(factorisations) <= 3  # for the eigenvalues, the SVD and the tableau
    assert_allclose(actual, compute_exact_residuals(case, [0, 19, 20]), rtol=1e-7)


@STORAGES
@pytest.mark.parametrize("intercept", [True, False])
def test_fill_values_in_two_columns_of_one_row(convert, intercept):
    case = make_singleton_case(5, row_count=100)._replace(intercept=intercept)
    case.X[7, 2:4] = 9.96921e36
    expected = average_squares(compute_exact_residuals(case), case.weights)
    assert_allclose(compute_path_errors(case, convert(case.X)), expected, rtol=1e-9)


@STORAGES
def test_an_outlier_in_a_predicted_row_does_not_magnify_rounding_errors(convert):
    case = make_singleton_case(6, row_count=40)._replace(ridges=np.array([1e-9, 1e18]))
    case.X[7, 4], case.weights[7] = 1e30, 0
    actual = compute_residuals(case, convert(case.X))[:, [7]]
    assert_allclose(actual, compute_exact_residuals(case, [7]), rtol=1e-6)


@pytest.mark.parametrize("shape", [(14, 3), (7, 12)])
@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_rows_without_weight_get_real_predictions(shape, convert):
    rng = np.random.default_rng(4)
    X, Y, weights = rng.standard_normal(shape), rng.random((shape[0], 2)), np.arange(shape[0]) % 3
    case = Case(X, Y, weights * 1.0, np.array([0.01, 5.0]), True)
    model = RidgeCV(case.ridges, scoring="r2", store_cv_results=True).fit(convert(X), Y, weights)
    assert_allclose(np.moveaxis(model.cv_results_, -1, 0), Y - compute_exact_residuals(case))


@pytest.mark.parametrize(("seed", "row"), [(846, 1), (2170, 4)])
def test_a_diverging_refinement_is_discarded(seed, row):
    X, Y, weights, ridges, intercept = generate_case(seed)
    weights[row] = 0  # the other rows are wide and ill-conditioned
    path = ridge_path(X, Y[:, 0], ridges, weights=weights, intercept=intercept)
    for ridge, coef in zip(ridges, path.coef, strict=True):
        expected = exact(X, Y[:, 0], intercept, weights, ridge)[0]
        assert error(coef, expected, X, intercept, weights) < 1e-4


@pytest.mark.parametrize("seed", [153, 635, 773, 781, 2170])
def test_one_row_folds_match_exact_refits(seed):
    case = generate_case(seed)
    options = {"weights": case.weights, "intercept": case.intercept, "folds": len(case.X)}
    actual = ridge_path(case.X, case.Y, case.ridges, **options).target_errors
    assert_allclose(actual, average_squares(compute_exact_residuals(case), case.weights), rtol=1e-5)
