"""Everyone in the race: normaleq's methods, taken from their table, and the others."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

from normaleq.api import solve
from normaleq.methods import METHODS
from normaleq.study.cells import COEFFICIENTS, GOALS, NUMPY, PATH, PREDICTION, Row
from normaleq.study.plan import learners, paths, peers
from normaleq.study.plan.task import Fit, Task


class Entrant(NamedTuple):
    fit: Fit
    summary: str
    flops: tuple[float, float] = (2, 2)  # multiples of np² and of p³
    loses: int = 1  # its error is about u·κ to this power; 0 where it is told the target
    steps: Callable[[float, float], float] | None = None  # from κ and the target
    copies: float = 1  # of X, in memory
    squares: float = 1  # p × p matrices, in memory
    needs: str | None = None  # a module that may not be installed
    sparse: bool = False
    goals: tuple[str, ...] = GOALS
    settings: Callable[[Any, float], Sequence[Any]] | None = None  # to try, from X and λmax
    tunes_tolerance: bool = False  # True where its own tolerance is no bound on the error
    shows_iterates: bool = False
    traced: bool = False  # whether a second run can show its error at each step
    compiled: bool = False  # whether it uses normaleq's compiled products
    plain: bool = False  # whether it is NumPy as a learner writes it
    outside: bool = False
    takes: tuple[str, ...] = ("arrays",)  # and perhaps "tensors"

    def installed(self) -> bool:
        return self.needs is None or find_spec(self.needs) is not None

    @property
    def penalised(self) -> bool:
        """Whether it takes a ridge penalty."""
        return PREDICTION in self.goals

    @property
    def tuned(self) -> bool:
        return self.tunes_tolerance or self.settings is not None

    def runs_on(self, device: str) -> bool:
        return ("arrays" if device == NUMPY else "tensors") in self.takes

    def traits(self) -> Row:
        """What a row says of its solver, so that it can be read without this table."""
        kind = "outside" if self.outside else "iterative" if self.steps else "direct"
        return {"kind": kind, "summary": self.summary, "flops": self.flops, "aims": not self.loses}


_BOTH = "arrays", "tensors"


def _ours(name: str, summary: str | None = None, **options: Any) -> Entrant:
    method = METHODS[name]

    def fit(X: Any, y: Any, task: Task) -> Any:
        return solve(
            X,
            y,
            name,
            ridge=task.ridge,
            tol=task.tolerance if method.steps else None,
            callback=(lambda _, coef: task.watch(coef, None)) if task.watched else None,
            **options,
        )

    copies, squares = method.memory
    facts = method.flops, method.loses, method.steps, copies, squares
    return Entrant(
        fit,
        summary or method.summary,
        *facts,
        sparse=True,
        compiled=True,
        takes=_BOTH,
        traced=bool(method.steps),
    )


def _direct(fit: Fit, summary: str, flops: tuple[float, float], **facts: Any) -> Entrant:
    return Entrant(fit, summary, flops, goals=(COEFFICIENTS,), **facts)


def _iterative(fit: Fit, summary: str, like: str = "cg", times: float = 1, **facts: Any) -> Entrant:
    """It is planned for as `times` the passes of one of normaleq's methods."""
    steps = METHODS[like].steps
    assert steps is not None
    facts = {"copies": 0, "squares": 0, "sparse": True} | facts
    return Entrant(fit, summary, (0, 0), 0, lambda *problem: times * steps(*problem), **facts)


def _learner(fit: Fit, summary: str, **facts: Any) -> Entrant:
    return _iterative(fit, summary, shows_iterates=True, compiled=True, **facts)


def _rates(X: Any, largest: float) -> list[float]:
    return [multiple / largest for multiple in (1.9, 1.5, 1.0)]


def _stochastic_rates(X: Any, largest: float) -> list[float]:
    """A batch of b rows has a curvature of about λmax + p/b."""
    curvature = largest + X.shape[1] / learners.batch_rows(X)
    return [multiple / curvature for multiple in (0.5, 1.5, 0.15, 0.04)]


