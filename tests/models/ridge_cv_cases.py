"""Seeded combinations of splitter, scorer, weights, metadata routing and frames for `RidgeCV`."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from sklearn import metrics, model_selection


class IndexSplitter:
    """Splits by the parity of a pandas index, so it fails on any other X."""

    def get_n_splits(self, X, y=None, groups=None):
        return len(set(X.index % 2))

    def split(self, X, y=None, groups=None):
        for parity in 0, 1:
            yield np.flatnonzero(y.index % 2 != parity), np.flatnonzero(X.index % 2 == parity)


def score_by_column_name(model, X, y):
    """Needs a frame, and takes no weights."""
    return -np.abs(np.ravel(model.predict(X)) - np.ravel(y)).mean() * abs(X["x0"].mean())


def score_with_weights(model, X, y, sample_weight=None):
    errors = (model.predict(X).reshape(len(y), -1) - np.asarray(y).reshape(len(y), -1)) ** 2
    return -np.average(errors.sum(axis=1), weights=sample_weight)


def compute_log_error(y, predictions):
    """NaN if a prediction is negative."""
    return np.mean(np.log(np.ravel(predictions) / np.ravel(y)) ** 2)


def compute_cost(y, predictions, cost):
    errors = np.abs(np.asarray(y).reshape(len(y), -1) - predictions.reshape(len(y), -1))
    return np.asarray(cost) @ errors.sum(axis=1)


def make_splitters(rng, row_count):
    rows, half = np.arange(row_count), row_count // 2
    return {
        "count": 3,
        "shuffled": model_selection.KFold(4, shuffle=True, random_state=0),
        "repeated": model_selection.RepeatedKFold(n_splits=2, n_repeats=2, random_state=0),
        "time series": model_selection.TimeSeriesSplit(3),
        "shuffle split": model_selection.ShuffleSplit(
            2, train_size=0.5, test_size=5, random_state=0
        ),
        "groups": model_selection.GroupKFold(3),
        "leave one group out": model_selection.LeaveOneGroupOut(),
        "predefined": model_selection.PredefinedSplit(rows % 3 - 1),
        "tuples": [(tuple(range(half)), tuple(range(half, row_count)))],
        "lists": [(rows[3:].tolist(), [0, 1, 2]), (rows[:-3].tolist(), [-1, -2, -3])],
        "masks": [(rows % 2 == 0, rows % 2 == 1), (rows >= half, rows < half)],
        "bootstrap": [(rng.integers(0, row_count, row_count), rows[::2]) for _ in range(2)],
        "no training rows": [(rows[:0], rows), (rows[half:], rows[:half])],
        "out of range": [(rows[1:], [row_count])],
        "index": IndexSplitter(),
    }


def make_scorers(has_routing):
    scorers = {
        "default": None,
        "r2": "r2",
        "squared error": "neg_mean_squared_error",
        "absolute error": "neg_mean_absolute_error",
        "max error": "neg_max_error",
        "poisson": "neg_mean_poisson_deviance",
        "scorer object": metrics.get_scorer("neg_root_mean_squared_error"),
        "log error": metrics.make_scorer(compute_log_error, greater_is_better=False),
        "column name": score_by_column_name,
        "function": score_with_weights,
    }
    if has_routing:
        for name, request in ("requested", True), ("declined", False), ("aliased", "test_weight"):
            scorer = metrics.get_scorer("neg_mean_squared_error")
            scorers[f"weights {name}"] = scorer.set_score_request(sample_weight=request)
        scorer = metrics.make_scorer(compute_cost, greater_is_better=False)
        scorers["cost"] = scorer.set_score_request(cost=True)
    return scorers


class Combination(NamedTuple):
    description: str
    X: Any
    y: Any
    options: dict
    metadata: dict


def generate_combination(seed, has_routing):
    """Call this with scikit-learn's `enable_metadata_routing` set to `has_routing`."""
    rng = np.random.default_rng(seed)

    def choose_option(options):
        return list(options)[rng.integers(len(options))]

    n, p, target_shape = (
        *choose_option([(30, 3), (45, 8), (24, 40)]),
        choose_option([(), (), (), (1,), (3,)]),
    )
    X = rng.standard_normal((n, p))
    y = X @ rng.standard_normal((p, *target_shape)) / p**0.5
    y = np.exp(0.7 * y + 0.3 * rng.standard_normal(y.shape))
    splitters, scorers = make_splitters(rng, n), make_scorers(has_routing)
    splitter, scorer = (
        choose_option(splitters) if rng.random() < 0.7 else None,
        choose_option(scorers),
    )
    options = {"cv": splitters.get(splitter), "scoring": scorers[scorer]}
    options["alphas"] = choose_option(
        [(0.1, 1.0, 10.0), np.logspace(3, -2, 6), [1, 30, 10**20], [2.0]]
    )
    options["fit_intercept"] = bool(rng.random() < 0.8)
    flag_probability = 0.6 if splitter is None else 0.02
    options["store_cv_results"] = bool(rng.random() < flag_probability)
    options["alpha_per_target"] = target_shape == (3,) and bool(rng.random() < flag_probability)
    if rng.random() < 0.03:
        options |= choose_option(
            [{"cv": 1}, {"scoring": "no such score"}, {"gcv_mode": "no such mode"}]
        )
    metadata, weighting = (
        {},
        choose_option(["none", "none", "uniform", "skewed", "zeros", "zero fold"]),
    )
    if weighting != "none":
        weights = rng.lognormal(0, 1.5, n) if weighting == "skewed" else rng.uniform(0.5, 2, n)
        # With leave-one-out and a scorer, scikit-learn divides by the zero weights.
        if "zero" in weighting and (splitter or scorer == "default"):
            weights[slice(n // 2) if weighting == "zero fold" else slice(None, None, 7)] = 0
        metadata["sample_weight"] = weights
    if rng.random() < (0.9 if "group" in (splitter or "") else 0.04):
        metadata["groups"] = np.arange(n) % 4
    if name := {"weights aliased": "test_weight", "cost": "cost"}.get(scorer):
        metadata[name] = rng.uniform(0.5, 2, n)
    container = choose_option(["array", "pandas", "pandas", "polars", "list", "sparse"])
    if splitter == "index" or scorer == "column name":
        container = choose_option(["pandas", "pandas", container])
    if splitter == "out of range" and container == "polars":
        container = "array"  # scikit-learn lets Polars' own exception through, not an IndexError
    names, index = [f"x{column}" for column in range(p)], rng.permutation(n) + 100
    if container == "pandas":
        X, y = (
            pd.DataFrame(X, index, names),
            (pd.DataFrame if target_shape else pd.Series)(y, index),
        )
        metadata = {name: pd.Series(values, index) for name, values in metadata.items()}
    elif container == "polars":
        X, y = pl.DataFrame(X, names, orient="row"), y if target_shape else pl.Series(y)
    elif container == "list":
        X, y = X.tolist(), y.tolist()
    elif container == "sparse":
        X = sparse.coo_array(X)
    description = f"seed {seed}: {splitter}, {scorer}, weights {weighting}, {container}"
    return Combination(description, X, y, options, metadata)
