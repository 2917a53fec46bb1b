"""The normal equations H·x = b as an iterative method sees them, with their probe."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from normaleq.devices import beside
from normaleq.errors import SolveError
from normaleq.inputs import Array
from normaleq.kernels.blas import dots, lengths
from normaleq.kernels.tuning import EXTRA_PRECISION, PROBES, WEAK_RIDGE, WEAKEST_DIRECTION
from normaleq.linalg.krylov import Conjugate
from normaleq.linalg.minimum_norm import NullSpace
from normaleq.linalg.null_search import NullSearch, search
from normaleq.linalg.probe import Probe
from normaleq.linalg.spectrum import random_vectors
from normaleq.problem import Operator, exact


@dataclass
class Passes:
    """How often a solve has read X."""

    total: int = 1  # measuring the columns is the first
    probe: int = 0  # those that served only the probe


class System:
    """One run's view of a problem, in the units that it iterates in: θ = inverse_scale·x.

    Args:
        operator: For gradients.
        fast: For products with H, which may be less accurate.
        B: AᵀY for the scaled columns.
        inverse_scale: None for the scaled columns.
        limit: The most steps that the probe may take.
        passes: The count to add to.
        probe_ridge: False leaves the ridge out of the probe, which then sees the null space.
    """

    def __init__(
        self,
        operator: Operator,
        fast: Operator,
        B: Array,
        inverse_scale: Array | None,
        limit: int,
        passes: Passes,
        probe_ridge: bool = True,
    ) -> None:
        self.passes = passes
        self.scaled, self.limit, self.columns = inverse_scale is None, limit, operator.columns
        if inverse_scale is not None:
            operator, fast = (replace(one, inverse_scale=inverse_scale) for one in (operator, fast))
        self.operator, self._fast, columns = operator, fast, self.columns
        self.to_scaled = operator.inverse_scale * columns.scale  # z = to_scaled·x
        self.stretch = float(self.to_scaled.max()) or 1.0
        self.b = np.asfortranarray(B * self.to_scaled)
        longest = float((operator.inverse_scale[:, 0] * columns.norms[: columns.p]).max())
        self.noise = 4 * operator.roundoff * longest * columns.norms[columns.p :]  # of b
        self._penalty = operator.penalty if columns.ridge else None
        self._probe_ridge = probe_ridge and bool(columns.ridge)
        self._steepest, self._B = 0.0, B
        self.probe = self._new_probe(PROBES, 0)

    def _new_probe(self, count: int, salt: int) -> Probe:
        columns = self.columns
        facts = columns.norms.sum(), columns.mean.sum(), self.b.sum(), self.b[-1, 0], salt
        starts = random_vectors(columns.p, count, np.array(facts))
        starts[columns.constant] = 0
        roundoff = self._fast.roundoff
        weakest = max(WEAKEST_DIRECTION * roundoff, WEAK_RIDGE * self._probe_ridge)
        if not columns.ridge:
            return Probe(starts, self.to_scaled, columns.rank_tolerance, roundoff, weakest)
        bare = columns.changed(0.0)  # rank is decided without the ridge
        to_bare = self.operator.inverse_scale * bare.scale
        tolerance = 0.0 if self._probe_ridge else bare.rank_tolerance
        return Probe(starts, to_bare, tolerance, roundoff, weakest)

    def adopt_probe(self, scaled: System, tol: float) -> None:
        """Take bounds on the spectrum from the scaled columns, and so need no probe of its own.

        They are looser, so they do only if a gradient in extra precision could still meet tol.
        """
        factors = self.to_scaled[~self.columns.constant]
        probe = scaled.probe.rescaled(factors.min(), factors.max())
        noise = 2 * self.operator.roundoff * EXTRA_PRECISION * probe.largest
        if scaled.null and noise <= tol * probe.floor * factors.min():
            self.probe, self.null = probe, scaled.null._replace(basis=None)

    def _advance(self, probe: Probe, product: Array, squares: Array) -> None:
        if self._probe_ridge:
            held = self._penalty * probe.vectors
            product, squares = product + held, squares + dots(held, probe.vectors)
        probe.advance(product, squares)
        if probe.steps > self.limit and not probe.done:
            probe.update_spectrum()
            raise SolveError(self.too_hard(f"it did not converge in {self.limit:,} steps"))

    def _finish(self, probe: Probe) -> Probe:
        while not probe.done:
            self.passes.total += 1
            self.passes.probe += 1
            self._advance(probe, *self._fast.normal(probe.vectors)[:2])
        return probe

    def estimate_spectrum(self) -> tuple[float, float]:
        """The smallest and the largest eigenvalue of H, null directions aside."""
        self._finish(self.probe)
        unseen = 0 if self._probe_ridge or self._penalty is None else float(self._penalty.max())
        return self.probe.smallest, self.probe.largest + unseen

    def gradient(self, x: Array) -> Array:
        self.passes.total += 1
        return self.operator.gradient(x).product

    def for_descent(self) -> tuple[Any, Callable[[Any], Any]]:
        """b and `gradient`. They stay on X's device if it has one, so no step need wait for it."""
        if (on_device := self.operator.device_gradient()) is None:
            return self.b, self.gradient

        def gradient(x: Any) -> Any:
            self.passes.total += 1
            return on_device(x)

        return beside(self.operator.storage.X, self.b), gradient

    def times(self, V: Array) -> Array:
        """H·V. While the probe runs, it takes a step in the same pass over X."""
        self.passes.total += 1
        if self.probe.done:
            product = self._fast.normal(V).product
        else:
            k = V.shape[1]
            both, squares, _ = self._fast.normal(np.concatenate([V.T, self.probe.vectors.T]).T)
            self._advance(self.probe, both[:, k:], squares[k:])
            product = both[:, :k]
        if self._penalty is not None:
            product += self._penalty * V
        return product

    def drift(self, alpha: Array) -> float:
        """The rounding error of H·x, for x of length one. CG's step sizes `alpha` show H's size."""
        self._steepest = max(self._steepest, *(1 / a for a in alpha.tolist() if a), 0.0)
        return 2 * self._fast.roundoff * max(self._steepest, self.probe.largest)

    @property
    def least_curvature(self) -> float:
        """Below this, a direction lies in the null space."""
        return 0.0 if self.probe.null is None else self.probe.floor / 4

    def allowed_gradient(self, x: Array, tol: float) -> Array:
        """The gradient that keeps the relative error within tol, as ‖error‖ ≤ ‖gradient‖/λmin."""
        size = lengths(x if self.scaled else x * self.to_scaled)
        return np.asarray(size * (tol * self.probe.floor / self.stretch))

    def compute_stopping_threshold(self, x: Array, tol: float) -> Array:
        """Return the gradient norm that keeps `project_to_minimum_norm(x)` within `tol`."""
        if self._null_space is not None and self._projection_norm > 2:
            x = self._null_space.shortest(x)  # which can only lengthen it
        return self.allowed_gradient(x, tol / self._projection_norm)

    @cached_property
    def _null_space(self) -> NullSpace | None:
        """The null space that is projected out of the last iterate, if there is one."""
        if self.null is None or self.null.basis is None or self.columns.ridge:
            return None
        return NullSpace.spanned_by(self.null.basis, self.null.tied, self.null.noise, self.sizes)

    @cached_property
    def _projection_norm(self) -> float:
        return 1.0 if self._null_space is None else self._null_space.compute_projection_norm()

    def _multiply_in_extra_precision(self, V: Array) -> Array:
        """Return H·V, with about 22 more bits in its sums than `times` has."""
        operator, inverse = self.operator.with_zero_targets(V.shape[1]), self.operator.inverse_scale
        coef = V * inverse
        self.passes.total += 1
        return exact.residual(operator, coef, operator.columns.intercept(coef)).gradient * inverse

    def project_to_minimum_norm(self, x: Array, tol: float) -> Array:
        """Return the solution that fits as x does and has the least norm in the user's units.

        An error in the null basis is magnified by up to the squared ratio of the units, so the
        basis is refined unless that bound is within `tol`.
        """
        if (null_space := self._null_space) is None:
            return x
        assert self.null is not None and self.null.basis is not None
        tied, basis, noise = self.null.tied, self.null.basis, self.null.noise
        if noise * (self.sizes[tied].max() / self.sizes[tied].min()) ** 2 > tol:
            product = self._multiply_in_extra_precision(basis)
            basis = basis - self._solve_in_row_space(product, 1e-3 / self.probe.condition**2)
            null_space = NullSpace.spanned_by(basis, tied, noise, self.sizes)
        return null_space.shortest(x)

    def _solve_in_row_space(self, b: Array, relative_residual: float) -> Array:
        """Solve H·x = b by CG, until the residual is `relative_residual` times as long as b."""
        solver, goal = Conjugate(b), dots(b, b) * relative_residual**2
        for _ in range(self.limit):
            solver.step(self.times(solver.direction), self.least_curvature)
            solver.stop(solver.rr <= goal)
            if not solver.running.any():
                break
        return solver.x

    @cached_property
    def _of_scaled_columns(self) -> System:
        scaled = self.operator.with_columns(self.columns)
        return System(scaled, scaled, self._B, None, self.limit, self.passes, self._probe_ridge)

    @property
    def can_be_judged_scaled(self) -> bool:
        """Whether these are unscaled columns that are known to have full rank."""
        return not self.scaled and self.probe.done and self.probe.null is None

    def may_be_within(self, x: Array, gradient: Array, tol: float) -> bool:
        """Whether the gradient is small enough that the scaled columns might accept x."""
        return bool((gradient <= tol * self.stretch * lengths(x * self.to_scaled)).all())

    def is_within_when_scaled(self, x: Array, tol: float) -> bool:
        """Whether x is within tol, by the gradient and the λmin of the scaled columns.

        That costs a pass, but in uneven units it is far sharper than `allowed_gradient`.
        """
        scaled, z = self._of_scaled_columns, x * self.to_scaled
        gradient, noise = scaled.true_residual(z, tol)
        return bool((lengths(gradient) + noise <= scaled.allowed_gradient(z, tol)).all())

    def true_residual(self, x: Array, tol: float) -> tuple[Array, Array]:
        """b − H·x from X itself, and its rounding error. It takes extra precision if tol does."""
        self.estimate_spectrum()
        size = self.probe.largest * lengths(x)
        if not self.scaled:  # rounding follows the scaled columns, whose λmax is at most p
            size = np.minimum(size, self.stretch * self.columns.p * lengths(x * self.to_scaled))
        noise = self.noise + self.operator.roundoff * size
        if self.probe.null is None and (2 * noise <= self.allowed_gradient(x, tol)).all():
            return -self.gradient(x), noise
        self.passes.total += 1
        coef = x * self.operator.inverse_scale
        found = exact.residual(self.operator, coef, self.columns.intercept(coef))
        return -found.gradient * self.operator.inverse_scale, noise * EXTRA_PRECISION

    @property
    def sizes(self) -> Array:
        """x over the user's θ, for each column."""
        return np.asarray(self.columns.user_scale / (self.to_scaled[:, 0] + 1e-300))

    @cached_property
    def null(self) -> NullSearch | None:
        """The null space, if there is one. Only scaled columns are worth more probes."""
        self.estimate_spectrum()
        if self.probe.null is None:
            return None
        worth_more = self.scaled and not self.columns.ridge
        draw = (lambda *which: self._finish(self._new_probe(*which))) if worth_more else None
        return search(self.probe, self.sizes, draw)

    def in_row_space(self, x: Array, tol: float) -> Array:
        """Near x, but without the part along the null space that rounding has let in.

        No later step would remove that part, which is about u·κ² of x. Any H·w has only u·κ.
        """
        if self.null is None or self._null_space is not None:
            return x  # a basis is projected out at the end
        # Correcting H·w to x lets rounding in again, in proportion to the distance.
        near = min(0.01, tol * self.probe.floor / self.drift(np.zeros(1)) / 8)
        w = self._solve_in_row_space(x, near)
        is_accurate = 16 * self._fast.roundoff * self.probe.condition <= tol
        return self.times(w) if is_accurate else self._multiply_in_extra_precision(w)

    def remove_null_drift(self, x: Array, tol: float) -> Array:
        """Return x without the null-space component that a descent method accumulated.

        Each gradient has rounding error along the null space, and the step sizes add up to about
        ln(1/tol)/λmin. The row-space component of x stays as the method left it.
        """
        if self.null is None or self._null_space is not None or self.columns.ridge:
            return x
        noise = self.noise + self.operator.roundoff * self.probe.largest * lengths(x)
        if (-np.log(tol) * noise <= self.allowed_gradient(x, tol)).all():
            return x
        nearby = self.in_row_space(x, tol)
        product = self._multiply_in_extra_precision(x - nearby)
        distance = (lengths(x - nearby) / (lengths(x) + 1e-300)).max() + tol
        relative_residual = tol / distance / self.probe.condition**2 / 16
        return nearby + self._solve_in_row_space(product, relative_residual)

    def too_hard(self, what: str) -> str:
        columns = "columns" if self.scaled else "unscaled columns"
        return f"{what}; the {columns} have a condition of at least {self.probe.condition:.3g}"
