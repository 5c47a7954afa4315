"""The hits that benchmarks run on."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

import tracker
from tracker.bench._workload import hit_count
from tracker.data._hits import Frames
from tracker.io import frames_from_array
from tracker.pipeline._engine import open_device

# These settings of `simulate` leave about as many hits in `its2` as real collisions of each kind.
KINDS = {
    "pp": {"frames": 400, "multiplicity": 30, "pileup": 1.5},
    "central Pb-Pb": {"frames": 4, "multiplicity": 9500},
}


def parser_for(description: str) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


def load(path: str | None, config: tracker.Config, kind: str) -> Frames:
    """Return the frames of a file, or simulate frames of a kind if there is none. Their `source` is a short name."""
    hits = tracker.read_hits(path, config) if path else tracker.simulate(config, **KINDS[kind]).hits
    return replace(frames_from_array(hits, config), source=Path(path).name if path else f"simulated {kind}")


def load_all(paths: list[str], config: tracker.Config) -> list[Frames]:
    return [load(path, config, "") for path in paths] or [load(None, config, kind) for kind in KINDS]


def repeated(frames: Frames, hits: int) -> Frames:
    """Repeat the frames until they have at least `hits` hits."""
    copies = max(1, -(-hits // hit_count([frames])))
    rows = slice(frames.offsets[0], frames.offsets[-1])
    return frames.with_columns(
        {name: np.tile(column[rows], copies) for name, column in frames.columns.items()},
        ids=np.arange(len(frames) * copies),
        offsets=np.r_[0, np.cumsum(np.tile(np.diff(frames.offsets), copies))],
        first_hit=0,
        hit_index=None,
    )


def turned(frames: Frames, angle: np.ndarray) -> Frames:
    """Return the frames with each hit turned around the z axis by its angle, in rad."""
    place = (frames.x + 1j * frames.y) * np.exp(1j * angle)
    columns = {"x": place.real, "y": place.imag}
    if "sensor_phi" in frames.optional:
        columns["sensor_phi"] = np.angle(np.exp(1j * (frames.optional["sensor_phi"] + angle)))
    return frames.with_columns({name: column.astype(np.float32) for name, column in columns.items()})


def has_gpu() -> bool:
    device, _ = open_device("auto", 1)
    device.close()
    return device.name == "cuda"
