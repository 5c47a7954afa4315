"""Small tracks files with known contents."""

import json
from pathlib import Path

import awkward as ak
import numpy as np
import uproot

SIGMA = np.array([0.003, 0.004, 0.002, 0.001, 0.05])
"""The errors of every made-up track, in the order of `cov`."""


def covariances(count: int) -> np.ndarray:
    return np.tile(np.diag(SIGMA**2)[np.tril_indices(5)], (count, 1)).astype(np.float32)


def made_up_result(count: int = 30, seed: int = 0) -> dict[str, dict]:
    """Ten tracks of seven hits and one vertex to a frame."""
    rng = np.random.default_rng(seed)
    frame, frames = np.arange(count) // 10, np.arange((count + 9) // 10)

    def uniform(low, high, size=count):
        return rng.uniform(low, high, size).astype(np.float32)

    tracks = {
        "frame": frame,
        "pt": uniform(0.2, 2),
        "eta": uniform(-1, 1),
        "phi": uniform(-3, 3),
        "charge": rng.choice([-1, 1], count).astype(np.int32),
        "dca_xy": uniform(-0.01, 0.01),
        "z0": uniform(-5, 5),
        "chi2": uniform(1, 20),
        "ndf": np.full(count, 9, np.int32),
        "vertex": frame.copy(),
        "cov": covariances(count),
        "hit_index": np.arange(7 * count).reshape(count, 7).tolist(),
    }
    vertices = {"frame": frames, **{axis: uniform(-1, 1, len(frames)) for axis in "xyz"}}
    vertices |= {f"{axis}_error": np.full(len(frames), 0.002, np.float32) for axis in "xyz"}
    return {"tracks": tracks, "vertices": vertices, "frames": {"frame": frames, "status": np.zeros_like(frames)}}


def take(table: dict, rows) -> dict:
    rows = np.asarray(rows, np.int64)
    return {name: [c[row] for row in rows] if isinstance(c, list) else c[rows] for name, c in table.items()}


def write_trees(path: Path, trees: dict[str, dict], provenance: dict | None = None) -> str:
    """Lists become jagged branches of integers."""
    with uproot.recreate(path) as file:
        for tree, table in trees.items():
            columns = {name: _jagged(c) if isinstance(c, list) else c for name, c in table.items()}
            types = {
                name: np.dtype((c.dtype, c.shape[1:])) if isinstance(c, np.ndarray) else c.type.content
                for name, c in columns.items()
            }
            file.mktree(tree, types)
            if len(next(iter(columns.values()))):
                file[tree].extend(columns)
        if provenance is not None:
            file["provenance"] = json.dumps({"format_version": 1, **provenance})
    return str(path)


def _jagged(rows: list[list[int]]) -> ak.Array:
    flat = np.array([item for row in rows for item in row], np.int64)
    return ak.unflatten(flat, np.array([len(row) for row in rows], np.int64))
