"""Declares each stage once: its buffers, its steps and its public columns. `_chain.py` has their order."""

from tracker.algorithm._builder import (
    COUNTED as COUNTED,
    GIVEN_COUNTS as GIVEN_COUNTS,
    GIVEN_HITS as GIVEN_HITS,
    ZERO as ZERO,
    FilterPlace as FilterPlace,
    PublicTable as PublicTable,
    Scope as Scope,
    Stage as Stage,
    field_in as field_in,
    on_host as on_host,
)
from tracker.algorithm._cells import (
    CELL_TABLE as CELL_TABLE,
    FIRST_GIVEN_CELL as FIRST_GIVEN_CELL,
    GIVEN_CELLS as GIVEN_CELLS,
)
from tracker.algorithm._fit import GIVEN_PARTICLES as GIVEN_PARTICLES, RESULT_BUFFERS as RESULT_BUFFERS
from tracker.algorithm._hit_columns import COLUMN_BUFFERS as COLUMN_BUFFERS
from tracker.algorithm._index import (
    INDEX_COLUMNS as INDEX_COLUMNS,
    IS_ROW_USED as IS_ROW_USED,
    ROW_OF_HIT as ROW_OF_HIT,
    hit_field as hit_field,
)
from tracker.algorithm._plans import (
    Chain as Chain,
    chain_of as chain_of,
    forget_chains as forget_chains,
    slices_for as slices_for,
)
from tracker.algorithm._roads import (
    GIVEN_CANDIDATES as GIVEN_CANDIDATES,
    candidate_hits as candidate_hits,
    road_table as road_table,
)
from tracker.algorithm._select import FIRST_HIT as FIRST_HIT, HIT_ROWS as HIT_ROWS, WINNERS as WINNERS
from tracker.algorithm._staging import (
    GROWING as GROWING,
    StagedInput as StagedInput,
    Staging as Staging,
    copy_loop as copy_loop,
)
from tracker.algorithm._tables import KernelTables as KernelTables, tables_of as tables_of
from tracker.algorithm._tracklets import (
    FIRST_GIVEN as FIRST_GIVEN,
    GIVEN_LINKS as GIVEN_LINKS,
    GIVEN_NUMBER as GIVEN_NUMBER,
    GIVEN_TAKEN as GIVEN_TAKEN,
    GIVEN_TRACKLETS as GIVEN_TRACKLETS,
    TRACKLET_TABLE as TRACKLET_TABLE,
)
from tracker.algorithm._vertices import (
    FRAME_VERTICES as FRAME_VERTICES,
    GIVEN_VERTICES as GIVEN_VERTICES,
    PRELIMINARY_VERTICES as PRELIMINARY_VERTICES,
)
