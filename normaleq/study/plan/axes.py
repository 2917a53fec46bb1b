"""A profile on a device, or across thread counts."""

from dataclasses import replace

from normaleq.errors import UsageError
from normaleq.study.cells import COEFFICIENTS, NUMPY, Case
from normaleq.study.plan.entrants import TORCH_PEERS, entrant
from normaleq.study.plan.profiles import NAMES, PEER_TARGET, Profile, cells_for, ladder, named

THREAD_SHAPES = [(1_000_000, 70), (20_000, 2000)]


def _for_a_gpu(profile: Profile, seed: int) -> Profile:
    """With the sizes at which a GPU's crossovers lie. Those beyond its memory are skipped."""
    sizes = {
        2: (4000, 8000, 16_000, 25_000, 35_000, 50_000),
        5: (4000, 8000, 16_000),
        20: (2500, 5000),
    }
    cases = [case for ratio in sizes for case in ladder("independent", ratio, sizes[ratio])]
    cases = [replace(case, seed=100 * seed) for case in cases]
    shapes = [(10**7, 50), (2 * 10**6, 300), (300_000, 2000), (100_000, 10_000), (40_000, 20_000)]
    cells = [*cells_for("features", cases, ("cholesky", "gd", "cg", "auto"))]
    cells += cells_for(
        "peers",
        [Case("independent", *shape, seed=seed) for shape in shapes],
        ("auto",),
        PEER_TARGET,
    )
    main = tuple(("independent", ratio, COEFFICIENTS) for ratio in sizes)
    return replace(
        profile,
        cells=tuple(dict.fromkeys((*profile.cells, *cells))),
        required=profile.required | set(cells),
        patience=max(profile.patience, 5),
        seconds=profile.seconds + 300,
        main_search=profile.main_search + 60,
        main=main,
    )


def on_device(profile: Profile, device: str) -> Profile:
    """Only the entrants that run there. On tensors, PyTorch's own solvers are the peers."""
    cells = [cell for cell in profile.cells if entrant(cell.solver).runs_on(device)]
    if device != NUMPY:
        cells = [cell for cell in cells if not cell.case.sparse]
        rivalled = [
            c for c in cells if (c.sweep, c.solver) == ("peers", "auto") and not c.case.problem
        ]
        cells += [replace(cell, solver=name) for cell in rivalled for name in TORCH_PEERS]
    if not cells:
        raise UsageError(f"None of these solvers and problems can run on the device {device}.")
    return replace(profile, cells=tuple(dict.fromkeys(cells)))


def named_on(name: str, device: str, seed: int = 0) -> Profile:
    profile = named(name, seed)
    return _for_a_gpu(profile, seed) if "cuda" in device and name in NAMES[:3] else profile


def with_thread_axis(profile: Profile) -> Profile:
    """A thin and a broad problem, on which to see what each solver gains from more threads."""
    names = [n for n in ("gd", "cholesky", "auto") if any(c.solver == n for c in profile.cells)]
    cut = 1 if profile.patience > 1 else 10  # for the tiny profile
    cases = [
        Case("independent", n // cut, min(p, n // cut // 10)) for n, p in THREAD_SHAPES if names
    ]
    cells = tuple(cells_for("threads", cases, names))
    return replace(profile, cells=(*profile.cells, *cells), required=profile.required | set(cells))
