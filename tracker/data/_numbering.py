"""Which frames follow each other in time, as told by their ids."""

from typing import NamedTuple, Self

import numpy as np

from tracker.arrays import Integers, Mask

_ORBIT = 3564  # An orbit of the LHC has so many bunch crossings.
# A stride is a number of bits or of digits, or 0 if the id leaves the orbit out.
_STRIDES = np.array([0, *(2**bits for bits in range(12, 33)), *(10**digits for digits in range(4, 10))])
# This share of the rises in id must be whole steps. The others may be pauses of any length.
_LEAST_SHARE = 2 / 3
_JITTER = 100  # A clock that does not tick in time with the frames may be off by one part in so many of a step.
_TRIED_STEPS = 8  # The step is among so many of the smallest rises.
# One or two small rises are more likely to be missing frames than steps.
_SMALL_STEP, _FEWEST_SMALL_STEPS = 10, 3


class Numbering(NamedTuple):
    """Ids may count frames, or the ticks of a clock, such as bunch crossings.

    This is a property of a whole input. A part of one may show another, and so must be given that of the whole.
    """

    step: int = 1
    """The id rises by so much from a frame to the next."""
    stride: int | None = None
    """If it is set, the ids jump at the end of an orbit, because  id = stride * orbit + bunch crossing."""

    @classmethod
    def of(cls, ids: Integers) -> Self:
        """Take all ids of an input, in order. The step is the smallest rise of which most others are multiples."""
        rises = np.diff(ids)
        rises = rises[rises > 0]
        if not len(rises) or rises.min() == 1:
            return cls()
        for step in np.unique(rises)[:_TRIED_STEPS].tolist():
            if step < _SMALL_STEP and np.count_nonzero(rises == step) < _FEWEST_SMALL_STEPS:
                continue
            jitter, strides = step // _JITTER, _strides(ids[1:], ids[:-1], step)
            strides = strides[strides >= 0]
            whole = np.count_nonzero((rises >= step) & ((rises + jitter) % step <= 2 * jitter))
            if whole + len(strides) >= _LEAST_SHARE * len(rises):
                # A larger stride appears where whole orbits are missing.
                return cls(step, int(strides.min()) if len(strides) else None)
        return cls()

    def follows(self, later: Integers, earlier: Integers) -> Mask:
        """Tell for each pair of ids whether the frame `later` comes after `earlier`, with none missing between."""
        rise = later - earlier
        is_next = (rise > 0) & (rise - self.step <= (self.step - 1) // 2)
        return is_next if self.stride is None else is_next | (_strides(later, earlier, self.step) == self.stride)


def _strides(later: Integers, earlier: Integers, step: int) -> Integers:
    """Return the stride with which one step leads from `earlier` over the end of an orbit to `later`, or else -1."""
    stride = later - earlier - step + _ORBIT
    crossing = np.where(stride > 0, later % np.maximum(stride, 1), later)
    return np.where(np.isin(stride, _STRIDES) & (crossing >= 0) & (crossing < step) & (step < _ORBIT), stride, -1)
