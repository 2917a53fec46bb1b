"""The scaling study. `run` is its Python interface, and `problem` gives any of its problems."""

from typing import Any

__all__ = ["problem", "run"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    from normaleq.study import interface  # late, so that reading results loads no measuring

    return getattr(interface, name)
