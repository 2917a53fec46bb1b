"""Cross-validation finds a good penalty whichever strategy solves the folds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model

from normaleq import ridge_path
from normaleq.estimator import RidgeCV
from normaleq.models.ridge import path
from normaleq.models.ridge.primal import Primal


def make_salary_problem(row_count, level_count, salary_unit):
    """Return one-hot columns beside a salary, and a target that depends on both."""
    rng = np.random.default_rng(0)
    salary, levels = rng.lognormal(0, 1, row_count), rng.integers(0, level_count, row_count)
    y = rng.standard_normal(level_count)[levels] + salary + 0.1 * rng.standard_normal(row_count)
    return np.c_[np.eye(level_count)[levels], salary * salary_unit], y


@pytest.mark.parametrize("salary_unit", [1, 1e5])
def test_grid_for_cg_reaches_the_best_penalty(salary_unit, monkeypatch):
    X, y = make_salary_problem(600, 30, salary_unit)
    expected = ridge_path(X, y, folds=3)
    monkeypatch.setattr(path, "is_solved_by_cg", lambda *_: True)
    actual = ridge_path(sparse.csr_array(X), y, folds=3)
    assert len(actual.ridges) < len(expected.ridges)
    assert actual.errors.min() < 1.005 * expected.errors.min()
    assert_allclose(actual.errors, ridge_path(X, y, actual.ridges, folds=3).errors, rtol=1e-6)


def test_few_penalties_need_no_svd(monkeypatch):
    X, y = make_salary_problem(160, 220, 1e5)
    monkeypatch.setattr(Primal, "by_singular_values", lambda *_: pytest.fail("used the SVD"))
    actual, expected = (kind(cv=3).fit(X, y) for kind in (RidgeCV, linear_model.RidgeCV))
    assert actual.alpha_ == expected.alpha_
    assert actual.best_score_ == pytest.approx(expected.best_score_, rel=1e-3)
