"""Draws a config's detector from the side, and its material and layers against eta."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from tracker.config import Config, Layer
from tracker.detector import ETA_GRID, kind_of, layers_crossed, material_budget

_COLOURS = {
    "cylinders": "#1f6fb4",
    "discs": "#2a9d6f",
    "passive tubes": "#e08a1e",
    "passive discs": "#b5423a",
    "gas": "#b9c0c8",
}
_GUIDE = "#8d96a0"
_CLOSE_UP_LAYERS = 3  # The close-up shows at least this many cylinders, as many as a usual vertex detector has.
_CLOSE_UP_SHARE = 0.05  # It shows those too that lie within this share of the detector's radius.
_ETA_MARGIN = 0.2


def draw_layout(config: Config, title: str) -> Figure:
    figure = Figure(figsize=(13, 9), dpi=120, layout="constrained")
    axes = figure.subplot_mosaic(
        [["whole", "whole", "whole"], ["close", "material", "layers"]], height_ratios=(1.25, 1)
    )
    _draw_side(axes["whole"], config, config.layers, with_eta=True)
    _draw_side(axes["close"], config, _innermost(config), with_eta=False)
    axes["close"].set_title("Close to the beam", fontsize=11)

    crossed = layers_crossed(config.layers, config.beam.z, ETA_GRID)
    covered = ETA_GRID[crossed > 0] if crossed.any() else ETA_GRID
    limits = {"xlim": (covered[0] - _ETA_MARGIN, covered[-1] + _ETA_MARGIN), "xlabel": "η"}
    budget = {name: 100 * own for name, own in material_budget(config, ETA_GRID).items() if own.any()}
    if budget:
        axes["material"].stackplot(ETA_GRID, *budget.values(), colors=[_COLOURS[name] for name in budget], linewidth=0)
    axes["material"].set(ylabel="x / $X_0$ (%)", ylim=(0, None), **limits)
    axes["material"].set_title("Material up to the last layer", fontsize=11)
    axes["layers"].plot(ETA_GRID, crossed, drawstyle="steps-mid", color="#111111", linewidth=1.2)
    axes["layers"].set(ylabel="layers", ylim=(0, crossed.max() + 1), **limits)
    axes["layers"].set_title("Layers on a line from the beam spot", fontsize=11)
    axes["layers"].yaxis.set_major_locator(MaxNLocator(integer=True))

    shown = {kind_of(surface) for surface in config.surfaces} | budget.keys()
    handles = [
        Line2D([], [], color=colour, linewidth=5, label=name) for name, colour in _COLOURS.items() if name in shown
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)
    figure.suptitle(title, fontsize=14, parse_math=False)
    return figure


def _innermost(config: Config) -> tuple[Layer, ...]:
    radii = sorted(layer.r[1] for layer in config.layers)
    reach = max(radii[_CLOSE_UP_LAYERS - 1], _CLOSE_UP_SHARE * radii[-1])
    return tuple(layer for layer in config.layers if layer.r[1] <= reach)


def _draw_side(axes: Axes, config: Config, framed: tuple[Layer, ...], with_eta: bool) -> None:
    """Draw all surfaces in r and z, in a frame that holds the beam spot and the layers of `framed`."""
    beam = config.beam
    ends = [beam.z - 2 * beam.sigma_z, beam.z + 2 * beam.sigma_z, *(end for layer in framed for end in layer.z)]
    radii = [layer.r[1] for layer in framed]
    if with_eta:
        ends += [end for surface in config.surfaces for end in surface.z if np.isfinite(end)]
        radii += [surface.r[1] for surface in config.surfaces]
    margin, top = 0.05 * (max(ends) - min(ends)), 1.08 * max(radii)
    left, right = min(ends) - margin, max(ends) + margin
    for surface in reversed(config.surfaces):  # The layers lie on top of their supports.
        (low, high), colour = np.clip(surface.z, left - margin, right + margin), _COLOURS[kind_of(surface)]
        height = surface.r[1] - surface.r[0]
        axes.add_patch(Rectangle((low, surface.r[0]), high - low, height, color=colour, linewidth=1.4))
    axes.plot(ends[:2], [0, 0], color="#111111", linewidth=3, clip_on=False)
    for eta in np.arange(-3, 3.5, 0.5) if with_eta else ():
        slope = np.sinh(eta)
        r = min(top, ((right if eta > 0 else left) - beam.z) / slope) if eta else top
        axes.plot([beam.z, beam.z + r * slope], [0, r], ":", color=_GUIDE, linewidth=0.7, zorder=0)
        if eta >= 0 and r > 0.04 * top:
            side = {"ha": "center", "va": "bottom"} if r == top else {"ha": "left", "va": "center"}
            axes.text(beam.z + r * slope, r, f" η = {eta:g}", color=_GUIDE, fontsize=9, **side)  # type: ignore[arg-type]
    axes.set(xlim=(left, right), ylim=(0, top), xlabel="z (cm)", ylabel="r (cm)")
