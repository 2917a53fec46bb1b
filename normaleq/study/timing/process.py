"""One worker process, with everything that it starts, as something to ask, freeze and kill."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
from typing import Any

import psutil

from normaleq import container
from normaleq.kernels.threads import available
from normaleq.study.cells import NUMPY, Row

_THREAD_VARIABLES = [f"{name}_NUM_THREADS" for name in ("OMP", "OPENBLAS", "MKL", "BLIS")]
_THREAD_VARIABLES += ["VECLIB_MAXIMUM_THREADS"]  # for Accelerate, on macOS
_HAS_GROUPS = hasattr(os, "killpg")
# Its input ends when the study does, however that ends. It then kills the worker's whole group.
_GUARD = "import os, sys; sys.stdin.read(); os.killpg(int(sys.argv[1]), 9)"


class Lost(Exception):
    """The worker gave no answer. `row` says why."""

    def __init__(self, status: str, failure: str, reason: str) -> None:
        self.row: Row = {"status": status, "failure": failure, "reason": reason}


class Worker:
    def __init__(self, threads: int | None, device: str = NUMPY) -> None:
        path = [entry or os.getcwd() for entry in (*sys.path, "")]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(path)}
        if threads or container.cores() < len(container.processors()):  # a BLAS ignores a quota
            count = container.within_quota(threads or available())
            environment |= dict.fromkeys(_THREAD_VARIABLES, str(count))
        apart: Any = {"stdin": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        apart |= {"encoding": "utf-8", "start_new_session": True}
        command = [sys.executable, "-P", "-m", "normaleq.study.timing.worker", str(os.getpid())]
        command.append(device)
        self.process: Any = subprocess.Popen(
            command, stdout=subprocess.PIPE, env=environment, **apart
        )
        guard = [sys.executable, "-I", "-S", "-c", _GUARD, str(self.process.pid)]
        self._guard: Any = _HAS_GROUPS and subprocess.Popen(
            guard, stdout=subprocess.DEVNULL, **apart
        )
        self._frozen = False
        self._replies: queue.Queue[str] = queue.Queue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        with self.process.stdout as stream:
            for line in stream:
                self._replies.put(line)
        self._replies.put("")

    @property
    def alive(self) -> bool:
        return self.process.returncode is None

    def _family(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            if self.alive:
                worker = psutil.Process(self.process.pid)
                return [*worker.children(recursive=True), worker]
        return []

    def freeze(self, frozen: bool = True) -> None:
        """Until the next request, so that threads or children left running disturb no one."""
        if frozen == self._frozen or not self.alive:
            return
        self._frozen = frozen
        if _HAS_GROUPS:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGSTOP if frozen else signal.SIGCONT)
        else:
            for process in self._family():
                with contextlib.suppress(psutil.Error):
                    process.suspend() if frozen else process.resume()

    def stop(self) -> None:
        for member in self._family():
            with contextlib.suppress(psutil.Error):
                member.kill()
        for process in filter(None, (self._guard, self.process)):
            with contextlib.suppress(OSError):
                process.stdin.close()
            if process is self.process:
                process.kill()
            process.wait()

    def ask(self, action: str, timeout: float, **arguments: Any) -> Row:
        self.freeze(False)
        with contextlib.suppress(OSError):  # it has died, and the missing reply says how
            print(json.dumps([action, arguments]), file=self.process.stdin, flush=True)
        try:
            line = self._replies.get(timeout=timeout)
        except queue.Empty:
            raise Lost("timeout", "hung", f"it was killed after {timeout:.3g} s") from None
        if not line:
            code = self.process.wait()
            if code == -9:
                reason = "the system killed it, as it does when memory runs out"
                raise Lost("out_of_memory", "memory", reason)
            cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
            raise Lost("crashed", "crashed", f"its process died: {cause}")
        reply = json.loads(line)
        if "value" not in reply:
            raise Lost(**reply)
        return dict(reply["value"])
