"""The gate's asv suite. It calls only `normaleq.solve`, so it runs on any commit.

The gate leaves each problem and its answer in a folder, as "method, problem.pickle". Run as a
script, this solves each problem once, which fills the copy's cache of compiled kernels.
"""

import os
import pickle
import sys
import traceback
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(os.environ["NORMALEQ_PROBLEMS"])
CELLS = sorted(file.stem for file in FOLDER.glob("*.pickle"))
ALLOWED = 1e-9  # the relative error, which every method's defaults meet on these problems


def import_solve() -> Any:
    sys.path.insert(0, os.environ["NORMALEQ_COPY"])  # asv drops PYTHONPATH
    import normaleq

    return normaleq.solve


def load_problem(cell: str) -> Any:
    """Return X, y, the exact coefficients and the scale of each column."""
    return pickle.loads((FOLDER / f"{cell}.pickle").read_bytes())


class Solve:
    params, param_names = [CELLS], ["cell"]
    number, rounds, warmup_time, timeout = 1, 1, 0, 60
    repeat = 5, 40, 0.4  # the least and the most samples, and the seconds for them
    run: Any = None

    def setup(self, cell: str) -> None:
        """asv calls this before every sample. The first call warms up, and checks the answer."""
        if Solve.run:
            return
        X, y, coef, scale = load_problem(cell)
        Solve.run = partial(import_solve(), X, y, cell.split(",")[0])
        try:
            fit = Solve.run()
            wrong = np.linalg.norm((fit.coef - coef) * scale) / np.linalg.norm(coef * scale)
            shift = abs(np.mean(fit.predict(X) - y)) / np.std(y)  # it shows a wrong intercept
            if not (wrong <= ALLOWED and shift <= ALLOWED):
                raise ValueError(f"wrong answer, with an error of {max(wrong, shift):.0e}")
        except Exception as error:  # asv keeps no reasons
            last = traceback.extract_tb(error.__traceback__)[-1]
            place = f" (line {last.lineno} of {Path(last.filename).name})"
            reason = str(error) if last.filename == __file__ else f"{error!r}{place}"
            (FOLDER / f"{cell}.reason").write_text(reason, "utf-8")
            raise

    def time_solve(self, cell: str) -> None:
        Solve.run()


if __name__ == "__main__":
    solve = import_solve()
    for cell in CELLS:
        with suppress(Exception):  # the timed run reports it
            solve(*load_problem(cell)[:2], cell.split(",")[0])
