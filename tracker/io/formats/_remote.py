"""Reading and listing files on servers. Only here does a library see the secrets of a URL."""

import fnmatch
import io
import os
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

from tracker.errors import TrackerError, UnreachableError
from tracker.urls import address_of, hide_secrets, is_http, joined, lacks_secrets, links_of, without_secrets

HTTP_TIMEOUT_SECONDS = 30  # A silent server then fails its own input, and does not stall the job.
_HTTP_REQUESTS = 6  # So many are in flight at a time. Browsers keep to this number, so every server copes with it.

_T = TypeVar("_T")


def _ask(url: str, action: str, request: Callable[[], _T]) -> _T:
    """Makes a request. A library's error may quote the URL, so ours is raised outside its handler and has no chain."""
    if lacks_secrets(address_of(url)):
        raise UnreachableError(
            f"{url}: this URL was stored without its password, token and other options. Give it again in full: as "
            "--truth or --hits, as the argument `hits` in Python, or with --set if it is part of the config"
        )
    try:
        return request()
    except Exception as error:  # Each protocol has errors of its own.
        cause = _explained(error, url, action)
    raise UnreachableError(f"{url}: {cause}")


def _explained(error: BaseException, url: str, action: str) -> str:
    # fsspec reports any failed request as a missing file, and keeps the real cause behind it.
    cause = error.__cause__ or error if isinstance(error, FileNotFoundError) else error
    status = getattr(cause, "status", None)
    if isinstance(cause, FileNotFoundError) or status == 404:
        return f"no such file{' (404 Not Found)' if is_http(url) else ''}"
    text = f"the server answers {status} {getattr(cause, 'message', '')}" if status else None
    lines = without_secrets(text or str(getattr(cause, "strerror", None) or cause), url).strip().splitlines()
    return f"cannot be {action}: {lines[0][:200] if lines else type(cause).__name__}"


def _file_system(address: str) -> tuple[Any, str]:
    """Returns fsspec's file system for a URL, and the name that the file has there."""
    import fsspec

    if not is_http(address):
        system, name = fsspec.core.url_to_fs(address)
        return system, name
    from aiohttp import ClientTimeout

    timeout = ClientTimeout(sock_connect=HTTP_TIMEOUT_SECONDS, sock_read=HTTP_TIMEOUT_SECONDS)
    # A signed URL must reach the server as it is spelled.
    is_encoded = address.isascii() and " " not in address
    session = {"timeout": timeout, "trust_env": True}
    return fsspec.filesystem("http", encoded=is_encoded, client_kwargs=session), address


class RemoteFile:
    def __init__(self, url: str) -> None:
        self._url = url
        self._system, self._name = _ask(url, "opened", lambda: _file_system(address_of(url)))

    def open(self, stack: ExitStack) -> "_Stream | None":
        """Returns a stream that is open until `stack` closes, or None if the server sends no parts of a file."""
        file = _ask(self._url, "opened", lambda: self._system.open(self._name, cache_type="none"))
        stream = stack.enter_context(_Stream(self._url, file))
        return stream if _ask(self._url, "opened", lambda: _sends_parts(file)) else None

    def download(self, copy: Path) -> None:
        _ask(self._url, "opened", lambda: self._system.get_file(self._name, str(copy)))

    def read(self, places: Sequence[int], sizes: Sequence[int]) -> list[memoryview]:
        """Asks for all parts at once, which XRootD does in one vector read. Parts that adjoin make one range."""
        starts: list[int] = []
        ends: list[int] = []
        within = []
        for place, size in zip(places, sizes, strict=True):
            if not ends or ends[-1] != place:
                starts.append(place)
                ends.append(place)
            within.append((len(starts) - 1, slice(place - starts[-1], place - starts[-1] + size)))
            ends[-1] += size
        ranges = _ask(self._url, "read", lambda: self._ranges(starts, ends)) if starts else []
        return [memoryview(ranges[number])[part] for number, part in within]

    def _ranges(self, starts: list[int], ends: list[int]) -> list[bytes]:
        limit = {"batch_size": _HTTP_REQUESTS} if is_http(self._url) else {}
        ranges: list[bytes] = self._system.cat_ranges([self._name] * len(starts), starts, ends, **limit)
        for failure in ranges:
            if isinstance(failure, Exception):  # fsspec returns the errors of its requests.
                raise failure
        return ranges


def _sends_parts(file: Any) -> bool:
    try:
        file.seek(1)
        return len(file.read(1)) == 1
    except ValueError:
        return False


class _Stream(io.RawIOBase):
    """This stands between fsspec's file and the library that parses it, which would quote its name and its errors."""

    def __init__(self, url: str, file: Any) -> None:
        self._url, self._file = url, file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return int(_ask(self._url, "read", lambda: self._file.seek(offset, whence)))

    def read(self, size: int = -1) -> bytes:
        return bytes(_ask(self._url, "read", lambda: self._file.read(size)))

    def close(self) -> None:
        with suppress(OSError):  # Nothing was written, so nothing is lost if the server has gone.
            self._file.close()
        super().close()


def has_wildcards(url: str) -> bool:
    """A web server cannot be listed, so its URLs have none."""
    link = next(link for link in links_of(url) if link.scheme)
    path = re.sub(r"^\[[\da-f:.]+\]", "", link.place)  # An IPv6 address is in brackets.
    return not is_http(link.scheme.rpartition("::")[2]) and re.search(r"[*?\[]", path) is not None


def list_matches(pattern: str) -> list[str]:
    """Lists the files that match a URL with wildcards. Each keeps the pattern's login, options and later links."""
    links = links_of(address_of(pattern))
    at, link = next((at, link) for at, link in enumerate(links) if link.scheme)

    def url_of(place: str, options: str = link.options) -> str:
        return joined([*links[:at], link._replace(place=place, options=options), *links[at + 1 :]])

    if link.options and re.search(r"[*?\[]", link.place.partition("/")[2].rpartition("/")[0]):
        raise TrackerError(f"{pattern}: a URL with options may have wildcards only in the name of the file")

    def places() -> list[str]:
        # XRootD's client would drop all from a wildcard "?" on.
        system, path = _file_system(url_of(link.place.replace("?", "%3F"), ""))
        path = path.replace("%3F", "?")
        if link.options:  # The server may want them for a listing too, and `glob` would take them for wildcards.
            folder, _, wanted = link.place.rpartition("/")
            listed = system.ls((path.rpartition("/")[0] or "/") + link.options, detail=False)
            names = fnmatch.filter((name.rpartition("/")[2] for name in listed), wanted)
            return [f"{folder}/{name}" for name in names]
        # Most file systems leave the host out of their paths.
        host = link.place.removesuffix(path) if link.place.endswith(path) else ""
        matches = system.glob(path, detail=True)
        system.dircache.clear()  # fsspec-xrootd would look for a name with options in this listing, and not find it.
        return [host + name for name, found in matches.items() if found["type"] != "directory"]

    return [hide_secrets(url_of(place)) for place in _ask(pattern, "listed", places)]
