"""Vertices against the true collisions."""

import awkward as ak
import numpy as np

from tracker.data import Columns
from tracker.quality._matching import Matches
from tracker.quality._measures import Group, share, width
from tracker.quality._pairing import VERTEX_WINDOW, pair_vertices
from tracker.quality._panels import Panel, Variable, pull_panel
from tracker.quality._tables import Integers, floats, has, integers, nearest_in_frame

_FEWEST_TRACKS = 3
_LEAST_PT = 0.15
_NEAR = f"within {VERTEX_WINDOW * 1e4:g} um in z"
_SECTION = "Vertices against collisions"


def vertex_finding(
    vertices: ak.Array, collisions: ak.Array, particles: Columns, long: int
) -> tuple[list[Group], list[Panel]]:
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


def vertex_resolutions(vertices: ak.Array, collisions: ak.Array) -> tuple[list[Group], list[Panel]]:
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
) -> tuple[list[Group], list[Panel]]:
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
