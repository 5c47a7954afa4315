"""Whether a table of single hits, in which no frame id was recognised, may be taken as one frame."""

import re
import shlex
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.arrays import Floats
from tracker.config import Input
from tracker.errors import TrackerError
from tracker.io.formats._names import listing
from tracker.io.formats._table import Table
from tracker.io.hits._frame_ids import are_thick, not_whole
from tracker.io.hits._layouts import ColumnMap

_JUDGED_ROWS = 2**22  # This is more than any frame has, and it bounds the memory.
_JUDGED_GROUPS = 9  # Only the largest groups of hits with one value are looked at.
_FEWEST_HITS = 4  # A smaller group holds no track.
# A column whose name starts so describes a hit, its sensor or its particle, unless the name goes on to a time or event.
_OF_A_HIT = re.compile(
    r"(mc|true|truth|sim|rec|n|num)?("
    r"hit|clus|meas|pixel|strip|cell|channel|row|col(?!l)|size|width|length|shape|pattern|adc|tot|amp|signal|edep|energy|"
    r"layer|plane|station|vol|det|subdet|system|side|barrel|endcap|disc|disk|ring|stave|ladder|sector|module|sensor|"
    r"chip|surface|geo|local|var|sigma|err|delta|weight|noise|isnoise|note|comment|"
    r"part|track|trk|pdg|pid|barcode|charge|primary|isprimary|parent|mother|process|mom|"
    r"(index|label|q|t?p[xyzt]?|t?e|de|v[xyz]|eta|phi|theta)$)"
)
_OF_A_FRAME = re.compile(r"event|evt|frame|trig|spill|bunch|stamp")


def require_one_frame(table: Table, mapping: ColumnMap, settings: Input) -> None:
    """Refuses a table that may hold several events, since tracks would then be made of hits from all of them."""
    remedy = "or take all hits as one frame with --set input.frame="
    # A CSV or Parquet file commonly holds one event; a tree does not.
    if table.tree is not None:
        raise TrackerError(
            f"{table.place}: has one hit per entry, but no branch 'frame' or 'event' among {listing(table.columns)}. "
            f"Name it with --set input.frame=NAME, {remedy}"
        )
    columns, stop = mapping.by_collection[0], min(table.n_entries, _JUDGED_ROWS)
    known = {*columns.values(), settings.particle_id}
    unread = [column for column in table.columns if column not in known and not _describes_a_hit(column)]
    if not unread or not stop:
        return
    table.prepare(unread)
    x, y, z = (_first(table, columns[axis], stop).astype(np.float64) for axis in "xyz")
    with np.errstate(all="ignore"):
        points = np.stack([np.hypot(x, y), z])
    if found := [column for column in unread if _may_number_events(_keys(table, column, stop), points)]:
        raise TrackerError(
            f"{table.place}: has no column 'frame' or 'event', but may hold several events, numbered by "
            f"{' or '.join(map(repr, found[:3]))}. If so, pass --set {shlex.quote('input.frame=' + found[0])}; {remedy}"
        )


def _describes_a_hit(column: str) -> bool:
    name = re.sub(r"[\W_]", "", column.casefold())
    return bool(_OF_A_HIT.match(name)) and not _OF_A_FRAME.search(name)


def _first(table: Table, column: str, stop: int) -> NDArray[Any]:
    reader = table.reader(column)
    values = reader.read(0, stop).values
    reader.release(table.n_entries)
    return values


def _keys(table: Table, column: str, stop: int) -> NDArray[Any] | None:
    """One number for each row, which is the same where the column's values are."""
    try:
        return None if table.reader(column).is_jagged else _first(table, column, stop)
    except TrackerError:
        return table.text_ranks(column, stop)


def _may_number_events(keys: NDArray[Any] | None, points: Floats) -> bool:
    """Whether two of the values each have hits across the same layers, as two events have, and two sensors have not."""
    if keys is None:
        return False
    _, group, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    # Measured values repeat once they are rounded, but only a time stamp stays the same from row to row.
    if not_whole(keys) is not None and _FEWEST_HITS * np.count_nonzero(np.diff(group)) > len(keys):
        return False
    largest = [own for own in np.argsort(-sizes, kind="stable")[:_JUDGED_GROUPS] if sizes[own] >= _FEWEST_HITS]
    is_finite = np.isfinite(points).all(axis=0)
    groups = [points[:, (group == own) & is_finite] for own in largest]
    ranges = [(own.min(axis=1), own.max(axis=1)) for own in groups if own.size]
    radii = sorted((low[0], high[0]) for low, high in ranges if are_thick(low, high))
    return any(outer[0] < inner[1] for inner, outer in pairwise(radii))
