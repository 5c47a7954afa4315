"""The happens-before checker, over the real plans, generated plans and generated detectors."""

import msgspec
import pytest
from happens_before import Checker
from hypothesis import Phase, given, settings, strategies as st
from recording_device import IdleDevice, Recorder
from runtime_support import SMALL_CASES, Case, case_named
from stress import Stress, StressedDispatcher

import tracker
from tracker.runtime._dispatcher import Batch
from tracker.runtime._plan import COUNTERS, Buffer, Launch, Plan, View
from tracker.runtime._schedule import BUS, Resources, overlap
from tracker.runtime._sizing import Demand


def recorded(case, table_scale=1.0, **options):
    engine = case.check(stress=Stress(table_scale=table_scale, wrap_device=Recorder), **options)
    return Checker(engine.device.log)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("its2", {"schedule": "serial", "frames_per_batch": 1}),
        ("its2", {"frames_per_batch": 1, "table_scale": 0.02}),
        ("its2", {"frames_per_batch": 1, "trace": True}),
        ("steady", {"frames_per_batch": 1, "graph": False}),
        ("steady", {"frames_per_batch": 1, "graph": True}),
        ("steady", {"max_memory": 1_000_000}),
        ("generic", {"frames_per_batch": 1}),
        *((name, {}) for name in SMALL_CASES),
        ("steady", {"frames_per_batch": 2, "copy_rate": 1e8}),
    ],
)
def test_real_plans_have_no_race(name, options):
    checker = recorded(case_named(name), **options)
    assert checker.report() == []
    assert list(checker.early_reuses()) == []


@pytest.mark.gpu
def test_the_cuda_back_end_has_no_race():
    assert recorded(case_named("steady"), backend="cuda", frames_per_batch=2, graph=True).report() == []


@pytest.mark.gpu
def test_bundles_and_shared_streams_have_no_race_and_no_needless_wait():
    checker = recorded(case_named("generic"), backend="cuda")
    assert any(len(entry.bundle) > 1 for entry in checker.log if entry.bundle)
    assert checker.report() == checker.needless("wait") == []


@pytest.mark.parametrize("name", ["its2", "generic"])
def test_removing_any_wait_is_caught(name):
    checker = recorded(case_named(name))
    assert sum(entry.kind == "wait" for entry in checker.log) > 50
    assert checker.needless("wait") == []


def test_removing_any_wait_of_the_host_is_caught():
    assert recorded(case_named("steady"), frames_per_batch=2).needless("synchronize") == []


def test_a_wait_before_its_record_and_an_early_reuse_are_caught():
    log = recorded(case_named("its2")).log
    wait = next(entry for entry in log if entry.kind == "wait")
    record = next(entry for entry in log if entry.event == wait.event)
    assert Checker([wait, *(entry for entry in log if entry is not wait)]).report()
    assert list(Checker([*log[: log.index(wait) + 1], record]).early_reuses()) == [record]


def test_a_run_that_was_abandoned_is_waited_for():
    case = case_named("steady")
    with case.engine(frames_per_batch=4, stress=Stress(wrap_device=Recorder)) as engine:
        next(engine.process([case.frames] * 3))
        assert case.differences(case.through(engine)) == []
    assert Checker(engine.device.log).report() == []


BUFFERS = [Buffer(f"buffer {number}", "int", "rows") for number in range(4)]
HOST_BUFFERS = [Buffer(f"host buffer {number}", "int", "rows", on_host=True) for number in range(2)]
FEEDS = st.none() | st.integers(0, 4).map("L{}".format)
PARTS = st.none() | st.lists(st.integers(0, 3), max_size=3, unique=True).map(tuple)
VIEWS = st.tuples(st.sampled_from(BUFFERS), PARTS, st.integers(0, 1)).map(lambda fields: View(*fields))
LAUNCHES = st.tuples(st.none(), *[st.lists(VIEWS, max_size=2)] * 3)
UPLOADS = st.tuples(FEEDS, st.sampled_from(HOST_BUFFERS), st.sampled_from(BUFFERS), st.none())
RESOURCES = st.builds(Resources, st.none() | st.integers(1, 7), st.booleans(), st.booleans())


