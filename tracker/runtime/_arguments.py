"""The arguments of all launches of a plan, filled in at once for one set of buffers."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from tracker.runtime._layouts import field_of
from tracker.runtime._plan import PADDING, Buffer, Capacity, Launch, Plan, View


class Arguments:
    def __init__(self, plan: Plan) -> None:
        self.spans: dict[Launch, slice] = {}
        """Of each launch, in what `packed` returns."""
        self.scratch_at: dict[Launch, int] = {}
        """Within its own arguments."""
        self._buffers = {buffer: number for number, buffer in enumerate(plan.buffers)}
        self._templates = bytearray()
        self._rows: list[tuple[int, Capacity]] = []
        pointers = []
        for step in plan.steps:
            if isinstance(step, Launch):
                start = len(self._templates)
                self._templates += step.template.ljust(-(-len(step.template) // 8) * 8, b"\0")
                self.spans[step] = slice(start, start + len(step.template))
                for offset, value in step.patches:
                    if isinstance(value, View):
                        pointers += [
                            (start + offset) // 8,
                            self._buffers[value.buffer],
                            value.row,
                            value.slot,
                            field_of(value.buffer.row, value.field)[1],
                        ]
                    elif isinstance(value, Capacity):
                        self._rows.append(((start + offset) // 4, value))
                    else:
                        self.scratch_at[step] = offset
        self._pointers = np.array(pointers, np.int64).reshape(-1, 5).T

    def packed(self, addresses: Mapping[Buffer, int], capacities: Mapping[str, int]) -> bytes:
        packed = np.frombuffer(self._templates, np.int64).copy()
        places, buffers, rows, slots, offsets = self._pointers
        facts = [(addresses.get(one, 0), one.row_bytes, capacities[one.size_class] + PADDING) for one in self._buffers]
        address, row_bytes, slot_rows = np.array(facts, np.int64)[buffers].T
        packed[places] = address + (rows + slots * slot_rows) * row_bytes + offsets
        packed.view(np.int32)[[place for place, _ in self._rows]] = [
            capacities[name] + more for _, (name, more) in self._rows
        ]
        return packed.tobytes()


@lru_cache(128)
def arguments_of(plan: Plan) -> Arguments:
    return Arguments(plan)
