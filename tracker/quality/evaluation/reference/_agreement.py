"""Measures how many tracks and vertices a result shares with a reference, and how their parameters differ."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tracker.arrays import Floats, Integers, Mask
from tracker.config import Beam
from tracker.data import Columns
from tracker.errors import TrackerError
from tracker.quality._matching import VERTEX_WINDOW, mutually_nearest
from tracker.quality.evaluation._curves import Plot, PlotValues, Variable, kinematics
from tracker.quality.evaluation._figures import SYMBOLS, Figures, share_plot
from tracker.quality.evaluation._samples import Choice
from tracker.quality.evaluation._statistics import Estimate, GroupValues, Values
from tracker.quality.evaluation._sums import Sums
from tracker.quality.evaluation.reference._comparison import Comparison, PairedFrames
from tracker.quality.evaluation.reference._conventions import FEWEST_TRACKS, beam_dca
from tracker.quality.evaluation.reference._pairing import SIGMAS, difference
from tracker.quality.evaluation.reference._track_sets import TrackSet

_SECTION = "Against the reference"
_PROMPT = 0.5  # cm from the beam. Daughters of charm and beauty pass closer, and most from material farther.
_HARDLY = 0.1  # A frame in which a smaller share of the tracks pair may hold another event.
_HITS = Variable("hits", "hits or layers of the track", scale="integer")
_DISTANCE = Variable("dca_xy", "|dca$_{xy}$| to the beam (cm)", 0.1, "log")
_NEAREST = 1e-3  # cm, below which all distances share a bin
# Each parameter has the factor to the unit of its differences, that unit, and the width of a fine bin.
_DIFFERENCES = {
    "pt": (1, "", 1e-4),
    "dca_xy": (1e4, "um", 0.1),
    "z0": (1e4, "um", 0.1),
    "phi": (1e3, "mrad", 0.005),
    "theta": (1e3, "mrad", 0.005),
}
_STATISTICS: dict[Estimate, str] = {"bias": "median", "width": "width"}


def compare(comparison: Comparison, choice: Choice) -> Sums:
    """Tracks are paired before any choice, so that one near the end of a range keeps its partner."""
    sums, choice = Sums(), Choice(choice.pt, choice.eta)
    sums.notes += comparison.notes
    n_unfitted = n_chosen = 0
    strangers: list[int] = []
    for frames in comparison:
        if choice.pt and "pt" not in frames.theirs.values:
            lacks = "the reference has none" if "pt" in frames.ours.values else "tracks without a field have none"
            raise TrackerError(f"{comparison.reference.name}: cannot choose by pT, since {lacks}")
        ours, theirs = (np.isin(s.frame, frames.ids) & choice.in_range(s.values) for s in (frames.ours, frames.theirs))
        sums.add(_shares(frames, ours, theirs, choice, comparison.beam))
        sums.add([_differences(frames, theirs, choice)])
        if vertices := comparison.vertices(frames.ids):
            sums.add([_vertices(*vertices)])
        n_unfitted, n_chosen = n_unfitted + frames.n_unfitted, n_chosen + int(ours.sum() + theirs.sum())
        strangers += _frames_without_pairs(frames).tolist()
    if choice and not n_chosen:
        raise TrackerError(f"{comparison.reference.name}: neither it nor the tracks file has a track with {choice}")
    if n_unfitted:
        sums.notes.append(f"{n_unfitted:,} tracks of the reference have no direction, and do not count.")
    if strangers:
        named = ", ".join(map(str, strangers[:5])) + (f" and {len(strangers) - 5:,} more" if strangers[5:] else "")
        sums.notes.append(f"Warning: hardly any tracks pair in frame {named}. The files may have other events there.")
    return sums


def _frames_without_pairs(frames: PairedFrames) -> Integers:
    ids = np.sort(frames.ids)
    ours, theirs, pairs = (
        np.bincount(np.searchsorted(ids, own[np.isin(own, ids)]), minlength=len(ids))
        for own in (frames.ours.frame, frames.theirs.frame, frames.ours.frame[frames.pairs.ours])
    )
    fewer = np.minimum(ours, theirs)
    return ids[(fewer >= FEWEST_TRACKS) & (pairs < _HARDLY * fewer)]


def _with(choice: Choice) -> str:
    return f", with {choice}" if choice else ""


def _shares(frames: PairedFrames, ours: Mask, listed: Mask, choice: Choice, beam: Beam) -> Iterator[Figures]:
    """`ours` and `listed` mark the tracks of each set that count."""
    found = np.bincount(frames.pairs.reference, minlength=len(frames.theirs)) > 0
    extra = np.bincount(frames.pairs.ours, minlength=len(frames.ours)) == 0
    distinct, values = listed & ~frames.is_duplicate, frames.theirs.values

    def group(key: str, meaning: str, chosen: Mask, share: str, text: str, passed: Mask) -> GroupValues:
        return GroupValues(
            key, meaning + _with(choice), int(chosen.sum()), [Values("share", share, text, passed[chosen])]
        )

    def curves(quantity: str, meaning: str, tracks: TrackSet, chosen: Mask, passed: Mask) -> list[PlotValues]:
        variables = kinematics("pt" not in tracks.values, choice)
        against = {variable: tracks.values[name] for name, variable in variables.items()}
        against |= {_HITS: tracks.values["n_hits"]} if "n_hits" in tracks.values else {}
        against |= {_DISTANCE: np.maximum(_distance(tracks, beam), _NEAREST)} if "dca_xy" in tracks.values else {}
        label, caption = quantity.replace("_", " "), f"Of {meaning}{_with(choice)}."
        return [
            PlotValues(share_plot(_SECTION, quantity, label, variable, caption), x[chosen], passed[chosen])
            for variable, x in against.items()
        ]

    theirs, here = "the reference's tracks", "are among ours"
    groups = [group("reference_tracks", theirs, distinct, "found_again", here, found)]
    if "dca_xy" in values:
        prompt, meaning = (
            distinct & (_distance(frames.theirs, beam) < _PROMPT),
            f"{theirs} within {_PROMPT} cm of the beam",
        )
        groups.append(group("prompt_reference_tracks", meaning, prompt, "prompt_found_again", here, found))
    groups.append(group("compared_tracks", "our tracks", ours, "extra", "are not in the reference", extra))
    again = "repeat another of its tracks, and do not count above"
    groups.append(
        group("reference_rows", "the reference's rows", listed, "reference_duplicate", again, frames.is_duplicate)
    )
    yield groups, curves("found_again", theirs, frames.theirs, distinct, found)
    yield [], curves("extra", "our tracks", frames.ours, ours, extra)


def _distance(tracks: TrackSet, beam: Beam) -> Floats:
    return np.abs(tracks.values["dca_xy"] - beam_dca(tracks, beam))


def _differences(frames: PairedFrames, listed: Mask, choice: Choice) -> Figures:
    ours, theirs = (
        own.changed(theta=2 * np.arctan(np.exp(-own.values["eta"]))) for own in (frames.ours, frames.theirs)
    )
    counts = listed[frames.pairs.reference]
    row, other = frames.pairs.ours[counts], frames.pairs.reference[counts]
    meaning = f"the tracks that both have{_with(choice)}"
    measures, plots, caption = [], [], f"Of {meaning}."
    for name in (name for name in _DIFFERENCES if name in theirs.values):
        factor, unit, step = _DIFFERENCES[name]
        suffix, in_unit = (f"_{unit}", f" ({unit.replace('u', 'µ')})") if unit else ("", "")
        with np.errstate(divide="ignore", invalid="ignore"):
            is_pt = name == "pt"
            apart = (
                ours.values[name][row] / theirs.values[name][other] - 1
                if is_pt
                else factor * difference(name, ours, theirs, row, other)
            )
        words = "our pT / the reference's - 1" if is_pt else "ours - the reference's"
        label = f"{SYMBOLS[name]}: " + (
            "ours / reference \N{MINUS SIGN} 1" if is_pt else "ours \N{MINUS SIGN} reference"
        )
        variable = Variable(f"{name}_difference{suffix}", label + in_unit, step, has_tails=True)
        plots.append(PlotValues(Plot(_SECTION, "count", "pairs", "tracks", variable, caption), apart))
        for statistic, word in _STATISTICS.items():
            key = f"{name}_difference_{word}{suffix}"
            is_relative = is_pt and statistic == "width"
            estimate: Estimate = "relative_width" if is_relative else statistic
            meaning_of_key = "width / median of our pT / the reference's" if is_relative else f"{word} of {words}"
            measures.append(Values(estimate, key, meaning_of_key, apart, is_pt))
            plot = Plot(
                _SECTION, estimate, key, f"{word} of {SYMBOLS[name]} difference{in_unit}", variable, caption, is_pt
            )
            plots += [
                PlotValues(replace(plot, variable=against), theirs.values[x][other], apart)
                for x, against in kinematics("pt" not in theirs.values, choice).items()
            ]
    if "charge" in theirs.values:
        same = ours.values["charge"][row] == theirs.values["charge"][other]
        measures.append(Values("share", "charge_same", "have the same charge", same))
    return [GroupValues("paired_tracks", meaning, len(row), measures)], plots


def _vertices(ours: Columns, theirs: Columns) -> Figures:
    """Two vertices are one if each is the other's nearest in z, within a window that grows with our error."""
    error = np.nan_to_num(ours.get("z_error", np.zeros(len(ours["z"]))))
    window = np.hypot(VERTEX_WINDOW, SIGMAS * np.sqrt(2) * error)
    pairs = mutually_nearest((ours["frame"], ours["z"]), (theirs["frame"], theirs["z"]), window)
    found = np.bincount(pairs.reference, minlength=len(theirs["z"])) > 0
    extra = np.bincount(pairs.ours, minlength=len(ours["z"])) == 0
    apart = 1e4 * (ours["z"][pairs.ours] - theirs["z"][pairs.reference])
    width = Values("width", "vertex_z_difference_width_um", "width of ours - the reference's", apart)
    again = Values("share", "vertices_found_again", "are among ours", found)
    lacked = Values("share", "vertices_extra", "are not in the reference", extra)
    groups = [
        GroupValues("reference_vertices", "the reference's vertices", len(found), [again]),
        GroupValues("compared_vertices", "our vertices", len(extra), [lacked]),
        GroupValues("paired_vertices", "the vertices that both have", len(apart), [width]),
    ]
    variable = Variable("z_difference_um", "vertex z: ours \N{MINUS SIGN} reference (µm)", 0.2, has_tails=True)
    return groups, [PlotValues(Plot(_SECTION, "count", "vertex_pairs", "vertices", variable), apart)]
