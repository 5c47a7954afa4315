"""The stages of the reconstruction, each callable on its own.

Each takes the hits, a config and the output of the stage before, which it computes if it is left out. Each returns a
flat awkward array whose `frame` and `hit_index` mean what they do in an output file. This equals `reconstruct`:

>>> found = []
>>> for settings in config.passes:
...     found.append(stages.select(hits, config, pass_=settings.name, used=found))
>>> stages.fit(hits, config, found)

Common arguments:

- `pass_` names a pass of the config, by number or name. The default is the first.
- `used` has hits that the pass does not see, as tracks, a list of arrays of tracks, or plain hit indices.
- `vertices` has the points from which tracks come. The default is what the function `vertices` finds in all hits.
- `backend`, `threads`, `frames_per_batch` and `max_memory` are as in `reconstruct`. None changes a bit of the output.

An array remembers its pass, `used` and `vertices`, and they are the defaults of the stage that it is given to.
To drop some rows on the way, the `filters` of a `Pipeline` are much faster.
"""

from dataclasses import replace
from typing import Unpack

import awkward as ak

from tracker.config import Config
from tracker.pipeline import Result
from tracker.stages._call import EngineOptions, StageCall, stage_call
from tracker.stages._cells import find_cells
from tracker.stages._fit import Particles, fit_tracks
from tracker.stages._index import list_hits
from tracker.stages._roads import find_roads, follow_roads
from tracker.stages._select import select_tracks
from tracker.stages._tracklets import find_tracklets
from tracker.stages._user_array import ArrayLike, UserArray
from tracker.stages._vertices import find_vertices

__all__ = ["cells", "fit", "follow", "index", "roads", "select", "tracklets", "vertices"]


def index(
    hits: ak.Array, config: Config, *, used: ArrayLike | None = None, **options: Unpack[EngineOptions]
) -> ak.Array:
    """List the hits that a pass sees, in the order of its search: by frame, layer and bin.

    Hits that are `used`, off their layer or exact copies of another are left out. The fields are `frame`, `layer`,
    `hit_index`, `r` and `phi` (around the beam), `z`, and `density`: unused hits per cm^2 nearby.

    >>> seen = stages.index(hits, config)
    >>> seen[seen.layer == 0].density
    """
    with stage_call(hits, config, options) as call:
        call.take_arguments(None, 0, used)
        return list_hits(call)


def vertices(hits: ak.Array, config: Config, **options: Unpack[EngineOptions]) -> ak.Array:
    """Find preliminary vertices, as peaks in z of hit triplets on `vertexing.layers`. They lie on the beam line.

    The fields are `frame`, `z`, `z_error` and `n_triplets`. Later stages take any array with `frame`, `z` and
    optionally `z_error` in its place. In a frame that has no vertex, tracks point to the whole beam line.

    >>> seeds = stages.vertices(hits, config)
    >>> stages.tracklets(hits, config, seeds[seeds.n_triplets > 5])
    >>> stages.tracklets(hits, config, {"frame": [0], "z": [-1.25], "z_error": [0.01]})
    """
    with stage_call(hits, config, options) as call:
        return find_vertices(call)


def tracklets(
    hits: ak.Array,
    config: Config,
    vertices: ArrayLike | None = None,
    *,
    pass_: int | str = 0,
    used: ArrayLike | None = None,
    **options: Unpack[EngineOptions],
) -> ak.Array:
    """Find pairs of hits on linked layers that lie on a helix from a vertex.

    The search runs from the outside in, and goes on from a hit only if a road may start there, or if a chain of cells
    arrives that can still become a road. So these are not all pairs that point to a vertex. The fields are:

    - `frame`, `pass_number`, and `hit_index` and `layer` of the two hits, inside out;
    - `curvature` (1/cm, positive for an anticlockwise turn) of the circle through the beam, and `tan_lambda`;
    - `opens`: whether a road may start with it; `chain`: the hits of the longest chain that ends with it, or 0;
    - `slice`: 0, unless the frame has more than `limits.unsliced_hits` hits. A pair may occur in several slices;
    - `internal`: what else the next stage needs.

    >>> pairs = stages.tracklets(hits, config, pass_="holes")
    >>> pairs[pairs.layer[:, 0] == 0].curvature
    """
    with stage_call(hits, config, options) as call:
        _take_arguments(call, "", None, pass_, used, vertices)
        return find_tracklets(call)


def cells(
    hits: ak.Array,
    config: Config,
    tracklets: ArrayLike | None = None,
    *,
    vertices: ArrayLike | None = None,
    pass_: int | str | None = None,
    used: ArrayLike | None = None,
    **options: Unpack[EngineOptions],
) -> ak.Array:
    """Join tracklets that share a hit, where scattering can explain their kink.

    A cell is made only where a chain that can still become a road arrives, so leaving out a tracklet also removes
    the cells that only it led to. Your own tracklets may be plain pairs of hit indices, on layers that the pass
    links; they pass no cut of `tracklets`. The fields are:

    - `frame`, `pass_number`, and `hit_index` and `layer` of the three hits, inside out;
    - `curvature` (1/cm) of the circle through them;
    - `inner` and `outer`: its two tracklets; `internal`: what else the next stage needs.

    >>> pairs = stages.tracklets(hits, config)
    >>> stages.cells(hits, config, pairs[abs(pairs.tan_lambda) < 0.5]).hit_index
    >>> stages.cells(hits, config, pairs.hit_index.tolist()).curvature
    """
    with stage_call(hits, config, options) as call:
        return find_cells(call, _take_arguments(call, "tracklets", tracklets, pass_, used, vertices))


