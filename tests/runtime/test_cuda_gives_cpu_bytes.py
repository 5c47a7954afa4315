"""The CUDA back end, on the real CuPy, against the CPU's bytes."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
from runtime_support import SMALL_CASES, Case, case_named
from stress import Stress

from tracker.runtime import _cuda

SCENES = {
    **{name: (name, {}) for name in SMALL_CASES},
    "serial": ("its2", {"schedule": "serial"}),
    "batches": ("its2", {"frames_per_batch": 1, "stress": Stress(seed=1)}),
    "overflow": ("its2", {"stress": Stress(seed=0, table_scale=0.01)}),
    "ties and empty frames": ("degenerate", {"frames_per_batch": 1}),
    "trace": ("its2", {"trace": True, "frames_per_batch": 2}),
    "slow bus": ("its2", {"copy_rate": 1e9, "frames_per_batch": 2}),
    "step by step": ("steady", {"graph": False, "frames_per_batch": 2}),
    "graph": ("steady", {"graph": True, "frames_per_batch": 2, "stress": Stress(seed=3)}),
    "serial graph": ("steady", {"graph": True, "frames_per_batch": 3, "schedule": "serial"}),
}


@pytest.mark.gpu
@pytest.mark.parametrize("scene", SCENES)
def test_every_scene(scene):
    name, settings = SCENES[scene]
    engine = case_named(name).check(backend="cuda", **settings)
    assert engine.backend == "cuda"
    assert engine.dispatcher.reruns or scene != "overflow"
    steps = [event for event in engine.trace_events() if event["ph"] == "X"]
    assert ("copy L3" in {step["name"] for step in steps}) == (scene == "trace")
    assert all(step["ts"] >= 0 and step["dur"] >= 0 for step in steps)


@pytest.mark.parametrize("graph", [False, True])
def test_a_run_gives_back_all_that_it_took_when_it_is_closed(emulate, graph):
    """Not later, when the collector finds it on some thread amid another run."""
    gpu = emulate()
    gc.disable()
    try:
        engine = case_named("steady").check(backend="cuda", frames_per_batch=2, graph=graph)
        assert gpu.finish() == []
    finally:
        gc.enable()
    assert engine.backend == "cuda"
    assert bool(gpu.calls["cudaGraphLaunch"]) == graph
    assert not gpu.calls["pageable copy"]


@pytest.mark.parametrize(("block", "resident", "multiprocessors"), [(64, 3, 1), (96, 1, 1), (128, 1, 1), (128, 12, 40)])
def test_launches_follow_the_occupancy(emulate, block, resident, multiprocessors):
    gpu = emulate(seed=block, block=block, resident=resident, multiprocessors=multiprocessors)
    case_named("its2").check(backend="cuda")
    grids, blocks = zip(*gpu.shapes, strict=True)
    assert max(grids) == _cuda._WAVES * resident
    assert block in blocks or multiprocessors > 1


@pytest.mark.gpu
@pytest.mark.parametrize(("grid", "block"), [(1, 32), (3, 96), (7, 128), (1000, 64)])
def test_any_grid_and_block(monkeypatch, grid, block):
    monkeypatch.setattr(_cuda, "launch_shape", lambda *_: (grid, block))
    case_named("dense").check(backend="cuda")


@pytest.mark.gpu
@pytest.mark.parametrize("settings", [{"frames_per_batch": 5, "graph": True}, {"max_memory": 60_000_000}])
def test_the_sample(its2, sample_hits, settings):
    Case(its2, sample_hits).check(backend="cuda", **settings)


def check_another_thread():
    case = case_named("its2")
    with case.engine(backend="cuda") as engine, ThreadPoolExecutor(1) as pool:
        assert case.differences(pool.submit(case.through, engine).result()) == []


@pytest.mark.gpu
def test_another_thread_may_run_the_engine():
    check_another_thread()


def test_an_engine_stays_on_the_card_that_was_chosen_for_it(emulate):
    import cupy

    emulate(number=1)
    cupy.cuda.Device(1).use()
    check_another_thread()


@pytest.mark.gpu
def test_threads_may_reconstruct_side_by_side():
    cases = [case_named(name) for name in ("its2", "generic", "its2", "dense")]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda case: case.check(backend="cuda", frames_per_batch=1), cases))
