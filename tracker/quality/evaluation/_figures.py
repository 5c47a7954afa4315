"""The figures of merit: finding, fit and vertices against truth, and what can be said without truth."""

import math
from dataclasses import replace

import awkward as ak
import numpy as np

from tracker.arrays import Floats, Integers, Mask
from tracker.config import Beam, Config
from tracker.data import Columns, nearest_in_frame
from tracker.detector import MagneticField
from tracker.physics import curvature_of, wrap_angle
from tracker.quality._matching import (
    FEWEST_LAYERS,
    LEAST_PURITY,
    VERTEX_WINDOW,
    Matches,
    Particles,
    pair_vertices,
    scoring_hits,
)
from tracker.quality._results import floats, has, integers, parameter_errors, parameters, rows_among
from tracker.quality._trajectories import crossings
from tracker.quality._windows import Window
from tracker.quality.evaluation._curves import ETA, KINEMATICS, Plot, PlotValues, Variable
from tracker.quality.evaluation._samples import Definitions, Sample
from tracker.quality.evaluation._statistics import GroupValues, Values

Figures = tuple[list[GroupValues], list[PlotValues]]

PULL_WIDTHS = "Pull widths"
_COUNTED = f"tracks with hits on {FEWEST_LAYERS}+ layers"
_FAKE = f"have no particle that gave {LEAST_PURITY * 100:g} % of their hits"
_RESIDUAL, _PULL = "width of fitted - true", "width of (fitted - true) / error"


def _share(section: str, quantity: str, label: str, variable: Variable, caption: str) -> Plot:
    return Plot(section, "share", quantity, label, variable, caption, percent=True)


def _pulls(section: str, name: str, symbol: str, caption: str, pulls: Floats) -> PlotValues:
    variable = Variable(f"{name}_pull", f"pull of {symbol}", 0.1, limits=(-5, 5))
    return PlotValues(Plot(section, "pull", "density", "density", variable, caption), pulls)


def fakes(window: Window, matches: Matches, particles: Particles) -> Figures:
    rows = np.flatnonzero(window.own & matches.counts)
    faults = {"fake": matches.particle[rows] < 0, "impure": ~matches.pure[rows], "duplicate": matches.duplicate[rows]}
    meanings = _FAKE, "hold a hit of another particle, or noise", "are further tracks of a particle that has one"
    rates = [Values("share", key, meaning, faults[key]) for key, meaning in zip(faults, meanings, strict=True)]
    matched = window.own & matches.matched
    particle = matches.particle[matched]
    complete = matches.layers_found[matched] / particles.layers[particle]
    measures = [Values("mean", "layer_completeness", "of the particle's layers, on average", complete, percent=True)]
    if particles.columns is not None:
        opposite = floats(window.tracks, "charge")[matched] * particles.columns["charge"][particle] < 0
        measures.append(Values("share", "charge_opposite", "have the opposite of the true charge", opposite))
    meaning = "tracks that are not fake and hold over half of their particle's layers"
    groups = [
        GroupValues("tracks", _COUNTED, len(rows), rates),
        GroupValues("matched_tracks", meaning, len(complete), measures),
    ]
    caption = f"Of the {_COUNTED}, by their fitted parameters."
    fitted = {variable: floats(window.tracks, name)[rows] for name, variable in KINEMATICS.items()}
    return groups, [
        PlotValues(_share("Fakes and duplicates", key, key, variable, caption), x, passed)
        for key, passed in faults.items()
        for variable, x in fitted.items()
    ]


def trackml_score(window: Window, label: Integers, weight: Floats) -> Figures:
    hits = window.hits
    earned = weight * scoring_hits(window.track, window.hit, len(window.tracks), label)
    frame = np.repeat(np.arange(len(hits.ids)), hits.sizes)
    total, scored = (np.bincount(frame, values, len(hits.ids)) for values in (weight, earned))
    counted = np.isin(hits.ids, window.counted_ids) & (total > 0)
    meaning = "the weight of the hits on their particle's track, as a share of a frame's"
    score = Values("mean", "trackml_score", meaning, scored[counted] / total[counted])
    return [GroupValues("weighted_frames", "frames whose hits have weights", int(counted.sum()), [score])], []


_LAYERS = Variable("layers", "layers with a hit of the particle", scale="integer")
_RADIUS = Variable("radius", "radius of production (cm)", 0.25)


