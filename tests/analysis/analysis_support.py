"""Results whose truth is known: drawn around exact tracks, or fitted to the true hits of a simulation."""

import awkward as ak
import numpy as np

import tracker


def array(values):
    return ak.to_numpy(ak.fill_none(values, np.nan, axis=None))


def width(values):
    """Of a Gaussian with the same central 68 %."""
    return np.diff(np.nanquantile(values, [0.1587, 0.8413]))[0] / 2


def result_of(config, parameters, cov, frame=0, vertices=()):
    """From rows of (dca_xy, z0, phi, tan lambda, q/pT), one covariance, and rows of (frame, x, y, z)."""
    dca, z0, phi, t, q_over_pt = np.transpose(parameters).reshape(5, -1)
    frame = np.broadcast_to(frame, len(dca)).copy()
    tracks = {"frame": frame, "pt": 1 / np.abs(q_over_pt), "eta": np.arcsinh(t), "phi": phi, "dca_xy": dca, "z0": z0}
    tracks |= {"charge": np.sign(q_over_pt).astype(int), "vertex": np.full(len(dca), -1)}
    tracks["cov"] = np.tile(cov[np.tril_indices(5)], (len(dca), 1))
    own, x, y, z = np.reshape(vertices, (-1, 4)).T.copy()
    points = {"frame": own.astype(int), "x": x, "y": y, "z": z} | {f"{axis}_error": 0 * x + 1e-3 for axis in "xyz"}
    frames = ak.Array({"frame": np.union1d(frame, points["frame"])})
    return tracker.Result(
        ak.Array({name: np.array(own) for name, own in tracks.items()}), ak.Array(points), frames, config
    )


def fitted(config, simulation, least_hits=6):
    """The fit of each particle's own hits, and for each track its particle."""
    owner = ak.to_numpy(ak.flatten(simulation.hits.particle_id))
    order = np.argsort(owner, kind="stable")[np.sum(owner < 0) :]
    lists = ak.unflatten(order, np.bincount(owner[order]))
    result = tracker.stages.fit(simulation.hits, config, lists[ak.num(lists) >= least_hits], threads=1)
    return result, simulation.particles[owner[ak.to_numpy(result.tracks.hit_index[:, 0])]]
