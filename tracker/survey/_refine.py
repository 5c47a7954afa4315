"""What takes tracks to measure: each round reconstructs the sample, and hands the next a better config."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from tracker.config import Config, Vertexing
from tracker.data import Columns, Frames
from tracker.physics import GEV_PER_TESLA_CM
from tracker.survey._beam import measure_beam
from tracker.survey._calibrate import calibrate
from tracker.survey._draft import Wishes, with_field
from tracker.survey._holes import measure_inefficiency
from tracker.survey._passes import closer_look, first_look
from tracker.survey._tracks import TrackHits

FEWEST_TRACKS = 30
_SAMPLE_HITS = 150_000
_ROUNDS = 3
_WORTH_THE_BEAM_LINE = 1.03  # times the hits on tracks; searching all of it is slower, and less pure when crowded
_TYPICAL_PT_SPREAD = 0.45  # GeV between the quartiles in hadron collisions; a threshold in pT hardly changes it


@dataclass(frozen=True)
class Refined:
    config: Config
    tracks: int
    """In the last round. With fewer than FEWEST_TRACKS, nothing was measured from them."""
    frames: int
    """With a track."""
    used: float
    """The share of the hits that lie on tracks."""
    median_pt: float


def refine(draft: Config, frames: Frames, wishes: Wishes) -> Refined:
    frames = _first_frames(frames)
    config = guess = wishes.settle(draft)
    result = Refined(config, 0, 0, 0.0, 0.0)
    for number in range(_ROUNDS):
        trial = (
            replace(config, passes=closer_look(config))
            if number
            else replace(config, passes=first_look(config), vertexing=Vertexing())
        )
        fitted, tracks = _reconstruct(trial, frames)
        if number == _ROUNDS - 1 and config.vertexing.layers:
            # With much pile-up, or few tracks in the barrel, seeds miss many collisions and so lose their tracks.
            unseeded = wishes.settle(replace(config, vertexing=Vertexing()))
            other = _reconstruct(replace(unseeded, passes=closer_look(unseeded)), frames)
            if len(other[1].z) > _WORTH_THE_BEAM_LINE * len(tracks.z):
                config, (fitted, tracks) = unseeded, other
        if len(tracks.counts) < FEWEST_TRACKS:
            continue
        if number and not wishes.sets("field.bz"):
            config = with_field(config, _likely_field(tracks))
        layers = calibrate(config.layers, tracks, config.field.bz)
        # The first look allows no holes.
        layers = measure_inefficiency(layers, tracks) if number else layers
        config = wishes.settle(replace(config, layers=layers, beam=measure_beam(guess.beam, fitted)))
        pt = GEV_PER_TESLA_CM * abs(config.field.bz) * float(np.median(tracks.radius))
        result = Refined(config, len(tracks.counts), len(np.unique(fitted["frame"])), len(tracks.z) / len(frames.z), pt)
    return result


def _likely_field(tracks: TrackHits) -> float:
    """The power of two, in T, that gives these tracks the most usual spectrum."""
    low, high = np.quantile(tracks.radius, [0.25, 0.75])
    field = _TYPICAL_PT_SPREAD / (GEV_PER_TESLA_CM * max(high - low, 1e-3))
    return float(2 ** np.clip(np.round(np.log2(field)), -3, 3))


def _first_frames(frames: Frames) -> Frames:
    count = max(1, int(np.searchsorted(frames.offsets, _SAMPLE_HITS, "right")) - 1)
    rows = slice(frames.offsets[count])
    columns = {name: column[rows] for name, column in frames.columns.items()}
    ids, offsets = frames.ids[:count], frames.offsets[: count + 1]
    return frames.with_columns(columns, ids=ids, offsets=offsets, first_hit=0, hit_index=None)


def _reconstruct(config: Config, frames: Frames) -> tuple[Columns, TrackHits]:
    from tracker.pipeline import Engine

    with Engine(config, backend="cpu", schedule="serial", on_bad_frame="skip") as engine:
        (output,) = engine.process([frames])
    rows = output.hit_index
    plane = frames.x[rows].astype(np.float64) + 1j * frames.y[rows].astype(np.float64)
    counts, layer = output.hit_counts.astype(np.int64), frames.layer[rows].astype(np.int64)
    return output.tracks, TrackHits(counts, plane, frames.z[rows].astype(np.float64), layer)
