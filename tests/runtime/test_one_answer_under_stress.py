"""Nothing but the hits and the config decides the bytes. scripts/sanitize.sh runs this file too."""

import itertools
import os
import random

import pytest
from runtime_support import SMALL_CASES, Case, case_named
from stress import Stress

from tracker import TrackerError
from tracker.data import concatenate
from tracker.pipeline import _pieces
from tracker.runtime._cpu import CpuDevice
from tracker.runtime._library import host_library, runnable_builds

RUNS = int(os.environ.get("TRACKER_STRESS_RUNS", 200))


@pytest.mark.parametrize(("name", "share"), [("its2", 0.8), ("degenerate", 0.1), ("generic", 0.06), ("sliced", 0.04)])
def test_seeded_runs_give_the_serial_bytes(name, share):
    """Streams are delayed, items are shuffled and buffers are poisoned."""
    for seed in range(max(1, round(share * RUNS))):
        draw = random.Random(seed).choice
        case_named(name).check(
            threads=draw([1, 2, 3, 5]),
            frames_per_batch=draw([None, None, 1, 2]),
            graph=draw([None, None, False]),
            stress=Stress(seed=seed, table_scale=draw([1.0] * 7 + [0.2])),
        )


def test_the_stress_mode_does_change_the_order():
    def order(seed):
        engine = case_named("its2").check(threads=1, trace=True, stress=Stress(seed=seed))
        return tuple(
            span.step.label for span in sorted(engine.dispatcher.tracer.intervals, key=lambda span: span.start)
        )

    assert len({order(seed) for seed in range(3)}) == 3


@pytest.mark.parametrize("name", ["its2", "generic", "sliced", "dense"])
@pytest.mark.parametrize("seed", [None, 0])
def test_absurdly_small_tables_grow(name, seed):
    assert case_named(name).check(stress=Stress(seed=seed, table_scale=0.0)).dispatcher.reruns >= 3


def in_chunks(engine, frames, edges):
    return concatenate(list(engine.process(frames.part(*ends) for ends in itertools.pairwise(edges))))


@pytest.mark.parametrize("seed", range(12))
def test_convoys_of_several_chunks_give_the_serial_bytes(seed):
    """Tables overflow in the middle of a convoy, while those of later chunks are already on their way."""
    case, draw = case_named("uneven"), random.Random(seed)
    edges = [0, *sorted(draw.sample(range(1, len(case.frames)), 3)), len(case.frames)]
    stress = Stress(seed=seed, table_scale=draw.choice([0.05, 0.3, 1.0]))
    with case.engine(threads=draw.choice([1, 2, 3]), frames_per_batch=1, on_bad_frame="skip", stress=stress) as engine:
        assert case.differences(in_chunks(engine, case.frames, edges)) == []
        with case.engine(graph=False, on_bad_frame="skip") as plain:
            case.through(plain)
        assert engine.pass_counts == plain.pass_counts


@pytest.mark.parametrize("threads", [1, 2])
def test_columns_grow_when_a_convoy_has_filled_them(monkeypatch, threads):
    monkeypatch.setattr(_pieces, "_FEWEST_HITS", {"tracks": 30, "vertices": 10**6})
    case_named("steady").check(threads=threads, frames_per_batch=1)


@pytest.mark.parametrize("threads", [1, 2])
def test_an_engine_goes_on_after_its_convoys_were_abandoned(threads):
    case = case_named("steady")
    with case.engine(threads=threads, frames_per_batch=1) as engine:
        next(engine.process([case.frames] * 5))
        assert case.differences(case.through(engine)) == []
        assert not engine.host.kept_alive


@pytest.mark.parametrize("threads", [1, 2, 3, 16])
@pytest.mark.parametrize("schedule", ["serial", "overlap"])
def test_any_number_of_threads(threads, schedule):
    case_named("dense").check(threads=threads, schedule=schedule)


@pytest.mark.parametrize("frames_per_batch", [1, 2, 5, 1000])
@pytest.mark.parametrize("graph", [False, True])
def test_any_batch_size(frames_per_batch, graph):
    case_named("steady").check(frames_per_batch=frames_per_batch, graph=graph)


class Counting(CpuDevice):
    held = most_held = waits = 0

    def allocate(self, size, on_host):
        self.held += size
        self.most_held = max(self.most_held, self.held)
        return super().allocate(size, on_host)

    def free(self, memory):
        self.held -= memory.size
        super().free(memory)

    def synchronize(self, event):
        self.waits += 1
        super().synchronize(event)


def held_under(case, cap, **settings):
    """The most bytes that a run held, and the number of batches that it enqueued."""
    case.check(max_memory=cap, device=(device := Counting(2)), **settings)
    assert device.held == 0
    assert cap is None or device.most_held <= cap
    return device.most_held, device.waits / 2


def test_a_cap_splits_batches():
    case = case_named("steady")
    free, batches = held_under(case, None, frames_per_batch=12)
    assert batches == 1
    for share in (3, 6):
        assert held_under(case, free // share, frames_per_batch=12)[1] >= 2


def test_a_cap_squeezes_a_single_frame_until_it_is_too_small():
    dense = case_named("dense")
    case = Case(dense.config, dense.hits[:1])
    cap, fitted = held_under(case, None)[0], []
    with pytest.raises(TrackerError, match=r"frame 0: its buffers need at least \d+ MB.*raise --max-memory"):
        while True:
            cap = cap * 4 // 5
            fitted.append(held_under(case, cap)[0] / cap)
    # Squeezed tables take all that the cap allows.
    assert fitted[-1] > 0.999
    with pytest.raises(TrackerError, match="its buffers need at least"):
        case.run(max_memory=1)


@pytest.mark.parametrize("name", [*SMALL_CASES, "dense"])
def test_the_builds_of_every_width_agree(monkeypatch, name):
    if len(runnable_builds()) < 2:
        pytest.skip("needs a CPU with AVX2")
    libraries = set()
    for variant in runnable_builds():
        monkeypatch.setenv("TRACKER_KERNELS", variant)
        libraries.add(host_library())
        case_named(name).check()
    assert len(libraries) == len(runnable_builds())


def test_a_build_that_cannot_run_here_is_refused(monkeypatch):
    monkeypatch.setenv("TRACKER_KERNELS", "avx1024")
    with pytest.raises(TrackerError, match="'avx1024', but this machine can run only portable"):
        host_library()
