"""Refuses a file whose `strip_angle` has the wrong sign or unit, which would else pass for misalignment."""

import math

import numpy as np

from tracker.arrays import Integers
from tracker.conditions import TrackFinder, first_frames, rows_of
from tracker.config import Config, Layer
from tracker.data import Frames
from tracker.errors import TrackerError
from tracker.survey._stereo import LEAST_ANGLE, angles_of, layers_of_strips

_TRIAL_HITS = 30_000  # The first frames with so many hits have hundreds of tracks.
_LEAST_STEREO = LEAST_ANGLE / 2  # One face of a stereo module is turned by at least this angle.
_SIGNIFICANT = 3.5  # A gain counts from so many standard deviations on.
_LEAST_DEGREES = math.degrees(_LEAST_STEREO)
_MORE = 1.2  # Other angles are clearly better if they put so many times the strips on tracks.


def check_strip_angles(config: Config, sample: Frames, find: TrackFinder) -> None:
    """Raise if the angles, with the other sign or taken as degrees, put clearly more of the strips on tracks.

    The barrel and the two end caps are judged apart, since their conventions are easily mixed up.
    """
    frames = first_frames(sample, _TRIAL_HITS)
    is_strip, angles = np.isin(frames.layer, layers_of_strips(config.layers)), angles_of(frames)
    if not (is_turned := is_strip & (np.abs(angles) >= _LEAST_STEREO)).any():
        return
    readings = {("has the wrong sign", "Change its sign"): -1.0}
    if np.abs(angles[is_strip]).max() > math.degrees(_LEAST_STEREO):
        readings["is in degrees", "Give it in rad"] = math.pi / 180
        readings["is in degrees and has the wrong sign", "Give it in rad and change its sign"] = -math.pi / 180
    part_of = np.array([_part_of(layer) for layer in config.layers])[frames.layer]
    is_judged = np.isin(frames.layer, frames.layer[is_turned])
    parts = {name: is_judged & (part_of == name) for name in np.unique(part_of[is_turned]).tolist()}

    def owners(factor: float) -> Integers:
        """Return the track of each hit, or -1, if the angles are multiplied by this factor."""
        trial = frames.with_columns({"strip_angle": angles * np.float32(factor)})
        output, track = find(config, trial), np.full(len(angles), -1)
        track[rows_of(frames, output.hit_index)] = np.repeat(np.arange(len(output.hit_counts)), output.hit_counts)
        return track

    before, trials = owners(1.0), {reading: owners(factor) for reading, factor in readings.items()}
    # Each reading is tried on the whole detector, and judged on the parts that gain by it.
    verdicts = []
    for reading, after in trials.items():
        wrong = [name for name, own in parts.items() if np.sum(after[own] >= 0) > _MORE * np.sum(before[own] >= 0)]
        rows = is_judged & np.isin(part_of, wrong)
        if _gains_beyond_chance(before[rows], after[rows]):
            verdicts.append((int(np.sum(after[rows] >= 0)), int(np.sum(before[rows] >= 0)), wrong, reading))
    if verdicts:
        strips, own_strips, wrong, (fault, remedy) = max(verdicts, key=lambda verdict: verdict[0] - verdict[1])
        place = "" if len(wrong) == len(parts) else f" on {' and '.join(wrong)}"
        raise TrackerError(
            f"{frames.source}: the column {config.input.strip_angle or 'strip_angle'!r} {fault}{place}: with that "
            f"mended, tracks in the first frames hold {strips:,} strips instead of {own_strips:,}. {remedy}. With a "
            "positive angle, strips run to smaller phi as z rises on a cylinder, or as r rises on a disc at either end"
        )


def _part_of(layer: Layer) -> str:
    return f"the discs at z {'<' if layer.position < 0 else '>'} 0" if layer.is_disc else "the cylinders"


def _gains_beyond_chance(before: Integers, after: Integers) -> bool:
    """Compare the track of each hit, or -1, in two searches. The hits of one track are won or lost together."""
    won, lost = (np.bincount(new[(new >= 0) & (old < 0)]) for new, old in ((after, before), (before, after)))
    return bool(won.sum() - lost.sum() > _SIGNIFICANT * math.sqrt(won @ won + lost @ lost))
