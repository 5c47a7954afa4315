"""The files that a simulation writes beside its hits."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tracker.errors import TrackerError
from tracker.io._files import TableFile, open_file
from tracker.io._paths import is_url


def csv_companions(path: str, *kinds: str) -> list[str]:
    """For `event000000001-hits.csv`, names like `event000000001-truth.csv`, plain and gzipped."""
    match = re.fullmatch(r"(.*event\d+-)[^/\\]*|(.*[/\\-]|)[^/\\-]*", path)
    stem = (match[1] or match[2]) if match else ""
    suffixes = (".csv.gz", ".csv") if path.endswith(".gz") else (".csv", ".csv.gz")
    return [stem + kind + suffix for kind in kinds for suffix in suffixes]


def in_same_folder(path: str, *names: str) -> list[str]:
    folder = re.sub(r"[^/\\]*$", "", path)
    return [folder + name for name in names]


@contextmanager
def first_of(paths: list[str]) -> Iterator[TableFile | None]:
    """The first of these files that there is."""
    for path in paths:
        if not is_url(path) and not Path(path).exists():
            continue
        try:
            file = open_file(path)
        except TrackerError:
            # Only opening a URL tells whether it is there.
            if is_url(path):
                continue
            raise
        with closing(file):
            yield file
        return
    yield None
