import itertools

import awkward as ak
import pytest
from hypothesis import given, settings, strategies as st
from job_support import joined_rows, rows, run, with_nan, write_hits

import tracker

WORDS = ["--set", "readout.continuous=true", "--on-bad-frame", "skip", "--overwrite"]
FRAMES, BAD, FIRST_FILE = 18, 6, 11


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, its2):
    """Two files, of which the first has a bad frame."""
    folder = tmp_path_factory.mktemp("continuous")
    hits = tracker.simulate(its2, frames=FRAMES, multiplicity=15, pileup=1, continuous=True, time_walk=0.3).hits
    columns = with_nan({name: hits[name] for name in ("x", "y", "z", "layer")}, BAD)
    parts = {"a.root": slice(FIRST_FILE), "b.root": slice(FIRST_FILE, FRAMES)}
    paths = [
        write_hits(folder / name, {key: own[part] for key, own in columns.items()}) for name, part in parts.items()
    ]
    assert run(*paths, "-o", folder / "whole.root", *WORDS) == 0
    return paths


@settings(derandomize=True, deadline=None, database=None, max_examples=6)
@given(st.lists(st.integers(0, FRAMES), min_size=1, max_size=3))
@pytest.mark.slow
def test_ranges_that_are_run_apart_join_to_the_whole(inputs, cuts):
    folder, outputs = inputs[0].parent, []
    for start, stop in itertools.pairwise([0, *sorted(cuts), FRAMES]):
        outputs.append(folder / f"part{len(outputs)}.root")
        assert run(*inputs, "-o", outputs[-1], "--frames", f"{start}:{stop}", *WORDS) == 0
    assert joined_rows(outputs) == rows(folder / "whole.root")


def test_tracks_span_frames_but_no_bad_frame_and_no_end_of_a_file(inputs):
    whole = rows(inputs[0].with_name("whole.root"))
    frame_of_hit = ak.Array([frame for frame, count in enumerate(whole["frames"]["n_hits"]) for _ in range(count)])
    spans = {tuple(sorted(set(frame_of_hit[hits].tolist()))) for hits in whole["tracks"]["hit_index"]}
    crossed = {span for span in spans if len(span) > 1}
    assert len(crossed) > 3
    assert not crossed & {(BAD - 1, BAD), (BAD, BAD + 1), (FIRST_FILE - 1, FIRST_FILE)}


def test_a_bad_frame_beside_a_range_is_no_error_of_that_range(inputs, out):
    assert run(inputs[0], "-o", out / "t.root", "--frames", f":{BAD}", *WORDS[:2]) == 0
