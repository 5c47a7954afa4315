"""A run's look at its own result, for settings that do not fit the hits. Each warning names the setting."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from tracker.config import Beam, Config
from tracker.data import Columns, Output, Status
from tracker.errors import TrackerError
from tracker.io import open_hits
from tracker.job._lost import SURELY_SEARCHED, LostCollisions
from tracker.job._ranges import FrameRange
from tracker.job._reconstructor import Tally
from tracker.survey import BeamPosition, fit_beam, locate_beam


class Checks:
    """Takes the rows of one output file as they pass, in constant memory. Each input is judged by itself."""

    def __init__(self, config: Config, may_search: bool) -> None:
        """With `may_search`, the first input whose tracks miss the beam is read again, to look for it widely."""
        self._config, self._may_search = config, may_search
        self._input: _Input | None = None
        self._found: dict[str, list[tuple[str, str]]] = {}  # for each kind of fault: the inputs, and the texts

    def add(self, frame_range: FrameRange, output: Output) -> None:
        if self._input is None or self._input.range is not frame_range:
            self._judge_input()
            self._input = _Input(frame_range)
        self._input.add(output)

    def warnings(self, name: str, counts: Mapping[str, int], tally: Tally) -> Iterator[str]:
        """`name` stands for all inputs."""
        self._judge_input()
        if unused := _unused_hits(counts, tally, len(self._config.layers)):
            yield f"{name}: {unused}"
        for (first, text), *others in self._found.values():
            yield f"{first}: {text}" + (f" {len(others)} more of the inputs show the same." if others else "")
        if tally.lost.count:
            yield _lost_collisions(tally.lost, self._config.beam)

    def _judge_input(self) -> None:
        seen, self._input = self._input, None
        if seen is None:
            return
        tracks, beam, used = seen.tracks.columns, self._config.beam, seen.used / max(seen.hits, 1)
        settings, frames = _beam_across(tracks, beam)
        is_blind = seen.hits >= _LEAST_HITS and used < _LEAST_SHARE_USED
        if self._may_search and not frames and (settings or is_blind):
            self._may_search, settings = False, self._search_beam(seen.range) or settings
        texts = {
            "layers": seen.off_layer.warning(),
            "beam": _misplaced_beam(settings, frames) if settings else None,
            "spot": _beam_along(seen.vertices.columns, beam),
            "field": _field(tracks, self._config, used),
        }
        for kind, text in texts.items():
            if text:
                self._found.setdefault(kind, []).append((seen.range.name, text))

    def _search_beam(self, frame_range: FrameRange) -> dict[str, float]:
        """Tracks that were found around a wrong beam are drawn towards it."""
        with suppress(TrackerError), open_hits(frame_range.name, self._config) as source:
            frames = next(source.frames(frame_range.start, frame_range.stop, _SEARCHED_HITS))
            return _corrections(locate_beam(frames, self._config), self._config.beam, len(frames))
        return {}


_SAMPLE_ROWS = 4000  # at most; they measure a median to 2 %, and the beam to a few um


class _Sample:
    """Every n-th row of a table of any length. n doubles as it grows, so chunks do not show."""

    def __init__(self, *names: str) -> None:
        self._names, self._step, self._seen = names, 1, 0
        self.columns: Columns = {}

    def add(self, table: Columns) -> None:
        rows, self._seen = slice(-self._seen % self._step, None, self._step), self._seen + len(table["frame"])
        new = {name: table[name][rows] for name in self._names}
        self.columns = {name: np.concatenate([self.columns.get(name, own[:0]), own]) for name, own in new.items()}
        while len(self.columns["frame"]) > _SAMPLE_ROWS:
            self.columns, self._step = {name: own[::2] for name, own in self.columns.items()}, 2 * self._step


_SHARE_BINS = 20
_SHARE_ERRORS = 2.0  # / sqrt(hits) is at least four standard errors of a frame's share
_USUAL_QUANTILE = 0.1  # of the hits, by their frame's share
_MOST_USUAL_BIN = 14  # a config may describe a part of a detector, but hardly under 30 % of its hits
_EXCESS_BINS = 2


class _OffLayer:
    """Frames by their share of hits that are off their layer. The reader has checked only the first."""

    def __init__(self) -> None:
        self._hits = np.zeros(_SHARE_BINS + 1)
        # These go by the least share that a frame's counts allow.
        self._totals = np.zeros((3, _SHARE_BINS + 1))
        self._first: dict[int, int] = {}

    def add(self, frames: Columns) -> None:
        rows = (frames["status"] == Status.OK) & (frames["n_hits"] > 0)
        ids, hits, off = (frames[name][rows] for name in ("frame", "n_hits", "n_off_layer"))
        self._hits += np.bincount((_SHARE_BINS * (off / hits)).astype(int), hits, _SHARE_BINS + 1)
        error = _SHARE_ERRORS / np.sqrt(hits) * (off < hits)
        bins = (_SHARE_BINS * np.maximum(off / hits - error, 0) * (hits >= _SHARE_BINS / 2)).astype(int)
        self._totals += [np.bincount(bins, weights, _SHARE_BINS + 1) for weights in (None, hits, off)]
        for row in np.sort(np.unique(bins, return_index=True)[1]):
            self._first.setdefault(int(bins[row]), int(ids[row]))

    def warning(self) -> str | None:
        usual = int(np.searchsorted(np.cumsum(self._hits), _USUAL_QUANTILE * self._hits.sum()))
        least = min(usual, _MOST_USUAL_BIN) + _EXCESS_BINS
        frames, hits, off = self._totals[:, least:].sum(axis=1).astype(np.int64)
        if not frames:
            return None
        first = next(frame for number, frame in self._first.items() if number >= least)
        return (
            f"{off:,} of the {hits:,} hits of {frames:,} frame{'s' * int(frames > 1)}, from frame {first} on, are off "
            "their layer and were not tracked. If files were joined, they may differ in unit (input.unit), in the "
            "numbers of the layers (input.first_layer) or in the detector; run them apart."
        )


class _Input:
    def __init__(self, frame_range: FrameRange) -> None:
        self.range = frame_range
        self.tracks = _Sample("frame", "pt", "phi", "dca_xy", "z0", "chi2", "ndf", "cov")
        self.vertices = _Sample("frame", "z")
        self.off_layer = _OffLayer()
        self.hits = self.used = 0

    def add(self, output: Output) -> None:
        self.tracks.add(output.tracks)
        self.vertices.add(output.vertices)
        self.off_layer.add(frames := output.frames)
        self.hits += int(np.sum(frames["n_hits"] - frames["n_off_layer"], where=frames["status"] == Status.OK))
        self.used += len(output.hit_index)


_SEARCHED_HITS = 100_000
_STRETCH_TRACKS = 200
_MISSED = 2.0  # the median miss of the beam, in errors; it is 0.67 for primaries
_HARMLESS_WIDTHS, _CHANCE_WIDTHS = 1.0, 3.5  # of beam.sigma_xy
_LEAST_SHIFT = 0.001  # cm


def _beam_across(tracks: Columns, beam: Beam) -> tuple[dict[str, float], tuple[int, int] | None]:
    """The settings that it needs, and the first and last frame if only some do.

    A robust fit sees only where most tracks meet, so stretches whose tracks miss the beam get a second one.
    """
    x, y = beam.at(tracks["z0"])
    miss = tracks["dca_xy"] - y * np.cos(tracks["phi"]) + x * np.sin(tracks["phi"])
    pulls = np.abs(miss) / np.sqrt(np.abs(tracks["cov"][:, 0]) + beam.sigma_xy**2)
    stretches = pulls[len(pulls) % _STRETCH_TRACKS :].reshape(-1, _STRETCH_TRACKS)
    is_missed = np.repeat(np.mean(stretches > _MISSED, axis=1) > 0.5, _STRETCH_TRACKS)
    missing, every = len(pulls) % _STRETCH_TRACKS + np.flatnonzero(is_missed), np.arange(len(pulls))
    for rows in [missing, every] if len(missing) < stretches.size / 2 else [every, missing]:
        part = {name: column[rows] for name, column in tracks.items()}
        if settings := _corrections(fit_beam(part, beam), beam, len(np.unique(part["frame"]))):
            is_some = rows is missing and len(missing) < stretches.size
            return settings, (part["frame"][0], part["frame"][-1]) if is_some else None
    return {}, None


def _corrections(found: BeamPosition | None, beam: Beam, n_frames: int) -> dict[str, float]:
    # The mean of a few collisions lies anywhere in the spot.
    widths = _HARMLESS_WIDTHS + _CHANCE_WIDTHS / max(n_frames, 1) ** 0.5
    return found.corrections(replace(beam, sigma_xy=max(widths * beam.sigma_xy, _LEAST_SHIFT))) if found else {}


def _misplaced_beam(settings: Mapping[str, float], frames: tuple[int, int] | None) -> str:
    which = f" of about the frames {frames[0]} to {frames[1]}" if frames else ""
    return (
        f"the beam is not where the config says, so tracks and vertices are lost or biased. The tracks{which} meet "
        f"near {' '.join(f'--set {key}={value:g}' for key, value in settings.items())}"
    )


# A Gaussian has 1.2 % beyond this many sigmas. With ten times as many there, more lie beyond the search.
_TAIL_SIGMAS, _MOST_IN_TAIL, _FEWEST_IN_TAIL = 2.5, 0.12, 5


def _beam_along(vertices: Columns, beam: Beam) -> str | None:
    z = vertices["z"].astype(np.float64)
    far = np.count_nonzero(np.abs(z - beam.z) > _TAIL_SIGMAS * beam.sigma_z)
    if far < max(_FEWEST_IN_TAIL, _MOST_IN_TAIL * len(z)):
        return None
    return (
        f"{far / len(z):.0%} of the vertices lie over {_TAIL_SIGMAS} beam.sigma_z from beam.z, so collisions further "
        f"out are lost. Those that were found have a mean z of {z.mean():.1f} cm and an rms of {z.std():.1f} cm, "
        f"where beam.z is {beam.z:g} and beam.sigma_z is {beam.sigma_z:g}."
    )


# Hits give a curvature, and the field turns it into the momentum from which the fit expects scattering. So the
# chi2 / ndf of soft tracks goes as (field.bz / the true field)^2, until the cuts on it leave their hits unused.
_FEWEST_TRACKS = 50
_RIGHT_CHI2 = 0.25, 1.75  # the median; only a field, or the root of the material, that is off by half leaves this range
_RIGHT_CHI2_IF_UNUSED, _FEW_USED = (0.55, 1.5), 0.4
_SCATTERING_PT = 1.0  # GeV; above it, the errors of the hits may be what chi2 measures


def _field(tracks: Columns, config: Config, used: float) -> str | None:
    if len(tracks["pt"]) < _FEWEST_TRACKS:
        return None
    pt = float(np.median(tracks["pt"]))
    chi2 = float(np.median((tracks["chi2"] / np.maximum(tracks["ndf"], 1))[tracks["pt"] <= pt]))
    low, high = _RIGHT_CHI2_IF_UNUSED if used < _FEW_USED else _RIGHT_CHI2
    if chi2 <= high and (chi2 >= low or pt > _SCATTERING_PT):
        return None
    field = config.field
    setting = f"field.map, with {field.bz:g} T at the centre," if field.map else f"field.bz = {field.bz:g} T"
    more, strength = ("more", "strong, or fit.mass too light") if chi2 > high else ("less", "weak")
    return (
        f"{setting} looks too {strength}: the softer tracks scatter {more} than their momenta allow (chi2/ndf is "
        f"{chi2:.2g}, not 1), the median pT is {pt:.2g} GeV, and {used:.0%} of the hits are on tracks. If the field "
        "is right, check the material, resolution and alignment of the layers."
    )


def _lost_collisions(lost: LostCollisions, beam: Beam) -> str:
    name = lost.first[0][0]
    places = ", ".join(f"z = {z:.1f} cm in frame {frame}" for source, frame, z in lost.first if source == name)
    farthest = max(abs(z - beam.z) for _, _, z in lost.first)
    return (
        f"{name}: unused hits show {lost.count:,} lost collision{'s' * (lost.count > 1)} too far along the beam for "
        f"the search, {'as ' * (lost.count > 1)}at {places}. Check beam.z, or raise beam.sigma_z from "
        f"{beam.sigma_z:g} to {np.ceil(10 * farthest / SURELY_SEARCHED) / 10:g}."
    )


# Too few hits are not expected to make a track.
_LEAST_HITS = 100
_LEAST_SHARE_USED = 0.2  # even with much noise and many loopers, a right config puts more hits on tracks
_NOISE_PER_LAYER = 2  # hits in a frame; so few may outnumber those of single particles

# A stage, the fewest rows per hit that it must make for that share to end on tracks, and the settings to check.
_STAGES = (
    ("tracklets", 0.16, "beam.x, beam.y, beam.z, field.bz, the order and r and z of the layers, and passes.*.pt_min"),
    ("cells", 0.12, "field.bz, beam.x, beam.y, and the resolution, material and alignment of the layers"),
    ("roads", 0.03, "field.bz, the alignment and inefficiency of the layers, and passes.*.min_hits and min_score"),
)
_SELECTION = "field.bz, the resolution, material and alignment of the layers, and passes.*.min_score and max_chi2"


def _unused_hits(counts: Mapping[str, int], tally: Tally, n_layers: int) -> str | None:
    """If almost all hits stayed unused: the stage where the counts collapsed."""
    hits = counts["hits"] - counts["skipped_hits"]
    if hits < _LEAST_HITS or counts["hits_on_tracks"] >= _LEAST_SHARE_USED * hits:
        return None
    frames = counts["frames"] - counts["skipped_frames"]
    if hits < _NOISE_PER_LAYER * n_layers * frames and counts["tracks"] > frames / 4:
        return None
    opening = f"{1 - counts['hits_on_tracks'] / hits:.1%} of the hits are unused."
    if counts["hits_off_layer"] > hits / 2:
        return (
            f"{opening} The counts collapse at the index: {counts['hits_off_layer']:,} of {hits:,} hits are off "
            "their layer. Check --config, the r, z and tolerance of the layers, and [input]; "
            "`tracker inspect` shows where the hits are."
        )
    # The first pass sees all hits. Later ones have wide windows, which chance alone fills.
    name, found = next(iter(tally.passes.items()))
    collapsed = ((stage, settings) for stage, least, settings in _STAGES if found[stage] < least * hits)
    stage, settings = next(collapsed, ("tracks", _SELECTION))
    return (
        f"{opening} The counts collapse at {stage}: pass {name!r} makes {found[stage]:,} from {hits:,} hits. "
        f"Check {settings}. --verbose shows each pass."
    )
