"""Tells from the hits whether the magnet was on. They cannot show how strong its field was, but they show if it bent.

A track's inner and outer part each have a curvature. A field makes the two equal, while scattering and the errors of
hits leave them unrelated. Displaced modules can make them equal too, but bend all tracks that cross them alike.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from msgspec.structs import asdict

from tracker.arrays import Floats, Integers, Mask
from tracker.conditions._check import LEAST_SHARE_USED, lack_momenta, look_stiff
from tracker.conditions._sample import TrackFinder, first_frames
from tracker.conditions._track_hits import TrackHits
from tracker.config import Config, Field, with_conditions
from tracker.data import Frames
from tracker.errors import TrackerError
from tracker.physics import circle_curvature, pt_of

_HITS = 30_000  # The first frames with so many hits have thousands of tracks, of which a few dozen would do.
_FEWEST_TRACKS = 12
_AGREEMENT = 4.0  # Two curvatures agree if their sum is so many times their difference.
# Scattering between the hits gives both parts a little of the same kink, so up to this share agrees by chance.
_CHANCE = 0.2
_PLAIN = 0.35  # Tracks plainly bend if this share agrees,
_SIGNIFICANT = 5.0  # and if that exceeds chance by so many standard deviations.
_LARGEST_DISTORTION = 0.2  # No built detector is so far out of shape that it gives a track this sagitta, in cm.
_FAR_MORE = 1.5  # One assumption beats another if it puts so many times the hits on tracks.
_MORE = 1.1  # A field is too weak to use if a search for straight tracks puts so many times the hits on tracks.
_TRIED_FIELDS = (0.5, 2.0)  # These are in T. A search finds most tracks if its field is right within a factor of two.


@dataclass(frozen=True)
class _Bends:
    """Each track with hits on four layers has an entry. They are sorted so that neighbours cross the same modules."""

    inner: Floats
    outer: Floats
    whole: Floats
    """These three are curvatures in 1/cm: without the last hit, without the first, and from the first to the last."""
    length: Floats
    hits: int
    """So many hits are on any track."""
    lack_momenta: bool

    @classmethod
    def found(cls, config: Config, frames: Frames, find: TrackFinder) -> Self:
        output = find(config, frames)
        tracks = TrackHits.found(output, find.prepared(config, frames), config.layers)
        rows = _four_hits(tracks)
        rows = rows[:, np.lexsort([np.angle(tracks.xy[rows[1]]), tracks.z[rows[3]] > 0, *tracks.layer[rows]])]
        a, b, c, d = tracks.xy[rows]
        inner, outer, whole = circle_curvature(a, b, c), circle_curvature(b, c, d), circle_curvature(a, b, d)
        return cls(inner, outer, whole, np.abs(d - a), len(tracks.xy), lack_momenta(output.tracks))

    @property
    def are_plain(self) -> bool:
        """The difference between two neighbours is free of what the modules do, but is 0 in a beam of equal tracks."""
        if len(self.whole) < _FEWEST_TRACKS:
            return False
        is_large = np.abs(self.whole) * self.length**2 / 8 > _LARGEST_DISTORTION
        return _is_plain(_agree(np.diff(self.inner), np.diff(self.outer))) or _is_plain(
            _agree(self.inner, self.outer) & is_large
        )

    def exceeds(self, other: Self, factor: float, frames: Frames) -> bool:
        """Tell whether these tracks have so many times the hits of the others, and more than chance would give."""
        return self.hits > max(factor * other.hits, LEAST_SHARE_USED * len(frames.x))

    @property
    def radius(self) -> float:
        """This is the median radius of curvature, in cm."""
        return 1 / max(float(np.median(np.abs(self.whole))), 1e-12)


def _four_hits(tracks: TrackHits) -> Integers:
    """Return the rows of four hits on different layers, spread evenly, for each track (last axis) that has them."""
    is_first_on_layer = (np.diff(tracks.layer, prepend=-1) != 0) | (np.diff(tracks.track, prepend=-1) != 0)
    rows = np.flatnonzero(is_first_on_layer)
    counts = np.bincount(tracks.track[rows], minlength=len(tracks.counts))
    first, counts = (np.cumsum(counts) - counts)[counts >= 4], counts[counts >= 4]
    # The layers crowd near the beam, so the inner of the two middle hits is taken half way through the list.
    places = [0 * counts, (counts - 1) // 2, np.maximum(3 * (counts - 1) // 4, (counts + 1) // 2), counts - 1]
    return np.asarray(rows[first + np.array(places)])


def _agree(inner: Floats, outer: Floats) -> Mask:
    return np.abs(inner + outer) > _AGREEMENT * np.abs(inner - outer)


def _is_plain(agrees: Mask) -> bool:
    error = math.sqrt(_CHANCE * (1 - _CHANCE) / len(agrees))
    return bool(agrees.mean() > max(_PLAIN, _CHANCE + _SIGNIFICANT * error))


def _in_field(config: Config, bz: float) -> Config:
    """Return the config with a uniform field of so many T."""
    return with_conditions(config, {f"field.{key}": value for key, value in asdict(Field(bz)).items()})


def check_field(config: Config, sample: Frames, find: TrackFinder) -> dict[str, float]:
    """Raise if the tracks bend although the field is off, or if they are straight and the config's field loses them.

    A field that the user has stated stays unless it is too weak to use. The value that contradicts it is returned.
    """
    frames, origin, bz = first_frames(sample, _HITS), config.origin_of("field.bz"), config.field.bz
    if config.field.is_off:
        _refuse_bent_tracks(config, frames, find)
        return {}
    straight = _Bends.found(_in_field(config, 0.0), frames, find)
    if len(straight.whole) < _FEWEST_TRACKS or straight.are_plain:
        return {}
    # Particles that are truly stiff do not bend either, but the config finds them. It loses those that scatter.
    own = _Bends.found(config, frames, find)
    if not look_stiff(config, pt_of(straight.radius, bz)):
        if own.lack_momenta and straight.exceeds(own, _MORE, frames):
            raise TrackerError(
                f"field.bz = {bz:g} T bends the tracks less than scattering does. So it gives no momenta, and a search "
                f"with it loses {1 - own.hits / straight.hits:.0%} of them. Pass --set field.bz=0, which finds them as "
                "straight tracks, or correct the field"
            )
    elif origin != "file" and straight.exceeds(own, _FAR_MORE, frames):
        if origin == "stated":
            return {"field.bz": 0.0}
        raise TrackerError(
            f"the tracks do not bend, although the preset has field.bz = {bz:g}. So most would be lost, and the rest "
            "would get false momenta. If the magnet was off, pass --set field.bz=0. If it was on and the particles "
            f"are that stiff, state its field with --set field.bz={bz:g}"
        )
    return {}


def _refuse_bent_tracks(config: Config, frames: Frames, find: TrackFinder) -> None:
    best = straight = _Bends.found(config, frames, find)
    # A strong field hides its tracks from a search for straight ones. But a search in a field picks the few straight
    # tracks that look bent by chance, so it counts only if it finds far more.
    for bz in _TRIED_FIELDS:
        if best.are_plain or straight.hits * _FAR_MORE > len(frames.x):
            break
        if (bent := _Bends.found(_in_field(config, bz), frames, find)).exceeds(best, _FAR_MORE, frames):
            best = bent
    if best.are_plain:
        raise TrackerError(
            f"field.bz is 0, but the tracks bend, with a median radius of {best.radius / 100:.2g} m. So the magnet "
            "was on, and straight lines would lose or distort them. Give its field with --set field.bz=TESLA or "
            "--set field.map=FILE, or use the hits that were taken with the field off"
        )
