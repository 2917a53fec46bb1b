"""Whether one of normaleq's own methods did worse than its theory allows."""

from normaleq.kernels.tuning import ROUNDOFF
from normaleq.methods import METHODS
from normaleq.study.analysis.costs import condition_of
from normaleq.study.cells import COEFFICIENTS, Row

_MARGIN = 1000  # times u·κ or u·κ²: room for the constants in the bound, and for an estimated κ
_SURE_STEPS = 1000  # in theory; an iterative method that needs more may reach its limit on steps


def broken(row: Row) -> str | None:
    """The fault in a row, if there is one. Cholesky at κ = 1e8 is inaccurate, and not at fault."""
    method = METHODS.get(row["solver"])
    if method is None or row["status"] not in ("inaccurate", "failed", "crashed"):
        return None
    if row["failure"] == "no_problem":
        return None
    kappa, coefficients = condition_of(row), row["goal"] == COEFFICIENTS
    if row["failure"] in ("raised", "crashed", "not_finite"):
        at_fault = True
    elif method.steps:  # it meets its tolerance, or says that it has not
        easy = method.steps(kappa, row["target"]) < _SURE_STEPS and not row["collinear"]
        at_fault = coefficients and (row["status"] == "inaccurate" or easy)
    else:
        bound = _MARGIN * ROUNDOFF * kappa**method.loses
        regular = not row["collinear"] and row["rows"] > row["features"]
        refused = row["status"] == "failed"
        at_fault = (regular and bound < row["target"]) if refused else row["error"] > bound
    return f"{row['solver']} is wrong: {row['reason']}" if at_fault else None
