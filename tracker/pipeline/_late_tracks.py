"""Continuous readout: gives a track without a vertex the frame of its collision.

If a collision happens late in its frame, a track may have all its hits in the next. A vertex tells the frame of its
own tracks. A decay product has none, and so would stay in the frame of its hits, apart from its sister and its
collision. docs/readout.md has the rule.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tracker.arrays import Floats, Integers
from tracker.config import Beam
from tracker.data import Columns, Output, join_rows, take_entries, take_rows

# A decay product may miss its vertex in z by about so many cm, however well it points in the transverse plane. That is
# a flight of 1 cm times an angle of 0.1.
_LEAST_MISS = 0.1
_Z0_VARIANCE = 2  # This is its place in a track's `cov`.


class KeptTracks(NamedTuple):
    """The output of a chunk without its duplicates."""

    output: Output
    n_late: Integers
    """Each track has so many hits in the frame after its own."""
    is_halo: bool


def in_frames_of_collisions(chunks: Iterable[KeptTracks], beam: Beam) -> Iterator[Output]:
    """Yield the output of each chunk that is no halo. It has to wait for the next frame, which may hand it tracks."""
    waiting: list[tuple[Output, bool]] = []
    before: Columns | None = None
    for chunk in chunks:
        output = chunk.output
        if frames := output.entries["frames"]:
            own = _collisions(chunk)
            collisions = own if before is None else join_rows([before, own])
            output, handed_back = _moved_back(output, _from_frame_before(chunk, collisions, beam))
            before = take_rows(own | {"place": own["place"] - frames}, own["place"] == frames - 1)
            if len(handed_back["frame"]):
                waiting[0] = _appended(waiting[0][0], handed_back), waiting[0][1]
            yield from (done for done, is_halo in waiting if not is_halo)
            waiting.clear()
        elif not waiting:
            yield from [] if chunk.is_halo else [output]
            continue
        waiting.append((output, chunk.is_halo))
    yield from (done for done, is_halo in waiting if not is_halo)


def _places(output: Output, table: str) -> Integers:
    """Return, for each entry of a table, the place of its frame among the output's."""
    return np.repeat(np.arange(output.entries["frames"]), output.frames[f"n_{table}"])


def _collisions(chunk: KeptTracks) -> Columns:
    """Return the vertices, each with the share of its tracks' hits that are late."""
    output = chunk.output
    vertex, count = output.tracks["vertex"] + 1, output.entries["vertices"] + 1
    late, hits = (np.bincount(vertex, values, count)[1:] for values in (chunk.n_late, output.hit_counts))
    columns = {name: output.vertices[name] for name in ("x", "y", "z", "n_contributors")}
    return columns | {"place": _places(output, "vertices"), "late_share": late / hits}


def _from_frame_before(chunk: KeptTracks, collisions: Columns, beam: Beam) -> Integers:
    """Return the tracks that more likely come from a collision of the frame before than from one of their own frame."""
    output = chunk.output
    rows = np.flatnonzero((output.tracks["vertex"] < 0) & (chunk.n_late == 0))
    tracks = {name: output.tracks[name][rows] for name in ("dca_xy", "z0", "phi", "eta", "nhit_index")}
    tracks |= {"place": _places(output, "tracks")[rows], "z0_variance": output.tracks["cov"][rows, _Z0_VARIANCE]}
    late = collisions["late_share"]
    earlier = _weights(tracks, take_rows(collisions | {"place": collisions["place"] + 1, "share": late}, late > 0))
    # A collision too small for a vertex may have made the track. It has about one track, anywhere in the beam spot.
    unseen = 1 / (math.sqrt(2 * math.pi) * beam.sigma_z)
    likely = np.flatnonzero(earlier > unseen)
    own = _weights(take_rows(tracks, likely), collisions | {"share": 1 - late})
    return rows[likely[earlier[likely] > own + unseen]]


def _weights(tracks: Columns, collisions: Columns) -> Floats:
    """Return how densely, per cm of z, the collisions at each track's `place` send out such tracks:

      the sum of  n_contributors share^hits width / (pi (width^2 + dz^2)).

    A hit of a collision lands in the track's frame with the chance `share`. A decay has no favoured plane, so a track
    misses its vertex in z by about as much as across:  width^2 = (dca cosh(eta))^2 + var(z0) + _LEAST_MISS^2.
    The spread of decay lengths gives the long tails.
    """
    first, end = (np.searchsorted(collisions["place"], tracks["place"], side) for side in ("left", "right"))
    phi, eta = tracks["phi"].astype(np.float64), tracks["eta"].astype(np.float64)
    cos, sin, tan_lambda = np.cos(phi), np.sin(phi), np.sinh(eta)
    weights = np.zeros(len(first))
    for turn in range((end - first).max(initial=0)):
        rows = np.flatnonzero(first + turn < end)
        track, vertex = take_rows(tracks, rows), take_rows(collisions, first[rows] + turn)
        dca = track["dca_xy"] - (vertex["y"] * cos[rows] - vertex["x"] * sin[rows])
        dz = track["z0"] + tan_lambda[rows] * (vertex["x"] * cos[rows] + vertex["y"] * sin[rows]) - vertex["z"]
        width2 = dca**2 * (1 + tan_lambda[rows] ** 2) + np.abs(track["z0_variance"]) + _LEAST_MISS**2
        in_time = vertex["n_contributors"] * vertex["share"] ** track["nhit_index"]
        weights[rows] += in_time * np.sqrt(width2) / (math.pi * (width2 + dz**2))
    return weights


def _moved_back(output: Output, rows: Integers) -> tuple[Output, Columns]:
    """Put these tracks at the end of the frame before. Those that so leave the output are returned beside it."""
    if not len(rows):
        return output, take_entries("tracks", output.tracks, rows)
    place = _places(output, "tracks")
    place[rows] -= 1
    order, leaving = np.argsort(place, kind="stable"), int((place < 0).sum())
    tracks = output.tracks | {"frame": output.frames["frame"][place]}
    counts = np.bincount(place + 1, minlength=output.entries["frames"] + 1)[1:].astype(np.int32)
    tables = {"tracks": take_entries("tracks", tracks, order[leaving:]), "frames": output.frames | {"n_tracks": counts}}
    return replace(output, tables=output.tables | tables), take_entries("tracks", tracks, order[:leaving])


def _appended(output: Output, tracks: Columns) -> Output:
    """Return the output with these tracks added to its last frame."""
    count, counts = len(tracks["frame"]), output.frames["n_tracks"].copy()
    counts[-1] += count
    tracks = join_rows([output.tracks, tracks | {"frame": np.full(count, output.frames["frame"][-1])}])
    return replace(output, tables=output.tables | {"tracks": tracks, "frames": output.frames | {"n_tracks": counts}})
