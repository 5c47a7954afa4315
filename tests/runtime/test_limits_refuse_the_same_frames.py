"""Whether a frame is past a limit depends on that frame alone."""

from functools import cache

import awkward as ak
import numpy as np
import pytest
from runtime_support import Case, case_named
from stress import Stress

import tracker
from tracker import TrackerError
from tracker.algorithm import chain_of
from tracker.algorithm._index import COMPARISON_LIMIT
from tracker.algorithm._staging import GROWING
from tracker.data._results import Status

WAYS = [
    {},
    {"frames_per_batch": 1},
    {"frames_per_batch": 3, "threads": 3, "stress": Stress(seed=1)},
    {"stress": Stress(table_scale=0.0)},
    {"stress": Stress(table_scale=0.2), "frames_per_batch": 1},
    {"stress": Stress(table_scale=5.0)},
    {"max_memory": 3_000_000},
]


def limited(hits, /, **limits):
    return Case(tracker.load_config("its2", {f"limits.{name}": value for name, value in limits.items()}), hits)


def refused(case):
    return np.flatnonzero(np.frombuffer(case.serial["frames.status"], np.int32) == Status.PAST_LIMIT).tolist()


def least_limit(hits):
    """The lowest limits.candidates that lets one frame pass: the rows of its longest table."""
    case = Case(case_named("its2").config, hits)
    with case.engine() as engine:
        case.through(engine)
        counters = engine.dispatcher.workspaces[0].wait()["wanted"].tolist()
    size_classes = chain_of(case.config, 1).plan.counter_classes
    return max(rows for size_class, rows in zip(size_classes, counters, strict=True) if size_class in GROWING)


@cache
def mixed(limit):
    hits = case_named("its2").hits
    if limit == "hits":
        return limited(hits, hits=int(np.median(ak.num(hits.x))))
    return limited(hits, candidates=sorted(least_limit(hits[n : n + 1]) for n in range(len(hits)))[1])


@pytest.mark.parametrize("limit", ["hits", "candidates"])
def test_every_way_refuses_the_same_frames(limit):
    case = mixed(limit)
    assert len(refused(case)) == 2
    assert all(f"limits.{limit}" in reason for _, reason in case.serial["skipped"])
    for way in WAYS:
        case.check(on_bad_frame="skip", **way)
        with pytest.raises(TrackerError, match=f"frame {refused(case)[0]}: .*limits.{limit}"):
            case.run(**way)


@pytest.mark.gpu
@pytest.mark.parametrize("limit", ["hits", "candidates"])
def test_so_does_the_cuda_back_end(limit):
    for way in WAYS:
        mixed(limit).check(backend="cuda", on_bad_frame="skip", **way)


def test_a_frame_just_at_the_limit_passes_however_its_tables_start():
    """After an overflow the later passes see hits that should have been used, and count too much."""
    hits = case_named("dense").hits[:1]
    least = least_limit(hits)
    assert refused(limited(hits, candidates=least - 1)) == [0]
    case = limited(hits, candidates=least)
    assert refused(case) == []
    for scale in (0.0, 0.05, 0.1, 0.2, 0.4):
        case.check(stress=Stress(table_scale=scale))


def test_after_a_batch_was_halved_for_the_limit_later_ones_start_small():
    hits = case_named("steady").hits
    limit = 2 * max(least_limit(hits[n : n + 1]) for n in range(len(hits)))

    def reruns(copies):
        return limited(ak.concatenate([hits] * copies), candidates=limit).check(frames_per_batch=12).dispatcher.reruns

    assert 0 < reruns(8) == reruns(1)


def test_batches_grow_back_after_one_frame_was_refused():
    busy, quiet = case_named("dense").hits[:1], case_named("steady").hits
    case = limited(ak.concatenate([busy, *[quiet] * 12]), candidates=least_limit(busy) - 1)
    engine = case.check(on_bad_frame="skip", frames_per_batch=12, threads=1, trace=True)
    assert refused(case) == [0]
    assert sum(span.step.label == "copy tracks" for span in engine.dispatcher.tracer.intervals) < 20


def test_a_gpu_stops_counting_a_frame_that_has_exploded(emulate):
    def rows_counted(**settings):
        case = limited(case_named("dense").hits[:1], candidates=1500)
        with case.engine(on_bad_frame="skip", **settings) as engine:
            assert case.differences(case.through(engine)) == []
            counters, plan = engine.dispatcher.workspaces[0].wait()["wanted"], chain_of(case.config, 1, True).plan
            return sum(
                counters[total] for total in {one.total for one in plan.appends if one.size_class == "tracklets"}
            )

    emulate()
    threads = 4 * 32 * 8  # each of which finds out by itself
    assert 1500 < rows_counted(backend="cuda") <= 1500 + threads < least_limit(case_named("dense").hits[:1])


def ring(count, z, spread):
    """A frame with hits on the outermost layer alone."""
    random = np.random.default_rng(0)
    phi = 1.0 + spread * random.uniform(-np.pi, np.pi, count)
    columns = {"x": 39.3 * np.cos(phi), "y": 39.3 * np.sin(phi), "z": z + spread * random.uniform(-70, 70, count)}
    return ak.Array({name: values[None] for name, values in (columns | {"layer": np.full(count, 6)}).items()})


def test_the_limit_on_candidates_is_no_limit_on_hits():
    case = limited(ring(600_000, 0.0, 1.0), candidates=100, unsliced_hits=1_000_000)
    assert refused(case) == []
    case.check(threads=2)


def test_a_crowded_bin_refuses_only_its_frame(monkeypatch, emulate):
    assert COMPARISON_LIMIT > 1200**2
    for module in ("_index", "_staging"):
        monkeypatch.setattr(f"tracker.algorithm.{module}.COMPARISON_LIMIT", 1200**2)
    ordinary = case_named("its2").hits[["x", "y", "z", "layer"]]
    hits = ak.concatenate([ring(1200, 3.0, 1e-5), ordinary[:1], ring(1201, 3.0, 1e-5), ring(1100, 3.0, 1e-5)])
    case = limited(hits, hits=54_321)  # a config of its own, since plans are cached
    assert case.serial["skipped"] == [(2, "it has tens of thousands of hits at nearly one place")]
    for way in WAYS:
        case.check(on_bad_frame="skip", **way)
    emulate()
    case.check(backend="cuda", on_bad_frame="skip")


def test_the_first_bad_frame_is_reported_however_far_the_engine_reads_ahead():
    case = mixed("candidates")

    def chunks():
        yield case.frames
        raise TrackerError("a later file is damaged")

    for way in WAYS[:3]:
        with case.engine(**way) as engine, pytest.raises(TrackerError, match=f"frame {refused(case)[0]}: "):
            list(engine.process(chunks()))
    with case.engine(on_bad_frame="skip") as engine:
        outputs = engine.process(chunks())
        assert case.differences(next(outputs)) == []
        with pytest.raises(TrackerError, match="a later file"):
            next(outputs)
