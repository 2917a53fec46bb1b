"""Fit and score many penalties, by the cheapest decomposition that can vouch for its answers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from normaleq import devices
from normaleq.errors import SolveError
from normaleq.inputs import Array, Data, is_sparse
from normaleq.kernels import threads
from normaleq.kernels.resident import Resident
from normaleq.kernels.tuning import (
    BLOCK_BYTES,
    FEW_PENALTIES,
    LOO_TOLERANCE,
    PATH_ACCURACY,
    PATH_CG_STEPS,
    PATH_OWN_THREADS,
)
from normaleq.linalg.routes import Route, first_to_answer
from normaleq.methods import auto
from normaleq.methods.outcome import Outcome, Settings, finish
from normaleq.models.ridge.dual import Dual
from normaleq.models.ridge.leave_one_out import get_loo_tolerance
from normaleq.models.ridge.primal import Primal
from normaleq.models.ridge.primal_leave_one_out import PrimalLeaveOneOut
from normaleq.problem import Operator, Problem, prepare
from normaleq.problem.columns import require_ridge_in_range
from normaleq.solution import Solution


@dataclass(frozen=True, eq=False)
class _OneByOne:
    """A separate solve for each penalty: for large sparse X, or for few penalties."""

    problem: Problem
    operator: Operator

    def estimates(self, ridges: Array) -> Array:
        solves = (replace(self.problem, ridge=ridge) for ridge in ridges.tolist())
        return np.stack([auto.auto(one, Settings(PATH_ACCURACY)).coef for one in solves], axis=1)

    def refined(self, ridge: float, targets: Array) -> Outcome:
        storage = self.problem.storage.for_targets(targets)
        problem = replace(self.problem, storage=storage, k=len(targets), ridge=ridge)
        return auto.auto(problem, Settings())


class CrossValidationErrors(NamedTuple):
    errors: Array  # penalties × targets: the weighted mean of the squared errors
    ranking: Array  # the same over a common factor, so that extreme targets do not overflow


@dataclass(frozen=True, eq=False)
class Search:
    """A decomposition of the data, in the user's units."""

    problem: Problem
    parts: Any  # Primal, Dual or _OneByOne

    def solution(self, ridge: float, targets: Array | None = None) -> Solution:
        data = self.problem.data
        return finish(self._refine_fit(ridge, targets), data.names, data.one_target)

    def _refine_fit(self, ridge: float, targets: Array | None = None) -> Outcome:
        problem = self.problem
        targets = np.arange(problem.k) if targets is None else targets
        try:
            return self.parts.refined(ridge * problem.weight_unit, targets)
        except SolveError:  # this penalty needs a factor of its own
            solver = _OneByOne(problem, self.parts.operator)
            return solver.refined(ridge * problem.weight_unit, targets)

    def estimates(self, ridges: Array, X: Any = None) -> Iterator[tuple[Array, Array]]:
        """Yield each penalty's coefficients and intercepts, accurate enough to score it on X."""
        columns, problem = self.parts.operator.columns, self.problem
        if self._needs_refinement(X):
            for outcome in map(self._refine_fit, ridges.tolist()):
                columns = outcome.columns
                yield columns.in_user_units(outcome.coef, columns.intercept(outcome.coef))
            return
        step = max(1, BLOCK_BYTES // (problem.p * problem.k))  # a batch takes 8 blocks
        for start in range(0, len(ridges), step):
            batch = self.parts.estimates(ridges[start : start + step] * problem.weight_unit)
            for coef in batch.swapaxes(0, 1):
                yield columns.in_user_units(coef, columns.intercept(coef))

    def _needs_refinement(self, X: Any) -> bool:
        """Return whether unrefined coefficients are too inaccurate to predict the rows X.

        A value larger than its column's norm in the fitted rows magnifies their error.
        """
        if not isinstance(primal := self.parts, Primal):
            return False
        columns, magnification = primal.operator.columns, 0.0
        if X is not None and X.shape[0]:
            varying = ~columns.constant
            ratios = _compute_column_maxima(X)[varying] / columns.user_scale[varying]
            magnification = ratios.max(initial=0)
        error = max(primal.error, primal.svd_error) * magnification
        return bool(error > LOO_TOLERANCE or primal.svd_error > get_loo_tolerance(self.problem))

    def predictions(self, X: Any, ridges: Array) -> Iterator[Array]:
        """Rows × targets for each penalty, on the host."""
        fewer = 0 < X.shape[0] < len(ridges) * self.problem.k
        if isinstance(self.parts, Dual) and isinstance(X, np.ndarray) and fewer:
            return self.parts.predictions(X, ridges * self.problem.weight_unit)
        fits = self.estimates(ridges, X)
        if devices.holds(X):
            X = Resident(device := devices.of(X), device.widened(X))
        X = X.astype(float, copy=False) if isinstance(X, np.ndarray) else X
        return (X @ coef + intercept for coef, intercept in fits)

    def leave_one_out(self, ridges: Array) -> CrossValidationErrors:
        problem, unit = self.problem, self._target_units
        scores = self._build_loo_scorer().score_leave_one_out(ridges * problem.weight_unit, False)
        errors = scores.squares / problem.total
        return CrossValidationErrors(errors / unit / unit, errors * (unit.min() / unit) ** 2)

    def iter_loo_residuals(self, ridges: Array) -> Iterator[Array]:
        """Yield y minus its leave-one-out prediction for each penalty, as rows × targets.

        It holds U and one penalty's residuals, or every penalty's if those are smaller than U.
        A row with zero weight is in no fit, so the fit to every row predicts it.
        """
        problem, data, scorer = self.problem, self.problem.data, self._build_loo_scorer()
        if len(ridges) * problem.k <= min(problem.n, problem.p):
            stored = scorer.score_leave_one_out(ridges * problem.weight_unit, True).residuals
        else:
            stored = scorer.iter_loo_residuals(ridges * problem.weight_unit)
        weights = np.ones(len(data.Y)) if data.weights is None else data.weights
        unweighted = np.flatnonzero(weights == 0)
        root_weights = np.sqrt(np.where(weights, weights * problem.weight_unit, 1))[:, None]
        predictions = self.predictions(data.X[unweighted], ridges) if len(unweighted) else None
        for residuals in stored:
            if len(residuals) < len(weights):  # the storage omits the rows with zero weight
                compact, residuals = residuals, np.zeros((len(weights), problem.k))
                residuals[weights > 0] = compact
            if data.weights is not None:
                residuals /= root_weights
            if self.parts.operator.columns.unit is not None:
                residuals /= self._target_units
            if predictions is not None:
                residuals[unweighted] = devices.to_host(data.Y[unweighted]) - next(predictions)
            yield residuals

    @property
    def _target_units(self) -> Array:
        unit = self.parts.operator.columns.unit
        return np.ones(self.problem.k) if unit is None else unit[self.problem.p :]

    def _build_loo_scorer(self) -> Any:
        if self.problem.n < 2:
            raise ValueError("Leaving a row out needs at least two, but there is only 1 sample.")
        return PrimalLeaveOneOut(self.parts) if isinstance(self.parts, Primal) else self.parts


def _compute_column_maxima(X: Any) -> Array:
    """Return the largest absolute value in each column of a dense, sparse or device matrix."""
    if is_sparse(X):
        return np.asarray(abs(X).max(axis=0).toarray())
    if devices.holds(X):
        device = devices.of(X)
        return np.asarray(devices.to_host(device.xp.max(abs(device.widened(X)), axis=0)))
    return np.asarray(np.maximum(X.max(axis=0), -X.min(axis=0).astype(float)))


def is_solved_by_cg(problem: Problem, penalties: int) -> bool:
    """Whether so many solves cost less than a decomposition, which is some ten Cholesky's."""
    return 10 * auto.blind_steps(problem) > PATH_CG_STEPS * penalties


def _routes(problem: Problem, ridges: Array, needs_leverage: bool) -> Iterator[Route[Any]]:
    ridges = ridges * problem.weight_unit
    if not needs_leverage and is_solved_by_cg(problem, len(ridges)):
        yield Route("CG", lambda: _OneByOne(problem, problem.operator()))
    if problem.wide:
        yield Route("X·Xᵀ", partial(Dual.of, problem, ridges))
    else:
        yield Route("the eigenvalues", partial(Primal.by_eigenvalues, problem, ridges))
    if not (needs_leverage or problem.small) and len(ridges) <= FEW_PENALTIES:
        yield Route("a factor for each", lambda: _OneByOne(problem, problem.operator()))
    yield Route("the SVD", partial(Primal.by_singular_values, problem))


def search[T](
    data: Data, intercept: bool, ridges: Array, job: Callable[[Search], T], leave_one_out: bool
) -> T:
    """Do the job with one decomposition after another, until one is accurate enough for it."""
    problem = prepare(data, intercept, 0.0)
    require_ridge_in_range(float(np.finfo(float).max), float(ridges.max()) * problem.weight_unit)

    def attempt(decompose: Callable[[], Any]) -> T:
        return job(Search(problem, decompose()))

    def run() -> T:
        routes = _routes(problem, ridges, leave_one_out)
        try:
            return first_to_answer(Route(name, partial(attempt, one)) for name, one in routes)[0]
        except SolveError as error:
            raise type(error)(
                f"The penalties cannot be searched: {str(error).rsplit('. ', 1)[0]}. Use fewer "
                "features, or folds in place of leave-one-out."
            ) from None

    # A large eigenvalue problem needs the BLAS's own threads, which `solving` would hold.
    held = not problem.small and min(problem.n, problem.p) <= PATH_OWN_THREADS
    if problem.storage.on_device:
        return problem.solving(run)
    with np.errstate(all="ignore"):
        return threads.with_one_blas_thread(run) if held else run()


def search_fold[T](
    data: Data, intercept: bool, ridges: Array, train_rows: Array, job: Callable[[Search], T]
) -> T:
    """Run `job` on a decomposition of the rows at the indices `train_rows`, which may repeat.

    The other rows get zero weight, so X is not copied.
    """
    weights = np.bincount(train_rows, minlength=len(data.Y)).astype(float)
    weights *= 1.0 if data.weights is None else data.weights
    if not weights.any():
        raise ValueError("A fold has 0 training rows with weights > 0. Use other folds.")
    return search(replace(data, weights=weights), intercept, ridges, job, False)
