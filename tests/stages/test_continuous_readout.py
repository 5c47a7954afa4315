from dataclasses import replace
from itertools import pairwise

import awkward as ak
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from same_results import assert_same_result
from stress import Stress, StressedEngine

import tracker
from tracker import stages
from tracker.data import concatenate
from tracker.io import frames_from_array
from tracker.pipeline import Engine, halo_frames
from tracker.pipeline._pipeline import result_of

FRAMES = 17


@pytest.fixture(scope="module")
def config():
    return tracker.load_config("its2", {"readout.continuous": True})


def numbered(hits, ids=None):
    hits = ak.with_field(hits, np.arange(len(hits)) if ids is None else ids, "frame")
    return ak.with_field(hits, ak.unflatten(np.arange(ak.count(hits.x)), ak.num(hits.x)), "hit_index")


def spoilt(hits, frames):
    return ak.with_field(hits, hits.z * np.where(np.isin(np.arange(len(hits)), frames), np.nan, 1), "z")


@pytest.fixture(scope="module")
def hits(config):
    """Most collisions span two frames."""
    simulation = tracker.simulate(config, FRAMES - 1, 5, multiplicity=25, pileup=2, noise=5, time_walk=0.3)
    return numbered(simulation.hits)


@pytest.fixture(scope="module")
def engine(config):
    with Engine(config, backend="cpu", on_bad_frame="skip") as engine:
        yield engine


def frames_of_hits(hits, tracks):
    frame_of = np.repeat(hits.frame.to_numpy(), ak.num(hits.x))
    return ak.unflatten(frame_of[ak.flatten(tracks.hit_index)], ak.num(tracks.hit_index))


def assert_consistent(hits, result):
    tracks, vertices, frames = result.tracks, result.vertices, result.frames
    used = ak.flatten(tracks.hit_index).to_numpy()
    assert len(np.unique(used)) == len(used)
    assert set(ak.flatten(frames_of_hits(hits, tracks) - tracks.frame).tolist()) <= {0, 1}
    attached = tracks[tracks.vertex >= 0]
    assert attached.frame.tolist() == vertices.frame[attached.vertex].tolist()
    assert np.bincount(attached.vertex.to_numpy(), minlength=len(vertices)).tolist() == vertices.n_contributors.tolist()
    assert frames.frame.tolist() == hits.frame.tolist() and frames.n_hits.tolist() == ak.num(hits.x).tolist()
    for table, counts in [(tracks, frames.n_tracks), (vertices, frames.n_vertices)]:
        assert table.frame.tolist() == np.repeat(frames.frame.to_numpy(), counts).tolist()


def run_apart(engine, hits, ranges, chunk=FRAMES):
    """Run each range with its halo, in chunks of so many frames."""
    before, after = halo_frames(engine.config)
    chunks = []
    for start, stop in ranges:
        edges = [max(start - before, 0), *range(start, stop, chunk), stop, min(stop + after, len(hits))]
        for number, (low, high) in enumerate(pairwise(edges)):
            frames = frames_from_array(hits[low:high], engine.config)
            chunks.append(replace(frames, is_first=not number, is_halo=number in (0, len(edges) - 2)))
    outputs = list(engine.process(chunks))
    assert len(outputs) == sum(not frames.is_halo for frames in chunks)
    return result_of(concatenate(outputs), engine.config)


def test_it_finds_what_a_triggered_readout_does(config, its2):
    def figures(config, continuous):
        simulation = tracker.simulate(config, 80, 2, multiplicity=40, pileup=2, noise=5, continuous=continuous)
        result = tracker.reconstruct(simulation.hits, config)
        assert_consistent(numbered(simulation.hits), result)
        owners = ak.flatten(simulation.hits.particle_id).to_numpy()[ak.flatten(result.tracks.hit_index)]
        owners = ak.unflatten(owners, ak.num(result.tracks.hit_index))
        pure = owners[ak.all(owners == owners[:, 0], axis=1)]
        near = abs(result.vertices.z.to_numpy()[:, None] - simulation.collisions.z.to_numpy()) < 0.03
        near &= result.vertices.frame.to_numpy()[:, None] == simulation.collisions.frame.to_numpy()
        return len(set(pure[:, 0].tolist())), ak.count(pure), near.any(axis=0).sum(), 1 - near.any(axis=1).mean()

    triggered, followed = figures(its2, False), figures(config, True)
    with pytest.warns(UserWarning, match="contradict readout.continuous = false"):
        ignored = figures(tracker.load_config("its2", {"readout.continuous": False}), True)
    assert ignored[1] < 0.95 * triggered[1] and ignored[3] > 0.08
    assert followed[0] > 0.99 * triggered[0] and followed[1] > 0.99 * triggered[1]
    assert followed[2] > 0.96 * triggered[2] and followed[3] < 0.03


