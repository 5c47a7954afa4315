"""The plan of the whole reconstruction."""

from dataclasses import dataclass
from functools import lru_cache

from tracker.algorithm import _buffers as b
from tracker.algorithm._automaton import Sweep
from tracker.algorithm._fit import fit_tracks
from tracker.algorithm._index import copy_layer, copy_tables, list_unused
from tracker.algorithm._roads import find_roads
from tracker.algorithm._seeds import find_seeds, set_targets
from tracker.algorithm._select import select_tracks
from tracker.algorithm._tables import tables_of
from tracker.config import Config
from tracker.runtime import Items, Plan, Resources, _schedule

SCHEDULES = {"serial": _schedule.serial, "overlap": _schedule.overlap}
COUNTED = ("hits", "tracklets", "cells", "roads", "candidates", "tracks")

_MOST_SLICES = 32


@dataclass(frozen=True, eq=False)
class Chain:
    plan: Plan
    counted: list[dict[str, list[Items]]]
    """For each pass, the rows that add up to each of COUNTED."""


def slices_for(config: Config, hits: int) -> int:
    """A dense frame is worked in slices of phi, which bounds its memory. How many depends on the frame alone."""
    unsliced = config.limits.unsliced_hits
    return 1 if hits <= unsliced else min(-(-2 * hits // unsliced), _MOST_SLICES)


def chain_of(config: Config, slices: int, stashes: bool = False, /) -> Chain:
    return _chain_of(config, slices, stashes)


@lru_cache(8)
def _chain_of(config: Config, slices: int, stashes: bool) -> Chain:
    draft = b.Draft(tables_of(config), stashes)
    copy_tables(draft)
    first_links = draft.tables.graphs[0].links[:1]
    for layer in [*config.vertexing.layers, *(link.outer for link in first_links)]:
        copy_layer(draft, layer)
    find_seeds(draft)
    counted = [_add_pass(draft, number, slices) for number in range(len(config.passes))]
    draft.plan.finish(fit_tracks(draft))
    return Chain(draft.plan, counted)


@lru_cache(8)
def program_of(chain: Chain, schedule: str, resources: Resources = _schedule.UNLIMITED) -> _schedule.Program:
    return SCHEDULES[schedule](chain.plan, resources)


def _add_pass(draft: b.Draft, number: int, slices: int) -> dict[str, list[Items]]:
    counted: dict[str, list[Items]] = {name: [] for name in COUNTED}
    set_targets(draft, number)
    candidates = Items(b.ZERO, draft.plan.mark("candidates"), "candidates")
    for slice_number in range(slices):
        sweep = Sweep(draft, number, slice_number, slices)
        if slice_number:
            sweep.forget_arrivals()
        sweep.inwards()
        sweep.outwards()
        counted["tracklets"] += sweep.tracklets.values()
        counted["cells"] += sweep.cells.values()
        counted["roads"].append(find_roads(sweep, candidates.end)[0])
    counted["hits"] = [list_unused(draft, layer) for layer in draft.layers]
    counted["candidates"] = [candidates]
    counted["tracks"] = [select_tracks(draft, candidates)]
    draft.unused = {}
    return counted
