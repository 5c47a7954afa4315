"""Sweeps that take their tracklets, or their cells too, from the host."""

from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.algorithm import Sweep, _buffers as b, tables_of
from tracker.config import Config
from tracker.runtime import Buffer, Items, View
from tracker.stages._given import Given, Integers
from tracker.stages._records import TRACKLET
from tracker.stages._runner import Arrays, Part, upload
from tracker.stages._search import Search
from tracker.stages._unused import Numbering, plan_unused

CELL_COUNTS = Buffer("cell counts", "int", "tracklets")


@cache
def _tracklet_counts(plane: int) -> Buffer:
    """For each hit, on one of the links that leave its layer."""
    return Buffer(f"tracklet counts {plane}", "int", "hits")


@cache
def _reserved(extent: str) -> Buffer:
    return Buffer(f"reserved {extent}", "int", extent)


class SweepOfTracklets(Sweep):
    """In place of each search, a scan of uploaded counts gives the marks and offsets that it would have left."""

    def __init__(self, draft: b.Draft, part: Part) -> None:
        super().__init__(draft, *part)
        upload(draft, b.TRACKLETS, *map(_tracklet_counts, range(self.first_tracklet.planes)))

    def find_tracklets(self, number: int) -> None:
        plane, hits = int(self._records[number]["plane"]), self.draft.unused[self.links[number].outer]
        offsets = View(self.first_tracklet, plane=plane)
        self.tracklets[number] = self._scan("tracklets", hits, _tracklet_counts(plane), self.tracklet_end, offsets)

    def _scan(
        self, extent: str, items: Items, counts: Buffer, total: View, offsets: View, piece: Items | None = None
    ) -> Items:
        return self.draft.plan.expand(
            "ScanBins",
            f"{extent} given",
            items,
            into=_reserved(extent),
            base=b.ZERO,
            total=total,
            piece=piece,
            has_last=piece is None,
            offsets=offsets,
            counts=counts,
        )


class SweepOfCells(SweepOfTracklets):
    def __init__(self, draft: b.Draft, part: Part) -> None:
        super().__init__(draft, part)
        upload(draft, b.CELLS, CELL_COUNTS)

    def find_cells(self, number: int) -> None:
        offsets = View(b.FIRST_CELL)
        self._scan("cells", self.tracklets[number], CELL_COUNTS, self.cell_end, offsets, self.cells[number])


@lru_cache(64)
def cell_turns(config: Config, number: int) -> Integers:
    """For each link of a pass, the place of its cells in the table, which is not that of its tracklets."""
    sweep = SweepOfCells(draft := b.Draft(tables_of(config)), Part(number))
    plan_unused(draft)
    sweep.inwards()
    turns = np.zeros(len(sweep.links), np.int64)
    turns[list(sweep.cells)] = np.arange(len(sweep.cells))
    return turns


class Tracklets:
    """Given tracklets, checked, and as a search leaves them before any cell is made."""

    def __init__(self, search: Search, *givens: Given) -> None:
        tables = tables_of(search.session.config)
        self._links = tables.links[slice(*tables.first_links[search.number : search.number + 2])]
        self._planes = int(tables.links["plane"].max(initial=0)) + 1
        parts = [self._read(search, given) for given in givens]
        self.structs, self.rows, self.slices = (np.concatenate(columns) for columns in zip(*parts, strict=True))
        self.frames = search.session.frame_of[self.rows[:, 0]]

    def in_device_order(self, chosen: Integers, numbering: Numbering) -> Integers:
        """The permutation that sorts some by link and outer hit, and otherwise keeps their order."""
        return np.lexsort((numbering.numbers(self.rows[chosen, 1]), self.structs["link"][chosen]))

    def uploads(self, ordered: Integers, numbering: Numbering) -> Arrays:
        structs = self.structs[ordered]
        structs["inner"], structs["outer"] = numbering.numbers(self.rows[ordered]).T
        planes = self._links["plane"][structs["link"]]
        return {b.TRACKLETS: structs} | {
            _tracklet_counts(plane): np.bincount(structs["outer"][planes == plane], minlength=numbering.size)
            for plane in range(self._planes)
        }

    def _read(self, search: Search, given: Given) -> tuple[NDArray[Any], Integers, Integers]:
        session = search.session
        rows = search.unused.lists_in(given, 2, 2)[0].reshape(-1, 2)
        link_of = np.full((len(session.config.layers),) * 2, -1)
        link_of[self._links["inner"], self._links["outer"]] = np.arange(len(self._links))
        layers = session.frames.layer[rows]
        links = link_of[layers[:, 0], layers[:, 1]]
        given.require(links >= 0, f"pass {search.number} does not link the layers {{}}, taken inside out", of=layers)
        slices = given.numbers("slice", np.int64)
        known = (slices >= 0) & (slices < session.runner.slices[session.frame_of[rows[:, 0]]])
        given.require(known, "its frame has no slice {}", of=slices)
        structs, opens = TRACKLET.read(given, needs_internal=True), given.numbers("opens", np.bool_)
        structs["link"], structs["opens"], structs["chain"], structs["depth"] = links, opens, 2 * opens, 2
        return structs, rows, slices