@pytest.mark.parametrize("early", [1.0, 0.9, 0.5, 0.1, 0.01])
@pytest.mark.parametrize("frame", [2, 3])
def test_a_collision_has_one_vertex_in_its_own_frame(config, its2, early, frame):
    whole = tracker.simulate(its2, 1, 4, multiplicity=150, pt=(0.3, 3), eta=(-0.8, 0.8), noise=0).hits
    is_early = np.random.default_rng(0).random(len(whole.x[0])) < early
    masks = [is_early & False] * frame + [is_early, ~is_early, is_early & False]
    hits = ak.concatenate([whole[ak.Array([mask])] for mask in masks])
    result, expected = tracker.reconstruct(hits, config), tracker.reconstruct(whole, its2)
    assert result.vertices.frame.tolist() == [frame] and result.vertices.z[0] == pytest.approx(expected.vertices.z[0])
    assert set(result.tracks.frame[result.tracks.vertex >= 0].tolist()) == {frame}
    assert sorted(result.tracks.pt.tolist()) == sorted(expected.tracks.pt.tolist())


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    cuts=st.sets(st.integers(1, FRAMES - 1), min_size=1, max_size=3),
    chunk=st.integers(1, 6),
    gaps=st.sets(st.integers(1, FRAMES - 1), max_size=2),
    bad=st.sets(st.integers(0, FRAMES - 1), max_size=2),
    first_id=st.integers(-3, 3),
)
def test_ranges_that_are_run_apart_give_the_same_rows(engine, hits, cuts, chunk, gaps, bad, first_id):
    ids = first_id + np.cumsum([1 + (frame in gaps) for frame in range(FRAMES)])
    hits = spoilt(numbered(hits, ids), list(bad))
    whole = run_apart(engine, hits, [(0, FRAMES)])
    assert_consistent(hits, whole)
    assert_same_result(run_apart(engine, hits, pairwise([0, *sorted(cuts), FRAMES]), chunk), whole)


def test_every_frame_needs_no_more_than_its_halo(config):
    """The frames are so busy that neighbouring pairs often disagree."""
    hits = numbered(tracker.simulate(config, 7, 1, multiplicity=60, pileup=4, noise=150, time_walk=0.4).hits)
    with Engine(config, backend="cpu") as engine:
        apart = run_apart(engine, hits, pairwise(range(len(hits) + 1)))
    assert_same_result(apart, tracker.reconstruct(hits, config))


@pytest.mark.parametrize(
    "options", [{"frames_per_batch": 1, "threads": 3}, {"max_memory": 3_000_000}, {"schedule": "serial"}]
)
def test_no_option_changes_a_bit(config, hits, options):
    with StressedEngine(config, stress=Stress(seed=1, table_scale=0.2), **options) as engine:
        assert_same_result(run_apart(engine, hits, [(0, FRAMES)]), tracker.reconstruct(hits, config))


def test_no_track_crosses_an_edge(config, engine, hits):
    def spanned(result):
        frames = frames_of_hits(hits, result.tracks)
        return set(ak.min(frames, axis=1)[ak.min(frames, axis=1) < ak.max(frames, axis=1)].tolist())

    def inputs(*parts):
        return result_of(concatenate(list(engine.process(parts))), config)

    assert {5, 6} <= spanned(tracker.reconstruct(hits, config))
    first, second = (frames_from_array(part, config) for part in (hits[:6], hits[6:]))
    two_files = inputs(first, replace(second, source="another"))
    assert 5 not in spanned(two_files) and 6 in spanned(two_files)
    assert_same_result(inputs(first, replace(second, is_first=True)), two_files)
    gap = tracker.reconstruct(numbered(hits, np.arange(FRAMES) + 2 * (np.arange(FRAMES) > 5)), config)
    assert gap.tracks.hit_index.tolist() == two_files.tracks.hit_index.tolist()

    skipped = tracker.reconstruct(spoilt(hits, [6]), config, on_bad_frame="skip")
    assert skipped.frames.status.tolist() == [frame == 6 for frame in range(FRAMES)]
    missing = tracker.reconstruct(hits[hits.frame != 6], config)
    assert skipped.tracks.tolist() == missing.tracks.tolist() and not {5, 6} & spanned(skipped)