def roads(
    hits: ak.Array,
    config: Config,
    cells: ArrayLike | None = None,
    *,
    vertices: ArrayLike | None = None,
    pass_: int | str | None = None,
    used: ArrayLike | None = None,
    **options: Unpack[EngineOptions],
) -> ak.Array:
    """Grow chains of cells, and keep those whose score reaches the pass's `min_score`. They may share hits.

    In a pass with a `seed` they lie on those layers alone, and must reach `seed_score`.
    The fields are `frame`, `pass_number`, `hit_index` (inside out), `curvature` (1/cm) and `score`: the log
    likelihood ratio of "one particle" to "unrelated hits".

    >>> triplets = stages.cells(hits, config)
    >>> stages.roads(hits, config, triplets[triplets.curvature > 0]).score
    """
    with stage_call(hits, config, options) as call:
        return find_roads(call, _take_arguments(call, "cells", cells, pass_, used, vertices))


def follow(
    hits: ak.Array,
    config: Config,
    roads: ArrayLike | None = None,
    *,
    vertices: ArrayLike | None = None,
    pass_: int | str | None = None,
    used: ArrayLike | None = None,
    **options: Unpack[EngineOptions],
) -> ak.Array:
    """Follow roads through the other layers with a Kalman filter, outwards and then inwards. They may share hits.

    Clones, and those that fall short of the pass's `min_hits` or `min_score`, are left out. A pass without a `seed`
    leaves its roads as they are. The fields are those of `roads`; `road`: the row that it grew from; and `followed`,
    which tells `select` not to follow it again.

    >>> longer = stages.follow(hits, config)
    >>> stages.select(hits, config, longer[longer.score > 20])
    """
    with stage_call(hits, config, options) as call:
        return follow_roads(call, _take_arguments(call, "roads", roads, pass_, used, vertices))


def select(
    hits: ak.Array,
    config: Config,
    roads: ArrayLike | None = None,
    *,
    vertices: ArrayLike | None = None,
    pass_: int | str | None = None,
    used: ArrayLike | None = None,
    **options: Unpack[EngineOptions],
) -> ak.Array:
    """Choose among roads that share hits, and add a second hit where sensors overlap. Returns this pass's tracks.

    The best score wins, and of equal ones the earlier row. `roads` needs only `hit_index`, `curvature` and `score`.
    A pass with a `seed` first follows roads that have not been followed, and lets a loser give up a few hits.
    The fields are those of `roads`, and `road`: the row that won.

    >>> first = stages.select(hits, config)
    >>> second = stages.select(hits, config, pass_="holes", used=first)
    """
    with stage_call(hits, config, options) as call:
        return select_tracks(call, _take_arguments(call, "roads", roads, pass_, used, vertices))


def fit(
    hits: ak.Array,
    config: Config,
    tracks: ArrayLike | None = None,
    *,
    mass: float | ArrayLike | None = None,
    charge: int | ArrayLike | None = None,
    born_at: ArrayLike | None = None,
    **options: Unpack[EngineOptions],
) -> Result:
    """Fit tracks with a Kalman filter, and vertices to them. Returns what `reconstruct` does.

    `tracks` is an output of `select` or `roads`, a list of them, or plain lists of at least three hit indices; by
    default the tracks of all passes. They may share hits. With a `curvature` (1/cm), the fit starts from it and takes
    the hits to run inside out. Without one, hits are sorted by radius. Rows come by frame and innermost hit.

    `mass` (GeV) and `charge` take the place of `fit.mass` and `fit.charge`: one value, or one for each row of
    `tracks`. `born_at` has the `x` and `y` at which each particle starts, so that only the material beyond counts.
    With `readout.continuous`, a track may have hits in its `frame` and in the next.

    >>> stages.fit(hits, config, stages.select(hits, config)).vertices
    >>> stages.fit(hits, config, stages.fit(hits, config).tracks, mass=0.93827).tracks.pt
    >>> stages.fit(hits, config, [[12, 40, 77, 103]]).tracks.pt
    """
    with stage_call(hits, config, options) as call:
        return replace(fit_tracks(call, tracks, Particles(mass, charge, born_at)), hits=hits)


def _take_arguments(
    call: StageCall,
    name: str,
    array: ArrayLike | None,
    pass_: int | str | None,
    used: ArrayLike | None,
    vertices: ArrayLike | None,
) -> UserArray | None:
    """Give the call its pass, used hits and vertices. Return the given array, which errors call `name`."""
    given = None if array is None else UserArray(name, array)
    call.take_arguments(given, pass_, used)
    needs_vertices = given is None or name != "roads"  # Given roads have their scores, so no search is left.
    if not call.context.take_vertices(vertices) and needs_vertices:
        call.context.take_vertices(find_vertices(StageCall(call.engine, call.hits)), is_default=True)
    return given
