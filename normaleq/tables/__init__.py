"""Convert a user's file to X, y and column names.

A cell is reinterpreted, or a line dropped, only if the whole file admits one reading. Otherwise
UsageError names the line, the cell and the option that resolves the ambiguity.
"""
