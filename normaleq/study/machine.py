"""The facts that make results comparable. No host name, user name or path is among them."""

import contextlib
import hashlib
import json
import platform
import re
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from threadpoolctl import threadpool_info

from normaleq import container, devices, extras
from normaleq.devices import Device
from normaleq.errors import UsageError
from normaleq.kernels import threads
from normaleq.study.cells import NUMPY

_PACKAGE = Path(__file__).parent.parent
_LIBRARIES = (
    "normaleq",
    "numpy",
    "scipy",
    "scikit-learn",
    "scikit-learn-intelex",
    "statsmodels",
    "numba",
)
# Every other source file is in the digest of the timed code, so a new or moved module is too.
_UNTIMED_SOURCES = ["cli/**", "report/**", "tables/**", "study/analysis/**"]
_UNTIMED_SOURCES += [f"study/{name}.py" for name in ("results", "rows", "sources")]


def _output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, encoding="utf-8").stdout.strip()
    except OSError:
        return ""


def _cpu() -> str:
    if platform.system() == "Darwin":
        return _output("sysctl", "-n", "machdep.cpu.brand_string")
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text("utf-8")) if info.exists() else None
    return named[1] if named else platform.processor() or platform.machine()


def _commit() -> str | None:
    if (_PACKAGE.parent / ".git").exists():
        return _output("git", "-C", str(_PACKAGE), "rev-parse", "HEAD")[:12] or None
    found = next(iter(metadata.distributions(name="normaleq")), None)
    origin = json.loads((found and found.read_text("direct_url.json")) or "{}")
    return origin.get("vcs_info", {}).get("commit_id", "")[:12] or None


def list_timed_sources() -> list[str]:
    """Return the paths, relative to the package, of the files that can change a timing."""
    paths = [path for suffix in ("py", "csv") for path in _PACKAGE.rglob(f"*.{suffix}")]
    relative_paths = [path.relative_to(_PACKAGE) for path in paths]
    return sorted(
        path.as_posix()
        for path in relative_paths
        if not any(map(path.full_match, _UNTIMED_SOURCES))
        and not any(part.startswith(".") for part in path.parts)
    )


def _compute_code_digest() -> str:
    digest = hashlib.sha256()
    for name in list_timed_sources():
        digest.update(name.encode() + (_PACKAGE / name).read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:12]


def _unseen_blas() -> str:
    """threadpoolctl cannot see Accelerate, on macOS. NumPy knows what it was built with."""
    return str(np.show_config("dicts")["Build Dependencies"]["blas"]["name"])


def check_device(name: str) -> None:
    """The device "cpu" is NumPy, and "torch" is PyTorch on the processor."""
    if not re.fullmatch(r"cpu|torch|cuda(:\d+)?", name):
        raise UsageError(f"Unknown device {name!r}. Choose cpu, cuda, cuda:N or torch.")
    if name != NUMPY:
        extras.require("torch", "torch", f"The device {name}")


def device_named(name: str) -> Device:
    import torch

    if name != "torch" and torch.cuda.device_count() <= (torch.device(name).index or 0):
        raise UsageError(f"PyTorch sees no {name}. Use a machine and a build of it that have a GPU")
    return devices.of(torch.zeros(1, device="cpu" if name == "torch" else name))


def _of_device(device: Device) -> dict[str, Any]:
    import torch

    if device.is_host:
        return {"device": "PyTorch on the processor"}
    found = torch.cuda.get_device_properties(device.place)
    return {"device": found.name, "device_gb": round(found.total_memory / 1e9)}


def describe(device: str = NUMPY) -> dict[str, Any]:
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    builds = {f"{p['internal_api']} {p['version']} {p.get('architecture', '')}" for p in pools}
    versions = {"python": platform.python_version()}
    for name in (*_LIBRARIES, *["torch"] * (device != NUMPY)):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return {
        "cpu": _cpu(),
        "cores": container.cores(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        "system": f"{platform.system()} {platform.machine()}",
        "blas": ", ".join(sorted(map(str.strip, builds))) or _unseen_blas(),
        "threads": threads.available(),
        "versions": versions,
        "code": _compute_code_digest(),
        "commit": _commit(),
    } | ({} if device == NUMPY else _of_device(device_named(device)))
