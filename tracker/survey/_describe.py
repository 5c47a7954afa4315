"""From a hits file to a config, with a record of what was measured and what assumed."""

import os
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tracker.config import Config
from tracker.errors import TrackerError
from tracker.io import atomic_path, survey_hits
from tracker.survey._beam import FEWEST_FRAMES
from tracker.survey._draft import Wishes, first_draft
from tracker.survey._geometry import Geometry, find_geometry
from tracker.survey._refine import FEWEST_TRACKS, Refined, refine
from tracker.survey._toml import render

_FEW_USED = 0.2
_IMPLAUSIBLE_MATERIAL = 0.1


@dataclass(frozen=True)
class Description:
    config: Config
    report: list[str]
    """What was measured and what assumed, as lines of text."""
    toml: str


def describe_detector(path: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None) -> Description:
    """Measure the detector of a hits file. Settings in `overrides` are taken as given. Truth is never read."""
    name, wishes = os.fspath(path), Wishes(overrides or {})
    survey = survey_hits(path, wishes.input())
    geometry = find_geometry(name, survey)
    refined = refine(first_draft(geometry), geometry.frames, wishes)
    assumed = list(_assumed(refined, wishes))
    if survey.true_positions and not any("resolution" in key for key in wishes.overrides):
        assumed.append(
            "perfect sensors, as true positions show no resolution: give one with --set 'layers.*.resolution=[U, V]'"
        )
    sections = {
        "Read": [*survey.notes, *geometry.notes],
        "Measured": list(_measured(geometry, refined)),
        "Assumed": assumed,
    }
    report = [line for title, notes in sections.items() if notes for line in (f"{title}:", *(f"- {n}" for n in notes))]
    title = f"The detector of {Path(name).name}, as `tracker init` found it. Units are cm, GeV, T and rad."
    hit_counts = [extent.hits for extent in geometry.extents]
    return Description(refined.config, report, render(refined.config, [title, "", *report], hit_counts))


def write_config(
    path: str | os.PathLike[str], output: str | os.PathLike[str], overrides: Mapping[str, Any], overwrite: bool
) -> Description:
    if Path(output).exists() and Path(path).exists() and Path(output).samefile(path):
        raise TrackerError(f"{output}: is the input, and cannot be the output too")
    with atomic_path(output, overwrite) as scratch:
        description = describe_detector(path, overrides)
        scratch.write_text(description.toml, "utf-8")
    return description


def _measured(geometry: Geometry, refined: Refined) -> Iterator[str]:
    discs, frames, beam = sum(extent.is_disc for extent in geometry.extents), geometry.frames, refined.config.beam
    cylinders = len(geometry.extents) - discs
    yield f"{cylinders} cylinders and {discs} discs, from {len(frames.x):,} hits in {len(frames):,} frame(s)"
    if refined.tracks >= FEWEST_TRACKS:
        yield (
            f"resolution, material and inefficiency of each layer, from {refined.tracks:,} tracks, which hold "
            f"{refined.used:.0%} of their frames' hits and have a median pT of {refined.median_pt:.2g} GeV"
        )
        centre = f"({beam.x:g}, {beam.y:g}, {beam.z:g})"
        yield f"the beam spot, at {centre} cm, with sigma {beam.sigma_xy:g} cm across and {beam.sigma_z:g} cm along"


def _assumed(refined: Refined, wishes: Wishes) -> Iterator[str]:
    config, has_tracks = refined.config, refined.tracks >= FEWEST_TRACKS
    if not wishes.sets("field.bz"):
        reason = ", which gives the tracks a usual pT spectrum" if has_tracks else ""
        yield (
            f"field.bz = {config.field.bz:g} T{reason}. Hits show neither the strength of a field nor its sign, "
            "and pT, charge and material depend on them: run again with --set field.bz=VALUE"
        )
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
        if refined.frames < FEWEST_FRAMES and not wishes.sets("beam.sigma_z"):
            yield "a long beam spot, since there are too few frames to measure its length"
        yield "where tracks cannot tell, as for the first and last layer's material, a layer is like its neighbours"
    if not wishes.sets("material.tubes"):
        yield f"a beam pipe of 0.8 mm of beryllium at r = {config.material.tubes[0].radius:g} cm"
    if not (wishes.sets("material.energy_loss") and wishes.sets("material.gas_length")):
        yield "the energy loss of silicon and its supports, and air between the layers"
