"""What a hits file holds, as lines of text. They come one by one, so that an error leaves those before it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from tracker.conditions import (
    FEWEST_FRAMES,
    MeasuredBeam,
    Sample,
    beam_corrections,
    continuous_share,
    doubts_about,
    first_frames,
    fit_length,
    fit_spot,
    measure_beam,
    options_for,
)
from tracker.config import Config, Input, condition, derive_passes, plain
from tracker.data import NO_LAYER, OPTIONAL_HIT_COLUMNS, Frames
from tracker.errors import TrackerError
from tracker.io import (
    HitCounts,
    HitSource,
    Source,
    count_by_label,
    count_by_layer,
    fitting_preset,
    labelled_source,
    listing,
    open_hits,
    open_input,
)
from tracker.pipeline import track_finder

_MOST_ROWS = 256  # one more than a config can have layers
_WIDEST_TRACKER = 250  # No silicon tracker has a radius of so many cm.
_BEAM_HITS = 200_000  # So many hits measure the beam to some microns.
_READOUT_HITS = 50_000  # Their thousands of tracks show it if one in a hundred goes on in the next frame.


def describe_file(path: str, settings: Input, config: Config | None) -> Iterator[str]:
    """Without a config, layers are the file's own labels. With one, they are its layers, and the beam is measured."""
    with open_input(path, settings) as (name, file, settings):
        yield name
        for tree, kind in file.trees.items():
            table = file.table(tree)
            size = f"{kind.removeprefix('ROOT::')}, {table.n_entries:,} entries"
            yield f"  {tree or 'table'} ({size}): {listing(table.columns, 12)}"
        if config is None:
            source = labelled_source(name, file, settings)
            yield from _mapping(source)
            rule = source.mapping.layers
            title = "layer" if rule.edges or not rule.fields else ", ".join(map(str, rule.fields))
            yield from _counts(source, count_by_label(source), title, has_config=False)
            yield from _readout_by_preset(path, settings)
            return
    with open_hits(path, config) as hits:
        yield from _mapping(hits.source)
        yield from _counts(hits.source, count_by_layer(hits, config.layers), "layer", has_config=True)
        yield ""
        yield from describe_passes(config)
        yield ""
        frames = _first_frames(hits)
        # As in a run, the search around a wide beam and across frames is made only if the ordinary result is doubtful.
        sample, found = Sample(), track_finder()(config, frames)
        sample.add(found)
        doubts = doubts_about(config, sample) if len(frames) else set()
        if "beam" in doubts or (spot := fit_spot(found.tracks, config.beam, config.field.bz)) is None:
            yield from _beam(measure_beam(frames, config, track_finder()), config)
        else:
            yield from _beam(MeasuredBeam(spot, fit_length(found.tracks)), config)
        if "readout" in doubts:
            yield from _readout(frames, config)


def describe_passes(config: Config) -> Iterator[str]:
    """A column for each pass, and a row for each of its keys."""
    is_derived = config.passes == derive_passes(config)
    yield f"{'passes':<12}{'derived from the layers and the field' if is_derived else 'as the config gives them'}"
    columns = [plain(settings) for settings in config.passes]
    width = max(map(len, columns[0]))
    yield from _aligned([[f"  {key:<{width}}", *(str(column[key]) for column in columns)] for key in columns[0]])


def _mapping(source: Source) -> Iterator[str]:
    mapping, table = source.mapping, source.table
    is_jagged = table.reader(mapping.by_collection[0]["x"]).is_jagged
    position = ", ".join(map(mapping.column, "xyz"))
    if "entry_x" in mapping.by_collection[0]:
        position += ", averaged with the entry point"
    where = f" in tree {table.tree!r}" if table.tree else ""
    rows = {
        "layout": f"{mapping.layout.name}{where}, one entry per {'frame' if is_jagged else 'hit'}",
        "collections": ", ".join(mapping.collections),
        "position": f"{position} ({mapping.unit})",
        **{name: mapping.origin(name) for name, *_ in OPTIONAL_HIT_COLUMNS},
        "layer": mapping.layers.describe(),
        "frame id": mapping.frame or ("the entry number" if is_jagged else "the number in the file's name, or 0"),
    }
    yield ""
    yield from (f"{key:<12}{value}" for key, value in rows.items() if value)
    yield from (f"{'note':<12}{note}" for note in source.assumptions())


