"""The beam's transverse position, measured from tracks even when the config has it millimetres off."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from tracker.config import Config
from tracker.data import Columns, Frames, concatenate

_FEWEST_TRACKS = 20
_FIRST_WIDTH = 0.1  # cm; windows of a few such widths reach a beam that is 3 mm off
_MOST_ROUNDS = 6
# Stiff tracks point best, and their narrow windows leave room for a wide beam.
_PT_MIN = 0.4


@dataclass(frozen=True)
class BeamPosition:
    x: float
    y: float
    x_error: float
    y_error: float
    n_tracks: int


def measure_beam(frames: Frames, config: Config) -> BeamPosition | None:
    """Find tracks around a wide beam, move the beam to where they meet, narrow it, and repeat."""
    beam, width, measured = config.beam, max(_FIRST_WIDTH, config.beam.sigma_xy), None
    reach = min(layer.r[0] for layer in config.layers) / 2
    for _ in range(_MOST_ROUNDS):
        found = fit_beam(_tracks(frames, _searching(replace(config, beam=replace(beam, sigma_xy=width)))))
        if found is None or np.hypot(found.x, found.y) >= reach:
            break
        step = np.hypot(found.x - beam.x, found.y - beam.y)
        measured, beam = found, replace(beam, x=found.x, y=found.y)
        if step < width / 3:
            if width < _FIRST_WIDTH:
                break
            width = max(width / 5, config.beam.sigma_xy)
    return measured


def _searching(config: Config) -> Config:
    """The first pass alone, with no seed vertices: those are found only near the right beam position."""
    first = config.passes[0]
    stiff = replace(first, target="beam", pt_min=max(first.pt_min, _PT_MIN))
    return replace(config, passes=(stiff,), vertexing=replace(config.vertexing, layers=()))


def _tracks(frames: Frames, config: Config) -> Columns:
    from tracker.pipeline import Engine

    with Engine(config, backend="cpu", on_bad_frame="skip") as engine:
        return concatenate(list(engine.process([frames] if len(frames) else []))).tracks


def fit_beam(tracks: Columns) -> BeamPosition | None:
    """Fit dca_xy = y cos(phi) - x sin(phi), with Cauchy weights against decays and fakes."""
    phi, dca = tracks["phi"].astype(np.float64), tracks["dca_xy"].astype(np.float64)
    if len(phi) < _FEWEST_TRACKS:
        return None
    design = np.stack([-np.sin(phi), np.cos(phi)], axis=1)
    weight = np.ones(len(phi))
    for _ in range(30):
        normal = design.T @ (design * weight[:, None])
        if np.linalg.cond(normal) > 1e3:
            return None
        position = np.linalg.solve(normal, design.T @ (weight * dca))
        residual = dca - design @ position
        scale = max(1.4826 * np.median(np.abs(residual)), 1e-6)
        weight = 1 / (1 + (residual / (2.385 * scale)) ** 2)
    # The tracks of a frame share their collisions, so they pull together and the error comes from whole frames.
    _, frame = np.unique(tracks["frame"], return_inverse=True)
    pulls = design * (weight * residual)[:, None]
    by_frame = np.stack([np.bincount(frame, pull) for pull in pulls.T], axis=1)
    inverse = np.linalg.inv(design.T @ (design * (weight * (2 * weight - 1))[:, None]))
    x_error, y_error = np.sqrt(np.maximum(*(np.sum((terms @ inverse) ** 2, axis=0) for terms in (pulls, by_frame))))
    return BeamPosition(float(position[0]), float(position[1]), float(x_error), float(y_error), len(phi))
