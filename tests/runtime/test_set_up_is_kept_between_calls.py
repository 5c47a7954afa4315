"""A second call finds the module, the streams and the buffers of the first, and what is kept has bounds."""

import gc
import multiprocessing
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from hypothesis import given, settings, strategies as st
from runtime_support import case_named, results_of_stages, stiff

import tracker
from tracker.algorithm import chain_of
from tracker.pipeline import _kept
from tracker.runtime import Buffer, CpuDevice
from tracker.runtime._blocks import Blocks
from tracker.runtime._plan import ALIGNMENT, aligned

SET_UP = ("cudaMalloc", "cudaHostAlloc", "cuModuleLoadData", "cudaStreamCreateWithPriority", "cudaEventCreateWithFlags")


def tracks(name, backend="cpu", config=None, **options):
    case = case_named(name)
    return tracker.reconstruct(case.hits, config or case.config, backend, **options).tracks.to_list()


def kept_bytes():
    return sum(engine.dispatcher.size for engine in _kept._idle)


@pytest.fixture
def made_on_cpu(monkeypatch):
    """Counts what the CPU back end sets up."""
    made = Counter()
    for name in ("__init__", "allocate", "create_stream", "create_event"):
        real = getattr(CpuDevice, name)
        monkeypatch.setattr(CpuDevice, name, lambda *all, name=name, real=real: made.update([name]) or real(*all))
    return made


