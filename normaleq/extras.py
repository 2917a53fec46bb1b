"""Optional dependencies, and the one line that says how to get a missing one."""

from importlib.util import find_spec


class MissingExtra(ImportError):
    pass


def advice(extra: str, purpose: str) -> str:
    return (
        f'{purpose} needs the "{extra}" extra: in the normaleq checkout, run '
        f'pip install ".[{extra}]"'
    )


def require(module: str, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise MissingExtra(advice(extra, purpose))
