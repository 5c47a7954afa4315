"""Measures the finding and the fit of tracks and vertices against the true particles and collisions."""

import math
from dataclasses import replace

import awkward as ak
import numpy as np

from tracker.arrays import Floats, Integers, Mask
from tracker.config import Beam, Config
from tracker.data import Columns, nearest_in_frame
from tracker.physics import curvature_of, wrap_angle
from tracker.quality._matching import (
    FEWEST_LAYERS,
    LEAST_PURITY,
    VERTEX_WINDOW,
    Matches,
    Particles,
    collisions_found,
    pair_vertices,
    scoring_hits,
)
from tracker.quality._results import floats, has, integers, parameter_errors, parameters, rows_among
from tracker.quality._windows import Window
from tracker.quality.evaluation._curves import KINEMATICS, Plot, PlotValues, Variable
from tracker.quality.evaluation._figures import PULL_WIDTHS, Figures, share_plot
from tracker.quality.evaluation._samples import Definitions, Sample
from tracker.quality.evaluation._statistics import Estimate, GroupValues, Values

_COUNTED = f"tracks with hits on {FEWEST_LAYERS}+ layers"
_FAKE = f"have no particle that gave {LEAST_PURITY * 100:g} % of their hits"
_RESIDUAL, _PULL = "width of fitted - true", "width of (fitted - true) / error"


def _pulls(section: str, name: str, symbol: str, caption: str, pulls: Floats) -> PlotValues:
    variable = Variable(f"{name}_pull", f"pull of {symbol}", 0.1, limits=(-5, 5))
    return PlotValues(Plot(section, "pull", "density", "density", variable, caption), pulls)


def fakes(window: Window, matches: Matches, particles: Particles) -> Figures:
    rows = np.flatnonzero(window.own & matches.counts)
    faults = {"fake": matches.fake[rows], "impure": ~matches.pure[rows], "duplicate": matches.duplicate[rows]}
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
        PlotValues(share_plot("Fakes and duplicates", key, key, variable, caption), x, passed)
        for key, passed in faults.items()
        for variable, x in fitted.items()
    ]


def trackml_score(window: Window, owners: tuple[Integers, Integers], weight: Floats) -> Figures:
    hits = window.hits
    earned = weight * scoring_hits(window.track, window.hit, len(window.tracks), len(weight), owners)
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
            share_plot("Efficiency", quantity, label, variable, f"Of the {sample}."), x[chosen], found[chosen]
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

_PT_FIGURES: tuple[tuple[Estimate, str, str, str], ...] = (
    ("relative_width", "pt_resolution", "$p_\\mathrm{T}$ resolution", "width of fitted / true pT, over its median"),
    ("bias", "pt_bias", "$p_\\mathrm{T}$ bias", "median of fitted / true pT - 1"),
)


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
    # A tracker measures pT / |charge|, which for helium is half of its pT.
    charge = floats(fitted, "charge")
    pt = floats(fitted, "pt") * np.maximum(np.abs(true["charge"]), 1) / np.maximum(np.abs(charge), 1)
    relative = pt / true["pt"] - 1
    spreads = {
        "dca_xy_resolution_um": ("dca$_{xy}$ resolution (µm)", 1e4 * residuals["dca_xy"]),
        "z0_resolution_um": ("$z_0$ resolution (µm)", 1e4 * residuals["z0"]),
        "phi_resolution_mrad": ("$\\varphi$ resolution (mrad)", 1e3 * residuals["phi"]),
    }

    def select(sample: Sample) -> tuple[Mask, str]:
        return sample.select(particles, aimed)[particle], f"pure tracks on {definitions.long}+ layers, of {sample}"

    use, meaning = select(definitions.fit)
    measures = [Values(kind, key, text, relative[use], percent=True) for kind, key, _, text in _PT_FIGURES]
    measures += [Values("width", key, _RESIDUAL, values[use]) for key, (_, values) in spreads.items()]
    right = np.sign(charge) == np.sign(true["charge"])
    measures.append(Values("share", "charge_right", "have the true charge", right[use]))
    measures += [Values("width", f"{name}_pull_width", _PULL, pull[use]) for name, pull in pulls.items()]
    plots = [_pulls("Pulls", name, _SYMBOLS[name], f"Of the {meaning}.", pull[use]) for name, pull in pulls.items()]

    scans = {
        "pt": select(replace(definitions.fit, pt=(0, math.inf))),
        "eta": select(replace(definitions.fit, eta=(0, math.inf))),
        "phi": (use, meaning),
    }
    curves = [("Resolution", kind, key, label, relative) for kind, key, label, _ in _PT_FIGURES]
    curves += [("Resolution", "width", key, label, values) for key, (label, values) in spreads.items()]
    curves += [(PULL_WIDTHS, "width", f"{n}_pull_width", f"pull width of {_SYMBOLS[n]}", pulls[n]) for n in pulls]
    for section, kind, key, label, values in curves:
        for name, (chosen, text) in scans.items():
            plot = Plot(section, kind, key, label, KINEMATICS[name], f"Of the {text}.", percent=values is relative)
            plots.append(PlotValues(plot, true[name][chosen], values[chosen]))
    return [GroupValues("fit_tracks", meaning, int(use.sum()), measures)], plots


