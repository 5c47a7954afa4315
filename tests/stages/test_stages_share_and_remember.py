"""Calls of the stage functions share an engine, and what an array remembers. They share nothing that can go stale."""

import pickle

import awkward as ak
import numpy as np
import pytest
from same_results import assert_identical, assert_same_result
from test_stages_equal_reconstruct import chained

import tracker
from tracker import TrackerError, stages
from tracker.pipeline import Engine, _kept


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


def test_hits_that_were_changed_in_place_are_read_again(its2, hits):
    before = stages.tracklets(hits, its2)
    hits.y.layout.content.data[:] *= -1
    after = stages.tracklets(hits, its2)
    assert not ak.array_equal(after, before)
    assert_identical(after, stages.tracklets(ak.copy(hits), its2))
    hits.z.layout.content.data[0] = np.nan
    with pytest.raises(TrackerError, match="frame 0: 'z' of hit 0 is nan"):
        stages.cells(hits, its2, after)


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
