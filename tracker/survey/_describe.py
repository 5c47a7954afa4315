"""From a hits file to a config, with a record of what was read, measured and assumed."""

import dataclasses
import os
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tracker.conditions import range_of
from tracker.config import (
    Config,
)
from tracker.errors import TrackerError
from tracker.io import (
    atomic_path,
    base_name,
    file_key,
    readable,
    recorded_config,
    survey_hits,
)
from tracker.survey._given import Overrides, with_recorded_field
from tracker.survey._layers import Geometry, find_geometry, needs_labels
from tracker.survey._refine import FEWEST_TRACKS, Refined, refine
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
    given = given if given.states_field else with_recorded_field(path, given)
    refined = refine(geometry, given)
    if not (geometry.is_labelled or "layers" in given.by_key):
        _require_whole_layers(name, refined.config)
    if survey.has_unread_angles:
        refined = dataclasses.replace(refined, without_angles=())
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


_MOST_MISSED = 0.35  # The staggered halves of one layer are each missed by nearly half of the tracks.


def _require_whole_layers(name: str, config: Config) -> None:
    """Refuse layers that were found by position if many of them can only be pieces of real ones."""
    if (count := sum(layer.inefficiency > _MOST_MISSED for layer in config.layers)) > len(config.layers) / 3:
        missed = f"{count} of the {len(config.layers)} that they seem to form"
        raise needs_labels(name, f"{missed} are each missed by over {_MOST_MISSED:.0%} of the tracks")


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


_FEW_USED = 0.1  # A right config puts a larger share of the hits on stiff tracks, even in recorded events.
_IMPLAUSIBLE_MATERIAL = 0.1  # x/X0; several times that of any silicon layer


def _measured(geometry: Geometry, refined: Refined, given: Overrides) -> Iterator[str]:
    discs, frames, beam = sum(measured.is_disc for measured in geometry.layers), geometry.frames, refined.config.beam
    cylinders = len(geometry.layers) - discs
    yield f"{cylinders} cylinders and {discs} discs, from {len(frames.x):,} hits in {len(frames):,} frame(s)"
    if refined.tracks >= FEWEST_TRACKS:
        pt = f" and have a median pT of {refined.median_pt:.2g} GeV" if refined.median_pt else ""
        yield (
            f"resolution, material and inefficiency of each layer, from {refined.tracks:,} tracks, which hold "
            f"{refined.used:.0%} of their frames' hits{pt}"
        )
        if wider := [layer.alignment for layer in refined.config.layers if layer.alignment]:
            yield (
                f"an `alignment` of {range_of(wider)} cm on {len(wider)} layers, whose hits scatter more than their "
                "errors allow. If modules are out of place, `tracker align` measures where they are"
            )
        centre = f"({beam.x:g}, {beam.y:g}, {beam.z:g})"
        if refined.has_centre:
            yield f"the beam spot, at {centre} cm, with sigma {beam.sigma_xy:g} cm across and {beam.sigma_z:g} cm along"
        if (coil := refined.config.field.solenoid) and not given.sets("field.solenoid"):
            yield (
                f"a field like that of a solenoid of radius {coil.radius:g} cm and length {coil.length:g} cm, around "
                f"({coil.x:g}, {coil.y:g}, {coil.z:g}) cm; field.bz is its value there"
            )
        if beam.dx_dz or beam.dy_dz:
            yield f"the tilt of the beam: dx_dz = {beam.dx_dz:g} and dy_dz = {beam.dy_dz:g}"


def _assumed(refined: Refined, given: Overrides) -> Iterator[str]:
    config, has_tracks = refined.config, refined.tracks >= FEWEST_TRACKS
    if not has_tracks:
        yield (
            f"wide errors and a wide beam spot, since fewer than {FEWEST_TRACKS} tracks were found to measure them "
            "from. Use a file with more hits, or check field.bz, beam.z and input.unit"
        )
    else:
        if refined.used < _FEW_USED:
            yield "that the many hits on no track are noise; if they are not, check field.bz, beam.z and input.unit"
        if (material := statistics.median(layer.material for layer in config.layers)) > _IMPLAUSIBLE_MATERIAL:
            yield f"that a layer is truly {material:.0%} of X0 thick; too large a field.bz or input.unit looks the same"
        if refined.without_angles:
            yield (
                f"that the strips of the layers {', '.join(map(str, refined.without_angles))} are parallel, since they "
                "have no `strip_angle`. But a track's strip often has a second one beside it there, as on stereo "
                "modules. If they are such, tracks are lost until you add that column, or name it with --set "
                "input.strip_angle=COLUMN"
            )
        if not refined.has_centre and not (given.sets("beam.x") and given.sets("beam.y")):
            yield "a wide beam spot, since the tracks do not show where it lies; give beam.x and beam.y if known"
        if not refined.has_length and not given.sets("beam.sigma_z"):
            yield "a long beam spot, since there are too few collisions to measure its length"
        if config.field.is_off:
            yield "a usual spectrum of momenta, without which straight tracks cannot show the material"
        yield "where tracks cannot tell, as for the first and last layer's material, a layer is like its neighbours"
    if not given.sets("material.tubes"):
        yield f"a beam pipe of 0.8 mm of beryllium at r = {config.material.tubes[0].radius:g} cm"
    if not (given.sets("material.energy_loss") and given.sets("material.gas_length")):
        yield "the energy loss of silicon and its supports, and air between the layers"
