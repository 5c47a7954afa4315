"""The one place before the index. All hits pass through it, whether they come from a file or from an array.

A step takes `Frames` and returns `Frames`. It may move hits, change their columns or leave some out. It keeps the
frames and their order, and each hit keeps its number in the file, so that tracks still name the file's own hits.
`Frames.with_columns` and `Frames.only` see to that. A step must treat each frame by itself, since the output may not
depend on how the input was cut into runs of frames.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tracker.algorithm import KernelTables
from tracker.data import OPTIONAL_HIT_COLUMNS, Frames
from tracker.detector import aligned
from tracker.pipeline._stereo import with_paired_strips
from tracker.runtime import CpuDevice

Step = Callable[[Frames], Frames]


def steps_before_index(tables: KernelTables, host: CpuDevice, has_filters: bool) -> list[Step]:
    """The steps in the order in which they run."""
    moves: list[Step] = [partial(aligned, config=tables.config), partial(with_paired_strips, tables=tables, host=host)]
    return moves if has_filters else [*moves, _without_idle_columns]


def _without_idle_columns(frames: Frames) -> Frames:
    """Leave out the columns that no kernel reads. `module` alone would add a third to the bytes that are copied."""
    idle = {column.name for column in OPTIONAL_HIT_COLUMNS if not column.shapes_tracks}
    return replace(frames, optional={name: column for name, column in frames.optional.items() if name not in idle})
