"""How good a result is: against a reference, against truth, and by eye."""

from tracker.quality._display import display
from tracker.quality._evaluate import evaluate
from tracker.quality._evaluation import Evaluation
from tracker.quality._save import save
from tracker.quality._validate import Comparison, validate

__all__ = ["Comparison", "Evaluation", "display", "evaluate", "save", "validate"]