def efficiencies(
    samples: dict[str, Sample], matches: Matches, particles: Particles, aimed: Integers, beam: Beam
) -> Figures:
    found, perfect = np.zeros((2, len(particles.layers)), bool)
    found[matches.particle[matches.matched]] = True
    perfect[matches.particle[matches.matched & matches.pure]] = True
    groups = []
    for name, sample in samples.items():
        chosen = sample.select(particles, aimed)
        measures = [
            Values("share", f"{name}_efficiency", "have a matched track", found[chosen]),
            Values("share", f"{name}_perfect", "have a matched track with no foreign hit", perfect[chosen]),
        ]
        groups.append(GroupValues(f"{name}_particles", str(sample), int(chosen.sum()), measures))

    def curve(quantity: str, label: str, sample: Sample, variable: Variable, x: Floats) -> PlotValues:
        chosen = sample.select(particles, aimed)
        return PlotValues(
            _share("Efficiency", quantity, label, variable, f"Of the {sample}."), x[chosen], found[chosen]
        )

    findable, columns, plain = samples["findable"], particles.columns, ("efficiency", "efficiency")
    short = replace(findable, layers=(FEWEST_LAYERS, math.inf))
    by_layers = curve(*plain, short, _LAYERS, particles.layers.astype(float))
    if columns is None:
        return groups, [by_layers]
    pt, eta, phi = ((variable, columns[name]) for name, variable in KINEMATICS.items())
    anywhere = replace(findable, eta=(0, math.inf), aimed_at=0)
    beam_x, beam_y = beam.at(columns["vz"])
    radius = np.hypot(columns["vx"] - beam_x, columns["vy"] - beam_y)
    return groups, [
        curve(*plain, findable, *pt),
        curve(*plain, anywhere, *eta),
        curve(*plain, findable, *phi),
        by_layers,
        curve(*plain, replace(anywhere, primary=None, layers=short.layers), _RADIUS, radius),
        curve("generated_efficiency", "efficiency with detector losses", replace(findable, layers=(0, math.inf)), *pt),
        curve("secondary_efficiency", "efficiency for secondaries", replace(anywhere, primary=False), *pt),
    ]


_SYMBOLS = {
    "dca_xy": "dca$_{xy}$",
    "z0": "$z_0$",
    "phi": "$\\varphi$",
    "tan_lambda": "tan $\\lambda$",
    "q_over_pt": "$q/p_\\mathrm{T}$",
}


def resolutions(
    window: Window, matches: Matches, particles: Particles, aimed: Integers, definitions: Definitions, config: Config
) -> Figures:
    assert particles.columns is not None
    clean = matches.matched & matches.pure & (matches.layers_found >= definitions.long)
    fitted, particle = window.tracks[clean], matches.particle[clean]
    true = {name: column[particle] for name, column in particles.columns.items()}
    fit, errors = parameters(fitted), parameter_errors(fitted) or {}
    residuals = {name: fit[name] - value for name, value in _true_parameters(true, config).items()}
    residuals["phi"] = wrap_angle(residuals["phi"])
    with np.errstate(divide="ignore", invalid="ignore"):
        pulls = {name: residuals[name] / error for name, error in errors.items()}
    spreads = {
        "pt_resolution": ("$p_\\mathrm{T}$ resolution", floats(fitted, "pt") / true["pt"] - 1),
        "dca_xy_resolution_um": ("dca$_{xy}$ resolution (µm)", 1e4 * residuals["dca_xy"]),
        "z0_resolution_um": ("$z_0$ resolution (µm)", 1e4 * residuals["z0"]),
        "phi_resolution_mrad": ("$\\varphi$ resolution (mrad)", 1e3 * residuals["phi"]),
    }

    def select(sample: Sample) -> tuple[Mask, str]:
        return sample.select(particles, aimed)[particle], f"pure tracks on {definitions.long}+ layers, of {sample}"

    use, meaning = select(definitions.fit)
    measures = [Values("width", key, _RESIDUAL, values[use]) for key, (_, values) in spreads.items()]
    measures[0] = replace(measures[0], meaning="width of fitted / true pT", percent=True)
    right = floats(fitted, "charge") == true["charge"]
    measures.append(Values("share", "charge_right", "have the true charge", right[use]))
    measures += [Values("width", f"{name}_pull_width", _PULL, pull[use]) for name, pull in pulls.items()]
    plots = [_pulls("Pulls", name, _SYMBOLS[name], f"Of the {meaning}.", pull[use]) for name, pull in pulls.items()]

    scans = {
        "pt": select(replace(definitions.fit, pt=(0, math.inf))),
        "eta": select(replace(definitions.fit, eta=(0, math.inf))),
        "phi": (use, meaning),
    }
    widths = {f"{name}_pull_width": (f"pull width of {_SYMBOLS[name]}", pull) for name, pull in pulls.items()}
    for section, quantities in (("Resolution", spreads), (PULL_WIDTHS, widths)):
        for key, (label, values) in quantities.items():
            for name, (chosen, text) in scans.items():
                plot = Plot(section, "width", key, label, KINEMATICS[name], f"Of the {text}.", key == "pt_resolution")
                plots.append(PlotValues(plot, true[name][chosen], values[chosen]))
    return [GroupValues("fit_tracks", meaning, int(use.sum()), measures)], plots


