"""The input as a problem that never changes.

A pass over the rows returns a matrix, together with an `Operator` that holds the column facts
which that pass measured. Nothing is left behind, so a route that fails cannot affect the next.
"""

from normaleq.problem.columns import Columns
from normaleq.problem.operator import Operator
from normaleq.problem.problem import Problem, prepare

__all__ = ["Columns", "Operator", "Problem", "prepare"]
