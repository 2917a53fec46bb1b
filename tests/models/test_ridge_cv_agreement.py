"""`RidgeCV` against scikit-learn's, on seeded combinations of its options and inputs.

The sweep runs 80 combinations by default. For the full count:

    NORMALEQ_TEST_CASES=1000 pytest -s tests/models/test_ridge_cv_agreement.py
"""

import os
import warnings
from collections import Counter
from functools import partial

import numpy as np
import sklearn
from numpy.testing import assert_allclose
from sklearn import linear_model

from normaleq.estimator import RidgeCV
from tests.models.ridge_cv_cases import generate_combination

CASE_COUNT = int(os.environ.get("NORMALEQ_TEST_CASES", 80))


def fit_or_catch(estimator_class, case):
    """Return the fitted model or the exception, and the categories of the warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            result = estimator_class(**case.options).fit(case.X, case.y, **case.metadata)
        except Exception as error:
            result = error
    return result, {one.category for one in caught if issubclass(one.category, UserWarning)}


def fit_reference(case):
    """Under leave-one-out, scikit-learn keeps a first penalty whose score is NaN, since no score
    compares as greater. Such penalties are moved to the end, where it ranks them last.
    """
    model, categories = fit_or_catch(linear_model.RidgeCV, case)
    if case.options["cv"] is not None or not np.isnan(getattr(model, "best_score_", 0)).any():
        return model, categories
    alphas = list(case.options["alphas"])
    scores = np.array(
        [
            fit_or_catch(linear_model.RidgeCV, replace_alphas(case, [a]))[0].best_score_
            for a in alphas
        ]
    )
    best = np.where(np.isnan(scores), -np.inf, scores).argmax(axis=0)
    model.alpha_ = np.array(alphas, float)[best]
    model.best_score_ = np.take_along_axis(scores, best[None], 0)[0]
    refit = linear_model.Ridge(model.alpha_, fit_intercept=model.fit_intercept)
    refit.fit(case.X, case.y, case.metadata.get("sample_weight"))
    model.coef_, model.intercept_ = refit.coef_, refit.intercept_
    return model, categories


def replace_alphas(case, alphas):
    return case._replace(options=case.options | {"alphas": alphas})


def compare_with_reference(case):
    """Assert agreement on one combination, and return the kind of its outcome."""
    (actual, actual_warnings), (expected, expected_warnings) = (
        fit_or_catch(RidgeCV, case),
        fit_reference(case),
    )
    if isinstance(expected, Exception) or isinstance(actual, Exception):
        assert type(actual) is type(expected), f"{case.description}: {actual!r}, {expected!r}"
        return type(expected).__name__
    assert actual_warnings == expected_warnings, case.description
    for name in "alpha_", "best_score_", "coef_", "intercept_", "cv_results_":
        assert hasattr(actual, name) == hasattr(expected, name), case.description
        actual_value, expected_value = (
            np.asarray(getattr(model, name, 0), float) for model in (actual, expected)
        )
        message = f"{name}, {case.description}"
        assert_allclose(actual_value, expected_value, 1e-7, 1e-9, err_msg=message, strict=True)
    return "NaN score" if np.isnan(expected.best_score_).any() else "fitted"


def test_seeded_combinations_agree_with_scikit_learn(monkeypatch):
    # On sparse X, scikit-learn's `RidgeCV` runs CG to `Ridge`'s default tolerance of only 1e-4.
    accurate_ridge = partial(linear_model.Ridge, tol=1e-13)
    monkeypatch.setattr(linear_model, "Ridge", accurate_ridge)
    monkeypatch.setattr("sklearn.linear_model._ridge.Ridge", accurate_ridge)
    outcomes = Counter()
    for seed in range(CASE_COUNT):
        with sklearn.config_context(enable_metadata_routing=bool(seed % 2)):
            outcomes[compare_with_reference(generate_combination(seed, bool(seed % 2)))] += 1
    print(dict(outcomes))
    assert outcomes["fitted"] > CASE_COUNT / 3
    assert outcomes["NaN score"] and outcomes["ValueError"]
