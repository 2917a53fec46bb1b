"""What probes can tell about a null space: the columns in it and, if it is small, a basis."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from normaleq.inputs import Array
from normaleq.kernels.blas import lengths
from normaleq.kernels.tuning import (
    CHEAP_NULL_SPACE,
    COUNTED_NULLITY,
    LANES,
    LARGEST_TRACE,
    NULL_VECTOR_SHARE,
    NULLITY_MARGIN,
)
from normaleq.linalg.probe import Probe


class NullSearch(NamedTuple):
    tied: Array  # the columns that take part in a dependence
    even: bool  # whether the iteration works in the user's units on those
    basis: Array | None  # orthonormal; None if there are too many dimensions to find
    noise: float  # the error of the basis


def search(probe: Probe, sizes: Array, draw: Callable[[int, int], Probe] | None) -> NullSearch:
    """Go on from a probe that found null vectors.

    `sizes` are the iteration's units in terms of the user's. `draw(count, salt)` runs a new probe.
    """
    found, error = probe.null, probe.null_error
    assert found is not None
    share = lengths(found.T)
    tied = np.flatnonzero(share > min(4 * error, LARGEST_TRACE * share.max()))
    # The alternative, one scale for the tied columns, is slower by up to this factor.
    uneven = float(sizes[tied].max() / sizes[tied].min())
    most = len(sizes) if len(sizes) <= CHEAP_NULL_SPACE else min(uneven / 2, COUNTED_NULLITY)
    even = uneven <= 1 + 1e-13
    # A start keeps about 1 of its squared length for each null dimension (Hutchinson, 1989).
    estimate, spread = np.mean(lengths(found) ** 2), (2 * most / found.shape[1]) ** 0.5
    hopeless = len(sizes) > CHEAP_NULL_SPACE and estimate > most + NULLITY_MARGIN * spread
    while True:
        U, values, _ = linalg.svd(found, full_matrices=False, check_finite=False)
        nullity, drawn = int(np.count_nonzero(values > NULL_VECTOR_SHARE)), found.shape[1]
        if nullity < drawn:  # a further random null vector added nothing
            noise = min(4 * error / values[nullity - 1], LARGEST_TRACE)
            return NullSearch(tied, even, U[:, :nullity], noise)
        if draw is None or drawn > most or hopeless:
            return NullSearch(tied, even, None, 0.0)
        more = draw(max(LANES, drawn // 2), drawn)
        assert more.null is not None
        found, error = np.hstack([found, more.null]), float(np.hypot(error, more.null_error))
