"""Which particle made each hit. Only evaluation reads this."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.config import Config
from tracker.data import NO_LAYER, Columns
from tracker.io._hit_labels import HitLabels, hit_labels
from tracker.io._hits import open_hits
from tracker.io._layers import distinct_rows
from tracker.io._particles import Particles, complete, find_particles


@dataclass(frozen=True)
class Truth:
    owner: NDArray[np.int64]
    """For each hit index, its row of `particles`, or -1. With no `particles`, it numbers the distinct labels."""
    layer: NDArray[np.int16]
    """For each hit index, its layer or NO_LAYER."""
    particles: Columns | None
    """particle_id (the row), frame, collision, pdg, charge, px, py, pz, vx, vy, vz and primary."""
    collisions: Columns | None
    """collision (the row), frame, x, y and z."""


def read_truth(path: str | os.PathLike[str], config: Config) -> Truth:
    """Read the truth of a hits file, from its own trees or from the files that its layout puts beside it."""
    with open_hits(path, config) as hits:
        source = hits.source
        labels = hit_labels(source)
        layer = np.full(len(labels.is_noise), NO_LAYER, np.int16)
        frame = np.zeros(len(layer), np.int64)
        ids = [np.empty(0, np.int64)]
        for run in hits.frames():
            rows = run.first_hit + np.arange(len(run.x)) if run.hit_index is None else run.hit_index
            layer[rows], frame[rows] = run.layer, np.repeat(run.ids, np.diff(run.offsets))
            ids.append(run.ids)
        particles = find_particles(source, np.concatenate(ids))
        if particles is None:
            owner = np.full(len(layer), -1, np.int64)
            real = ~labels.is_noise
            owner[real] = distinct_rows([frame[real], *(key[real] for key in labels.keys.values())])[1]
            return Truth(owner, layer, None, None)
        owner = _join(labels, frame, particles)
    kept, columns, collisions = complete(particles, owner)
    return Truth(np.append(np.cumsum(kept) - 1, -1)[owner], layer, columns, collisions)


def _join(labels: HitLabels, frame: NDArray[np.int64], particles: Particles) -> NDArray[np.int64]:
    """A label that no particle has, as in a file that keeps only some particles, counts as noise."""
    shared = particles.keys_shared_with(labels)
    theirs: list[NDArray[Any]] = [particles.keys[name] for name in shared]
    ours: list[NDArray[Any]] = [labels.keys[name] for name in shared]
    count = len(particles.frame)
    # Ids that start again in each frame need the frame to tell them apart.
    if particles.ids_are_local or len(distinct_rows(theirs)[0]) < count:
        theirs, ours = [particles.frame, *theirs], [frame, *ours]
    distinct, inverse = distinct_rows([np.concatenate(pair) for pair in zip(theirs, ours, strict=True)])
    row = np.full(len(distinct), -1, np.int64)
    row[inverse[:count]] = np.arange(count)
    return np.where(labels.is_noise, -1, row[inverse[count:]])
