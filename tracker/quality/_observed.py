"""What can be said of a result without truth."""

import awkward as ak
import numpy as np

from tracker.config import Config
from tracker.quality._helix import Helices
from tracker.quality._hits import Hits
from tracker.quality._measures import Group, mean, median, share, width
from tracker.quality._panels import KINEMATICS, Panel, Variable
from tracker.quality._tables import Floats, Mask, floats, has, hits_of, integers

_EDGE = 0.05
"""Within this share of a layer's ends, scattering may have taken a track past it."""


def track_spectra(tracks: ak.Array) -> tuple[list[Group], list[Panel]]:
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


def vertex_spectra(vertices: ak.Array) -> tuple[list[Group], list[Panel]]:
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


def layer_usage(tracks: ak.Array, hits: Hits, counted: Mask, config: Config) -> tuple[list[Group], list[Panel]]:
    """Holes, and hits on tracks, layer by layer. `counted` marks the hits of the frames that were reconstructed."""
    track, hit = hits_of(tracks)
    helices, layer_of_hit = Helices.of(tracks, config.field.bz), hits.layer[hit]
    holes = []
    for number, layer in enumerate(config.layers):
        has_hit = np.zeros(len(tracks), bool)
        has_hit[track[layer_of_hit == number]] = True
        holes.append(~has_hit[helices.crosses(layer, _EDGE)])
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
