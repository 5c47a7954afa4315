"""Finds where a decayed particle came from, how far it flew, and how well it points back there."""

import numpy as np

from tracker.analysis._decay_fit import daughter_momenta
from tracker.analysis._frames import frame_keys
from tracker.analysis._result import column
from tracker.analysis._states import PHI, States, T, X, Y, Z, left_of
from tracker.analysis._tracks import at_beam, positions_of
from tracker.arrays import Floats, Integers, Mask
from tracker.config import Beam, Config
from tracker.data import Columns, nearest_in_frame
from tracker.detector import stored_field
from tracker.pipeline import Result

_BEAM_SIGMAS = 5.0  # A collision lies within this many beam.sigma_z of the centre of the beam spot.
_POINTS_BACK = 20.0  # Below this pointing chi2, a particle is taken to come straight from its origin.
_STUDENT = 6.0  # The vertex fit weighs its tracks by a Student distribution with so many degrees of freedom.
# Without the daughters, a vertex must keep this share of its information in each direction. The weights that are taken
# out are no more exact than that.
_LEAST_SHARE = 0.02


class Origins:
    """A particle comes from a vertex, or from any place on the beam line, since not all vertices are found."""

    def __init__(self, result: Result) -> None:
        self._result, self._track_frames = result, frame_keys(result, "tracks")
        frame = frame_keys(result, "vertices")
        self._rows, self._frames = np.argsort(frame, kind="stable"), np.sort(frame)
        self._position, self._cov = positions_of(result.vertices)

    def flights(
        self, config: Config, daughters: Integers, fit: Columns, charges: Floats | float = 1.0
    ) -> tuple[Columns, Columns]:
        """Measure the flight from a vertex, and that from the beam line. `daughters` has a row of tracks for each fit.

        The vertex is the nearest to where the particle passes the beam line. Without one, both flights are the same.
        """
        momenta, slopes = (own.sum(axis=0) for own in daughter_momenta(fit, charges))
        point, beam = fit["values"].T[:3], config.beam
        z, reach = point[Z], _BEAM_SIGMAS * beam.sigma_z
        for _ in range(2):  # The x and y of a tilted beam depend on z, so the step is repeated.
            along = ((point[:2] - np.stack(beam.at(z))) * momenta[:2]).sum(axis=0)
            z = point[Z] - along / np.maximum((momenta[:2] ** 2).sum(axis=0), 1e-30) * momenta[Z]
            z = np.clip(z, beam.z - reach, beam.z + reach)
        nearest = self._nearest(self._track_frames[daughters[:, 0]], z)
        vertex, position, cov = self._without(config, nearest, daughters)
        from_vertex = _flight(fit, momenta, slopes, position, cov, is_free=False) | {"vertex": vertex}
        from_beam = _flight(fit, momenta, slopes, *on_beam(beam, z), is_free=True) | {"vertex": np.full(len(z), -1)}
        return either(vertex >= 0, from_vertex, from_beam), from_beam

    def _nearest(self, frame: Integers, z: Floats) -> Integers:
        if not len(frame):
            return frame
        near = slice(np.searchsorted(self._frames, frame.min()), np.searchsorted(self._frames, frame.max(), "right"))
        row, _ = nearest_in_frame(frame, z, self._frames[near], self._position[Z, self._rows[near]])
        return np.append(self._rows[near], -1)[row]

    def _without(self, config: Config, vertex: Integers, daughters: Integers) -> tuple[Integers, Floats, Floats]:
        """Take the daughters out of their vertices, which they have pulled towards the decay point.

        It returns the rows, positions and covariances. A vertex of which too little is left gets the row -1.
        """
        position, cov = self._position[:, vertex], self._cov[vertex]
        tracks, vertices = self._result.tracks, self._result.vertices
        if "vertex" not in tracks.fields or "n_contributors" not in vertices.fields:
            return vertex, position, cov
        is_in = (column(tracks, "vertex", np.int64)[daughters] == vertex[:, None]) & (vertex >= 0)[:, None]
        (decay, place), rows = np.nonzero(is_in), np.flatnonzero(is_in.any(axis=1))
        states = at_beam(stored_field(config), States.of(tracks[daughters[decay, place]]), config.beam)
        information, pull = np.zeros((*is_in.shape, 3, 3)), np.zeros((*is_in.shape, 3, 1))
        information[is_in], pull[is_in] = _terms_in_vertex_fit(config, states, position[:, decay])
        # A vertex of covariance C is left with  (C^-1 - H)^-1 = (1 - C H)^-1 C,  where H is that of the daughters.
        share = np.eye(3) - cov[rows] @ information[rows].sum(axis=1)
        stays = column(vertices, "n_contributors")[vertex[rows]] > is_in[rows].sum(axis=1)
        stays &= np.linalg.eigvals(np.nan_to_num(share)).real.min(axis=1) > _LEAST_SHARE
        vertex[rows[~stays]], rows = -1, rows[stays]
        cov[rows] = np.linalg.solve(share[stays], cov[rows])
        position[:, rows] -= (cov[rows] @ pull[rows].sum(axis=1))[..., 0].T
        return vertex, position, cov


