"""The ways in which people turn a table into X. Each takes the columns and a number of features.

Categories and scales come from the whole table, so the features do not depend on which rows are
used. `rows` says which are.
"""

from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from normaleq.inputs import Array
from normaleq.kernels import threads


class Source(NamedTuple):
    columns: pd.DataFrame
    target: Array
    rows: Array
    features: int  # for the designs that can have any number
    rng: np.random.Generator


def numeric(source: Source) -> Array:
    return np.asarray(source.columns.select_dtypes("number").to_numpy(float)[source.rows])


def _encoded(source: Source, drop_first: bool) -> pd.DataFrame:
    table = pd.get_dummies(source.columns, drop_first=drop_first, dtype=bool)
    return table.loc[:, table.nunique() > 1]


def one_hot(source: Source) -> Array:
    return np.asarray(_encoded(source, drop_first=True).iloc[source.rows].to_numpy(float))


def all_dummies(source: Source) -> Array:
    """No level is dropped, so each factor is collinear with the intercept."""
    return np.asarray(_encoded(source, drop_first=False).iloc[source.rows].to_numpy(float))


def _standardised(table: pd.DataFrame, rows: Array) -> Array:
    mean, spread = table.mean().to_numpy(float), table.std().to_numpy(float)
    return np.asarray((table.iloc[rows].to_numpy(float) - mean) / spread)


def _polynomial(degree: int) -> Callable[[Source], Array]:
    def design(source: Source) -> Array:
        Z = _standardised(source.columns.select_dtypes("number"), source.rows)
        terms = [
            list(term)
            for power in range(1, degree + 1)
            for term in combinations_with_replacement(range(Z.shape[1]), power)
        ]
        return np.stack([Z[:, term].prod(axis=1) for term in terms], axis=1)

    return design


def interactions(source: Source) -> Array:
    """The one-hot columns, then the products of those pairs that most often occur together."""
    table = _encoded(source, drop_first=True).astype(float)
    Z = (table / table.abs().max()).to_numpy(float)
    present = (Z != 0).astype(np.float32)
    first, second = np.triu_indices(Z.shape[1], 1)
    pairs = np.argsort(-(present.T @ present)[first, second], kind="stable")
    pairs, Z = pairs[: source.features - Z.shape[1]], Z[source.rows]
    return np.hstack([Z, Z[:, first[pairs]] * Z[:, second[pairs]]])


def lagged(source: Source) -> Array:
    """The target's own earlier values."""
    return np.asarray(source.target[source.rows[:, None] - np.arange(1, source.features + 1)])


def _random_features(activate: Callable[[Array], Any], reach: float) -> Callable[[Source], Array]:
    """activate(w·x + b), with Gaussian w and b uniform within ±reach (Rahimi and Recht, 2007)."""

    def design(source: Source) -> Array:
        Z = _standardised(_encoded(source, drop_first=True), source.rows)
        W = source.rng.standard_normal((Z.shape[1], source.features)) / Z.shape[1] ** 0.5
        bias = source.rng.uniform(-reach, reach, source.features)
        X, step = np.empty((len(Z), source.features)), max(16, 2**17 // source.features)

        def fill(first: int, last: int) -> None:
            for start in range(first, last, step):
                rows = slice(start, min(start + step, last))
                block = np.matmul(Z[rows], W, out=X[rows])
                block += bias
                activate(block)

        threads.over_rows(fill, len(X), threads.workers(X.nbytes))
        return X

    return design


def fixed_effects(source: Source) -> Any:
    """A sparse dummy for every level of every column."""
    codes = np.column_stack([pd.factorize(column)[0] for _, column in source.columns.items()])
    levels = codes.max(axis=0) + 1
    columns = (codes + np.cumsum(levels) - levels)[source.rows].astype(np.int32)
    starts = np.arange(0, columns.size + 1, len(levels), dtype=np.int32)
    shape = len(columns), levels.sum()
    return sparse.csr_array((np.ones(columns.size), columns.ravel(), starts), shape=shape)


DESIGNS: dict[str, Callable[[Source], Any]] = {
    "numeric": numeric,
    "one-hot": one_hot,
    "all dummies": all_dummies,
    "quadratic": _polynomial(2),
    "cubic": _polynomial(3),
    "quartic": _polynomial(4),
    "interactions": interactions,
    "lagged": lagged,
    "random Fourier": _random_features(lambda block: np.cos(block, out=block), np.pi),
    "random ReLU": _random_features(lambda block: np.maximum(block, 0, out=block), 1.0),
    "fixed effects": fixed_effects,
}
