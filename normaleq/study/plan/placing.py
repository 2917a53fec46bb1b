"""The study's problems on a device."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from normaleq.devices import Device, to_host
from normaleq.study.cells import COEFFICIENTS, Case, Row
from normaleq.study.plan import problems, synthetic
from normaleq.study.plan.judges import Judge, Reference


@dataclass(frozen=True)
class Placed:
    """A judge whose entrants get X and y on a device."""

    X: Any
    y: Any
    judge: Judge

    @property
    def ridge(self) -> Any:
        return self.judge.ridge

    @property
    def facts(self) -> Row:
        return self.judge.facts

    def error(self, coef: Any) -> float:
        return self.judge.error(to_host(coef))


def _independent(case: Case, device: Device) -> Reference:
    """As `synthetic` makes it, but never on the host, which may have less memory."""
    import torch

    (n, p), rng = (case.rows, case.features), torch.Generator(device.place)
    rng.manual_seed(hash((case.seed, n, p)) % 2**63)
    X = device.zeros(p, n).T if case.order == "F" else device.zeros(n, p)
    r, coef, means = (device.zeros(size) for size in (n, p, p))
    for values in X, r, coef:
        values.normal_(generator=rng)
    r -= r.mean()
    r /= torch.linalg.vector_norm(r)
    X.addr_(r, r @ X, alpha=-1)
    squares = torch.linalg.vector_norm(X, dim=0) ** 2 - n * X.mean(dim=0) ** 2
    X += means.uniform_(-1, 1, generator=rng)
    signal = X @ coef
    y = signal + r * (synthetic.NOISE * signal.std() * n**0.5)
    return Reference(X, y, to_host(coef), to_host(squares) ** 0.5)


def make(case: Case, goal: str, device: Device | None, kept: Path | None = None) -> Any:
    """The other problems are small enough to be made on the host, and copied off the clock."""
    if device is None:
        return problems.make(case, goal, kept)
    with device.working():
        if (case.family, goal) == ("independent", COEFFICIENTS):
            judge: Judge = _independent(case, device)
        else:
            judge = problems.make(case, goal, kept)
        return Placed(device.put(judge.X), device.put(judge.y), judge)
