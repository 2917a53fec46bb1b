"""The recurrence of conjugate gradients (Hestenes and Stiefel, 1952)."""

import numpy as np

from normaleq.inputs import Array
from normaleq.kernels.blas import dots


class Conjugate:
    """Solves H·x = b from x = 0, for each column of b. The caller multiplies by H."""

    def __init__(self, b: Array) -> None:
        self.x, self.r = np.zeros(b.shape, order="F"), np.array(b, order="F")
        self.direction, self.rr = self.r.copy(order="F"), dots(b, b)
        self.running = self.rr > 0

    def stop(self, which: Array) -> None:
        """Leave these columns as they are from now on."""
        if (which & self.running).any():
            self.running = self.running & ~which
            self.direction[:, ~self.running] = 0

    def step(self, q: Array, least: float = 0.0) -> tuple[Array, Array]:
        """One step, given q = H·direction, which is overwritten. Returns α and β.

        A column whose curvature falls to `least` has only rounding error in the null space left
        to chase, and is stopped.
        """
        curvature = dots(self.direction, q)
        flat = curvature <= (least * dots(self.direction, self.direction) if least else 0)
        if some_stopped := flat.any():
            self.stop(flat)
            curvature[flat] = np.inf
        alpha = self.rr / curvature
        q *= alpha
        self.r -= q
        self.x += np.multiply(self.direction, alpha, out=q)
        rr = dots(self.r, self.r)
        beta, self.rr = rr / (self.rr + 1e-300), rr
        self.direction *= beta
        self.direction += self.r
        if some_stopped:
            self.direction[:, flat] = 0
        return alpha, beta
