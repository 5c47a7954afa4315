"""Tells whether some hits are those that tracks were made from.

A tracks file holds only the indices of its hits. They are judged by where they lie, so that a copy in another format or
unit is as good as the original, and no field map is needed.
"""

import math
from typing import NamedTuple

import awkward as ak
import numpy as np
from numpy.typing import NDArray

from tracker.arrays import Floats, Integers
from tracker.config import Config, alignment_table_of
from tracker.data import Frames
from tracker.detector import accepted_box, moved_points
from tracker.errors import TrackerError
from tracker.physics import PROTON_MASS, circle_curvature, curvature_of, scattering_angle, slow_down, wrap_angle

# Neighbouring hits of a track are close in azimuth, and unrelated ones a right angle apart on average.
_LARGEST_STEP = 1.0  # A median step above this, in rad, means that the hits are unrelated.
_FEWEST_STEPS = 30  # The median needs this many steps to tell the two cases apart.
_CHECKED_USES = 2000  # This many of the tracks' hits are checked against the layers.
_MOST_OFF_LAYERS = 0.02  # This share of them may lie on no layer. The reconstruction itself uses no such hit.
# The hits are refused if nearly all tracks miss their curvature by this factor, which no energy loss explains.
_CURVATURE_RATIO, _NEARLY_ALL, _FEWEST_TRACKS = 1.25, 0.9, 30

_SAFETY = 3.0  # A hit may miss its track by this many times the bound, which holds only to first order.
_ROUNDING = 2e-3  # A copy with three decimals in cm moves a hit by less than this.
_ROUGH_INVERSE_PT = 0.1  # The 1 / pT with which the fit begins may be off by this much, in T / GeV.
_STRAIGHT = 1e-9  # This curvature, in 1/cm, stands for 0, by which the formulas of a circle would divide.
_SOFTEST_STRAIGHT = 0.15  # A proton with this share of score.pt_scale scatters as the fit's softest straight track.
_LEAST_INCIDENCE = 0.1  # A track meets no material at a smaller cosine than this.
_ANY_FIELD = 2.0  # A field that is at most reversed changes a track's bend by this many times the bend itself.
# A track without its state at the first hit may be any program's. None is off by this many cm, and rad.
_COARSEST_OFFSET, _COARSEST_ANGLE = 0.5, 0.05
_LIGHTEST_NUCLEUS = 1.5  # In GeV, between a proton and a deuteron.
_FAILED_CHI2 = 30.0  # A fit with a larger chi2 / ndf does not tell where its hits are.
_FAILED_SHARE = 0.005  # At most this share of the fits fail although their chi2 is good.
_FEWEST_ON_LAYER = 4  # Of such tracks, most of at least this many hits on one layer must miss.


class UsedHits(NamedTuple):
    """Each use of a hit by a track has an entry. They come track by track, from the inside out."""

    track: Integers
    hit_index: Integers
    position: NDArray[np.float32]
    """Each has a row of x, y and z, in cm."""
    layer: NDArray[np.int16]
    error: NDArray[np.float32]
    """These are the `stated_errors`."""
    module: Integers | None = None
    """Each hit lies on this module, or on -1."""

    def take(self, uses: Integers) -> "UsedHits":
        module = None if self.module is None else self.module[uses]
        return UsedHits(
            self.track[uses], self.hit_index[uses], self.position[uses], self.layer[uses], self.error[uses], module
        )


def stated_errors(frames: Frames) -> NDArray[np.float32]:
    """Return the sum of the errors that each hit states itself, in cm."""
    own = (frames.optional[name] for name in ("sigma_u", "sigma_v") if name in frames.optional)
    return sum(own, np.zeros(len(frames.x), np.float32))


def module_ids(frames: Frames) -> Integers:
    return frames.optional["module"] if "module" in frames.optional else np.full(len(frames.x), -1)


def as_aligned(used: UsedHits, config: Config) -> tuple[UsedHits, float]:
    """Return the hits as the config's alignment places them, and by how many cm they may still be off.

    That is 0 unless the table has gone, or the hits are a copy without their modules.
    """
    try:
        table = alignment_table_of(config.alignment)
    except TrackerError:
        return used, np.inf
    if table is None:
        return used, 0.0
    if used.module is None or np.all(used.module == -1):
        reach = np.abs(used.position).max(initial=0)
        return used, float(np.max(np.linalg.norm(table.shift, axis=1) + 2 * reach * np.linalg.norm(table.turn, axis=1)))
    position = np.stack(moved_points(table, table.rows_of(used.module, used.layer), *used.position.T), axis=1)
    return used._replace(position=position), 0.0


