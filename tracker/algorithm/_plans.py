"""Builds the plan for a config and a scope, and caches it."""

from dataclasses import dataclass
from functools import lru_cache

from tracker.algorithm import _builder as b
from tracker.algorithm._chain import add_reconstruction
from tracker.algorithm._partial import add_partial_plan
from tracker.algorithm._tables import tables_of
from tracker.config import Config
from tracker.runtime import Items, Plan, View

_WHOLE = b.Scope()
_MOST_SLICES = 32


@dataclass(frozen=True, eq=False)
class Chain:
    """A finished plan, and the counters from which the host learns what a batch has done."""

    plan: Plan
    counted: dict[int, dict[str, list[Items]]]
    """For each pass and each name in COUNTED, this lists the ranges of rows whose lengths add up to that count."""
    unknown_hits: View
    """The `turn` of this counter is set if a given table names a hit that the pass does not see."""
    unused: list[Items]
    """These are the hits of each layer that are listed as unused when the plan ends."""


def slices_for(config: Config, hits: int) -> int:
    """Return the number of slices of phi in which a frame with so many hits is searched.

    Slices bound the memory of a dense frame. Their number depends on that frame alone, so no batch changes a result.
    """
    unsliced = config.limits.largest_unsliced
    return 1 if hits <= unsliced else min(-(-2 * hits // unsliced), _MOST_SLICES)


def chain_of(config: Config, slices: int = 1, stashes: bool = False, scope: b.Scope = _WHOLE) -> Chain:
    """Return the plan for frames of so many slices. A GPU needs `stashes`; see `Plan`."""
    # The cache would tell a default from the same value given by position or by keyword, so it gets all four.
    return _chain_of(config, slices, stashes, scope)


def forget_chains() -> None:
    _chain_of.cache_clear()


@lru_cache(128)
def _chain_of(config: Config, slices: int, stashes: bool, scope: b.Scope) -> Chain:
    builder = b.PlanBuilder(tables_of(config), scope, stashes)
    add_stages = add_reconstruction if scope.is_whole else add_partial_plan
    add_stages(builder, slices)
    builder.plan.finish((buffer, b.on_host(buffer), count) for buffer, count in builder.downloads.items())
    unused = [builder.unused[layer] for layer in sorted(builder.unused)]
    return Chain(builder.plan, builder.counted, builder.unknown_hits, unused)
