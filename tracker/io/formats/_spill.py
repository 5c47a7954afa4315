"""Arrays that are set aside until they are needed, so that memory does not grow with the input."""

import os
import tempfile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.errors import TrackerError
from tracker.io.formats._paths import cause_of

_IN_MEMORY_BYTES = 4 * 2**20  # Beyond this size, the arrays move to a nameless temporary file.


class SpillFile:
    def __init__(self, owner: str) -> None:
        """`owner` is the input that an error names."""
        self._owner = owner
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, prefix="tracker-")  # noqa: SIM115 - See `close`.

    def append(self, values: NDArray[Any]) -> int:
        """Returns the place at which `read` finds the values."""
        try:
            place = self._file.seek(0, os.SEEK_END)
            self._file.write(values.tobytes())
            self._file.flush()
        except OSError as error:
            raise TrackerError(
                f"{self._owner}: reading it needs a temporary file: {cause_of(error)}. Set TMPDIR to a folder with room"
            ) from None
        return place

    def read(self, place: int, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
        self._file.seek(place)
        return np.frombuffer(self._file.read(count * dtype.itemsize), dtype)

    def close(self) -> None:
        self._file.close()
