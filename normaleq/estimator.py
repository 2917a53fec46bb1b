"""normaleq's solvers as scikit-learn estimators."""

from normaleq.models.estimators import LinearRegression
from normaleq.models.ridge.estimators import Ridge, RidgeCV

__all__ = ["LinearRegression", "Ridge", "RidgeCV"]
