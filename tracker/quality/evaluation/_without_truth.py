"""Measures what needs no truth: the spectra of tracks and vertices, and the holes and used hits of each layer."""

import awkward as ak
import numpy as np

from tracker.arrays import Floats
from tracker.config import Beam, Config
from tracker.detector import MagneticField
from tracker.quality._results import floats, has, integers
from tracker.quality._trajectories import crossings
from tracker.quality._windows import Window
from tracker.quality.evaluation._curves import ETA, Plot, PlotValues, Variable, kinematics
from tracker.quality.evaluation._figures import Figures, share_plot
from tracker.quality.evaluation._statistics import GroupValues, Values


def track_spectra(tracks: ak.Array, beam: Beam, is_straight: bool) -> Figures:
    def spectrum(variable: Variable, values: Floats) -> PlotValues:
        return PlotValues(Plot("Tracks", "count", "tracks", "tracks", variable), values)

    sizes, phi, z0 = np.asarray(ak.num(tracks.hit_index), float), floats(tracks, "phi"), floats(tracks, "z0")
    measures = []
    if not is_straight:
        measures.append(Values("median", "median_pt", "GeV", floats(tracks, "pt")))
        measures.append(Values("share", "positive", "have a positive charge", floats(tracks, "charge") > 0))
    measures.append(Values("mean", "hits_per_track", "on average", sizes))
    beam_x, beam_y = beam.at(z0)
    to_beam = floats(tracks, "dca_xy") - (beam_y * np.cos(phi) - beam_x * np.sin(phi))
    plots = [spectrum(variable, floats(tracks, name)) for name, variable in kinematics(is_straight).items()]
    plots.append(spectrum(Variable("dca_xy_um", "dca$_{xy}$ to the beam (µm)", has_tails=True), 1e4 * to_beam))
    plots.append(spectrum(Variable("z0", "$z_0$ (cm)", 0.002, has_tails=True), z0))
    if has(tracks, "chi2", "ndf"):
        reduced = floats(tracks, "chi2") / np.maximum(floats(tracks, "ndf"), 1)
        meaning = "a little under 1 if resolutions and material are right"
        measures.append(Values("median", "median_chi2_per_ndf", meaning, reduced))
        plots.append(spectrum(Variable("chi2_per_ndf", "$\\chi^2$ / ndf", 0.01, has_tails=True), reduced))
    elif has(tracks, "chi2"):
        plots.append(spectrum(Variable("chi2", "$\\chi^2$", 0.1, has_tails=True), floats(tracks, "chi2")))
    if has(tracks, "vertex"):
        measures.append(Values("share", "with_vertex", "name a vertex", integers(tracks, "vertex") >= 0))
    plots.append(spectrum(Variable("hits", "hits on the track", scale="integer"), sizes))
    plots.append(
        PlotValues(Plot("Tracks", "mean", "hits_per_track", "mean hits per track", ETA), floats(tracks, "eta"), sizes)
    )
    return [GroupValues("stored_tracks", "tracks in all", len(tracks), measures)], plots


def vertex_spectra(vertices: ak.Array, beam: Beam) -> Figures:
    measures, plots = [], []
    for axis, slope in zip("xyz", (beam.dx_dz, beam.dy_dz, 0), strict=True):
        if not has(vertices, axis, *(["z"] if slope else [])):
            continue
        scale, unit, step = (1, "cm", 0.002) if axis == "z" else (1e4, "um", 0.5)
        values = scale * (floats(vertices, axis) - (slope * floats(vertices, "z") if slope else 0))
        where = " at z = 0" if slope else ""
        centre = f"the centre of the luminous region{where}"
        measures.append(Values("median", f"vertex_{axis}_median_{unit}", centre, values))
        spread = "its length" if axis == "z" else "the vertices' spread, which the fit's pull to the beam narrows"
        measures.append(Values("width", f"vertex_{axis}_width_{unit}", spread, values))
        variable = Variable(f"{axis}_{unit}", f"vertex {axis}{where} ({unit.replace('u', 'µ')})", step, has_tails=True)
        plots.append(PlotValues(Plot("Vertices", "count", "vertices", "vertices", variable), values))
    if has(vertices, "n_contributors"):
        tracks, variable = floats(vertices, "n_contributors"), Variable("contributors", "contributors", scale="integer")
        measures.append(Values("mean", "contributors_per_vertex", "on average", tracks))
        plots.append(PlotValues(Plot("Vertices", "count", "vertices", "vertices", variable), tracks))
    return [GroupValues("stored_vertices", "vertices in all", len(vertices), measures)], plots


def layer_usage(window: Window, config: Config, field: MagneticField) -> Figures:
    """Measure for each layer the share of crossing tracks that have no hit there, and the share of its hits in use."""
    hits, layer_of_hit, holes = window.hits, window.hits.layer[window.hit], []
    for number, crosses in enumerate(crossings(window.own_tracks, config.layers, field)):
        has_hit = np.zeros(len(window.tracks), bool)
        has_hit[window.track[layer_of_hit == number]] = True
        holes.append(~has_hit[window.own][crosses])
    crossed = np.repeat(np.arange(len(holes), dtype=float), [len(on_layer) for on_layer in holes])
    missing = np.concatenate(holes)

    used = np.zeros(len(hits.layer), bool)
    used[window.hit] = True
    usable = np.repeat(np.isin(hits.ids, window.counted_ids), hits.sizes) & (hits.layer >= 0)
    rates = [Values("share", "holes", "have no hit there", missing)]
    rates += [Values("share", f"holes_layer_{n}", "of those on this layer", h) for n, h in enumerate(holes)]
    on_tracks = Values("share", "hits_used", "are on a track", used[usable])
    meaning = "times that a track's path crosses a layer, away from its ends"
    groups = [
        GroupValues("hits", "hits on a layer", int(usable.sum()), [on_tracks]),
        GroupValues("crossings", meaning, len(missing), rates),
    ]
    by_layer = Variable("layer", "layer", scale="integer", limits=(0, len(config.layers)))
    caption = "Of the tracks whose path crosses the layer, those with no hit on it."
    layers = hits.layer[usable].astype(float)
    return groups, [
        PlotValues(share_plot("Layers", "holes", "holes", by_layer, caption), crossed, missing),
        PlotValues(share_plot("Layers", "hits_used", "hits on a track", by_layer, ""), layers, used[usable]),
    ]
