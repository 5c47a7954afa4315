"""The CUDA back end, unchanged, against the CPU's bytes: on the emulator, and on a card where there is one."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from emulated_cupy import real_cuda, tried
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
    "graph": ("steady", {"graph": True, "frames_per_batch": 2, "stress": Stress(seed=3)}),
    "serial graph": ("steady", {"graph": True, "frames_per_batch": 3, "schedule": "serial"}),
}


def check_scene(scene):
    name, settings = SCENES[scene]
    engine = case_named(name).check(backend="cuda", **settings)
    assert engine.backend == "cuda"
    assert engine.dispatcher.reruns or scene != "overflow"
    steps = [event for event in engine.trace_events() if event["ph"] == "X"]
    assert ("copy L3" in {step["name"] for step in steps}) == (scene == "trace")
    assert all(step["ts"] >= 0 and step["dur"] >= 0 for step in steps)


@pytest.mark.parametrize("scene", SCENES)
def test_emulated(emulate, scene):
    gpu = emulate(seed=list(SCENES).index(scene))
    check_scene(scene)
    assert bool(gpu.graph_launches) == ("graph" in scene)
    assert ("copy L3" in gpu.cupy.ranges) == (scene == "trace")
    assert gpu.finish() == []


@pytest.mark.parametrize(("block", "resident", "multiprocessors"), [(64, 3, 1), (96, 1, 1), (256, 1, 1), (256, 12, 40)])
def test_emulated_with_any_grid_and_block(emulate, block, resident, multiprocessors):
    gpu = emulate(seed=block, block=block, resident=resident, multiprocessors=multiprocessors)
    case_named("its2").check(backend="cuda")
    grids, blocks = zip(*gpu.shapes, strict=True)
    assert max(grids) == 4 * resident
    assert block in blocks or multiprocessors > 1
    assert gpu.finish() == []


def test_emulated_on_a_dense_frame(emulate):
    gpu = emulate(block=64, resident=2)
    case_named("dense").check(backend="cuda")
    assert gpu.finish() == []


def test_another_thread_may_run_the_engine(emulate):
    emulate()
    case = case_named("its2")
    with case.engine(backend="cuda") as engine, ThreadPoolExecutor(1) as pool:
        assert case.differences(pool.submit(case.through, engine).result()) == []


def test_the_real_cupy_accepts_the_arguments_of_every_call(emulate):
    if not real_cuda():
        pytest.skip("needs CuPy, and no device")
    gpu = emulate()
    for scene in ["trace", "graph"]:
        check_scene(scene)
    calls = {name for name, *_ in tried}
    assert calls >= {f"runtime.{name}" for name, member in vars(gpu.cupy.cuda.runtime).items() if callable(member)}
    assert calls >= {"Function", "Graph.launch", "Module.load", "Stream", "Event", "Memory", "nvtx.RangePush"}


@pytest.mark.gpu
@pytest.mark.parametrize("scene", SCENES)
def test_on_a_card(scene):
    check_scene(scene)


@pytest.mark.gpu
@pytest.mark.parametrize(("grid", "block"), [(1, 32), (3, 96), (7, 256), (4096, 64)])
def test_on_a_card_with_any_grid_and_block(monkeypatch, grid, block):
    monkeypatch.setattr(_cuda, "launch_shape", lambda *_: (grid, block))
    case_named("dense").check(backend="cuda")


@pytest.mark.gpu
@pytest.mark.parametrize("settings", [{}, {"frames_per_batch": 5, "graph": True}, {"max_memory": 60_000_000}])
def test_on_a_card_with_the_sample(its2, sample_hits, settings):
    Case(its2, sample_hits).check(backend="cuda", **settings)


@pytest.mark.gpu
def test_on_a_card_from_another_thread():
    case = case_named("its2")
    with case.engine(backend="cuda") as engine, ThreadPoolExecutor(1) as pool:
        assert case.differences(pool.submit(case.through, engine).result()) == []
