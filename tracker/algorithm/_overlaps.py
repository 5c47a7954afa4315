"""Overlaps: the step in which each hit of a winner looks for a second hit on its layer, where sensors overlap."""

from typing import Any

from tracker.algorithm import _builder as b, _index as index
from tracker.runtime import Buffer, Items

_FOUND = {"overlap_hits": Buffer("overlap hits", "int", "hits"), "leaders": Buffer("leaders", "int", "hits")}
NO_OVERLAPS = dict.fromkeys(_FOUND)
"""These are the arguments of `KeepTracks` in a pass that has no such step."""
# The search allows for the scattering of a kaon, whose squared mass is this many times a pion's.
_KAON_OVER_PION_MASS2 = 12.5


def find_overlap_hits(
    builder: b.PlanBuilder, rows: Items, winners: Buffer, candidates: dict[str, Any]
) -> dict[str, Any]:
    """Adds the step for these rows of `winners`, and returns the buffers that it fills for `KeepTracks`."""
    settings, conditions = builder.config.overlaps, builder.tables.conditions
    builder.plan.map(
        "FindOverlapHits",
        "overlaps find",
        rows,
        candidates=candidates,
        winners=winners,
        hits=index.hits_of(builder, *builder.layers),
        index=index.index_of(builder, *builder.layers),
        layers=b.LAYERS,
        taken=index.TAKEN,
        claims=index.CLAIMS,
        **_FOUND,
        overlap_claims=index.OVERLAP_CLAIMS,
        field=builder.field,
        conditions=conditions,
        mass2=builder.tables.scattering_mass2(_KAON_OVER_PION_MASS2 * conditions["pion_mass2"]),
        max_chi2=settings.max_chi2,
        min_separation=settings.min_separation,
    )
    return _FOUND
