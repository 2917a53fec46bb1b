"""Leave-one-out from a `Primal` decomposition, with the rows of U from a pass over X."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from normaleq import devices
from normaleq.devices import to_host
from normaleq.errors import SolveError
from normaleq.inputs import Array
from normaleq.kernels import blas, threads
from normaleq.kernels.tuning import BLOCK_BYTES, GRAM_ROWS, MIN_ONE_MINUS_LEVERAGE, ROUNDOFF
from normaleq.models.ridge.high_leverage import HighLeverageRows, check_error_bounds
from normaleq.models.ridge.leave_one_out import (
    LooScores,
    ShrinkageFactors,
    combine_scores,
    get_loo_tolerance,
)
from normaleq.models.ridge.primal import Primal

_HIGH_LEVERAGE = "a row's leverage is too near 1"


class _RowBlock(NamedTuple):
    """Some rows of the fit under the decomposition's base penalty."""

    rows: Array
    root_weights: Array
    U: Array
    one_minus_leverage: Array
    residuals: Array

    @classmethod
    def from_blocks(cls, blocks: list[Self]) -> Self:
        """Concatenate `blocks` on the host."""
        return cls(*(np.concatenate([*map(to_host, field)]) for field in zip(*blocks, strict=True)))

    def find_high_leverage(self) -> Array:
        return np.asarray(to_host(self.one_minus_leverage) < MIN_ONE_MINUS_LEVERAGE)

    def select_rows(self, mask: Array) -> Self:
        return type(self)(*(field[mask] for field in self))

    def score_rows(self, shrinkage: ShrinkageFactors, keep_residuals: bool) -> LooScores:
        return shrinkage.score_rows(self.U, self.one_minus_leverage, self.residuals, keep_residuals)


