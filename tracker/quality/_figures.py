"""The figures of merit: finding, fit and vertices against truth, and what can be said without truth."""

import math
from dataclasses import replace

import awkward as ak
import numpy as np

from tracker.arrays import Floats, Integers, Mask
from tracker.config import Config
from tracker.data import Columns
from tracker.detector import helix_crosses
from tracker.physics import Helices, curvature_of, wrap_angle
from tracker.quality._evaluation import KINEMATICS, Group, Panel, Variable, mean, median, pull_panel, share, width
from tracker.quality._matching import FEWEST_LAYERS, LEAST_PURITY, VERTEX_WINDOW, Matches, Particles, pair_vertices
from tracker.quality._results import (
    Hits,
    floats,
    has,
    hits_of,
    integers,
    nearest_in_frame,
    parameter_errors,
    parameters,
)
from tracker.quality._samples import Definitions, Sample

Figures = tuple[list[Group], list[Panel]]

EFFICIENCY = "Efficiency"
_COUNTED = f"tracks with hits on {FEWEST_LAYERS}+ layers"
_FAKE = f"have no particle that gave {LEAST_PURITY * 100:g} % of their hits"


def fakes(tracks: ak.Array, matches: Matches, particles: Particles) -> Figures:
    fake = matches.particle < 0
    rates = [
        share("fake", _FAKE, fake),
        share("impure", "hold a hit of another particle, or noise", ~matches.pure),
        share("duplicate", "are further tracks of a particle that has one", matches.duplicate),
    ]
    complete = matches.layers_found[matches.matched] / particles.layers[matches.particle[matches.matched]]
    groups = [
        Group("tracks", _COUNTED, len(fake), rates),
        Group(
            "matched_tracks",
            "tracks that are not fake and hold over half of their particle's layers",
            len(complete),
            [mean("layer_completeness", "of the particle's layers, on average", complete, percent=True)],
        ),
    ]
    caption = f"Of the {_COUNTED}, by their fitted parameters."
    panels = [
        Panel("Fakes and duplicates", "share", variable, quantity, caption, floats(tracks, name)[matches.row], passed)
        for quantity, passed in [("fake", fake), ("impure", ~matches.pure), ("duplicate", matches.duplicate)]
        for name, variable in KINEMATICS.items()
    ]
    return groups, panels


def efficiencies(samples: dict[str, Sample], matches: Matches, particles: Particles, aimed: Integers) -> Figures:
    found, perfect = np.zeros((2, len(particles.layers)), bool)
    found[matches.particle[matches.matched]] = True
    perfect[matches.particle[matches.matched & matches.pure]] = True
    groups = []
    for name, sample in samples.items():
        chosen = sample.select(particles, aimed)
        measures = [
            share(f"{name}_efficiency", "have a matched track", found[chosen]),
            share(f"{name}_perfect", "have a matched track with no foreign hit", perfect[chosen]),
        ]
        groups.append(Group(f"{name}_particles", str(sample), int(chosen.sum()), measures))
    return groups, _efficiency_panels(samples, found, particles, aimed)


def _efficiency_panels(samples: dict[str, Sample], found: Mask, particles: Particles, aimed: Integers) -> list[Panel]:
    def panel(quantity: str, sample: Sample, name: str) -> Panel:
        chosen = sample.select(particles, aimed)
        if name == "layers" or particles.columns is None:
            variable, x = Variable("layers with a hit of the particle", "integer"), particles.layers.astype(float)
        else:
            variable, x = KINEMATICS[name], particles.columns[name]
        return Panel(EFFICIENCY, "share", variable, quantity, f"Of the {sample}.", x[chosen], found[chosen])

    findable = samples["findable"]
    by_layers = panel("efficiency", replace(findable, layers=(FEWEST_LAYERS, math.inf)), "layers")
    if particles.columns is None:
        return [by_layers]
    return [
        panel("efficiency", findable, "pt"),
        panel("efficiency", replace(findable, eta=(0, math.inf), aimed_at=0), "eta"),
        panel("efficiency", findable, "phi"),
        by_layers,
        panel("efficiency with detector losses", replace(findable, layers=(0, math.inf)), "pt"),
        panel("efficiency for secondaries", replace(findable, primary=False, eta=(0, math.inf), aimed_at=0), "pt"),
    ]


