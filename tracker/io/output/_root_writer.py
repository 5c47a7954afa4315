"""A ROOT file of flat TTrees, whose baskets any number of threads compress and write at once.

uproot writes one basket after another and holds the GIL for a third of that time, which no GPU could wait for. So the
records are put together here, as ROOT 6 lays them out; uproot gives the descriptions of the classes.
"""

import os
import struct
import threading
import time
import uuid
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import cramjam
import numpy as np
import uproot
import xxhash
from numpy.typing import NDArray

_BEGIN = 100  # of the first record, which is the top directory's
_KEY = struct.Struct(">ihiIhhqq")
_BASKET = struct.Struct(">HiiiiB")
_DIRECTORY = struct.Struct(">hIIiiqqqh16s")
# Only integers are compressed. Most of the bytes are floats, which no codec shrinks by a tenth.
_CODEC = uproot.LZ4(1)
_LARGEST_BLOCK = 2**24 - 1
_COUNTED = 0x40000000  # marks a count of bytes
_NEW_CLASS = b"\xff\xff\xff\xff"
_TOBJECT = struct.pack(">hII", 1, 0, 0x03000000)
_NO_IO_FEATURES = b"@\x00\x00\x07\x00\x00\x1a\xa1/\x10\x00"
# The letter of a type in a branch's title, and the struct code of a leaf's least and largest value.
_LEAVES = {"int32": ("I", "i"), "int64": ("L", "q"), "float32": ("F", "f")}

_Bytes = bytes | memoryview


