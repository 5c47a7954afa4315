"""Judges a result against a reference (`validate`), against truth (`evaluate`) and by eye (`display`).

`drawing/` imports from `evaluation/`, and all three folders import from the modules beside this one. No import goes
the other way.
"""

from tracker.quality.drawing._display import display
from tracker.quality.drawing._layout import layout_figure as layout_figure
from tracker.quality.drawing._save import plot_folder as plot_folder, save, write_outputs as write_outputs
from tracker.quality.evaluation._evaluate import (
    EvaluationOptions as EvaluationOptions,
    evaluate as evaluate,
    evaluate_all as evaluate_all,
)
from tracker.quality.evaluation._evaluation import text_table as text_table
from tracker.quality.evaluation._samples import Choice as Choice
from tracker.quality.validation._validate import validate

__all__ = ["display", "save", "validate"]
