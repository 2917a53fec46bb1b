"""Measuring: one solve, the worker process that runs it, and the sweep over a profile."""
