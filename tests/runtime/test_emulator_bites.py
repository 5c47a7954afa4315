"""The emulator is worth something only if wrong code fails on it."""

import ctypes

import numpy as np
import pytest
from stand_in.gpu import TO_DEVICE, CudaError, Queue

from tracker.runtime._cuda import CudaDevice
from tracker.runtime._device import EventFlags


def round_trip(mistake):
    """Whether a value comes back that goes up on one stream and down on another."""
    device = CudaDevice()
    up, down = device.create_stream(0), device.create_stream(0)
    copied, done = (device.create_event(EventFlags.PLAIN) for _ in range(2))
    source, middle, target = (device.allocate(8, on_host) for on_host in (True, False, True))
    source.owner[:] = 1
    device.copy(middle, source, 8, False, up)
    if mistake == "staging reused":
        source.owner[:] = 2
    if mistake == "wait before record":
        device.wait(copied, down)
    device.record(copied, up)
    if mistake not in ("no wait", "wait before record"):
        device.wait(copied, down)
    device.copy(target, middle, 8, True, down)
    device.record(done, down)
    if mistake != "no synchronisation":
        device.synchronize(done)
    came_back = (target.owner == 1).all()
    device.close()
    return came_back


@pytest.mark.parametrize("mistake", [None, "no wait", "wait before record", "staging reused", "no synchronisation"])
def test_a_fault_of_order_changes_the_result(emulate, mistake):
    results = [(emulate(seed=seed), round_trip(mistake))[1] for seed in range(12)]
    assert all(results) == (mistake is None)


def test_what_is_left_behind_or_overwritten_shows(emulate):
    import cupy

    gpu = emulate()
    stream, memory = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Memory(8)
    assert gpu.finish() == [f"1 of the kind {kind} were not given back" for kind in ("stream", "buffer")]
    ctypes.memset(memory.ptr, 0, 9)
    del stream, memory
    assert gpu.finish() == [gpu.faults.pop()] == ["a write outside a buffer"]


def test_copies_need_room_and_their_direction_and_overlap_only_from_pinned_memory(emulate):
    gpu = emulate()
    device, pinned, pageable = gpu.allocate(8, False), gpu.allocate(16, True), np.zeros(8, np.uint8)
    with pytest.raises(CudaError, match="do not lie in one"):
        gpu.copy(device, pinned, 9, TO_DEVICE, Queue())
    with pytest.raises(CudaError, match="another direction"):
        gpu.copy(pinned, device, 8, TO_DEVICE, Queue())
    gpu.copy(device, pageable.ctypes.data, 8, TO_DEVICE, stream := Queue())
    assert (stream.is_done, gpu.calls["pageable copy"]) == (True, 1)


def test_a_thread_that_has_not_chosen_the_card_is_refused(emulate):
    import cupy

    emulate(number=1)
    with pytest.raises(RuntimeError, match="cudaErrorInvalidResourceHandle"):
        cupy.cuda.Memory(8)


def test_capture_has_the_rules_of_cuda(emulate):
    gpu = emulate()
    origin, other, outside, fork = Queue(), Queue(), Queue(), Queue()
    gpu.record(outside, other)
    gpu.begin_capture(origin)
    with pytest.raises(CudaError, match="ISOLATION"):
        gpu.wait(outside, origin)
    with pytest.raises(CudaError, match="UNSUPPORTED"):
        gpu.synchronize(origin)
    gpu.record(fork, origin)
    gpu.wait(fork, other)
    with pytest.raises(CudaError, match="UNJOINED"):
        gpu.end_capture(origin)
    with pytest.raises(CudaError, match="CAPTURED_EVENT"):
        gpu.wait(fork, other)