_SYMBOLS = {
    "dca_xy": "dca$_{xy}$",
    "z0": "$z_0$",
    "phi": "$\\varphi$",
    "tan_lambda": "tan $\\lambda$",
    "q_over_pt": "$q/p_\\mathrm{T}$",
}


def resolutions(
    tracks: ak.Array, matches: Matches, particles: Particles, aimed: Integers, definitions: Definitions, bz: float
) -> Figures:
    if particles.columns is None:
        return [], []
    clean = matches.matched & matches.pure & (matches.layers_found >= definitions.long)
    fitted, particle = tracks[matches.row[clean]], matches.particle[clean]
    true = {name: column[particle] for name, column in particles.columns.items()}
    fit, errors = parameters(fitted), parameter_errors(fitted) or {}
    residuals = {name: fit[name] - value for name, value in _true_parameters(true, bz).items()}
    residuals["phi"] = wrap_angle(residuals["phi"])
    with np.errstate(divide="ignore", invalid="ignore"):
        pulls = {name: residuals[name] / error for name, error in errors.items()}
    pt_residual = floats(fitted, "pt") / true["pt"] - 1

    def select(sample: Sample) -> tuple[Mask, str]:
        return sample.select(particles, aimed)[particle], f"pure tracks on {definitions.long}+ layers, of {sample}"

    use, meaning = select(definitions.fit)
    measures = [
        width("pt_resolution", "width of fitted / true pT", pt_residual[use], percent=True),
        width("dca_xy_resolution_um", "width of fitted - true", 1e4 * residuals["dca_xy"][use]),
        width("z0_resolution_um", "width of fitted - true", 1e4 * residuals["z0"][use]),
        width("phi_resolution_mrad", "width of fitted - true", 1e3 * residuals["phi"][use]),
        share("charge_right", "have the true charge", (floats(fitted, "charge") == true["charge"])[use]),
        *(width(f"{name}_pull_width", "width of (fitted - true) / error", pull[use]) for name, pull in pulls.items()),
    ]
    panels = [pull_panel("Pulls", _SYMBOLS[name], f"Of the {meaning}.", pull[use]) for name, pull in pulls.items()]

    scans = {
        "pt": select(replace(definitions.fit, pt=(0, math.inf))),
        "eta": select(replace(definitions.fit, eta=(0, math.inf))),
        "phi": (use, meaning),
    }
    spreads = {
        ("Resolution", "$p_\\mathrm{T}$ resolution (%)"): 100 * pt_residual,
        ("Resolution", "dca$_{xy}$ resolution (µm)"): 1e4 * residuals["dca_xy"],
        ("Resolution", "$z_0$ resolution (µm)"): 1e4 * residuals["z0"],
        **{("Pull widths", f"pull width of {_SYMBOLS[name]}"): pull for name, pull in pulls.items()},
    }
    panels += [
        Panel(section, "width", KINEMATICS[name], quantity, f"Of the {text}.", true[name][chosen], values[chosen])
        for (section, quantity), values in spreads.items()
        for name, (chosen, text) in scans.items()
    ]
    return [Group("fit_tracks", meaning, int(use.sum()), measures)], panels


