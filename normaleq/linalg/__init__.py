"""Factorise, decide the rank, find the minimum norm, refine, and estimate the spectrum."""
