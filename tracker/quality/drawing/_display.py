"""The event display gathers one frame and draws it."""

from typing import TYPE_CHECKING

import awkward as ak

from tracker.config import Config
from tracker.io import PathName
from tracker.quality._results import InMemory
from tracker.quality.drawing._drawn_frame import gather_frame
from tracker.quality.evaluation.reference._track_sets import Reference
from tracker.simulation import Simulation

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def display(
    hits: PathName | ak.Array | Simulation,
    tracks: PathName | InMemory,
    frame: int | None = None,
    config: Config | PathName | None = None,
    *,
    pt_min: float = 0.0,
    reference: Reference | None = None,
    field_map: PathName | None = None,
) -> "Figure":
    """Draw x-y and r-z views of the frame with the id `frame`, by default the first that has tracks.

    `hits` is a file, an array or a simulation. `reference` has another program's tracks, as for `tracker.evaluate`.
    `field_map` says where the map that the tracks record is now.

    >>> display("hits.root", "tracks.root", frame=3).savefig("frame.png")
    """
    from tracker.quality.drawing._views import draw_frame  # matplotlib is slow to import.

    return draw_frame(gather_frame(hits, tracks, frame, config, pt_min, field_map, reference))
