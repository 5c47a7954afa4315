"""The cells of a column as numbers. `cells` is always a pyarrow array of strings."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

_INTEGER = re.compile(r"-?[0-9]+")
_NUMBER = re.compile(r"[-+]?([0-9]*[.,]?[0-9]+\.?(e[-+]?[0-9]+)?|nan|inf)", re.IGNORECASE)
# Spreadsheets and C++ streams shorten a long number to this form. R spells a round one as 1e+05, which is exact.
_SHORTENED = r"^-?[1-9]\.(?P<digits>[0-9]{2,14})[eE]\+?(?P<power>[0-9]{1,3})$"
_PADDING = ' \t"\xa0'
_MINUS = "\N{MINUS SIGN}"  # Some locales and all typesetters write this for a hyphen.
_GAPS = "", "NA", "N/A", "#N/A", "null", "NULL", "None"


def count_numbers(words: Iterable[str]) -> int:
    """Counts the words that a person would take for numbers, so a decimal comma counts too."""
    return sum(_NUMBER.fullmatch(word.replace(_MINUS, "-")) is not None for word in words)


def any_cell_has(cells: Any, characters: str) -> bool:
    """Searches all bytes at once, which is ten times as quick as by cell. A slice counts as its whole array."""
    text = cells.buffers()[2].to_pybytes().decode() if len(cells) else ""
    return any(character in text for character in characters)


def trimmed(cells: Any, may_have_gaps: bool) -> Any:
    """Removes the blanks and quotes around each cell. If the column may have gaps, a missing value becomes NaN."""
    if any_cell_has(cells, _PADDING + _MINUS):
        cells = compute.replace_substring(compute.utf8_trim(cells, _PADDING), _MINUS, "-")
    return compute.if_else(compute.is_in(cells, pa.array(_GAPS)), "nan", cells) if may_have_gaps else cells


def as_floats(cells: Any) -> NDArray[Any] | None:
    """Returns None if any cell is not a number."""
    return _cast(cells, pa.float64())


def as_numbers(cells: Any) -> NDArray[Any] | None:
    """Returns integers if all cells are integers, since a float would round an id above 2^53, and else `as_floats`."""
    # A cast that fails is slow, so the first cells decide whether integers are worth a try.
    if all(_INTEGER.fullmatch(cell) for cell in cells[:8].to_pylist()):
        for kind in (pa.int64(), pa.uint64()):
            if (values := _cast(cells, kind)) is not None:
                return values
    return as_floats(cells)


def as_integer_lists(cells: Any) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """Returns the whole numbers in cells such as "[4,17,23]" or "4 17 23", and how many each has, or else None."""
    words = compute.split_pattern_regex(cells, r'[][(){}\s,;:|"]+')
    flat = compute.list_flatten(words)
    is_word = compute.not_equal(flat, "")
    if (values := _cast(flat.filter(is_word), pa.int64())) is None:
        return None
    return values, np.bincount(compute.list_parent_indices(words).filter(is_word).to_numpy(), minlength=len(cells))


def _cast(cells: Any, kind: Any) -> NDArray[Any] | None:
    try:
        return np.asarray(compute.cast(cells, kind).to_numpy())
    except pa.ArrowInvalid:
        return None


def first_non_number(cells: Any) -> int:
    """Returns the row of the first cell that is not a number, of which there must be one."""
    low, high = 0, len(cells)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if as_floats(cells[low:middle]) is None else (middle, high)
    return low


def shortened_integer(cells: Any, values: NDArray[Any]) -> str | None:
    """In a column of whole numbers, returns the first that has lost its last digits, such as 5.00001e+07."""
    if values.dtype.kind != "f" or not (np.abs(values) >= 1e3).any() or (values != np.floor(values)).any():
        return None
    parts = compute.extract_regex(cells, _SHORTENED)
    digits, power = (compute.struct_field(parts, name) for name in ("digits", "power"))
    found = cells.filter(compute.less(compute.utf8_length(digits), compute.cast(power, pa.int32())))
    return found[0].as_py() if len(found) else None
