"""Draws a frame from the front and from the side, both whole and close to the beam."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle, Wedge

from tracker.arrays import Floats, Mask
from tracker.quality.drawing._drawn_frame import DrawnFrame

_LAYER, _USED, _UNUSED, _VERTEX = "#dfe3e8", "#111111", "#8d96a0", "#00b050"
# The colours leave out the yellow end of the map, which is hard to see on white.
_BY_PT = ListedColormap(colormaps["plasma_r"](np.linspace(0.12, 1, 256)))
_CLOSE_UP_LAYERS = 3  # The close-up shows this many cylinders, as many as a usual vertex detector has.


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
    hardest = max(2.0, float(np.quantile(drawn.pt, 0.98))) if len(drawn.pt) else 2.0
    softest = max(0.05, float(drawn.pt.min(initial=1)))
    colours = ScalarMappable(LogNorm(softest, hardest), _BY_PT)
    for (front, side), size, z_limits in zip(
        views, (radius, close), (z_range, (beam.z - reach, beam.z + reach)), strict=True
    ):
        _draw_layers(front, side, drawn)
        # End-caps would cover the barrel in the front view of the close-up.
        in_z_range = (drawn.hits[2] >= z_limits[0]) & (drawn.hits[2] <= z_limits[1]) | (size == radius)
        _draw_view(front, drawn, colours, side_view=False, shown=in_z_range)
        _draw_view(side, drawn, colours, side_view=True, shown=np.ones_like(in_z_range))
        front.set(xlim=(-size, size), ylim=(-size, size), xlabel="x (cm)", ylabel="y (cm)", aspect="equal")
        side.set(xlim=z_limits, ylim=(-size, size), xlabel="z (cm)", ylabel="r (cm), negative towards y < 0")
    bar = figure.colorbar(colours, ax=views, label="$p_\\mathrm{T}$ (GeV)", shrink=0.5, pad=0.015, format="%g")
    bar.set_ticks([tick for tick in (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100) if softest <= tick <= hardest])
    bar.minorticks_off()
    figure.suptitle(drawn.title, fontsize=14)
    figure.legend(handles=_legend(), loc="outside lower center", ncols=5, frameon=False)
    return figure


def _draw_layers(front: Axes, side: Axes, drawn: DrawnFrame) -> None:
    for layer in drawn.config.layers:
        (r_low, r_high), (z_low, z_high) = layer.r, layer.z
        if not layer.is_disc:
            front.add_patch(Wedge((0, 0), r_high, 0, 360, width=r_high - r_low, color=_LAYER, linewidth=1.5, zorder=0))
        for bottom in (r_low, -r_high):
            side.add_patch(
                Rectangle((z_low, bottom), z_high - z_low, r_high - r_low, color=_LAYER, linewidth=1.5, zorder=0)
            )


def _draw_view(axes: Axes, drawn: DrawnFrame, colours: ScalarMappable, side_view: bool, shown: Mask) -> None:
    def project(points: Floats, sign: Floats) -> tuple[Floats, Floats]:
        x, y, z = points
        return (z, np.copysign(np.hypot(x, y), sign)) if side_view else (x, y)

    # Marks shrink and fade with the occupancy, and stiff tracks lie on top, so that a dense frame stays legible.
    order = np.argsort(drawn.pt)
    curves, crowding = drawn.curves[:, order], np.sqrt(max(len(order), 80) / 80)
    lines = np.stack(project(curves, curves[1, :, -1:]), axis=-1)
    stiffness = np.linspace(0, 1, len(order)) ** crowding
    axes.add_collection(
        LineCollection(
            list(lines),
            colors=colours.to_rgba(drawn.pt[order], alpha=1 / crowding + (1 - 1 / crowding) * 0.7 * stiffness),
            linewidths=1.1 / crowding**0.6,
            zorder=1,
        )
    )
    size = float(np.clip(3.5 * (500 / max(shown.sum(), 1)) ** 0.3, 0.7, 3.5))
    for chosen, colour in [(~drawn.used, _UNUSED), (drawn.used, _USED)]:
        hits = project(drawn.hits[:, chosen & shown], drawn.side[chosen & shown])
        axes.plot(*hits, "o", color=colour, markersize=size, markeredgewidth=0, zorder=2)
    vertices = project(drawn.vertices, drawn.vertices[1])
    axes.plot(*vertices, "D", color=_VERTEX, markersize=5.5, markeredgecolor=_USED, markeredgewidth=0.4, zorder=3)


def _legend() -> list[Line2D]:
    return [
        Line2D([], [], color=_BY_PT(0.5), label="fitted track"),
        Line2D([], [], marker="o", linestyle="", color=_USED, markersize=4, label="hit on a track"),
        Line2D([], [], marker="o", linestyle="", color=_UNUSED, markersize=4, label="unused hit"),
        Line2D([], [], marker="D", linestyle="", color=_VERTEX, label="vertex"),
        Line2D([], [], color=_LAYER, linewidth=5, label="layer"),
    ]
