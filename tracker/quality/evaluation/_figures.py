"""Declares the form in which each measurement of a window is handed on."""

from tracker.quality.evaluation._curves import Plot, PlotValues, Variable
from tracker.quality.evaluation._statistics import GroupValues

Figures = tuple[list[GroupValues], list[PlotValues]]
"""A measurement gives values for groups of figures, and values for plots."""

PULL_WIDTHS = "Pull widths"
"""The plots of this section of the report are drawn with a line at 1."""


def share_plot(section: str, quantity: str, label: str, variable: Variable, caption: str) -> Plot:
    """Declare the plot of a share, in percent, against a variable."""
    return Plot(section, "share", quantity, label, variable, caption, percent=True)
