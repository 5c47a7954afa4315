"""Simulated frames with a perfect result, which tests then spoil in known ways."""

from types import SimpleNamespace

import awkward as ak
import msgspec
import numpy as np
from quality_files import SIGMA, covariances, write_trees

VERTEX_SIGMA = 0.002


def perfect_result(simulation, smearing: float = 1) -> dict[str, dict]:
    """A track for each particle on four or more layers, and a vertex for each collision, smeared by their errors."""
    rng = np.random.default_rng(0)
    owner, layer = (np.asarray(ak.flatten(simulation.hits[name])) for name in ("particle_id", "layer"))
    x, y, z = (np.asarray(ak.flatten(simulation.hits[name])) for name in "xyz")
    hits = {}
    for hit in np.argsort(x**2 + y**2 + z**2).tolist():
        hits.setdefault(int(owner[hit]), []).append(hit)
    rows = sorted(particle for particle, own in hits.items() if particle >= 0 and len(set(layer[own])) >= 4)
    p = {name: np.asarray(simulation.particles[name])[rows] for name in simulation.particles.fields}
    pt, phi = np.hypot(p["px"], p["py"]), np.arctan2(p["py"], p["px"])
    along, across = p["vx"] * np.cos(phi) + p["vy"] * np.sin(phi), p["vy"] * np.cos(phi) - p["vx"] * np.sin(phi)
    true = np.array([across, p["vz"] - along * p["pz"] / pt, phi, p["pz"] / pt, p["charge"] / pt])
    fitted = true + smearing * SIGMA[:, None] * rng.normal(size=true.shape)
    dca_xy, z0, phi, tan_lambda, q_over_pt = fitted.astype(np.float32)
    tracks = {
        "frame": p["frame"].astype(np.int64),
        "pt": 1 / np.abs(q_over_pt),
        "eta": np.arcsinh(tan_lambda),
        "phi": phi,
        "charge": np.sign(q_over_pt).astype(np.int32),
        "dca_xy": dca_xy,
        "z0": z0,
        "chi2": rng.chisquare(9, len(rows)).astype(np.float32),
        "ndf": np.full(len(rows), 9, np.int32),
        "vertex": p["collision"].astype(np.int64),
        "cov": covariances(len(rows)),
        "hit_index": [hits[particle] for particle in rows],
    }
    vertices = {"frame": np.asarray(simulation.collisions.frame, np.int64)}
    for axis in "xyz":
        true_position = np.asarray(simulation.collisions[axis])
        vertices[axis] = rng.normal(true_position, VERTEX_SIGMA).astype(np.float32)
        vertices[f"{axis}_error"] = np.full(len(true_position), VERTEX_SIGMA, np.float32)
    count = len(simulation.hits)
    frames = {
        "frame": np.arange(count),
        "n_hits": np.asarray(ak.num(simulation.hits.x)),
        "n_tracks": np.bincount(tracks["frame"], minlength=count),
        "n_vertices": np.bincount(vertices["frame"], minlength=count),
        "status": np.zeros(count, np.int32),
    }
    return {"tracks": tracks, "vertices": vertices, "frames": frames}


def in_memory(result: dict[str, dict]) -> SimpleNamespace:
    return SimpleNamespace(**{tree: ak.Array(table) for tree, table in result.items()})


def write_pair(folder, simulation, smearing: float = 1) -> tuple[str, str]:
    """A hits file, and a tracks file that names it."""
    hits = str(folder / "hits.root")
    simulation.write(hits)
    provenance = {"config": msgspec.to_builtins(simulation.config), "inputs": [{"name": hits}]}
    return hits, write_trees(folder / "tracks.root", perfect_result(simulation, smearing), provenance)
