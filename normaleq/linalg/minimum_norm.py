"""Of the equally good fits to collinear columns, the one that is shortest in the user's units.

Rounding leaves traces of unrelated columns in a dependence, and a column in tiny units would
turn such a trace into a large error. So the columns in the largest units become the basis, and a
trace is dropped only where it would be magnified, and is too small to be anything but rounding.
This follows Hough and Vavasis (1997).
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from normaleq.inputs import Array
from normaleq.kernels.blas import lengths, stacked_triangle
from normaleq.kernels.tuning import EVEN_UNITS

_WIDEST_RANGE = 1e-100  # of the weights in one pivoted QR, so that their squares do not underflow


class Dependence(NamedTuple):
    """A[:, free] = A[:, basic]·mix, for the scaled columns A."""

    basic: Array
    free: Array
    mix: Array

    def null_vectors(self, p: int) -> Array:
        """For each free column, a combination of all p columns that gives zero."""
        N = np.zeros((p, len(self.free)), order="F")
        N[self.basic] = -self.mix
        N[self.free, np.arange(len(self.free))] = 1
        return N


def pivoted_triangle(A: Array) -> tuple[Array, Array]:
    """R and the order of the columns, by QR with column pivoting. A is destroyed."""
    work = 2 * A.shape[1] + (A.shape[1] + 1) * min(32, len(A))
    R, order = lapack.dgeqp3(A, lwork=max(work, 3 * A.shape[1] + 1), overwrite_a=True)[:2]
    return np.triu(R[: min(A.shape)]), order - 1


def _by_priority(A: Array, priority: Array, noise: float) -> tuple[Array, Array, Array]:
    """A basis for the columns of A, which has full row rank, from those of highest priority.

    Returns the basis, the other columns, and those in terms of the basis. A part of a column
    that is shorter than `noise` is a trace.
    """
    rank, order, done = len(A), np.arange(A.shape[1]), 0
    R = np.array(A, order="F")
    while done < rank:
        # Pivot on the weighted columns, until a trace wins. Then drop the traces, and go on.
        rest, left = R[done:, done:], lengths(R[done:, done:])
        real = left > min(noise, left.max() / 2)
        weights = priority[order[done:]]
        weights = np.clip(weights / weights[real].max(), _WIDEST_RANGE, 1)
        rest, pivots = pivoted_triangle(np.asfortranarray(rest * (weights * real)))
        order[done:], R[:done, done:] = order[done:][pivots], R[:done, done:][:, pivots]
        R[done:, done:] = rest / weights[pivots]
        sound = np.abs(R.diagonal()[done:]) > noise
        sound &= weights[pivots[: rank - done]] > _WIDEST_RANGE
        done += max(1, int(np.argmin(np.append(sound, False))))
    basis, others = order[:rank], order[rank:]
    least = np.minimum.accumulate(priority[basis][::-1])[::-1]  # of the pivots from each one on
    exposed = rank + np.flatnonzero(priority[others] > EVEN_UNITS * least[0])
    part = R[:, exposed]
    tails = np.sqrt(np.cumsum(part[::-1] ** 2, axis=0)[::-1])
    magnified = priority[order[exposed]] > EVEN_UNITS * least[:, None]
    part[np.logical_or.accumulate((tails <= noise) & magnified)] = 0
    R[:, exposed] = part
    return basis, others, lapack.dtrtrs(R[:, :rank], R[:, rank:])[0]


@dataclass(frozen=True, eq=False)
class NullSpace:
    """The directions in which the fit does not change."""

    tied: Array  # the columns that take part in a dependence
    dependence: Dependence
    sizes: Array  # of each column in the user's units: θ = z/size
    in_units: Array  # the mix in the user's units; call it M
    R: Array  # RᵀR is I + MᵀM or I + MMᵀ, whichever is the smaller

    @classmethod
    def of(cls, tied: Array, dependence: Dependence, sizes: Array) -> Self:
        M = dependence.mix / sizes[dependence.basic, None] * sizes[dependence.free]
        tall = M if M.shape[1] <= len(M) else M.T
        return cls(tied, dependence, sizes, M, stacked_triangle([np.eye(tall.shape[1]), tall]))

    @classmethod
    def spanned_by(cls, N: Array, tied: Array, noise: float, sizes: Array) -> Self:
        """From null vectors, whose rows are uncertain by `noise`. This suits a few of them."""
        free, basic, mix = _by_priority(N[tied].T, 1 / sizes[tied], noise)
        return cls.of(tied, Dependence(tied[basic], tied[free], -mix.T), sizes)

    @classmethod
    def of_rows(cls, root: Array, tied: Array, noise: float, sizes: Array) -> Self:
        """From independent rows that span the row space. This suits a large null space."""
        used = np.flatnonzero(sizes)
        basic, free, mix = _by_priority(root[:, used], sizes[used], noise)
        return cls.of(tied, Dependence(used[basic], used[free], mix), sizes)

    def compute_projection_norm(self) -> float:
        """Return the 2-norm of `shortest`, the factor by which it can magnify an error in Z.

        In uneven units that projection is oblique. Its norm equals that of its complement, which
        has the rank of the null space.
        """
        (basic, free, _), M = self.dependence, self.in_units
        sizes = self.sizes[np.r_[basic, free], None]
        Q = np.linalg.qr(np.concatenate([-M, np.eye(len(free))]))[0]
        left, right = (np.linalg.qr(A, mode="r") for A in (Q * sizes, Q / sizes))
        return max(1.0, float(np.linalg.norm(left @ right.T, 2)))

    def shortest(self, Z: Array) -> Array:
        """The coefficients that fit as Z does, and are shortest in the user's units."""
        (basic, free, mix), M = self.dependence, self.in_units
        alone = Z[basic] + mix @ Z[free]  # the same fit, from the basic columns alone
        theta = alone / self.sizes[basic, None]
        # Minimise ‖theta − M·t‖² + ‖t‖² over the free coefficients t.
        if M.shape[1] <= len(M):
            t = lapack.dpotrs(self.R, M.T @ theta)[0]
        else:
            t = M.T @ lapack.dpotrs(self.R, theta)[0]
        shortest = Z.copy()
        shortest[free] = t * self.sizes[free, None]
        shortest[basic] = alone - mix @ shortest[free]
        return shortest
