"""In a continuous readout, frames may be named by a clock, such as the number of their first bunch crossing."""

import awkward as ak
import numpy as np
import pytest
import uproot
from hypothesis import given, settings, strategies as st

import tracker
from tracker import analysis, stages
from tracker.cli import main
from tracker.data import Numbering

ORBIT = 3564


def edges(ids):
    """Return the places of the frames that do not follow the one before."""
    ids = np.array(ids, np.int64)
    return (1 + np.flatnonzero(~Numbering.of(ids).follows(ids[1:], ids[:-1]))).tolist()


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ([], []),
        ([7], []),
        ([0, 198], []),
        ([0, 2], [1]),
        ([0, 2, 4, 6], []),
        ([0, 1, 3, 5, 7, 9], [2, 3, 4, 5]),
        ([0, 396, 594, 990, 1584], [1, 3, 4]),  # A flat tree has no rows for an empty frame.
        ([0, 198, 396, 1401, 1599], [3]),  # A pause need not last a whole number of frames.
        ([0, 4950, 9901, 14851, 24752], [4]),  # These are times in ns.
        ([3000, 3200, 3400, 3564, 3764, 3964], []),  # The last frame of an orbit is shorter.
        ([17, 245, 260, 911, 1500, 1777], [1, 2, 3, 4, 5]),
        ([594, 396, 198], [1, 2]),
    ],
)
def test_the_edges(ids, expected):
    assert edges(ids) == expected


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    step=st.sampled_from([18, 198, 594, 1782]),
    stride=st.sampled_from([ORBIT, 4096, 10_000, 2**16, 2**32]),
    first=st.integers(0, 10**9),
    bias=st.integers(0, 17),
    missing=st.sets(st.integers(1, 28), max_size=6),
)
def test_only_a_missing_frame_is_an_edge_wherever_orbits_end(step, stride, first, bias, missing):
    numbers = first + np.delete(np.arange(30), list(missing))
    orbit, crossing = np.divmod(step * numbers + bias, ORBIT)
    assert edges(stride * orbit + crossing) == (1 + np.flatnonzero(np.diff(numbers) > 1)).tolist()


def test_an_id_without_the_orbit_rolls_over():
    assert edges([2970, 3168, 3366, 0, 198]) == [] and edges([2970, 3168, 0, 198]) == [2]


# Frames 2 and 4 are missing, so that the frames between them do not show the step. The orbit ends before frame 6.
NUMBERS = np.array([0, 1, 3, 5, 6, 7, 8])
IDS = 4096 * ((NUMBERS + 12) // 18 + 10**6) + 198 * ((NUMBERS + 12) % 18)
CONTINUOUS = ["--set", "readout.continuous=true", "--threads", "1", "--overwrite"]


@pytest.fixture(scope="module")
def config():
    return tracker.load_config("its2", {"readout.continuous": True})


@pytest.fixture(scope="module")
def hits(config):
    hits = tracker.simulate(config, 8, 3, multiplicity=20, pileup=2, noise=0, time_walk=0.4).hits
    return hits[["x", "y", "z", "layer", "particle_id"]][NUMBERS]


@pytest.fixture(scope="module")
def expected(config, hits):
    return tracker.reconstruct(ak.with_field(hits, NUMBERS, "frame"), config).tracks


def assert_same_tracks(tracks, expected):
    assert tracks.hit_index.tolist() == expected.hit_index.tolist()
    assert tracks.frame.tolist() == IDS[np.searchsorted(NUMBERS, expected.frame)].tolist()


def test_an_array_gives_the_tracks_of_consecutive_ids(config, hits, expected):
    hits = ak.with_field(hits, IDS, "frame")
    result = tracker.reconstruct(hits, config)
    assert_same_tracks(result.tracks, expected)
    assert len(stages.fit(hits, config, result.tracks).tracks) == len(expected)


@pytest.mark.parametrize("is_flat", [False, True])
def test_so_does_each_range_of_a_file(tmp_path, hits, expected, is_flat):
    columns = {name: hits[name] for name in hits.fields} | {"frame": IDS}
    if is_flat:
        columns = dict(zip(columns, map(ak.flatten, ak.broadcast_arrays(*columns.values())), strict=True))
    path, output = str(tmp_path / "hits.root"), str(tmp_path / "tracks.root")
    with uproot.recreate(path) as file:
        file.mktree("hits", {name: ak.Array(own).type.content for name, own in columns.items()}).extend(columns)
    parts = []
    for frames in (":3", "3:"):
        assert main(["run", path, "-o", output, "--config", "its2", "--frames", frames, *CONTINUOUS]) == 0
        parts.append(analysis.read_result(output).tracks)
    assert_same_tracks(ak.concatenate(parts), expected)
    assert tracker.evaluate(output, truth=path)["fake"] < 0.02
    if is_flat:
        assert main(["display", path, output, "--frame", str(IDS[3]), "-o", str(tmp_path / "frame.png")]) == 0
