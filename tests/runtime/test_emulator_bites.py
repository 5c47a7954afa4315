"""The emulator is worth something only if wrong code fails on it."""

import ctypes

import numpy as np
import pytest
from emulated_gpu import TO_DEVICE, CudaError, Queue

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


def launch_faulty(gpu, name, rows=32):
    out, stream = gpu.allocate(4 * rows, is_pinned=False), Queue()
    gpu.launch(name, (1, 1), 32, np.uint64(out).tobytes(), stream)
    gpu.synchronize(stream)
    values = np.frombuffer(ctypes.string_at(out, 4 * rows), np.int32)
    gpu.free(out)
    return values


def test_faulty_kernels_show(emulate):
    assert set(launch_faulty(emulate(), "Faulty_racing")) == {0, 1}
    launch_faulty(gpu := emulate(), "Faulty_divergent")
    assert gpu.finish() == ["the threads of Faulty_divergent did not all reach the same barrier"]
    launch_faulty(gpu := emulate(), "Faulty_racing", rows=31)
    assert gpu.finish() == ["a write outside a buffer, or after it was freed"]


def test_copies_need_pinned_memory_and_room(emulate):
    gpu = emulate()
    device, pinned, pageable = gpu.allocate(8, False), gpu.allocate(16, True), np.zeros(8, np.uint8)
    for source, size in [(pageable.ctypes.data, 8), (pinned, 9)]:
        with pytest.raises(AssertionError, match="do not lie in one"):
            gpu.copy(device, source, size, TO_DEVICE, Queue())


def test_capture_has_the_rules_of_cuda(emulate):
    gpu = emulate()
    origin, other, outside, fork = Queue(), Queue(), Queue(), Queue()
    gpu.record(outside, other)
    gpu.begin_capture(origin)
    with pytest.raises(CudaError, match="Isolation"):
        gpu.wait(outside, origin)
    with pytest.raises(CudaError, match="Unsupported"):
        gpu.synchronize(origin)
    gpu.record(fork, origin)
    gpu.wait(fork, other)
    with pytest.raises(CudaError, match="Unjoined"):
        gpu.end_capture(origin)
    with pytest.raises(CudaError, match="CapturedEvent"):
        gpu.wait(fork, other)
