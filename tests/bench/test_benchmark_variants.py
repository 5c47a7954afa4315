"""A benchmark row means something only if both of its sides do the same work, in different ways."""

import _variants as variants
import numpy as np
import pytest
from _builds import usage_of
from _inputs import repeated
from gpu_readiness import Tally, count_work, counting_build
from scaling import overlaid
from speed import resident_seconds
from techniques import seconds_to_first_launch, techniques

import tracker
from tracker.bench._timing import timed_run
from tracker.bench._workload import hit_count
from tracker.io import frames_from_array
from tracker.pipeline._engine import Engine


def sides(backend):
    found = (side for technique in techniques(backend) for side in (technique.used, technique.without))
    return list({(side.variant, str(side.options)): side for side in found}.values())


def digests(config, frames, variant=variants.unchanged, **options):
    with Engine(config, **{"backend": "cpu", "threads": 1, "frames_per_batch": 3} | options) as engine:
        variant(engine)
        return timed_run(engine, [frames, frames]).digests


@pytest.mark.slow
def test_every_variant_gives_the_same_bytes_on_the_cpu(its2, few_frames, cxx):
    # In many small frames, a range of items often spans several.
    small_frames = frames_from_array(tracker.simulate(its2, frames=90, seed=3, multiplicity=8, noise=3).hits, its2)
    for frames, per_batch in ((few_frames, 3), (small_frames, 30)):
        wanted = digests(its2, frames)
        for side in sides("cpu"):
            assert digests(its2, frames, side.variant, frames_per_batch=per_batch, **side.options) == wanted, side


@pytest.mark.gpu
@pytest.mark.slow
def test_every_variant_gives_the_same_bytes_on_cuda(its2, few_frames, monkeypatch):
    # Any grid is as good, and the stand-in takes long over a wide one.
    monkeypatch.setattr("tracker.runtime._cuda._MAX_GRID", 2)
    wanted = digests(its2, few_frames)
    for side in sides("cuda"):
        assert digests(its2, few_frames, side.variant, backend="cuda", **side.options) == wanted, side


@pytest.mark.slow
def test_the_variants_launch_other_kernels_and_shapes_and_leave_the_product_alone(its2, few_frames, emulate):
    gpu = emulate(block=32)

    def launches(variant):
        gpu.launched.clear()
        gpu.shapes.clear()
        digests(its2, few_frames, variant, backend="cuda")
        return {name for name in gpu.launched if "Tracklets" in name}, {block for _, block in gpu.shapes}

    assert launches(variants.direct_tracklets)[0] == {"DirectTracklets_entry"}
    assert launches(variants.compile_time_block) == ({"FindTracklets_entry"}, {variants.FIXED_BLOCK})
    assert launches(variants.unchanged) == ({"FindTracklets_entry"}, {32})


@pytest.mark.parametrize(
    ("variant", "call"), [(variants.packed_at_every_launch, "prepare"), (variants.fresh_events, "create_event")]
)
def test_only_the_variant_repeats_its_work_in_a_steady_batch(its2, few_frames, variant, call):
    def calls(variant):
        with Engine(its2, backend="cpu", graph=False) as engine:
            variant(engine)
            timed_run(engine, [few_frames])
            made, original = [], getattr(engine.device, call)
            setattr(engine.device, call, lambda *arguments: made.append(call) or original(*arguments))
            timed_run(engine, [few_frames])
        return len(made)

    assert calls(variants.unchanged) == 0 < calls(variant)


def test_up_front_preparation_gives_the_same_bytes(its2, few_frames):
    assert digests(its2, few_frames, variants.prepared_up_front) == digests(its2, few_frames)


@pytest.mark.gpu
@pytest.mark.slow
def test_resident_runs_and_first_launches_can_be_timed_on_cuda(its2, few_frames):
    with Engine(its2, backend="cuda") as engine:
        assert len(resident_seconds(engine, few_frames, 1)) == 1  # it raises if the counts change
    assert seconds_to_first_launch(few_frames, its2, "cuda", variants.prepared_up_front) > 0


@pytest.mark.slow
def test_the_compiler_tells_what_the_direct_kernel_uses(nvrtc):
    usage = usage_of("90", variants.DIRECT_SOURCE)
    assert set(usage) == {"DirectTracklets_entry", "Pace_entry"}
    assert usage["Pace_entry"].instructions < 100 < usage["DirectTracklets_entry"].instructions
    assert 16 <= usage["DirectTracklets_entry"].registers <= 255


def test_warp_efficiency_of_known_counts():
    tally = Tally([np.array([8] + [0] * 31 + [2] * 32), np.array([6])])
    assert (tally.total(), tally.warp_total(), tally.serial_path()) == (78, 32 * (8 + 2 + 6), 8 + 6)


@pytest.mark.slow
def test_counted_rows_are_those_of_the_product(its2, few_frames, cxx):
    blocks, rows = count_work(few_frames, its2, counting_build("-O0"))
    with Engine(its2, backend="cpu") as engine:
        timed_run(engine, [few_frames])
    for kernel, name in [("FindTracklets", "tracklets"), ("FindCells", "cells")]:
        assert rows[kernel].total() == sum(counts[name] for counts in engine.pass_counts) > 0
        work, emitted = (np.concatenate(tally[kernel].launches) for tally in (blocks, rows))
        assert work[emitted > 0].min() > work.min() > 0
    assert all(launch.min(initial=0) >= 0 for tally in rows.values() for launch in tally.launches)
    assert rows["StartRoads"].total() + rows["GrowRoads"].total() == sum(own["roads"] for own in engine.pass_counts)


def test_overlaid_frames_keep_radii_and_repeat_no_hit(few_frames):
    one, twice = overlaid(few_frames, 12), repeated(few_frames, 2 * hit_count([few_frames]))
    assert (len(one), len(twice)) == (1, 12)
    np.testing.assert_allclose(np.hypot(one.x, one.y), np.hypot(twice.x, twice.y), rtol=1e-6)
    assert len(np.unique(one.x + 1j * one.y)) == len(one.x)
    assert len(overlaid(few_frames, 2).x) == few_frames.offsets[2]
