"""Calls of the stage functions share an engine, its hits and their arguments. Nothing that they share goes stale."""

import gc
import pickle
import weakref

import awkward as ak
import numpy as np
import pytest
from same_results import assert_identical, assert_same_result
from test_stages_equal_reconstruct import chained

import tracker
from tracker import TrackerError, stages
from tracker.pipeline import Engine, _kept
from tracker.runtime import CpuDevice
from tracker.stages import _last_hits


@pytest.fixture
def hits(sample_hits):
    """A copy, which a test may change."""
    return ak.copy(ak.to_packed(sample_hits[:3]))


def test_the_whole_chain_and_reconstruct_make_one_engine(its2, hits, monkeypatch):
    made = []
    monkeypatch.setattr(_kept, "Engine", lambda *own, **options: made.append(Engine(*own, **options)) or made[-1])
    result, arrays = chained(hits, its2, backend="cpu")
    stages.follow(hits, its2, backend="cpu")
    assert_same_result(result, tracker.reconstruct(hits, its2, backend="cpu"))
    assert (len(arrays), len(made)) == (2 + 4 * len(its2.passes), 1)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_steady_chain_prepares_no_launch(its2, sample_hits, hits, threads, monkeypatch):
    """The larger input in between makes the workspace free the memory that its first launches pointed to."""
    options = {"backend": "cpu", "threads": threads}
    wanted, arrays = chained(hits, its2, **options)
    stages.cells(sample_hits[-1:], its2, **options)
    for _ in range(2):
        assert_same_result(chained(hits, its2, **options)[0], wanted)
    monkeypatch.setattr(CpuDevice, "prepare", lambda *_: pytest.fail("a launch was prepared again"))
    result, others = chained(hits, its2, **options)
    assert_same_result(result, wanted)
    for array, same in zip(arrays, others, strict=True):
        assert_identical(array, same)


def test_the_hits_are_converted_once(its2, hits, monkeypatch):
    calls, convert = [], _last_hits.frames_from_array
    monkeypatch.setattr(_last_hits, "frames_from_array", lambda *own: calls.append(1) or convert(*own))
    chained(hits[1:], its2)
    assert len(calls) == 1


FORMS = {
    "as read": lambda hits: hits,
    "a slice": lambda hits: hits[1:],
    "chosen frames": lambda hits: hits[[2, 1]],
    "lists of records": lambda hits: ak.zip({name: hits[name] for name in hits.fields}),
    "float64": lambda hits: ak.with_field(hits, ak.values_astype(hits.y, np.float64), "y"),
    "strided": lambda hits: ak.with_field(
        hits, ak.unflatten(np.repeat(ak.flatten(hits.y).to_numpy(), 2)[::2], ak.num(hits.y)), "y"
    ),
}


def memory_of(array):
    layout = array.layout
    while not layout.is_numpy:
        layout = layout.content
    return layout.data


@pytest.mark.parametrize("form", FORMS)
def test_hits_that_were_changed_in_place_are_read_again(its2, hits, form):
    hits = FORMS[form](hits)
    count = len(stages.index(hits, its2))
    memory_of(hits.layer)[-1] = -1
    assert len(stages.index(hits, its2)) == count - 1
    memory_of(hits.y)[-2] = 1000
    assert len(stages.index(hits, its2)) == count - 2
    memory_of(hits.z)[-3] = np.nan
    with pytest.raises(TrackerError, match=r"'z' of hit \d+ is nan"):
        stages.index(hits, its2)


def test_frames_and_fields_that_were_changed_in_place_are_read_again(its2, hits):
    hits["frame"] = np.array([5, 6, 7])
    counts = np.bincount(stages.index(hits, its2).frame)[5:]
    memory_of(hits.frame)[2] = 8
    assert np.bincount(stages.index(hits, its2).frame)[5:].tolist() == [*counts[:2], 0, counts[2]]
    for lists in hits.layout.contents[:-1]:
        lists.offsets.data[1] = counts[0] - 4
    assert ak.sum(stages.index(hits, its2).frame == 5) == counts[0] - 4
    hits["frame"] = [1, 2, 3]
    assert set(stages.index(hits, its2).frame.tolist()) == {1, 2, 3}


def test_the_hits_are_kept_no_longer_than_their_array_and_the_engine(its2, hits):
    stages.index(hits, its2)
    converted = weakref.ref(_last_hits._last[_kept._idle[0]].hits)
    tracker.release_memory()
    assert converted() is None

    other = ak.copy(hits)
    stages.index(other, its2)
    memory = weakref.ref(memory_of(other.x))
    del other
    gc.collect()
    assert (memory(), len(_kept._idle), _kept._idle[0] in _last_hits._last) == (None, 1, False)


@pytest.mark.parametrize(("first", "then"), [("tracklets", "cells"), ("cells", "roads"), ("roads", "select")])
def test_a_table_that_was_changed_in_place_is_checked_again(its2, hits, first, then):
    table, stage = getattr(stages, first)(hits, its2), getattr(stages, then)
    assert len(stage(hits, its2, table))
    table.curvature.layout.data[2] = np.inf
    with pytest.raises(TrackerError, match=f"{first}: row 2: curvature is inf"):
        stage(hits, its2, table)


def test_no_stage_changes_what_it_is_given(its2, hits):
    _, (_, vertices, tracklets, cells, roads, tracks, *_) = chained(hits, its2)
    given = {"tracklets": vertices, "cells": tracklets, "roads": cells, "select": roads, "fit": tracks}
    for name, array in given.items():
        copy = ak.copy(array)
        getattr(stages, name)(hits, its2, array, frames_per_batch=1)
        assert_identical(array, copy)


def test_an_array_remembers_copies_of_its_arguments(its2, hits):
    used, vertices = np.arange(0, ak.count(hits.x), 9), stages.vertices(hits, its2)
    tracklets = stages.tracklets(hits, its2, vertices, used=used)
    wanted = stages.roads(hits, its2, vertices=vertices, used=used)
    used += 1
    vertices.z.layout.data[:] += 3
    vertices.frame.layout.data[:] = 0
    assert len(wanted) > 10
    assert_identical(stages.roads(hits, its2, stages.cells(hits, its2, tracklets)), wanted)


def test_arguments_that_were_lost_or_mixed_are_asked_for(its2, hits):
    one, other = (stages.roads(hits, its2, used=[hit]) for hit in (0, 1))
    with pytest.raises(TrackerError, match="roads were made with `used`, which was not saved with them"):
        stages.select(hits, its2, pickle.loads(pickle.dumps(one)))
    with pytest.raises(TrackerError, match="roads were not all made with the same `used`"):
        stages.select(hits, its2, [one, other])


@pytest.mark.parametrize("step", [1, -2, 1000])
def test_hit_indices_may_lie_close_together_or_far_apart(its2, hits, step):
    plain = stages.select(hits, its2)
    labels = 5000 + step * np.arange(ak.count(hits.x))
    labelled = ak.with_field(hits, ak.unflatten(labels, ak.num(hits.x)), "hit_index")
    assert stages.select(labelled, its2).hit_index.tolist() == (5000 + step * plain.hit_index).tolist()
    for missing in (labels.min() - 1, labels.max() + 1, -(2**63), *[5001] * (step != 1)):
        with pytest.raises(TrackerError, match=f"used: row 1: there is no hit {missing}"):
            stages.index(labelled, its2, used=[5000, int(missing)])
    labels[7] = labels[3]
    with pytest.raises(TrackerError, match=f"hit_index {labels[3]} occurs twice"):
        stages.index(ak.with_field(hits, ak.unflatten(labels, ak.num(hits.x)), "hit_index"), its2)
