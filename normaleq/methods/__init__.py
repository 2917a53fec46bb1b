"""The methods. Tests, benchmarks, the command line and plot colours all follow this table."""

from collections.abc import Callable
from typing import NamedTuple

from normaleq.methods import auto, direct, iterative, minimise
from normaleq.methods.outcome import Outcome, Settings
from normaleq.problem import Problem


class Method(NamedTuple):
    run: Callable[[Problem, Settings], Outcome]
    summary: str
    flops: tuple[float, float] = (0, 0)  # multiples of np² and of p³
    loses: int = 0  # its error is about u·κ to this power; 0 where `tol` decides
    steps: Callable[[float, float], float] | None = None  # in theory, from κ and tol; if iterative
    takes_rate: bool = False
    collinear: bool = True  # whether it gives the minimum norm for collinear columns, or refuses
    memory: tuple[float, float] = (0, 0)  # at most so many copies of X, and p × p matrices


METHODS: dict[str, Method] = {
    "inverse": Method(
        direct.inverse,
        "the normal equation with an explicit inverse",
        (1, 1),
        2,
        collinear=False,
        memory=(0, 1),
    ),
    "cholesky": Method(
        direct.cholesky,
        "the normal equation by Cholesky",
        (1, 1 / 3),
        2,
        collinear=False,
        memory=(0, 1),
    ),
    "qr": Method(direct.qr, "Householder QR", (2, -2 / 3), 1, collinear=False, memory=(1, 1)),
    "svd": Method(direct.svd, "singular value decomposition", (2, 2), 1, memory=(1, 2)),
    "sketch": Method(
        direct.sketch, "QR of a random sketch, as a preconditioner", (0.25, 8), 1, memory=(1, 1)
    ),
    "gd": Method(
        minimise.method("gd", iterative.gradient_descent),
        "batch gradient descent",
        steps=iterative.descent_steps,
        takes_rate=True,
    ),
    "momentum": Method(
        minimise.method("momentum", iterative.momentum),
        "gradient descent with momentum",
        steps=iterative.accelerated_steps,
        takes_rate=True,
    ),
    "cg": Method(
        minimise.method("cg", iterative.conjugate_gradients),
        "conjugate gradients",
        steps=iterative.accelerated_steps,
    ),
    "auto": Method(
        auto.auto, "normaleq's default, which picks its route", (1 / 2, 1 / 6), 1, memory=(0, 1)
    ),
}