def _true_parameters(true: Columns, bz: float) -> dict[str, Floats]:
    """At the closest approach to the z axis, to first order in the distance from the particle's origin."""
    origin = (true["vx"] + 1j * true["vy"]) * np.exp(-1j * true["phi"])
    tan_lambda, q_over_pt = np.sinh(true["eta"]), true["charge"] / true["pt"]
    return {
        "dca_xy": origin.imag,
        "z0": (true["vz"] - origin.real * tan_lambda).astype(np.float32),  # the precision of the fitted one
        "phi": true["phi"] - curvature_of(q_over_pt, bz) * origin.real,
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
    has_vertex = nearest_in_frame(*true, *found)[1] <= VERTEX_WINDOW
    fake = nearest_in_frame(*found, *true)[1] > VERTEX_WINDOW
    visible = multiplicity >= _FEWEST_TRACKS
    kind = f"primaries of pT > {_LEAST_PT} GeV on {long}+ layers"
    groups = [
        Group(
            "visible_collisions",
            f"collisions with {_FEWEST_TRACKS}+ {kind}",
            int(visible.sum()),
            [share("vertex_efficiency", f"have a vertex {_NEAR}", has_vertex[visible])],
        ),
        Group("vertices", "vertices in all", len(vertices), [share("vertex_fake", f"have no collision {_NEAR}", fake)]),
    ]
    seen = multiplicity > 0
    variable, caption = Variable("long primaries of the collision", "log"), f"Of the collisions, by their {kind}."
    x = multiplicity[seen].astype(float)
    return groups, [Panel(_SECTION, "share", variable, "vertex efficiency", caption, x, has_vertex[seen])]


def vertex_resolutions(vertices: ak.Array, collisions: ak.Array) -> Figures:
    pairs = pair_vertices(vertices, collisions)
    meaning = f"vertices that are the nearest one to a collision, {_NEAR}"
    caption = f"Of the {meaning}."
    widths, pull_widths, panels, pull_panels = [], [], [], []
    for axis in (axis for axis in "xyz" if has(vertices, axis) and has(collisions, axis)):
        residual = floats(vertices, axis)[pairs.ours] - floats(collisions, axis)[pairs.reference]
        widths.append(width(f"vertex_{axis}_resolution_um", "width of fitted - true", 1e4 * residual))
        panels.append(
            Panel(_SECTION, "count", Variable(f"fitted - true {axis} (µm)"), "vertices", caption, 1e4 * residual)
        )
        if has(vertices, f"{axis}_error"):
            with np.errstate(divide="ignore", invalid="ignore"):
                pull = residual / floats(vertices, f"{axis}_error")[pairs.ours]
            pull_widths.append(width(f"vertex_{axis}_pull_width", "width of (fitted - true) / error", pull))
            pull_panels.append(pull_panel(_SECTION, f"vertex {axis}", caption, pull))
    return [Group("matched_vertices", meaning, len(pairs.ours), widths + pull_widths)], panels + pull_panels


def vertex_assignment(
    tracks: ak.Array, vertices: ak.Array, collisions: ak.Array, matches: Matches, origin: Integers
) -> Figures:
    """`origin` is the collision of each primary particle, and -1 for the others."""
    collision = origin[matches.particle[matches.matched]]
    vertex = integers(tracks, "vertex")[matches.row[matches.matched]][collision >= 0]
    collision = collision[collision >= 0]
    named = (vertex >= 0) & (vertex < len(vertices))
    z, true_z = floats(vertices, "z"), floats(collisions, "z")
    nearest = nearest_in_frame(integers(vertices, "frame"), z, integers(collisions, "frame"), true_z)[0]
    right = named.copy()
    vertex, collision = vertex[named], collision[named]
    right[named] = (nearest[vertex] == collision) | (np.abs(z[vertex] - true_z[collision]) <= VERTEX_WINDOW)
    measures = [
        share("vertex_right", f"name a vertex that is nearest to their collision, or {_NEAR}", right),
        share("vertex_wrong", "name another vertex", named & ~right),
    ]
    return [Group("primary_tracks", "matched tracks of primaries", len(named), measures)], []


_EDGE = 0.05
"""Within this share of a layer's ends, scattering may have taken a track past it."""


def track_spectra(tracks: ak.Array) -> Figures:
    def spectrum(variable: Variable, values: ak.Array | Floats) -> Panel:
        return Panel("Tracks", "count", variable, "tracks", "", np.asarray(values, float))

    sizes = np.asarray(ak.num(tracks.hit_index), float)
    measures = [
        median("median_pt", "GeV", floats(tracks, "pt")),
        share("positive", "have a positive charge", floats(tracks, "charge") > 0),
        mean("hits_per_track", "on average", sizes),
    ]
    panels = [spectrum(variable, tracks[name]) for name, variable in KINEMATICS.items()]
    panels += [spectrum(Variable("dca$_{xy}$ (µm)"), 1e4 * tracks.dca_xy), spectrum(Variable("$z_0$ (cm)"), tracks.z0)]
    if has(tracks, "chi2", "ndf"):
        reduced = floats(tracks, "chi2") / np.maximum(floats(tracks, "ndf"), 1)
        measures.append(
            median("median_chi2_per_ndf", "a little under 1 if resolutions and material are right", reduced)
        )
        panels.append(spectrum(Variable("$\\chi^2$ / ndf"), reduced))
    elif has(tracks, "chi2"):
        panels.append(spectrum(Variable("$\\chi^2$"), tracks.chi2))
    if has(tracks, "vertex"):
        measures.append(share("with_vertex", "name a vertex", integers(tracks, "vertex") >= 0))
    panels.append(spectrum(Variable("hits on the track", "integer"), sizes))
    panels.append(Panel("Tracks", "mean", KINEMATICS["eta"], "mean hits per track", "", floats(tracks, "eta"), sizes))
    return [Group("stored_tracks", "tracks in all", len(tracks), measures)], panels


def vertex_spectra(vertices: ak.Array) -> Figures:
    measures, panels = [], []
    for axis in (axis for axis in "xyz" if has(vertices, axis)):
        scale, unit = (1, "cm") if axis == "z" else (1e4, "um")
        values = scale * floats(vertices, axis)
        measures.append(median(f"vertex_{axis}_median_{unit}", "the centre of the luminous region", values))
        measures.append(width(f"vertex_{axis}_width_{unit}", "its size, with the resolution", values))
        variable = Variable(f"vertex {axis} ({unit.replace('u', 'µ')})")
        panels.append(Panel("Vertices", "count", variable, "vertices", "", values))
    if has(vertices, "n_contributors"):
        tracks = floats(vertices, "n_contributors")
        measures.append(mean("contributors_per_vertex", "on average", tracks))
        panels.append(Panel("Vertices", "count", Variable("contributors", "integer"), "vertices", "", tracks))
    return [Group("stored_vertices", "vertices in all", len(vertices), measures)], panels


def layer_usage(tracks: ak.Array, hits: Hits, counted: Mask, config: Config) -> Figures:
    """Holes, and hits on tracks, layer by layer. `counted` marks the hits of the frames that were reconstructed."""
    track, hit = hits_of(tracks)
    helices, layer_of_hit = Helices.in_field(config.field.bz, **parameters(tracks)), hits.layer[hit]
    holes = []
    for number, layer in enumerate(config.layers):
        has_hit = np.zeros(len(tracks), bool)
        has_hit[track[layer_of_hit == number]] = True
        holes.append(~has_hit[helix_crosses(layer, helices, _EDGE)])
    crossed = np.repeat(np.arange(len(holes), dtype=float), [len(crossings) for crossings in holes])
    missing = np.concatenate(holes)

    used = np.zeros(len(hits.layer), bool)
    used[hit] = True
    usable = counted & (hits.layer >= 0)
    per_layer = [share(f"holes_layer_{n}", "of those on this layer", h) for n, h in enumerate(holes)]
    groups = [
        Group("hits", "hits on a layer", int(usable.sum()), [share("hits_used", "are on a track", used[usable])]),
        Group(
            "crossings",
            "times that a track's helix crosses a layer, away from its ends",
            len(missing),
            [share("holes", "have no hit there", missing), *per_layer],
        ),
    ]
    by_layer = Variable("layer", "integer", (0, len(config.layers) - 1))
    caption = "Of the tracks whose helix crosses the layer, those with no hit on it."
    return groups, [
        Panel("Layers", "share", by_layer, "holes", caption, crossed, missing),
        Panel("Layers", "share", by_layer, "hits on a track", "", hits.layer[usable].astype(float), used[usable]),
    ]
