"""Seeded small problems in extreme units, and their leave-one-out residuals by exact refits."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    X: np.ndarray
    Y: np.ndarray
    weights: np.ndarray
    ridges: np.ndarray
    intercept: bool


def _scale_to_integers(values):
    """Return Python integers and their common denominator."""
    fractions = [Fraction(value) for value in values.tolist()]
    denominator = max(fraction.denominator for fraction in fractions)
    return np.array([int(fraction * denominator) for fraction in fractions], object), denominator


def _compute_schur_complement(matrix, order):
    """Eliminate the first `order` unknowns of an integer matrix by Bareiss's exact algorithm."""
    minor = 1
    for _ in range(order):
        update = matrix[0, 0] * matrix[1:, 1:] - np.outer(matrix[1:, 0], matrix[0, 1:])
        matrix, minor = update // minor, matrix[0, 0]
    return matrix * Fraction(1, minor)


def compute_exact_residuals(case, rows=None):
    """Return y minus its prediction from a refit without the row, as ridges × rows × targets.

    The residual y − aᵀG⁻¹b is the Schur complement of G in [[G, b], [aᵀ, y]], for the normal
    equations G·θ = b of the other rows. A ridge of 0 is evaluated at 2⁻⁶⁰⁰, which gives the
    minimum-norm fit to float64 precision.
    """
    table = np.c_[np.ones((len(case.X), int(case.intercept))), case.X, case.Y]
    columns, denominators = zip(*map(_scale_to_integers, table.T), strict=True)
    table, denominators = np.array(columns).T, np.array(denominators, object)
    weights, weight_denominator = _scale_to_integers(case.weights)
    order = table.shape[1] - case.Y.shape[1]
    normal_equations = (table.T[:order] * weights) @ table
    penalised = np.arange(int(case.intercept), order)
    rows = range(len(table)) if rows is None else rows
    residuals = np.empty((len(case.ridges), len(rows), case.Y.shape[1]))
    for position, row in enumerate(rows):
        without_row = normal_equations - np.outer(table[row, :order] * weights[row], table[row])
        for index, ridge in enumerate(case.ridges):
            penalty = (Fraction(ridge) or Fraction(1, 2**600)) * weight_denominator
            matrix = np.vstack([without_row * penalty.denominator, table[row]])
            matrix[penalised, penalised] += penalty.numerator * denominators[penalised] ** 2
            complement = _compute_schur_complement(matrix, order)[0]
            residuals[index, position] = complement / denominators[order:]
    return residuals


def generate_case(seed, row_count=None):
    """Return a tall or wide problem with a random subset of the structures that cause leverage 1.

    Column units span up to 2⁸⁰ (24 decades) and weights up to 2⁴⁰ (12 decades). Both are powers of
    two wherever a linear dependence would otherwise be rounded.
    """
    rng = np.random.default_rng(seed)
    n, p = row_count or int(rng.integers(4, 12)), int(rng.integers(2, 10))
    X = rng.integers(-20, 21, (n, p)).astype(float)
    if rng.random() < 0.3:
        X = np.round(rng.standard_normal((n, p)) * 2**20) / 2**20
    if rng.random() < 0.2:
        X *= rng.random((n, p)) < 0.4
    if rng.random() < 0.2:
        X += rng.integers(0, 1000, p)
    if rng.random() < 0.3:  # a full set of dummies, with rare levels
        level_count = int(rng.integers(2, p + 1))
        levels = rng.integers(0, max(1, level_count // 2), n)
        levels[rng.integers(0, n, level_count)] = np.arange(level_count)
        X[:, :level_count] = np.eye(level_count)[levels]
    for _ in range(rng.integers(0, 3)):  # singletons
        X[:, rng.integers(p)] = (np.arange(n) == rng.integers(n)) * rng.integers(1, 9)
    if rng.random() < 0.15:  # an outlier
        X[rng.integers(n), rng.integers(p)] = 2.0 ** rng.integers(10, 28)
    if rng.random() < 0.3:  # a dependent column
        first, second, dependent = rng.integers(0, p, 3)
        X[:, dependent] = X[:, first] + rng.integers(-2, 3) * X[:, second]
    if rng.random() < 0.25:  # a repeated row
        X[rng.integers(n)] = X[rng.integers(n)]
    unit_range, weight_range = rng.choice([10, 25, 40]), rng.choice([2, 8, 20])
    X *= 2.0 ** rng.integers(-unit_range, unit_range + 1, p)
    weights = 2.0 ** rng.integers(-weight_range, weight_range + 1, n) * rng.integers(4, 8, n)
    if rng.random() < 0.3:
        weights[rng.integers(0, n, 2)] = 0
    Y = rng.integers(-99, 100, (n, int(rng.choice([1, 1, 2])))) + rng.random((n, 1))
    ridges = 2.0 ** (rng.integers(-unit_range, unit_range) + np.cumsum(rng.integers(1, 8, 6)) - 12)
    if rng.random() < 0.3:
        ridges = 2.0 ** rng.integers(-2 * unit_range, 2 * unit_range, 6)
    if rng.random() < 0.1:
        ridges[0] = 0
    ridges, intercept = ridges[: rng.choice([1, 3, 6])], bool(rng.random() < 0.7)
    if rng.random() < 0.05:  # an outlier so large that centring erases the rest of its column
        X[rng.integers(n), rng.integers(p)] = 2.0 ** rng.integers(60, 120)
    return Case(X, Y, weights, ridges, intercept)


def measure_error(actual, expected, weights):
    """Return the largest error of a residual, relative to itself or to the weighted RMS of all."""
    rms = np.sqrt(np.average(expected**2, axis=1, weights=weights))[:, None]
    return float((np.abs(actual - expected) / np.maximum(np.abs(expected), rms)).max())
