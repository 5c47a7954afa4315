"""A run's look at its whole result, for what the sample cannot show or a measurement cannot mend."""

from collections.abc import Iterator, Mapping

import numpy as np

from tracker.conditions._beam import MeasuredBeam, fit_length
from tracker.conditions._check import LEAST_SHARE_USED, are_starved, doubts_about, lack_momenta, look_stiff
from tracker.conditions._sample import TRACK_COLUMNS, EveryNth, Sample, hits_on_tracks, searched_hits
from tracker.conditions._settle import Settled, options_for
from tracker.conditions._spot import fit_spot, median, miss_variances, misses
from tracker.conditions._verdict import beam_corrections
from tracker.config import Config
from tracker.data import Columns, Output, Status

_KEPT_TRACKS = 4000  # They measure a median to 2 %, and the beam to a few um.
_KEPT_FRAMES = 1000


class Watch:
    """Takes the rows of one input as they pass, in constant memory."""

    def __init__(self, settled: Settled, start: int) -> None:
        """The rows begin with the frame at the position `start` of the input."""
        self._position, self.first_rows = start, Sample()
        """They are the input's sample if they begin at 0."""
        self._settled, self._config = settled, settled.config
        self._tracks, self._off_layer = EveryNth(TRACK_COLUMNS, _KEPT_TRACKS), _OffLayer()
        self._searched = self._used = self._vertices = 0
        self._most_unused = np.empty((3, 0), np.int64)
        """Its rows are the id, the searched hits and the used hits of the frames that leave the most hits unused."""

    def add(self, output: Output) -> None:
        vertex = output.tracks["vertex"]
        # `--frames` takes positions, so a track gets that of its frame in place of the id.
        position = self._position + np.repeat(np.arange(output.entries["frames"]), output.frames["n_tracks"])
        self._position += output.entries["frames"]
        numbers = {"frame": position, "vertex": vertex + self._vertices * (vertex >= 0)}
        self._tracks.add(output.tracks | numbers, len(vertex))
        self.first_rows.add(output)
        self._off_layer.add(output.frames)
        searched, used = searched_hits(output.frames), hits_on_tracks(output)
        self._searched, self._used = self._searched + int(searched.sum()), self._used + int(used.sum())
        self._vertices += output.entries["vertices"]
        frames = np.concatenate([self._most_unused, [output.frames["frame"], searched, used]], axis=1)
        self._most_unused = frames[:, np.sort(np.argsort(frames[2] - frames[1], kind="stable")[:_KEPT_FRAMES])]

    def warnings(self) -> Iterator[tuple[str, str]]:
        """Yield the kind and the text of each. A wrong beam spoils the other signs, so it is named alone."""
        if text := self._off_layer.warning():
            yield "layers", text
        if text := self._settled.scatter_warning:
            yield "scatter", text
        if not self._tracks.columns:
            return
        # A value that the sample contradicts may be right for a later range of frames, and stated for that reason.
        stated = (
            self._settled.warning
            if self._settled.contradicted and doubts_about(self._config, self.first_rows)
            else None
        )
        if text := stated or _moved_beam(self._tracks.columns, self._config):
            yield "conditions", text
        else:
            used = self._used / max(self._searched, 1)
            texts = {"field": _field(self._tracks.columns, self._config, used), "frames": self._starved_frames(used)}
            yield from ((kind, text) for kind, text in texts.items() if text)

    def _starved_frames(self, usual: float) -> str | None:
        # A frame of a continuous readout may hold little but the late hits of the frame before.
        if self._config.readout.continuous:
            return None
        ids, searched, used = self._most_unused
        if not (count := np.count_nonzero(is_starved := are_starved(searched, used, usual))):
            return None
        share, beam = used[is_starved].sum() / searched[is_starved].sum(), self._config.beam
        return (
            f"only {share:.0%} of the hits of {count:,} frame{'s' * int(count > 1)}, from frame {ids[is_starved][0]} "
            f"on, are on tracks, against {usual:.0%} of all. The rest may be background, or collisions outside the "
            f"beam spot (beam.z = {beam.z:g}, beam.sigma_z = {beam.sigma_z:g}); `tracker display` shows which."
        )


_SHARE_BINS = 20
_SHARE_ERRORS = 2.0  # Over sqrt(hits), this is at least four standard errors of a frame's share.
_USUAL_QUANTILE = 0.1  # The usual share is that of the frames that hold this quantile of the hits.
_MOST_USUAL_BIN = 14  # A config may describe a part of a detector, but hardly under 30 % of its hits.
_EXCESS_BINS = 2


class _OffLayer:
    """Counts frames by their share of hits that are off their layer. The reader has checked only the first ones."""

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


_STRETCH_TRACKS = 200
_MISSED = 2.0  # Half of a stretch's tracks must miss the beam by so many errors. For primaries, half miss by 0.67.


