"""Gives each single track its momentum, its state further out, and the way in which it passes a vertex."""

import math
from collections.abc import Callable
from typing import Any

import awkward as ak
import msgspec
import numpy as np

from tracker.analysis._frames import frame_keys, tracks_by_config
from tracker.analysis._result import (
    Source,
    as_result,
    branch,
    column,
    for_each,
    lower_triangle,
    momentum_records,
    records,
    require_momenta,
    rows_of,
    sizes_of_charge,
    symmetric,
)
from tracker.analysis._states import (
    PHI,
    States,
    T,
    X,
    Y,
    Z,
    left_of,
    momentum_of,
    path_to_plane,
    path_to_point,
    path_to_radius,
    plane_axes,
)
from tracker.analysis._travel import ON_SURFACE, Matter, travel
from tracker.arrays import Floats, Integers
from tracker.config import Beam, Config
from tracker.data import Columns, join_rows, nearest_in_frame, take_rows
from tracker.detector import MagneticField, stored_field
from tracker.errors import TrackerError
from tracker.physics import wrap_angle
from tracker.pipeline import Result

_TRACKS_PER_BLOCK = 10_000  # This many tracks are held at a time, since each takes some kB.
_FURTHEST = 4.0  # Beyond this many times the detector's size, an uneven field keeps the value that it has there.


def momenta(result: Source, mass: Any = None) -> ak.Array:
    """Return the four-momentum of each track at its closest approach to the z axis, as a `vector` record.

    `mass` is one value in GeV, or one for each track. By default it is `fit.mass`. Straight tracks are refused.

    >>> pions = analysis.momenta(result)
    >>> pions.px, pions.rapidity, (pions[0] + pions[1]).mass
    """
    result = as_result(result)
    require_momenta(result, "momenta")
    fields = {name: column(result.tracks, name) for name in ("pt", "phi", "eta")}
    return momentum_records(fields | {"mass": _masses(result, mass).copy()})


def state_at(result: Source, r: Any = None, z: Any = None, *, material: bool = True, mass: Any = None) -> ak.Array:
    """Return each track where it crosses the radius `r` outwards, or the plane `z`, and None if it never does.

    Both are one value, or one for each track. With `material`, a particle of `mass` (by default `fit.mass`) loses
    energy and scatters on its way out. The fields are `x`, `y`, `z`, `r`, `px`, `py`, `pz`, `pt`, `eta`, `phi` (of the
    momentum), `length` (flown from the closest approach to the z axis), `u_error`, `v_error`, and `cov`: the lower
    triangle over (u, v, phi, tan lambda, q/pT). u runs along r-phi, and v along z on a cylinder or r on a plane.
    For a straight track, `px`, `py`, `pz` and `pt` are NaN.

    >>> outer = analysis.state_at(result, r=45.0)
    >>> outer.z, outer.v_error
    """
    result = as_result(result)
    if (r is None) == (z is None):
        raise TrackerError("state_at needs either r or z")
    count, on_plane = len(result.tracks), r is None
    depth = for_each("z", z, count) if on_plane else for_each("r", r, count, low=0)
    furthest, masses = np.abs(depth).max(initial=0), _masses(result, mass)

    def extrapolate(config: Config, rows: Integers, tracks: ak.Array) -> Columns:
        matter = Matter(config, tracks, masses[rows]) if material else None
        table = _state_at(_field_up_to(config, furthest, on_plane), States.of(tracks), depth[rows], on_plane, matter)
        return table | {name: table[name] * sizes_of_charge(tracks) for name in ("px", "py", "pz", "pt")}

    table = for_each_track(result, extrapolate)
    return ak.mask(records(table), np.isfinite(table["length"]))


