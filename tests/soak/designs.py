"""Random problems built from the kinds of column that users have, at the sizes of each route."""

from dataclasses import dataclass, field

import numpy as np


@dataclass
class Design:
    X: np.ndarray
    Y: np.ndarray  # a column for each target
    intercept: bool
    weights: np.ndarray | None
    ridge: float
    size: str
    parts: list = field(default_factory=list)

    def __str__(self):
        (n, p), k = self.X.shape, self.Y.shape[1]
        options = f"intercept={self.intercept} weights={self.weights is not None}"
        return f"{self.size} {n}x{p}, k={k} {options} ridge={self.ridge:.1e} {self.parts}"


def between(rng, low, high):
    """A whole number, uniform in its logarithm."""
    return int(np.exp(rng.uniform(np.log(low), np.log(high + 1))))


def gaussian(rng, n, p):
    return rng.standard_normal((n, p))


def correlated(rng, n, p):
    shared = rng.standard_normal((n, 1 + p // 8)) @ rng.standard_normal((1 + p // 8, p))
    return shared + 10 ** rng.uniform(-5, 0.5) * gaussian(rng, n, p)


def near_pairs(rng, n, p):
    X, pairs = gaussian(rng, n, p), min(p // 2, 20)
    X[:, pairs : 2 * pairs] *= 10 ** rng.uniform(-rng.choice([1.5, 4, 8]), -0.5, pairs)
    X[:, pairs : 2 * pairs] += X[:, :pairs]
    return X


def integers(rng, n, p):
    return rng.poisson(10 ** rng.uniform(-0.5, 3, p), (n, p)).astype(float)


def prices(rng, n, p):
    """A few values that are not binary fractions, each many times over."""
    return rng.integers(0, rng.integers(2, 6, p), (n, p)) * rng.choice([0.1, 0.3, 1.99], p)


def factor(rng, n, p, drop=False):
    levels = p + drop
    pattern = rng.integers(3)
    if pattern == 0:
        level = np.arange(n) % levels
    else:
        level = (levels * rng.random(n) ** (1 if pattern == 1 else 3)).astype(int)
    return (level[:, None] == np.arange(p)).astype(float)


def dummies_less_one(rng, n, p):
    return factor(rng, n, p, drop=True)


def spectra(rng, n, p):
    at, centres = np.linspace(0, 1, p), rng.random((12, 1))
    peaks = np.exp(-(((at - centres) / rng.uniform(0.03, 0.15, (12, 1))) ** 2))
    return rng.random((n, 12)) @ peaks + 10 ** rng.uniform(-5, -2) * gaussian(rng, n, p)


def lags(rng, n, p):
    series = np.cumsum(rng.standard_normal(n + p)) + 5 * np.sin(np.arange(n + p) / 7)
    return np.lib.stride_tricks.sliding_window_view(series, p)[:n].copy()


def polynomials(rng, n, p):
    x = rng.uniform(rng.choice([-1, 0, 1]), 2, (n, 1 + p // 6))
    return np.concatenate([x**power for power in range(1, 7)], axis=1)[:, :p]


def heavy_tails(rng, n, p):
    return rng.standard_t(1.2, (n, p)) if rng.random() < 0.5 else rng.lognormal(0, 3, (n, p))


def rare(rng, n, p):
    X = np.zeros((n, p))
    for count in range(3):
        X[rng.integers(0, n, p), np.arange(p)] += rng.uniform(1, 9, p) * (rng.random(p) > count / 3)
    return X


def scattered(rng, n, p):
    X = np.zeros((n, p))
    X[np.arange(n)[:, None], (p * rng.random((n, 6)) ** 2).astype(int)] = gaussian(rng, n, 6)
    return X


DENSE = [gaussian, correlated, near_pairs, integers, prices, factor, dummies_less_one]
DENSE += [spectra, lags, polynomials, heavy_tails, rare]
MILD = [gaussian, gaussian, integers, prices, dummies_less_one, heavy_tails, near_pairs]
SPARSE = [factor, factor, dummies_less_one, scattered, scattered, rare]
WIDE = [gaussian, spectra, spectra, integers, correlated, heavy_tails, scattered]

# How often each size is drawn; its features; its rows per feature; and its kinds of column.
SIZES = {
    "small": (26, (1, 12), (2, 60), DENSE),
    "medium": (20, (4, 60), (10, 200), DENSE),
    "tall": (20, (2, 40), (1000, 20_000), DENSE),
    "square": (6, (70, 300), (1.1, 6), DENSE),
    "float32": (7, (190, 300), (12, 30), MILD),
    "wide": (11, (10, 900), (0.03, 0.9), WIDE),
    "sparse": (7, (20, 200), (20, 150), SPARSE),
    "sparse CG": (2.7, (600, 1100), (3, 8), SPARSE),
    "dense CG": (0.3, (1900, 2100), (7, 9), [gaussian]),
    "very tall": (0, (30, 200), (60, 400), DENSE),
    "broad": (0, (300, 700), (3, 12), DENSE),
    "very wide": (0, (900, 3000), (0.05, 0.3), WIDE),
}
# These are drawn apart, for every eleventh seed, so that the other seeds keep their designs.
LARGE = [name for name, entry in SIZES.items() if not entry[0]]


def _with_copies(rng, X, parts, offsets):
    """Replace a few columns by others in another unit, by sums of others, or by constants."""
    p = X.shape[1]
    for target, a, b in rng.permutation(p)[: 3 * min(p // 3, rng.integers(1, 4))].reshape(-1, 3):
        kind = rng.choice(["inches", "kelvin", "sum", "twin", "constant"])
        if kind == "kelvin" and offsets:
            X[:, target] = X[:, a] + min(273.15, 20 * X[:, a].std())
        elif kind == "sum":
            X[:, target] = X[:, a] + X[:, b] * 2.0 ** np.round(np.log2(_ratio(X[:, a], X[:, b])))
        elif kind == "constant":
            X[:, target] = rng.choice([0, 1, 0.1]) * offsets
        else:
            X[:, target] = X[:, a] * (2.54 if kind == "inches" else -1)
        parts.append(str(kind))


def _ratio(a, b):
    return (a.std() or 1) / (b.std() or 1)


def draw(seed, size=None):
    rng = np.random.default_rng([seed, 0])
    shares = np.array([entry[0] for entry in SIZES.values()])
    size = size or (LARGE[seed % len(LARGE)] if seed % 11 == 0 else None)
    size = size or str(rng.choice(list(SIZES), p=shares / shares.sum()))
    _, features, (low, high), kinds = SIZES[size]
    p = between(rng, *features)
    n = max(3, min(int(p * np.exp(rng.uniform(np.log(low), np.log(high)))), 150_000))
    dense, wide = "sparse" not in size, "wide" in size

    cuts = np.sort(rng.choice(p, min(p - 1, rng.integers(0, 4)), replace=False))
    widths = [width for width in np.diff([0, *cuts, p]) if width]
    chosen = [kinds[i] for i in rng.integers(len(kinds), size=len(widths))]
    X = np.hstack([kind(rng, n, width) for kind, width in zip(chosen, widths, strict=True)])
    parts = [f"{kind.__name__}:{width}" for kind, width in zip(chosen, widths, strict=True)]

    def sometimes(name, chance):
        if happens := rng.random() < chance:
            parts.append(name)
        return happens

    if not dense and sometimes("covariates", 0.5):
        X[:, :2] = gaussian(rng, n, 2) + [0, rng.choice([0, 2000])]
    if size == "dense CG" and sometimes("near pairs", 0.4):
        X[:, :40] = near_pairs(rng, n, 40)
    if size != "dense CG" and sometimes("repeated rows", 0.15):
        X = X[np.arange(n) % max(2, min(n - 1, between(rng, min(p, n // 2), n)))]
    if sometimes("sorted", 0.25):
        X = X[np.argsort(X[:, rng.integers(p)], kind="stable")]
    if dense and sometimes("means", 0.3):
        X += np.round(X.std(axis=0) * 10 ** rng.uniform(0, 2.3) * rng.random(p), 1)
    if p >= 3 and sometimes("copies", 0.3):
        _with_copies(rng, X, parts, dense)

    k = int(rng.choice([1, 2, 5, 60], p=[0.75, 0.1, 0.1, 0.05])) if n * p < 4e5 else 1
    signal = (X - X.mean(axis=0)) / (X.std(axis=0) + 1e-9) @ rng.standard_normal((p, k))
    Y = signal + rng.choice([0, 1e-4, 1, 10]) * gaussian(rng, n, k) + rng.choice([0, 3, 100])
    if sometimes("whole y", 0.15):
        Y = np.round(Y) + np.arange(n)[:, None] % 7

    if sometimes("units", 0.35):
        decades = 1.5 if wide or not dense else rng.choice([2, 11, 40])
        X *= 10 ** (rng.uniform(-decades, decades, p) * (rng.random(p) < rng.choice([0.1, 1])))
    weights = None
    if sometimes("weights", 0.25):
        whole = rng.integers(1, 4, n) * rng.choice([1, 0.1, 1e9])
        weights = whole if rng.random() < 0.5 else rng.lognormal(0, 2, n)
        if n > 8 and sometimes("junk", 0.6):
            idle = rng.random(n) < 0.2
            idle[:4] = False
            weights[idle], junk = 0, rng.choice([-999, 1e12, 1e300])
            X[idle] = np.where((X[idle] != 0) | dense, junk, 0)
            Y[idle] = junk
    ridge = 10 ** rng.uniform(*rng.choice([(-15, -6), (-4, 3)])) if rng.random() < 0.25 else 0.0
    return Design(X, Y, bool(rng.random() < 0.8), weights, ridge, size, parts)
