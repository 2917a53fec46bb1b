"""Ridge on collinear columns.

The exact answer has no part along a null direction, however small the ridge. But a tiny ridge
cannot hold that part at zero against rounding. So the null space is found without the ridge, and
the ridge is then applied to the minimum-norm coefficients only.
"""

from dataclasses import replace

import numpy as np

from normaleq.inputs import Array
from normaleq.kernels.blas import stacked_triangle
from normaleq.linalg.factor import Factor
from normaleq.linalg.minimum_norm import Dependence, NullSpace
from normaleq.problem import Columns


def _rescaled(null_space: NullSpace, sizes: Array) -> NullSpace:
    """The same null space, for columns that are scaled by other `sizes`."""
    basic, free, _ = null_space.dependence
    mix = null_space.in_units * sizes[basic, None] / sizes[free]
    return replace(null_space, dependence=Dependence(basic, free, mix), sizes=sizes)


def penalised(factor: Factor, C: Array, bare: Columns, columns: Columns) -> tuple[Factor, Array]:
    """From the system R·z = C of the `bare` columns, which have no ridge, that of `columns`.

    Its unknowns w are the coefficients of a basis. With z = S·w the shortest coefficients that
    fit alike, it minimises ‖R·w − C‖² + ridge·‖S·w‖², which is one more QR.
    """
    independent, null_space = ~columns.constant, None
    if factor.null_space is not None:
        null_space = _rescaled(factor.null_space, columns.user_scale)
        independent[null_space.dependence.free] = False
    basis = np.flatnonzero(independent)
    rank = len(basis)
    dependence = Dependence(basis, basis[:0], np.empty((rank, 0)))
    identity = Factor(np.eye(rank), 1, 1, columns.p, dependence, null_space)
    if not rank:
        return identity, C[:0]
    shrink = (bare.scale * columns.inverse_scale)[basis, 0]  # the ridge lengthens every column
    fit = np.hstack([factor.root()[:, basis] * shrink, C])
    penalty = np.zeros((columns.p, fit.shape[1]))
    penalty[:, :rank] = identity.shortest(identity.R) * columns.penalty**0.5 * columns.inverse_scale
    rows = np.vstack([fit, penalty])
    heaviest_first = np.argsort(-np.abs(rows[:, :rank]).max(axis=1))  # or light rows lose digits
    T = stacked_triangle([rows[heaviest_first]], rank)[:rank]
    found = Factor.of(T[:, :rank], columns.p, dependence)
    return found._replace(null_space=null_space), T[:, rank:]
