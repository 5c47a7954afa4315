"""Finds the GPU, and loads the kernels onto it once for each process."""

import ctypes
import importlib.util
import os
import sys
import threading
from contextlib import suppress
from typing import Any, NamedTuple

from tracker.errors import TrackerError
from tracker.runtime._handles import give_back
from tracker.runtime._nvrtc import cached_image

MAX_BLOCK = 128  # as in kernels/cuda/warp.h
MOST_QUEUES = 32
"""Of the hardware. Streams beyond the number that the driver was asked for share them."""
QUEUES_VARIABLE = "CUDA_DEVICE_MAX_CONNECTIONS"

_DEFAULT_QUEUES = 8
_DRIVER = "libcuda.so.1"
# The driver and the runtime have the same numbers for these.
_STUB_LIBRARY, _OLD_DRIVER, _NO_DEVICE = 34, 35, 100
_EXTRAS = "the extras cuda12 and cuda13 add it"


class NoGpuError(TrackerError):
    """The message says why CUDA cannot be used."""


class UnusableGpuError(NoGpuError):
    """There is a GPU, or a driver that cannot say."""


class Entry(NamedTuple):
    function: int
    best_block: int
    resident_blocks: int
    """Of that size, on the whole card."""


class Card:
    """It is never unloaded, so any thread and any engine may use it."""

    def __init__(self, cupy: Any, number: int, queues: int) -> None:
        self.cupy, self.number, self.queues = cupy, number, queues
        properties = cupy.cuda.runtime.getDeviceProperties(number)
        self.name: str = properties["name"].decode(errors="replace")
        self.multiprocessors: int = properties["multiProcessorCount"]
        self.capability: int = 10 * properties["major"] + properties["minor"]
        self._module = cupy.cuda.driver.moduleLoadData(cached_image(self.capability))
        self._entries: dict[str, Entry] = {}
        runtime = cupy.cuda.runtime
        self._allocator = cupy.cuda.PythonFunctionAllocator(
            lambda size, _: runtime.malloc(size), lambda pointer, _: give_back(runtime.free, pointer)
        )
        self.pool = cupy.cuda.MemoryPool(self._allocator.malloc)
        """For the arrays of filters, so that they can be freed apart from the user's own. It must outlive any that a
        filter keeps, or CuPy never frees the blocks that it has split."""

    def empty_pool(self) -> None:
        """Of all that no array uses."""
        with suppress(RuntimeError), self.cupy.cuda.Device(self.number):
            self.pool.free_all_blocks()

    def entry(self, kernel: str) -> Entry:
        if kernel not in self._entries:
            driver = self.cupy.cuda.driver
            function = driver.moduleGetFunction(self._module, f"{kernel}_entry")
            resident, block = driver.occupancyMaxPotentialBlockSize(function, 0, MAX_BLOCK)
            self._entries[kernel] = Entry(function, block, resident)
        return self._entries[kernel]


_cards: dict[int, Card] = {}
_lock = threading.Lock()


def current_card() -> Card:
    """The one that CUDA has as this thread's device."""
    cupy = _import_cupy()
    with _lock:
        queues = _ask_for_queues()
        try:
            # First of all calls, since it alone says why there is no device.
            cupy.cuda.runtime.getDeviceCount()
            number = cupy.cuda.runtime.getDevice()
            cupy.cuda.runtime.free(0)  # makes the context, and fails if the card has had a fault
            if number not in _cards:
                _cards[number] = Card(cupy, number, queues)
        except (RuntimeError, OSError, TrackerError) as error:
            status = getattr(error, "status", None)
            if status in (_NO_DEVICE, _STUB_LIBRARY):
                raise NoGpuError(f"there is no GPU ({error})") from None
            advice = "; update the driver, or install the extra cuda12" * (status == _OLD_DRIVER)
            raise UnusableGpuError(f"{error}{advice}") from None
        return _cards[number]


def empty_pools() -> None:
    for card in list(_cards.values()):
        card.empty_pool()


def _import_cupy() -> Any:
    """The import is slow, so the driver is looked for first."""
    try:
        driver = ctypes.CDLL(_DRIVER)
    except OSError:
        raise NoGpuError(f"there is no NVIDIA driver ({_DRIVER} cannot be loaded)") from None
    cause = "CuPy is not installed"
    if "cupy" in sys.modules or importlib.util.find_spec("cupy"):
        try:
            return importlib.import_module("cupy")
        except Exception as error:  # a broken installation raises more than ImportError
            cause = f"CuPy cannot be imported ({' '.join(str(error.__cause__ or error).split())})"
    if driver.cuInit(0) in (_NO_DEVICE, _STUB_LIBRARY):
        raise NoGpuError("there is no GPU")
    raise UnusableGpuError(f"{cause}; {_EXTRAS}")


def _ask_for_queues() -> int:
    """How many hardware queues the driver will have. It reads the variable when it starts."""
    if QUEUES_VARIABLE not in os.environ:
        # Until the driver has started, this call fails with CUDA_ERROR_NOT_INITIALIZED.
        if not ctypes.CDLL(_DRIVER).cuDeviceGetCount(ctypes.byref(ctypes.c_int())):
            return _DEFAULT_QUEUES
        os.environ[QUEUES_VARIABLE] = str(MOST_QUEUES)
    wanted = os.environ[QUEUES_VARIABLE].strip()
    return min(int(wanted), MOST_QUEUES) if wanted.isdecimal() and int(wanted) else _DEFAULT_QUEUES
