"""The schedule is only as right as the steps' declarations, so each step is run and its memory compared."""

import numpy as np
import pytest
from recording_device import Recorder
from runtime_support import SMALL_CASES, case_named
from stress import Stress

from tracker.algorithm._builder import ZERO
from tracker.algorithm._index import ARRIVALS, HIT_COLUMNS
from tracker.runtime._device import EventFlags
from tracker.runtime._layouts import dtype_of, field_of
from tracker.runtime._library import BUILDS
from tracker.runtime._plan import COUNTERS


def spare_rows(step, rows):
    """An expand may store a set of lanes past the end of a table that has its buffer to itself. The audit undoes it."""
    if "out" not in dtype_of(step.kernel).names:
        return None
    patches = dict(step.patches)
    table, base, piece = (patches[field_of(step.kernel, f"out.{name}")[1]] for name in ("rows", "base", "piece"))
    end = rows[COUNTERS].view(dtype_of("Counter"))["at"][piece.row + 1]
    return (table.buffer, slice(end, end + max(BUILDS.values()))) if base == ZERO else None


class Auditor(Recorder):
    """Runs each launch twice from the same memory: as it is, and with the rows of other parts blanked.

    A row belongs to a part that all steps which changed it have declared. It may not lose all such parts.
    """

    overlaps = True  # so that a batch keeps its copies, although there is one thread

    def __init__(self, inner, falsify=lambda step, view: view):
        super().__init__(inner)
        self.untruths = set()
        self.hidden_rows = 0
        self._falsify = falsify
        self._done = inner.create_event(EventFlags.PLAIN)
        self._owners = {}

    def allocate(self, size, on_host):
        memory = super().allocate(size, on_host)
        memory.inner.owner.fill(0xA5)  # so that a write is a change
        return memory

    def copy(self, *arguments):
        super().copy(*arguments)
        if arguments[3]:  # to the host, which ends the batch
            self._owners.clear()

    def prepare(self, bundle, stream):
        ((step, arguments, _),) = bundle
        action = self._inner.prepare(bundle, stream)
        views = [self._falsify(step, view) for view in (*step.reads, *step.writes, *step.merges)]
        uses = list(zip(views, self.accesses_of(step, arguments), strict=True))
        rows = {view.buffer: use.memory.inner.owner.view(f"V{view.buffer.row_bytes}") for view, use in uses}

        def finish():
            self._inner.record(self._done, stream)
            self._inner.synchronize(self._done)
            return {buffer: array.copy() for buffer, array in rows.items()}

        def run(before):
            action()
            if spare := spare_rows(step, finish()):
                buffer, span = spare
                rows[buffer][span] = before[buffer][span]
            return finish()

        def launch():
            before = finish()
            hidden = {buffer: self._others_rows(buffer, views, len(rows[buffer])) for buffer in rows}
            for buffer, array in rows.items():
                array[hidden[buffer]] = bytes(buffer.row_bytes)
                self.hidden_rows += hidden[buffer].sum()
            blind = run(before)
            for buffer, array in rows.items():
                array[:] = before[buffer]
            for buffer, after in run(before).items():
                if ((after != blind[buffer]) & ~hidden[buffer]).any():
                    self.untruths.add(f"{step.kernel} reads a part that it does not declare")
                written = [view for view, use in uses if use.writes and view.buffer is buffer]
                if not self._claim(buffer, written, after != before[buffer]):
                    self.untruths.add(f"{step.kernel} writes rows of {buffer.name} that it does not declare")

        return launch

    def _owners_of(self, buffer, views, size):
        """For each row a number, and for each number the parts to which such rows may belong; 0 is for any."""
        (generation,) = {view.generation for view in views}
        if (buffer, generation) not in self._owners:
            self._owners[buffer, generation] = np.zeros(size, np.int32), [None]
        return *self._owners[buffer, generation], {part for view in views for part in view.parts}

    def _others_rows(self, buffer, views, size):
        views = [view for view in views if view.buffer is buffer]
        if any(view.parts is None for view in views):
            return np.zeros(size, bool)
        numbers, owners, declared = self._owners_of(buffer, views, size)
        return np.array([False, *(parts.isdisjoint(declared) for parts in owners[1:])])[numbers]

    def _claim(self, buffer, views, changed):
        if not views or any(view.parts is None for view in views):
            return bool(views) or not changed.any()
        numbers, owners, declared = self._owners_of(buffer, views, len(changed))
        is_true = True
        for number in np.unique(numbers[changed]):
            parts = owners[number] & declared if number else declared
            owners += [parts] * (parts not in owners)
            numbers[changed & (numbers == number)] = owners.index(parts)
            is_true &= bool(parts)
        return is_true


def audit(name, **options):
    """On one thread, so that both runs of a step do the same."""
    stress = Stress(wrap_device=lambda device: Auditor(device, **options))
    case = case_named(name)
    with case.engine(schedule="serial", threads=1, graph=False, stress=stress) as engine:
        assert case.differences(case.through(engine)) == []
    return engine.device


@pytest.mark.parametrize("name", SMALL_CASES)
def test_steps_touch_only_the_parts_that_they_declare(name):
    auditor = audit(name)
    assert auditor.hidden_rows
    assert auditor.untruths == set()


@pytest.mark.parametrize(
    ("kernel", "buffer", "untruth"),
    [
        ("FindTracklets", HIT_COLUMNS["at"], "FindTracklets reads a part that it does not declare"),
        ("FindCells", ARRIVALS, "FindCells writes rows of arrivals that it does not declare"),
    ],
)
def test_a_false_declaration_is_caught(kernel, buffer, untruth):
    def falsify(step, view):
        is_false = step.kernel == kernel and view.buffer is buffer
        return view._replace(parts=view.parts[1:]) if is_false else view

    assert untruth in audit("its2", falsify=falsify).untruths
