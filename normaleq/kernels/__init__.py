"""BLAS calls, passes over rows, threads, and the tuning constants."""

from normaleq.kernels import sources as sources  # first, to record DIGEST_AT_IMPORT
