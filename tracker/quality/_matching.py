"""What is what: the particle that made each track, and the tracks and vertices that two results have in common."""

from dataclasses import dataclass

import awkward as ak
import numpy as np

from tracker.arrays import Integers, Mask
from tracker.data import NO_LAYER, Columns
from tracker.io import Truth
from tracker.quality._results import Hits, floats, hits_of, integers, nearest_in_frame, run_starts

FEWEST_LAYERS = 4
"""A track with hits on fewer layers is left out of all figures that use truth."""
LEAST_PURITY = 0.75
"""So that the shortest track that counts may hold one foreign hit."""


@dataclass(frozen=True)
class Matches:
    """One entry for each track that counts."""

    row: Integers
    particle: Integers
    """The one that gave LEAST_PURITY of the hits, or -1 for a fake."""
    pure: Mask
    matched: Mask
    """Whether the particle's hits on the track cover more than half of the particle's layers."""
    duplicate: Mask
    layers_found: Integers


def count_layers(group: Integers, layer: Integers, groups: int) -> Integers:
    """On how many different layers each group has hits. Hits of group -1 or of no layer are left out."""
    usable = (group >= 0) & (layer != NO_LAYER)
    stride = int(layer.max(initial=0)) + 1
    key = np.sort(group[usable] * stride + layer[usable])
    return np.bincount(key[run_starts(key)] // stride, minlength=groups)


def match_tracks(tracks: ak.Array, owner: Integers, layer: Integers, particle_layers: Integers) -> Matches:
    """`owner` and `layer` are given for each hit, and `particle_layers` for each particle."""
    track, hit = hits_of(tracks)
    sizes = np.bincount(track, minlength=len(tracks))
    label, layer = owner[hit], layer[hit]
    row = np.flatnonzero(count_layers(track, layer, len(tracks)) >= FEWEST_LAYERS)

    # A label that fills more than half of a track is the median of its labels.
    stride = len(particle_layers) + 1
    ordered = np.sort(track * stride + label + 1) % stride - 1
    particle = np.full(len(tracks), -1)
    particle[row] = ordered[(np.cumsum(sizes) - (sizes + 1) // 2)[row]]
    own = (label == particle[track]) & (label >= 0)
    own_hits = np.bincount(track[own], minlength=len(tracks))[row]
    found = count_layers(track[own], layer[own], len(tracks))[row]

    particle = np.where(own_hits >= LEAST_PURITY * sizes[row], particle[row], -1)
    genuine = particle >= 0
    matched = genuine.copy()
    matched[genuine] = 2 * found[genuine] > particle_layers[particle[genuine]]
    # The track with most of a particle's layers is the original.
    by_particle = np.lexsort((-found, particle))
    duplicate = np.empty(len(row), bool)
    duplicate[by_particle] = ~run_starts(particle[by_particle])
    return Matches(row, particle, own_hits == sizes[row], matched, duplicate & genuine, found)


@dataclass(frozen=True)
class Particles:
    layers: Integers
    """On how many layers each has hits."""
    counted: Mask
    """Whether it is in a frame that was reconstructed."""
    columns: Columns | None
    """pt, eta, phi, charge, vx, vy, vz, primary, and collision (a row of `collisions`, or -1), if truth has them."""
    collisions: ak.Array | None
    """Those of the reconstructed frames."""


def prepare_particles(truth: Truth, hits: Hits, frames: Integers) -> Particles:
    owner, table = truth.owner, truth.particles
    count = int(owner.max(initial=-1)) + 1 if table is None else len(table["px"])
    counted = np.zeros(count, bool) if table is None else np.isin(table["frame"], frames)
    counted[owner[(owner >= 0) & np.isin(hits.frame, frames)]] = True
    layers = count_layers(owner, hits.layer, count)
    if table is None:
        return Particles(layers, counted, None, None)

    columns = {name: table[name].astype(float) for name in ("charge", "vx", "vy", "vz")}
    px, py, pz = (table[name].astype(float) for name in ("px", "py", "pz"))
    pt = np.maximum(np.hypot(px, py), 1e-9)
    columns |= {"pt": pt, "eta": np.arcsinh(pz / pt), "phi": np.arctan2(py, px)}
    columns |= {"primary": table["primary"].astype(bool), "collision": np.full(count, -1)}
    if truth.collisions is None:
        return Particles(layers, counted, columns, None)

    kept = np.isin(truth.collisions["frame"], frames)
    if "collision" in table:
        known = (table["collision"] >= 0) & (table["collision"] < len(kept))
        columns["collision"][known] = np.where(kept, np.cumsum(kept) - 1, -1)[table["collision"][known]]
    return Particles(layers, counted, columns, ak.Array({name: c[kept] for name, c in truth.collisions.items()}))


VERTEX_WINDOW = 0.03
"""Two vertices, or a vertex and a collision, are the same when they are this close in z (cm)."""


@dataclass(frozen=True)
class Pairs:
    """Row `ours[i]` is row `reference[i]`. Each row is in one pair at most, and `ours` rises."""

    ours: Integers
    reference: Integers


def pair_tracks(ours: ak.Array, reference: ak.Array) -> tuple[Pairs, Mask]:
    """Pair tracks that share more than half of the hits of each, and mark the pairs that have the same hits."""
    row, other, shared = _shared_hits(ours, reference)
    longer = np.maximum(ak.to_numpy(ak.num(ours.hit_index))[row], ak.to_numpy(ak.num(reference.hit_index))[other])
    waiting = np.flatnonzero(2 * shared > longer)
    waiting = waiting[np.argsort(-(shared / longer)[waiting], kind="stable")]
    chosen = np.zeros(len(row), bool)
    # Greedy, best overlap first. A round takes every candidate that is the best one left for both of its tracks.
    while len(waiting):
        best = [np.unique(side[waiting], return_index=True)[1] for side in (row, other)]
        taken = waiting[np.intersect1d(best[0], best[1], assume_unique=True)]
        chosen[taken] = True
        waiting = waiting[~np.isin(row[waiting], row[taken]) & ~np.isin(other[waiting], other[taken])]
    return Pairs(row[chosen], other[chosen]), (shared == longer)[chosen]


def pair_vertices(ours: ak.Array, reference: ak.Array) -> Pairs:
    """Pair the vertices of a frame that are each other's nearest, within the window."""
    points = [(integers(table, "frame"), floats(table, "z")) for table in (ours, reference)]
    forth, distance = nearest_in_frame(*points[0], *points[1])
    back, _ = nearest_in_frame(*points[1], *points[0])
    rows = np.flatnonzero(distance <= VERTEX_WINDOW)
    rows = rows[back[forth[rows]] == rows]
    return Pairs(rows, forth[rows])


def _shared_hits(ours: ak.Array, reference: ak.Array) -> tuple[Integers, Integers, Integers]:
    """The rows of every two tracks with a hit in common, and how many they have."""
    (row, hit), (other_row, other_hit) = _by_hit(ours), _by_hit(reference)
    first = np.searchsorted(other_hit, hit)
    users = np.searchsorted(other_hit, hit, side="right") - first
    partner = other_row[np.arange(users.sum()) + np.repeat(first - (np.cumsum(users) - users), users)]
    stride = max(len(reference), 1)
    key, shared = np.unique(np.repeat(row, users) * stride + partner, return_counts=True)
    return key // stride, key % stride, shared


def _by_hit(tracks: ak.Array) -> tuple[Integers, Integers]:
    row, hit = hits_of(tracks)
    order = np.argsort(hit)
    return row[order], hit[order]
