"""The interfaces beyond `solve`: estimators, ridge paths, inference, streams and processes."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn import linear_model

from benchmarks.interfaces.races import Race, by_svd, calling, expecting, from_the_study, of_values
from normaleq import Accumulator, estimator, inference, ridge_path, solve
from normaleq.inputs import Array
from normaleq.study.plan import answers
from normaleq.study.plan.entrants import Entrant, entrant
from normaleq.study.plan.judges import Reference

_FOLDER = tempfile.TemporaryDirectory()


def _fitting(model: Any) -> Entrant:
    return calling(lambda X, y: model.fit(X, y).coef_)


def regression(known: Reference) -> Race:
    peers = from_the_study("sklearn", "ridge-cholesky", "intelex")
    return Race(known, _fitting(estimator.LinearRegression()), peers)


def _penalties(known: Reference, count: int) -> Array:
    return np.asarray(
        answers.mean_eigenvalue(answers.lengths_of(known.X)) * np.logspace(-4, 0, count)
    )


def _leave_one_out(count: int, known: Reference) -> Race:
    """Both must give the coefficients of the penalty that scikit-learn chooses."""
    theirs = linear_model.RidgeCV(ridges := _penalties(known, count))
    judge = expecting(known, by_svd(known.X, known.y, ridge=theirs.fit(known.X, known.y).alpha_))
    return Race(judge, _fitting(estimator.RidgeCV(ridges)), {"RidgeCV": _fitting(theirs)})


def folds(known: Reference) -> Race:
    """Each side has its own folds, so each is judged on the least penalty alone."""
    ridges = _penalties(known, 25)
    theirs = linear_model.RidgeCV(ridges, cv=5)

    def by_scikit_learn(X: Array, y: Array) -> Any:
        theirs.fit(X, y)
        return linear_model.Ridge(ridges[0]).fit(X, y).coef_

    ours = calling(lambda X, y: ridge_path(X, y, ridges, folds=5).coef[0])
    judge = expecting(known, by_svd(known.X, known.y, ridge=ridges[0]))
    return Race(judge, ours, {"RidgeCV": calling(by_scikit_learn)})


def standard_errors(known: Reference) -> Race:
    import statsmodels.api as sm

    def theirs(X: Array, y: Array) -> Any:
        return sm.OLS(y, sm.add_constant(X)).fit().bse

    judge = of_values(known, theirs(known.X, known.y)[1:])
    ours = calling(lambda X, y: inference(X, y).stderr)
    return Race(judge, ours, {"statsmodels": calling(theirs)})


def chunks(known: Reference) -> Race:
    parts = list(zip(np.array_split(known.X, 10), np.array_split(known.y, 10), strict=True))

    def accumulated(*_: Any) -> Any:
        rows = Accumulator()
        for part in parts:
            rows.update(*part)
        return rows.solve()

    def incremental(*_: Any) -> Any:
        from sklearnex.linear_model import IncrementalLinearRegression

        model = IncrementalLinearRegression()
        for part in parts:
            model.partial_fit(*part)
        return model.coef_

    peers = {"intelex, incremental": calling(incremental)} if from_the_study("intelex") else {}
    return Race(known, calling(accumulated), peers or from_the_study("ridge-cholesky"))


def dask(known: Reference) -> Race:
    import dask.array as da

    X, y = (da.from_array(A, (-(-len(A) // 4), -1)[: A.ndim]) for A in (known.X, known.y))
    theirs = calling(lambda *_: da.linalg.lstsq(X - X.mean(axis=0), y)[0].compute())
    return Race(known, calling(lambda *_: solve(X, y)), {"Dask's lstsq": theirs})


def tensors(known: Reference) -> Race:
    import torch

    def theirs(X: Any, y: Any) -> Any:
        X = torch.from_numpy(X)
        return torch.linalg.lstsq(X - X.mean(0), torch.from_numpy(y)[:, None], driver="gels")[0]

    ours = calling(lambda X, y: solve(torch.from_numpy(X), torch.from_numpy(y)))
    return Race(known, ours, {"torch.linalg.lstsq": calling(theirs)})


def _printed(*arguments: Any) -> Any:
    done = subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return json.loads(done.stdout)


def command(known: Reference) -> Race:
    file = Path(_FOLDER.name, "table.csv")
    pl.DataFrame(known.X, orient="row").with_columns(y=known.y).write_csv(file)
    script = (
        "import sys, pandas as pd, statsmodels.api as sm; d = pd.read_csv(sys.argv[1]);"
        "fit = sm.OLS(d.pop('y'), sm.add_constant(d)).fit(); fit.summary();"
        "print(fit.params.tolist())"
    )
    ours = partial(_printed, "-m", "normaleq", "fit", file, "--target", "y", "--json")
    peers = {"pandas, statsmodels": calling(lambda *_: _printed("-c", script, file))}
    return Race(known, calling(lambda *_: list(ours()["coef"].values())), peers)


def new_process(known: Reference) -> Race:
    """It imports, loads X and y, and solves. The kernels were compiled before."""
    file = Path(_FOLDER.name, "arrays.npz")
    np.savez(file, X=known.X, y=known.y)

    def script(module: str, coef: str) -> Entrant:
        code = f"import sys, numpy, {module}; X, y = numpy.load(sys.argv[1]).values();"
        return calling(lambda *_: _printed("-c", f"{code} print({coef}.tolist())", file))

    theirs = script("sklearn.linear_model as m", "m.Ridge(0).fit(X, y).coef_")
    return Race(known, script("normaleq", "normaleq.solve(X, y).coef"), {"Ridge": theirs})


FEATURES: dict[str, Callable[[Reference], Race]] = {
    "LinearRegression": regression,
    "RidgeCV, 3 penalties": partial(_leave_one_out, 3),
    "RidgeCV, 25 penalties": partial(_leave_one_out, 25),
    "ridge_path, 5 folds": folds,
    "inference": standard_errors,
    "Accumulator": chunks,
    "Dask": dask,
    "normaleq fit": command,
    "new process": new_process,
}
if entrant("torch-lstsq").installed():
    FEATURES["tensors"] = tensors
