"""An alignment table as a setting, with the hash that identifies it."""

import os
from pathlib import Path

from tracker.alignment_table import AlignmentTable, read_table
from tracker.config._schema import Alignment
from tracker.errors import TrackerError


def identified(alignment: Alignment) -> Alignment:
    """Return the setting with the absolute path and the hash of its table."""
    path = os.path.abspath(os.path.expanduser(str(alignment.file)))  # noqa: PTH100, PTH111 - Path's may raise.
    return Alignment(path, read_table(Path(path)).hash)


def alignment_table_of(alignment: Alignment) -> AlignmentTable | None:
    """Return the table, which must still have the values that it had when the config was loaded."""
    if not alignment.file:
        return None
    table = read_table(Path(alignment.file))
    if alignment.hash not in (None, table.hash):
        raise TrackerError(
            f"alignment.file: {alignment.file}: has changed, and no longer has the hash that the config holds"
        )
    return table
