"""Says which figures and plots come first, and in which ranges of pT and eta the efficiency falls short."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from tracker.quality.evaluation._curves import Curve


def _against_pt_and_eta(*quantities: str) -> tuple[str, ...]:
    return tuple(f"{quantity}_vs_{variable}" for quantity in quantities for variable in ("pt", "eta"))


# Each table has a row for an evaluation with truth, one with a reference, and one with neither.
_LEADING_FIGURES = (
    (
        *("trackml_score", "primary_efficiency", "findable_efficiency", "secondary_efficiency", "fake"),
        *("pt_resolution", "pt_bias", "dca_xy_resolution_um", "dca_xy_bias_um"),
    ),
    (
        *("found_again", "prompt_found_again", "extra", "pt_difference_width", "pt_difference_median"),
        *("dca_xy_difference_width_um", "dca_xy_difference_median_um", "vertices_found_again"),
    ),
    ("hits_per_track", "median_chi2_per_ndf", "with_vertex", "hits_used", "holes"),
)
_LEADING_PLOTS = (
    _against_pt_and_eta("efficiency", "fake", "pt_resolution", "pt_bias", "dca_xy_resolution_um", "dca_xy_bias_um"),
    _against_pt_and_eta("found_again", "extra")
    + tuple(f"pairs_vs_{name}" for name in ("pt_difference", "dca_xy_difference_um", "z0_difference_um"))
    + ("pairs_vs_phi_difference_mrad",),
    (
        *("tracks_vs_pt", "tracks_vs_eta", "tracks_vs_phi", "tracks_vs_dca_xy_um", "tracks_vs_chi2_per_ndf"),
        *("tracks_vs_hits", "holes_vs_layer", "hits_used_vs_layer"),
    ),
)
_FURTHER_PLOTS = (
    (
        *("efficiency_vs_layers", "efficiency_vs_radius", "efficiency_vs_phi", "fake_vs_phi"),
        *_against_pt_and_eta("z0_resolution_um", "duplicate", "z0_pull_width"),
        *("duplicate_vs_phi", "z0_pull_width_vs_phi", "pt_resolution_vs_phi", "pt_bias_vs_phi"),
        *("dca_xy_pull", "q_over_pt_pull", "vertex_efficiency_vs_primaries", "holes_vs_layer"),
    ),
    (
        *("found_again_vs_phi", "found_again_vs_hits", "found_again_vs_dca_xy", "extra_vs_hits"),
        *_against_pt_and_eta("pt_difference_width", "pt_difference_median", "dca_xy_difference_width_um"),
        *("vertex_pairs_vs_z_difference_um", "holes_vs_layer"),
    ),
    ("tracks_vs_z0", "vertices_vs_x_um", "vertices_vs_y_um", "vertices_vs_z_cm", "vertices_vs_contributors"),
)

_RANGES = {
    "eta": "eta from {:g} to {:g}",
    "radius": "a start at r from {:g} to {:g} cm",
    "dca_xy": "|dca_xy| from {:g} to {:g} cm",
}
_GOOD = 0.9  # A range is named if its efficiency is surely below this, or below this share of the curve's plateau.
_SURELY = 2  # error bars


def _rows(figures: Collection[str]) -> list[int]:
    return [row for row, key in enumerate(("fake", "found_again")) if key in figures] or [2]


def leading_figures(figures: Collection[str]) -> list[str]:
    return [key for row in _rows(figures) for key in _LEADING_FIGURES[row] if key in figures]


def report_plots(figures: Collection[str], curves: Collection[str]) -> tuple[list[str], list[str]]:
    """Return the names of the plots that lead a report, and of those behind its fold. Drawing the rest is too slow."""
    leading, further = (
        list(dict.fromkeys(name for row in _rows(figures) for name in table[row] if name in curves))
        for table in (_LEADING_PLOTS, _FURTHER_PLOTS)
    )
    return leading, further


def weak_spots(curves: Mapping[str, Curve]) -> Iterator[str]:
    """Name the ranges in which particles are lost, since a figure for a whole sample can hide them."""
    for quantity, subject in (("efficiency", "The efficiency"), ("found_again", "The share found again")):
        spots: list[str] = []
        if curve := curves.get(f"{quantity}_vs_pt"):
            spots += _ranges_below(curve, _GOOD, "pT from {:g} to {:g} GeV")
        # Losses at low pT lower every bin of the other curves alike, so those are held against their own plateau.
        for variable, words in _RANGES.items():
            if curve := curves.get(f"{quantity}_vs_{variable}"):
                plateau = np.nanmax(curve.values - _SURELY * (curve.values - curve.low))
                spots += _ranges_below(curve, _GOOD * plateau, words)
        if spots:
            yield f"{subject} falls to {', and to '.join(spots)}."


def _ranges_below(curve: Curve, limit: float, words: str) -> Iterator[str]:
    is_low = curve.values + _SURELY * (curve.high - curve.values) < limit
    # A range ends only at a bin that is good, and not at one that has too few entries to tell.
    stretch = np.cumsum(curve.values >= limit)
    for number in np.unique(stretch[is_low]):
        bins = np.flatnonzero(is_low & (stretch == number))
        start, stop = bins[0], bins[-1] + 1
        filled = start + np.flatnonzero(np.isfinite(curve.values[start:stop]))
        share = np.average(curve.values[filled], weights=curve.entries[filled])
        ends = (
            float(f"{edge:.2g}") if curve.plot.variable.scale == "log" else edge for edge in curve.edges[[start, stop]]
        )
        yield f"{100 * share:.0f} % for {words.format(*ends)}"
