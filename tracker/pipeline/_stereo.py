"""Pairs the two faces of stereo modules by their geometry.

Each strip is cut down to where strips of the other face cross it, and stays the hit that it was. docs/input.md has the
rule, and kernels/host/stereo.h the search.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.algorithm import KernelTables
from tracker.config import Layer
from tracker.data import OPTIONAL_HIT_COLUMNS, Frames
from tracker.physics import pt_of
from tracker.runtime import CpuDevice, address_of, dtype_of, packer_of

WIDEST_FACE_GAP = 1.0  # The faces of a module are glued together, or to a support thinner than this, in cm.
_SOFT_PT = 0.25  # Most tracks are stiffer than this, in GeV, and so bend less between the faces.


def with_paired_strips(frames: Frames, tables: KernelTables, host: CpuDevice) -> Frames:
    """Hits without a `strip_angle` are returned as they are, since their strips cannot cross."""
    if "strip_angle" not in frames.optional:
        return frames
    config = tables.config
    old = {"sigma_v": np.zeros_like(frames.x)} | frames.columns
    new = {name: old[name].copy() for name in ("x", "y", "z", "sigma_v", "strip_angle")}
    is_good = np.ones(len(frames), np.bool_)
    is_good[list(frames.faults)] = False
    groups, strips = np.array(_groups(config.layers), np.int32), np.empty(len(frames.x), dtype_of("Strip"))

    optional = [column.name for column in OPTIONAL_HIT_COLUMNS]
    pack = packer_of(
        "PairStrips",
        f"x y z layer offsets acceptance layer_count {' '.join(optional)} is_good layers groups strips "
        "new_x new_y new_z new_sigma_v new_strip_angle widest_gap soft_k beam_x beam_y",
    )
    hits: list[NDArray[Any]] = [frames.x, frames.y, frames.z, frames.layer, frames.offsets, tables.acceptance]
    own: list[NDArray[Any]] = [is_good, tables.layers, groups, strips, *new.values()]
    arguments = pack(
        *map(address_of, hits),
        len(config.layers),
        *(address_of(frames.optional[name]) if name in frames.optional else 0 for name in optional),
        *map(address_of, own),
        WIDEST_FACE_GAP,
        pt_of(1.0, config.field.bz) / _SOFT_PT,
        config.beam.x,
        config.beam.y,
    )
    host.run_loops(("PairStrips", len(frames), arguments))
    return replace(frames, optional={**frames.optional, "sigma_v": old["sigma_v"]}).with_columns(new)


def _groups(layers: Sequence[Layer]) -> list[int]:
    """Give layers one number if they may be the two faces of the same modules, which some files label apart."""
    groups: list[int] = []
    for number, layer in enumerate(layers):
        faces = (groups[other] for other in range(number) if _are_faces(layer, layers[other]))
        groups.append(next(faces, number))
    return groups


def _are_faces(one: Layer, other: Layer) -> bool:
    return one.is_disc == other.is_disc and abs(one.position - other.position) < WIDEST_FACE_GAP
