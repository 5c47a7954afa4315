"""What is what: the particle that made each track, and the tracks and vertices that two results have in common."""

from dataclasses import dataclass

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker.arrays import Floats, Integers, Mask
from tracker.data import NO_LAYER, Columns, nearest_in_frame
from tracker.quality._results import floats, hits_of, integers, run_starts

_Layers = NDArray[np.int16]

FEWEST_LAYERS = 4
"""A track with hits on fewer layers is left out of all figures that use truth."""
LEAST_PURITY = 0.75
"""So that the shortest track that counts may hold one foreign hit."""


@dataclass(frozen=True)
class Matches:
    """One entry for each track."""

    counts: Mask
    """Whether it has hits on FEWEST_LAYERS. If not, it is neither matched nor a duplicate."""
    fake: Mask
    """Whether no particle gave LEAST_PURITY of the hits."""
    particle: Integers
    """The one that did. It is -1 for a fake, and for a particle that the truth does not list."""
    purity: Floats
    """The share of the hits that come from the particle that gave most."""
    matched: Mask
    """Whether the particle's hits on the track cover more than half of the particle's layers."""
    duplicate: Mask
    layers_found: Integers

    @property
    def pure(self) -> Mask:
        return np.equal(self.purity, 1)


def count_layers(group: Integers, layer: _Layers, groups: int) -> Integers:
    """On how many different layers each group has hits. Hits of group -1 or of no layer are left out."""
    usable = (group >= 0) & (layer != NO_LAYER)
    stride = int(layer.max(initial=0)) + 1
    key = np.sort(group[usable] * stride + layer[usable])
    return np.bincount(key[run_starts(key)] // stride, minlength=groups)


def leading_labels(
    track: Integers, label: Integers, n_tracks: int, rank: Integers | None = None
) -> tuple[Integers, Integers]:
    """For each track, the label that most of its hits have, or -1, and how many have it. Noise, -1, is no label.

    In a tie, the label of the lowest `rank` wins, and then the lowest label.
    """
    stride, real = int(label.max(initial=0)) + 1, label >= 0
    pairs, votes = np.unique(track[real] * stride + label[real], return_counts=True)
    order = np.lexsort((*(() if rank is None else (rank[pairs % stride],)), -votes, pairs // stride))
    best = order[run_starts(pairs[order] // stride)]
    leading, count = np.full(n_tracks, -1), np.zeros(n_tracks, np.int64)
    row, leading_label = np.divmod(pairs[best], stride)
    leading[row], count[row] = leading_label, votes[best]
    return leading, count


def match_tracks(
    track: Integers,
    owner: Integers,
    layer: _Layers,
    n_tracks: int,
    crossed: Integers,
    others: tuple[Integers, Integers] | None = None,
) -> Matches:
    """`track`, `owner` and `layer` are given for each use of a hit, and the layers `crossed` for each particle.

    A shared cluster is a hit of each of its particles. `others` has a use and a particle for each besides the `owner`.
    Those beyond the end of `crossed` are the particles that the truth does not list.
    """
    sizes, rank = np.bincount(track, minlength=n_tracks), None
    counts = count_layers(track, layer, n_tracks) >= FEWEST_LAYERS
    if others is not None and len(use := others[0]):
        track, layer, owner = np.append(track, track[use]), np.append(layer, layer[use]), np.append(owner, others[1])
        # Of two particles that made the same hits of a track, the one with fewer hits elsewhere explains it better.
        rank = np.append(crossed, np.full(owner.max() + 1, crossed.max(initial=0) + 1))
    particle, own_hits = leading_labels(track, owner, n_tracks, rank)
    own = (owner == particle[track]) & (owner >= 0)
    found = count_layers(track[own], layer[own], n_tracks)
    particle[own_hits < LEAST_PURITY * sizes] = -1
    fake = particle < 0
    genuine = counts & ~fake
    # The track with most of a particle's layers is the original.
    by_particle = np.lexsort((-found, ~genuine, particle))
    duplicate = np.empty(n_tracks, bool)
    duplicate[by_particle] = ~run_starts(particle[by_particle])
    particle[particle >= len(crossed)] = -1
    matched = counts & (particle >= 0) & (2 * found > np.append(crossed, 0)[particle])
    return Matches(counts, fake, particle, own_hits / np.maximum(sizes, 1), matched, duplicate & genuine, found)


def scoring_hits(track: Integers, hit: Integers, n_tracks: int, n_hits: int, owners: tuple[Integers, Integers]) -> Mask:
    """The hits that earn their weight in TrackML: a track and a particle share over half of the hits of each.

    `owners` has a hit and a particle for each particle of each hit.
    """
    track_of, (labelled, label) = np.full(n_hits, -1), owners
    np.maximum.at(track_of, hit, track)  # a hit scores on one track alone
    on_track = track_of[labelled]
    leading, shared = leading_labels(on_track[on_track >= 0], label[on_track >= 0], n_tracks)
    left = np.append(np.bincount(label), 0)[leading]
    is_good = 2 * shared > np.maximum(np.bincount(track_of[track_of >= 0], minlength=n_tracks), left)
    scoring = np.zeros(n_hits, bool)
    scoring[labelled[np.append(np.where(is_good, leading, -1), -1)[on_track] == label]] = True
    return scoring


@dataclass(frozen=True)
class Particles:
    """Those of one window."""

    frame: Integers
    layers: Integers
    """On how many layers each has hits."""
    own: Mask
    """Whether it is in one of the window's own frames."""
    counted: Mask
    """Whether that frame was reconstructed, too."""
    number: Integers
    """Counts them frame by frame, from the window's first own particle."""
    columns: Columns | None
    """particle_id, pdg, pt, eta, phi, charge, vx, vy, vz, primary, and collision (a row of `collisions`, or -1)."""
    collisions: ak.Array | None
    """With the field `counted`."""


VERTEX_WINDOW = 0.03
"""Two vertices, or a vertex and a collision, are the same when they are this close in z (cm)."""


@dataclass(frozen=True)
class Pairs:
    """Row `ours[i]` is row `reference[i]`. Each row is in one pair at most, and `ours` rises."""

    ours: Integers
    reference: Integers


def pair_tracks(ours: ak.Array, reference: ak.Array) -> tuple[Pairs, Mask]:
    """Pair tracks that share more than half of the hits of each, and mark the pairs that have the same hits."""
    row, other, shared = shared_hits(ours, reference)
    longer = np.maximum(ak.to_numpy(ak.num(ours.hit_index))[row], ak.to_numpy(ak.num(reference.hit_index))[other])
    waiting = np.flatnonzero(2 * shared > longer)
    chosen = best_first(row, other, waiting[np.argsort(-(shared / longer)[waiting], kind="stable")])
    return Pairs(row[chosen], other[chosen]), (shared == longer)[chosen]


def best_first(row: Integers, other: Integers, waiting: Integers) -> Mask:
    """Choose among candidate pairs so that no row is in two. `waiting` lists the candidates, the best one first."""
    chosen = np.zeros(len(row), bool)
    # A round takes every candidate that is the best one left for both of its tracks.
    while len(waiting):
        best = [np.unique(side[waiting], return_index=True)[1] for side in (row, other)]
        taken = waiting[np.intersect1d(best[0], best[1], assume_unique=True)]
        chosen[taken] = True
        waiting = waiting[~np.isin(row[waiting], row[taken]) & ~np.isin(other[waiting], other[taken])]
    return chosen


def pair_vertices(ours: ak.Array, reference: ak.Array) -> Pairs:
    """Pair the vertices of a frame that are each other's nearest, within the window."""
    return mutually_nearest(_points(ours), _points(reference))


def collisions_found(vertices: ak.Array, collisions: ak.Array, preferred: Mask) -> Mask:
    """Mark the collisions that have a vertex of their own within the window.

    The nearest two are paired first, and so on. The `preferred` collisions choose before the others.
    """
    (frame, z), (true_frame, true_z) = _points(vertices), _points(collisions)
    is_free, found = np.ones(len(z), bool), np.zeros(len(true_z), bool)
    for chosen in (preferred, ~preferred):
        while True:
            ours, true = np.flatnonzero(is_free), np.flatnonzero(chosen & ~found)
            pairs = mutually_nearest((frame[ours], z[ours]), (true_frame[true], true_z[true]))
            if not len(pairs.ours):
                break
            is_free[ours[pairs.ours]], found[true[pairs.reference]] = False, True
    return found


def _points(vertices: ak.Array) -> tuple[Integers, Floats]:
    return integers(vertices, "frame"), floats(vertices, "z")


def mutually_nearest(
    ours: tuple[Integers, Floats], reference: tuple[Integers, Floats], window: Floats | float = VERTEX_WINDOW
) -> Pairs:
    """Each side has the frames and the z of its points. Each of ours may have a `window` of its own, in cm."""
    forth, distance = nearest_in_frame(*ours, *reference)
    back, _ = nearest_in_frame(*reference, *ours)
    rows = np.flatnonzero(distance <= window)
    rows = rows[back[forth[rows]] == rows]
    return Pairs(rows, forth[rows])


def shared_hits(ours: ak.Array, reference: ak.Array) -> tuple[Integers, Integers, Integers]:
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
