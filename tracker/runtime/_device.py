"""What the runtime needs of a back end. Streams and events follow CUDA's rules on both."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any, NamedTuple

from tracker.runtime._plan import Launch

Stream = Any
Event = Any
Action = Callable[[], None]

CLOSED = "the engine has been closed"


class EventFlags(Flag):
    PLAIN = 0
    TIMING = auto()
    BLOCKING = auto()
    """The host sleeps while it waits for the event, where it would otherwise spin."""


@dataclass(frozen=True, eq=False)
class Memory:
    address: int
    size: int
    owner: Any
    """Keeps it allocated. For host memory, an array of its bytes."""


class Packed(NamedTuple):
    step: Launch
    arguments: bytes
    capacity: int
    """It has at most this many items."""


class Device(ABC):
    name: str
    """The back end."""
    description: str
    batch_size: int
    """The size of a batch that keeps it busy, in rows of its feeds."""
    parallel_batches: int
    """Batches that it takes to keep it busy while the host stages one and collects another."""
    replays_by_default: bool
    replays_any_part: bool = False
    """Whether `capture` takes any run of operations. A replay can then leave out the uploads, whose sizes vary."""
    array_module: Any
    """NumPy or CuPy."""
    most_streams: int | None = None
    """For all batches in flight together."""
    scratch_bytes: int = 0
    """What each member of a bundle needs for itself while it runs."""
    caveat: str = ""
    """What keeps it from its full speed."""
    overlaps: bool = True
    """Whether two of its streams can be at work at once."""
    is_gpu: bool = False
    """It takes bundles of launches, and needs stashes."""

    def is_current(self) -> bool:
        """Whether this thread would get the same hardware if it opened the back end now."""
        return True

    def bind_thread(self) -> None:  # noqa: B027 (most devices need nothing)
        """Called before the current thread uses the device."""

    @abstractmethod
    def available_memory(self) -> int: ...

    def pooled_bytes(self) -> int:
        """What it keeps for the arrays of the functions that it calls."""
        return 0

    @abstractmethod
    def allocate(self, size: int, on_host: bool) -> Memory:
        """Host memory is pinned. It starts at a multiple of ALIGNMENT. Raises MemoryError."""

    @abstractmethod
    def free(self, memory: Memory) -> None:
        """No enqueued operation may still use it."""

    @abstractmethod
    def create_stream(self, group: int) -> Stream:
        """The streams of a group work on the same data."""

    def create_bus(self) -> Stream:
        """A stream for slowed copies."""
        return self.create_stream(0)

    @abstractmethod
    def create_event(self, flags: EventFlags) -> Event: ...

    @abstractmethod
    def prepare(self, bundle: Sequence[Packed], stream: Stream) -> Action:
        """Do all that the launches of these steps have in common; the action enqueues one of each. It must be kept
        until they have run."""

    @abstractmethod
    def prepare_call(self, function: Action, stream: Stream) -> Action:
        """The action has the function called in the stream's order, and must be kept until then. The function must
        not raise."""

    @abstractmethod
    def array(self, memory: Memory, dtype: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Any:
        """A view of device memory, for a function that a stream calls."""

    @abstractmethod
    def copy(
        self, target: Memory, source: Memory, size: int, to_host: bool, stream: Stream, seconds: float = 0.0
    ) -> None:
        """It takes at least `seconds`."""

    @abstractmethod
    def record(self, event: Event, stream: Stream) -> None: ...

    @abstractmethod
    def wait(self, event: Event, stream: Stream) -> None: ...

    @abstractmethod
    def synchronize(self, event: Event) -> None:
        """Block the host until the event's last record is done."""

    @abstractmethod
    def seconds_between(self, first: Event, second: Event) -> float: ...

    @abstractmethod
    def capture(self, enqueue: Action, streams: Sequence[Stream]) -> Action:
        """Note what `enqueue` does without running it, and return an action that enqueues it all at once.
        It must end with the first stream waiting for all others that it used."""

    def annotate(self, label: str) -> AbstractContextManager[Any]:
        """Name a range of host time for a profiler."""
        return nullcontext()

    def cancel(self) -> None:  # noqa: B027 (a GPU cannot be interrupted)
        """Drop what is enqueued, if that can be done. Any thread may call it. Only `close` may follow."""

    @abstractmethod
    def close(self) -> None:
        """Stop. When it returns, nothing touches any memory."""
