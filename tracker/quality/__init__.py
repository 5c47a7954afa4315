"""How good a result is: against a reference, against truth, and by eye."""

from tracker.quality._validate import Comparison, validate

__all__ = ["Comparison", "validate"]
