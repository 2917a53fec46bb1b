"""Other libraries' solvers, each called as its own manual advises, and a learner's NumPy."""

from typing import Any

import numpy as np

from normaleq import devices
from normaleq.errors import Diverged, SolveError
from normaleq.inputs import Array, is_sparse
from normaleq.kernels.tuning import MAX_ITER
from normaleq.study.plan.task import Answer, Fit, Task


def _with_ones(X: Any) -> Any:
    return np.c_[np.ones(len(X)), X]


def textbook(X: Array, y: Array, task: Task) -> Any:
    X_b = _with_ones(X)
    G = X_b.T.dot(X_b)
    if task.ridge:
        G += task.ridge * np.diag([0] + [1] * X.shape[1])
    return np.linalg.inv(G).dot(X_b.T).dot(y)


def textbook_descent(X: Array, y: Array, task: Task) -> Answer:
    """Standardise, then loop until the gradient is small. Each step reads X twice."""
    m, mean = len(X), X.mean(axis=0)
    std = np.sqrt(X.var(axis=0) + task.ridge / m)
    std[std <= 1e-12 * np.abs(mean)] = np.inf  # a constant column
    X_b, penalty = _with_ones((X - mean) / std), np.r_[0, task.ridge / m / std**2]
    theta = np.r_[y.mean(), np.zeros(len(mean))]
    for step in range(1, MAX_ITER):
        gradient = X_b.T.dot(X_b.dot(theta) - y) / m + penalty * theta
        theta = theta - task.setting * gradient
        size, passes = np.linalg.norm(gradient), 5 + 2 * step  # standardising took five
        if step == 1:
            first = size
        task.watch(theta[1:] / std, passes)
        if size <= task.tolerance * first:
            return Answer(theta[1:] / std, step, passes)
        if not size < 1e8 * first:
            raise Diverged("it diverged")
    raise SolveError(f"it did not converge in {MAX_ITER:,} steps")


def numpy_lstsq(X: Array, y: Array, task: Task) -> Any:
    return np.linalg.lstsq(_with_ones(X), y)[0]


def centred_and_scaled(X: Any) -> tuple[Any, Array, Array]:
    """(X − mean)·inverse as an operator whose columns have length one, the mean and the inverse."""
    from scipy.sparse.linalg import LinearOperator

    n, mean = X.shape[0], np.asarray(X.mean(axis=0))
    if is_sparse(X):
        squares = np.bincount(X.indices, X.data**2, X.shape[1])
    else:
        squares = np.einsum("ij,ij->j", X, X)
    centred, transposed = squares - n * mean**2, X.T
    varies = centred > 1e-12 * squares
    inverse = varies / np.sqrt(np.where(varies, centred, 1))

    def times(z: Array) -> Array:
        return np.asarray(X @ (coef := z.ravel() * inverse) - mean @ coef)

    def transposed_times(r: Array) -> Array:
        return np.asarray((transposed @ r.ravel() - mean * r.sum()) * inverse)

    return LinearOperator(X.shape, times, transposed_times, dtype=float), mean, inverse


def scipy_lsqr(X: Any, y: Array, task: Task) -> Answer:
    """On columns of one length, as its manual asks, and with no limit on the condition."""
    from scipy.sparse.linalg import lsqr

    A, _, inverse = centred_and_scaled(X)
    stop: Any = {"atol": task.tolerance, "btol": task.tolerance, "conlim": 0, "iter_lim": MAX_ITER}
    z, _, steps, *_ = lsqr(A, y - y.mean(), **stop)
    return Answer(z * inverse, steps, 3 + 2 * steps)


def sklearn(X: Array, y: Array, task: Task) -> Any:
    """Its `tol` is the share of the largest singular value below which one counts as zero."""
    from sklearn.linear_model import LinearRegression

    tol = np.finfo(float).eps * max(X.shape) ** 0.5 * 16
    return LinearRegression(tol=tol).fit(X, y).coef_


def sklearn_ridge(solver: str) -> Fit:
    def fit(X: Any, y: Array, task: Task) -> Answer:
        from sklearn.linear_model import Ridge

        model = Ridge(task.ridge, solver=solver, tol=task.tolerance, max_iter=MAX_ITER).fit(X, y)
        if model.n_iter_ is None:
            return Answer(model.coef_)
        steps = int(model.n_iter_[0])
        return Answer(model.coef_, steps, 5 + 2 * steps)  # it checks, copies and centres X first

    return fit


def sklearn_sgd(X: Array, y: Array, task: Task) -> Answer:
    from sklearn.linear_model import SGDRegressor
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler().fit(X)
    model = SGDRegressor(penalty=None, random_state=0).fit(scaler.transform(X), y)
    return Answer(model.coef_ / scaler.scale_, int(model.n_iter_))


def intelex(X: Array, y: Array, task: Task) -> Any:
    from sklearnex.linear_model import LinearRegression

    return LinearRegression().fit(X, y).coef_


def statsmodels(X: Array, y: Array, task: Task) -> Any:
    from statsmodels.regression.linear_model import OLS

    return OLS(y, _with_ones(X)).fit().params


def torch_cholesky(X: Any, y: Any, task: Task) -> Any:
    """The unchecked lines, with no intercept, which the made-up problems do not need."""
    import torch

    with devices.of(X).working():
        L = torch.linalg.cholesky(X.T @ X)
        return devices.to_host(torch.cholesky_solve(X.T @ y[:, None], L))


def torch_lstsq(X: Any, y: Any, task: Task) -> Any:
    import torch

    with devices.of(X).working():
        return devices.to_host(torch.linalg.lstsq(X, y[:, None], driver="gels").solution)
