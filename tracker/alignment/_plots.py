"""The pictures of an alignment: its residuals before and after, and its shifts."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection, PolyCollection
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
_BINS, _RANGE = 45, 3.5  # A histogram reaches to so many of its widths.
_INNER = 0.25  # The layers within this share of the largest radius are shown again, enlarged.
_BAR = 0.9  # A colour bar takes so many inches, with its labels.


def _grid(count: int, columns: int, height: float, spare: float = 0) -> tuple[Figure, list[Any]]:
    """Return a figure with so many axes, each in a cell that is `height` inches high. Fixed margins are quick.

    `spare` inches stay free on the right.
    """
    rows, width = max(-(-count // columns), 1), (1 - spare / _WIDTH) / columns
    figure = Figure((_WIDTH, rows * height))
    left, bottom, top = 0.62 / _WIDTH, 0.48 / (rows * height), 0.3 / (rows * height)
    size = width - 1.3 * left, 1 / rows - bottom - top
    corners = ((place % columns * width + left, 1 - (place // columns + 1) / rows + bottom) for place in range(count))
    return figure, [figure.add_axes((*corner, *size)) for corner in corners]


def residual_figure(spreads: Spreads) -> Figure:
    """The widths may differ by a factor of 100, so each histogram has its own range."""
    widths = spreads.widths()
    shown = np.argwhere(np.isfinite(widths).all(axis=0)).tolist()
    figure, panels = _grid(2 * len(shown), 4, 1.6)
    for ((layer, axis), (stage, name, colour)), axes in zip(product(shown, _STAGES), panels, strict=True):
        edges = np.linspace(-_RANGE, _RANGE, _BINS + 1) * widths[stage, layer, axis]
        shares = np.diff(np.interp(edges, EDGES, spreads.below(stage, layer, axis)))
        axes.stairs(shares, _UM * edges, color=colour, linewidth=1.2)
        if stage == BEFORE:
            reach = _UM * _RANGE * widths[AFTER, layer, axis]
            axes.axvspan(-reach, reach, color=_STAGES[AFTER][2], alpha=0.15, linewidth=0)
        axes.set(yticks=[], xlabel=f"residual in {'uv'[axis]} (µm)", xlim=_UM * edges[[0, -1]])
        axes.set_title(
            f"layer {layer}, {name}: {_UM * widths[stage, layer, axis]:,.0f} µm", loc="left", y=1, fontsize=9
        )
        axes.xaxis.set_major_locator(MaxNLocator(4, symmetric=True))
        axes.spines[["left", "top", "right"]].set_visible(False)
    return figure


def arrow_figure(table: AlignmentTable) -> Figure:
    r = np.hypot(*table.centre.T[:2])
    is_inner = ~np.isin(table.layer, table.layer[r >= _INNER * r.max()])
    views = {"all layers": table} | ({"inner layers": table.take(np.flatnonzero(is_inner))} if is_inner.any() else {})
    figure, panels = _grid(2 * len(views), 2, 5.1)
    for (name, own), end_on, side in zip(views.items(), panels[::2], panels[1::2], strict=True):
        _draw_arrows(end_on, own.centre[:, :2], own.shift[:, :2], f"{name}: each module")
        reach = 1.35 * np.abs(own.centre[:, :2]).max(initial=1) * np.array([-1, 1])
        end_on.set(xlabel="x (cm)", ylabel="y (cm)", xlim=reach, ylim=reach, aspect="equal")
        centre, half, shift = _rings(own)
        side.add_collection(LineCollection(list(np.stack([centre - half, centre + half], axis=1)), colors="0.7"))
        _draw_arrows(side, centre, shift, f"{name}: means around the beam")
        side.set(xlabel="z (cm)", ylabel="r (cm)")
    return figure


def _draw_arrows(axes: Any, points: Floats, shifts: Floats, title: str) -> None:
    usual = max(float(np.quantile(np.linalg.norm(shifts, axis=1), 0.9)), 1 / _UM)
    key = float(f"{usual:.0e}")
    style = {"angles": "uv", "scale": 14 * usual, "scale_units": "width", "width": 0.003, "color": "#0072B2"}
    arrows = axes.quiver(*points.T, *shifts.T, zorder=3, **style)
    axes.quiverkey(arrows, 0.89, 1.03, key, f"{_UM * key:,.0f} µm", labelpos="W")
    axes.plot(*points.T, ".", color="0.3", markersize=2)
    axes.set_title(title, loc="left", y=1, fontsize=9)
    axes.margins(0.13)


def _rings(table: AlignmentTable) -> tuple[Floats, Floats, Floats]:
    """Return z and r of the centre, the half length and the mean shift of each ring of modules around the beam.

    The modules of a ring fall on one point of the r-z view, where their own arrows would hide each other.
    """
    r = np.hypot(*table.centre.T[:2])
    outwards = table.centre * [1, 1, 0] / r.clip(1e-6)[:, None]
    v, shift = (np.stack([own[:, 2], np.vecdot(own, outwards)], axis=1) for own in (table.axes[:, 1], table.shift))
    centre, half = np.stack([table.centre[:, 2], r], axis=1), np.nan_to_num(table.half_size[:, 1])
    values, rings = np.stack([centre, half[:, None] * v, shift], axis=1), []
    for layer in np.unique(table.layer):
        rows = np.flatnonzero(table.layer == layer)
        along = centre[rows, np.abs(v[rows]).mean(axis=0).argmax()]
        starts = 1 + np.flatnonzero(np.diff(np.sort(along)) > np.median(half[rows]) / 2)
        rings += [values[ring].mean(axis=0) for ring in np.split(rows[np.argsort(along)], starts)]
    centre, half, shift = np.stack(rings, axis=1)
    return centre, half, shift


def map_figure(table: AlignmentTable, layers: Sequence[Layer]) -> Figure:
    """A cylinder is unrolled, and a disc is seen along the beam."""
    numbers = [number for number in np.unique(table.layer).tolist() if number < len(layers)]
    figure, panels = _grid(3 * len(numbers), 3, 2.0, _BAR)
    for row, number in enumerate(numbers):
        own, is_disc = table.take(np.flatnonzero(table.layer == number)), layers[number].is_disc
        outlines = _outlines(own, is_disc)
        limit = max(_UM * float(np.quantile(np.abs(own.constants[:, :3]), 0.98)), 1)
        for column, axes in enumerate(panels[3 * row : 3 * row + 3]):
            patches = PolyCollection(list(outlines), cmap="RdBu_r", norm=Normalize(-limit, limit), linewidths=0)
            patches.set_array(_UM * own.constants[:, column])
            axes.add_collection(patches), axes.autoscale_view(tight=True), axes.set_facecolor("0.8")
            axes.set_title(f"layer {number}: d{'uvw'[column]}", loc="left", y=1, fontsize=9)
            axes.set(xlabel="x (cm)" if is_disc else "phi (rad)", ylabel="y (cm)" if is_disc else "z (cm)")
            if is_disc:
                axes.set_aspect("equal", "datalim")
        place = axes.get_position(original=True)
        bar = figure.add_axes((1 - _BAR / _WIDTH, place.y0, 0.12 / _WIDTH, place.height))
        is_cut = _UM * np.abs(own.constants[:, :3]).max() > limit
        figure.colorbar(patches, bar, label="shift (µm)", extend="both" if is_cut else "neither")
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
