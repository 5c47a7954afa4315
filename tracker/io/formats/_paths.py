"""Input names: local paths, globs and URLs."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from tracker.errors import TrackerError
from tracker.inputs import PathName as PathName, note_input

HTTP_TIMEOUT_SECONDS = 30  # A silent server then fails its own input, and does not stall the job.


def is_url(name: str) -> bool:
    return re.match(r"([a-z][\w+.-]*::)*[a-z][\w+.-]+://", name, re.IGNORECASE) is not None


def is_http(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


def split_tree(name: str) -> tuple[str, str | None]:
    """Splits `file.root:tree`, which is how uproot spells a tree within a file."""
    match = re.fullmatch(r"(.+\.root):([^:]+)", name)
    return (match[1], match[2]) if match and not os.path.lexists(name) else (name, None)


def expand_inputs(patterns: Iterable[str | os.PathLike[str]]) -> list[str]:
    """Lists each file that the patterns name once. A missing plain name is kept, so that it fails on its own."""
    names: list[str] = []
    for pattern in patterns:
        path, tree = split_tree(os.fspath(pattern))
        for name in _expand(path):
            note_input(name)
            names.append(name if tree is None else f"{name}:{tree}")
    return list(dict.fromkeys(names))


def _expand(pattern: str) -> list[str]:
    if not is_url(pattern):
        pattern = os.path.expanduser(pattern)  # noqa: PTH111 - Path would respell the name.
    # A web server cannot be listed, and its "?" starts a query.
    if not re.search(r"[*?\[]", pattern) or is_http(pattern) or os.path.lexists(pattern):
        return [pattern]
    if is_url(pattern):
        matches = _expand_remote(pattern)
    else:
        matches = [name for name in glob.glob(pattern, recursive=True) if not Path(name).is_dir()]  # noqa: PTH207
    if not matches:
        raise TrackerError(f"{pattern}: no file matches")
    return sorted(matches)


def _expand_remote(pattern: str) -> list[str]:
    import fsspec

    try:
        system, path = fsspec.core.url_to_fs(pattern)
        return [system.unstrip_protocol(name) for name in system.glob(path)]
    except Exception as error:  # Each protocol has errors of its own.
        raise TrackerError(f"{pattern}: cannot be listed: {cause_of(error)}") from None


def require_file(path: str) -> os.stat_result:
    """Returns the status of a local file, and refuses one that has nothing to read."""
    note_input(path)
    try:
        status = Path(path).stat()
    except FileNotFoundError:
        raise TrackerError(f"{path}: no such file") from None
    except (OSError, ValueError) as error:
        raise TrackerError(f"{path}: cannot be read: {cause_of(error)}") from None
    if Path(path).is_dir():
        raise TrackerError(f"{path}: is a directory; name its files, as in '{Path(path) / '*.root'}'")
    if not Path(path).is_file():
        raise TrackerError(f"{path}: is not a regular file")
    if status.st_size == 0:
        raise TrackerError(f"{path}: the file is empty")
    return status


def cause_of(error: BaseException) -> str:
    """Shortens a library's error to one line."""
    lines = str(getattr(error, "strerror", None) or error).strip().splitlines()
    return lines[0][:200] if lines else type(error).__name__
