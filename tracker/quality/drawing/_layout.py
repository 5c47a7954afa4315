"""The picture of a config's detector."""

from typing import TYPE_CHECKING

from tracker.config import Config

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def layout_figure(config: Config, title: str) -> "Figure":
    from tracker.quality.drawing._layout_views import draw_layout  # matplotlib is slow to import.

    return draw_layout(config, title)
