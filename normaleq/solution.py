"""The result of a fit."""

from dataclasses import dataclass, field, fields
from itertools import zip_longest
from typing import Any

import numpy as np

from normaleq import devices
from normaleq.inputs import Array, Names, as_matrix, is_dask, require_finite
from normaleq.labels import match_features


@dataclass(frozen=True, slots=True, eq=False)
class Solution:
    """Least-squares coefficients, and how they were found.

    Attributes:
        coef: Shape (p,), or (p, k) for y of shape (n, k).
        intercept: A float, or shape (k,). Zero when no intercept was fitted.
        method: The method that gave the answer; never "auto".
        reason: Why that method ran.
        rank: Rank of the centred features. None with ridge, or where the method cannot know.
        condition: Estimated condition number of the centred, scaled, independent columns.
        iterations: Steps of an iterative method, or refinement steps after a factorisation.
        names: Column names, when X was a frame.
        phases: Seconds spent in each phase of `inverse` and `cholesky`.
        passes: How often an iterative method read X, for any purpose.
        probe_passes: How many of those served only to estimate the spectrum.
    """

    coef: Array
    intercept: Any
    method: str
    reason: str
    rank: int | None
    condition: float | None
    iterations: int
    names: Names = None
    phases: dict[str, float] = field(default_factory=dict, repr=False)
    passes: int | None = None
    probe_passes: int | None = None

    def __setstate__(self, values: list[Any]) -> None:
        for one, value in zip_longest(fields(self), values):  # 0.1.0 stored no passes
            object.__setattr__(self, one.name, value)

    def predict(self, X: Any) -> Any:
        """Fitted values for new rows. A frame's columns are matched by name, and a tensor gives a
        tensor on its device.
        """
        X = match_features(X, self.names)
        features = len(self.coef)
        if is_dask(X):
            from normaleq import blocks

            if X.ndim == 1 and features > 1:  # one row
                return self.predict(X.compute())
            column = X.ndim == 1 and not hasattr(X, "index")
            return blocks.predict(self.predict, X[:, None] if column else X, self.coef.shape[1:])
        if on_device := devices.holds(X):
            devices.require_usable(X, "X")
        else:
            X = as_matrix(X, self.names)
        if X.ndim == 1:
            X = X[:, None] if features == 1 else X[None, :]
        if X.shape[1] != features:
            raise ValueError(f"X has {X.shape[1]} columns, but the fit has {features} features.")
        if on_device:
            devices.require_float64(device := devices.of(X))
            with device.working():
                require_finite(X, "X")
                return device.times(X, self.coef) + device.put(np.array(self.intercept))
        with np.errstate(invalid="ignore"):
            if X.dtype == np.float64 or not X.shape[0]:
                fitted = X @ self.coef
            else:  # widen a block at a time, not the whole of X
                step = max(16, 2**17 // features)
                fitted = np.concatenate(
                    [X[i : i + step].astype(float) @ self.coef for i in range(0, len(X), step)]
                )
        # Some BLAS builds skip a column whose coefficient is zero, and so hide a NaN in it.
        if not (self.coef.all() and np.isfinite(fitted).all()):
            require_finite(X, "X", self.names)
        fitted += self.intercept
        return fitted
