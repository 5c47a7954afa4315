"""Finds where a decayed particle came from, how far it flew, and how well it points back there."""

import numpy as np

from tracker.analysis._decay_fit import daughter_momenta
from tracker.analysis._frames import frame_keys
from tracker.analysis._states import (
    X,
    Y,
    Z,
    left_of,
)
from tracker.analysis._tracks import positions_of
from tracker.arrays import Floats, Integers, Mask
from tracker.config import Beam
from tracker.data import Columns, nearest_in_frame
from tracker.pipeline import Result

_BEAM_SIGMAS = 5.0  # A collision lies within this many beam.sigma_z of the centre of the beam spot.


class Origins:
    """A neutral particle comes from a vertex, or from any place on the beam line, since not all vertices are found."""

    def __init__(self, result: Result, max_angle: float, max_chi2: float) -> None:
        self._max_angle, self._max_chi2 = max_angle, max_chi2
        frame = frame_keys(result, "vertices")
        self._rows, self._frames = np.argsort(frame, kind="stable"), np.sort(frame)
        self._position, self._cov = positions_of(result.vertices)

    def points_back(self, table: Columns) -> Mask:
        return np.asarray((table["pointing_angle"] <= self._max_angle) & (table["pointing_chi2"] <= self._max_chi2))

    def flight(self, frame: Integers, fit: Columns, beam: Beam) -> Columns:
        """Measure the flight from the vertex that is nearest to where the particle passes the beam line.

        A particle that does not point back to that vertex is taken to come from the beam line.
        """
        point, momentum = fit["values"].T[:3], daughter_momenta(fit["values"].T)[0].sum(axis=0)
        z, reach = point[Z], _BEAM_SIGMAS * beam.sigma_z
        for _ in range(2):  # The x and y of a tilted beam depend on z, so the step is repeated.
            back = ((point[:2] - np.stack(beam.at(z))) * momentum[:2]).sum(axis=0) / (momentum[:2] ** 2).sum(axis=0)
            z = np.clip(point[Z] - back * momentum[Z], beam.z - reach, beam.z + reach)
        vertex = self._nearest(frame, z)
        from_vertex = _flight(fit, self._position[:, vertex], self._cov[vertex]) | {"vertex": vertex}
        from_beam = _flight(fit, *on_beam(beam, z)) | {"vertex": np.full(len(z), -1)}
        has_vertex = self.points_back(from_vertex)
        return {name: np.where(has_vertex, own, from_beam[name]) for name, own in from_vertex.items()}

    def _nearest(self, frame: Integers, z: Floats) -> Integers:
        if not len(frame):
            return frame
        near = slice(np.searchsorted(self._frames, frame.min()), np.searchsorted(self._frames, frame.max(), "right"))
        row, _ = nearest_in_frame(frame, z, self._frames[near], self._position[Z, self._rows[near]])
        return np.append(self._rows[near], -1)[row]


def on_beam(beam: Beam, z: Floats) -> tuple[Floats, Floats]:
    """Return the points of the beam line at `z`, with a covariance that leaves them free along it."""
    along = np.array([beam.dx_dz, beam.dy_dz, 1.0])
    cov = beam.sigma_xy**2 * np.diag([1.0, 1.0, 0.0]) + beam.sigma_z**2 * np.outer(along, along)
    return np.stack([*beam.at(z), z]), np.tile(cov, (len(z), 1, 1))


def _flight(fit: Columns, origin: Floats, origin_cov: Floats) -> Columns:
    """Compare the origin with the line that runs back from the decay point along the momentum.

    The two offsets across that line give the pointing angle and chi2. The one along it gives the length's error.
    """
    daughters, slopes = daughter_momenta(fit["values"].T)
    flight, momentum = fit["values"].T[:3] - origin, daughters.sum(axis=0)
    size, length = np.linalg.norm(momentum, axis=0), np.linalg.norm(flight, axis=0)
    forward, left = momentum / size, left_of(np.arctan2(momentum[Y], momentum[X]))
    axes = np.stack([left, np.cross(forward, left, axis=0), forward])
    offsets = np.einsum("ian,an->ni", axes, flight)
    gradient = np.einsum("ian,apn->nip", axes, slopes.sum(axis=0)) * (-offsets[:, 2] / size)[:, None, None]
    gradient[:, 2], axes = 0, np.moveaxis(axes, -1, 0)
    gradient[:, :, :3] = axes
    cov = gradient @ fit["cov"] @ gradient.mT + axes @ origin_cov @ axes.mT
    weight = np.linalg.inv(cov[:, :2, :2])
    # With the offsets across the line (t) known, the variance along it (l) is C_ll - C_lt C_tt^-1 C_tl.
    variance = cov[:, 2, 2] - (cov[:, 2:, :2] @ weight @ cov[:, :2, 2:])[:, 0, 0]
    return {
        "decay_length": length,
        "decay_length_error": np.sqrt(np.abs(variance)),
        "pointing_angle": np.arctan2(np.hypot(offsets[:, 0], offsets[:, 1]), offsets[:, 2]),
        "pointing_chi2": np.einsum("ni,nij,nj->n", offsets[:, :2], weight, offsets[:, :2]),
    }