class Branch(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    counter: str | None = None
    """For a list in each entry: the earlier branch with the lengths."""


class Basket(NamedTuple):
    place: int
    stored_bytes: int
    plain_bytes: int


@dataclass
class Tree:
    name: str
    title: str
    branches: Sequence[Branch]
    edges: list[int] = field(default_factory=lambda: [0])
    """The first entry of each cluster, and the end."""
    clusters: list[list[Basket]] = field(default_factory=list)
    """A basket for each branch."""
    longest: dict[str, int] = field(default_factory=dict)
    """The largest value of each counter, by which ROOT sizes its arrays."""


class RootWriter:
    """The file is valid only after `finish`."""

    def __init__(self, path: Path, trees: Sequence[Tree]) -> None:
        self._trees = trees
        self._threads = threading.local()
        now = time.localtime()
        parts = now.tm_year - 1995, now.tm_mon, now.tm_mday, now.tm_hour, now.tm_min, now.tm_sec
        self._time = sum(part << shift for part, shift in zip(parts, (26, 22, 17, 12, 6, 0), strict=True))
        self._names = _text("tracks.root") + _text("")
        self._lock = threading.Lock()
        self._classes_at = _BEGIN + _KEY.size + len(_text("TFile")) + 2 * len(self._names) + _DIRECTORY.size
        classes, names = (
            _class_descriptions(trees),
            _text("TList") + _text("StreamerInfo") + _text("Doubly linked list"),
        )
        self._classes = self._key(names, len(classes), len(classes), self._classes_at) + classes
        self.size = self._classes_at + len(self._classes)
        self._stream = path.open("w+b", buffering=0)

    def close(self) -> None:
        self._stream.close()

    def sync(self) -> None:
        os.fsync(self._stream.fileno())

    def write_cluster(self, tree: Tree, columns: Mapping[str, Sequence[NDArray[Any]]]) -> list[Basket]:
        """A basket for each branch, from the pieces of its values."""
        sizes = {name: sum(piece.nbytes for piece in pieces) for name, pieces in columns.items()}
        # A thread keeps its memory, since fresh pages cost as much as the compression.
        needed = 2 * sum(sizes.values()) + 4 * sum(sizes[branch.counter] for branch in tree.branches if branch.counter)
        needed += needed // 100 + 1024 * len(sizes)
        if len(getattr(self._threads, "memory", ())) < needed:
            self._threads.memory = np.empty(needed + needed // 4, np.uint8)
        free, records = self._threads.memory, []
        for branch in tree.branches:
            names = _text("TBasket") + _text(branch.name) + _text(tree.name)
            key_bytes, size = _KEY.size + len(names) + _BASKET.size, sizes[branch.name]
            values = free[:size].view(branch.dtype.base.newbyteorder(">")).reshape(-1, *branch.dtype.shape)
            np.concatenate(columns[branch.name], out=values)  # joined and swapped in one copy
            entries, entry_bytes = len(values), branch.dtype.itemsize
            if branch.counter:
                # Then come the number of offsets, where each entry starts, and a zero.
                # A sum that widens its values holds the GIL.
                ends = key_bytes + entry_bytes * np.cumsum(np.concatenate(columns[branch.counter]), dtype=np.int32)
                entries, entry_bytes = len(ends), len(ends) + 2
                offsets = free[size : (size := size + 4 * entry_bytes)].view(">i4")
                offsets[:2], offsets[2:-1], offsets[-1] = (entries + 1, key_bytes), ends[:-1], 0
            names += _BASKET.pack(3, 32000, entry_bytes, entries, key_bytes + values.nbytes, 0)
            plain, free = free[:size].data, free[size:]
            stored, free = ([plain], free) if values.dtype.kind == "f" else _compressed(plain, free)
            records.append((names, stored, size))
        return [basket for basket, _ in self._write_records(records)]

    def finish(self, strings: Mapping[str, str]) -> None:
        """Once all baskets are written."""
        keys = []
        for tree in self._trees:
            names = _text("TTree") + _text(tree.name) + _text(tree.title)
            keys.append(self._write_record(names, _tree_record(tree, _KEY.size + len(names)))[1])
        for name, text in strings.items():
            names = _text("TObjString") + _text(name) + _text("Collectable string class")
            keys.append(self._write_record(names, _versioned(1, _TOBJECT, _text(text)))[1])
        self._write_at(self._classes_at, self._classes)

        own = _text("TFile") + self._names
        keys_at, _ = self._write_record(own, struct.pack(">i", len(keys)) + b"".join(keys))
        # The one free segment starts at the end of its own record.
        segment = struct.Struct(">hqq")
        end = self.size + _KEY.size + len(own) + segment.size
        free_at, _ = self._write_record(own, segment.pack(1001, end, max(2_000_000_000, end + 1_000_000_000)))

        name_bytes, identity = _KEY.size + len(own) + len(self._names), uuid.uuid4().bytes
        top = _DIRECTORY.pack(
            1005, self._time, self._time, free_at - keys_at, name_bytes, _BEGIN, 0, keys_at, 1, identity
        )
        size = len(self._names) + len(top)
        self._write_at(_BEGIN, self._key(own, size, size, _BEGIN, parent=0) + self._names + top)
        header = 1062400, _BEGIN, end, free_at, end - free_at, 1, name_bytes, 8, _CODEC.code
        self._write_at(
            0, struct.pack(">4siiqqiiiBiqih16s", b"root", *header, self._classes_at, len(self._classes), 1, identity)
        )

    def _key(self, names: bytes, stored_bytes: int, plain_bytes: int, place: int, parent: int = _BEGIN) -> bytes:
        size = _KEY.size + len(names)
        return _KEY.pack(size + stored_bytes, 1004, plain_bytes, self._time, size, 1, place, parent) + names

    def _write_record(self, names: bytes, data: bytes) -> tuple[int, bytes]:
        """Returns its place and its key."""
        ((basket, key),) = self._write_records([(names, [data], len(data))])
        return basket.place, key

    def _write_records(self, records: Sequence[tuple[bytes, list[_Bytes], int]]) -> list[tuple[Basket, bytes]]:
        """At the end of the file. Each is the names of its key, its stored parts, and its plain size."""
        stored = [sum(map(len, parts)) for _, parts, _ in records]
        with self._lock:
            start = place = self.size
            self.size += sum(stored) + sum(_KEY.size + len(names) for names, _, _ in records)
        written, data = [], []
        for (names, parts, plain_bytes), size in zip(records, stored, strict=True):
            key = self._key(names, size, plain_bytes, place)
            written.append((Basket(place, len(key) + size, len(key) + plain_bytes), key))
            data += [key, *parts]
            place += len(key) + size
        self._write_at(start, *data)
        return written

    def _write_at(self, place: int, *parts: _Bytes) -> None:
        left = deque(memoryview(part) for part in parts)
        while left:
            place += (count := os.pwritev(self._stream.fileno(), left, place))
            while left and count >= len(left[0]):
                count -= len(left.popleft())
            if count:
                left[0] = left[0][count:]


def _compressed(data: memoryview, free: NDArray[np.uint8]) -> tuple[list[_Bytes], NDArray[np.uint8]]:
    """The parts to store, which are the data themselves if they do not shrink, and the memory that is left."""
    parts: list[_Bytes] = []
    for start in range(0, len(data), _LARGEST_BLOCK):
        block = data[start : start + _LARGEST_BLOCK]
        size = cramjam.lz4.compress_block_into(block, free.data, compression=_CODEC.level, store_size=False)
        if size + 17 >= len(block):
            return [data], free
        packed, free = free[:size].data, free[size:]
        # The codec's name and version, the two sizes, and a checksum, which counts as stored.
        sizes = (size + 8).to_bytes(3, "little") + len(block).to_bytes(3, "little")
        parts += [b"L4\1" + sizes + xxhash.xxh64_digest(packed), packed]
    return parts, free


def _text(text: str) -> bytes:
    data = text.encode()
    return (bytes([len(data)]) if len(data) < 255 else struct.pack(">BI", 255, len(data))) + data


def _counted(*parts: bytes) -> bytes:
    return struct.pack(">I", sum(map(len, parts)) | _COUNTED) + b"".join(parts)


def _versioned(version: int, *parts: bytes) -> bytes:
    return _counted(struct.pack(">h", version), *parts)


def _named(name: str, title: str) -> bytes:
    return _versioned(1, _TOBJECT, _text(name), _text(title))


def _object_array(objects: Sequence[bytes]) -> bytes:
    return _versioned(3, _TOBJECT, _text(""), struct.pack(">ii", len(objects), 0), *objects)


def _tree_record(tree: Tree, key_bytes: int) -> bytes:
    """A TTree of version 20. A leaf is stored in its branch, and referred to by its place in the record."""
    baskets = np.array(tree.clusters, np.int64).reshape(-1, len(tree.branches), 3).transpose(1, 2, 0)
    # Line, fill and marker; entries and bytes; then ROOT's defaults, with no ranges of clusters.
    start = _named(tree.name, tree.title) + _versioned(2, struct.pack(">hhh", 602, 1, 1))
    start += _versioned(2, struct.pack(">hh", 0, 1001)) + _versioned(2, struct.pack(">hhf", 1, 1, 1.0))
    start += struct.pack(">qqqqq", tree.edges[-1], baskets[:, 2].sum(), baskets[:, 1].sum(), 0, 0)
    start += struct.pack(">diiiiIqqqqqq", 1.0, 0, 25, 0, 1000, 0, 10**12, 10**12, 0, -300_000_000, -30_000_000, 10**6)
    start += b"\0\0" + _NO_IO_FEATURES
    place = key_bytes + len(_versioned(20, start, _object_array([])))
    branches, leaves = [], dict[str, bytes]()
    for branch, own in zip(tree.branches, baskets, strict=True):
        leaf = _leaf_record(branch, tree.longest.get(branch.name), leaves.get(branch.counter or "", bytes(4)))
        branches.append(_branch_record(branch, tree.edges, own, leaf))
        leaves[branch.name] = struct.pack(">I", place + branches[-1].index(leaf) + 2)
        place += len(branches[-1])
    # No aliases, index, friends, user's information or table of references.
    return _versioned(20, start, _object_array(branches), _object_array(list(leaves.values())), bytes(28))


def _leaf_title(branch: Branch) -> str:
    lengths = [branch.counter] if branch.counter else branch.dtype.shape
    return branch.name + "".join(f"[{length}]" for length in lengths)


def _leaf_record(branch: Branch, largest: int | None, counter: bytes) -> bytes:
    kind = branch.dtype.base
    letter, code = _LEAVES[kind.name]
    shape = struct.pack(">iii??", branch.dtype.itemsize // kind.itemsize, kind.itemsize, 0, largest is not None, False)
    leaf = _versioned(2, _named(branch.name, _leaf_title(branch)), shape, counter)
    return _counted(
        _NEW_CLASS, f"TLeaf{letter}\0".encode(), _versioned(1, leaf, struct.pack(f">2{code}", 0, largest or 0))
    )


def _branch_record(branch: Branch, edges: Sequence[int], baskets: NDArray[np.int64], leaf: bytes) -> bytes:
    """A TBranch of version 13. Its tables have a row more than it has baskets."""
    places, stored, plain = baskets
    parts = [
        _named(branch.name, f"{_leaf_title(branch)}/{_LEAVES[branch.dtype.base.name][0]}"),
        _versioned(2, struct.pack(">hh", 0, 1001)),
        # With no codec named here, ROOT tells from a basket's sizes whether it is compressed.
        struct.pack(">iiiiq", 0, 32000, 1000 if branch.counter else 0, len(places), edges[-1]),
        _NO_IO_FEATURES,
        struct.pack(">iIiqqqq", 0, len(edges), 0, edges[-1], 0, plain.sum(), stored.sum()),
        *(_object_array(objects) for objects in ([], [leaf], [])),
        *(
            b"\1" + np.array(row, kind).tobytes()
            for row, kind in [([*stored, 0], ">i4"), (edges, ">i8"), ([*places, 0], ">i8")]
        ),
        _text(""),
    ]
    return _counted(_NEW_CLASS, b"TBranch\0", _versioned(13, *parts))


def _class_descriptions(trees: Sequence[Tree]) -> bytes:
    """A TList with uproot's descriptions of the classes in a file of these trees, and of their bases."""
    leaves = sorted({_LEAVES[branch.dtype.base.name][0] for tree in trees for branch in tree.branches})
    classes = [*((f"TLeaf{letter}", 1) for letter in leaves), ("TBranch", 13), ("TTree", 20)]
    models = [*(uproot.class_named(*own) for own in classes), uproot.class_named("TObjString")]
    records = {name: record for model in models for _, record, name, _ in model.class_rawstreamers}
    return _versioned(5, _TOBJECT, _text(""), struct.pack(">i", len(records)), *records.values())
