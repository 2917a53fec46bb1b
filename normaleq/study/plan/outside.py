"""A user's own solver: `f(X, y) -> coef`, given as a function or as `[NAME=]module:function`.

It may instead be a generator of iterates. One that has a parameter `ridge` is told the penalty.
"""

import base64
import contextlib
import hashlib
import inspect
import pickle
import pkgutil
import sys
from collections.abc import Callable, Iterator
from functools import partial, reduce
from importlib.machinery import PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from normaleq.errors import UsageError
from normaleq.study.plan.dependencies import Dependencies
from normaleq.study.plan.judges import WrongShape
from normaleq.study.plan.task import Answer, Fit, Task


def _unwrapped(function: Any) -> Any:
    while isinstance(function, partial):
        function = function.func
    return function


def describe(solver: str | Callable[..., Any]) -> tuple[str, str]:
    """Its name in the results, and a reference that `load_solver` accepts in another process."""
    if callable(solver):
        import cloudpickle

        name = getattr(solver, "__name__", None) or getattr(_unwrapped(solver), "__name__", None)
        name = name or type(solver).__name__
        return name, base64.b64encode(cloudpickle.dumps(solver)).decode()
    name, _, reference = solver.rpartition("=")
    source, _, function = reference.rpartition(":")
    return name or f"{Path(source).name.removesuffix('.py')}:{function}", reference


def _unload_shadowed_modules(path: Path) -> None:
    """Let the file's neighbours shadow standard modules that only the worker has imported."""
    dependencies = Dependencies()
    dependencies.add_file(path)
    for name in dependencies.module_names & sys.stdlib_module_names & sys.modules.keys():
        loaded, neighbour = (
            sys.modules[name].__spec__,
            PathFinder.find_spec(name, [str(path.parent)]),
        )
        if loaded and loaded.has_location and neighbour and neighbour.has_location:
            del sys.modules[name]


def _import_file(path: Path) -> ModuleType:
    """Run the file as `python file.py` would, but not as `__main__`. This changes `sys.path` and
    `sys.modules`, so each solver needs its own process.
    """
    code = compile(path.read_bytes(), path, "exec", dont_inherit=True)
    sys.path.insert(0, str(path.resolve().parent))
    _unload_shadowed_modules(path.resolve())
    is_name_free = "." not in path.stem and path.stem not in sys.modules
    spec = spec_from_file_location(path.stem if is_name_free else "__solver__", path)
    assert spec is not None
    sys.modules[spec.name] = module = module_from_spec(spec)  # so that its functions pickle
    exec(code, vars(module))
    return module


def load_solver(reference: str) -> tuple[Any, str]:
    """Return the function and its version: a digest of its file, of the code that it imports, and
    of its pickle, which holds its arguments and what it closes over.
    """
    source, colon, name = reference.rpartition(":")
    dependencies, modules_before = Dependencies(), set(sys.modules)
    if not colon:
        function = pickle.loads(base64.b64decode(reference))
        dependencies.add_object(function)
    elif source.endswith(".py"):
        function = getattr(_import_file(path := Path(source).absolute()), name, None)
        dependencies.add_file(path)
    else:
        function = reduce(getattr, name.split("."), pkgutil.resolve_name(f"{source}:"))
        dependencies.add_module(source)
    if not callable(function):
        raise UsageError(f"it has no function named {name}")
    dependencies.add_loaded_modules(sys.modules.keys() - modules_before)
    with contextlib.suppress(TypeError, OSError):  # typed at a prompt, or compiled
        inner = _unwrapped(function)
        definition = inspect.unwrap(inner) if inspect.isroutine(inner) else type(inner)
        dependencies.add_file(Path(inspect.getfile(definition)))
    identity = f"{dependencies.compute_digest()} {name}"  # without a colon, `name` is the pickle
    return function, hashlib.sha256(identity.encode()).hexdigest()[:12]


def _penalty(function: Any) -> Callable[[float], dict[str, float]]:
    """The keyword that passes a penalty on. One that a partial has fixed is left as it is."""
    try:
        ridge = inspect.signature(function).parameters.get("ridge")
    except ValueError:  # compiled
        ridge = None
    if ridge is None or (isinstance(function, partial) and "ridge" in function.keywords):
        return lambda _: {}
    return lambda value: {"ridge": value} if value or ridge.default is ridge.empty else {}


def as_fit(function: Any) -> Fit:
    penalty = _penalty(function)

    def fit(X: Any, y: Any, task: Task) -> Any:
        answer = function(X, y, **penalty(task.ridge))
        if answer is None:  # which would be taken for a run that was stopped
            raise WrongShape("it returned None; return or yield the coefficients")
        if not isinstance(answer, Iterator):
            return answer
        steps, last = 0, None
        while True:
            try:
                last = next(answer)
            except StopIteration as end:
                last = last if end.value is None else end.value
                break
            steps += 1
            task.watch(last, None)
        if last is None:
            raise WrongShape("it yielded no coefficients")
        return Answer(last, steps)

    return fit
