"""Each track's particle and each particle's track."""

from typing import NamedTuple

import awkward as ak
import numpy as np

from tracker.arrays import Integers, Mask
from tracker.quality._matching import Matches, Particles

_KINDS = ("short", "fake", "duplicate", "matched", "unlisted", "fragment")
_COPIED = {"pdg": np.int32, "charge": np.int32, "primary": bool} | dict.fromkeys(
    ("pt", "eta", "phi", "vx", "vy", "vz"), np.float32
)


class MatchTables(NamedTuple):
    """A row for each track, in the order of the result, and for each particle, frame by frame."""

    tracks: ak.Array
    particles: ak.Array


def match_tables(
    rows: Integers, frame: Integers, own: Mask, matches: Matches, particles: Particles, before: int
) -> MatchTables:
    """For a window with the tracks in `rows`, of which `own` are its own. Earlier ones had `before` particles."""
    number = np.append(before + particles.number, -1)
    kind = np.select(
        [~matches.counts, matches.fake, matches.duplicate, matches.matched, matches.particle < 0], range(5), 5
    )
    tracks = {
        "track": rows[own],
        "frame": frame[own],
        "kind": ak.to_packed(ak.Array(_KINDS)[kind[own]]),
        "particle": number[matches.particle[own]],
        "purity": matches.purity[own].astype(np.float32),
        "layers": matches.layers_found[own].astype(np.int32),
    }
    track, best = np.full(len(particles.layers), -1), matches.matched & ~matches.duplicate
    track[matches.particle[best]] = rows[best]
    columns = {
        "particle": number[:-1],
        "frame": particles.frame,
        "track": track,
        "layers": particles.layers.astype(np.int32),
        "reconstructed": particles.counted,
    }
    if particles.columns is not None:
        columns["particle_id"] = particles.columns["particle_id"]
        columns |= {name: particles.columns[name].astype(kind) for name, kind in _COPIED.items()}
    listed = np.flatnonzero(particles.own)
    listed = listed[np.argsort(number[listed])]
    return MatchTables(ak.Array(tracks), ak.Array({name: column[listed] for name, column in columns.items()}))


def joined(parts: list[MatchTables]) -> MatchTables:
    tracks, particles = (ak.concatenate(tables) for tables in zip(*parts, strict=True))
    return MatchTables(ak.to_packed(tracks[np.argsort(np.asarray(tracks.track))]), particles)
