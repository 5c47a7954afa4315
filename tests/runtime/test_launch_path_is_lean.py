"""The techniques that keep the host from starving the device, as seen in what a device is asked to do."""

from collections import Counter, defaultdict
from unittest import mock

import awkward as ak
import pytest
from hypothesis import given, settings, strategies as st
from recording_device import IdleDevice, Recorder
from runtime_support import Case, case_named
from stress import Stress

import tracker
from tracker.algorithm import Scope, chain_of, slices_for
from tracker.runtime._cuda import launch_shape
from tracker.runtime._device import EventFlags
from tracker.runtime._events import EventPool
from tracker.runtime._plan import Copy
from tracker.runtime._schedule import Record, Run, feed_of, overlap

ON_STREAMS = {"launch", "copy", "record", "wait", "replay"}
RECORDING = Stress(wrap_device=Recorder)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def backend(request):
    return request.param


def layers_waited_for(config):
    """For the first step with each label, the layers whose copies must be done before it starts."""
    streams, events, waited = defaultdict(frozenset), {}, {}
    for operation in overlap(chain_of(config, 1).plan).operations:
        if isinstance(operation, Run):
            (step,) = operation.steps
            waited.setdefault(step.label, streams[operation.stream])
            if feed := feed_of(step):
                streams[operation.stream] |= {int(feed.removeprefix("L"))}
        elif isinstance(operation, Record):
            events[operation.event] = streams[operation.stream]
        else:
            streams[operation.stream] |= events[operation.event]
    return waited


def test_a_step_waits_only_for_the_layers_that_it_reads(its2):
    waited = layers_waited_for(its2)
    for layer in range(7):
        assert waited[f"copy L{layer}"] == set()
        assert waited[f"index L{layer}"] == {layer}
    # Tracklets read the vertices, and the chains that arrive from the layers outside.
    assert waited["vertices triplets"] == {0, 1, 2}
    assert waited["tracklets L5-L6"] == {0, 1, 2, 5, 6}
    assert waited["tracklets L4-L5"] == waited["cells L4-L6"] == {0, 1, 2, 4, 5, 6}


def test_the_next_layer_is_on_its_way_before_the_tracklets_start(its2):
    labels = [step.label for step in chain_of(its2, 1).plan.steps]
    assert labels.index("copy L4") < labels.index("tracklets L5-L6")
    assert labels.index("copy L3") < labels.index("tracklets L4-L5")


@pytest.mark.parametrize("name", ["its2", "generic", "sliced"])
def test_each_layer_is_copied_once_for_each_batch(name):
    case = case_named(name)
    engine = case.check(frames_per_batch=1, trace=True)
    copies = Counter(span.step.label for span in engine.dispatcher.tracer.intervals)
    batches = len(case.frames) + engine.dispatcher.reruns
    assert copies["copy counters"] >= batches
    assert {copies[f"copy L{layer}"] for layer in range(len(case.config.layers))} == {copies["copy counters"]}


def test_the_host_never_waits_inside_a_batch_and_starts_the_next_before_it_does(backend):
    log = case_named("its2").check(backend=backend, frames_per_batch=2, stress=RECORDING).device.log
    kinds = [entry.kind for entry in log]
    launches = Counter(entry.step for entry in log[: kinds.index("synchronize")] if entry.kind == "launch")
    plan = chain_of(
        case_named("its2").config,
        1,
        backend == "cuda",
        Scope(optional_columns=frozenset(case_named("its2").frames.optional) - {"module"}),
    ).plan
    assert launches == {step: 2 for step in plan.steps if not isinstance(step, Copy)}


