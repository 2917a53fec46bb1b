"""Accumulators pickled by 0.1.0 name their classes by this module, so it must stay to open them."""

from normaleq.models.accumulator import Accumulator
from normaleq.models.summary import Summary

__all__ = ["Accumulator", "Summary"]
