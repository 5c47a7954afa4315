"""Gathers another program's tracks in one frame for the event display."""

from dataclasses import dataclass

import awkward as ak
import numpy as np

from tracker.arrays import Floats, Mask
from tracker.config import Config
from tracker.detector import stored_field
from tracker.physics import curvature_of
from tracker.quality._results import OpenResult
from tracker.quality._trajectories import paths_to_the_edge
from tracker.quality.evaluation.reference._comparison import Comparison, PairedFrames
from tracker.quality.evaluation.reference._conventions import beam_dca
from tracker.quality.evaluation.reference._track_sets import Reference, open_reference

_STUB_TURN = 0.1  # A track of unknown charge is drawn straight, as far as it would turn by this many rad.


@dataclass(frozen=True)
class DrawnReference:
    curves: Floats
    """Each track has points from the z axis to the end of its partner, or else to the detector's edge."""
    is_found: Mask
    """This marks those that we have too."""
    is_extra: Mask
    """This marks those of our drawn tracks that the reference lacks."""


def paired_frame(result: OpenResult, reference: Reference, config: Config, frame: int) -> PairedFrames:
    with open_reference(reference) as source:
        return Comparison(result, source, config).of_frame(frame)


def drawn_reference(paired: PairedFrames, our_curves: Floats, config: Config, pt_min: float) -> DrawnReference:
    """`our_curves` has the points of all our tracks in the frame."""
    (frame,) = paired.ids
    ours, theirs, pairs = paired.ours, paired.theirs, paired.pairs
    # What the reference does not give is taken from the track's partner, or else from the frame.
    in_frame = ours.frame == frame
    z = np.median(ours.values["z0"][in_frame]) if in_frame.any() else config.beam.z
    usual = {"pt": np.inf, "charge": 0, "z0": z, "dca_xy": beam_dca(theirs, config.beam)}
    values = dict(theirs.values)
    for name in usual.keys() - values.keys():
        values[name] = usual[name] + np.zeros(len(theirs))
        if name in ours.values:
            values[name][pairs.reference] = ours.values[name][pairs.ours]
    is_found = np.bincount(pairs.reference, minlength=len(theirs)) > 0
    is_stiff = values["pt"] >= pt_min
    if "pt" in ours.values:  # The two tracks of a pair are shown or hidden together.
        is_stiff[pairs.reference] = ours.values["pt"][pairs.ours] >= pt_min
    drawn = (theirs.frame == frame) & ~paired.is_duplicate & is_stiff
    with np.errstate(divide="ignore", invalid="ignore"):
        stub = _STUB_TURN / np.abs(curvature_of(1 / values["pt"], config.field.bz))
    longest, lengths = np.where(values["charge"] == 0, stub, np.inf), np.full(len(ours), np.inf)
    lengths[in_frame] = np.hypot(*np.diff(our_curves[:2])).sum(axis=-1)
    longest[pairs.reference] = lengths[pairs.ours]
    curves = paths_to_the_edge(ak.Array(values)[drawn], stored_field(config), config.layers, longest[drawn])
    is_extra = np.bincount(pairs.ours, minlength=len(ours)) == 0
    return DrawnReference(curves, is_found[drawn], is_extra[in_frame & (ours.values.get("pt", np.inf) >= pt_min)])
