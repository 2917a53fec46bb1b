"""Many penalties from one factorisation.

With X = U·Σ·Vᵀ, a penalty λ multiplies each direction of the fit by σ²/(σ² + λ). `primal` computes
the directions from the columns and `dual` from the rows, and `search` selects between them.
`leave_one_out` and `primal_leave_one_out` score the penalties, with `high_leverage`, `equations`
and `tableau` for rows whose leverage is near 1. `path` and `estimators` are the public interfaces,
and `model_selection` connects the latter to scikit-learn's splitters and scorers.
"""
