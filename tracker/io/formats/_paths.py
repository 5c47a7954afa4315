"""Input names: local paths, globs and URLs."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from tracker.errors import TrackerError
from tracker.inputs import PathName as PathName, note_input
from tracker.io.formats._remote import has_wildcards, list_matches
from tracker.urls import address_of, hide_secrets, is_url as is_url, joined, links_of, split_url_tree

_ARCHIVE = re.compile(r"::(?![\da-f:.]*\]).*")  # As in `zip://a.root::all.zip`, but not in an IPv6 address.


def split_tree(name: str) -> tuple[str, str | None]:
    """Splits `file.root:tree`, which is how uproot spells a tree within a file."""
    if is_url(name):
        address, tree = split_url_tree(address_of(name))
        return hide_secrets(address), tree
    match = re.fullmatch(r"(.+\.root):([^:]+)", name)
    return (match[1], match[2]) if match and not os.path.lexists(name) else (name, None)


def _with_tree(name: str, tree: str | None) -> str:
    if tree is None:
        return name
    *inner, last = links_of(address_of(name))
    if last.place.endswith(".root"):
        return hide_secrets(joined([*inner, last._replace(place=f"{last.place}:{tree}")]))
    return hide_secrets(f"{address_of(name)}:{tree}")


def base_name(path: str) -> str:
    """Returns the name of a file without its folder, or a URL's options. In an archive, it is the member's name."""
    place = next((link.place for link in links_of(path) if link.scheme and link.place), path)
    return _ARCHIVE.sub("", place).rpartition("/")[2] if is_url(path) else Path(path).name


def beside(path: str, name: str) -> str:
    """Names another file in the folder of `path`. On a server it gets the same login and options."""
    if not is_url(path):
        return path.removesuffix(base_name(path)) + name
    links = links_of(address_of(path))
    at, link = next(((at, link) for at, link in enumerate(links) if link.scheme and link.place), (0, links[0]))
    place = _ARCHIVE.sub("", link.place)
    links[at] = link._replace(place=place.removesuffix(base_name(path)) + name + link.place[len(place) :])
    return hide_secrets(joined(links))


def expand_inputs(patterns: Iterable[str | os.PathLike[str]]) -> list[str]:
    """Lists each name that the patterns give once. A missing plain name is kept, so that it fails on its own.

    A URL comes back with its secrets hidden, and can still be opened.
    """
    names: list[str] = []
    for pattern in patterns:
        path, tree = split_tree(hide_secrets(os.fspath(pattern)))
        for name in _expand(path):
            note_input(name)
            names.append(_with_tree(name, tree))
    return list(dict.fromkeys(names))


def _expand(pattern: str) -> list[str]:
    if is_url(pattern):
        if not has_wildcards(pattern):
            return [pattern]
        matches = list_matches(pattern)
    else:
        pattern = os.path.expanduser(pattern)  # noqa: PTH111 - Path would respell the name.
        if not re.search(r"[*?\[]", pattern) or os.path.lexists(pattern):
            return [pattern]
        matches = [name for name in glob.glob(pattern, recursive=True) if not Path(name).is_dir()]  # noqa: PTH207
    if not matches:
        raise TrackerError(f"{pattern}: no file matches")
    return sorted(matches)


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