def _true_parameters(true: Columns, config: Config) -> dict[str, Floats]:
    """At the closest approach to the z axis, to first order in the path to there, and to second in the beam's part."""
    turn = np.exp(-1j * true["phi"])
    beam_x, beam_y = config.beam.at(true["vz"])
    origin, beam = (true["vx"] + 1j * true["vy"]) * turn, (beam_x + 1j * beam_y) * turn
    tan_lambda, q_over_pt = np.sinh(true["eta"]), true["charge"] / true["pt"]
    curvature = curvature_of(q_over_pt, config.field.bz)
    path = origin.real / (1 + curvature * beam.imag)
    return {
        "dca_xy": origin.imag + curvature * beam.real**2 / 2,
        "z0": (true["vz"] - path * tan_lambda).astype(np.float32),  # the precision of the fitted one
        "phi": true["phi"] - curvature * path,
        "tan_lambda": tan_lambda,
        "q_over_pt": q_over_pt,
    }


# A collision is visible with so many long primaries above this pT (GeV): two tracks also meet by chance.
_FEWEST_TRACKS = 3
_LEAST_PT = 0.15
_NEAR = f"within {VERTEX_WINDOW * 1e4:g} um in z"
_SECTION = "Vertices against collisions"


def vertex_finding(vertices: ak.Array, collisions: ak.Array, particles: Columns, long: int) -> Figures:
    """`particles` has the columns of `Particles`, and `layers`."""
    found, true = ((integers(table, "frame"), floats(table, "z")) for table in (vertices, collisions))
    useful = particles["primary"] & (particles["layers"] >= long) & (particles["pt"] > _LEAST_PT)
    useful &= particles["collision"] >= 0
    multiplicity = np.bincount(particles["collision"][useful], minlength=len(collisions))
    multiplicity *= integers(collisions, "counted")
    has_vertex = nearest_in_frame(*true, *found)[1] <= VERTEX_WINDOW
    fake = nearest_in_frame(*found, *true)[1] > VERTEX_WINDOW
    visible, seen = multiplicity >= _FEWEST_TRACKS, multiplicity > 0
    kind = f"primaries of pT > {_LEAST_PT} GeV on {long}+ layers"
    efficiency = Values("share", "vertex_efficiency", f"have a vertex {_NEAR}", has_vertex[visible])
    fake_rate = Values("share", "vertex_fake", f"have no collision {_NEAR}", fake)
    groups = [
        GroupValues(
            "visible_collisions", f"collisions with {_FEWEST_TRACKS}+ {kind}", int(visible.sum()), [efficiency]
        ),
        GroupValues("vertices", "vertices in all", len(vertices), [fake_rate]),
    ]
    variable = Variable("primaries", "long primaries of the collision", 0.1, "log")
    plot = _share(_SECTION, "vertex_efficiency", "vertex efficiency", variable, f"Of the collisions, by their {kind}.")
    return groups, [PlotValues(plot, multiplicity[seen].astype(float), has_vertex[seen])]


