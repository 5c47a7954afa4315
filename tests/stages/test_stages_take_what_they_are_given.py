import awkward as ak
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import tracker
from tracker import TrackerError, stages


@pytest.fixture(scope="module")
def its2():
    """Its second pass takes only the longest road from each start."""
    return tracker.load_config("its2", {"passes.holes.shortfall": 0, "passes.holes.min_hits": 5})


@pytest.fixture(scope="module")
def hits(sample_hits):
    return sample_hits[:3]


@pytest.fixture(scope="module")
def made(hits, its2):
    """This has the output of each stage of the second pass, with no hit used."""
    made = {"vertices": stages.vertices(hits, its2), "tracklets": stages.tracklets(hits, its2, pass_=1)}
    made["cells"] = stages.cells(hits, its2, made["tracklets"])
    made["roads"] = stages.roads(hits, its2, made["cells"])
    return made | {"tracks": stages.select(hits, its2, made["roads"])}


NEXT = {"vertices": "tracklets", "tracklets": "cells", "cells": "roads", "roads": "select", "tracks": "fit"}


def lists(array):
    return {tuple(own) for own in array.hit_index.tolist()}


def runs(array, length):
    return {own[first : first + length] for own in lists(array) for first in range(len(own) - length + 1)}


def test_index_leaves_out_used_hits(hits, its2, made):
    everything, rest = stages.index(hits, its2), stages.index(hits, its2, used=made["tracks"])
    used = set(ak.flatten(made["tracks"].hit_index).tolist())
    assert sorted(everything.hit_index.tolist()) == list(range(ak.count(hits.x)))
    assert rest.hit_index.tolist() == [hit for hit in everything.hit_index.tolist() if hit not in used]
    x, y = (ak.flatten(hits[axis])[rest.hit_index].to_numpy() for axis in "xy")
    np.testing.assert_allclose(rest.r.to_numpy() * np.exp(1j * rest.phi.to_numpy()), x + 1j * y, rtol=1e-6)
    assert ak.mean(rest.density) < 0.8 * ak.mean(everything.density)
    assert ak.array_equal(stages.index(hits, its2, used=sorted(used)), rest)


def test_tracks_point_to_the_vertices_that_are_given(its2):
    simulation = tracker.simulate(its2, 2, 3, pt=(0.5, 5), eta=(-0.8, 0.8))
    hits, z = simulation.hits, simulation.collisions.z.to_numpy()
    tracks = stages.select(hits, its2, vertices={"frame": [1, 0], "z": [z[1] + 3, z[0]]})
    assert set(tracks.frame.tolist()) == {0} and len(tracks) > 15
    assert lists(stages.select(hits, its2, vertices=simulation.collisions)) > lists(tracks)
    assert len(stages.tracklets(hits, its2, [])) > len(stages.tracklets(hits, its2))


def test_cells_are_made_of_the_tracklets_that_are_given(hits, its2, made):
    tracklets = made["tracklets"]
    some = tracklets[np.arange(len(tracklets)) % 10 > 0]
    cells = stages.cells(hits, its2, some)
    assert runs(cells, 2) <= lists(some) and lists(cells) < lists(made["cells"])
    # Where both tracklets may open a chain, the cell needs no other.
    left, opening = lists(some), made["cells"][made["cells"].outer.opens & made["cells"].inner.opens]
    assert set() < {own for own in lists(opening) if {own[:2], own[1:]} <= left} <= lists(cells)
    assert len(stages.cells(hits, its2, tracklets[~tracklets.opens])) == 0


def test_roads_are_made_of_the_cells_that_are_given(hits, its2, made):
    outer = made["cells"][made["cells"].layer[:, 0] > 0]
    roads = stages.roads(hits, its2, outer)
    assert runs(roads, 3) <= lists(outer)
    # Roads that were too short beside their longer versions now count.
    assert {own[1:] for own in lists(made["roads"]) if len(own) == 7} - lists(made["roads"]) & lists(roads)


