"""How a user's solver is imported, and which changes give it a new version."""

import importlib
import shutil
import sys
from pathlib import Path

import pytest

from normaleq import study
from normaleq.study import machine
from normaleq.study.plan import outside
from tests.study.helpers import simulate_quiet_machine

LSTSQ = "import numpy as np\ndef run(X, y): return np.linalg.lstsq(X, y)[0]\n"
SMALL = {"features": [10], "rows_per_feature": [5], "out": "out"}


def write_files(files):
    for name, source in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(source, "utf-8")


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Load a solver as a new worker would, and then undo its imports."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load_solver(reference):
        modules, path = dict(sys.modules), list(sys.path)
        sys.path += [str(tmp_path / "site-packages"), str(tmp_path)]
        importlib.invalidate_caches()
        try:
            return outside.load_solver(reference)
        finally:
            sys.path[:] = path
            for name in sys.modules.keys() - modules.keys():
                if str(tmp_path) in str(getattr(sys.modules[name], "__spec__", "")):
                    del sys.modules[name]
            sys.modules.update(modules)

    return load_solver


@pytest.mark.parametrize("reference", ["mine.py:fit", "mine:fit"])
@pytest.mark.parametrize(
    ("header", "body", "dependency"),
    [
        ("import first", "pass", "first.py"),
        ("from first import run", "pass", "second.py"),
        ("", "import first", "second.py"),
        ("", "import package.outer", "package/__init__.py"),
        ("", "from package import outer", "package/inner.py"),
        ("from package import *", "pass", "package/inner.py"),
        ("", "from namespace.nested import module", "namespace/nested/module.py"),
        ("import importlib", "importlib.import_module(y)", "second.py"),
        ("import importlib", "importlib.import_module(f'package.{y}')", "package/inner.py"),
        ("import sys; sys.path.append('library')", "import distant", "library/distant.py"),
        ("import sys", "sys.path.append('library'); import distant", "library/distant.py"),
        ("", "import broken", "broken.py"),
        ("", "import missing", "missing.py"),
    ],
)
def test_the_version_follows_the_imported_files(reference, header, body, dependency, load):
    files = {"mine.py": f"{header}\ndef fit(X, y):\n    {body}\n", "broken.py": "def ("}
    files |= {"first.py": "def run():\n    import second", "second.py": "import first"}
    files |= {"package/__init__.py": "", "package/outer.py": "from . import inner"}
    files |= dict.fromkeys(["package/inner.py", "namespace/nested/module.py"], "")
    write_files(files | {"library/distant.py": "", "unrelated/module.py": ""})
    version = load(reference)[1]
    write_files({"unrelated/module.py": "RATE = 2"})
    assert load(reference)[1] == version
    write_files({dependency: "RATE = 2"})
    assert load(reference)[1] != version


def test_the_version_ignores_neighbours_and_the_directory_but_not_the_function(load):
    source = "import helper\ndef fit(X, y): pass\ndef other(X, y): pass"
    write_files({"a/mine.py": source, "a/helper.py": ""})
    shutil.copytree("a", "b")
    write_files({"b/classmate.py": "RATE = 2"})
    assert load("a/mine.py:fit")[1] == load("b/mine.py:fit")[1] != load("b/mine.py:other")[1]


def test_the_version_of_a_notebook_function_follows_its_lazy_import(load):
    namespace = {"__name__": "__main__"}
    exec("def run():\n    import helper\ndef fit(X, y):\n    run()", namespace)
    reference, versions = outside.describe(namespace["fit"])[1], []
    for source in "RATE = 1", "RATE = 1", "RATE = 2":
        write_files({"helper.py": source})
        versions.append(load(reference)[1])
    assert versions[0] == versions[1] != versions[2]


def test_the_version_follows_an_installed_package(load):
    write_files(
        {"mine.py": "def fit(X, y):\n    import fast", "site-packages/fast/__init__.py": ""}
    )
    versions = []
    for release, file_hash in ("1.0", "a"), ("1.0", "a"), ("1.1", "a"), ("1.1", "b"):
        metadata = {"METADATA": f"Name: fast-solver\nVersion: {release}\n"}
        metadata["RECORD"] = f"fast/core.py,sha256={file_hash},1\n"
        write_files({f"site-packages/f.dist-info/{name}": text for name, text in metadata.items()})
        versions.append(load("mine.py:fit")[1])
    assert versions[0] == versions[1] and len(set(versions)) == 3


@pytest.mark.parametrize("name", ["helper", "statistics"])
def test_a_neighbour_comes_before_other_modules_of_its_name(name, load):
    files = {"entry/mine.py": f"from {name} import RATE\ndef fit(X, y): return RATE"}
    write_files(files | {f"entry/{name}.py": "RATE = 2", "helper.py": "RATE = 3"})
    assert load("entry/mine.py:fit")[0](None, None) == 2


def test_same_named_helpers_stay_apart_and_a_repaired_one_is_measured_again(tmp_path, monkeypatch):
    def run_study():
        table = study.run("tiny", solvers=["a=a/mine.py:fit", "b=b/mine.py:fit", "qr"], **SMALL)
        return table, table.groupby("solver")["status"].agg(set).to_dict()

    monkeypatch.chdir(tmp_path)
    simulate_quiet_machine(monkeypatch)
    source = "def fit(X, y):\n    import helper\n    return helper.run(X, y)"
    write_files({"a/mine.py": source, "b/mine.py": source, "a/helper.py": LSTSQ})
    write_files({"b/helper.py": "def run(X, y): raise ValueError"})
    before, statuses = run_study()
    assert statuses == {"a": {"ok"}, "b": {"failed"}, "qr": {"ok"}}
    write_files({"b/helper.py": LSTSQ})
    after, statuses = run_study()
    assert statuses == {"a": {"ok"}, "b": {"ok"}, "qr": {"ok"}}
    assert set(after.query("solver == 'a'")["run"]) == set(before["run"])


@pytest.mark.parametrize(
    ("name", "is_timed"),
    [
        *((f"{module}.py", True) for module in ("labels", "row_order", "memory", "solution")),
        ("models/summary.py", True),
        ("study/timing/conditions.py", True),
        ("study/plan/real.csv", True),
        ("new_package/nested/module.py", True),
        ("report/plots/scaling.py", False),
        ("study/analysis/law.py", False),
        ("kernels/.ipynb_checkpoints/gram.py", False),
    ],
)
def test_the_digest_of_the_timed_code(name, is_timed, tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_PACKAGE", tmp_path)
    write_files({tmp_path / name: "before"})
    digest = machine._compute_code_digest()
    write_files({tmp_path / name: "after"})
    assert (machine._compute_code_digest() != digest) == is_timed
