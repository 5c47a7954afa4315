"""Runs of baskets of plain numbers, decoded with little Python.

uproot spends hundreds of microseconds on a basket while it holds the GIL, so more threads would not read faster.
"""

import struct
from collections.abc import Callable, Sequence
from typing import Any

import deflate
import numpy as np
import uproot
import xxhash
from numpy.typing import NDArray

from tracker.io.formats._column import Column

_KEY_START = struct.Struct(">ihiIh")
_KEY_END = struct.Struct(">iiB")
_BLOCK_HEADER_BYTES = 9


def _from_lz4(block: memoryview, size: int) -> bytes:
    if xxhash.xxh64_digest(block[8:]) != block[:8]:
        raise ValueError("a block fails its checksum")
    return _LZ4(block[8:], size)


_Codec = Callable[[memoryview, int], Any]
_LZ4: Callable[[memoryview, int], bytes] = uproot.LZ4(1).decompress
_CODECS: dict[bytes, _Codec] = {
    b"ZL": lambda block, size: deflate.zlib_decompress(block, size),
    b"L4": _from_lz4,
    b"ZS": uproot.ZSTD(1).decompress,
    b"XZ": uproot.LZMA(1).decompress,
}


class _Basket:
    """A basket is a key, and then the values and the start of each entry, either plain or in compressed blocks."""

    def __init__(self, record: memoryview) -> None:
        stored_bytes, _, self.plain_bytes, _, self.key_bytes = _KEY_START.unpack_from(record)
        self.entries, last, _ = _KEY_END.unpack_from(record, self.key_bytes - _KEY_END.size)
        self.value_bytes = last - self.key_bytes
        self._stored = rest = record[self.key_bytes : stored_bytes]
        self.blocks: list[tuple[_Codec, memoryview, int]] = []
        # A block starts with its codec's name and version, and its stored and plain size in three bytes each.
        while rest and len(self._stored) != self.plain_bytes:
            header = bytes(rest[:_BLOCK_HEADER_BYTES])
            if header[:2] == b"CS":
                raise NotImplementedError("it has the compression of ROOT 3. `hadd -f505 new.root FILE` replaces that")
            if header[:2] not in _CODECS:
                raise ValueError(f"unknown compression {header[:2]!r}")
            end = _BLOCK_HEADER_BYTES + int.from_bytes(header[3:6], "little")
            self.blocks.append(
                (_CODECS[header[:2]], rest[_BLOCK_HEADER_BYTES:end], int.from_bytes(header[6:], "little"))
            )
            rest = rest[end:]

    def joined(self, blocks: Sequence[bytes]) -> bytes | memoryview:
        data = blocks[0] if len(blocks) == 1 else b"".join(blocks) if blocks else self._stored
        if len(data) != self.plain_bytes:
            raise ValueError(f"a basket of {self.plain_bytes} bytes gives {len(data)}")
        return data


def decode_baskets(
    records: Sequence[memoryview], dtype: np.dtype[np.generic], header_bytes: int | None
) -> Column | None:
    """Decodes consecutive baskets. Each entry is a list behind `header_bytes`, or one number if that is None.

    Returns None for lists whose lengths are stored in another branch.
    """
    # Each phase takes all baskets, because Python is several times slower after a codec has emptied the CPU's cache.
    baskets = list(map(_Basket, records))
    decompressed = iter([codec(block, size) for basket in baskets for codec, block, size in basket.blocks])
    unit = np.dtype(np.uint8) if header_bytes else dtype
    contents, starts, shifts, size = [], [], [], 0
    for basket in baskets:
        data = basket.joined([next(decompressed) for _ in basket.blocks])
        contents.append(np.frombuffer(data, unit, basket.value_bytes // unit.itemsize))
        if header_bytes is not None:
            if basket.value_bytes == len(data):
                return None
            starts.append(np.frombuffer(data, ">i4", basket.entries, basket.value_bytes + 4))
            shifts.append(size - basket.key_bytes)
            size += basket.value_bytes
    if header_bytes is None:
        return Column(np.concatenate(contents, dtype=dtype.newbyteorder("=")))
    offsets = np.concatenate([*starts, [size]], dtype=np.int64)
    offsets[:-1] += np.repeat(shifts, [len(own) for own in starts])
    if header_bytes:
        contents = [_without_headers(np.concatenate(contents), offsets[:-1], header_bytes).view(dtype)]
        offsets -= header_bytes * np.arange(len(offsets))
    return Column(np.concatenate(contents, dtype=dtype.newbyteorder("=")), offsets // dtype.itemsize)


def _without_headers(data: NDArray[np.uint8], starts: NDArray[np.int64], header_bytes: int) -> NDArray[np.uint8]:
    is_kept = np.ones(len(data), bool)
    is_kept[starts[:, None] + np.arange(header_bytes)] = False
    return data[is_kept]
