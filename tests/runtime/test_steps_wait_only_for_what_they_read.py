"""With one layer's copy held back, all else that can be done is done."""

import re
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from recording_device import Recorder
from runtime_support import case_named, simulated
from stress import Stress

from tracker.algorithm import chain_of
from tracker.algorithm._tables import tables_of
from tracker.runtime._card import QUEUES_VARIABLE
from tracker.runtime._cuda import CudaDevice
from tracker.runtime._device import EventFlags
from tracker.runtime._layouts import dtype_of
from tracker.runtime._schedule import Resources, Run, overlap

DISCS = Path(__file__).parents[2] / "docs" / "examples" / "barrel_and_discs.toml"


@cache
def scene(name):
    if name == "its2":
        return case_named("its2")
    if name == "jumps":  # roads may start on several layers, and no vertex is waited for
        first = {"passes.0.skip": 1, "passes.0.min_hits": 4, "passes.0.start_depth": 0, "passes.0.target": "beam"}
        return simulated("its2", first | {"vertexing.layers": []}, frames=2, multiplicity=20)
    return simulated("generic" if name == "generic" else DISCS, frames=2, multiplicity=30)


def layers_needed(config):
    """For each step of the first pass's tracklets and cells, from the physics alone: a tracklet needs its two layers,
    those of the vertices, and the chains that must arrive; a cell needs all tracklets that it may join."""
    links, needed = tables_of(config).graphs[0].links, {}
    arriving = defaultdict(set)  # the layers behind the chains that arrive at a layer
    chained = defaultdict(set)  # and behind those that end with the links that leave it
    for layer in dict.fromkeys(link.outer for link in links):
        own = [link for link in links if link.outer == layer]
        for link in own:
            layers = {layer, link.inner, *config.vertexing.layers} | (arriving[layer] if link.need > 1 else set())
            needed["tracklets", link.inner, layer] = layers
            arriving[link.inner] |= layers
        onward = set().union(*(needed["tracklets", link.inner, layer] for link in own))
        for before in (link for link in links if link.inner == layer):
            layers = needed["tracklets", layer, before.outer] | chained[before.outer] | onward
            needed["cells", layer, before.outer] = layers
            chained[layer] |= layers
            for link in own:
                arriving[link.inner] |= layers
    return needed


class Holder(Recorder):
    """Holds one layer's copy back, and records an event after each launch."""

    def __init__(self, inner, is_held, hold):
        super().__init__(inner)
        self.ends, self._is_held, self._hold = {}, is_held, hold

    def copy(self, target, source, size, to_host, stream, seconds=0.0):
        if self._is_held(target):
            self._hold(self._inner, stream)
        super().copy(target, source, size, to_host, stream)

    def prepare(self, bundle, stream):
        launch, event = super().prepare(bundle, stream), self._inner.create_event(EventFlags.PLAIN)
        self.ends |= {member.step: event for member in bundle}
        return lambda: (launch(), self._inner.record(event, stream))

    def synchronize(self, event):
        raise Enqueued


class Enqueued(Exception):
    """The whole batch is."""


def enqueue_holding(case, layer, hold, **settings):
    """An engine with one batch under way, and the event at the end of each step that `layers_needed` names."""

    def is_held(memory):
        return next(buffer.name for buffer, own in workspace._memory.items() if own is memory) == f"layer {layer}"

    engine = case.engine(graph=False, stress=Stress(wrap_device=lambda own: Holder(own, is_held, hold)), **settings)
    workspace = engine.dispatcher.workspaces[0]
    with pytest.raises(Enqueued):
        case.through(engine)
    events = {}
    for step in workspace._program.plan.steps:
        if step.stage == "roads":
            break
        if getattr(step, "kernel", "") in ("FindTracklets", "FindCells"):
            # The label of cells names the innermost and the outermost layer; `layers_needed` goes by the outer link.
            first, outer = map(int, re.findall(r"L(\d+)", step.label))
            if step.stage == "cells":
                first = int(np.frombuffer(step.template, dtype_of("FindCells"))["model"]["link"]["inner"][0])
            events[step.stage, first, outer] = engine.device.ends[step]
    return engine, events


def layers_with_hits(case):
    return sorted(set(case.frames.layer.tolist()))