def _state_at(field: MagneticField, start: States, depth: Floats, on_plane: bool, matter: Matter | None) -> Columns:
    def goal(values: Floats, curvature: Floats, rows: Integers) -> Floats:
        if not on_plane:
            return path_to_radius(values, curvature, depth[rows])
        is_ahead = (depth[rows] - start.values[Z, rows]) * values[T] >= 0
        return np.where(is_ahead, path_to_plane(values, depth[rows]), np.nan)

    states, length = travel(field, start, goal, matter)
    x, y, z, phi, t, q_over_pt = states.values
    r, azimuth = np.hypot(x, y), np.arctan2(y, x)
    length[~(np.abs((z if on_plane else r) - depth) < ON_SURFACE)] = np.nan
    with np.errstate(all="ignore"):  # The states of tracks that never got there are not finite.
        cov = states.on_plane(field, left_of(azimuth), left_of(azimuth - np.pi / 2) if on_plane else _along_z(x))
        errors = {"u_error": np.sqrt(cov[:, 0, 0]), "v_error": np.sqrt(cov[:, 1, 1]), "cov": lower_triangle(cov)}
    q_over_pt[q_over_pt == 0] = np.nan  # A straight track has no momentum to give.
    momentum = dict(zip(("px", "py", "pz"), momentum_of(states.values), strict=True))
    momentum |= {"pt": 1 / np.abs(q_over_pt), "eta": np.arcsinh(t), "phi": wrap_angle(phi)}
    return {"x": x, "y": y, "z": z, "r": r, **momentum, "length": length, **errors}


def _field_up_to(config: Config, depth: float, along_z: bool) -> MagneticField:
    """A config's field is only prepared around its layers, so one more layer marks how far it is needed."""
    r = max(layer.r[1] for layer in config.layers)
    z = max(abs(end) for layer in config.layers for end in layer.z)
    if (ratio := depth / (z if along_z else r)) > 1 and (config.field.map or config.field.solenoid):
        scale = min(math.ceil(ratio) + 1, _FURTHEST)
        far = msgspec.structs.replace(config.layers[0], r=(r, scale * r), z=(-scale * z, scale * z))
        config = msgspec.structs.replace(config, layers=(*config.layers, far))
    return stored_field(config)


def nearest_vertex(result: Source) -> ak.Array:
    """Return each track's row of `vertices`: its own, or else the one nearest in z to where it passes the beam line.

    It is None in a frame that has no vertex.

    >>> result.vertices[analysis.nearest_vertex(result)].z
    """
    result = as_result(result)
    rows = vertex_rows(result)
    return ak.mask(rows, rows >= 0)


def vertex_rows(result: Result) -> Integers:
    """Return what `nearest_vertex` does, with -1 for None."""
    tracks = result.tracks
    rows = column(tracks, "vertex", np.int64).copy() if "vertex" in tracks.fields else np.full(len(tracks), -1)
    frame, vertex_frame, z = frame_keys(result, "tracks"), frame_keys(result, "vertices"), np.empty(len(tracks))
    if not len(vertex_frame):
        return np.full(len(tracks), -1)
    for config, own in tracks_by_config(result):
        named, free = own[rows[own] >= 0], own[rows[own] < 0]
        is_elsewhere = vertex_frame.take(rows[named], mode="clip") != frame[named]
        for row in named[(rows[named] >= len(vertex_frame)) | (is_elsewhere & (not config.readout.continuous))][:1]:
            raise TrackerError(
                f"track {row} names vertex {rows[row]}, which is none of its frame. So vertices have been left out, or "
                "hadd has joined files that have no provenance; use all vertices, and each of those files by itself"
            )
        z[free] = at_beam(stored_field(config), States.of(tracks[free], with_cov=False), config.beam).values[Z]
    free = np.flatnonzero(rows < 0)
    rows[free], _ = nearest_in_frame(frame[free], z[free], vertex_frame, column(result.vertices, "z"))
    return rows


def at_beam(field: MagneticField, states: States, beam: Beam) -> States:
    return travel(field, states, lambda values, k, _: path_to_point(values, k, *beam.at(values[Z])))[0]


def impact_parameters(result: Source, vertex: Any = None) -> ak.Array:
    """Return how each track passes a vertex at its closest approach in x-y, and None if it has no such vertex.

    `vertex` is a row of `vertices`, or a point with `x`, `y`, `z` and optionally their errors; one for all tracks, or
    one for each. By default it is `nearest_vertex`. The fields are `dca_xy` (signed as in `tracks`), `dca_z`,
    `dca_xy_error` and `dca_z_error` (of track and vertex together), and `chi2`, which has two degrees of freedom.

    >>> passing = analysis.impact_parameters(result)
    >>> passing.dca_xy / passing.dca_xy_error
    >>> analysis.impact_parameters(result, {"x": 0.1, "y": 0.0, "z": -2.0})
    """
    result = as_result(result)
    position, cov = _points(result, vertex_rows(result) if vertex is None else vertex)
    table = for_each_track(
        result, lambda config, rows, own: passing(stored_field(config), States.of(own), position[:, rows], cov[rows])
    )
    return ak.mask(records(table), np.isfinite(table["dca_xy"]))


