"""The file that `tracker simulate` writes: hits with their truth, as TTrees."""

from collections.abc import Iterable
from os import PathLike
from typing import Any

import awkward as ak
import uproot

from tracker.io._atomic import atomic_path

HIT_TYPES = {**dict.fromkeys("xyz", "float32"), "layer": "uint8", "sensor_phi": "float32", "particle_id": "int32"}
PARTICLE_TYPES = {
    **dict.fromkeys(["particle_id", "frame", "collision", "pdg"], "int32"),
    "charge": "int8",
    **dict.fromkeys(["px", "py", "pz", "vx", "vy", "vz"], "float32"),
    "primary": "bool",
}
COLLISION_TYPES = {"collision": "int32", "frame": "int32", **dict.fromkeys("xyz", "float32")}

SimulatedFrames = dict[str, ak.Array]
"""The `hits`, `particles` and `collisions` of consecutive frames."""


def write_simulated(path: str | PathLike[str], blocks: Iterable[SimulatedFrames], overwrite: bool) -> dict[str, int]:
    """Write one block at a time, and count what was written."""
    counts = dict.fromkeys(["frames", "collisions", "particles", "hits"], 0)
    # An open file, since uproot would read a colon in a name as the start of a URL or of an object's path.
    with atomic_path(path, overwrite) as scratch, scratch.open("r+b") as stream, uproot.recreate(stream) as file:
        trees: dict[str, Any] = {}
        for block in blocks:
            trees = trees or {
                name: file.mktree(name, _types(block[name]), counter_name=lambda _: "n") for name in block
            }
            for name, tree in trees.items():
                if len(block[name]):
                    tree.extend({field: block[name][field] for field in block[name].fields})
            counts["frames"] += len(block["hits"])
            counts["hits"] += int(ak.count(block["hits"].x))
            for name in ("particles", "collisions"):
                counts[name] += len(block[name])
    return counts


def _types(table: ak.Array) -> dict[str, Any]:
    return {field: table[field].type.content for field in table.fields}