@pytest.mark.parametrize("name", ["its2", "jumps", "discs", "generic"])
@pytest.mark.slow
def test_on_the_cpu(name):
    def hold(device, stream):
        """Behind a copy that takes an hour."""
        bus, memory, over = device.create_bus(), device.allocate(8, True), device.create_event(EventFlags.PLAIN)
        device.copy(memory, device.allocate(8, True), 8, False, bus, 3600.0)
        device.record(over, bus)
        device.wait(over, stream)

    case, finished = scene(name), 0
    needed = layers_needed(case.config)
    for layer in layers_with_hits(case)[:: 4 if name == "generic" else 1]:
        engine, events = enqueue_holding(case, layer, hold)
        with engine:
            assert events.keys() == needed.keys()
            library, executor = engine.host._library, engine.host._executor
            for step in sorted(events, key=lambda step: layer in needed[step]):
                is_free = layer not in needed[step]
                assert library.tracker_synchronize(executor, events[step], 60_000 * is_free) == is_free, (layer, step)
                finished += is_free
    assert finished


@pytest.mark.parametrize(
    ("name", "has_cuda_started"), [("its2", False), ("its2", True), ("jumps", False), ("discs", False)]
)
def test_on_the_emulated_gpu(emulate, driver, monkeypatch, name, has_cuda_started):
    import cupy

    if name != "its2":  # these need more streams than a third of the queues
        monkeypatch.setattr(CudaDevice, "parallel_batches", 1)
    case, finished = scene(name), 0
    needed = layers_needed(case.config)
    for layer in layers_with_hits(case):
        gpu, releases = emulate(seed=layer), []
        if has_cuda_started:
            cupy.cuda.Device(0).use()

        def hold(_, stream, gpu=gpu, releases=releases):
            releases.append(gpu.hold(driver.queue(stream.pointer)))

        engine, events = enqueue_holding(case, layer, hold, backend="cuda")
        gpu.run_all_that_can()
        done = {step for step, event in events.items() if driver.queue(event.pointer).time is not None}
        assert done == {step for step, layers in needed.items() if layer not in layers}, layer
        assert (QUEUES_VARIABLE in gpu.environment) != has_cuda_started
        finished += len(done)
        releases[0]()
        engine.close()
        assert gpu.faults == []
    assert finished


def test_its2_finds_outer_tracklets_and_cells_without_layer_3():
    free = {step for step, layers in layers_needed(scene("its2").config).items() if 3 not in layers}
    assert free == {("tracklets", 5, 6), ("tracklets", 4, 5), ("cells", 5, 6)}


@pytest.mark.parametrize(("name", "most_launches"), [("its2", 245), ("generic", 200)])
def test_a_gpu_runs_links_that_share_no_data_in_one_launch(name, most_launches):
    chain = chain_of(scene(name).config, 1, True)
    runs = [one.steps for one in overlap(chain.plan, Resources(10, True)).operations if isinstance(one, Run)]
    assert sorted(id(step) for steps in runs for step in steps) == sorted(map(id, chain.plan.steps))
    assert max(len(steps) for steps in runs if steps[0].stage == "tracklets") >= 3
    assert sum(steps[0].stage != "copy" for steps in runs) <= most_launches


@pytest.mark.parametrize(
    ("queues", "has_cuda_started", "caveat"), [(None, False, None), (None, True, 8), (2, False, 2), (32, True, None)]
)
def test_each_layer_has_its_stream_and_the_note_says_if_queues_are_short(
    emulate, monkeypatch, queues, has_cuda_started, caveat
):
    import cupy

    gpu = emulate()
    if queues:
        monkeypatch.setenv(QUEUES_VARIABLE, str(queues))
    if has_cuda_started:
        cupy.cuda.Device(0).use()
    engine = case_named("its2").check(backend="cuda", frames_per_batch=1, trace=True)
    assert len(engine.dispatcher.workspaces) == 3
    rows = {span.stream_name for span in engine.dispatcher.tracer.intervals if span.step.label.startswith("copy L")}
    assert rows == {f"stream L{layer}" for layer in range(7)}
    assert gpu.environment.get(QUEUES_VARIABLE, "8") == str(caveat or 32)
    assert re.findall(r"share (\d+) of 32 hardware queues", engine.backend_note) == [str(caveat)] * bool(caveat)


def test_a_large_detector_has_no_more_streams_than_a_card_has_queues(emulate):
    gpu = emulate()
    case_named("generic").check(backend="cuda", frames_per_batch=1)
    assert gpu.calls["cudaStreamCreateWithPriority"] <= 32