def _moved_beam(tracks: Columns, config: Config) -> str | None:
    """Look for stretches of the input whose tracks meet elsewhere, since the sample has only its first frames."""
    beam, bz = config.beam, config.field.bz
    pulls = np.abs(misses(tracks, beam, bz)) / np.sqrt(miss_variances(tracks) + beam.sigma_xy**2)
    stretches = pulls[len(pulls) % _STRETCH_TRACKS :].reshape(-1, _STRETCH_TRACKS)
    is_missed = np.repeat(np.mean(stretches > _MISSED, axis=1) > 0.5, _STRETCH_TRACKS)
    part = {name: column[len(pulls) % _STRETCH_TRACKS + np.flatnonzero(is_missed)] for name, column in tracks.items()}
    # These tracks were found around the wrong beam, so their vertices say little.
    spot = fit_spot(part | {"vertex": np.full(len(part["vertex"]), -1)}, beam, bz)
    corrections = beam_corrections(MeasuredBeam(spot, fit_length(part)), config) if spot else {}
    if not (line := {key: value for key, value in corrections.items() if "sigma" not in key}):
        return None
    return (
        "the beam moves during the input, so some tracks and vertices are lost or biased. Run the frames where it is "
        f"elsewhere apart, with about --frames {part['frame'][0]}:{part['frame'][-1] + 1} {options_for(line)}"
    )


# Hits give a curvature, and the field turns it into the momentum from which the fit expects scattering. So the
# chi2 / ndf of soft tracks goes as (field.bz / the true field)^2 * (the true material / the config's), until the cuts
# on it leave their hits unused. A field that is twice too strong gives a median of 2.7. In recorded events, inexact
# material and slow heavy particles give up to 1.9.
_RIGHT_CHI2 = 0.25, 2.2
_MEDIAN_ERROR = 2.5  # Over sqrt(tracks), this is about three relative errors of the median.
_FEWEST_TRACKS = 50
_RIGHT_STIFF_CHI2 = 1.3
_LONG_STRIP = 1.0  # A layer with a larger error along v, in cm, has long strips.
_SCATTERING_PT = 1.0  # Above so many GeV, chi2 may measure the errors of the hits and not the scattering.


def _field(tracks: Columns, config: Config, used: float) -> str | None:
    if config.field.is_off or len(tracks["pt"]) < _FEWEST_TRACKS:
        return None
    pt = median(tracks["pt"])
    if lack_momenta(tracks) and not look_stiff(config, pt):
        return (
            f"field.bz = {config.field.bz:g} T is too weak to measure the pT and charge of most tracks, so their "
            "errors are unreliable too. If it is a residual field, --set field.bz=0 fits them as straight tracks."
        )
    each = tracks["chi2"] / np.maximum(tracks["ndf"], 1)
    soft = each[tracks["pt"] <= pt]
    chi2, margin, (low, high) = median(soft), 1 + _MEDIAN_ERROR / np.sqrt(len(soft)), _RIGHT_CHI2
    if chi2 <= high * margin and (chi2 * margin >= low or pt > _SCATTERING_PT):
        return None
    # The strips of a stereo module cross further from a soft track than their pairing allows for, whatever the field.
    has_strips = any(layer.resolution[1] > _LONG_STRIP for layer in config.layers)
    if has_strips and chi2 > high and median(each[tracks["pt"] >= pt]) < _RIGHT_STIFF_CHI2:
        return None
    field = config.field
    setting = f"field.map, with {field.bz:g} T at the centre," if field.map else f"field.bz = {field.bz:g} T"
    more, strength = ("more", "strong") if chi2 > high else ("less", "weak")
    return (
        f"the softer tracks scatter far {more} than the config allows: their chi2/ndf is {chi2:.2g}, the median pT is "
        f"{pt:.2g} GeV, and {used:.0%} of the hits are on tracks. So {setting} looks too {strength}, unless fit.mass "
        "or the material, resolution or alignment of the layers is wrong."
    )


# Too few hits are not expected to make a track.
_LEAST_HITS = 100
_NOISE_PER_LAYER = 2  # So many hits in a frame may be noise, which outnumbers the hits of single particles.

# Each has a stage, the fewest rows that it makes for each hit in a good run, and the settings to check.
_STAGES = (
    ("tracklets", 0.16, "beam.x, beam.y, beam.z, field.bz, the order and r and z of the layers, and passes.*.pt_min"),
    ("cells", 0.12, "field.bz, beam.x, beam.y, and the resolution, material and alignment of the layers"),
    ("roads", 0.03, "field.bz, the alignment and inefficiency of the layers, and passes.*.min_hits and min_score"),
)
_SELECTION = "field.bz, the resolution, material and alignment of the layers, and passes.*.min_score and max_chi2"


def unused_hits_warning(
    counts: Mapping[str, int], passes: Mapping[str, Mapping[str, int]], n_layers: int
) -> str | None:
    """If almost all hits have stayed unused, name the stage where the counts collapse."""
    hits = counts["hits"] - counts["skipped_hits"]
    if hits < _LEAST_HITS or counts["hits_on_tracks"] >= LEAST_SHARE_USED * hits:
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
    name, found = next(iter(passes.items()))
    collapsed = ((stage, settings) for stage, least, settings in _STAGES if found[stage] < least * hits)
    stage, settings = next(collapsed, ("tracks", _SELECTION))
    return (
        f"{opening} The counts collapse at {stage}: pass {name!r} makes {found[stage]:,} from {hits:,} hits. "
        f"Check {settings}. --verbose shows each pass."
    )
