"""Plans, schedules, buffers, events and launches, on the CPU and on CUDA. It knows no physics."""

from tracker.runtime._arguments import arguments_of as arguments_of
from tracker.runtime._batch import Batch as Batch
from tracker.runtime._card import (
    NoGpuError as NoGpuError,
    UnusableGpuError as UnusableGpuError,
    empty_pools as empty_pools,
)
from tracker.runtime._convoys import Convoy as Convoy
from tracker.runtime._cpu import (
    CpuDevice as CpuDevice,
    Loop as Loop,
    address_of as address_of,
    core_count as core_count,
    thread_count as thread_count,
)
from tracker.runtime._cuda import CudaDevice as CudaDevice
from tracker.runtime._device import Device as Device
from tracker.runtime._dispatcher import Dispatcher as Dispatcher
from tracker.runtime._layouts import (
    dtype_of as dtype_of,
    layout_of as layout_of,
    packer_of as packer_of,
    record as record,
)
from tracker.runtime._memory import (
    available_memory as available_memory,
    peak_memory as peak_memory,
    resident_memory as resident_memory,
    tune_allocator as tune_allocator,
)
from tracker.runtime._plan import (
    HOST_COUNTERS as HOST_COUNTERS,
    PADDING as PADDING,
    Buffer as Buffer,
    Capacity as Capacity,
    Copy as Copy,
    Items as Items,
    Plan as Plan,
    View as View,
    counters_of as counters_of,
)
from tracker.runtime._schedule import SCHEDULES as SCHEDULES, Program as Program, Resources as Resources
from tracker.runtime._sizing import Demand as Demand
from tracker.runtime._trace import (
    Interval as Interval,
    Span as Span,
    chrome_events as chrome_events,
    span_events as span_events,
)
from tracker.runtime._workspace import OnCall as OnCall, Workspace as Workspace
