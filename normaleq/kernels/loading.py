"""Load the compiled kernels ahead of time, for a caller who is about to time a solve."""

from normaleq.kernels import compensated, compiled, copying, gram, moments, scatter


def load(given: str = "float64") -> None:
    """Those for X of this type. Each takes a moment from disk, or seconds to compile at first."""
    for real in "float64", "float32":
        gram.kernel(given, real)
        copying.fill_kernel(given, real)
    for by_rows in True, False:
        compiled.dense_kernel(by_rows, given, "float64")
    compiled.dense_kernel(True, "float32", "float32")
    for index in "int32", "int64":
        compiled.sparse_kernel(index)
    gram.shared_kernel()
    compensated.kernel(given)
    scatter.kernel(given)
    moments.kernel(given)