def _true_parameters(true: Columns, config: Config) -> dict[str, Floats]:
    """Return the particles' parameters at their closest approach to the z axis, where the fitted ones are given.

    The step from the point of production is taken to first order in its length, and to second order in the part of it
    that the beam's offset makes.
    """
    turn = np.exp(-1j * true["phi"])
    beam_x, beam_y = config.beam.at(true["vz"])
    origin, beam = (true["vx"] + 1j * true["vy"]) * turn, (beam_x + 1j * beam_y) * turn
    tan_lambda, q_over_pt = np.sinh(true["eta"]), true["charge"] / true["pt"]
    curvature = curvature_of(q_over_pt, config.field.bz)
    path = origin.real / (1 + curvature * beam.imag)
    return {
        "dca_xy": origin.imag + curvature * beam.real**2 / 2,
        "z0": (true["vz"] - path * tan_lambda).astype(np.float32),  # The fitted z0 is rounded alike.
        "phi": true["phi"] - curvature * path,
        "tan_lambda": tan_lambda,
        "q_over_pt": q_over_pt,
    }


# A collision is visible if it has this many long primaries above this pT, in GeV. Two tracks also meet by chance.
_FEWEST_TRACKS = 3
_LEAST_PT = 0.15
_NEAR = f"within {VERTEX_WINDOW * 1e4:g} um in z"
_SECTION = "Vertices against collisions"


def vertex_finding(vertices: ak.Array, collisions: ak.Array, particles: Columns, long: int) -> Figures:
    """Measure the efficiency and fake rate of vertices. `particles` has the columns of `Particles`, and `layers`."""
    found, true = ((integers(table, "frame"), floats(table, "z")) for table in (vertices, collisions))
    useful = particles["primary"] & (particles["layers"] >= long) & (particles["pt"] > _LEAST_PT)
    useful &= particles["collision"] >= 0
    multiplicity = np.bincount(particles["collision"][useful], minlength=len(collisions))
    multiplicity *= integers(collisions, "counted")
    fake = nearest_in_frame(*found, *true)[1] > VERTEX_WINDOW
    visible, seen = multiplicity >= _FEWEST_TRACKS, multiplicity > 0
    has_vertex = collisions_found(vertices, collisions, visible)
    is_merged = ~has_vertex & (nearest_in_frame(*true, *found)[1] <= VERTEX_WINDOW)
    kind = f"primaries of pT > {_LEAST_PT} GeV on {long}+ layers"
    efficiency = Values("share", "vertex_efficiency", f"have a vertex of their own {_NEAR}", has_vertex[visible])
    merged = Values("share", "vertex_merged", "have only another collision's vertex that near", is_merged[visible])
    fake_rate = Values("share", "vertex_fake", f"have no collision {_NEAR}", fake)
    groups = [
        GroupValues(
            "visible_collisions", f"collisions with {_FEWEST_TRACKS}+ {kind}", int(visible.sum()), [efficiency, merged]
        ),
        GroupValues("vertices", "vertices in all", len(vertices), [fake_rate]),
    ]
    variable = Variable("primaries", "long primaries of the collision", 0.1, "log")
    plot = share_plot(
        _SECTION, "vertex_efficiency", "vertex efficiency", variable, f"Of the collisions, by their {kind}."
    )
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
