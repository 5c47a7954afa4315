"""The optional columns of hits on the device. Each is copied whole, and kernels find a hit's value by its row."""

from collections.abc import Set

from tracker.data import OPTIONAL_HIT_COLUMNS
from tracker.errors import TrackerError
from tracker.runtime import Buffer, dtype_of, layout_of

COLUMN_BUFFERS = {field.name: Buffer(field.name, field.type, "rows") for field in layout_of("OptionalColumns").fields}

_STRUCT = "OptionalColumns in kernels/model/hit_columns.h"


def column_arguments(present: Set[str]) -> dict[str, Buffer | None]:
    """Return the arguments of a kernel's `OptionalColumns`, for hits that have the columns `present`.

    The declarations in Python and in C++ must agree. Otherwise a column would be read and then silently ignored.
    """
    declared = {column.name: column.dtype for column in OPTIONAL_HIT_COLUMNS}
    for name, dtype in declared.items():
        if name not in COLUMN_BUFFERS or dtype_of(COLUMN_BUFFERS[name].row) != dtype:
            raise TrackerError(f"the hit column {name!r} reaches no kernel: give {_STRUCT} a pointer to {dtype} for it")
    for name in (COLUMN_BUFFERS.keys() | present) - declared.keys():
        raise TrackerError(f"the hit column {name!r} is not declared: add it to OPTIONAL_HIT_COLUMNS in data/_hits.py")
    return {name: buffer if name in present else None for name, buffer in COLUMN_BUFFERS.items()}


def has_errors(present: Set[str]) -> bool:
    """Tell whether hits have errors of their own, as `OptionalColumns::has_errors` does."""
    return not present.isdisjoint({"sigma_u", "sigma_v", "strip_angle", "tilt_u", "tilt_v"})
