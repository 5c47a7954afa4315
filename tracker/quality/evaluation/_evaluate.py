"""Judges results, with or without truth, in one walk through their frames."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np

from tracker.config import Beam, Config, load_config
from tracker.detector import layers_crossed, stored_field
from tracker.errors import TrackerError
from tracker.io import PathName, Progress, fitting_preset, is_url, split_tree, trees_writer
from tracker.quality._matching import Matches, Particles, match_tracks
from tracker.quality._results import InMemory, OpenResult, file_name, has, integers, open_result
from tracker.quality._windows import (
    HALO,
    NeedsHaloError,
    OpenOrigin,
    Window,
    is_made_from,
    name_of,
    open_origin,
    part_from,
    particles_of,
    windows,
)
from tracker.quality.evaluation import _against_truth as against_truth, _without_truth as without_truth
from tracker.quality.evaluation._evaluation import Evaluation
from tracker.quality.evaluation._figures import Alternatives, Figures
from tracker.quality.evaluation._match_tables import MatchTables, joined, match_tables
from tracker.quality.evaluation._resolutions import resolutions
from tracker.quality.evaluation._samples import EVERY_PARTICLE, Choice, Definitions, definitions_for
from tracker.quality.evaluation._sums import Sums
from tracker.quality.evaluation._verdicts import Coverage, reference_verdicts, verdicts
from tracker.quality.evaluation.reference._agreement import compare
from tracker.quality.evaluation.reference._comparison import Comparison
from tracker.quality.evaluation.reference._track_sets import Reference, open_reference
from tracker.simulation import Simulation

Origin = PathName | Simulation


def evaluate(
    tracks: PathName | InMemory,
    truth: Origin | None = None,
    config: Config | PathName | None = None,
    *,
    hits: PathName | None = None,
    reference: Reference | None = None,
    label: str | None = None,
    pt: Sequence[float] | None = None,
    eta: Sequence[float] | None = None,
    pdg: int | Sequence[int] | None = None,
    matches: bool = False,
    progress: bool = False,
    field_map: PathName | None = None,
) -> Evaluation:
    """Measure efficiency, fakes, resolutions and pulls of a tracks file, or of the result of `tracker.reconstruct`.

    `truth` is the simulated hits file, or what `tracker.simulate` returned. Without it only spectra are measured,
    and holes if `hits` is given or the recorded input is still there. `config` is by default the recorded one.
    `reference` has the tracks that another program found in the same events: a file, a result, or named columns.
    `pt` and `eta`, each (low, high), and `pdg`, of either sign, replace the cuts of every sample. With `matches`,
    the result keeps a row for each track and particle. `progress` shows a bar on a terminal. `field_map` says where
    the map that the tracks record is now.

    >>> figures = tracker.evaluate("tracks.root", truth="hits.root", pdg=211, matches=True)
    >>> figures["findable_efficiency"], figures["fake"]
    >>> figures.curves["pt_resolution_vs_eta"].to_hist()
    >>> figures.matches.tracks.purity
    >>> tracker.evaluate("tracks.root", reference="other.root")["found_again"]
    """
    given = [[] if value is None else [value] for value in (truth, hits)]
    options = EvaluationOptions(Choice.of(pt, eta, pdg), matches, progress, field_map)
    labels, references = [] if label is None else [label], [] if reference is None else [reference]
    return evaluate_all([tracks], given[0], config, given[1], labels, options, references=references)[0]


@dataclass(frozen=True)
class EvaluationOptions:
    choice: Choice = EVERY_PARTICLE
    matches: bool | Path = False
    """True keeps the matches of tracks and particles in memory, and a path writes them to that file."""
    progress: bool = False
    field_map: PathName | None = None


def evaluate_all(
    sources: Sequence[PathName | InMemory],
    truths: Sequence[Origin],
    config: Config | PathName | None,
    hits: Sequence[Origin],
    labels: Sequence[str],
    options: EvaluationOptions,
    match_files: Sequence[Path] = (),
    references: Sequence[Reference] = (),
) -> list[Evaluation]:
    """Evaluate several results, with one origin and one reference for all, or one for each.

    Results that share an origin are judged with the same config, so that their samples of particles are the same.
    """
    origins = truths or hits
    for option, values in (("label", labels), ("matches", match_files)):
        if len(values) not in (0, len(sources)):
            raise TrackerError(f"give one --{option} for each tracks file: got {len(values)} for {len(sources)}")
    for option, count in (("truth" if truths else "hits", len(origins)), ("reference", len(references))):
        if count not in (0, 1, len(sources)):
            raise TrackerError(f"give one --{option} for all tracks files, or one each: got {count} for {len(sources)}")
    if not truths and options.choice and not references:
        raise TrackerError(
            "--pt, --eta and --pdg choose particles, and need --truth; the first two also serve --reference"
        )
    if not truths and (options.choice.pdg or options.matches or match_files):
        raise TrackerError(f"{'--pdg' if options.choice.pdg else '--matches'} needs --truth")
    given = config if isinstance(config, Config | None) else load_config(config)
    with ExitStack() as stack:
        results = [stack.enter_context(open_result(source, options.field_map, given)) for source in sources]
        own_references = [*references] * (len(results) if len(references) == 1 else 1)
        compared = [_with_reference(*both, given, options) for both in zip(results, own_references, strict=False)]
        names: list[Origin | None] = [os.fspath(one) if isinstance(one, os.PathLike) else one for one in origins]
        own_origins = names if len(names) > 1 else (names or [None]) * len(results)
        results = [r if o is None else part_from(r, o, given) for r, o in zip(results, own_origins, strict=True)]
        evaluations = []
        for number, (result, label) in enumerate(zip(results, labels or _labels(results), strict=True)):
            if (origin := own_origins[number]) is None:
                evaluations.append(_with_recorded_input(result, label, given, options))
                continue
            same = (other.config for other, its in zip(results, own_origins, strict=True) if its == origin)
            own = replace(options, matches=match_files[number]) if match_files else options
            shared = given or next(filter(None, same), None)
            try:
                evaluations.append(_with_origin(result, label, origin, bool(truths), given, shared, own))
            except TrackerError:
                _refuse_wrong_order(result, origin, names, "truth" if truths else "hits", given)
                raise
        return [one.after(other) for one, other in zip(evaluations, compared, strict=True)] if compared else evaluations


def _refuse_wrong_order(
    result: OpenResult, own: Origin, origins: Sequence[Origin | None], option: str, given: Config | None
) -> None:
    """Raise if a result is not from its own origin, but from one that was given for another result."""
    others = [other for other in origins if other is not None and other != own]
    if others and not is_made_from(result, own, given):
        for other in (other for other in others if is_made_from(result, other, given)):
            raise TrackerError(
                f"{result.name}: was reconstructed from {name_of(other)}, and not from {name_of(own)}. "
                f"Give the --{option} files in the order of the tracks files"
            ) from None


def _labels(results: list[OpenResult]) -> list[str]:
    for labels in ([file_name(result.name) for result in results], [result.name for result in results]):
        if len(set(labels)) == len(labels):
            return labels
    return [f"{label} ({number})" for number, label in enumerate(labels, 1)]


def _with_reference(
    result: OpenResult, reference: Reference, given: Config | None, options: EvaluationOptions
) -> Evaluation:
    with open_reference(reference) as source:
        evaluation = compare(Comparison(result, source, given or result.config), options.choice).evaluation("")
    evaluation.notes += reference_verdicts(evaluation, result.valid_config or given)
    return evaluation


def _with_recorded_input(
    result: OpenResult, label: str, given: Config | None, options: EvaluationOptions
) -> Evaluation:
    """Evaluate without truth, with the recorded input if it is a local file. A URL is opened only on request."""
    inputs, config = result.inputs, given or result.config
    if len(inputs) != 1:
        cause = "the tracks come from several files" if inputs else "the tracks do not name their input"
    elif is_url(inputs[0]):
        cause = f"the input {inputs[0]} is a URL, which must be given again with any password or token"
    elif not Path(split_tree(inputs[0])[0]).exists():
        cause = f"the input {inputs[0]} is not found"
    else:
        try:
            return _with_origin(part_from(result, inputs[0], given), label, inputs[0], False, given, config, options)
        except TrackerError as error:
            cause = f"the recorded input cannot be used ({error})"
    sums = Sums()
    for part in result.each_part():
        beam = own.beam if (own := given or part.config) else Beam()
        sums.add(without_truth.track_spectra(tracks, beam, part.is_straight) for tracks in part.tracks.blocks())
        if part.vertices is not None:
            sums.add(without_truth.vertex_spectra(vertices, beam) for vertices in part.vertices.blocks())
    sums.notes.append(f"Holes per layer are not shown, since {cause}; pass --hits.")
    return sums.evaluation(label)


def _with_origin(
    result: OpenResult,
    label: str,
    origin: Origin,
    with_truth: bool,
    given: Config | None,
    config: Config | None,
    options: EvaluationOptions,
) -> Evaluation:
    """`config` reads the hits and defines the samples. Field and beam are the result's own, unless one is `given`."""
    notes = []
    if config is None and isinstance(origin, str | os.PathLike):
        preset, config = fitting_preset(origin)
        notes.append(f"The tracks record no config, so the preset {preset} was taken, which fits the hits.")
    elif config is None:
        config = getattr(origin, "config", None) or load_config("its2")
    recorded = result.config if given is None else result.valid_config
    if given is None and recorded is not None:
        config = msgspec.structs.replace(config, field=recorded.field, beam=recorded.beam, readout=recorded.readout)
    with open_origin(origin, config, with_truth) as source:
        if len(result.inputs) > 1:
            notes.append(f"Only the tracks from {source.name} count, which is one of {len(result.inputs)} inputs.")
        walk = _Walk(result, recorded, source, config, options)
        halo = HALO if config.readout.continuous else 0
        while True:
            try:
                return walk.evaluation(label, notes, halo)
            except NeedsHaloError as needed:
                halo = needed.frames


