"""How much memory is free, container limits included."""

from normaleq import container
from normaleq.errors import NotEnoughMemory

NOT_WORTH_ASKING = 2**27


def available() -> int:
    import psutil

    free = [psutil.virtual_memory().available, *container.memory_headroom()]
    process = psutil.Process()
    if hasattr(psutil, "RLIMIT_AS") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        free.append(limit - process.memory_info().vms)
    return int(min(free))


def fits(needed: float) -> bool:
    return needed < NOT_WORTH_ASKING or needed <= available()


def describe(size: float) -> str:
    for unit, name in (1e12, "TB"), (1e9, "GB"), (1e6, "MB"):
        if size >= unit:
            return f"{size / unit:,.1f} {name}".replace(".0 ", " ")
    return f"{size / 1e3:,.0f} kB"


def require(needed: float, what: str) -> None:
    if not fits(needed):
        raise NotEnoughMemory(
            f"{what} needs {describe(needed)} of memory, and {describe(available())} is free. "
            "method='cg' needs almost none."
        )