@pytest.mark.parametrize("options", [{"graph": False}, {"graph": True}, {"trace": True}])
def test_a_steady_batch_creates_and_packs_nothing(backend, options):
    case = case_named("its2")
    with case.engine(backend=backend, stress=RECORDING, **options) as engine:
        for _ in range(2):
            case.through(engine)
        warm = len(engine.device.log)
        assert case.differences(case.through(engine)) == []
        kinds = set(engine.device.kinds(warm))
    assert kinds <= {*ON_STREAMS, "touch", "synchronize"}
    # The CPU is given a traced batch in one call too.
    assert ("replay" in kinds) == options.get("graph", backend == "cpu")


@pytest.mark.parametrize("threads", [1, 2])
def test_the_host_waits_once_for_all_batches_of_a_convoy(threads):
    case = case_named("steady")
    with case.engine(threads=threads, frames_per_batch=1) as engine:
        with mock.patch.object(engine.device, "synchronize", wraps=engine.device.synchronize) as synchronize:
            assert case.differences(case.through(engine)) == []
        assert synchronize.call_count == 1


def test_frames_of_different_numbers_of_slices_take_turns_without_a_new_start(backend):
    config = tracker.load_config("its2", {"limits.unsliced_hits": 400})
    sizes = [
        tracker.simulate(config, 1, seed=1, multiplicity=tracks, pileup=0, noise=0).hits for tracks in (30, 75, 110)
    ]
    case = Case(config, ak.concatenate([hits[["x", "y", "z", "layer"]] for hits in sizes] * 2))
    assert len({slices_for(config, count) for count in ak.num(case.hits.x).tolist()}) == 3
    with case.engine(backend=backend, schedule="overlap", stress=RECORDING) as engine:
        for _ in range(2):
            case.through(engine)
        warm = len(engine.device.log)
        assert case.differences(case.through(engine)) == []
        assert "prepare" not in engine.device.kinds(warm)


def test_events_outlive_the_buffers_that_grow():
    def created(table_scale):
        engine = case_named("its2").check(stress=Stress(table_scale=table_scale, wrap_device=Recorder))
        return [engine.device.kinds().count(kind) for kind in ("create event", "create stream")]

    assert created(0.0) == created(1.0)


def test_events_are_pooled_by_their_flags():
    pool = EventPool(IdleDevice())
    kinds = [EventFlags.PLAIN, EventFlags.TIMING, EventFlags.BLOCKING, EventFlags.TIMING | EventFlags.BLOCKING]
    events = [pool.take(flags) for flags in kinds]
    assert pool.take(EventFlags.PLAIN) not in events
    for event, flags in zip(events, kinds, strict=True):
        pool.give_back([event], flags)
    assert [pool.take(flags) for flags in kinds] == events


@pytest.mark.parametrize("name", ["its2", "generic"])
def test_each_step_is_launched_before_the_next_is_prepared(name):
    log = case_named(name).check(stress=RECORDING).device.log
    seen = [(entry.kind, entry.step) for entry in log if entry.kind in ("prepare", "launch")]
    steps = [step for kind, step in seen if kind == "prepare"]
    assert len(steps) > 100
    assert seen == [(kind, step) for step in steps for kind in ("prepare", "launch")]


def test_occupancy_is_asked_once_for_each_kernel(emulate):
    gpu = emulate()
    for _ in range(2):
        case_named("its2").check(backend="cuda", frames_per_batch=2)
    assert gpu.calls["cuOccupancyMaxPotentialBlockSize"] == len(gpu.launched) > 30


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.integers(0, 2**31) | st.integers(0, 50_000), st.integers(1, 200), st.integers(1, 8), st.integers(1, 16))
def test_a_small_batch_spreads_over_the_multiprocessors(items, multiprocessors, warps, resident):
    grid, block = launch_shape(items, multiprocessors, 32 * warps, resident * multiprocessors)
    assert block % 32 == 0
    assert 32 <= block <= 32 * warps
    assert 1 <= grid <= 4096
    assert grid >= min(multiprocessors, items / 32)
    assert (grid - 1) * block < max(items, 1)
    assert block == 32 * warps or items < 32 * warps * multiprocessors