@st.composite
def programs(draw):
    plan = Plan()
    for feed, reads, writes, merges in draw(st.lists(LAUNCHES | LAUNCHES | UPLOADS, min_size=3, max_size=25)):
        if isinstance(reads, Buffer):
            plan.upload("copy", reads, writes, feed)
            continue
        # As in the real plans, some steps hand on a counter. No step touches nothing.
        writes = [*writes, plan.counter("rows")] if draw(st.booleans()) else writes
        reads = [*reads, COUNTERS.part(99)]
        patches = [(8 * number, view) for number, view in enumerate([*reads, *writes, *merges])]
        template, label = bytearray(8 * len(patches)), f"step {len(plan.steps)}"
        kernel = draw(st.sampled_from(["Clear", "MarkUsed"]))  # only steps of one kernel are bundled
        plan.steps.append(
            Launch(label, "", kernel, "rows", template, patches, reads=reads, writes=writes, merges=merges)
        )
    plan.finish([])
    resources = draw(RESOURCES)
    program = overlap(plan, resources)
    assert program.streams <= (resources.streams or program.streams)
    return program


class EmptyBatch(Batch):
    halves = past_limit = too_large = None

    def __init__(self, program, rows):
        self.program, self.demand = program, Demand({"rows": rows, "counters": 30}, {}, {})

    def stage(self, workspace):
        for buffer in set(HOST_BUFFERS) & set(self.program.plan.buffers):
            workspace.host_address(buffer)

    def collect(self, results, counters):
        return None


@settings(derandomize=True, deadline=None, max_examples=60, phases=[Phase.generate])
@given(
    st.tuples(programs(), programs()),
    st.lists(st.tuples(st.integers(0, 1), st.sampled_from([10, 10, 100])), min_size=1, max_size=5),
    st.integers(1, 3),
    st.booleans(),
)
def test_generated_plans_have_no_race_and_no_needless_wait(plans, batches, depth, replays):
    device = Recorder(IdleDevice())
    # Poison stands for a host that may reuse any buffer once a batch is done.
    pipeline = StressedDispatcher(device, depth, 10**9, replays=replays, trace=False, poison=0, copy_rate=1e9)
    list(pipeline.run(EmptyBatch(plans[choice], rows) for choice, rows in batches))
    pipeline.close()
    checker = Checker(device.log)
    assert checker.report() == []
    # Batches that share the bus order each other's copies, which no plan can count on.
    if depth == 1 or not any(one.stream == BUS for plan in plans for one in plan.operations):
        assert checker.needless("wait") == []
    assert list(checker.early_reuses()) == []


@st.composite
def detectors(draw):
    def increasing(first, count):
        gaps = draw(st.lists(st.floats(1.2, 2.0), min_size=count, max_size=count))
        return [first := first * gap for gap in gaps]

    sensor = {"resolution": [0.001, 0.001], "material": 0.004}
    radii = increasing(2.0, draw(st.integers(4, 7)))
    layers = [{"shape": "cylinder", "r": [r, r + 0.2], "z": [-30.0, 30.0]} | sensor for r in radii]
    for side in (-1, 1):
        places = [side * z for z in increasing(30.0, draw(st.integers(0, 3)))]
        layers += [{"shape": "disc", "r": [2.0, radii[-1]], "z": [z, z + 0.1]} | sensor for z in places]
    order = draw(st.permutations(range(len(layers))))
    passes = [
        {"name": str(number), "pt_min": 0.2, "min_hits": draw(st.integers(3, 4)), "skip": draw(st.integers(0, 2))}
        | {"target": draw(st.sampled_from(["beam", "either"])), "min_score": 5.0}
        for number in range(draw(st.integers(1, 3)))
    ]
    table = {
        "field": {"bz": draw(st.sampled_from([-1.0, 0.5]))},
        "layers": [layers[number] for number in order],
        "passes": passes,
        "vertexing": {"layers": [order.index(number) for number in range(3)] * draw(st.booleans())},
        "limits": {"unsliced_hits": draw(st.sampled_from([60, 100_000]))},
    }
    return msgspec.convert(table, tracker.Config)


@settings(derandomize=True, deadline=None, max_examples=8, phases=[Phase.generate])
@given(detectors(), st.integers(0, 999))
def test_generated_detectors_have_no_race_and_give_the_serial_bytes(config, seed):
    case = Case(config, tracker.simulate(config, 3, seed, multiplicity=15).hits)
    assert case.serial["tracks.hit_index"]
    engine = case.check(frames_per_batch=1, stress=Stress(seed=seed, wrap_device=Recorder))
    assert Checker(engine.device.log).report() == []
