"""Refuses constants that do not fit every input, and says which one and why."""

from collections.abc import Mapping, Sequence

from tracker.alignment._agreement import Agreement, median_chi2, worst_disagreement
from tracker.alignment._inputs import Input
from tracker.arrays import Integers
from tracker.errors import TrackerError
from tracker.io import listing

FAILED_CHI2 = 4.0
"""With the true errors, a larger median chi2 / ndf means that the tracks are not what the config says."""
FEWEST_INPUT_TRACKS = 30
KEPT = 0.5
"""The constants must keep at least this share of the hits on tracks that wide errors gave without them."""


def chi2_by_input(agreements: Sequence[Agreement]) -> dict[int, float]:
    """Return the median chi2 / ndf of each input. One with too few tracks for that gets the median of all."""
    return {
        number: median_chi2([own] if own.chi2_counts.sum() >= FEWEST_INPUT_TRACKS else agreements)
        for number, own in enumerate(agreements)
    }


def require_kept_hits(inputs: Sequence[Input], shares: Mapping[int, tuple[float, float]]) -> None:
    """Some inputs have their share of hits on tracks with the constants, and that with wide errors before the fit.

    Constants that fit other hits lose the tracks of an input, and the few that are left may have a good chi2.
    """
    if lost := [number for number, (share, wide) in shares.items() if share < KEPT * wide]:
        cause = "{:.0%} of the hits on tracks, against {:.0%} with wide errors".format(*shares[lost[0]])
        if len(lost) == len(shares):
            raise _failure(inputs, lost, f"since they leave {cause}")
        raise _disagreement(inputs, lost, f"the constants leave the former with {cause}")


def require_good_fit(inputs: Sequence[Input], agreements: Sequence[Agreement], layer: Integers) -> None:
    """`layer` is that of each module."""
    if found := worst_disagreement(agreements, layer):
        cause = f"the modules of layer {found.layer} lie {found.distance:.1f} widths of their residuals apart"
        raise _disagreement(inputs, [found.input], cause)
    if failed := {number: chi2 for number, chi2 in chi2_by_input(agreements).items() if chi2 > FAILED_CHI2}:
        raise _failure(inputs, list(failed), f"whose median chi2/ndf stays at {max(failed.values()):.1f}")


def _names(inputs: Sequence[Input], numbers: Sequence[int]) -> str:
    """Arrays and simulations have no names of their own."""
    names = [own.name for own in inputs]
    return listing([names[n] + f" (input {n + 1})" * (names.count(names[n]) > 1) for n in numbers], 3)


def _disagreement(inputs: Sequence[Input], numbers: Sequence[int], cause: str) -> TrackerError:
    others = [number for number in range(len(inputs)) if number not in numbers]
    return TrackerError(
        f"{_names(inputs, numbers)} and {_names(inputs, others)} disagree: {cause}. The modules seem to have moved "
        "between them, so no one table fits both. Give only hits from one state of the detector"
    )


def _failure(inputs: Sequence[Input], numbers: Sequence[int], cause: str) -> TrackerError:
    return TrackerError(
        f"{_names(inputs, numbers)}: no constants make the tracks fit, {cause}. Check the field, the material and the "
        "resolutions, and that each `module` is a rigid piece that has not moved meanwhile. Hits without a field come "
        "after --field-off. If the frames are crowded, align with emptier ones first"
    )
