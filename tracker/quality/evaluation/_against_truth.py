"""Measures the finding and the fit of tracks and vertices against the true particles and collisions."""

import math
from collections.abc import Iterator
from dataclasses import replace

import awkward as ak
import numpy as np

from tracker.arrays import Floats, Integers
from tracker.config import Beam
from tracker.data import Columns, nearest_in_frame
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
from tracker.quality._results import floats, has, integers, rows_among
from tracker.quality._windows import Window
from tracker.quality.evaluation._curves import Plot, PlotValues, Variable, kinematics, true_kinematics
from tracker.quality.evaluation._figures import Alternatives, Figures, share_plot
from tracker.quality.evaluation._resolutions import PULL, RESIDUAL, pull_plot
from tracker.quality.evaluation._samples import Choice, Sample
from tracker.quality.evaluation._statistics import GroupValues, Values

_COUNTED = f"tracks with hits on {FEWEST_LAYERS}+ layers"
_FAKE = f"have no particle that gave {LEAST_PURITY * 100:g} % of their hits"


def fakes(window: Window, matches: Matches, particles: Particles, choice: Choice, is_straight: bool) -> Figures:
    """A fake has no true pT or eta, so a choice applies to the fitted ones."""
    variables = kinematics(is_straight, choice)
    fitted = {name: floats(window.tracks, name) for name in variables}
    choice = Choice(None if is_straight else choice.pt, choice.eta)
    counted = _COUNTED + (f", with fitted {choice}" if choice else "")
    rows = np.flatnonzero(window.own & matches.counts & choice.in_range(fitted))
    faults = {"fake": matches.fake[rows], "impure": ~matches.pure[rows], "duplicate": matches.duplicate[rows]}
    meanings = _FAKE, "hold a hit of another particle, or noise", "are further tracks of a particle that has one"
    rates = [Values("share", key, meaning, faults[key]) for key, meaning in zip(faults, meanings, strict=True)]
    matched = window.own & matches.matched
    particle = matches.particle[matched]
    complete = matches.layers_found[matched] / particles.layers[particle]
    measures = [Values("mean", "layer_completeness", "of the particle's layers, on average", complete, percent=True)]
    if particles.columns is not None and not is_straight:
        opposite = floats(window.tracks, "charge")[matched] * particles.columns["charge"][particle] < 0
        measures.append(Values("share", "charge_opposite", "have the opposite of the true charge", opposite))
    meaning = "tracks that are not fake and hold over half of their particle's layers"
    groups = [
        GroupValues("tracks", counted, len(rows), rates),
        GroupValues("matched_tracks", meaning, len(complete), measures),
    ]
    caption = f"Of the {counted}, by their fitted parameters."
    return groups, [
        PlotValues(share_plot("Fakes and duplicates", key, key, variables[name], caption), x[rows], passed)
        for key, passed in faults.items()
        for name, x in fitted.items()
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
_TRACKED = FEWEST_LAYERS, math.inf
_LABELS = {
    "efficiency": "efficiency",
    "generated_efficiency": "efficiency with detector losses",
    "secondary_efficiency": "efficiency for secondaries",
}


def efficiencies(
    samples: dict[str, Sample], matches: Matches, particles: Particles, aimed: Integers, beam: Beam, is_straight: bool
) -> Iterator[Figures | Alternatives]:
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

    def curve(quantity: str, sample: Sample, variable: Variable, x: Floats) -> PlotValues:
        chosen = sample.select(particles, aimed)
        plot = share_plot("Efficiency", quantity, _LABELS[quantity], variable, f"Of the {sample}.")
        if quantity == "efficiency" and variable.bounds:
            plot = replace(plot, backdrop=f"generated_{plot.name}")
        return PlotValues(plot, x[chosen], found[chosen])

    def by_layers(sample: Sample) -> PlotValues:
        return curve("efficiency", replace(sample, layers=_TRACKED), _LAYERS, particles.layers.astype(float))

    if (columns := particles.columns) is None:
        yield groups, [by_layers(samples["findable"])]
        return
    yield groups, []
    variables = true_kinematics(is_straight, samples["findable"].choice)
    pt, eta, phi = ((variable, columns[name]) for name, variable in variables.items())
    beam_x, beam_y = beam.at(columns["vz"])
    radius = np.hypot(columns["vx"] - beam_x, columns["vy"] - beam_y)

    def curves(sample: Sample) -> tuple[int, Figures]:
        """No curve has a cut on its own variable."""
        any_pt, any_eta = sample.at_any_pt(), sample.at_any_eta()
        plots = [
            curve("efficiency", any_pt, *pt),
            curve("efficiency", any_eta, *eta),
            curve("efficiency", sample, *phi),
            by_layers(sample),
            curve("efficiency", replace(any_eta, primary=None, layers=_TRACKED), _RADIUS, radius),
            curve("generated_efficiency", replace(any_pt, layers=(0, math.inf)), *pt),
            curve("generated_efficiency", replace(any_eta, layers=(0, math.inf)), *eta),
            curve("secondary_efficiency", replace(any_eta.at_any_pt(), primary=False), *pt),
        ]
        return len(plots[2].x), ([], plots)

    yield Alternatives("efficiencies", map(curves, samples["findable"].widened()))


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
        widths.append(Values("width", f"vertex_{axis}_resolution_um", RESIDUAL, 1e4 * residual))
        variable = Variable(f"{axis}_residual_um", f"fitted - true {axis} (µm)", 0.2, has_tails=True)
        plots.append(PlotValues(Plot(_SECTION, "count", "vertices", "vertices", variable, caption), 1e4 * residual))
        if has(vertices, f"{axis}_error"):
            with np.errstate(divide="ignore", invalid="ignore"):
                pull = residual / floats(vertices, f"{axis}_error")[pairs.ours]
            pull_widths.append(Values("width", f"vertex_{axis}_pull_width", PULL, pull))
            pull_plots.append(pull_plot(_SECTION, f"vertex_{axis}", f"vertex {axis}", caption, pull))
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
