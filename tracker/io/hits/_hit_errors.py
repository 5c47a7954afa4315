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
EDM4HEP_ERRORS: tuple[ErrorColumns, ...] = (
    {"sigma_u": "du", "sigma_v": "dv", "u_theta": "u.a", "u_phi": "u.b", "v_theta": "v.a"},
    {"var_u": "positionError.xx", "var_v": "positionError.yy"},
    {f"cov_{pair}": f"covMatrix.values[{number}]" for number, pair in enumerate(_LOWER)},
    {f"cov_{pair}": f"covMatrix[{number}]" for number, pair in enumerate(_LOWER)},
)
ERROR_ROLES = frozenset(role for way in (*ACTS_ERRORS, *EDM4HEP_ERRORS) for role in way) | {"strip_angle"}
_OWN_ROLES = frozenset({"sigma_u", "sigma_v", "strip_angle"})


def has_foreign_errors(values: Mapping[str, Any]) -> bool:
    return not (ERROR_ROLES - _OWN_ROLES).isdisjoint(values)


def own_errors(values: Mapping[str, NDArray[Any]], on_disc: Mask) -> dict[str, Floats]:
    """`sigma_u`, `sigma_v` and `strip_angle`, in the file's unit. Ways that a hit lacks hold zeros."""

    def given(role: str) -> Floats:
        own = values.get(role, np.zeros(len(on_disc))).astype(np.float64)
        return np.where(np.isfinite(own), own, 0.0)

    def root(variance: Floats) -> Floats:
        return np.sqrt(np.maximum(variance, 0))

    # A space point has its error along the layer: in z on a cylinder, and in r on a disc.
    errors = {
        "sigma_u": given("sigma_u") + root(given("var_u")),
        "sigma_v": given("sigma_v") + root(given("var_v") + np.where(on_disc, given("var_r"), given("var_z"))),
    }
    if "u_theta" not in values and "cov_xx" not in values:
        return errors
    phi, zero = np.arctan2(given("y"), given("x")), np.zeros(len(on_disc))
    around = np.array([-np.sin(phi), np.cos(phi), zero])
    along = np.where(on_disc, [np.cos(phi), np.sin(phi), zero], [zero, zero, zero + 1])

    theta = given("u_theta")
    u = np.array([np.sin(theta) * np.cos(given("u_phi")), np.sin(theta) * np.sin(given("u_phi")), np.cos(theta)])
    is_set = (theta != 0) | (given("v_theta") != 0)
    angle = np.where(is_set, np.arctan2((u * along).sum(0), (u * around).sum(0)), 0)

    # The covariance within the layer, and its axes: tan(2 angle) = 2 uv / (uu - vv), within 45 degrees.
    matrix = np.array([[given(f"cov_{max(row, column)}{min(row, column)}") for column in "xyz"] for row in "xyz"])
    uu, uv, vv = (
        np.einsum("in,ijn,jn->n", a, matrix, b) for a, b in [(around, around), (around, along), (along, along)]
    )
    side = np.where(uu < vv, -1, 1)
    split = side * np.hypot((uu - vv) / 2, uv)
    errors["sigma_u"] += root((uu + vv) / 2 + split)
    errors["sigma_v"] += root((uu + vv) / 2 - split)
    angle += np.arctan2(2 * side * uv, np.abs(uu - vv)) / 2
    # Rounded, since the last bits of sine and arctangent differ between platforms.
    return errors | {"strip_angle": np.round((angle + np.pi / 2) % np.pi - np.pi / 2, 6)}