def either(takes_first: Mask, first: Columns, second: Columns) -> Columns:
    return {name: np.where(takes_first, own, second[name]) for name, own in first.items()}


def on_beam(beam: Beam, z: Floats) -> tuple[Floats, Floats]:
    """Return the points of the beam line at `z`, with a covariance that leaves them free along it."""
    along = np.array([beam.dx_dz, beam.dy_dz, 1.0])
    cov = beam.sigma_xy**2 * np.diag([1.0, 1.0, 0.0]) + beam.sigma_z**2 * np.outer(along, along)
    return np.stack([*beam.at(z), z]), np.tile(cov, (len(z), 1, 1))


def _terms_in_vertex_fit(config: Config, states: States, vertex: Floats) -> tuple[Floats, Floats]:
    """Return what tracks at the beam line add to H and g of their vertices, as kernels/model/vertex_fit.h has it."""
    phi, t, up = states.values[PHI], states.values[T], np.outer([0, 0, 1], np.ones(len(states)))
    slopes = np.moveaxis(np.stack([left_of(phi), up - t * left_of(phi - np.pi / 2)]), -1, 0)
    residual = slopes @ (states.values[:3] - vertex).T[..., None]
    variance = np.diagonal(states.on_plane(stored_field(config), left_of(phi), up), axis1=1, axis2=2)[:, :2, None]
    chi2 = (residual**2 / variance).sum(axis=1, keepdims=True)
    weighted = (slopes * (_STUDENT + 2) ** 2 / ((_STUDENT + 4) * (_STUDENT + chi2) * variance)).mT
    return weighted @ slopes, weighted @ residual


def _flight(
    fit: Columns, momentum: Floats, slopes: Floats, origin: Floats, origin_cov: Floats, is_free: bool
) -> Columns:
    """Compare the origin with the line that runs back from the decay point along the momentum.

    The two offsets across that line give the pointing angle and chi2, and the one along it is the decay length. For a
    particle that points back, the true offsets are 0, which makes the length more exact. For an origin that `is_free`
    on the beam line, that always holds of the second offset, which is the one in z.
    """
    phi, dip = np.arctan2(momentum[Y], momentum[X]), np.arctan2(momentum[Z], np.hypot(momentum[X], momentum[Y]))
    left, forward = left_of(phi), np.stack([np.cos(dip) * np.cos(phi), np.cos(dip) * np.sin(phi), np.sin(dip)])
    axes = np.moveaxis(np.stack([left, np.cross(forward, left, axis=0), forward]), -1, 0)
    offsets = (axes @ (fit["values"].T[:3] - origin).T[..., None])[..., 0]
    lever = offsets[:, 2] / np.maximum(np.linalg.norm(momentum, axis=0), 1e-15)
    gradient = -lever[:, None, None] * (axes @ np.moveaxis(slopes, -1, 0))
    gradient[:, 2] = 0
    gradient[:, :, :3] = axes
    (uu, uv, ul), (_, vv, vl), (_, _, ll) = (gradient @ fit["cov"] @ gradient.mT + axes @ origin_cov @ axes.mT).T
    (u, v, length), determinant = offsets.T, uu * vv - uv * uv
    chi2 = (u * u * vv - 2 * u * v * uv + v * v * uu) / determinant
    # With the offsets t across the line known to be 0, the length l becomes l - C_lt C_tt^-1 t.
    by_u = np.where(chi2 < _POINTS_BACK, (ul * vv - vl * uv) / determinant, 0)
    by_v = np.where(chi2 < _POINTS_BACK, (vl * uu - ul * uv) / determinant, is_free * vl / vv)
    return {
        "decay_length": length - by_u * u - by_v * v,
        "decay_length_error": np.sqrt(np.abs(ll - by_u * ul - by_v * vl)),
        "pointing_angle": np.arctan2(np.hypot(u, v), length),
        "pointing_chi2": chi2,
    }