def misfit(tracks: ak.Array, used: UsedHits, recorded: Config | None) -> str | None:
    """Say why the hits do not fit the tracks, which were made with the config `recorded`, if they do not."""
    used, slack = (used, 0.0) if recorded is None else as_aligned(used, recorded)
    x, y, z = used.position.T.astype(float)
    track, points = used.track, x + 1j * y
    steps = np.abs(wrap_angle(np.diff(np.angle(points))))[track[1:] == track[:-1]]
    if len(steps) >= _FEWEST_STEPS and np.median(steps) > _LARGEST_STEP:
        return "the hits that its tracks name there do not line up, as if they were in another order"
    if recorded is None or not len(track):
        return None
    r, z = np.abs(points[:_CHECKED_USES]), z[:_CHECKED_USES]
    boxes = np.array([accepted_box(layer) for layer in recorded.layers]).reshape(-1, 4, 1).swapaxes(0, 1)
    off = ~np.any((r >= boxes[0]) & (r <= boxes[1]) & (z >= boxes[2]) & (z <= boxes[3]), axis=0)
    if off.mean() > _MOST_OFF_LAYERS:
        return f"{off.mean():.0%} of its tracks' hits lie on none of its layers there, so that is another layout"
    with np.errstate(all="ignore"):  # A track whose parameters are not finite is no evidence, and compares as false.
        return _other_bend(tracks, track, points, recorded) or _stray_hit(tracks, used, recorded, slack)


