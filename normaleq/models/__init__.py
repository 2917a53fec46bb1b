"""What is built on the solvers: inference, the estimator, the Accumulator and Dask."""