def test_selection_follows_the_scores_that_are_given(hits, its2, made):
    roads = made["roads"]
    worst = stages.select(hits, its2, ak.with_field(roads, -roads.score, "score"))
    assert ak.argmin(roads.score) in worst.road.tolist() and lists(worst) != lists(made["tracks"])


@pytest.mark.parametrize("name", ["vertices", "tracklets", "cells"])
def test_the_order_of_rows_does_not_matter(hits, its2, made, name):
    shuffled = made[name][np.random.default_rng(0).permutation(len(made[name]))]
    assert lists(getattr(stages, NEXT[name])(hits, its2, shuffled, pass_=1)) == lists(made[NEXT[name]])


@pytest.mark.parametrize("name", ["tracklets", "cells", "roads"])
def test_nothing_in_gives_nothing_out(hits, its2, made, name):
    for nothing in (made[name][:0], []):
        assert len(getattr(stages, NEXT[name])(hits, its2, nothing)) == 0


def test_fit_takes_plain_lists_in_any_order(hits, its2, made):
    tracks = stages.fit(hits, its2, made["tracks"]).tracks
    plain = stages.fit(hits, its2, tracks.hit_index[::-1, ::-1].tolist()).tracks
    assert plain.hit_index.tolist() == tracks.hit_index.tolist()
    assert ak.all(abs(plain.charge / plain.pt - tracks.charge / tracks.pt) < 0.2 * np.sqrt(tracks.cov[:, 14]))


def test_fit_takes_tracks_that_share_hits(hits, its2, made):
    roads = made["roads"]
    together = stages.fit(hits, its2, roads).tracks
    assert lists(together) == lists(roads) and len(together) == len(roads) > len(made["tracks"])
    for row in (0, len(roads) - 1):
        (alone,) = stages.fit(hits, its2, roads[row : row + 1]).tracks
        same = together[together.hit_index.tolist().index(alone.hit_index.tolist())]
        assert (same.pt, same.chi2) == (alone.pt, alone.chi2)


def edited(field, change):
    return lambda array: ak.with_field(array, change(array[field]), field)


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("vertices", edited("frame", lambda frame: frame + 3), "vertices: row 0: there is no frame 3"),
        ("vertices", edited("z", lambda z: z * np.nan), "row 0: z is nan"),
        ("vertices", edited("z_error", np.negative), "z_error is -"),
        ("vertices", lambda array: array[["z"]], "there is no field 'frame'; it has z"),
        ("vertices", lambda array: array[0], "not one record"),
        ("vertices", lambda _: "seeds.root", "must be an awkward array, not str"),
        ("vertices", lambda _: {"frame": [0], "z": [1, 2]}, "cannot be made into an array"),
        ("tracklets", edited("hit_index", lambda index: index + 10**6), "there is no hit 1000"),
        ("tracklets", edited("hit_index", lambda index: -1 - index), "there is no hit -"),
        ("tracklets", edited("hit_index", lambda index: index + 0.5), "must hold whole numbers"),
        ("tracklets", edited("hit_index", lambda index: index[:, ::-1]), "does not link the layers"),
        ("tracklets", edited("hit_index", lambda index: index[:, :1]), "must have 2 hits, and has 1"),
        ("tracklets", edited("slice", lambda slices: slices + 1), "its frame has no slice 1"),
        ("tracklets", edited("frame", lambda frame: frame + 1), "its hits are in frame 0"),
        ("tracklets", edited("pass_number", lambda number: number + 40), "the config has no pass 41"),
        ("cells", lambda array: ak.without_field(array, "internal"), "no field 'internal'"),
        ("tracklets", lambda array: ak.mask(array, array.opens), "without gaps"),
        ("cells", edited("inner", lambda inner: inner[::-1]), "its tracklets do not share a hit"),
        ("cells", edited("hit_index", lambda index: index[:, ::-1]), "its tracklets have other hits"),
        ("cells", lambda array: array.outer, "no field 'outer'"),
        ("roads", edited("hit_index", lambda index: index[:, [0, 1, 0]]), "twice"),
        ("roads", edited("score", lambda score: score * np.inf), "score is inf"),
        ("roads", lambda _: [list(range(30))], "hits, and has 30"),
        ("tracks", lambda _: [[1, 2]], "must have 3 to 1000 hits, and has 2"),
        ("tracks", lambda _: [[1, 2, 3], [1, 2, 3000]], "tracks: row 1: hit 3000 is of another frame"),
        ("tracks", lambda _: [["a", "b", "c"]], "not numbers"),
    ],
)
def test_inconsistent_input_is_explained(hits, its2, made, name, spoil, message):
    with pytest.raises(TrackerError, match=message):
        getattr(stages, NEXT[name])(hits, its2, spoil(made[name]))


