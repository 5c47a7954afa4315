"""Chooses the tracks that an alignment can trust, and gives their residuals, weights and derivatives."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tracker.alignment._bodies import Bodies
from tracker.arrays import Floats, Integers
from tracker.config import Config
from tracker.data import Frames, Output
from tracker.detector import MagneticField
from tracker.refit import LinearTracks, Starts, by_length, linear_tracks, sensors_of

_LEAST_MOMENTUM = 0.3  # Below this, in GeV, scattering and energy loss depend much on the unknown mass.
_FEWEST_HITS, _MOST_HITS = 5, 40
_LEAST_INCIDENCE = 0.15  # At a smaller cosine, the crossing with a sensor is no longer linear in its motion.
# The kinks of a track follow Student's distribution with so many degrees of freedom, since its mass is not known.
# Without a field, neither is its momentum.
_CURVED_TAILS, _STRAIGHT_TAILS = 10.0, 2.0
_WORST_CHI2 = 40.0  # A track counts as a fake if its chi2 / ndf is above this.
_AT_VERTEX = 2e-4  # The tracks of a collision start so many cm apart, since some come from short-lived particles.
_ANYWHERE = 10.0  # This error, in cm, leaves a track free.
_ON_BEAM = 3.0  # A track in a frame without vertices comes from the beam if it misses it by under so many sigma.


class Block(NamedTuple):
    """A block has tracks with equally many hits. Their first node is on the beam, and the others are their hits."""

    model: LinearTracks
    weight: Floats
    """This is W, times `trust`."""
    trust: Floats
    """A track counts by this factor, which is small if its kinks are large."""
    flattening: Floats
    """Near its minimum, the sum over the tracks curves less than their weights say, by this factor on average."""
    chi2: Floats
    """It is per degree of freedom."""
    pulls: Floats
    """The u and v of each hit have these entries of W residual, in units of their errors, times the root of `trust`."""
    body: Integers
    """Each node lies on this body, or on -1."""
    layer: Integers
    """Each hit lies on this layer."""
    slopes: Floats
    """The two residuals of each node have these derivatives by the six constants of its body."""
    vertex: Integers


def usable_tracks(output: Output, config: Config) -> Integers:
    tracks, counts = output.tracks, output.hit_counts
    is_usable = (counts >= min(_FEWEST_HITS, len(config.layers))) & (counts <= _MOST_HITS)
    if not config.field.is_off:
        is_usable &= tracks["pt"] * np.cosh(tracks["eta"]) > _LEAST_MOMENTUM
    return np.flatnonzero(is_usable)


def _vertex_offsets(output: Output, config: Config) -> tuple[Floats, Floats]:
    """Return the point of the beam line at each vertex, and the step from there to the vertex."""
    vertices = np.stack([output.vertices[name] for name in "xyz"], axis=1, dtype=np.float64)
    on_beam = np.stack([*config.beam.at(vertices[:, 2]), vertices[:, 2]], axis=1)
    return on_beam, vertices - on_beam


def blocks_of(
    output: Output, frames: Frames, body: Integers, beam: int, bodies: Bodies, config: Config, field: MagneticField
) -> Iterator[Block]:
    """`frames` are the aligned hits that gave the output, `body` has each one's module, and `beam` is a body too."""
    tracks, starts = output.tracks, Starts.of(output.tracks)
    if config.field.is_off:
        starts = starts._replace(scattered_pt=np.full(len(starts.phi), config.score.assumed_pt))
    else:
        # A track that seems straight within its errors must not be taken for one that does not scatter.
        starts = starts._replace(scattered_pt=1 / np.sqrt(starts.q_over_pt**2 + tracks["cov"][:, -1]))
    on_beam, offsets = (np.pad(own, [(0, 1), (0, 0)]) for own in _vertex_offsets(output, config))
    alone = np.stack([*config.beam.at(starts.z0), starts.z0], axis=1)
    origin = np.where(tracks["vertex"][:, None] >= 0, on_beam[tracks["vertex"]], alone)
    lacks_vertices, in_frame = (
        np.repeat(own, output.frames["n_tracks"])
        for own in (output.frames["n_vertices"] == 0, output.frames["n_tracks"])
    )
    tails = _STRAIGHT_TAILS if config.field.is_off else _CURVED_TAILS

    for rows, places in by_length(output.hit_counts, usable_tracks(output, config)):
        hit = output.hit_index[places]
        flat = sensors_of({name: column[hit.ravel()] for name, column in frames.columns.items()}, config.layers)
        sensors = flat.take(np.arange(hit.size).reshape(hit.shape))
        model = linear_tracks(starts.take(rows), sensors, origin[rows], config, field)
        # The length of a line of sight is at least 1 / cos of the angle of incidence.
        is_good = model.is_finite & (np.square(model.sight[:, 1:]).sum(axis=(2, 3)).max(axis=1) < _LEAST_INCIDENCE**-2)
        if not is_good.any():
            continue
        model, rows, hit = model.take(is_good), rows[is_good], hit[is_good]
        vertex, width = tracks["vertex"][rows], config.beam.sigma_xy
        is_near = np.square(model.residual[:, 0]) < _ON_BEAM**2 * (tracks["cov"][rows, 0] + width**2)
        is_primary = (vertex < 0) & lacks_vertices[rows] & is_near
        model.variance[:, :2] = np.where(vertex >= 0, _AT_VERTEX, _ANYWHERE)[:, None] ** 2
        # The tracks of a frame may share one collision, and then measure the beam only once.
        model.variance[is_primary, 0] = width**2 * in_frame[rows[is_primary]]
        weight, residual = model.weights(), model.residual.copy()
        residual[:, :2] += np.vecdot(model.sight[:, 0], offsets[vertex][:, None])
        ndf = 2 * hit.shape[1] - model.track.shape[2] + 2 * (vertex >= 0) + is_primary
        weighted = (weight @ residual[..., None])[..., 0]
        chi2 = np.vecdot(residual, weighted)
        trust = np.where(chi2 < _WORST_CHI2 * ndf, (tails + ndf) / (tails + chi2), 0)
        scale = trust[:, None] / np.maximum(np.einsum("tii->ti", weight), _ANYWHERE**-2)
        pulls = (weighted * np.sqrt(scale))[:, 2:].reshape(len(rows), -1, 2)
        own = np.column_stack([np.full(len(rows), beam), body[hit]])
        slopes = _slopes(model, own, bodies)
        weight *= trust[:, None, None]
        flattening = (tails + ndf) / (tails + ndf + 2)
        yield Block(model, weight, trust, flattening, chi2 / ndf, pulls, own, frames.layer[hit], slopes, vertex)


def _slopes(model: LinearTracks, body: Integers, bodies: Bodies) -> Floats:
    """A shift d and a rotation r move the crossing q by d + r x (q - c). A sight a sees a.d + r.((q - c) x a)."""
    by_turn = np.cross((model.crossing - bodies.centre[body])[:, :, None], model.sight)
    count, nodes = body.shape
    in_xyz = np.concatenate([model.sight, by_turn], axis=-1).reshape(count, nodes, 4, 3)
    slopes = (in_xyz @ np.ascontiguousarray(bodies.axes.mT)[body]).reshape(count, nodes, 2, 6)
    slopes[body < 0] = 0
    slopes[:, 0, :, 2::3] = 0  # A line does not change if it slides along itself, or turns about itself.
    return np.asarray(slopes)
