"""Simulation truth in the form that the figures need, cut to the frames that a result covers."""

from dataclasses import dataclass

import awkward as ak
import numpy as np

from tracker.data import Columns
from tracker.io import Truth
from tracker.quality._hits import Hits
from tracker.quality._matching import count_layers
from tracker.quality._tables import Integers, Mask


@dataclass(frozen=True)
class Particles:
    layers: Integers
    """On how many layers each has hits."""
    counted: Mask
    """Whether it is in a frame that was reconstructed."""
    columns: Columns | None
    """pt, eta, phi, charge, vx, vy, vz, primary, and collision (a row of `collisions`, or -1), if truth has them."""
    collisions: ak.Array | None
    """Those of the reconstructed frames."""


def prepare_particles(truth: Truth, hits: Hits, frames: Integers) -> Particles:
    owner, table = truth.owner, truth.particles
    count = int(owner.max(initial=-1)) + 1 if table is None else len(table["px"])
    counted = np.zeros(count, bool) if table is None else np.isin(table["frame"], frames)
    counted[owner[(owner >= 0) & np.isin(hits.frame, frames)]] = True
    layers = count_layers(owner, hits.layer, count)
    if table is None:
        return Particles(layers, counted, None, None)

    columns = {name: table[name].astype(float) for name in ("charge", "vx", "vy", "vz")}
    px, py, pz = (table[name].astype(float) for name in ("px", "py", "pz"))
    pt = np.maximum(np.hypot(px, py), 1e-9)
    columns |= {"pt": pt, "eta": np.arcsinh(pz / pt), "phi": np.arctan2(py, px)}
    columns |= {"primary": table["primary"].astype(bool), "collision": np.full(count, -1)}
    if truth.collisions is None:
        return Particles(layers, counted, columns, None)

    kept = np.isin(truth.collisions["frame"], frames)
    if "collision" in table:
        known = (table["collision"] >= 0) & (table["collision"] < len(kept))
        columns["collision"][known] = np.where(kept, np.cumsum(kept) - 1, -1)[table["collision"][known]]
    return Particles(layers, counted, columns, ak.Array({name: c[kept] for name, c in truth.collisions.items()}))
