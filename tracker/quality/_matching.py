"""Which particle made each track."""

from dataclasses import dataclass

import awkward as ak
import numpy as np

from tracker.data import NO_LAYER
from tracker.quality._tables import Integers, Mask, hits_of, run_starts

FEWEST_LAYERS = 4
"""A track with hits on fewer layers is left out of all figures that use truth."""
LEAST_PURITY = 0.75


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
