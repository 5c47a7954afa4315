"""The tables of hits and of results. Each column is declared here, once."""

from tracker.data._columns import join_rows as join_rows, take_entries as take_entries, take_rows as take_rows
from tracker.data._frame_rows import (
    FrameRows as FrameRows,
    nearby_rows as nearby_rows,
    nearest_in_frame as nearest_in_frame,
)
from tracker.data._hits import (
    NO_LAYER as NO_LAYER,
    OPTIONAL_HIT_COLUMNS as OPTIONAL_HIT_COLUMNS,
    Frames as Frames,
    HitColumn as HitColumn,
    hit_indices as hit_indices,
)
from tracker.data._numbering import Numbering as Numbering
from tracker.data._results import (
    RESULT_TABLES as RESULT_TABLES,
    Columns as Columns,
    Output as Output,
    Status as Status,
    concatenate as concatenate,
    shifted as shifted,
)