def test_a_bad_frame_is_an_error_only_for_the_range_that_has_it(config, hits):
    with Engine(config, backend="cpu") as engine:
        assert len(run_apart(engine, spoilt(hits, [3, 8]), [(4, 8)]).frames) == 4
        with pytest.raises(tracker.TrackerError, match="frame 8: "):
            run_apart(engine, spoilt(hits, [8]), [(4, 9)])


@pytest.mark.parametrize("limit", [{"limits.hits": 2500}, {"limits.candidates": 4000}])
@pytest.mark.parametrize("frame", [3, 4])
def test_a_frame_past_a_limit_takes_no_neighbour_with_it(its2, hits, limit, frame):
    config = tracker.load_config("its2", {"readout.continuous": True, **limit})
    busy = tracker.simulate(its2, 1, 0, multiplicity=1500).hits
    hits = numbered(ak.concatenate([hits[:frame][busy.fields], busy, hits[frame:7][busy.fields]]))
    result = tracker.reconstruct(hits, config, on_bad_frame="skip")
    assert result.frames.status.tolist() == [2 * (other == frame) for other in range(8)]
    assert result.tracks.tolist() == tracker.reconstruct(hits[hits.frame != frame], config).tracks.tolist()
    with pytest.raises(tracker.TrackerError, match=f"frame {frame}: .*{next(iter(limit))}"):
        tracker.reconstruct(hits, config)


def test_limits_and_counts_are_of_single_frames(its2, hits):
    hits = ak.with_field(hits, ak.where(hits.z > 30, -1, hits.layer), "layer")
    config = tracker.load_config("its2", {"readout.continuous": True, "limits.hits": int(ak.max(ak.num(hits.x)))})
    frames = tracker.reconstruct(hits, config).frames
    assert frames.n_off_layer.tolist() == tracker.reconstruct(hits, its2).frames.n_off_layer.tolist()
    assert ak.sum(frames.n_off_layer) > 0 and not ak.any(frames.status)


@pytest.mark.parametrize("frames", [0, 1, 2])
def test_the_shortest_inputs(config, hits, frames):
    for few in (hits[:frames], numbered(hits[["x", "y", "z", "layer"]][:frames, :0])):
        assert_consistent(few, tracker.reconstruct(few, config))


def test_it_holds_only_a_few_chunks(engine, hits):
    read = 0

    def endless():
        nonlocal read
        frames = frames_from_array(hits[:2], engine.config)
        while True:
            read += 1
            yield replace(frames, ids=frames.ids + 2 * read)

    leads = [read - done for done, _ in zip(range(60), engine.process(endless()), strict=False)]
    assert max(leads[30:]) <= max(leads[:30]) < 30


def test_the_stages_take_tracks_that_span_two_frames(config, its2, hits):
    result = tracker.reconstruct(hits, config)
    assert_same_result(stages.fit(hits, config), result)
    assert len(stages.index(hits, config, used=result.tracks)) == len(stages.index(hits, config)) - ak.count(
        result.tracks.hit_index
    )

    refitted = stages.fit(hits, config, result.tracks, frames_per_batch=3)
    assert ak.array_equal(refitted.frames.n_hits, result.frames.n_hits)
    assert len(refitted.vertices) == pytest.approx(len(result.vertices), abs=2)
    ours, theirs = (
        {frozenset(track.hit_index): (track.frame, track.pt) for track in own.tracks} for own in (refitted, result)
    )
    assert ours.keys() == theirs.keys()
    assert np.array([ours[key] for key in theirs]) == pytest.approx(np.array(list(theirs.values())), rel=0.02)
    assert len(stages.fit(hits, config, result.tracks.hit_index.tolist()).tracks) == len(result.tracks)

    with pytest.raises(tracker.TrackerError, match=r"see readout\.continuous"):
        stages.fit(hits, its2, result.tracks)
    with pytest.raises(tracker.TrackerError, match="neither of its frame nor of the one that follows"):
        stages.fit(hits, config, [[0, 1, ak.count(hits.x) - 1]])
