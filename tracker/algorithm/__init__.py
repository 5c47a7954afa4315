"""The stages, each declared once: its buffers, its steps and its public columns. Each has a kernel header."""

from tracker.algorithm._automaton import Sweep as Sweep
from tracker.algorithm._buffers import ZERO as ZERO
from tracker.algorithm._chain import (
    COUNTED as COUNTED,
    SCHEDULES as SCHEDULES,
    Chain as Chain,
    chain_of as chain_of,
    program_of as program_of,
    slices_for as slices_for,
)
from tracker.algorithm._fit import (
    FRAME_COUNTS as FRAME_COUNTS,
    HIT_ROWS as HIT_ROWS,
    TRACKS as TRACKS,
    VERTICES as VERTICES,
    fit_tracks as fit_tracks,
)
from tracker.algorithm._index import (
    copy_layer as copy_layer,
    copy_tables as copy_tables,
    list_unused as list_unused,
    sort_layer as sort_layer,
)
from tracker.algorithm._seeds import find_seeds as find_seeds, set_targets as set_targets
from tracker.algorithm._select import WINNERS as WINNERS, select_tracks as select_tracks
from tracker.algorithm._staging import GROWING as GROWING, HitColumns as HitColumns, Staging as Staging
from tracker.algorithm._tables import Tables as Tables, tables_of as tables_of
