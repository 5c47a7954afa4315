"""Declares the form in which each measurement of a window is handed on."""

from collections.abc import Iterable
from dataclasses import dataclass

from tracker.quality.evaluation._curves import Plot, PlotValues, Variable
from tracker.quality.evaluation._statistics import GroupValues

Figures = tuple[list[GroupValues], list[PlotValues]]
"""A measurement gives values for groups of figures, and values for plots."""


@dataclass(frozen=True)
class Alternatives:
    """The same figures are measured over ever wider samples. Those of the first with enough entries are kept."""

    name: str
    measured: Iterable[tuple[int, Figures]]
    """Each sample gives its number of entries and its figures. The later ones are seldom asked for."""


SYMBOLS = {
    "pt": "$p_\\mathrm{T}$",
    "theta": "$\\theta$",
    "dca_xy": "dca$_{xy}$",
    "z0": "$z_0$",
    "phi": "$\\varphi$",
    "tan_lambda": "tan $\\lambda$",
    "q_over_pt": "$q/p_\\mathrm{T}$",
}

PULL_WIDTHS = "Pull widths"
"""The plots of this section are drawn with a line at 1."""


def share_plot(section: str, quantity: str, label: str, variable: Variable, caption: str) -> Plot:
    """Declare the plot of a share, in percent, against a variable."""
    return Plot(section, "share", quantity, label, variable, caption, percent=True)
