"""The hits that benchmarks run on."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

import tracker
from tracker._engine import open_device
from tracker._frames import Frames
from tracker.bench._workload import hit_count
from tracker.io._arrays import frames_from_array

# Simulated collisions that leave about as many hits in `its2` as these do.
KINDS = {
    "pp": {"frames": 400, "multiplicity": 30, "pileup": 1.5},
    "central Pb-Pb": {"frames": 4, "multiplicity": 9500},
}


def parser_for(description: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def load(path: str | None, config: tracker.Config, kind: str) -> Frames:
    """The frames of a file, or without one simulated frames of a kind. Their `source` is a short name."""
    hits = tracker.read_hits(path, config) if path else tracker.simulate(config, **KINDS[kind]).hits
    return replace(frames_from_array(hits, config), source=Path(path).name if path else f"simulated {kind}")


def load_all(paths: list[str], config: tracker.Config) -> list[Frames]:
    return [load(path, config, "") for path in paths] or [load(None, config, kind) for kind in KINDS]


def repeated(frames: Frames, hits: int) -> Frames:
    """The frames over and over, until they have at least `hits` hits."""
    copies = max(1, -(-hits // hit_count([frames])))
    rows = slice(frames.offsets[0], frames.offsets[-1])
    columns = {name: getattr(frames, name) for name in ("x", "y", "z", "layer", "sensor_phi")}
    return Frames(
        frames.source,
        np.arange(len(frames) * copies),
        np.r_[0, np.cumsum(np.tile(np.diff(frames.offsets), copies))],
        **{name: None if column is None else np.tile(column[rows], copies) for name, column in columns.items()},
    )


def has_gpu() -> bool:
    device, _ = open_device("auto", 1)
    device.close()
    return device.name == "cuda"
