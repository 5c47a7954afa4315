"""Finds tracks in a detector that is not aligned yet, with wider errors and with the beam that the hits show."""

import math
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from tracker.alignment._fit import looseness
from tracker.alignment._tracks import usable_tracks
from tracker.arrays import Floats
from tracker.conditions import Sample, TrackFinder, check_field, doubts_about, first_frames, settle
from tracker.config import CONDITIONS, Alignment, Config, condition, with_origins
from tracker.data import Frames
from tracker.errors import TrackerError

WIDTHS = (0.01, 0.03, 0.1)
"""The first round widens the errors of the innermost layer by one of these, in cm."""
TRIED_HITS = 20_000
"""The functions that try a config take about so many hits."""
_CHECKED_HITS = 60_000
_GAIN = 1.05  # A wider error is taken if it puts this many times the hits on tracks.
_PLENTY = 0.6  # With this share of the hits on tracks, none is tried.
BEAM_LINE = ("beam.x", "beam.y", "beam.dx_dz", "beam.dy_dz")


def widened(config: Config, width: float, keeps_stated: bool = True) -> Config:
    """Return the config for hits that have been moved, and may still be off by `width` times `looseness`."""
    layers = tuple(
        replace(layer, alignment=math.hypot(layer.alignment * keeps_stated, width * own))
        for layer, own in zip(config.layers, looseness(config.layers).tolist(), strict=True)
    )
    return with_origins(replace(config, layers=layers, alignment=Alignment()), config.origins)


def with_beam_motion(config: Config, motion: Floats) -> Config:
    (dx, dy, _, about_x, about_y, _), beam = motion.tolist(), config.beam
    beam = replace(beam, x=beam.x + dx, y=beam.y + dy, dx_dz=beam.dx_dz + about_y, dy_dz=beam.dy_dz - about_x)
    try:
        return with_origins(replace(config, beam=beam), config.origins)
    except ValueError:
        raise TrackerError(
            "the tracks do not agree on a beam inside the detector. Check that the config is this detector's"
        ) from None


def beam_motion(config: Config, values: Mapping[str, Any]) -> list[float]:
    """Return the six constants that take the config's beam line to the one that these conditions give."""
    dx, dy, dx_dz, dy_dz = (values.get(key, condition(config, key)) - condition(config, key) for key in BEAM_LINE)
    return [dx, dy, 0, -dy_dz, dx_dz, 0]


def measured_conditions(config: Config, frames: Frames, find: TrackFinder) -> dict[str, Any]:
    """Return the values of beam and readout in which the hits contradict the config, even if it states them."""
    sample = Sample()
    sample.add(find(config, first_frames(frames, _CHECKED_HITS)))
    if not (doubts := doubts_about(config, sample) & {"beam", "readout"}):
        return {}
    settled = settle(config, doubts, frames, find)
    values = {key: condition(settled.config, key) for key in CONDITIONS} | dict(settled.contradicted)
    return {
        key: own for key, own in values.items() if key.startswith(("beam", "readout")) and own != condition(config, key)
    }


def require_field(name: str, config: Config, frames: Frames, find: TrackFinder) -> None:
    """Refuse tracks that bend where the field is taken to be off, and the reverse. Either would spoil the constants."""
    sample = Sample()
    if not config.field.is_off:
        sample.add(find(config, frames))
        if "field" not in doubts_about(config, sample):
            return
    try:
        # With a stated field, straight tracks give a value and no error.
        is_wrong = bool(check_field(with_origins(config, {**config.origins, "field.bz": "stated"}), frames, find))
    except TrackerError:
        is_wrong = True
    if is_wrong and config.field.is_off:
        raise TrackerError(f"{name}: its tracks bend, so the field was not off; give it before --field-off")
    if is_wrong:
        raise TrackerError(f"{name}: its tracks do not bend, so the field was off; give it after --field-off")


def first_width(config: Config, frames: Frames, find: TrackFinder) -> float:
    """Return the narrowest width beyond which few more hits get on tracks."""
    best, most = WIDTHS[0], 0.0
    for width in WIDTHS:
        share = used_share(widened(config, width), frames, find)
        if most and share <= _GAIN * most:
            break
        best, most = width, share
        if share > _PLENTY:
            break
    return best if most else WIDTHS[0]


def used_share(config: Config, frames: Frames, find: TrackFinder) -> float:
    """Return the share of the hits that lie on tracks which an alignment can use."""
    output = find(config, frames)
    return float(output.hit_counts[usable_tracks(output, config)].sum() / max(len(frames.x), 1))
