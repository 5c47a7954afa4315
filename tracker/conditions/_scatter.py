"""Measures by how much hits scatter beyond their errors, as they do where modules are out of place."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from tracker.arrays import Floats
from tracker.conditions._beam import any_beam, beam_doubt, with_beam
from tracker.conditions._likelihood import ALIGNMENT, MATERIAL, Likelihood, sizes_of
from tracker.conditions._sample import TrackFinder, first_frames
from tracker.conditions._track_hits import TrackHits
from tracker.config import SCATTER, Config, Layer, with_conditions
from tracker.data import Frames

_HITS = 60_000  # They have the stiff tracks that measure each layer to a few percent.
_FEWEST_TRACKS = 30
_MOST_ROUNDS = 8
_PT_MIN = 0.4  # Above so many GeV, a track's windows are narrow enough to be widened.
_CHANCE_CELLS = 40.0  # This bounds the time of a search whose windows are too wide for its frame.
_UNBIASED_SCORE = 4.0  # These are odds of 50 to 1. A higher score would keep only the tracks that scatter least.
_ROOM = 1.6  # A search allows for so many times the scatter that was last seen, since its cuts hide the tails.
_FILLED = 0.85  # The cuts have hidden nothing if the scatter is below this share of what the search allowed for.
_BLIND_STEP = 4  # Where a search finds no tracks, the next allows for so many times as much.
_WIDEST = 0.03  # No module is out of place by a larger share of its layer's inner radius.
_CROWDED = 0.12  # Beyond this share of the distance between a frame's hits, chance hits fill the windows.
_HARMLESS = 1.25  # Scatter that raises the chi2 of stiff tracks by less than this factor costs no track.
_MEDIAN_ERROR = 2.5  # Over sqrt(tracks), this is about three relative errors of a median chi2.


def measure_scatter(frames: Frames, config: Config, find: TrackFinder) -> tuple[float, ...] | None:
    """Return the `alignment` in cm that each layer needs, or None if the config's errors are wide enough.

    The beam may be wrong, and so may the material and the strength of the field. What falls with momentum is not
    taken for scatter. `with_conditions(config, {SCATTER: values})` gives the config to reconstruct with.
    """
    frames, given = first_frames(frames, _HITS), sizes_of(config.layers)
    least = np.sqrt(given[ALIGNMENT])
    widest = np.maximum(_widest(frames, config.layers), least)
    # Modules are placed less exactly the further out they are.
    radii = np.array([layer.r[0] for layer in config.layers])
    finest = min(layer.resolution[0] for layer in config.layers) * np.sqrt(radii / radii.min())
    allowed, likelihood, sizes = least, None, given
    for _ in range(_MOST_ROUNDS):
        trial = _search(with_conditions(config, {SCATTER: allowed.tolist()}), frames)
        tracks = TrackHits.found(find(trial, frames), find.prepared(trial, frames), config.layers)
        if len(tracks.counts) < _FEWEST_TRACKS:
            if likelihood or (allowed >= widest).all():
                break
            allowed = np.minimum(_BLIND_STEP * np.maximum(allowed, finest), widest)
            continue
        likelihood = Likelihood.of(config, tracks, np.array([own.resolution for own in config.layers]).T)
        likelihood = likelihood.in_field(config)
        sizes = _fitted(likelihood, given, np.maximum(allowed, finest), [ALIGNMENT])
        seen = np.sqrt(sizes[ALIGNMENT])
        if np.median(allowed / seen) * _FILLED > 1 or not _is_harmful(likelihood, sizes, given):
            break
        allowed = np.clip(_ROOM * seen, least, widest)
    if likelihood is None:
        return None
    seen = np.sqrt(sizes[ALIGNMENT])
    if not _is_harmful(likelihood, _fitted(likelihood, given, seen, [MATERIAL, ALIGNMENT]), given):
        return None
    # The last digits of a fit differ between machines.
    return tuple(max(float(f"{value:.2g}"), own.alignment) for value, own in zip(seen, config.layers, strict=True))


def _widest(frames: Frames, layers: Sequence[Layer]) -> Floats:
    """Return the most scatter in cm that a search can allow for on each layer."""
    hits = np.bincount(frames.layer[frames.layer >= 0], minlength=len(layers)) / max(len(frames), 1)
    areas = np.array([math.pi * sum(layer.r) * layer.length for layer in layers])
    radii = np.array([layer.r[0] for layer in layers])
    return np.asarray(np.minimum(_WIDEST * radii, _CROWDED * np.sqrt(areas / (hits + 1))))


def _search(config: Config, frames: Frames) -> Config:
    """Return the first pass alone, for stiff tracks. Wide errors lower their scores, and blur the place of the beam."""
    config = with_beam(config, any_beam(frames, config, beam_doubt(config.layers)))
    first = config.passes[0]
    limits = {"pt_min": max(first.pt_min, _PT_MIN), "chance_cells": first.chance_cells or _CHANCE_CELLS}
    return replace(config, passes=(replace(first, min_score=_UNBIASED_SCORE, **limits),))


def _fitted(likelihood: Likelihood, given: Floats, start: Floats, rows: list[int]) -> Floats:
    """Fit these rows of the sizes, from an `alignment` of `start`. The resolutions are known, and have no size."""
    sizes, is_free = given.copy(), np.zeros(given.shape, bool)
    sizes[:MATERIAL], sizes[ALIGNMENT], is_free[rows] = 0, start**2, True
    return likelihood.fit(sizes, is_free)


def _is_harmful(likelihood: Likelihood, sizes: Floats, given: Floats) -> bool:
    """Tell whether the tracks would have a much larger chi2 with the given `alignment` than with that of `sizes`."""
    without = sizes.copy()
    without[ALIGNMENT] = given[ALIGNMENT]
    return likelihood.chi2_ratio(without, sizes) > harmless_factor(likelihood.tracks)


def harmless_factor(tracks: int) -> float:
    """Return the factor on the median chi2 of so many tracks that is harmless, or may be chance."""
    return _HARMLESS * (1 + _MEDIAN_ERROR / math.sqrt(tracks))
