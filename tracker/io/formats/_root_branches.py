"""Branches that uproot cannot read unaided: packed arrays, baskets without offsets, and unsplit lists of objects."""

import re
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import awkward as ak
import numpy as np
import uproot
from numpy.typing import NDArray
from uproot.interpretation.identify import UnknownInterpretation, _float16_or_double32

from tracker.io.formats._column import offsets_of

_GENERATE_OFFSET_MAP = 1  # This is the bit of ROOT's I/O feature kGenerateOffsetMap.
_MEMBERWISE = 0x40  # This bit of a list's version says that each member is stored for all its objects in turn.


def reading_of(branch: Any) -> Any:
    """Returns uproot's interpretation. In `x[n]/d[-64,64,16]` it would take `[n]` for the range of the packing."""
    reading, leaves = branch.interpretation, branch.member("fLeaves")
    if isinstance(reading, UnknownInterpretation):
        raise NotImplementedError(advice_on(branch))
    if len(leaves) != 1:
        return reading
    kind, title = leaves[0].classname, leaves[0].member("fTitle")
    if kind == "TLeafElement" and isinstance(branch.streamer, uproot.streamers.Model_TStreamerElement):
        kind, title = branch.streamer.member("fTypeName").rstrip("*"), branch.streamer.member("fTitle")
    packing = re.search(r"\].*(\[[^\]]*,[^\]]*\])", title)
    if packing is None or kind not in ("TLeafD32", "TLeafF16", "Double32_t", "Float16_t"):
        return reading
    is_list = isinstance(reading, uproot.AsJagged)
    shape = (reading.content if is_list else reading).to_dtype.shape
    leaf = SimpleNamespace(classname="TLeafD32", member=lambda _: packing[1])
    values = _float16_or_double32(branch, {}, leaf, "16" in kind, shape)
    return uproot.AsJagged(values, reading.header_bytes) if is_list else values


def advice_on(branch: Any) -> str:
    """Names the form of a branch that cannot be read, and the remedy."""
    if branch.classname == "TBranch":
        return f"it is the leaf list {branch.title}. Write each leaf to a branch of its own"
    name = branch.member("fClassName", none_if_missing=True) or "object"
    return f"it holds an unsplit {name}. Write each member to a branch of its own, as split level 99 does"


def lacks_offsets(branch: Any) -> bool:
    """With kGenerateOffsetMap, a basket has the sizes of its entries, or nothing if another branch counts them."""
    features = branch.member("fIOFeatures", none_if_missing=True)
    is_set = features is not None and features.member("fIOBits") & _GENERATE_OFFSET_MAP
    return bool(is_set and branch.member("fEntryOffsetLen"))


def restore_offsets(basket: Any, counts: Callable[[], NDArray[Any]], header_bytes: int) -> None:
    """Gives uproot's basket the offsets of its entries. `counts` returns the number of values in each."""
    if basket.byte_offsets is None:
        own = counts().astype(np.int64)
        value_bytes = (basket.border - header_bytes * len(own)) // max(int(own.sum()), 1)
        offsets = offsets_of(own * value_bytes + header_bytes)
        if offsets[-1] != basket.border:
            raise ValueError("its size does not fit the branch that counts its values")
    elif basket.byte_offsets[0] < 0:  # uproot has taken the sizes for offsets, and subtracted the key's length.
        offsets = np.append(np.cumsum(basket.byte_offsets[:-1] + basket.member("fKeylen")), basket.border)
    else:
        return
    basket._byte_offsets = offsets.astype(np.int32)


def basket_array(basket: Any, branch: Any, reading: Any) -> Any:
    """Returns the entries of a basket as an awkward array."""
    is_list = isinstance(reading, uproot.AsJagged) and isinstance(reading.content, uproot.AsStridedObjects)
    if is_list and "<" in branch.member("fClassName") and len(basket.data) > 4 and basket.data[4] & _MEMBERWISE:
        if (lists := _by_member(basket.data, basket.byte_offsets, reading.content.from_dtype)) is None:
            raise NotImplementedError(advice_on(branch))
        return lists
    # uproot compiles a reader for objects, and keeps it here. Only `TBranch.array` provides the place.
    branch.context.setdefault("forth", threading.local())
    return basket.array(reading)


def _by_member(data: NDArray[np.uint8], offsets: NDArray[np.int32], members: np.dtype[Any]) -> Any:
    """Decodes lists of objects whose members are numbers, and returns None for any others.

    An entry has its size (4 bytes), the list's version (2), the class's version (2) with a checksum (4) if that is 0,
    the number of objects (4), and then the members.
    """

    def numbers(places: NDArray[np.int64], kind: np.dtype[Any]) -> NDArray[Any]:
        stored = data[places[:, None] + np.arange(kind.itemsize)].view(kind.base).reshape(-1, *kind.shape)
        return np.asarray(stored, kind.base.newbyteorder("="))

    starts = offsets[:-1].astype(np.int64)
    starts += np.where(numbers(starts + 6, np.dtype(">i2")) > 0, 12, 16)
    counts = numbers(starts - 4, np.dtype(">i4")).astype(np.int64)
    names = members.names or ()
    if any("/" in name or "@" in name for name in names) or (starts + counts * members.itemsize != offsets[1:]).any():
        return None
    within = np.arange(counts.sum()) - np.repeat(offsets_of(counts)[:-1], counts)
    columns = {}
    for name in names:
        columns[name] = numbers(np.repeat(starts, counts) + within * members[name].itemsize, members[name])
        starts += counts * members[name].itemsize
    return ak.unflatten(ak.Array(columns), counts)