_SKLEARN: dict[str, Any] = {"needs": "sklearn"}
PEERS = {
    "textbook": Entrant(
        peers.textbook, "the normal equation as it is usually typed: inv(XᵀX) @ Xᵀ @ y",
        (3, 8 / 3), 2, None, 2, 2, plain=True,
    ),
    "numpy-lstsq": _direct(peers.numpy_lstsq, "numpy.linalg.lstsq", (4, 6), copies=2),
    "sklearn": _direct(
        peers.sklearn, "scikit-learn's LinearRegression", (4, 6), copies=2, **_SKLEARN
    ),
    "sklearn-sgd": _direct(
        peers.sklearn_sgd, "scikit-learn's SGDRegressor", (0, 0),
        steps=lambda *_: 300, copies=2, squares=0, **_SKLEARN,
    ),
    "ridge-cholesky": Entrant(
        peers.sklearn_ridge("cholesky"), "scikit-learn's Ridge by Cholesky", (1, 1), 2,
        squares=2, **_SKLEARN,
    ),
    "ridge-lsqr": _iterative(
        peers.sklearn_ridge("lsqr"), "scikit-learn's Ridge by LSQR",
        times=2, copies=1, tunes_tolerance=True, **_SKLEARN,
    ),
    "intelex": _direct(
        peers.intelex, "scikit-learn-intelex", (2, 1), loses=2, squares=4, needs="sklearnex"
    ),
    "statsmodels": _direct(
        peers.statsmodels, "statsmodels' OLS", (10, 12), copies=5, squares=6, needs="statsmodels"
    ),
    "scipy-lsqr": _iterative(
        peers.scipy_lsqr, "scipy.sparse.linalg.lsqr",
        times=2, tunes_tolerance=True, goals=(COEFFICIENTS,),
    ),
}  # fmt: skip

# Gradient descent as a student might first run it. These test the usual advice.
LESSONS = {
    "gd-unscaled": _ours("gd", "gradient descent without scaling", scale=False, max_iter=2000),
    "gd-small-rate": _ours(
        "gd", "gradient descent with a learning rate of 0.01", learning_rate=0.01
    ),
    "gd-large-rate": _ours("gd", "gradient descent with a learning rate of 1.2", learning_rate=1.2),
}

OPTIMISERS = {
    "sgd": _learner(
        learners.sgd, "mini-batch stochastic gradient descent, averaged", settings=_stochastic_rates
    ),
    "adam": _learner(
        learners.adam, "Adam on mini-batches, averaged",
        settings=lambda *_: (3e-3, 1e-2, 1e-3, 3e-2, 3e-4),
    ),
    "lbfgs": _learner(learners.lbfgs, "SciPy's L-BFGS", tunes_tolerance=True, takes=_BOTH),
    "textbook-gd": _iterative(
        peers.textbook_descent, "gradient descent in plain NumPy", "gd", 2, copies=2, sparse=False,
        settings=_rates, tunes_tolerance=True, shows_iterates=True, plain=True,
    ),
}  # fmt: skip

_TORCH: dict[str, Any] = {"needs": "torch", "takes": ("tensors",)}
TORCH_PEERS = {
    "torch-cholesky": _direct(
        peers.torch_cholesky,
        "torch.linalg.cholesky of X.T @ X",
        (2, 1 / 3),
        loses=2,
        copies=0,
        squares=3,
        **_TORCH,
    ),
    "torch-lstsq": _direct(peers.torch_lstsq, "torch.linalg.lstsq", (2, -2 / 3), **_TORCH),
}

ENTRANTS = {name: _ours(name) for name in METHODS} | PEERS | LESSONS | OPTIMISERS | TORCH_PEERS
ITERATIVE = tuple(name for name, method in METHODS.items() if method.steps)
FACTORING = ("cholesky", "inverse", "textbook", "qr")  # what the iterative methods race against

# To predict, no one needs the probe that bounds the error of the coefficients.
_TO_PREDICT: dict[str, tuple[Fit, Any]] = {
    "gd": (learners.gradient_descent, _rates),
    "momentum": (learners.nesterov, lambda _, largest: (1.25 / largest, 1 / largest)),
    "cg": (learners.conjugate_gradients, None),
}

ON_PATH = {
    "cholesky": paths.decomposed,
    "gd": paths.gradient_descent,
    "cg": paths.conjugate_gradients,
}

OUTSIDE = Entrant(peers.numpy_lstsq, "your own solver", copies=2, sparse=True, outside=True)


def entrant(name: str, goal: str = COEFFICIENTS) -> Entrant:
    """What is known of a solver. An outside one is assumed to cost what a direct method does."""
    found = ENTRANTS.get(name, OUTSIDE)
    if goal == PREDICTION and name in _TO_PREDICT:
        fit, settings = _TO_PREDICT[name]
        return found._replace(fit=fit, settings=settings, shows_iterates=True)
    if goal == PATH and name in ON_PATH:
        return found._replace(fit=ON_PATH[name], goals=(PATH,), squares=5 * found.squares)
    return found
