"""An exception, as a row's status, failure code and reason."""

import contextlib
import getpass
import re
import socket
import traceback
from pathlib import Path

from normaleq.errors import Diverged, SolveError
from normaleq.study.cells import Row
from normaleq.study.plan.judges import WrongShape
from normaleq.text import printable

_PACKAGE = Path(__file__).parents[2]


def shareable(error: BaseException) -> str:
    """An error as one line, without the paths, host name or user name that it may quote."""
    ours = type(error).__module__.startswith("normaleq")
    text = " ".join(str(error).split())
    text = re.sub(r"(?<![\w)])(?:[A-Za-z]:)?(?:[\\/][^\s\\/'\"]+)+[\\/]", "", text)
    with contextlib.suppress(KeyError, OSError):
        for private in socket.gethostname(), getpass.getuser():
            text = re.sub(rf"\b{re.escape(private)}\b", "…", text) if private else text
    return printable(text if ours else f"{type(error).__name__}: {text}".removesuffix(": "))[:300]


def _place(error: BaseException) -> str:
    """The last line that ran in the file where the user's code began."""
    frames = traceback.extract_tb(error.__traceback__)
    entered = next((one for one in frames if _PACKAGE not in Path(one.filename).parents), None)
    own = [one for one in frames if entered and one.filename == entered.filename]
    return printable(f" (line {own[-1].lineno} of {Path(own[-1].filename).name})") if own else ""


def describe(error: BaseException, iterative: bool = False, outside: bool = False) -> Row:
    codes = {
        MemoryError: "memory",
        Diverged: "diverged",
        WrongShape: "wrong_shape",
        SolveError: "not_converged" if iterative else "refused",
    }
    failure = next((code for kind, code in codes.items() if isinstance(error, kind)), "raised")
    reason = shareable(error) + (_place(error) if outside and failure == "raised" else "")
    status = "out_of_memory" if failure == "memory" else "failed"
    return {"status": status, "failure": failure, "reason": reason}
