"""Where a ratio of times falls through one, with an interval that a rerun should fall in.

Two solvers on one problem give one log ratio of times. The crossover is the root of a local
regression of that ratio on log p. The regression's own uncertainty (Fieller's method) covers
timing noise, seeds and the quirks of particular sizes. To it are added the variation between
processes, the machine's drift between runs, and the same errors again for the rerun.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from normaleq.inputs import Array

_LEAST_NOISE, _USUAL_NOISE = 0.02, 0.12  # of a log ratio; the second stands in for missing repeats
_USUAL_PROCESS = 0.06  # by which one process's log ratios differ; it stands in for missing ones
_DRIFT = 0.04  # by which a whole run's differ: what no run can measure of itself
_FLATTEST = 0.4  # the slope of a log ratio is 1 in theory; a noisy estimate is held above this
_FURTHEST = 30  # times the largest measured size, beyond which nothing is extrapolated
_NEIGHBOURS = 0.15  # sizes this close in log p are judged together


@dataclass(frozen=True)
class Estimate:
    kind: str
    features: int | None = None
    low: int | None = None
    high: int | None = None  # None on an extrapolation that the data do not bound
    crossings: int = 0  # more than one: this is the last
    faster_at_largest: str | None = None  # "solver", "against", or None when it is too close
    smallest: int | None = None  # the range of sizes at which both were timed
    largest: int | None = None


def _noise(x: Array, d: Array) -> float:
    """The deviation of one log ratio, from repeats and from triples of close sizes."""
    squares, count = 0.0, 0
    for size in np.unique(x):
        repeats = d[x == size]
        squares, count = squares + repeats.var() * len(repeats), count + len(repeats) - 1
    close = (x[2:] - x[:-2] < 0.5) & (x[2:] > x[:-2])
    bends = (d[2:] - 2 * d[1:-1] + d[:-2])[close]
    squares, count = squares + float(bends @ bends) / 12, count + len(bends) // 2
    return max(_LEAST_NOISE, math.sqrt((squares + 2 * _USUAL_NOISE**2) / (count + 2)))


def _band(x: Array, d: Array, degree: int, grid: Array, noise: float) -> tuple[Array, Array]:
    """A polynomial fit on the grid, and the half-width of its 95% band."""
    centre = x.mean()
    A, at = np.vander(x - centre, degree + 1), np.vander(grid - centre, degree + 1)
    solver = np.linalg.pinv(A)
    misfit, freedom = d - A @ (solver @ d), len(x) - degree - 1
    variance = max(float(misfit @ misfit + 2 * noise**2) / (freedom + 2), _LEAST_NOISE**2)
    spread = np.sqrt(variance * ((at @ solver) ** 2).sum(axis=1))
    return at @ (solver @ d), stdtrit(freedom + 4, 0.975) * spread


def _between_processes(misfit: Array, processes: Array) -> float:
    """The variance that the differences between processes add to a mean of log ratios."""
    groups = [misfit[processes == one] for one in np.unique(processes)]
    within = sum(g.var() * len(g) for g in groups) / max(1, len(misfit) - len(groups))
    excess = sum(group.mean() ** 2 - within / len(group) for group in groups)
    variance = (max(0.0, excess) + 2 * _USUAL_PROCESS**2) / (len(groups) + 1)
    return float(variance * sum((len(group) / len(misfit)) ** 2 for group in groups))


def _measured(
    x: Array, d: Array, processes: Array, left: float, right: float, noise: float
) -> tuple[float, ...]:
    # `left` and `right` were judged with their neighbours, and by noisy timings too.
    grid, root = np.linspace(left - _NEIGHBOURS, right + _NEIGHBOURS, 400), (left + right) / 2
    for _ in range(2):
        near = (np.abs(x - root) <= 0.8) | ((x >= left) & (x <= right))
        degree = 2 if len(np.unique(x[near].round(1))) >= 4 and near.sum() >= 6 else 1
        fit, margin = _band(x[near], d[near], degree, grid, noise)
        root = float(np.clip(grid[np.argmin(np.abs(fit))], left, right))
    unsure = np.append(grid[np.abs(fit) <= margin], root)
    # A straight line across a wide gap misses the bend between its ends.
    bend = 0.5 * (root - x[x <= root].max()) * (x[x >= root].min() - root)
    sides = np.minimum(
        np.abs([unsure.min(), unsure.max()] - np.array(root)) + bend,
        [root - grid[0], grid[-1] - root],
    )
    misfit = d[near] - _band(x[near], d[near], degree, x[near], noise)[0]
    slope = max(_FLATTEST, -float(np.interp(root, grid, np.gradient(fit, grid))))
    shared = 1.96**2 * (_between_processes(misfit, processes[near]) + _DRIFT**2) / slope**2
    below, above = np.sqrt(2 * (sides**2 + shared))
    return root, root - below, root + above


def _extrapolated(x: Array, d: Array, noise: float) -> tuple[float, float, float] | None:
    sizes = np.unique(x)
    if len(sizes) < 3:
        return None
    near = x >= min(sizes[-1] - math.log(3), sizes[-3])
    if np.polyfit(x[near], d[near], 1)[0] > -3.5 * noise / (x[near].std() * near.sum() ** 0.5):
        return None  # the gap is not clearly closing
    grid = np.linspace(x[near].min(), sizes[-1] + math.log(_FURTHEST), 800)
    fit, margin = _band(x[near], d[near], 1, grid, noise)
    if fit[-1] > 0:
        return None
    unsure = grid[np.abs(fit) <= np.maximum(margin, np.abs(fit).min())]
    high = math.inf if unsure[-1] == grid[-1] else unsure[-1]
    return float(grid[np.argmin(np.abs(fit))]), unsure[0], high


def locate(
    features: Array, log_ratios: Array, processes: Array | None = None, stopped: Array | None = None
) -> Estimate:
    """The last size at which log(solver's time / the other's) falls through zero.

    `stopped` marks the ratios that are only bounds, because the loser was stopped.
    """
    order = np.argsort(features, kind="stable")
    x, d = np.log(np.asarray(features, float)[order]), np.asarray(log_ratios, float)[order]
    groups = np.zeros(len(x)) if processes is None else np.asarray(processes)[order]
    bounds = np.zeros(len(x), bool) if stopped is None else np.asarray(stopped)[order]
    noise, sizes = _noise(x[~bounds], d[~bounds]), np.unique(x)
    # The noisier the ratios, the more sizes are judged together.
    near = np.abs(x - sizes[:, None]) <= np.clip(1.5 * noise, _NEIGHBOURS, 4 * _NEIGHBOURS)
    z = near @ d / np.sqrt(near.sum(axis=1)) / noise
    z[~(near & ~bounds).any(axis=1) & (np.abs(near @ d) > _USUAL_NOISE)] *= np.inf
    decided, signs = sizes[np.abs(z) > 2.5], np.sign(z[np.abs(z) > 2.5])
    crossings = int(np.count_nonzero(np.diff(signs)))
    leader = None if abs(z[-1]) <= 2.5 else "solver" if z[-1] < 0 else "against"
    kind, found = "none", None
    if crossings and signs[-1] < 0:
        last = np.flatnonzero(signs > 0)[-1]
        kind, found = "measured", _measured(x, d, groups, decided[last], decided[last + 1], noise)
    elif len(signs) and signs[-1] > 0 and not bounds[x > x[-1] - math.log(3)].any():
        found = _extrapolated(x[~bounds], d[~bounds], noise)  # a trend in bounds is no trend
        kind = "extrapolated" if found else kind
    root, low, high = (
        round(math.exp(v)) if v < math.inf else None for v in found or [math.inf] * 3
    )
    return Estimate(
        kind, root, low, high, crossings, leader, int(min(features)), int(max(features))
    )
