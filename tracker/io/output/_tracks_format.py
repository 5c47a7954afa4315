"""What the reader and the writer of tracks files agree on, and which release first wrote each branch."""

import re
from collections.abc import Mapping
from typing import Any

from tracker.data import RESULT_TABLES

FORMAT_VERSION = 1
"""It rises only when an older reader would misread a file. A new branch leaves it as it is."""
PROVENANCE = "provenance"

Release = tuple[int, ...]

# These branches were first written by a later release than 0.1.0. A branch that is added gets a line here.
_FIRST_RELEASE: dict[tuple[str, str], Release] = {
    ("tracks", "first_state"): (0, 2, 0),
    ("vertices", "cov"): (0, 2, 0),
    ("frames", "pt_min"): (0, 3, 0),
}


def recorded_release(provenance: Mapping[str, Any] | None) -> Release | None:
    """Return the release of tracker that wrote a file, such as (0, 2, 0), or None if the file records none."""
    match = re.match(r"(\d+)\.(\d+)\.(\d+)", str((provenance or {}).get("program_version")))
    return tuple(map(int, match.groups())) if match else None


def branches_added_after(release: Release, tree: str) -> list[str]:
    """Return the branches of a tree that a file of this release is too old to have."""
    names = (column.name for column in RESULT_TABLES[tree].columns)
    return [name for name in names if release < _FIRST_RELEASE.get((tree, name), ())]
