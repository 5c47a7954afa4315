"""How good a result is: against a reference, against truth, and by eye."""

from tracker.quality.drawing._display import display
from tracker.quality.drawing._save import plot_folder as plot_folder, save, write_outputs as write_outputs
from tracker.quality.evaluation._evaluate import Options as Options, evaluate, evaluate_all as evaluate_all
from tracker.quality.evaluation._evaluation import Evaluation, text_table as text_table
from tracker.quality.evaluation._samples import Choice as Choice
from tracker.quality.validation._validate import Comparison, validate

__all__ = ["Comparison", "Evaluation", "display", "evaluate", "save", "validate"]
