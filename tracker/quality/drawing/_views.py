"""Draws a frame from the front and from the side, both whole and close to the beam."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, LogNorm, to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle, Wedge

from tracker.arrays import Floats, Mask
from tracker.quality.drawing._drawn_frame import DrawnFrame

_LAYER, _USED, _UNUSED, _VERTEX = "#dfe3e8", "#111111", "#8d96a0", "#00b050"
# The colours leave out the yellow end of the map, which is hard to see on white.
_BY_PT = ListedColormap(colormaps["plasma_r"](np.linspace(0.12, 1, 256)))
_PLAIN, _BOTH, _OURS, _THEIRS, _THEIR_FOUND = "#0072B2", "#007a55", "#0057e7", "#D55E00", "#111111"
_CLOSE_UP_LAYERS = 3  # The close-up shows this many cylinders, as many as a usual vertex detector has.


@dataclass(frozen=True)
class _Lines:
    """Some tracks are drawn in one style. The later ones lie on top."""

    curves: Floats
    colours: Any
    label: str
    style: Any = "solid"
    width: float = 1.1


def draw_frame(drawn: DrawnFrame) -> Figure:
    layers = drawn.config.layers
    radius = 1.04 * max(layer.r[1] for layer in layers)
    z_low, z_high = min(layer.z[0] for layer in layers), max(layer.z[1] for layer in layers)
    beam, margin = drawn.config.beam, 0.03 * (z_high - z_low)
    z_range = min(z_low, beam.z - 2 * beam.sigma_z) - margin, max(z_high, beam.z + 2 * beam.sigma_z) + margin
    inner = sorted(layer.r[1] for layer in layers if not layer.is_disc)[:_CLOSE_UP_LAYERS]
    close = 1.15 * min(inner[-1] if inner else radius, radius / 4)
    reach = 1.2 * np.abs(drawn.vertices[2] - beam.z).max(initial=max(2.5 * beam.sigma_z, close))

    figure = Figure(figsize=(15, 10.5), dpi=130, layout="constrained")
    views = figure.subplots(2, 2, width_ratios=(1, 1.75))
    colours = _colours_by_pt(drawn.pt) if drawn.pt is not None and drawn.reference is None else None
    lines = _lines(drawn, colours)
    for (front, side), size, z_limits in zip(
        views, (radius, close), (z_range, (beam.z - reach, beam.z + reach)), strict=True
    ):
        _draw_layers(front, side, drawn)
        # End-caps would cover the barrel in the front view of the close-up.
        in_z_range = (drawn.hits[2] >= z_limits[0]) & (drawn.hits[2] <= z_limits[1]) | (size == radius)
        _draw_view(front, drawn, lines, side_view=False, shown=in_z_range)
        _draw_view(side, drawn, lines, side_view=True, shown=np.ones_like(in_z_range))
        front.set(xlim=(-size, size), ylim=(-size, size), xlabel="x (cm)", ylabel="y (cm)", aspect="equal")
        side.set(xlim=z_limits, ylim=(-size, size), xlabel="z (cm)", ylabel="r (cm), negative towards y < 0")
    if colours is not None:
        bar = figure.colorbar(colours, ax=views, label="$p_\\mathrm{T}$ (GeV)", shrink=0.5, pad=0.015, format="%g")
        softest, hardest = colours.get_clim()
        bar.set_ticks([tick for tick in (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100) if softest <= tick <= hardest])
        bar.minorticks_off()
    figure.suptitle(drawn.title, fontsize=14)
    figure.legend(
        handles=_legend(lines, drawn.hides_tracks), loc="outside lower center", ncols=len(lines) + 4, frameon=False
    )
    return figure


def _colours_by_pt(pt: Floats) -> ScalarMappable:
    hardest = max(2.0, float(np.quantile(pt, 0.98))) if len(pt) else 2.0
    return ScalarMappable(LogNorm(max(0.05, float(pt.min(initial=1))), hardest), _BY_PT)


def _lines(drawn: DrawnFrame, colours: ScalarMappable | None) -> list[_Lines]:
    """To keep a dense frame legible, lines thin and fade, and stiff or unpaired tracks lie on top."""
    count, other = drawn.curves.shape[1], drawn.reference
    crowding = np.sqrt(max(count, 80) / 80)
    width = 1.1 / crowding**0.6
    if other is not None:
        extra, found = other.is_extra, other.is_found
        return [
            _Lines(drawn.curves[:, ~extra], _BOTH, f"ours, in both ({np.sum(~extra):,})", width=1.4 * width),
            _Lines(other.curves[:, found], _THEIR_FOUND, "reference, in both", (0, (2, 4)), 0.7 * width),
            _Lines(drawn.curves[:, extra], _OURS, f"only ours ({extra.sum():,})"),
            _Lines(other.curves[:, ~found], _THEIRS, f"only in the reference ({np.sum(~found):,})", "dashed"),
        ]
    if colours is None or drawn.pt is None:
        return [_Lines(drawn.curves, to_rgba(_PLAIN, 1 / crowding), "straight track", width=width)]
    order, stiffness = np.argsort(drawn.pt), np.linspace(0, 1, count) ** crowding
    by_pt = colours.to_rgba(drawn.pt[order], alpha=1 / crowding + (1 - 1 / crowding) * 0.7 * stiffness)
    return [_Lines(drawn.curves[:, order], by_pt, "fitted track", width=width)]


def _draw_layers(front: Axes, side: Axes, drawn: DrawnFrame) -> None:
    for layer in drawn.config.layers:
        (r_low, r_high), (z_low, z_high) = layer.r, layer.z
        if not layer.is_disc:
            front.add_patch(Wedge((0, 0), r_high, 0, 360, width=r_high - r_low, color=_LAYER, linewidth=1.5, zorder=0))
        for bottom in (r_low, -r_high):
            side.add_patch(
                Rectangle((z_low, bottom), z_high - z_low, r_high - r_low, color=_LAYER, linewidth=1.5, zorder=0)
            )


def _draw_view(axes: Axes, drawn: DrawnFrame, lines: list[_Lines], side_view: bool, shown: Mask) -> None:
    def project(points: Floats, sign: Floats) -> tuple[Floats, Floats]:
        x, y, z = points
        return (z, np.copysign(np.hypot(x, y), sign)) if side_view else (x, y)

    for own in lines:
        points = list(np.stack(project(own.curves, own.curves[1, :, -1:]), axis=-1))
        axes.add_collection(
            LineCollection(points, colors=own.colours, linewidths=own.width, linestyles=[own.style], zorder=1)
        )
    # From the front, the strips of all discs would lie across the barrel, and look like tracks.
    strips = drawn.used & shown & drawn.half_strips.any(axis=0) & side_view
    ends = drawn.hits[:, strips, None] + drawn.half_strips[:, strips, None] * [-1, 1]
    segments = list(np.stack(project(ends, drawn.side[strips, None]), axis=-1))
    axes.add_collection(LineCollection(segments, colors=_USED, linewidths=0.6, alpha=0.5, zorder=2))
    for chosen, colour, crowd in [(~drawn.used, _UNUSED, shown), (drawn.used, _USED, shown & drawn.used)]:
        size = float(np.clip(3.5 * (500 / max(crowd.sum(), 1)) ** 0.3, 0.7, 3.5))
        hits = project(drawn.hits[:, chosen & shown], drawn.side[chosen & shown])
        axes.plot(*hits, "o", color=colour, markersize=size, markeredgewidth=0, zorder=2)
    vertices = project(drawn.vertices, drawn.vertices[1])
    axes.plot(*vertices, "D", color=_VERTEX, markersize=5.5, markeredgecolor=_USED, markeredgewidth=0.4, zorder=3)


def _legend(lines: list[_Lines], hides_tracks: bool) -> list[Line2D]:
    colours = (_BY_PT(0.5) if isinstance(own.colours, np.ndarray) else to_rgba(own.colours, 1) for own in lines)
    used, unused = ("hit on a drawn track", "other hit") if hides_tracks else ("hit on a track", "unused hit")
    return [
        *(Line2D([], [], color=c, linestyle=own.style, label=own.label) for c, own in zip(colours, lines, strict=True)),
        Line2D([], [], marker="o", linestyle="", color=_USED, markersize=4, label=used),
        Line2D([], [], marker="o", linestyle="", color=_UNUSED, markersize=4, label=unused),
        Line2D([], [], marker="D", linestyle="", color=_VERTEX, label="vertex"),
        Line2D([], [], color=_LAYER, linewidth=5, label="layer"),
    ]
