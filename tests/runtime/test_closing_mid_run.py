"""An engine can be closed, or a run dropped, at any moment. scripts/sanitize.sh runs this file too."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import repeat

import pytest
from happens_before import Checker
from recording_device import Recorder
from runtime_support import case_named
from stress import ChaoticCpu, Stress

from tracker import TrackerError
from tracker.runtime._cpu import CpuDevice
from tracker.runtime._device import EventFlags


def endless_work(device):
    """Returns the event that follows it, and a byte that its last operation would set."""
    stream, done = device.create_stream(0), device.create_event(EventFlags.BLOCKING)
    source, target, last = (device.allocate(size, True) for size in (1 << 24, 1 << 24, 1))
    source.owner[:], last.owner[:] = 1, 0

    def enqueue():
        for _ in range(100_000):  # more than a terabyte
            device.copy(target, source, source.size, True, stream)
        device.copy(last, source, 1, True, stream)
        device.record(done, stream)

    device.capture(enqueue, [stream])()
    return done, last.owner


@pytest.mark.parametrize("threads", [1, 2])
def test_closing_drops_queued_work_instead_of_finishing_it(threads):
    device = ChaoticCpu(threads, seed=1)
    done, last = endless_work(device)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(device.synchronize, done)
        assert not wait([waiting], 0.05).done
        device.close()
        assert "closed" in str(waiting.exception())
    assert last[0] == 0


def test_ctrl_c_reaches_a_caller_that_does_the_work_itself():
    device = CpuDevice(1)
    done, last = endless_work(device)
    # A test run in the background inherits a SIGINT that is ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        device.synchronize(done)
    signal.signal(signal.SIGINT, before)
    device.close()
    assert last[0] == 0


def test_a_run_that_is_resumed_after_closing_raises():
    case = case_named("dense")
    with case.engine() as engine:
        outputs = engine.process(repeat(case.frames))
        assert case.differences(next(outputs)) == []
    engine.close()
    for run in (outputs, engine.process([case.frames])):
        with pytest.raises(TrackerError, match="has been closed"):
            next(run)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("seed", range(6))
def test_another_thread_may_close_a_running_engine(seed, threads):
    case, enough = case_named("its2" if seed % 2 else "dense"), threading.Event()

    def chunks():
        yield from repeat(case.frames, seed)
        enough.set()
        yield from repeat(case.frames)

    def consume():
        for output in engine.process(chunks()):
            assert case.differences(output) == []

    engine = case.engine(threads=threads, stress=Stress(seed=seed))
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(consume)
        enough.wait(60)
        engine.close()
        with pytest.raises(TrackerError, match="has been closed"):
            running.result()


def test_a_second_run_ends_the_first():
    case = case_named("its2")
    with case.engine() as engine:
        first = engine.process(repeat(case.frames))
        next(first)
        assert case.differences(case.through(engine)) == []
        with pytest.raises(TrackerError, match="one input at a time"):
            next(first)


@pytest.mark.parametrize("records", [1, 40, 400])
def test_an_engine_works_on_after_an_interrupt_inside_a_batch(records):
    class Interrupted(Recorder):
        left = records

        def record(self, event, stream):
            self.left -= 1
            if self.left == 0:
                raise KeyboardInterrupt
            super().record(event, stream)

    case = case_named("its2")
    with case.engine(stress=Stress(seed=records, wrap_device=Interrupted)) as engine:
        with pytest.raises(KeyboardInterrupt):
            list(engine.process(repeat(case.frames)))
        assert case.differences(case.through(engine)) == []
    assert Checker(engine.device.log).report() == []


def test_python_may_exit_with_batches_in_flight():
    script = """if True:
        import itertools, tracker
        from tracker.pipeline._engine import Engine
        from tracker.io import frames_from_array
        config = tracker.load_config("its2")
        frames = frames_from_array(tracker.simulate(config, 1, multiplicity=2000).hits, config)
        outputs = Engine(config, backend="cpu", threads=2).process(itertools.repeat(frames))
        next(outputs)
    """
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
