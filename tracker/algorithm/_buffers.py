"""The buffers that more than one stage uses, and the state that stages hand on while a plan is built.

A buffer with a row for each hit has a part for each layer.
"""

from functools import cache
from typing import Any

from tracker.algorithm._tables import Tables
from tracker.runtime import Buffer, Items, Plan, View


def uploaded(name: str, row: str, extent: str | None = None) -> tuple[Buffer, Buffer]:
    """A host buffer and its twin on the device."""
    return Buffer(f"host {name}", row, extent or name, on_host=True), Buffer(name, row, extent or name)


@cache
def sized(name: str, row: str, extent: str, planes: int) -> Buffer:
    """A buffer whose number of planes depends on the config."""
    return Buffer(name, row, extent, planes)


HOST_BOUNDS, BOUNDS = uploaded("bounds", "Mark")
HOST_SHEETS, SHEETS = uploaded("sheets", "Sheet")
HOST_LAYERS, LAYERS = uploaded("layers", "Layer")
HOST_LINKS, LINKS = uploaded("links", "Link")
HOST_CONSTANTS, CONSTANTS = uploaded("constants", "Mark")
HOST_LAYER_LISTS, LAYER_LISTS = uploaded("layer lists", "int")

SORTED = Buffer("sorted hits", "SortedHit", "hits")
USED = Buffer("used", "u8", "hits")
BIN_START = Buffer("bin starts", "int", "bins")
RANK = Buffer("ranks", "int", "hits")
IDS = Buffer("unused hits", "int", "hits")
_COLUMN_ROWS = {"at": "Position", "span": "float", "phi": "float", "density": "float", "frame": "int", "layer": "u8"}
COLUMNS = {name: Buffer(name, row, "hits") for name, row in _COLUMN_ROWS.items()}
ARRIVALS = Buffer("arrivals", "int", "hits")
CLAIMS = Buffer("claims", "u64", "hits")
TWIN_CLAIMS = Buffer("twin claims", "int", "hits")
TAKEN = Buffer("taken", "u8", "hits")
TRACK_AT = Buffer("track at", "int", "hits")
TRACK_LINKS = Buffer("track links", "TrackLink", "hits")

SEEDS = Buffer("seeds", "Peak", "points")
FRAME_SEEDS = Buffer("frame seeds", "Span", "frames")
OUTLOOKS = Buffer("outlooks", "Outlook", "frames")
TRACKLETS = Buffer("tracklets", "Tracklet", "tracklets")
CELLS = Buffer("cells", "Cell", "cells")
FIRST_CELL = Buffer("first cell", "int", "tracklets")
CANDIDATES = Buffer("candidates", "Candidate", "candidates")

# The rows of BOUNDS, as kernels/staging.h writes them.
ZERO, ONE, FRAME_COUNT, PLACE_COUNT = (View(BOUNDS, row=row) for row in range(4))
FRAMES = Items(ZERO, FRAME_COUNT, "frames")


def layer_hits(layer: int) -> Items:
    return Items(View(BOUNDS, row=4 + 4 * layer), View(BOUNDS, row=5 + 4 * layer), f"layer {layer}")


def layer_bins(layer: int) -> Items:
    return Items(View(BOUNDS, row=6 + 4 * layer), View(BOUNDS, row=7 + 4 * layer), "bins")


class Draft:
    """A plan that is being built for one config."""

    def __init__(self, tables: Tables, stashes: bool = False) -> None:
        self.plan = Plan(tables.config.limits.candidates, stashes)
        self.tables = tables
        self.layers = tuple(range(len(tables.config.layers)))
        self.copied: set[int] = set()
        self.indexed: set[int] = set()
        self.unused: dict[int, Items] = {}
        """For each layer whose unused hits the current pass has listed."""

    def hits(self, *layers: int) -> dict[str, Any]:
        return {name: column.part(*layers) for name, column in COLUMNS.items()}

    def grid(self, *layers: int) -> dict[str, Any]:
        bins, rank = BIN_START.part(*layers), RANK.part(*layers)
        return {"sheets": SHEETS, "bin_start": bins, "rank": rank, "layers": len(self.layers)}

    def candidate_hits(self) -> Buffer:
        return sized("candidate hits", "int", "candidates", max(graph.max_hits for graph in self.tables.graphs))
