"""From a hits file to a config: a first draft, rounds that improve it, and a record of what was measured or assumed."""

import dataclasses
import os
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from tracker.conditions import Likelihood, TrackHits, between_discs, first_frames
from tracker.config import (
    Config,
    Field,
    Input,
    Layer,
    Material,
    Tube,
    Vertexing,
    conditions_set_by,
    config_from_builtins,
    plain,
)
from tracker.data import Columns, Frames
from tracker.errors import TrackerError
from tracker.io import (
    atomic_path,
    base_name,
    file_key,
    preset_for,
    readable,
    recorded_config,
    survey_hits,
    unknown_field,
)
from tracker.physics import pt_of
from tracker.pipeline import track_finder
from tracker.survey._beam import FEWEST_FRAMES, guess_beam_spot, measure_beam_spot
from tracker.survey._calibrate import calibrate, measure_inefficiency
from tracker.survey._layers import Geometry, find_geometry, generous_layers
from tracker.survey._passes import closer_look, derive_vertexing, first_look
from tracker.survey._solenoid import measure_solenoid
from tracker.survey._toml import render
from tracker.urls import hide_secrets


@dataclass(frozen=True)
class Description:
    config: Config
    report: list[str]
    """What was measured and what assumed, as lines of text."""
    toml: str