CALLS = {
    "one batch": lambda backend: tracks("its2", backend),
    "many batches": lambda backend: tracks("steady", backend, frames_per_batch=1),
    "one thread": lambda backend: tracks("steady", backend, threads=1),
    "a cap": lambda backend: tracks("steady", backend, max_memory=3_000_000),
    "slices": lambda backend: tracks("sliced", backend),
    "stages": lambda backend: results_of_stages(case_named("its2"), backend),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_second_call_asks_the_driver_for_nothing(emulate, call):
    gpu = emulate()
    first, before = CALLS[call]("cuda"), gpu.calls.copy()
    assert CALLS[call]("cuda") == first
    assert {name: count for name, count in (gpu.calls - before).items() if name in (*SET_UP, "cudaFreeHost")} == {}
    assert before["cuModuleLoadData"] == 1
    tracker.release_memory()
    assert gpu.finish() == []


@pytest.mark.parametrize("call", CALLS)
def test_nor_does_it_set_up_anything_on_the_cpu(made_on_cpu, call):
    first = CALLS[call]("cpu")
    assert made_on_cpu["allocate"]
    made_on_cpu.clear()
    assert CALLS[call]("cpu") == first
    assert made_on_cpu == {}


def test_a_workspace_is_two_blocks_and_the_module_is_loaded_once(emulate):
    gpu = emulate()
    tracks("its2", "cuda")
    assert (gpu.calls["cudaMalloc"], gpu.calls["cudaHostAlloc"]) == (1, 1)
    tracker.release_memory()
    tracks("steady", "cuda", frames_per_batch=2)
    assert (len(gpu.sizes()), len(gpu.sizes(is_pinned=True)), gpu.calls["cuModuleLoadData"]) == (3, 3, 1)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_call_owes_nothing_to_those_before_it(backend):
    calls = [("its2", None), ("dense", None), ("its2", {"cells": stiff}), ("degenerate", None), ("its2", None)]
    results = [tracks(name, backend, filters=filters) for name, filters in calls]
    assert len(_kept._idle) == 1
    for (name, filters), result in zip(calls, results, strict=True):
        tracker.release_memory()
        assert tracks(name, filters=filters) == result


def test_neither_hits_nor_filters_are_kept():
    class Model:
        def __call__(self, rows):
            return stiff(rows)

    config, model = case_named("its2").config, Model()
    hits = tracker.simulate(config, 2).hits
    references = [weakref.ref(model), weakref.ref(hits.x.layout.content.data)]
    tracker.reconstruct(hits, config, "cpu", filters={"cells": model})
    del model, hits
    gc.collect()
    assert ([reference() for reference in references], len(_kept._idle)) == ([None, None], 1)


def test_only_the_last_few_settings_are_kept():
    for count in range(1, 8):
        tracks("its2", frames_per_batch=count)
    assert [engine.settings.frames_per_batch for engine in _kept._idle] == [4, 5, 6, 7]


def test_at_most_a_quarter_of_the_free_memory_is_kept(emulate):
    gpu = emulate()
    tracks("its2", "cuda")
    one = kept_bytes()
    gpu.memory = 10 * one
    for count in (4, 5, 6):
        tracks("its2", "cuda", frames_per_batch=count)
    assert len(_kept._idle) == 2
    gpu.memory = 3 * one
    tracks("its2", "cuda", frames_per_batch=6)
    assert gpu.used == 0


def test_a_cap_also_bounds_what_earlier_calls_have_left():
    tracks("dense")
    assert kept_bytes() > 3_000_000
    for count in (1, 2):
        tracks("its2", max_memory=3_000_000, frames_per_batch=count)
        assert 0 < kept_bytes() <= 3_000_000


def test_a_kept_engine_sees_that_memory_was_freed_meanwhile(emulate):
    gpu = emulate(memory=20_000_000)
    tracks("degenerate", "cuda")
    (engine,) = _kept._idle
    small, gpu.memory = engine._batch_hits, 2**34
    assert tracks("dense", "cuda") == tracks("dense")
    assert engine in _kept._idle and engine._batch_hits > 100 * small


def test_a_call_on_another_card_gets_another_engine(emulate):
    import cupy

    emulate(number=1)
    with cupy.cuda.Device(1):
        tracks("its2", "cuda")
    with pytest.raises(tracker.TrackerError, match="cudaErrorInvalidResourceHandle"):
        tracks("its2", "cuda")  # the stand-in's other card refuses all work


def test_calls_side_by_side_have_an_engine_each():
    together = Barrier(3, timeout=60)

    def call(_):
        with _kept.kept_engine(case_named("its2").config, backend="cpu") as engine:
            together.wait()
        return engine

    with ThreadPoolExecutor(3) as pool:
        first, second = (set(pool.map(call, range(3))) for _ in range(2))
    assert len(first) == 3
    assert first == second


def test_an_engine_whose_call_failed_is_not_kept():
    with pytest.raises(ZeroDivisionError):
        tracks("its2", filters={"cells": lambda _: 1 / 0})
    assert _kept._idle == []


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_can_reconstruct():
    wanted = tracks("dense", threads=2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(tracks, ["dense"], {"threads": 2}).get(60) == wanted


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_is_told_that_a_pipeline_has_lost_its_threads(monkeypatch):
    monkeypatch.setattr("tracker.runtime._cpu.core_count", lambda: 2)
    case = case_named("its2")

    def child():
        with pytest.raises(tracker.TrackerError, match="do not survive a fork"):
            pipeline.run(case.hits)

    with tracker.Pipeline(case.config, "cpu") as pipeline:
        (process := multiprocessing.get_context("fork").Process(target=child, daemon=True)).start()
        process.join(60)
    assert process.exitcode == 0


def test_plans_are_released_too():
    config = tracker.load_config("its2", {"field.bz": 0.4321})
    tracks("its2", config=config)
    plan = weakref.ref(chain_of(config).plan)
    tracker.release_memory()
    gc.collect()
    assert plan() is None


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(st.tuples(st.lists(st.tuples(st.integers(1, 900), st.booleans())), st.integers(0, 2000)), max_size=6))
def test_buffers_are_aligned_and_apart_within_the_room(arrangements):
    blocks = Blocks(CpuDevice(1))
    for wanted, spare in arrangements:
        sizes = {Buffer("", "u8", "", on_host=on_host): size for size, on_host in wanted}
        room = sum(map(aligned, sizes.values())) + spare
        memories = blocks.cut(sizes, room)
        assert blocks.size <= room
        for number, memory in enumerate(memories.values()):
            memory.owner[:] = number % 256
        for number, (buffer, memory) in enumerate(memories.items()):
            assert (memory.address % ALIGNMENT, memory.owner.ctypes.data) == (0, memory.address)
            assert memory.owner.tolist() == [number % 256] * sizes[buffer]
