"""The steps of the cellular automaton: tracklets and cells from the outside in, then depths on the way back."""

import itertools
import math
from typing import Any

from tracker.algorithm import _buffers as b
from tracker.algorithm._index import copy_layer, list_unused
from tracker.algorithm._seeds import FIRST_TARGET, TARGETS
from tracker.runtime import PADDING, Buffer, Items, Rows, View, record


class Sweep:
    """One slice of one pass. The tables of tracklets and cells have a part for each of its links."""

    def __init__(self, draft: b.Draft, number: int, slice_number: int = 0, slices: int = 1) -> None:
        self.draft = draft
        self.number = number
        self.links = draft.tables.graphs[number].links
        self.link_table = View(b.LINKS, row=draft.tables.first_links[number])
        self.settings: dict[str, Any] = {"physics": draft.tables.physics, "pass": draft.tables.passes[number]}
        self.tracklets: dict[int, Items] = {}
        turns = [number for layer in self.outer_layers() for number in self.arriving(layer)]
        self.cells = {number: draft.plan.piece("cells") for number in turns}
        """For each link that others continue, in the order in which roads start from them."""
        self.tracklet_end, self.cell_end = draft.plan.mark("tracklets"), draft.plan.mark("cells")
        self._is_sliced = slices > 1
        self._epoch = number, slice_number
        self._records = draft.tables.links[self.link_table.row :]
        edges = [-4.0, *(math.pi * (2 * edge / slices - 1) for edge in range(1, slices)), 4.0]
        self._slice: dict[str, Any] = {"slice_low": edges[slice_number], "slice_high": edges[slice_number + 1]}
        planes = int(draft.tables.links["plane"].max(initial=0)) + 1
        self.first_tracklet: Buffer = b.sized("first tracklet", "int", "hits", planes)

    def leaving(self, layer: int) -> list[int]:
        return [number for number, link in enumerate(self.links) if link.outer == layer]

    def arriving(self, layer: int) -> list[int]:
        return [number for number, link in enumerate(self.links) if link.inner == layer]

    def outer_layers(self) -> list[int]:
        return list(dict.fromkeys(link.outer for link in self.links))

    def forget_arrivals(self) -> None:
        for layer, hits in self.draft.unused.items():
            self.draft.plan.map("ClearArrivals", f"index L{layer}", hits, layer, arrivals=b.ARRIVALS.part(layer))

    def inwards(self) -> None:
        """Tracklets, each as soon as its two layers are there, with the copy of the next layer ahead of them."""
        needed = list(dict.fromkeys(layer for link in self.links for layer in (link.outer, link.inner)))
        for layer in self.outer_layers():
            for number in self.leaving(layer):
                for own in (layer, self.links[number].inner):
                    list_unused(self.draft, own)
                for upcoming in itertools.islice((n for n in needed if n not in self.draft.indexed), 1):
                    copy_layer(self.draft, upcoming)
                self.find_tracklets(number)
            for number in self.arriving(layer):
                self.find_cells(number)

    def outwards(self) -> None:
        for number in reversed(self.cells):
            link = self.links[number]
            self.draft.plan.map(
                "DeepenChains",
                f"cells depth L{link.inner}-L{link.outer}",
                self.cells[number],
                link.inner,
                cells=self._part(b.CELLS, number),
                leaving=self._part(b.TRACKLETS, *self.leaving(link.inner)),
                arriving=self._part(b.TRACKLETS, number),
            )

    def find_tracklets(self, number: int) -> None:
        draft, link = self.draft, self.links[number]
        self.tracklets[number] = draft.plan.expand(
            "FindTracklets",
            f"tracklets L{link.inner}-L{link.outer}",
            draft.unused[link.outer],
            link.inner,
            into=self._part(b.TRACKLETS, number),
            base=b.ZERO,
            total=self.tracklet_end,
            offsets=self._part(self.first_tracklet, number, plane=int(self._records[number]["plane"])),
            hits=draft.hits(link.outer, link.inner),
            grid=draft.grid(link.outer, link.inner),
            outlooks=b.OUTLOOKS,
            targets=TARGETS,
            first_target=FIRST_TARGET,
            seeds=b.SEEDS,
            outer_arrivals=b.ARRIVALS.part(link.outer) if link.need > 1 or self._is_sliced else None,
            inner_arrivals=b.ARRIVALS.part(link.inner),
            link=self._records[number],
            outer=draft.tables.layers[link.outer],
            inner=draft.tables.layers[link.inner],
            link_number=number,
            **self._slice,
            **self.settings,
        )

    def find_cells(self, number: int) -> None:
        draft, link = self.draft, self.links[number]
        leaving = self.leaving(link.inner)
        inner_layers = [self.links[other].inner for other in leaving]
        draft.plan.expand(
            "FindCells",
            f"cells L{inner_layers[0]}-L{link.outer}",
            self.tracklets[number],
            link.inner,
            into=self._part(b.CELLS, number),
            base=b.ZERO,
            total=self.cell_end,
            piece=self.cells[number],
            has_last=False,
            offsets=self._part(b.FIRST_CELL, number),
            hits=draft.hits(link.outer, link.inner, *inner_layers),
            outlooks=b.OUTLOOKS,
            links=self.link_table,
            arriving=self._part(b.TRACKLETS, number),
            leaving=self._part(b.TRACKLETS, *leaving),
            first_tracklet=self._part(self.first_tracklet, *leaving),
            arrivals=b.ARRIVALS.part(*inner_layers),
            link=self._records[number],
            outer_noise=draft.tables.layers[link.outer]["noise"],
            next_links=record("Span", begin=leaving[0], end=leaving[-1] + 1),
            plane_size=Rows("hits", PADDING),
            **self.settings,
        )

    def _part(self, buffer: Buffer, *links: int, **place: Any) -> View:
        return buffer.part(*links, epoch=self._epoch, **place)
