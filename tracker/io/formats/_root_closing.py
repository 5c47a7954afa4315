"""Tells whether the writer of a ROOT file has finished. One that died leaves a file that opens, but lacks entries.

ROOT ends by writing the list of the file's free segments, and a header that points to it. A writer that goes on
puts its next record at the file's recorded end. Other bytes past that end prove nothing, since a file does not shrink
when objects are deleted.
"""

import re
import struct
from typing import Any

from tracker.io.formats._bytes import ReadParts

_KEY = struct.Struct(">ihiIhh")  # Sizes and a date. Two positions follow, and then the name of the record's class.
_LONG_VERSION = 1000  # A record whose version is above this has positions of 8 bytes, not 4.
_KEY_BYTES = 128  # This reaches past the class's name in any key that matters here.
# Closing rewrites these lists, and may leave the earlier ones behind.
_LIST_CLASSES = (b"TFile", b"TDirectory", b"TDirectoryFile", b"TList")


def is_unfinished(file: Any, size: int, read: ReadParts) -> bool:
    """Takes uproot's file, which has `size` bytes."""
    if not file.fSeekFree:
        return True
    if size > file.fEND:
        tail = bytes(read([file.fEND], [_KEY_BYTES])[0])
        if tail.startswith(b"root\0") or _class_at(tail) not in (None, *_LIST_CLASSES):
            return True
    # An AutoSave moves the header's end, and leaves the list as an earlier writer closed it.
    end = _free_end(bytes(read([file.fSeekFree], [file.fNbytesFree])[0]))
    return end is not None and end < file.fEND


def _class_at(data: bytes) -> bytes | None:
    """Returns the class of the record that starts here, or None if none does."""
    if len(data) < _KEY.size:
        return None
    stored_bytes, version, _, _, key_bytes, _ = _KEY.unpack_from(data)
    rest = data[_KEY.size + (16 if version > _LONG_VERSION else 8) :]
    name = rest[1 : 1 + rest[0]] if rest else b""
    is_key = _KEY.size < key_bytes <= stored_bytes and 0 < version % _LONG_VERSION < 10
    return name if is_key and re.fullmatch(rb"[A-Za-z_][ -~]*", name) else None


def _free_end(record: bytes) -> int | None:
    """Returns where the file ended when this list of free segments was written, or None if it is no such list."""
    if _class_at(record) is None:
        return None
    at, starts = _KEY.unpack_from(record)[4], list[int]()
    while True:
        form = struct.Struct(">hqq" if int.from_bytes(record[at : at + 2]) > _LONG_VERSION else ">hii")
        if at + form.size > len(record):
            return max(starts, default=None)
        starts.append(form.unpack_from(record, at)[1])
        at += form.size
