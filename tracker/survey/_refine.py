"""From layers to a config: a first draft with wide errors, and rounds of tracking that improve it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from tracker.arrays import Integers
from tracker.conditions import Likelihood, TrackHits, check_field, first_frames, measure_scatter, rows_of
from tracker.config import SCATTER, Config, Material, Tube, Vertexing, with_conditions
from tracker.data import Columns, Frames
from tracker.physics import pt_of
from tracker.pipeline import track_finder
from tracker.survey._beam import guess_beam_spot, measure_beam_spot, shows_length
from tracker.survey._calibrate import calibrate, measure_inefficiency
from tracker.survey._given import NO_FIELD_YET, Overrides
from tracker.survey._layers import Geometry
from tracker.survey._measured import generous_layers
from tracker.survey._passes import closer_look, derive_vertexing, first_look
from tracker.survey._solenoid import measure_solenoid
from tracker.survey._stereo import layers_without_angles, measure_crossings
from tracker.survey._strip_angles import check_strip_angles

_BEAM_PIPE = 0.0023  # x/X0 of 0.8 mm of beryllium
_PIPE_RADIUS = 0.8  # of the innermost layer's, which is built as close to the pipe as it can be


def first_draft(geometry: Geometry) -> Config:
    """The measured layers, with errors as large as those of a coarse strip detector."""
    layers = generous_layers(geometry.layers)
    pipe = Tube(_PIPE_RADIUS * min(layer.r[0] for layer in layers), _BEAM_PIPE)
    beam = guess_beam_spot(layers, geometry.frames)
    vertexing = derive_vertexing(layers)
    return Config(NO_FIELD_YET, layers, (), beam, Material((pipe,)), vertexing, input=geometry.input)


FEWEST_TRACKS = 30  # fewer would give errors worse than the wide first guess
_RECONSTRUCTED_HITS = 150_000  # in each round, which keeps `init` to seconds
_ROUNDS = 3  # a first look with wide errors, then two with measured ones
_WORTH_THE_BEAM_LINE = 1.03  # times the hits on tracks; searching all of it is slower, and less pure when crowded


@dataclass(frozen=True)
class Refined:
    config: Config
    tracks: int
    """In the last round. With fewer than FEWEST_TRACKS, nothing was measured from them."""
    has_length: bool
    """This is true if the tracks show the length of the beam spot."""
    used: float
    """The share of the hits that lie on tracks."""
    median_pt: float
    has_centre: bool = False
    """This is true if the tracks show where the beam lies in x and y."""
    without_angles: tuple[int, ...] = ()
    """These layers look like stereo modules, but their strips have no angle."""


class _Found(NamedTuple):
    fitted: Columns
    tracks: TrackHits
    rows: Integers
    """The tracks' hits have these rows in the frames."""


def refine(geometry: Geometry, given: Overrides) -> Refined:
    """Each round reconstructs the first frames, and hands the next a better config."""
    frames = first_frames(geometry.frames, _RECONSTRUCTED_HITS)
    config = guess = given.settle(first_draft(geometry))
    known = None if "layers" in given.by_key else np.array([own.known_errors for own in geometry.layers]).T
    result = Refined(config, 0, False, 0.0, 0.0)
    for number in range(_ROUNDS):
        if number:
            found = _reconstruct(replace(config, passes=closer_look(config)), frames)
        else:
            config, found = _first_tracks(config, frames)
        is_followed = bool(number and config.passes[0].seed)
        if number == _ROUNDS - 1 and config.vertexing.layers and not is_followed:
            # With much pile-up, or few tracks in the barrel, seeds miss many collisions and so lose their tracks.
            unseeded = given.settle(replace(config, vertexing=Vertexing()))
            other = _reconstruct(replace(unseeded, passes=closer_look(unseeded)), frames)
            if len(other.tracks.z) > _WORTH_THE_BEAM_LINE * len(found.tracks.z):
                config, found = unseeded, other
        fitted, tracks, rows = found
        if len(tracks.counts) < FEWEST_TRACKS:
            # A few tracks still show where the beam is, and a search around that place finds more.
            if len(tracks.counts):
                seen = measure_beam_spot(config.beam, fitted, config.layers, config.field.bz)
                config = given.settle(replace(config, beam=replace(config.beam, x=seen.x, y=seen.y)))
                result = result if result.tracks else Refined(config, 0, False, 0.0, 0.0)
            continue
        likelihood = Likelihood.of(config, tracks, known)
        if not (given.sets("field.solenoid") or config.field.map or config.field.is_off):
            solenoid = measure_solenoid(likelihood)
            config = replace(config, field=replace(config.field, solenoid=solenoid))
        crossings = measure_crossings(config, frames, rows, tracks, fitted["eta"])
        # Only a followed track has every hit of its layers. Any other gives a lower bound.
        if is_followed or crossings > config.overlaps.crossings:
            config = replace(config, overlaps=replace(config.overlaps, crossings=crossings))
        layers = calibrate(likelihood.in_field(config), tries_alignment=not number)
        # The first look allows no holes.
        layers = measure_inefficiency(layers, tracks) if number else layers
        beam = measure_beam_spot(guess.beam, fitted, layers, config.field.bz)
        config = given.settle(replace(config, layers=layers, beam=beam))
        pt = pt_of(float(np.median(tracks.radius)), config.field.bz)
        used, has_centre = len(tracks.z) / len(frames.z), beam.sigma_xy != guess.beam.sigma_xy
        unpaired = layers_without_angles(layers, frames, rows) if number == _ROUNDS - 1 else ()
        result = Refined(config, len(tracks.counts), shows_length(fitted), used, pt, has_centre, unpaired)
    check_strip_angles(replace(config, passes=closer_look(config)[:1]), frames, track_finder())
    if config.field.is_off:
        check_field(config, frames, track_finder())
    return result


_ROOMY_CHI2 = (
    1.0  # A larger median chi2 / ndf shows that the errors of the draft are not as wide as they are meant to be.
)


def _first_tracks(draft: Config, frames: Frames) -> tuple[Config, _Found]:
    """Find tracks with the draft, and widen its errors if modules are further out of place than they allow.

    The cuts would else keep only soft tracks, whose scatter passes for that of thick layers.
    """

    def trial(config: Config) -> Config:
        return replace(config, passes=first_look(config, len(frames.x)), vertexing=Vertexing())

    fitted, tracks, _ = found = _reconstruct(trial(draft), frames)
    is_roomy = len(tracks.counts) >= FEWEST_TRACKS and np.median(fitted["chi2"] / fitted["ndf"]) < _ROOMY_CHI2
    if is_roomy or not (alignment := measure_scatter(frames, trial(draft), track_finder())):
        return draft, found
    wider = with_conditions(draft, {SCATTER: alignment})
    return wider, _reconstruct(trial(wider), frames)


def _reconstruct(config: Config, frames: Frames) -> _Found:
    find = track_finder()
    output = find(config, frames)
    tracks = TrackHits.found(output, find.prepared(config, frames), config.layers)
    return _Found(output.tracks, tracks, rows_of(frames, output.hit_index))
