"""Judging results, with or without truth, and saving the verdict."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import awkward as ak
import numpy as np

from tracker.arrays import Integers
from tracker.config import Config, load_config
from tracker.detector import layers_crossed
from tracker.errors import TrackerError
from tracker.io import PathName, TracksFile, Truth, frames_from_array, read_truth, reserved
from tracker.quality._evaluation import Evaluation
from tracker.quality._figures import (
    Figures,
    efficiencies,
    fakes,
    layer_usage,
    resolutions,
    track_spectra,
    vertex_assignment,
    vertex_finding,
    vertex_resolutions,
    vertex_spectra,
)
from tracker.quality._matching import match_tracks, prepare_particles
from tracker.quality._results import (
    Hits,
    InMemory,
    fitting_preset,
    has,
    load_result,
    reconstructed_frames,
    recorded_config,
    recorded_inputs,
    rows_from,
)
from tracker.quality._samples import definitions_for
from tracker.simulation import Simulation


@dataclass(frozen=True)
class _Input:
    """What the tracks were made from."""

    config: Config
    hits: Hits
    truth: Truth | None
    notes: list[str]


def evaluate(
    tracks: PathName | InMemory,
    truth: PathName | Simulation | None = None,
    config: Config | PathName | None = None,
    *,
    hits: PathName | None = None,
    label: str | None = None,
) -> Evaluation:
    """Measure efficiency, fakes, resolutions and pulls of a tracks file, or of the result of `tracker.reconstruct`.

    `truth` is the simulated hits file, or what `tracker.simulate` returned. Without it only spectra are measured,
    and holes if `hits` is given or the recorded input is still there. `config` is by default the recorded one.

    >>> figures = tracker.evaluate("tracks.root", truth="hits.root")
    >>> figures["findable_efficiency"], figures["fake"]
    >>> print(figures)
    """
    return evaluate_all([tracks], truth, config, hits=hits, labels=[] if label is None else [label])[0]


def evaluate_all(
    results: Sequence[PathName | InMemory],
    truth: PathName | Simulation | None = None,
    config: Config | PathName | None = None,
    *,
    hits: PathName | None = None,
    labels: Sequence[str] = (),
) -> list[Evaluation]:
    """Like `evaluate`, for several results of the same hits. One config defines the samples for all."""
    if labels and len(labels) != len(results):
        raise TrackerError(f"give one --label for each tracks file: got {len(labels)} for {len(results)}")
    loaded = [load_result(result) for result in results]
    given = config if isinstance(config, Config | None) else load_config(config)
    shared = None
    if (origin := hits if truth is None else truth) is not None:
        chosen = given or next(filter(None, map(recorded_config, loaded)), None)
        shared = _load_input(origin, chosen, with_truth=truth is not None)
    return [
        _evaluate(result, label, shared or _recorded_input(result, given))
        for result, label in zip(loaded, labels or _labels(loaded), strict=True)
    ]


def _labels(results: list[TracksFile]) -> list[str]:
    for labels in ([Path(result.name).name for result in results], [result.name for result in results]):
        if len(set(labels)) == len(labels):
            return labels
    return [f"{label} ({number})" for number, label in enumerate(labels, 1)]


def _load_input(origin: PathName | Simulation, config: Config | None, with_truth: bool) -> _Input:
    if isinstance(origin, Simulation):
        config = config or origin.config
        hits = Hits.of("the simulation", [frames_from_array(origin.hits, config)])
        owner = np.asarray(ak.flatten(origin.hits.particle_id), np.int64)
        tables = [{name: np.asarray(t[name]) for name in t.fields} for t in (origin.particles, origin.collisions)]
        return _Input(config, hits, Truth(owner, hits.layer.astype(np.int16), *tables), [])
    if not isinstance(origin, str | os.PathLike):
        raise TrackerError(f"expected a hits file or the result of tracker.simulate, got {type(origin).__name__}")
    notes = []
    if config is None:
        preset, config = fitting_preset(origin)
        notes.append(f"The tracks record no config, so the preset {preset} was taken, which fits the hits.")
    truth = read_truth(os.fspath(origin), config) if with_truth else None
    return _Input(config, Hits.read(origin, config), truth, notes)


def _recorded_input(result: TracksFile, config: Config | None) -> _Input | str:
    """The input that the provenance names, or why it is of no use. A URL is opened only when the user names it."""
    inputs = recorded_inputs(result)
    if len(inputs) != 1:
        return "the tracks come from several files" if inputs else "the tracks do not name their input"
    if not Path(inputs[0]).exists():
        return f"the input {inputs[0]} is not found"
    try:
        source = _load_input(inputs[0], config or recorded_config(result), with_truth=False)
        reconstructed_frames(result, source.hits)
    except TrackerError as error:
        return f"the recorded input has changed ({error})"
    return source


def _evaluate(result: TracksFile, label: str, source: _Input | str) -> Evaluation:
    notes = []
    if not isinstance(source, str) and len(inputs := recorded_inputs(result)) > 1:
        result = rows_from(result, source.hits.name)
        notes.append(f"Only the tracks from {source.hits.name} count, which is one of {len(inputs)} inputs.")
    parts = [track_spectra(result.tracks)]
    if result.vertices is not None:
        parts.append(vertex_spectra(result.vertices))
    if isinstance(source, str):
        notes.append(f"Holes per layer are not shown, since {source}; pass --hits.")
    else:
        notes, hits = notes + source.notes, source.hits
        frames = reconstructed_frames(result, hits)
        if len(frames) < len(hits.frame_ids):
            notes.append(f"Only the {len(frames):,} reconstructed frames count, of {len(hits.frame_ids):,}.")
        parts.append(layer_usage(result.tracks, hits, np.isin(hits.frame, frames), source.config))
        if source.truth is not None:
            parts = [*_against_truth(result, source.truth, hits, frames, source.config, notes), *parts]
    groups, panels = [group for part in parts for group in part[0]], [panel for part in parts for panel in part[1]]
    return Evaluation(label, groups, panels, notes)


def _against_truth(
    result: TracksFile, truth: Truth, hits: Hits, frames: Integers, config: Config, notes: list[str]
) -> Iterator[Figures]:
    tracks, vertices = result.tracks, result.vertices
    particles, definitions = prepare_particles(truth, hits, frames), definitions_for(config)
    columns, collisions = particles.columns, particles.collisions
    matches = match_tracks(tracks, truth.owner, hits.layer, particles.layers)
    aimed = np.zeros_like(particles.layers)
    if columns is None:
        definitions = definitions.for_labels_alone()
        notes.append("The truth has labels but no momenta, so there are no cuts on pT or eta, and no resolutions.")
    elif definitions.name == "derived":
        aimed = layers_crossed(config.layers, columns["vz"], columns["eta"])
        notes.append("The samples are derived from the layout. A particle is aimed at the layers on its straight line.")

    yield efficiencies(definitions.samples, matches, particles, aimed)
    yield fakes(tracks, matches, particles)
    yield resolutions(tracks, matches, particles, aimed, definitions, config.field.bz)
    if columns is None or not has(vertices, "frame", "z"):
        return
    if collisions is None:
        notes.append("The truth has no collisions, so vertices are not compared with it.")
        return
    yield vertex_finding(vertices, collisions, columns | {"layers": particles.layers}, definitions.long)
    yield vertex_resolutions(vertices, collisions)
    if has(tracks, "vertex"):
        origin = np.where(columns["primary"], columns["collision"], -1)
        yield vertex_assignment(tracks, vertices, collisions, matches, origin)


def save(
    evaluations: Evaluation | Sequence[Evaluation],
    *,
    report: PathName | None = None,
    plot: PathName | None = None,
    json: PathName | None = None,
    overwrite: bool = False,
) -> None:
    """Write the HTML report, the plot of efficiency against pT, or the figures as JSON. Several results are overlaid.

    >>> save([tracker.evaluate(path, "hits.root") for path in paths], report="report.html")
    """
    with reserved({"report": report, "plot": plot, "json": json}, (), overwrite) as scratch:
        write_outputs([evaluations] if isinstance(evaluations, Evaluation) else evaluations, scratch)


def write_outputs(evaluations: Sequence[Evaluation], paths: dict[str, Path]) -> None:
    if "json" in paths:
        records = [evaluation.to_json() for evaluation in evaluations]
        paths["json"].write_text(json.dumps(records[0] if len(records) == 1 else records, indent=1) + "\n", "utf-8")
    if paths.keys() & {"plot", "report"}:
        from tracker.quality._report import efficiency_figure, report_page  # matplotlib is slow to import

        if "plot" in paths:
            efficiency_figure(evaluations).savefig(paths["plot"])
        if "report" in paths:
            paths["report"].write_text(report_page(evaluations), "utf-8")
