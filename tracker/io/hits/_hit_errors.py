"""The errors of hits, from the ways in which other programs store them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.arrays import Floats, Mask

ErrorColumns = Mapping[str, str]
"""The column of each role, for one way of storing errors."""

ACTS_ERRORS: tuple[ErrorColumns, ...] = (
    {"var_u": "var_loc0", "var_v": "var_loc1"},
    {"var_u": "var_local0", "var_v": "var_local1"},
    {"var_r": "var_r", "var_z": "var_z"},
)
_LOWER = ("xx", "yx", "yy", "zx", "zy", "zz")
_PLANE = {"sigma_u": "du", "sigma_v": "dv", "u_theta": "u.a", "u_phi": "u.b", "v_theta": "v.a"}
EDM4HEP_ERRORS: tuple[ErrorColumns, ...] = (
    _PLANE | {"v_phi": "v.b"},
    _PLANE,
    {"var_u": "positionError.xx", "var_v": "positionError.yy"},
    {f"cov_{pair}": f"covMatrix.values[{number}]" for number, pair in enumerate(_LOWER)},
    {f"cov_{pair}": f"covMatrix[{number}]" for number, pair in enumerate(_LOWER)},
)
_OWN_ROLES = frozenset({"sigma_u", "sigma_v", "strip_angle", "tilt_u", "tilt_v"})
ERROR_ROLES = frozenset(role for way in (*ACTS_ERRORS, *EDM4HEP_ERRORS) for role in way) | _OWN_ROLES

_LEAST_TILT = 2e-3  # A smaller tilt, in rad, comes from the error of the hit's own azimuth, and changes no chi2.
_STAVE_SINE = 0.35  # Staves and blades are turned by up to 20 degrees, so that they overlap.


def has_foreign_errors(values: Mapping[str, Any]) -> bool:
    return not (ERROR_ROLES - _OWN_ROLES).isdisjoint(values)


def own_errors(values: Mapping[str, NDArray[Any]], on_disc: Mask, layer_sigma_u: Floats) -> dict[str, Floats]:
    """`sigma_u` and `sigma_v` in the file's unit, and the angles that the ways of `values` give.

    Ways that a hit lacks hold zeros, so each column is the sum over the ways.
    """

    def given(role: str) -> Floats:
        own = values.get(role, np.zeros(len(on_disc))).astype(np.float64)
        return np.where(np.isfinite(own), own, 0.0)

    parts = [{"sigma_u": given("sigma_u") + _root(given("var_u")), "sigma_v": given("sigma_v") + _root(given("var_v"))}]
    if "var_r" in values:
        parts.append(_of_space_points(given("var_r"), given("var_z"), given("z"), on_disc, layer_sigma_u))
    if "u_theta" in values or "cov_xx" in values:
        phi = np.arctan2(given("y"), given("x"))
        axes = _layer_axes(np.where(on_disc, phi, given("sensor_phi")) if "sensor_phi" in values else phi, on_disc)
    if "u_theta" in values:
        u, v = (np.einsum("ijn,jn->in", axes, _unit(given(f"{own}_theta"), given(f"{own}_phi"))) for own in "uv")
        is_set = (given("u_theta") != 0) | (given("v_theta") != 0)
        angles = _angles(u, v)
        # Without its azimuth, the direction v is taken to lie in the layer.
        angles["tilt_v"] *= "v_phi" in values
        parts.append({name: np.where(is_set, angle, 0) for name, angle in angles.items()})
    if "cov_xx" in values:
        matrix = np.array([[given(f"cov_{max(row, column)}{min(row, column)}") for column in "xyz"] for row in "xyz"])
        in_layer = np.einsum("ikn,jkn->ijn", np.einsum("iln,lkn->ikn", axes, matrix), axes)
        parts.append(_of_covariance(in_layer, np.einsum("ijn,jn->in", axes, [given(axis) for axis in "xyz"])))
    errors: dict[str, Floats] = {}
    for part in parts:
        errors |= {name: errors.get(name, 0) + column for name, column in part.items()}
    # Angles are rounded, since the last bits of sine and arctangent differ between platforms.
    return {name: own if name.startswith("sigma") else np.round(own, 6) for name, own in errors.items()}


def _root(variance: Floats) -> Floats:
    return np.sqrt(np.maximum(variance, 0))


def _unit(theta: Floats, phi: Floats) -> Floats:
    return np.array([np.sin(theta) * np.cos(phi), np.sin(theta) * np.sin(phi), np.cos(theta)])


def _layer_axes(phi: Floats, on_disc: Mask) -> Floats:
    """The unit vectors around, along and through the layer, by (vector, coordinate, hit)."""
    zero = np.zeros(len(phi))
    radial, axial = [np.cos(phi), np.sin(phi), zero], [zero, zero, zero + 1]
    around = [-np.sin(phi), np.cos(phi), zero]
    return np.array([around, np.where(on_disc, radial, axial), np.where(on_disc, axial, radial)])


def _of_space_points(var_r: Floats, var_z: Floats, z: Floats, on_disc: Mask, sigma_u: Floats) -> dict[str, Floats]:
    """A space point has variances in r and z, but not their correlation. An inclined module faces the collisions."""
    along, through = _root(np.where(on_disc, var_r, var_z)), _root(np.where(on_disc, var_z, var_r))
    # A module that is turned about the span, as a stave is, shows a part of its error in r-phi there instead.
    through = np.where(through > _STAVE_SINE * sigma_u, through, 0)
    return {"sigma_v": np.hypot(along, through), "tilt_v": np.where(z < 0, 1, -1) * np.arctan2(through, along)}


def _of_covariance(matrix: Floats, position: Floats) -> dict[str, Floats]:
    """The axes of covariance matrices C, which like the positions d are given along the layer's axes.

    The matrix of a sensor is flat, and the adjugate A of C turns any vector into its normal. A matrix that is not flat
    has a part along the track, which no fit can see. For a track from the origin, what is left without that part is
      C - d d^T det(C) / (d^T A d),
    which is flat, and has the normal A d.
    """
    adjugate = np.array([np.cross(matrix[row - 2], matrix[row - 1], axis=0) for row in range(3)])
    normal = np.einsum("ijn,jn->in", adjugate, position)
    weight = (normal * position).sum(0)
    leaves_layer = (matrix[2, 2] > _LEAST_TILT**2 * np.trace(matrix)) & (weight > 0)
    unseen = np.where(leaves_layer, (adjugate[0] * matrix[0]).sum(0) / weight, 0)
    matrix = matrix - unseen * position * position[:, None]
    normal = np.where(leaves_layer, normal / np.linalg.norm(normal, axis=0), [[0], [0], [1]])

    # The axes lie within 45 degrees of these two vectors of the plane: tan(2 angle) = 2 uv / (uu - vv).
    first = np.array([[1], [0], [0]]) - normal[0] * normal
    first /= np.linalg.norm(first, axis=0)
    second = np.cross(normal, first, axis=0)
    uu, uv, vv = (
        np.einsum("in,ijn,jn->n", a, matrix, b) for a, b in [(first, first), (first, second), (second, second)]
    )
    side = np.where(uu < vv, -1, 1)
    split, angle = side * np.hypot((uu - vv) / 2, uv), np.arctan2(2 * side * uv, np.abs(uu - vv)) / 2
    u, v = first * np.cos(angle) + second * np.sin(angle), second * np.cos(angle) - first * np.sin(angle)
    return {"sigma_u": _root((uu + vv) / 2 + split), "sigma_v": _root((uu + vv) / 2 - split)} | _angles(u, v)


def _angles(u: Floats, v: Floats) -> dict[str, Floats]:
    """The three turns that take the layer's axes to the directions u and v, or to their opposites."""

    def folded(angle: Floats) -> Floats:
        return np.asarray((angle + np.pi / 2) % np.pi - np.pi / 2)

    strip = folded(np.arctan2(u[1], u[0]))
    u_ahead, v_ahead = (own[0] * np.cos(strip) + own[1] * np.sin(strip) for own in (u, v))
    v_aside = v[1] * np.cos(strip) - v[0] * np.sin(strip)
    tilt_u = folded(np.arctan2(u[2], u_ahead))
    tilt_v = folded(np.arctan2(v[2] * np.cos(tilt_u) - v_ahead * np.sin(tilt_u), v_aside))
    tilts = {"tilt_u": tilt_u, "tilt_v": tilt_v}
    return {"strip_angle": strip} | {name: np.where(np.abs(own) < _LEAST_TILT, 0, own) for name, own in tilts.items()}
