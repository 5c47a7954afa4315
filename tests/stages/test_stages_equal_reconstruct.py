from functools import partial

import awkward as ak
import numpy as np
import pytest
from same_results import assert_identical, assert_same_result
from stress import Stress, StressedEngine

import tracker
from tracker import algorithm, stages
from tracker.pipeline import _kept
from tracker.runtime import dtype_of


def chained(hits, config, **options):
    """Return the result, and every array on the way."""
    vertices = stages.vertices(hits, config, **options)
    arrays, found = [stages.index(hits, config, **options), vertices], []
    for settings in config.passes:
        shared = {"vertices": vertices, "used": found, **options}
        arrays.append(stages.tracklets(hits, config, pass_=settings.name, **shared))
        for stage in (stages.cells, stages.roads, stages.select):
            arrays.append(stage(hits, config, arrays[-1], **shared))
        found.append(arrays[-1])
    return stages.fit(hits, config, found, **options), arrays


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_on_the_sample(its2, sample_hits, backend):
    result, _ = chained(sample_hits, its2, backend=backend)
    assert_same_result(result, tracker.reconstruct(sample_hits, its2, backend="cpu"))


@pytest.mark.parametrize(
    ("preset", "changes", "slices"),
    [
        ("generic", {"field.bz": -2.0}, 1),
        ("its2", {"beam.x": 0.1, "beam.y": -0.05, "limits.unsliced_hits": 1000}, 3),
    ],
)
def test_with_discs_beam_offset_and_slices(preset, changes, slices):
    config = tracker.load_config(preset, changes)
    hits = tracker.simulate(config, 5, 1, multiplicity=80, pileup=1, noise=10).hits
    result, arrays = chained(hits, config)
    assert len(result.tracks) > 100 and ak.max(arrays[2].slice) + 1 >= slices
    assert_same_result(result, tracker.reconstruct(hits, config))


def test_each_stage_computes_what_it_lacks(its2, sample_hits):
    hits = sample_hits[:4]
    result, (_, _, tracklets, cells, roads, tracks, *_) = chained(hits, its2)
    for stage, array in [(stages.tracklets, tracklets), (stages.cells, cells), (stages.roads, roads)]:
        assert_identical(stage(hits, its2), array)
    assert_identical(stages.select(hits, its2), tracks)
    assert_same_result(stages.fit(hits, its2), result)


@pytest.mark.parametrize("options", [{"frames_per_batch": 1, "threads": 3}, {"max_memory": 3_000_000}])
def test_no_array_depends_on_the_batches(sample_hits, options, monkeypatch):
    """The second run also has poisoned buffers, shuffled items and tables that overflow."""
    config = tracker.load_config("its2", {"passes": [{"name": "only", "pt_min": 0.1, "min_hits": 5}]})
    result, arrays = chained(sample_hits[:8], config)
    monkeypatch.setattr(_kept, "Engine", partial(StressedEngine, stress=Stress(seed=len(options), table_scale=0.05)))
    other, others = chained(sample_hits[:8], config, **options)
    for array, same in zip(arrays, others, strict=True):
        assert len(array)
        assert_identical(array, same)
    assert_same_result(result, other)


def test_arrays_use_the_frame_ids_and_hit_indices_of_the_file(its2, sample_hits):
    plain = sample_hits[:3]
    index = ak.unflatten(2**33 - 3 * np.arange(ak.count(plain.x)), ak.num(plain.x))
    hits = ak.with_field(ak.with_field(plain, index, "hit_index"), [70, -5, 2**40], "frame")
    result, (listed, vertices, *arrays) = chained(hits, its2)
    assert_same_result(result, tracker.reconstruct(hits, its2))
    assert set(vertices.frame.tolist()) == {70, -5, 2**40}
    layers, frames = (ak.flatten(column) for column in ak.broadcast_arrays(hits.layer, hits.frame))
    for array in (listed, *arrays[:2]):
        rows = (2**33 - ak.flatten(array.hit_index, axis=None)) // 3
        assert layers[rows].tolist() == ak.flatten(array.layer, axis=None).tolist()
        assert frames[rows][:: len(rows) // len(array)].tolist() == array.frame.tolist()


@pytest.mark.parametrize("table", [algorithm.TRACKLET_TABLE, algorithm.CELL_TABLE, algorithm.road_table(7)])
def test_no_index_passes_from_a_user_to_a_kernel_unchecked(table):
    """A new integer field of a kernel's struct must be derived, or be named here as one that indexes nothing."""
    records, fields = np.empty(0, dtype_of(table.buffer.row)), {**table.columns, **table.internal}
    integers = {name for name, path in fields.items() if algorithm.field_in(records, path).dtype.kind != "f"}
    assert integers <= {"regions"}