class PrimalLeaveOneOut:
    """Raises SolveError where the eigendecomposition is inaccurate, so that the SVD is tried."""

    def __init__(self, primal: Primal) -> None:
        self._primal, self._storage = primal, primal.operator.storage
        self._tolerance = get_loo_tolerance(primal.problem)
        if (primal.share_error or 0) > self._tolerance:
            raise SolveError("the penalties span too many decades for leave-one-out")

    def score_leave_one_out(self, ridges: Array, keep_residuals: bool) -> LooScores:
        """Score every penalty in one pass over X, which holds only a block of U at a time."""
        storage, (n, p, k) = self._storage, self._storage.shape
        fractions = self._primal.compute_shrinkage_fractions(ridges)
        shrinkage = ShrinkageFactors.from_fractions(fractions, self._primal.C)
        shrinkage = shrinkage.to_device_of(storage.X)

        def score_chunk(first: int, last: int) -> tuple[list[Any], list[_RowBlock]]:
            parts, deferred = [], []
            for block in self._iter_blocks(first, last, len(ridges)):
                if (mask := block.find_high_leverage()).any():
                    deferred.append(block.select_rows(mask))
                    block = block.select_rows(~mask)
                if len(block.rows):
                    parts.append((block.rows, block.score_rows(shrinkage, keep_residuals)))
            return parts, deferred

        chunks = threads.over_rows(score_chunk, n, storage.workers(n * (p + k) * 32))
        parts = [part for chunk_parts, _ in chunks for part in chunk_parts]
        if deferred := [block for _, blocks in chunks for block in blocks]:
            block = _RowBlock.from_blocks(deferred)
            other_squares = sum((part.squares for _, part in parts), np.zeros((len(ridges), k)))
            residuals = self._iter_high_leverage_residuals(ridges, block, other_squares)
            parts.append((block.rows, LooScores.from_residuals(residuals, keep_residuals)))
        return combine_scores(parts, n)

    def iter_loo_residuals(self, ridges: Array) -> Iterator[Array]:
        """Yield each penalty's weighted residuals, as rows × targets, from all of U."""
        n, _, k = self._storage.shape
        block = _RowBlock.from_blocks(list(self._iter_blocks(0, n, 1)))
        mask = block.find_high_leverage()
        min_squares = np.broadcast_to(~mask @ block.residuals**2, (len(ridges), k))
        high_leverage = self._iter_high_leverage_residuals(
            ridges, block.select_rows(mask), min_squares
        )
        fractions = self._primal.compute_shrinkage_fractions(ridges)
        for fraction in fractions.T:
            residuals = block.U @ (fraction[:, None] * self._primal.C)
            residuals += block.residuals
            added = np.einsum("ij,ij,j->i", block.U, block.U, fraction)
            residuals /= (block.one_minus_leverage + added)[:, None]
            if mask.any():
                residuals[mask] = next(high_leverage)
            yield residuals

    @cached_property
    def _basis(self) -> Array:
        """A basis with X·basis = U, without the minimum-norm projection and its rounding errors."""
        primal, factor = self._primal, self._primal.fit.factor
        if factor.null_space is None:
            return primal.basis
        Z = factor.spread(blas.divide(factor.R, primal.rotation))
        return np.asarray(Z * primal.operator.columns.inverse_scale)

    def _compute_block_height(self, ridge_count: int) -> int:
        n, p, k = self._storage.shape
        if self._storage.on_device:
            return devices.of(self._storage.X).block_rows(n, p + k)
        return max(BLOCK_BYTES // (8 * (2 * p + k + 2 * ridge_count)), min(GRAM_ROWS // 3, 4 * p))

    def _iter_blocks(self, first: int, last: int, ridge_count: int) -> Iterator[_RowBlock]:
        """Yield the rows from `first` to `last`, on X's device."""
        primal, X, step = self._primal, self._storage.X, self._compute_block_height(ridge_count)
        columns, C, xp = primal.operator.columns, devices.beside(X, primal.C), devices.namespace(X)
        for rows, root, U, Y in primal.operator.row_products(self._basis, first, last, step):
            one_minus_leverage = 1 - columns.centred * root**2 / columns.total - xp.vecdot(U, U)
            if primal.share_error is not None:
                self._require_accurate_leverages(U, to_host(one_minus_leverage))
            yield _RowBlock(rows, root, U, one_minus_leverage, Y - U @ C)

    def _iter_high_leverage_residuals(
        self, ridges: Array, block: _RowBlock, other_squares: Array
    ) -> Iterator[Array]:
        """Yield each penalty's residuals for `block`, from batches of bounded size."""
        primal, height = self._primal, self._compute_block_height(len(ridges))
        if primal.share_error is None:
            svd = primal.operator, self._basis, primal.values, primal.C, primal.svd_error
            rows = HighLeverageRows(
                primal.problem, *svd, primal.fit.factor.tied, *block[:3], height
            )
            score_batch = rows.compute_loo_residuals
        else:
            score_batch = partial(self._score_by_eigenvalues, block)
        step = max(1, BLOCK_BYTES // (8 * block.residuals.size))
        for start in range(0, len(ridges), step):
            yield from score_batch(
                ridges[start : start + step], other_squares[start : start + step]
            )

    def _bound_leverage_errors(self, U: Array) -> Array:
        """An error E in the Gram matrix G moves the leverage of a row a by (G⁻¹a)ᵀ·E·(G⁻¹a)."""
        primal = self._primal
        Z = primal.basis @ U.T * primal.operator.columns.scale
        return ROUNDOFF * (primal.fit.factor.largest**2 * blas.dots(Z, Z) + len(Z))

    def _require_accurate_leverages(self, U: Array, one_minus_leverage: Array) -> None:
        limits = self._tolerance * one_minus_leverage
        mask = (limits < self._primal.error) | (one_minus_leverage < MIN_ONE_MINUS_LEVERAGE)
        if mask.any() and not (self._bound_leverage_errors(to_host(U[mask])) <= limits[mask]).all():
            raise SolveError(_HIGH_LEVERAGE)

    def _score_by_eigenvalues(self, block: _RowBlock, ridges: Array, other_squares: Array) -> Array:
        """Return the residuals of high-leverage rows, or raise SolveError if they need the SVD."""
        primal, problem, columns = self._primal, self._primal.problem, self._primal.operator.columns
        fractions = primal.compute_shrinkage_fractions(ridges)
        shrinkage = ShrinkageFactors(fractions, primal.C, fractions, None)
        residuals = block.score_rows(shrinkage, True).residuals
        assert residuals is not None
        fraction_errors = ROUNDOFF * (ridges - primal.base) / primal.values.min() ** 2
        errors = fraction_errors[:, None] + self._bound_leverage_errors(block.U)
        errors /= block.one_minus_leverage + fractions.T @ (block.U**2).T
        # A residual is the difference of y and the terms of the fit, and errs relative to those.
        fit_norms = blas.lengths(primal.fit.answer.coef * columns.scale)
        term_sizes = np.maximum(columns.norms[problem.p :], fit_norms) / problem.n**0.5
        errors = errors[:, :, None] * (np.abs(residuals) + term_sizes)
        if not check_error_bounds(
            problem, residuals, errors, block.root_weights, other_squares
        ).all():
            raise SolveError(_HIGH_LEVERAGE)
        return residuals
