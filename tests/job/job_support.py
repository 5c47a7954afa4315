"""Running `tracker run` and looking at what it wrote."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import awkward as ak
import numpy as np
import uproot

from tracker.cli import main
from tracker.io import open_tracks_file

SAMPLE = Path(__file__).parents[2] / "sample_data" / "its2_sample.root"
OPTIONS = ["--backend", "cpu", "--config", "its2"]
COMMAND = [sys.executable, "-m", "tracker", "run", *OPTIONS]
TREES = ("tracks", "vertices", "frames")
# Only so that a hang fails instead of stalling the suite.
PATIENCE = 120


def run(*words) -> int:
    return main(["run", *OPTIONS, *map(str, words)])


def sample_hits(start=0, stop=12) -> dict[str, ak.Array]:
    with uproot.open(SAMPLE) as file:
        return file["hits"].arrays(["x", "y", "z", "layer", "sensor_phi"], entry_start=start, entry_stop=stop, how=dict)


def write_hits(path: Path, *baskets: dict[str, ak.Array]) -> Path:
    path.parent.mkdir(exist_ok=True)
    with uproot.recreate(path) as file:
        file.mktree("hits", {name: ak.Array(column).type.content for name, column in baskets[0].items()})
        for columns in baskets:
            file["hits"].extend(columns)
    return path


def sample_copies(folder: Path, count: int) -> list[Path]:
    folder.mkdir()
    return [shutil.copy(SAMPLE, folder / f"{number}.root") for number in range(count)]


def write_field_map(path: Path, bz: float = 0.5) -> Path:
    path.write_text("".join(f"{r} {z} 0 {bz}\n" for r in (0, 250, 500) for z in (-1000, 0, 1000)))
    return path


def joined_rows(paths: list[Path]) -> dict[str, dict[str, list]]:
    """As one file would hold them."""
    joined, *others = map(rows, paths)
    for part in others:
        first = len(joined["vertices"]["frame"])
        part["tracks"]["vertex"] = [vertex + first * (vertex >= 0) for vertex in part["tracks"]["vertex"]]
        joined = {tree: {name: own + part[tree][name] for name, own in joined[tree].items()} for tree in TREES}
    return joined


def with_nan(columns: dict[str, ak.Array], frame: int) -> dict[str, ak.Array]:
    counts = ak.num(columns["x"])
    x = np.array(ak.flatten(columns["x"]))
    x[ak.sum(counts[:frame])] = np.nan
    return {**columns, "x": ak.unflatten(x, counts)}


def read_whole(path):
    with open_tracks_file(path) as file:
        return replace(file, **{tree: table[:] for tree in TREES if (table := getattr(file, tree)) is not None})


def rows(path: Path) -> dict[str, dict[str, list]]:
    file = read_whole(path)
    tables = {tree: getattr(file, tree) for tree in TREES}
    return {tree: {field: table[field].tolist() for field in table.fields} for tree, table in tables.items()}


def names(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.iterdir())