class _Walk:
    """Takes one result through all windows of its origin."""

    def __init__(
        self,
        result: OpenResult,
        recorded: Config | None,
        source: OpenOrigin,
        config: Config,
        options: EvaluationOptions,
    ) -> None:
        self._result, self._recorded, self._source = result, recorded, source
        self._config, self._options = config, options
        self._field = stored_field(config)
        self._definitions = definitions_for(config).with_choice(options.choice)

    def evaluation(self, label: str, notes: list[str], halo: int) -> Evaluation:
        sums, source, options, beam = Sums(), self._source, self._options, self._config.beam
        sums.notes += notes
        kept: list[MatchTables] = []
        n_counted = n_particles = 0
        coverage = Coverage()
        with ExitStack() as stack:
            bar = stack.enter_context(Progress(source.n_frames, "frame", wanted=options.progress))
            write = stack.enter_context(trees_writer(options.matches)) if isinstance(options.matches, Path) else None
            for window in windows(self._result, self._recorded, source, halo):
                if (truth := window.truth) is not None:
                    particles = particles_of(window, truth, len(window.hits.ids) == source.n_frames)
                    used = window.track, truth.owner[window.hit], window.hits.layer[window.hit]
                    matches = match_tracks(*used, len(window.tracks), particles.layers, truth.others_of(window.hit))
                    coverage.add(window, truth, matches, particles)
                    if truth.weight is not None:
                        sums.add([against_truth.trackml_score(window, truth.owners(with_unlisted=True), truth.weight)])
                    sums.add(self._against_truth(window, matches, particles, sums.notes))
                    if options.matches:
                        frame = integers(window.tracks, "frame")
                        tables = match_tables(window.rows, frame, window.own, matches, particles, n_particles)
                        if write:
                            write(tables._asdict())
                        else:
                            kept.append(tables)
                    n_particles += int(particles.own.sum())
                sums.add([without_truth.track_spectra(window.own_tracks, beam, self._result.is_straight)])
                if window.vertices is not None:
                    sums.add([without_truth.vertex_spectra(window.own_vertices, beam)])
                sums.add([without_truth.layer_usage(window, self._config, self._field)])
                n_counted += len(window.counted_ids)
                bar.advance(len(window.own_ids))
            sums.notes += coverage.verdicts(source.name)
        if n_counted < source.n_frames:
            sums.notes.append(f"Only the {n_counted:,} reconstructed frames count, of {source.n_frames:,}.")
        evaluation = sums.evaluation(label, joined(kept) if kept else None)
        if source.truth:
            evaluation.notes += verdicts(evaluation, source.name, self._config, options.choice, self._definitions)
        return evaluation

    def _against_truth(
        self, window: Window, matches: Matches, particles: Particles, notes: list[str]
    ) -> Iterator[Figures | Alternatives]:
        config, columns, collisions = self._config, particles.columns, particles.collisions
        definitions: Definitions = self._definitions
        aimed = np.zeros_like(particles.layers)
        if columns is None:
            if self._options.choice:
                raise TrackerError(
                    f"{self._source.name}: pt, eta and pdg need particles, and its truth has only labels"
                )
            definitions = definitions.for_labels_alone()
            notes.append("The truth has labels but no momenta, so there are no cuts on pT or eta, and no resolutions.")
        elif definitions.name == "derived":
            aimed = layers_crossed(config.layers, columns["vz"], columns["eta"])
            notes.append(
                "The samples are derived from the layout. A particle is aimed at the layers on its straight line."
            )

        is_straight = self._result.is_straight
        yield from against_truth.efficiencies(definitions.samples, matches, particles, aimed, config.beam, is_straight)
        yield against_truth.fakes(window, matches, particles, self._options.choice, is_straight)
        if columns is None:
            return
        yield resolutions(window, matches, particles, aimed, definitions, config, is_straight)
        if not has(window.vertices, "z"):
            return
        if collisions is None:
            notes.append("The truth has no collisions, so vertices are not compared with it.")
            return
        vertices = window.own_vertices
        yield against_truth.vertex_finding(
            vertices, collisions, columns | {"layers": particles.layers}, definitions.long
        )
        yield against_truth.vertex_resolutions(vertices, collisions)
        if has(window.tracks, "vertex"):
            origin = np.where(columns["primary"] & particles.counted, columns["collision"], -1)
            yield against_truth.vertex_assignment(window, collisions, matches, origin)
