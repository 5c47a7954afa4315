"""The stage function `fit`, and the tracks that users give to it."""

import math
from dataclasses import replace
from numbers import Real
from typing import NamedTuple

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker import algorithm as a
from tracker.config import HEAVIEST, LARGEST_CHARGE, Config
from tracker.data import NO_LAYER
from tracker.errors import TrackerError
from tracker.physics import circle_curvature
from tracker.pipeline import Pairs, Result, Span, Upload, result_of
from tracker.runtime import dtype_of
from tracker.stages._call import StageCall
from tracker.stages._candidates import GivenCandidates
from tracker.stages._input_hits import HitLists, PairedHits
from tracker.stages._packing import group_by_key
from tracker.stages._user_array import ArrayLike, UserArray

_MOST_HITS = 1000  # A given track may have so many hits.


class Particles(NamedTuple):
    """These arguments of `fit` say which particles made the tracks."""

    mass: float | ArrayLike | None
    charge: int | ArrayLike | None
    born_at: ArrayLike | None


def fit_tracks(call: StageCall, tracks: ArrayLike | None, particles: Particles) -> Result:
    config, frames = call.config, call.hits.frames
    if tracks is None:
        (output,) = call.engine.process_prepared([frames])
        result = result_of(output, config)
        if all(own is None for own in particles):
            return result
        refitted = fit_tracks(call, result.tracks, particles)
        return replace(refitted, frames=ak.with_field(refitted.frames, result.frames.pt_min, "pt_min"))
    array = UserArray("tracks", tracks)
    if not config.readout.continuous:
        return result_of(call.fit(GivenTracks(call, array, particles)), config)
    pairs = Pairs.of(frames, config)
    call = StageCall(call.engine, PairedHits(call.hits, pairs.frames))
    output = call.fit(GivenTracks(call, array, particles))
    pairs.count_own_hits(output.frames, a.tables_of(config), call.engine.host)
    return result_of(output, config)


class GivenTracks(GivenCandidates):
    """Tracks without the field `curvature` have their hits sorted by radius, and start from a circle through three."""

    def __init__(self, call: StageCall, array: UserArray, particles: Particles) -> None:
        lists = call.hits.lists_in(array, 3, _MOST_HITS)
        self._particles = _particle_records(call.config, particles, len(array))
        if "curvature" in array:
            curvature = array.finite("curvature")
        else:
            lists, curvature = _sorted_with_curvature(call, lists)
        super().__init__(call, array, lists, {"k": curvature})
        self.scope = {"given": "select"}
        self._taken = _taken_before_each_pass(call, array, lists)

    def upload(self, span: Span) -> Upload:
        given_rows, hit_rows = self._rows_of_batch(span), self.hits.rows_of(span)
        innermost = self.lists.rows.take(self._first_hit.take(given_rows)) - hit_rows.start
        order, starts = group_by_key(self._host, innermost, len(hit_rows))
        given_rows = given_rows.take(order)
        tables = self._tables(span, given_rows)
        tables |= {a.FIRST_GIVEN: starts, a.GIVEN_PARTICLES: self._particles[given_rows]}
        tables[a.GIVEN_TAKEN] = self._taken[span.start : span.stop].ravel()
        return Upload(tables, {"tracks": len(given_rows), "track hits": len(tables[a.GIVEN_HITS])}, given_rows)


def _taken_before_each_pass(call: StageCall, array: UserArray, lists: HitLists) -> NDArray[np.int32]:
    """Count, for each frame, pass and layer, the hits that the tracks of earlier passes have.

    A track that names none of the config's passes counts as one of the first.
    """
    hits, passes, layers = call.hits, len(call.config.passes), len(call.config.layers)
    numbers = array.numbers("pass_number", np.int64) if "pass_number" in array else np.zeros(len(array), np.int64)
    taker = np.full(len(hits.frames.x), passes)
    np.minimum.at(taker, lists.rows, np.repeat(np.where((numbers >= 0) & (numbers < passes), numbers, 0), lists.counts))
    rows = np.flatnonzero((taker < passes - 1) & (hits.frames.layer != NO_LAYER))
    shape = len(hits.frames), passes, layers
    places = np.ravel_multi_index((hits.frame_of[rows], taker[rows] + 1, hits.frames.layer[rows]), shape)
    return np.cumsum(np.bincount(places, minlength=math.prod(shape)).reshape(shape), axis=1, dtype=np.int32)


def _sorted_with_curvature(call: StageCall, lists: HitLists) -> tuple[HitLists, NDArray[np.float64]]:
    """Sort each list by its hits' distance from the beam.

    Also return the curvature (1/cm) of the circle through each list's first, middle and last hit.
    """
    frames, beam, (rows, counts, _) = call.hits.frames, call.config.beam, lists
    firsts = np.cumsum(counts) - counts
    x, y = frames.x[rows] - np.float32(beam.x), frames.y[rows] - np.float32(beam.y)
    rows = rows[np.lexsort((np.sqrt(x * x + y * y), np.repeat(firsts, counts)))]
    three = (rows[firsts + step] for step in (0, counts // 2, counts - 1))
    curvature = circle_curvature(*(frames.x[row].astype(np.float64) + 1j * frames.y[row] for row in three))
    return lists._replace(rows=rows), curvature


def _particle_records(config: Config, particles: Particles, tracks: int) -> NDArray[np.void]:
    """Return a `GivenParticle` for each track."""
    records = np.zeros(tracks, dtype_of("GivenParticle"))
    mass = _for_each("mass", config.fit.mass if particles.mass is None else particles.mass, tracks)
    masses = mass.finite("mass")
    mass.require((masses >= 0) & (masses <= HEAVIEST), f"it must be from 0 to {HEAVIEST} GeV, and is {{}}", of=masses)
    charge = _for_each("charge", config.fit.charge if particles.charge is None else particles.charge, tracks)
    charges = np.abs(charge.finite("charge"))
    cause = f"it must be a whole number from 1 to {LARGEST_CHARGE}, and is {{}}"
    charge.require(np.isin(charges, range(1, LARGEST_CHARGE + 1)), cause, of=charges)
    records["mass"], records["charge"] = masses, charges
    if particles.born_at is not None:
        points = UserArray("born_at", particles.born_at)
        if len(points) != tracks:
            raise TrackerError(f"born_at has {len(points)} points for {tracks} tracks; give one for each")
        records["has_birth"], records["x"], records["y"] = 1, points.finite("x"), points.finite("y")
    return records


def _for_each(name: str, value: float | ArrayLike, tracks: int) -> UserArray:
    """Return an array with the field `name`, which has one value for all tracks or one for each."""
    is_one = isinstance(value, Real) or getattr(value, "ndim", 1) == 0
    array = UserArray(name, {name: [value] if is_one else value})
    if not is_one and len(array) != tracks:
        raise TrackerError(f"{name} has {len(array)} values for {tracks} tracks; give one for all, or one for each")
    return array