def test_inconsistent_arguments_are_explained(hits, its2, made):
    with pytest.raises(TrackerError, match="it is of pass 1, and this is pass 0"):
        stages.cells(hits, its2, made["tracklets"], pass_=0)
    with pytest.raises(TrackerError, match="is among the used ones"):
        stages.roads(hits, its2, made["cells"], used=made["tracks"])
    with pytest.raises(TrackerError, match=f"no pass 'hole'; it has {its2.passes[0].name}, "):
        stages.tracklets(hits, its2, pass_="hole")
    with pytest.raises(TrackerError, match="frame 7 occurs twice"):
        stages.vertices(ak.with_field(hits, [7, 8, 7], "frame"), its2)
    with pytest.raises(TrackerError, match="hit 1 is off its layer, or a copy"):
        stages.fit(ak.zip({name: hits[name][:, [5, 5, 6]] for name in ("x", "y", "z", "layer")}), its2, [[0, 1, 2]])
    with pytest.raises(TypeError, match="'schedule'"):
        stages.index(hits, its2, schedule="serial")


def test_bad_frames_are_refused(hits):
    with pytest.raises(TrackerError, match=r"frame 0: .*limits.hits is 100"):
        stages.index(hits, tracker.load_config("its2", {"limits.hits": 100}))
    with pytest.raises(TrackerError, match=r"frame 0: .*limits.candidates"):
        stages.tracklets(hits, tracker.load_config("its2", {"limits.candidates": 100}), [])
    with pytest.raises(TrackerError, match="frame 1: "):
        stages.index(ak.with_field(hits, hits.z * [1, np.nan, 1], "z"), tracker.load_config("its2"))


@settings(max_examples=50, deadline=None, derandomize=True)
@given(data=st.data())
def test_any_damage_gives_an_error_or_hits_of_the_right_frame(hits, its2, made, data):
    name = data.draw(st.sampled_from(sorted(NEXT)))
    rows = data.draw(st.lists(st.integers(0, len(made[name]) - 1), max_size=5))
    form, length, buffers = ak.to_buffers(ak.to_packed(ak.concatenate([made[name], made[name][rows]])))
    key = data.draw(st.sampled_from(sorted(key for key in buffers if key.endswith("data"))))
    values = buffers[key] = buffers[key].copy()
    wild = [np.nan, np.inf, -1e30, 1e17, 0] if values.dtype.kind == "f" else [-1, 0, 1, 900, 2**31 - 1]
    values[:: data.draw(st.sampled_from([1, 7, len(values)]))] = np.array(data.draw(st.sampled_from(wild))).astype(
        values.dtype
    )
    try:
        output = getattr(stages, NEXT[name])(hits, its2, ak.from_buffers(form, length, buffers))
    except TrackerError as error:
        assert name in str(error) or "pass" in str(error)
        return
    output = output.tracks if name == "tracks" else output
    edges = np.cumsum([0, *ak.num(hits.x)])
    frames = output.frame.to_numpy()
    assert ak.all((output.hit_index >= edges[frames, None]) & (output.hit_index < edges[frames + 1, None]))
