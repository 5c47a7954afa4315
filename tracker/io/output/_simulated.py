"""Writes the file of `tracker simulate`, which holds hits and their truth as TTrees, and their config."""

from collections.abc import Iterable
from os import PathLike

import awkward as ak

from tracker.config import Config
from tracker.io.hits._recorded import record_config
from tracker.io.output._atomic import atomic_path
from tracker.io.output._suffixes import checked_suffix
from tracker.io.output._trees_writer import trees_writer

HIT_TYPES = {
    **dict.fromkeys("xyz", "float32"),
    **{"layer": "uint8", "sensor_phi": "float32", "module": "int32", "particle_id": "int32"},
}
PARTICLE_TYPES = {
    **dict.fromkeys(["particle_id", "frame", "collision", "pdg"], "int32"),
    "charge": "int8",
    **dict.fromkeys(["px", "py", "pz", "vx", "vy", "vz"], "float32"),
    "primary": "bool",
}
COLLISION_TYPES = {"collision": "int32", "frame": "int32", **dict.fromkeys("xyz", "float32")}
DECAY_TYPES = {
    **dict.fromkeys(["decay_id", "frame", "collision", "pdg", "n_daughters", "mother_decay_id"], "int32"),
    **dict.fromkeys(["mass", "px", "py", "pz", "vx", "vy", "vz", "x", "y", "z"], "float32"),
}
MODULE_TYPES = {
    **{"module": "int32", "layer": "uint8"},
    **dict.fromkeys(["x", "y", "z", "du", "dv", "dw", "ru", "rv", "rw"], "float64"),
}

SimulatedFrames = dict[str, ak.Array]
"""A block holds the arrays `hits`, `particles` and `collisions` of consecutive frames, and maybe `decays`."""


def write_simulated(
    path: str | PathLike[str],
    blocks: Iterable[SimulatedFrames],
    modules: ak.Array | None,
    config: Config,
    overwrite: bool,
) -> dict[str, int]:
    """Write one block at a time, and count what was written."""
    counts = dict.fromkeys(["frames", "collisions", "particles", "hits"], 0)
    with atomic_path(path, overwrite, keep_suffix=False) as scratch:
        checked_suffix(path)
        with trees_writer(scratch) as append:
            for block in blocks:
                append(block)
                counts["frames"] += len(block["hits"])
                counts["hits"] += int(ak.count(block["hits"].x))
                for name in ("particles", "collisions"):
                    counts[name] += len(block[name])
            if modules is not None:
                append({"modules": modules})
        record_config(scratch, config, counts["frames"])
    return counts