def _counts(source: Source, counts: HitCounts, title: str, has_config: bool) -> Iterator[str]:
    yield ""
    yield f"{'frames':<12}{source.framing.n_frames:,} ({counts.n_empty:,} empty, {counts.n_bad:,} bad)"
    yield f"{'hits':<12}{counts.n_hits:,} (at most {counts.most_hits:,} in a frame)"
    if counts.n_undigitised:
        yield f"{'':<12}{counts.n_undigitised:,} of them were not digitised, and have no position"
    if counts.first_fault:
        yield f"{'first bad':<12}{counts.first_fault}"
    rows = [[title, "hits", "off layer", "r min", "r mean", "r max", "z min", "z max"]]
    for label, own in sorted(counts.layers.items())[:_MOST_ROWS]:
        name = "none" if has_config and label == (NO_LAYER,) else ", ".join(map(str, label)) or "all"
        lengths = (own.r[0], own.r_sum / own.hits, own.r[1], *own.z)
        rows.append([name, f"{own.hits:,}", f"{own.off_layer:,}", *(f"{length:.3f}" for length in lengths)])
    if counts.layers:
        yield ""
        header, *body = _aligned(rows if has_config else [row[:2] + row[3:] for row in rows])
        yield from (f"{header}  (cm)", *body)
    if len(counts.layers) > _MOST_ROWS:
        yield f"and {len(counts.layers) - _MOST_ROWS:,} more, which is too many for layers: check input.layer"
    if (widest := max((own.r[1] for own in counts.layers.values()), default=0)) > _WIDEST_TRACKER:
        yield f"{'note':<12}hits lie {widest / 100:.3g} m from the beam; if the file is in mm, pass --set input.unit=mm"


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]


def _first_frames(hits: HitSource) -> Frames:
    return hits.convert(hits.source.first_rows(_BEAM_HITS))


def _readout(frames: Frames, config: Config) -> Iterator[str]:
    if not config.readout.continuous and (share := continuous_share(frames, config, track_finder())):
        yield (
            f"{'readout':<12}looks continuous: {share:.0%} of the tracks go on in the next frame; "
            "to state that, pass --set readout.continuous=true"
        )


def _readout_by_preset(path: str, settings: Input) -> Iterator[str]:
    """Tracks need a config. Hits that fit no preset have been described all the same."""
    with suppress(TrackerError):
        config = fitting_preset(path, settings)[1]
        with open_hits(path, config) as hits:
            frames = _first_frames(hits)
            enough = max(len(first_frames(frames, _READOUT_HITS)), min(FEWEST_FRAMES, len(frames)))
            yield from _readout(frames.first(enough), config)


def _beam(measured: MeasuredBeam | None, config: Config) -> Iterator[str]:
    if measured is None:
        yield f"{'beam':<12}not measured: too few tracks were found"
        return
    spot, line = measured.spot, measured.spot.line(config.beam)
    yield (
        f"{'beam':<12}x = {line.x:.4f} +- {spot.x.error:.4f} cm, y = {line.y:.4f} +- {spot.y.error:.4f} cm, "
        f"from {spot.tracks:,} tracks"
    )
    if spot.has_tilt:
        yield (
            f"{'beam tilt':<12}dx_dz = {line.dx_dz:.5f} +- {spot.dx_dz.error:.5f}, "
            f"dy_dz = {line.dy_dz:.5f} +- {spot.dy_dz.error:.5f}"
        )
    else:
        yield f"{'beam tilt':<12}not measured: the tracks come from too few places along the beam"
    if spot.scatter:
        yield f"{'beam size':<12}sigma_xy = {spot.scatter.width:.2g} cm, sigma_z = {measured.length.rms:.2g} cm"
    if corrections := beam_corrections(measured, config):
        given = ", ".join(f"{key.removeprefix('beam.')} = {condition(config, key):g}" for key in corrections)
        yield f"{'':<12}the config has {given}; to state what the hits show, pass {options_for(corrections)}"
