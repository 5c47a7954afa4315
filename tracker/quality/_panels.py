"""What a plot shows, as unbinned values, so that several results can share one binning."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tracker.quality._tables import Floats, Mask


@dataclass(frozen=True)
class Variable:
    label: str
    scale: Literal["linear", "log", "integer"] = "linear"
    limits: tuple[float, float] | None = None
    """Taken from the values where not given."""


PT = Variable("$p_\\mathrm{T}$ (GeV)", "log")
ETA = Variable("$\\eta$")
PHI = Variable("$\\varphi$ (rad)", limits=(-np.pi, np.pi))
KINEMATICS = {"pt": PT, "eta": ETA, "phi": PHI}


@dataclass(frozen=True)
class Panel:
    """In bins of `x`: the count, or the share, mean or width of `y`. A pull is a density, beside a unit Gaussian."""

    section: str
    statistic: Literal["count", "pull", "share", "mean", "width"]
    variable: Variable
    quantity: str
    caption: str
    x: Floats
    y: Floats | Mask | None = None

    @property
    def identity(self) -> tuple[str, str, Variable]:
        """Panels of different results are overlaid when this is the same."""
        return self.section, self.quantity, self.variable


def pull_panel(section: str, name: str, caption: str, pulls: Floats) -> Panel:
    return Panel(section, "pull", Variable(f"pull of {name}", limits=(-5, 5)), "density", caption, pulls)
