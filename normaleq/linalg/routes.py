"""Trying one way after another. A route that cannot vouch for its answer raises SolveError."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from normaleq.errors import NotEnoughMemory, SolveError


class Route[T](NamedTuple):
    name: str
    run: Callable[[], T]


def first_to_answer[T](routes: Iterable[Route[T]]) -> tuple[T, str]:
    """The first answer, and a note on the routes that were left before it."""
    left: list[str] = []
    failure: type[SolveError] = SolveError
    for name, run in routes:
        try:
            answer = run()
        except SolveError as error:
            failure = NotEnoughMemory if isinstance(error, NotEnoughMemory) else failure
            left.append(f"{name} was left because {str(error).split('. ')[0]}")
        else:
            return answer, f" ({'; '.join(left)})" if left else ""
    raise failure(f"{'; '.join(left)}. Use more ridge, a looser tol or fewer features.")
