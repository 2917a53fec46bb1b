"""A digest of the code that a user's solver can run, found without importing or calling it.

Imports are read from bytecode, so those inside functions count, and so do those of a function
that has no source file. A local module contributes its content and its own imports. An installed
package contributes its distribution's version and recorded file hashes.
"""

import dis
import hashlib
import io
import os
import sys
import sysconfig
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from pickle import PicklingError
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

_DYNAMIC_IMPORTERS = {"import_module", "__import__", "spec_from_file_location", "run_path"}
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_INSTALL_DIRECTORIES = {"site-packages", "dist-packages"}


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


def _list_imports(code: CodeType, package: str | None) -> Iterator[str]:
    """Yield the absolute name of each module that an import statement of `code` may load."""
    instructions = [item for item in dis.get_instructions(code) if item.opname != "EXTENDED_ARG"]
    for index, instruction in enumerate(instructions):
        if instruction.opname == "IMPORT_NAME":
            level, members = (operand.argval for operand in instructions[index - 2 : index])
            with suppress(ImportError):  # a relative import outside a package
                name = resolve_name("." * level + instruction.argval, package)
                yield name
                yield from (f"{name}.{member}" for member in members or ())


def _find_specs(name: str, extra_path: list[str]) -> Iterator[tuple[str, ModuleSpec]]:
    """Yield the name and spec of each package above the module `name`, and then its own."""
    prefix, *parts = name.split(".")
    try:
        spec = find_spec(prefix) or PathFinder.find_spec(prefix, extra_path)
    except ImportError, ValueError:
        return
    while spec:
        yield prefix, spec
        if not (parts and spec.submodule_search_locations):
            return
        prefix += f".{parts[0]}"
        spec = PathFinder.find_spec(parts.pop(0), list(spec.submodule_search_locations))


def _is_installed(path: Path) -> bool:
    return not _INSTALL_DIRECTORIES.isdisjoint(path.parts)


def _is_local(path: Path) -> bool:
    return not (_is_installed(path) or path.is_relative_to(_STANDARD_LIBRARY))


def _list_installed_records(packages: set[str]) -> Iterator[str]:
    """Yield the versions and file hashes of the distributions that provide top-level `packages`.

    The hashes distinguish two builds of one version, as after `pip install .`.
    """
    prefixes = tuple(name + separator for name in packages for separator in "/.")
    for distribution in metadata.distributions() if packages else ():
        lines = (distribution.read_text("RECORD") or "").splitlines()
        records = [line for line in lines if line.startswith(prefixes) and "=" in line]
        if records or packages & set((distribution.read_text("top_level.txt") or "").split()):
            yield from (f"{distribution.name} {distribution.version}", *records)


class Dependencies:
    """The transitive imports of everything that is added. normaleq has a digest of its own."""

    def __init__(self) -> None:
        self.module_names: set[str] = set()
        self._file_digests: dict[Path, str] = {}
        self._installed_packages: set[str] = set()
        self._extra_path: list[str] = []  # what a call may yet add to sys.path

    def add_file(self, path: Path, package: str | None = None) -> None:
        if (path := path.resolve()) in self._file_digests:
            return
        try:
            content = path.read_bytes()
        except OSError:  # such as "<stdin>"
            return
        self._file_digests[path] = f"{path.name} {hashlib.sha256(content).hexdigest()}"
        if path.suffix == ".py" and _is_local(path):
            # The solver's own import reports a syntax error.
            with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
                self._add_code(compile(content, path, "exec", dont_inherit=True), package)

    def add_module(self, name: str, with_submodules: bool = False) -> None:
        top_level = name.partition(".")[0]
        if top_level in ("", "normaleq", "__main__"):
            return
        if name in self.module_names and not with_submodules:
            return
        self.module_names.add(name)
        for prefix, spec in _find_specs(name, self._extra_path):
            directories = [Path(path) for path in spec.submodule_search_locations or ()]
            if spec.has_location and spec.origin:
                if _is_installed(path := Path(spec.origin)):
                    self._installed_packages.add(top_level)
                elif not _is_local(path):
                    return
                self.add_file(path, prefix if directories else prefix.rpartition(".")[0])
            if name == f"{prefix}.*" or (with_submodules and name == prefix):
                for directory in filter(_is_local, directories):
                    self._add_directory(directory, prefix)

    def add_loaded_modules(self, names: Iterable[str]) -> None:
        """Add those of `sys.modules` that are local, however they were found."""
        for name in sorted(names):
            spec = getattr(sys.modules[name], "__spec__", None)
            is_file = spec and spec.has_location and name.partition(".")[0] != "normaleq"
            if spec and is_file and _is_local(path := Path(spec.origin)):
                self.add_file(path, spec.parent)

    def add_object(self, root: Any) -> None:
        """Add the modules and the functions that the pickle of `root` refers to."""
        dependencies = self

        class Visitor(cloudpickle.Pickler):
            def reducer_override(self, value: Any) -> Any:
                if isinstance(value, ModuleType):
                    dependencies.add_module(value.__name__)
                elif isinstance(value, CodeType):  # of a function that is pickled by value
                    dependencies._add_code(value, None)
                elif isinstance(module_name := getattr(value, "__module__", None), str):
                    dependencies.add_module(module_name)
                return super().reducer_override(value)

        with suppress(PicklingError, TypeError):  # unpickling may have opened a file or a lock
            Visitor(io.BytesIO()).dump(root)

    def _add_directory(self, directory: Path, package: str | None) -> None:
        for path in sorted(directory.glob("[!.]*.py")):
            self.add_file(path, package)

    def _add_code(self, root: CodeType, package: str | None) -> None:
        codes, path = list(_walk_code(root)), Path(root.co_filename)
        names = {name for code in codes for name in code.co_names}
        strings = sorted({item for code in codes for item in code.co_consts if type(item) is str})
        if {"sys", "path"} <= names:
            candidates = (base / string for base in (path.parent, Path()) for string in strings)
            self._extra_path += [str(item.absolute()) for item in candidates if os.path.isdir(item)]
        for name in sorted({name for code in codes for name in _list_imports(code, package)}):
            self.add_module(name)
        if names & _DYNAMIC_IMPORTERS:  # the module may be any string constant, or a sibling
            for string in strings:
                if string.replace(".", "").isidentifier():
                    with suppress(ImportError):
                        self.add_module(resolve_name(string, package).rstrip("."), True)
            if path.is_file():
                self._add_directory(path.parent, package)

    def compute_digest(self) -> str:
        """Return a SHA-256 that does not depend on the directory that holds the files."""
        lines = {*self._file_digests.values(), *_list_installed_records(self._installed_packages)}
        return hashlib.sha256("\n".join(sorted(lines)).encode(errors="replace")).hexdigest()
