"""Says which figures and plots come first."""

from collections.abc import Collection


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
