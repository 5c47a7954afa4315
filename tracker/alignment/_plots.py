"""The pictures of an alignment: its residuals before and after, and its shifts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tracker.alignment._spreads import AFTER, BEFORE, EDGES, Spreads
from tracker.alignment_table import AlignmentTable
from tracker.arrays import Floats
from tracker.config import Layer

_UM = 1e4
_STAGES = ((BEFORE, "before", "#D55E00"), (AFTER, "after", "#0072B2"))
_WIDTH = 10.5  # inches
_BINS, _RANGE = 81, 2.5  # A histogram reaches to so many of the larger width.


def _grid(count: int, columns: int, height: float) -> tuple[Figure, list[Any]]:
    """Return a figure with so many axes, each in a cell that is `height` inches high. Fixed margins are quick."""
    rows = max(-(-count // columns), 1)
    figure = Figure((_WIDTH, rows * height))
    left, bottom, top = 0.62 / _WIDTH, 0.48 / (rows * height), 0.3 / (rows * height)
    size = 1 / columns - 1.3 * left, 1 / rows - bottom - top
    corners = ((place % columns / columns + left, 1 - (place // columns + 1) / rows + bottom) for place in range(count))
    return figure, [figure.add_axes((*corner, *size)) for corner in corners]


def residual_figure(spreads: Spreads) -> Figure:
    widths = spreads.widths()
    shown = np.argwhere(np.isfinite(widths).all(axis=0)).tolist()
    figure, panels = _grid(len(shown), 4, 1.9)
    for (layer, axis), axes in zip(shown, panels, strict=True):
        edges = np.linspace(-_RANGE, _RANGE, _BINS + 1) * widths[:, layer, axis].max()
        for stage, name, colour in _STAGES:
            shares = np.diff(np.interp(edges, EDGES, spreads.below(stage, layer, axis)))
            label = f"{name}: {_UM * widths[stage, layer, axis]:,.0f}"
            axes.stairs(shares, _UM * edges, color=colour, label=label, linewidth=1.2)
        axes.set(yticks=[], xlabel=f"residual in {'uv'[axis]} (µm)", xlim=_UM * edges[[0, -1]])
        axes.set_title(f"layer {layer}", loc="left", y=1, fontsize=9)
        axes.xaxis.set_major_locator(MaxNLocator(4, symmetric=True))
        axes.spines[["left", "top", "right"]].set_visible(False)
        axes.legend(loc="upper left", bbox_to_anchor=(0.55, 1.15), frameon=False, fontsize=8, handlelength=0.8)
    return figure


def arrow_figure(table: AlignmentTable) -> Figure:
    figure, (end_on, side) = _grid(2, 2, 5.1)
    (x, y, z), (dx, dy, dz) = table.centre.T, table.shift.T
    r = np.hypot(x, y)
    usual = max(float(np.quantile(np.linalg.norm(table.shift, axis=1), 0.9)), 1 / _UM)
    key = float(f"{usual:.0e}")
    # The upper half of the r-z view has the modules with y > 0.
    sign = np.where(y < 0, -1, 1)
    views = (end_on, "x", "y", x, y, dx, dy), (side, "z", "r", z, sign * r, dz, sign * (x * dx + y * dy) / r.clip(1e-6))
    for axes, across, up, *arrows in views:
        style = {"angles": "uv", "scale": 14 * usual, "scale_units": "width", "width": 0.003, "color": "#0072B2"}
        axes.quiverkey(axes.quiver(*arrows, **style), 0.85, 1.03, key, f"{_UM * key:,.0f} µm", labelpos="W")
        axes.plot(*arrows[:2], ".", color="0.3", markersize=2)
        axes.set(xlabel=f"{across} (cm)", ylabel=f"{up} (cm)")
        axes.margins(0.1)
    end_on.set_aspect("equal", "datalim")
    reach = 1.2 * np.nanmax(np.abs(z) + np.abs(table.axes[:, 1, 2]) * table.half_size[:, 1], initial=1)
    side.set_xlim(-reach, reach)
    return figure


def map_figure(table: AlignmentTable, layers: Sequence[Layer]) -> Figure:
    """A cylinder is unrolled, and a disc is seen along the beam."""
    numbers = [number for number in np.unique(table.layer).tolist() if number < len(layers)]
    figure, panels = _grid(3 * len(numbers), 3, 2.0)
    for row, number in enumerate(numbers):
        own, is_disc = table.take(np.flatnonzero(table.layer == number)), layers[number].is_disc
        outlines = _outlines(own, is_disc)
        limit = max(_UM * float(np.quantile(np.abs(own.constants[:, :3]), 0.98)), 1)
        for column, axes in enumerate(panels[3 * row : 3 * row + 3]):
            patches = PolyCollection(list(outlines), cmap="RdBu_r", norm=Normalize(-limit, limit), linewidths=0)
            patches.set_array(_UM * own.constants[:, column])
            axes.add_collection(patches), axes.autoscale_view(tight=True), axes.set_facecolor("0.8")
            axes.set_title(f"layer {number}: d{'uvw'[column]}, within ±{limit:,.0f} µm", loc="left", y=1, fontsize=9)
            axes.set(xlabel="x (cm)" if is_disc else "phi (rad)", ylabel="y (cm)" if is_disc else "z (cm)")
            if is_disc:
                axes.set_aspect("equal", "datalim")
    return figure


def _outlines(table: AlignmentTable, is_disc: bool) -> Floats:
    """Return the four corners of each module, as (x, y) on a disc and as (phi, z) on a cylinder."""
    signs = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    corners = table.centre[:, None] + (signs * np.nan_to_num(table.half_size[:, None, :2])) @ table.axes[:, :2]
    if is_disc:
        return np.asarray(corners[..., :2])
    centre = table.centre[:, :1] + 1j * table.centre[:, 1:2]
    phi = np.angle(centre) + np.angle((corners[..., 0] + 1j * corners[..., 1]) * centre.conj())
    return np.stack([phi, corners[..., 2]], axis=-1)
