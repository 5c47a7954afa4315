"""Finds accesses that nothing orders, in the log of a Recorder. It shares nothing with the scheduler.

These are all the rules of order. The host does one thing after another. A stream runs its operations in order, each
after the host enqueued it. A wait, or the host's synchronisation, comes after the last record of its event that was
enqueued before it, if there is one. The steps of a bundle have no order, and merges need none.
A set of entries is an integer, with a bit for each.
"""

from collections import defaultdict

_ANY, _WHOLE = "any part", "the generation of a whole buffer"
_READ, _WRITE, _MERGE = range(3)
_CONFLICTS = {_READ: (_WRITE, _MERGE), _WRITE: (_READ, _WRITE, _MERGE), _MERGE: (_READ, _WRITE)}


class Checker:
    def __init__(self, log):
        self.log = [entry for entry in log if entry.accesses or entry.kind in ("record", "wait", "synchronize")]
        self._rivals = list(_rivals(self.log))

    def races(self, without=None):
        """Pairs of entries that touch the same rows in no fixed order, where one writes. `without` drops an entry."""
        host, streams, records, mates = 0, defaultdict(int), defaultdict(int), 0
        for number, (entry, rivals) in enumerate(zip(self.log, self._rivals, strict=True)):
            if number == without:
                continue
            before = host if entry.stream is None else host | streams[entry.stream]
            if entry.kind in ("wait", "synchronize"):
                before |= records[entry.event]
            mates = 1 << number - 1 | mates if entry.bundle and entry.step is not entry.bundle[0].step else 0
            if unordered := rivals & ~(before & ~mates):
                yield self.log[unordered.bit_length() - 1], entry
            before |= 1 << number
            if entry.kind == "record":
                records[entry.event] = before
            if entry.stream is None:
                host = before
            else:
                streams[entry.stream] = before

    def report(self):
        return [f"{first.label} and {second.label}" for first, second in self.races()]

    def needless(self, kind):
        """The entries of a kind whose removal causes no race."""
        numbers = [number for number, entry in enumerate(self.log) if entry.kind == kind]
        return [number for number in numbers if not any(self.races(without=number))]

    def early_reuses(self):
        """Records of an event while the host cannot know that all waits for its last record are over."""
        host, streams, records, waits = 0, defaultdict(int), defaultdict(int), defaultdict(int)
        for number, entry in enumerate(self.log):
            if entry.kind == "synchronize":
                host |= records[entry.event]
            elif entry.kind == "wait":
                waits[entry.event] |= 1 << number
                streams[entry.stream] |= records[entry.event] | 1 << number
            elif entry.kind == "record":
                if waits.pop(entry.event, 0) & ~host:
                    yield entry
                records[entry.event] = streams[entry.stream]


def _rivals(log):
    """For each entry, the earlier ones that must be ordered before it."""
    # By memory, then by how they use it, then by generation, then by part.
    users = defaultdict(lambda: defaultdict(lambda: defaultdict(lambda: defaultdict(int))))
    for number, entry in enumerate(log):
        accesses = [access for access in entry.accesses if access.parts != ()]
        rivals = 0
        for memory, writes, parts, generation, merges in accesses:
            for use in _CONFLICTS[writes + merges]:
                for other_generation, others in users[memory][use].items():
                    for part in parts if parts and other_generation == generation else [_ANY]:
                        rivals |= others[part]
        yield rivals
        for memory, writes, parts, generation, merges in accesses:
            for part in (_ANY, *(parts or ())):
                users[memory][writes + merges][generation if parts else _WHOLE][part] |= 1 << number
