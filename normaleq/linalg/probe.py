"""The ends of the spectrum of H = AᵀA, and its null space, from products with H alone.

A small gradient proves nothing by itself: the error is the gradient over the least eigenvalue,
and a weak direction may barely show in the gradient. So conjugate gradients also solves H·e = 0
from a few random starts, which have a share of every direction.

CG multiplies the share of an eigenvalue λ by P(λ) = Π(1 − λ/θ), over the Ritz values θ. Below
them all, P is at least P(μ) for every λ ≤ μ. So once ‖e‖ < ε·P(μ), an eigenvalue below μ can
exist only if the start held less than ε of it. What CG cannot remove from e is a null vector.
"""

import math
from copy import copy
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from normaleq.errors import SolveError
from normaleq.inputs import Array
from normaleq.kernels.blas import lengths
from normaleq.kernels.tuning import (
    PROBE_FIRST_LOOK,
    PROBE_LENGTH,
    PROBE_ROUNDS,
    RESTART,
    SPECTRUM_MARGIN,
)
from normaleq.linalg.krylov import Conjugate


class TooWeak(SolveError):
    """Some direction is too weak to be told from rounding, or from the ridge."""


class Lanczos(NamedTuple):
    """The tridiagonal matrix T that some steps of CG stand for.

    Its eigenvalues are the Ritz values. Finding them all would cost the square of the steps.
    """

    alpha: Array
    diagonal: Array
    beside: Array

    @classmethod
    def of(cls, alpha: Array, beta: Array) -> Self:
        diagonal = 1 / alpha
        diagonal[1:] += beta[:-1] / alpha[:-1]
        return cls(alpha, diagonal, (np.sqrt(beta) / alpha)[:-1])

    def ends(self) -> tuple[float, float]:
        """The least and the largest Ritz value, by bisection."""
        if len(self.alpha) == 1:
            return (float(self.diagonal[0]),) * 2
        least, most = (
            float(lapack.dstebz(self.diagonal, self.beside, 2, 0, 0, i, i, 0, "E")[1][0])
            for i in (1, len(self.alpha))
        )
        return least, most

    def kept(self, value: float) -> float:
        """P(value), which is det(T − value)/det(T), for a value below the Ritz values."""
        if len(self.alpha) == 1:
            return float(1 - value * self.alpha[0])
        pivots, _, failed = lapack.dpttrf(self.diagonal - value, self.beside)
        return 0.0 if failed else float(np.prod(pivots * self.alpha))


class Probe:
    """Multiply `vectors` by H and call `advance`, until it is `done`.

    Attributes:
        largest, smallest: The extreme Ritz values so far, null directions aside.
        null: Null vectors, one for each start, if H is singular.
        null_error: How far those may lie outside the null space.
    """

    def __init__(
        self, starts: Array, to_scaled: Array, tolerance: float, roundoff: float, weakest: float
    ) -> None:
        """`tolerance` is the rule for rank, and `weakest` the least share of the largest
        eigenvalue that the smallest may have.
        """
        self._to_scaled, self._tolerance = to_scaled, tolerance
        self._roundoff, self._weakest = roundoff, weakest
        self.largest, self.smallest, self.done = 0.0, np.inf, not starts.any()
        if self.done:  # every column is constant
            self.largest = self.smallest = 1.0
        self.null: Array | None = None
        self.null_error, self.steps = 0.0, 0
        self._left, self._rounds = starts, 0
        self._solver: Conjugate | None = None
        self._coefficients: list[tuple[Array, Array]] = []  # α and β of this round
        self._earlier = [list[Lanczos]() for _ in starts.T]  # of the rounds before it
        self._needed = np.full(starts.shape[1], PROBE_LENGTH)

    @property
    def vectors(self) -> Array:
        return self._left if self._solver is None else self._solver.direction

    @property
    def floor(self) -> float:
        """μ: when the probe is done, no eigenvalue lies between the null ones and this."""
        return self.smallest / SPECTRUM_MARGIN

    @property
    def condition(self) -> float:
        return float(self.largest / self.smallest) ** 0.5

    def rescaled(self, least: float, most: float) -> Probe:
        """What a finished probe proves once each column is multiplied by a factor in this range.

        Each eigenvalue is multiplied by something between their squares (Ostrowski, 1959).
        """
        probe = copy(self)
        probe.smallest, probe.largest = self.smallest * least**2, self.largest * most**2
        return probe

    def advance(self, product: Array, squares: Array) -> None:
        """Take H·vectors, and ‖A·vectors‖²."""
        self.steps += 1
        if self._solver is None:
            self._begin_round(product, np.sqrt(squares))
            return
        solver = self._solver
        self._coefficients.append(solver.step(product))
        left = np.subtract(self._left, solver.x, out=product)
        looks = self.steps >= PROBE_FIRST_LOOK and self.steps.bit_count() == 1
        if looks or (lengths(left) <= self._needed).all():
            self.update_spectrum()
            self.done = bool((lengths(left) <= self._needed).all())
        solver.stop(solver.rr <= self._stall)
        if not (self.done or solver.running.any()):
            self._earlier = self.update_spectrum()
            self._left, self._solver, self._coefficients = left.copy(order="F"), None, []
            self.done = bool((lengths(left) <= self._needed).all())
        if (self.done or looks) and self.smallest < self._weakest * self.largest:
            raise TooWeak

    def _begin_round(self, product: Array, on_X: Array) -> None:
        """What a stalled probe has left is null, or else the start of another round."""
        left, scaled = lengths(self._left), lengths(self._left * self._to_scaled)
        self._rounds += 1
        # A start that held almost none of the null space has simply vanished.
        null = (on_X <= self._tolerance * scaled) | (left <= self._needed * 1e-9)
        if self.smallest < self._weakest * self.largest or self._rounds > PROBE_ROUNDS:
            raise TooWeak
        if self._rounds > 1 and null.all() and (on_X <= self._needed * self.floor**0.5).all():
            self.null, self.done = self._left, True
            self.null_error = float(lengths(on_X[:, None])[0]) / self.floor**0.5
            return
        self._solver = Conjugate(product)
        # Restart well before rounding takes over, or as soon as what is left is null.
        self._stall = self._solver.rr * max(RESTART, 16 * self._roundoff) ** 2
        if self._rounds > 1:
            enough = (self._tolerance * scaled / 16) ** 2 * self.smallest
            self._stall = np.maximum(self._stall, np.minimum(enough, self._solver.rr / 256))

    def update_spectrum(self) -> list[list[Lanczos]]:
        """Bring the estimates up to date. Returns each start's rounds."""
        found = list(self._earlier)
        if self._coefficients:
            alphas, betas = np.transpose(self._coefficients, (1, 2, 0))
            for i, (alpha, beta) in enumerate(zip(alphas, betas, strict=True)):
                if (taken := alpha > 0).any():
                    found[i] = [*found[i], Lanczos.of(alpha[taken], beta[taken])]
        if ends := [end for rounds in found for one in rounds for end in one.ends()]:
            self.largest = max(ends)
            self.smallest = max(min(ends), self.largest * 1e-17)
            kept = [math.prod(one.kept(self.floor) for one in rounds) for rounds in found]
            self._needed = PROBE_LENGTH * np.array(kept)
        return found