def describe_detector(path: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> Description:
    """Measure the detector of a hits file. Settings in `overrides` are taken as given. Truth is never read."""
    name, given = hide_secrets(os.fspath(path)), Overrides(overrides or {})
    survey = survey_hits(path, given.input())
    if survey.unit_is_assumed and _records_config(path):
        survey = dataclasses.replace(survey, unit_is_assumed=False)
    geometry = find_geometry(name, survey)
    given = given if given.states_field else _with_recorded_field(path, given)
    refined = refine(geometry, given)
    assumed = list(_assumed(refined, given))
    if survey.true_positions and not any("resolution" in key for key in given.by_key):
        assumed.append(
            "perfect sensors, as true positions show no resolution: give one with --set 'layers.*.resolution=[U, V]'"
        )
    sections = {
        "Read": [*survey.notes, *geometry.notes, *given.notes],
        "Measured": list(_measured(geometry, refined, given)),
        "Assumed": assumed,
    }
    report = [line for title, notes in sections.items() if notes for line in (f"{title}:", *(f"- {n}" for n in notes))]
    title = f"The detector of {base_name(name)}, as `tracker init` found it. Units are cm, GeV, T and rad."
    hit_counts = [measured.hits for measured in geometry.layers]
    return Description(refined.config, report, render(refined.config, [title, "", *report], hit_counts))


def _records_config(path: str | os.PathLike[str]) -> bool:
    """Only `simulate` records one, even one that cannot be used here, and its files are in cm."""
    try:
        return recorded_config(path) is not None
    except TrackerError:
        return True


def write_config(
    path: str | os.PathLike[str], output: str | os.PathLike[str], overrides: Mapping[str, Any], overwrite: bool
) -> Description:
    if file_key(output) == file_key(path):
        raise TrackerError(f"{output}: is the input, and cannot be the output too")
    with atomic_path(output, overwrite) as scratch:
        description = describe_detector(path, overrides)
        if readable(description.toml) != description.toml:
            raise TrackerError(
                f"{output}: a config is UTF-8 text, and the path of the field map is not; rename the map"
            )
        scratch.write_text(description.toml, "utf-8")
    return description


_BEAM_PIPE = 0.0023  # x/X0 of 0.8 mm of beryllium
_PIPE_RADIUS = 0.8  # of the innermost layer's, which is built as close to the pipe as it can be
_NO_FIELD_YET = Field(0.5)  # A draft must have a field, which the user's or the file's then replaces.


def first_draft(geometry: Geometry) -> Config:
    """The measured layers, with errors as large as those of a coarse strip detector."""
    layers = generous_layers(geometry.layers)
    pipe = Tube(_PIPE_RADIUS * min(layer.r[0] for layer in layers), _BEAM_PIPE)
    beam = guess_beam_spot(layers, geometry.frames)
    vertexing = derive_vertexing(layers)
    return Config(_NO_FIELD_YET, layers, (), beam, Material((pipe,)), vertexing, input=geometry.input)


@dataclass(frozen=True)
class Overrides:
    """The user's settings, which win over all that is measured or derived."""

    by_key: Mapping[str, Any]
    notes: tuple[str, ...] = ()
    """These sentences name the settings that were taken from the hits file."""

    @property
    def states_field(self) -> bool:
        return "field.bz" in conditions_set_by(self.by_key) and (self.sets("field.bz") or self.sets("field.map"))

    def sets(self, key: str) -> bool:
        """Whether a key such as "field.bz" is set, by itself or with its table."""
        table, _, name = key.partition(".")
        return key in self.by_key or (isinstance(whole := self.by_key.get(table), Mapping) and name in whole)

    def input(self) -> Input:
        """The `[input]` table, which is needed before any layer is known. Checks all keys that can be by then."""
        layers = tuple(Layer("cylinder", (r, r), (-r, r), (1.0, 1.0), 0.0) for r in (1e3, 2e3, 3e3, 4e3))
        blank = Config(_NO_FIELD_YET, layers)
        # A map would not cover these layers.
        later = ("layers", "passes", "vertexing", "material", "field" if self.sets("field.map") else "field.map")
        return self._apply(plain(blank), *later).input

    def settle(self, draft: Config) -> Config:
        """Round what was measured, and derive from it what the user left open."""
        table = plain(replace(draft, beam=between_discs(draft.beam, draft.layers))) | {"passes": []}
        table["layers"] = [_rounded(layer) | {"r": layer["r"], "z": layer["z"]} for layer in table["layers"]]
        table |= {name: _rounded(table[name]) for name in ("beam", "material", "overlaps")}
        table["field"] |= {"solenoid": _rounded(table["field"].get("solenoid"))} if draft.field.solenoid else {}
        return self._apply(plain(self._apply(table, "input", "passes")), "input")

    def _apply(self, table: dict[str, Any], *later: str) -> Config:
        overrides = {key: value for key, value in self.by_key.items() if not key.startswith(later)}
        return config_from_builtins(table, overrides, "the measured config")


def _with_recorded_field(path: str | os.PathLike[str], given: Overrides) -> Overrides:
    """Add the field and the readout that the file records. A file that records none is refused."""
    of_field = {key: value for key, value in given.by_key.items() if key.startswith("field")}
    if (recorded := recorded_config(path, of_field)) is None:
        advice = "Add --set field.bz=TESLA, with the sign of the field along z, or --set field.map=FILE"
        if preset := preset_for(path, given.input()):
            advice += f". The hits also fit the preset {preset.name}, whose field is {preset.bz:+g} T"
        raise unknown_field(path, advice)
    taken: dict[str, Any] = {"field": plain(recorded.field)}
    notes = [f"the field that the file records, which is {recorded.field.bz:+g} T at its centre"]
    if recorded.readout.continuous and not given.sets("readout.continuous"):
        taken["readout.continuous"] = True
        notes.append("the readout that the file records, which is continuous")
    return Overrides(taken | {key: value for key, value in given.by_key.items() if key not in of_field}, tuple(notes))


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return float(f"{value:.3g}") if isinstance(value, float) else value


_FEWEST_TRACKS = 30  # fewer would give errors worse than the wide first guess
_RECONSTRUCTED_HITS = 150_000  # in each round, which keeps `init` to seconds
_ROUNDS = 3  # a first look with wide errors, then two with measured ones
_WORTH_THE_BEAM_LINE = 1.03  # times the hits on tracks; searching all of it is slower, and less pure when crowded


@dataclass(frozen=True)
class Refined:
    config: Config
    tracks: int
    """In the last round. With fewer than _FEWEST_TRACKS, nothing was measured from them."""
    frames: int
    """With a track."""
    used: float
    """The share of the hits that lie on tracks."""
    median_pt: float


def refine(geometry: Geometry, given: Overrides) -> Refined:
    """Each round reconstructs the first frames, and hands the next a better config."""
    frames = first_frames(geometry.frames, _RECONSTRUCTED_HITS)
    config = guess = given.settle(first_draft(geometry))
    known = None if "layers" in given.by_key else np.array([own.known_errors for own in geometry.layers]).T
    result = Refined(config, 0, 0, 0.0, 0.0)
    for number in range(_ROUNDS):
        trial = (
            replace(config, passes=closer_look(config))
            if number
            else replace(config, passes=first_look(config), vertexing=Vertexing())
        )
        fitted, tracks = _reconstruct(trial, frames)
        if number == _ROUNDS - 1 and config.vertexing.layers and not trial.passes[0].seed:
            # With much pile-up, or few tracks in the barrel, seeds miss many collisions and so lose their tracks.
            unseeded = given.settle(replace(config, vertexing=Vertexing()))
            other = _reconstruct(replace(unseeded, passes=closer_look(unseeded)), frames)
            if len(other[1].z) > _WORTH_THE_BEAM_LINE * len(tracks.z):
                config, (fitted, tracks) = unseeded, other
        if len(tracks.counts) < _FEWEST_TRACKS:
            continue
        likelihood = Likelihood.of(config, tracks, known)
        if not (given.sets("field.solenoid") or config.field.map):
            solenoid = measure_solenoid(likelihood)
            config = replace(config, field=replace(config.field, solenoid=solenoid))
        crossings = len(tracks.z) / len(np.unique(tracks.track * len(config.layers) + tracks.layer))
        # Only a followed track has every hit of its layers. Any other gives a lower bound.
        if trial.passes[0].seed or crossings > config.overlaps.crossings:
            config = replace(config, overlaps=replace(config.overlaps, crossings=crossings))
        layers = calibrate(likelihood.in_field(config))
        # The first look allows no holes.
        layers = measure_inefficiency(layers, tracks) if number else layers
        beam = measure_beam_spot(guess.beam, fitted, layers, config.field.bz)
        config = given.settle(replace(config, layers=layers, beam=beam))
        pt = pt_of(float(np.median(tracks.radius)), config.field.bz)
        result = Refined(config, len(tracks.counts), len(np.unique(fitted["frame"])), len(tracks.z) / len(frames.z), pt)
    return result


def _reconstruct(config: Config, frames: Frames) -> tuple[Columns, TrackHits]:
    find = track_finder()
    output = find(config, frames)
    return output.tracks, TrackHits.found(output, find.prepared(config, frames), config.layers)


_FEW_USED = 0.2  # of the hits on tracks; a right config gives more
_IMPLAUSIBLE_MATERIAL = 0.1  # x/X0; several times that of any silicon layer


def _measured(geometry: Geometry, refined: Refined, given: Overrides) -> Iterator[str]:
    discs, frames, beam = sum(measured.is_disc for measured in geometry.layers), geometry.frames, refined.config.beam
    cylinders = len(geometry.layers) - discs
    yield f"{cylinders} cylinders and {discs} discs, from {len(frames.x):,} hits in {len(frames):,} frame(s)"
    if refined.tracks >= _FEWEST_TRACKS:
        yield (
            f"resolution, material and inefficiency of each layer, from {refined.tracks:,} tracks, which hold "
            f"{refined.used:.0%} of their frames' hits and have a median pT of {refined.median_pt:.2g} GeV"
        )
        centre = f"({beam.x:g}, {beam.y:g}, {beam.z:g})"
        yield f"the beam spot, at {centre} cm, with sigma {beam.sigma_xy:g} cm across and {beam.sigma_z:g} cm along"
        if (coil := refined.config.field.solenoid) and not given.sets("field.solenoid"):
            yield (
                f"a field like that of a solenoid of radius {coil.radius:g} cm and length {coil.length:g} cm, around "
                f"({coil.x:g}, {coil.y:g}, {coil.z:g}) cm; field.bz is its value there"
            )
        if beam.dx_dz or beam.dy_dz:
            yield f"the tilt of the beam: dx_dz = {beam.dx_dz:g} and dy_dz = {beam.dy_dz:g}"


def _assumed(refined: Refined, given: Overrides) -> Iterator[str]:
    config, has_tracks = refined.config, refined.tracks >= _FEWEST_TRACKS
    if not has_tracks:
        yield (
            f"wide errors and a wide beam spot, since fewer than {_FEWEST_TRACKS} tracks were found to measure them "
            "from. Use a file with more hits, or check field.bz, beam.z and input.unit"
        )
    else:
        if refined.used < _FEW_USED:
            yield "that the many hits on no track are noise; if they are not, check field.bz, beam.z and input.unit"
        if (material := statistics.median(layer.material for layer in config.layers)) > _IMPLAUSIBLE_MATERIAL:
            yield f"that a layer is truly {material:.0%} of X0 thick; too large a field.bz or input.unit looks the same"
        if refined.frames < FEWEST_FRAMES and not given.sets("beam.sigma_z"):
            yield "a long beam spot, since there are too few frames to measure its length"
        yield "where tracks cannot tell, as for the first and last layer's material, a layer is like its neighbours"
    if not given.sets("material.tubes"):
        yield f"a beam pipe of 0.8 mm of beryllium at r = {config.material.tubes[0].radius:g} cm"
    if not (given.sets("material.energy_loss") and given.sets("material.gas_length")):
        yield "the energy loss of silicon and its supports, and air between the layers"
