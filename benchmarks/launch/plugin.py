"""An asv plugin: fork each benchmark where the system can, and start it afresh on Windows.

The suite has thousands of cells, and forking saves each its imports. asv.conf.json cannot ask for
that itself, since asv stops at `forkserver` on a system without it.
"""

import os
from typing import Any

from asv import runner


def setup() -> None:
    get_spawner = runner.get_spawner

    def fastest(env: Any, benchmark_dir: str, launch_method: str | None) -> Any:
        if launch_method in (None, "auto") and hasattr(os, "fork"):
            launch_method = "forkserver"
        return get_spawner(env, benchmark_dir, launch_method)

    runner.get_spawner = fastest
