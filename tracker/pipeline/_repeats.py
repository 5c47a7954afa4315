"""Continuous readout: finds the hits that are only a hit of the frame before, seen again.

A pixel whose signal outlasts its frame fires in the next one too. Often only some pixels of its cluster do, and the
centre then moves by a part of a pixel. docs/readout.md has the rule, and kernels/host/repeats.h the search.
"""

import math
from collections.abc import Sequence

import numpy as np

from tracker.arrays import Mask
from tracker.config import Layer
from tracker.data import Frames
from tracker.runtime import CpuDevice, address_of, packer_of, record

# The window's half axes are so many times the layer's resolution. Two measurements of one point differ by sqrt(2)
# resolutions, so one repeat in 8,000 lies outside. For pixels, that is one or two pitches.
_WINDOW = 6.0
# Hits that are near but not equal count only if a layer has this many times the number that chance gives. That number
# is for hits that are spread evenly, and real ones are up to three times as dense.
_TIMES_CHANCE = 6.0
_ANGLE_MARGIN = 1.1  # A hit may lie a little inside its layer's radius, where a window takes more azimuth.


def repeated_hits(frames: Frames, has_neighbour: Mask, layers: Sequence[Layer], host: CpuDevice) -> Mask:
    """Mark the hits that repeat one of the frame before. `has_neighbour` marks the frames to compare with theirs.

    The earlier hit may itself be a repeat. So a pixel that fires in many frames in a row keeps only its first hit, and
    the verdict on a frame depends on no frame but the one before.
    """
    windows = np.frombuffer(b"".join(_window(layer).tobytes() for layer in layers), np.uint8)
    room, is_repeat = np.empty((len(frames.x), 4), np.int32), np.zeros(len(frames.x), np.bool_)
    arguments = frames.x, frames.y, frames.z, frames.layer, frames.offsets, has_neighbour, windows, room, is_repeat
    pack = packer_of("MarkRepeats", "x y z layer offsets has_neighbour windows room is_repeat")
    host.run_loops(("MarkRepeats", len(frames), pack(*(address_of(array) for array in arguments))))
    return is_repeat


def _window(layer: Layer) -> np.void:
    across, along = (_WINDOW * sigma for sigma in layer.resolution)
    share = across * along / (sum(layer.r) * layer.length)  # The window covers this share of the layer.
    angle = min(_ANGLE_MARGIN * across / layer.r[0], math.pi)
    return record(
        "RepeatWindow", along=along, across=across, angle=angle, chance=_TIMES_CHANCE * share, is_disc=layer.is_disc
    )