def vertex_resolutions(vertices: ak.Array, collisions: ak.Array) -> Figures:
    pairs = pair_vertices(vertices, collisions)
    meaning = f"vertices that are the nearest one to a collision, {_NEAR}"
    caption = f"Of the {meaning}."
    widths, pull_widths, plots, pull_plots = [], [], [], []
    for axis in (axis for axis in "xyz" if has(vertices, axis) and has(collisions, axis)):
        residual = floats(vertices, axis)[pairs.ours] - floats(collisions, axis)[pairs.reference]
        widths.append(Values("width", f"vertex_{axis}_resolution_um", _RESIDUAL, 1e4 * residual))
        variable = Variable(f"{axis}_residual_um", f"fitted - true {axis} (µm)", 0.2, has_tails=True)
        plots.append(PlotValues(Plot(_SECTION, "count", "vertices", "vertices", variable, caption), 1e4 * residual))
        if has(vertices, f"{axis}_error"):
            with np.errstate(divide="ignore", invalid="ignore"):
                pull = residual / floats(vertices, f"{axis}_error")[pairs.ours]
            pull_widths.append(Values("width", f"vertex_{axis}_pull_width", _PULL, pull))
            pull_plots.append(_pulls(_SECTION, f"vertex_{axis}", f"vertex {axis}", caption, pull))
    return [GroupValues("matched_vertices", meaning, len(pairs.ours), widths + pull_widths)], plots + pull_plots


def vertex_assignment(window: Window, collisions: ak.Array, matches: Matches, origin: Integers) -> Figures:
    """`origin` is the collision of each primary particle that counts, and -1 for the others."""
    collision, vertices = origin[matches.particle[matches.matched]], window.vertices
    vertex = rows_among(integers(window.tracks, "vertex")[matches.matched][collision >= 0], window.vertex_rows)
    collision, named = collision[collision >= 0], vertex >= 0
    z, true_z = floats(vertices, "z"), floats(collisions, "z")
    nearest = nearest_in_frame(integers(vertices, "frame"), z, integers(collisions, "frame"), true_z)[0]
    right = named.copy()
    vertex, collision = vertex[named], collision[named]
    right[named] = (nearest[vertex] == collision) | (np.abs(z[vertex] - true_z[collision]) <= VERTEX_WINDOW)
    measures = [
        Values("share", "vertex_right", f"name a vertex that is nearest to their collision, or {_NEAR}", right),
        Values("share", "vertex_wrong", "name another vertex", named & ~right),
    ]
    return [GroupValues("primary_tracks", "matched tracks of primaries", len(named), measures)], []


def track_spectra(tracks: ak.Array, beam: Beam) -> Figures:
    def spectrum(variable: Variable, values: Floats) -> PlotValues:
        return PlotValues(Plot("Tracks", "count", "tracks", "tracks", variable), values)

    sizes, phi, z0 = np.asarray(ak.num(tracks.hit_index), float), floats(tracks, "phi"), floats(tracks, "z0")
    measures = [
        Values("median", "median_pt", "GeV", floats(tracks, "pt")),
        Values("share", "positive", "have a positive charge", floats(tracks, "charge") > 0),
        Values("mean", "hits_per_track", "on average", sizes),
    ]
    beam_x, beam_y = beam.at(z0)
    to_beam = floats(tracks, "dca_xy") - (beam_y * np.cos(phi) - beam_x * np.sin(phi))
    plots = [spectrum(variable, floats(tracks, name)) for name, variable in KINEMATICS.items()]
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
        measures.append(Values("width", f"vertex_{axis}_width_{unit}", "its size, with the resolution", values))
        variable = Variable(f"{axis}_{unit}", f"vertex {axis}{where} ({unit.replace('u', 'µ')})", step, has_tails=True)
        plots.append(PlotValues(Plot("Vertices", "count", "vertices", "vertices", variable), values))
    if has(vertices, "n_contributors"):
        tracks, variable = floats(vertices, "n_contributors"), Variable("contributors", "contributors", scale="integer")
        measures.append(Values("mean", "contributors_per_vertex", "on average", tracks))
        plots.append(PlotValues(Plot("Vertices", "count", "vertices", "vertices", variable), tracks))
    return [GroupValues("stored_vertices", "vertices in all", len(vertices), measures)], plots


def layer_usage(window: Window, config: Config, field: MagneticField) -> Figures:
    """Holes, and hits on tracks, layer by layer."""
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
        PlotValues(_share("Layers", "holes", "holes", by_layer, caption), crossed, missing),
        PlotValues(_share("Layers", "hits_used", "hits on a track", by_layer, ""), layers, used[usable]),
    ]