def passing(field: MagneticField, start: States, point: Floats, point_cov: Floats) -> Columns:
    """Return the fields of `impact_parameters`. They are NaN for a point that is NaN."""
    states, _ = travel(field, start, lambda values, k, rows: path_to_point(values, k, point[X, rows], point[Y, rows]))
    u, v = left_of(states.values[PHI]), _along_z(point[X])
    both = States(states.values, states.cov + np.pad(point_cov, ((0, 0), (0, 3), (0, 3))))
    (uu, uz), (_, zz) = np.moveaxis(both.on_plane(field, u, v)[:, :2, :2], 0, -1)
    du, dz = np.vecdot(plane_axes(u, v)[:, :2, :3], (states.values[:3] - point).T[:, None]).T
    chi2 = (du * du * zz - 2 * du * dz * uz + dz * dz * uu) / (uu * zz - uz * uz)
    return {"dca_xy": du, "dca_z": dz, "dca_xy_error": np.sqrt(uu), "dca_z_error": np.sqrt(zz), "chi2": chi2}


def positions_of(points: ak.Array) -> tuple[Floats, Floats]:
    """Return the positions of points in cm, and their covariances. A last position of NaN serves the row -1."""
    cov = np.zeros((len(points), 3, 3))
    if "cov" in points.fields:
        cov = symmetric(rows_of(points, "cov", 6), 3)
    elif "x_error" in points.fields:
        cov = np.eye(3) * np.stack([column(points, f"{axis}_error") for axis in "xyz"], axis=1)[:, None] ** 2
    return np.stack([np.append(column(points, axis), np.nan) for axis in "xyz"]), np.pad(cov, ((0, 1), (0, 0), (0, 0)))


def _points(result: Result, vertex: Any) -> tuple[Floats, Floats]:
    """Turn the argument `vertex` into a position and a covariance for each track."""
    count = len(result.tracks)
    wanted = f"vertex must be a row of vertices or a point with x, y and z; one for all {count} tracks, or one for each"
    try:
        vertex = vertex.to_list() if isinstance(vertex, ak.Record) else vertex
        given = ak.Array([vertex] if np.isscalar(vertex.get("x") if isinstance(vertex, dict) else vertex) else vertex)
        if given.fields:
            missing = ak.to_numpy(ak.is_none(branch(given, "x")))
            points, rows = given[~missing], np.where(missing, -1, np.cumsum(~missing) - 1)
        else:
            points, rows = result.vertices, ak.to_numpy(ak.fill_none(given, -1)).astype(np.int64, casting="safe")
        position, cov = positions_of(points)
        rows = np.broadcast_to(rows, count)
    except (TypeError, ValueError):
        raise TrackerError(wanted) from None
    for row in rows[(rows < -1) | (rows >= len(points))][:1]:
        raise TrackerError(f"vertex {row} is no row of the {len(points)} vertices")
    return position[:, rows], cov[rows]


def _masses(result: Result, mass: Any) -> Floats:
    if mass is None:
        mass = np.empty(len(result.tracks))
        for config, rows in tracks_by_config(result):
            mass[rows] = config.fit.mass
    return for_each("mass", mass, len(result.tracks), low=0)


def _along_z(like: Floats) -> Floats:
    return np.broadcast_to([[0.0], [0.0], [1.0]], (3, len(like)))


def blocks_of(result: Result) -> list[tuple[Config, Integers]]:
    """Return the rows of all tracks in one or more blocks, each with the config that has made its tracks."""
    return [
        (config, rows[start : start + _TRACKS_PER_BLOCK])
        for config, rows in tracks_by_config(result)
        for start in range(0, max(len(rows), 1), _TRACKS_PER_BLOCK)
    ]


def for_each_track(result: Result, work: Callable[[Config, Integers, ak.Array], Columns]) -> Columns:
    """Return a row for each track, from the columns that `work` makes of a block's config, rows and tracks."""
    blocks = blocks_of(result)
    table = join_rows([work(config, rows, result.tracks[rows]) for config, rows in blocks])
    rows = np.concatenate([rows for _, rows in blocks])
    return take_rows(table, np.argsort(rows)) if (np.diff(rows) < 0).any() else table