def _other_bend(tracks: ak.Array, track: Integers, points: NDArray[np.complex128], config: Config) -> str | None:
    """Two simulations with one seed can have as many hits in the same order, and differ only in their field."""
    first = np.flatnonzero(np.diff(track, prepend=-1))
    last = np.append(first[1:], len(track)) - 1
    if config.field.map or config.field.solenoid or config.field.is_off or len(first) < _FEWEST_TRACKS:
        return None
    fitted = curvature_of(_floats(tracks["charge"]) / _floats(tracks["pt"]), config.field.bz)[track[first]]
    ratio = np.abs(circle_curvature(points[first], points[(first + last) // 2], points[last]) / fitted)
    if max(np.mean(ratio > _CURVATURE_RATIO), np.mean(ratio < 1 / _CURVATURE_RATIO)) > _NEARLY_ALL:
        return f"its tracks' hits bend {np.nanmedian(ratio):.2g} times as much there as the tracks do"
    return None


def _stray_hit(tracks: ak.Array, used: UsedHits, config: Config, slack: float) -> str | None:
    miss, allowed = _misses(tracks, used, config)
    is_stray = miss > allowed + slack
    # Fitted as nuclei, the many pions among the tracks are far from their hits.
    is_as_nuclei = config.fit.mass > _LIGHTEST_NUCLEUS or config.fit.charge > 1
    if is_as_nuclei or not (_is_fitted_here(tracks) and {"frame", "ndf"} <= set(tracks.fields)):
        layer = used.layer.astype(np.int64) + 1
        counts = np.bincount(layer)
        is_stray &= ((counts >= _FEWEST_ON_LAYER) & (np.bincount(layer, is_stray) > counts / 2))[layer]
    else:
        is_stray &= _are_several(tracks, np.unique(used.track[is_stray]))[used.track]
    for use in np.flatnonzero(is_stray)[:1]:
        return f"hit {used.hit_index[use]} lies {miss[use]:.2g} cm from its track there, as if they were reordered"
    return None


def _are_several(tracks: ak.Array, missing: Integers) -> NDArray[np.bool_]:
    """Mark the tracks that miss a hit together with others. A lone one has a fit that failed, as a few always do."""
    frames = np.unique(ak.to_numpy(tracks["frame"]), return_inverse=True)[1]
    is_missing = np.zeros(len(tracks), np.bool_)
    is_missing[missing] = _floats(tracks["chi2"])[missing] < _FAILED_CHI2 * _floats(tracks["ndf"])[missing]
    in_frame = np.bincount(frames, is_missing) >= 2 + np.floor(_FAILED_SHARE * np.bincount(frames))
    in_all = is_missing.sum() >= min(2 + math.floor(_FAILED_SHARE * len(tracks)), len(tracks) / 2)
    return np.asarray(is_missing & (in_frame[frames] | in_all))


def _is_fitted_here(tracks: ak.Array) -> bool:
    return {"first_state", "chi2"} <= set(tracks.fields)


def _misses(tracks: ak.Array, used: UsedHits, config: Config) -> tuple[Floats, Floats]:
    """Return the distance of each hit from the helix with which its track starts, and a bound on it, in cm.

    That distance is the hit's residual plus the effect of the fitted kinks, and chi2 is the sum of their squares in
    units of their errors. For the hit's error sigma, the scattering angle theta and the path L, Cauchy and Schwarz give
        miss^2 <= chi2 (sigma^2 + theta^2 L^2).
    A change of the curvature k by the share f, from energy loss or an uneven field, adds f |k| L^2 / 2.
    """
    start, pt, phi, t = _starts(tracks)
    k = curvature_of(_floats(tracks["charge"]) / pt, config.field.bz)
    # The fit may have taken the particle for a proton, and computed its scattering with a rough momentum.
    secant, mass, material = np.hypot(1, t), np.array(max(config.fit.mass, PROTON_MASS)), config.material
    if config.field.is_off:
        k, momentum = k + _STRAIGHT, secant * _SOFTEST_STRAIGHT * config.score.pt_scale
    else:
        momentum = secant / (1 / pt + _ROUGH_INVERSE_PT / abs(config.field.bz))
    # No track crosses more than all of the detector's material.
    thickness = sum(surface.material for surface in config.surfaces)
    thickness += 2 * max(layer.r[1] for layer in config.layers) / material.gas_length
    slanted = thickness * np.maximum(_floats(tracks["charge"]) ** 2, 1) * np.minimum(secant, 1 / _LEAST_INCIDENCE)
    theta = scattering_angle(momentum, mass, slanted)
    change = momentum / slow_down(momentum, mass, material.energy_loss * slanted) - 1
    sigma = used.error + _layer_errors(config, used.layer)
    if _is_fitted_here(tracks):
        factor, change = _SAFETY * np.sqrt(_floats(tracks["chi2"]) + 1), _SAFETY * change
        change += _ANY_FIELD * bool(config.field.map or config.field.solenoid)
    else:
        factor, change = np.full(len(pt), _SAFETY), _SAFETY * (change + 1)
        sigma, theta = sigma + _COARSEST_OFFSET / _SAFETY, theta + _COARSEST_ANGLE / _SAFETY

    x, y, z = (used.position - start[used.track]).T
    k, t, secant, theta, factor, change = (own[used.track] for own in (k, t, secant, theta, factor, change))
    seen = (x + 1j * y) * np.exp(-1j * phi)[used.track]
    # In the frame of the track's start, the circle's centre is at i / k, so 1 + i k seen turns with the track.
    turned = 1 + 1j * k * seen
    # A track may turn by a little over half a circle before it meets a disc, but never goes far backwards.
    path = (wrap_angle(np.angle(turned) * np.sign(k) - np.pi / 2) + np.pi / 2) / np.abs(k)
    across = (np.abs(turned) - 1) / k
    miss = np.hypot(across, (z - path * t) / secant)
    length = np.abs(path) * secant
    bend = np.where(length > sigma, change * np.abs(k) * path**2 * secant / 2, 0)
    return miss, _ROUNDING + factor * np.hypot(sigma, theta * length) + bend


def _starts(tracks: ak.Array) -> tuple[Floats, Floats, Floats, Floats]:
    """Return each track's position, pT, phi and tan lambda, at its first hit if that is known and else at the axis."""
    if _is_fitted_here(tracks):
        state = _floats(ak.flatten(tracks["first_state"])).reshape(-1, 6)
        px, py, pz = state[:, 3:].T
        return state[:, :3], np.hypot(px, py), np.arctan2(py, px), pz / np.hypot(px, py)
    dca, z0, pt, phi, eta = (_floats(tracks[name]) for name in ("dca_xy", "z0", "pt", "phi", "eta"))
    return np.stack([-dca * np.sin(phi), dca * np.cos(phi), z0], axis=1), pt, phi, np.sinh(eta)


def _layer_errors(config: Config, layer: NDArray[np.int16]) -> Floats:
    """Return the sum of the errors that its layer gives to each hit. A hit on no known layer gets the largest."""
    errors = np.array([sum(own.resolution) + 2 * own.alignment for own in config.layers])
    return np.append(errors, errors.max())[np.minimum(layer, len(errors))]


def _floats(values: ak.Array) -> Floats:
    return np.asarray(ak.to_numpy(values), np.float64)
