"""A file that `hadd` has joined reads as if one run had made it. uproot joins them here, in the same way."""

import json
from dataclasses import replace
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot

import tracker
from tracker import analysis
from tracker.cli import main
from tracker.io import open_tracks_file
from tracker.quality import validate
from tracker.quality.drawing._drawn_frame import gather_frame

TREES = ("tracks", "vertices", "frames")
OLD = Path(__file__).parents[1] / "fixtures" / "release_0_1_0" / "tracks.root"
RUNS = {
    "whole": "one.root",
    "a": "one.root --frames 0:1",
    "b": "one.root --frames 1:3",
    "c": "one.root --frames 3:",
    "none": "one.root --frames 2:2",
    "other": "two.root",
    "both": "one.root two.root",
    "both_start": "one.root two.root --frames 0:5",
    "both_end": "one.root two.root --frames 5:",
    "flipped": "one.root --frames 3: --set field.bz=-0.5",
    "moved": "three.root --set beam.x=0.2 --set field.bz=-0.4",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory, its2):
    folder = tmp_path_factory.mktemp("joined")
    moved = tracker.load_config("its2", {"beam.x": 0.2, "field.bz": -0.4})
    for seed, (name, config, frames) in enumerate([("one", its2, 4), ("two", its2, 2), ("three", moved, 2)]):
        tracker.simulate(config, frames, seed, multiplicity=20, v0s=8).write(folder / f"{name}.root")
    for name, options in RUNS.items():
        words = [str(folder / word) if word.endswith(".root") else word for word in options.split()]
        assert main(["run", *words, "-o", str(folder / f"{name}.root"), "--config", "its2", "--threads", "1"]) == 0
    return folder


@pytest.fixture(autouse=True)
def in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def hadd(parts, cycles=None, change=lambda record: record):
    """Put the trees of `parts` end to end, with a cycle for each provenance of the files `cycles`."""
    files = [uproot.open(f"{name}.root") for name in parts.split()]
    with uproot.recreate("joined.root") as joined:
        for tree in TREES:
            names = [name for name in files[0][tree].keys(recursive=False) if name != "nhit_index"]
            table = ak.concatenate([file[tree].arrays(names) for file in files])
            joined.mktree(tree, {name: table[name].type.content for name in names})
            joined[tree].extend({name: table[name] for name in names})
        for name in (parts if cycles is None else cycles).split():
            with uproot.open(f"{name}.root") as file:
                joined["provenance"] = json.dumps(change(json.loads(file["provenance"])))
    for file in files:
        file.close()
    return "joined.root"


def physics(result):
    """Return a row for each track and for each decay, with no number that counts within a file."""
    vertex_z = result.vertices.z[analysis.nearest_vertex(result)]
    columns = vertex_z, analysis.state_at(result, r=30).v_error, analysis.impact_parameters(result).chi2
    decays = analysis.v0s(result)[["mass_k0s", "decay_length", "pointing_chi2"]]
    return ak.zip([*columns, ak.sum(analysis.layers_hit(result), axis=1)]).tolist(), decays.tolist()


@pytest.mark.parametrize(
    ("parts", "cycles", "run"),
    [
        ("a none b c", None, "whole"),
        ("a b c other", "a a b a a b c other", "both"),  # hadd repeats the cycles of a file to which it appends.
        ("whole other", "other whole", "both"),
        ("both_start both_end", None, "both"),
    ],
)
def test_parts_in_order_give_the_rows_of_one_run(parts, cycles, run):
    joined, whole = analysis.read_result(hadd(parts, cycles)), analysis.read_result(f"{run}.root")
    assert [getattr(joined, tree).tolist() for tree in TREES] == [getattr(whole, tree).tolist() for tree in TREES]


@pytest.mark.parametrize(("parts", "run"), [("c a b", "whole"), ("both_end both_start", "both")])
def test_parts_in_any_order_are_judged_and_drawn_as_one_run(parts, run):
    joined, whole = hadd(parts), f"{run}.root"
    assert validate(joined, whole)
    assert validate(whole, joined, tolerance=0)
    assert tracker.evaluate(joined, "one.root") == tracker.evaluate(whole, "one.root")
    drawn = [gather_frame("one.root", tracks, 2, None, 0) for tracks in (joined, whole)]
    assert np.array_equal(drawn[0].curves, drawn[1].curves)
    assert np.array_equal(drawn[0].vertices, drawn[1].vertices)


def test_any_slice_of_a_joined_tree_has_the_rows_of_the_whole():
    with open_tracks_file(hadd("c other a b")) as stored, open_tracks_file("both.root") as whole:
        tracks = stored.ordered_like(whole).tracks[["frame", "vertex", "hit_index"]]
        rows = whole.tracks[["frame", "vertex", "hit_index"]][:].tolist()
        for start, stop in np.sort(np.random.default_rng(0).integers(len(rows) + 1, size=(8, 2))).tolist():
            assert tracks[start:stop].tolist() == rows[start:stop]


def test_each_part_is_analysed_with_its_own_beam_and_field():
    names = ["a", "moved", "a"]
    joined = analysis.read_result(hadd(" ".join(names)))
    parts = {name: physics(analysis.read_result(f"{name}.root")) for name in set(names)}
    assert all(decays for _, decays in parts.values())
    assert physics(joined) == tuple([row for name in names for row in parts[name][kind]] for kind in (0, 1))


def test_tracks_of_different_configs_can_be_chosen_in_any_order():
    joined = analysis.read_result(hadd("b moved"))
    order = np.argsort(joined.tracks.pt)[::2]
    chosen = replace(joined, tracks=joined.tracks[order])
    assert analysis.state_at(chosen, r=30).tolist() == analysis.state_at(joined, r=30)[order].tolist()


def test_an_input_has_the_conditions_that_were_settled_for_it():
    def with_beam(record):
        record["inputs"][1]["conditions"] = {"beam.x": {"value": 0.3, "origin": "measured"}}
        return record

    name = hadd("both", change=with_beam)
    assert [gather_frame(hits, name, 0, None, 0).config.beam.x for hits in ("one.root", "two.root")] == [0, 0.3]


def test_a_copy_under_another_name_is_found_among_the_inputs(tmp_path):
    copy = tmp_path / "one.root"
    copy.write_bytes(Path("two.root").read_bytes())
    drawn = gather_frame(copy, hadd("whole other"), 1, None, 0), gather_frame("two.root", "other.root", 1, None, 0)
    assert np.array_equal(drawn[0].curves, drawn[1].curves)


def test_a_branch_that_an_older_part_lacked_is_left_out():
    def as_older(record):
        return record | {"program_version": "0.1.0"} if record["frame_range"][0] else record

    assert "first_state" not in analysis.read_result(hadd("a b", change=as_older)).tracks.fields
    old, new = analysis.read_result(OLD), analysis.read_result("b.root")
    Path("old.root").write_bytes(OLD.read_bytes())
    joined = analysis.read_result(hadd("old b"))
    vertex_z = [result.vertices.z[analysis.nearest_vertex(result)].tolist() for result in (joined, old, new)]
    assert vertex_z[0] == vertex_z[1] + vertex_z[2]


@pytest.mark.parametrize(
    ("parts", "cycles", "cause"),
    [
        ("a b c", "a c", "hadd, but no provenance in it describes its frames from entry 1 on"),
        ("a b", "b", "hadd, but no provenance in it describes its frames from entry 0 on"),
        ("whole b", None, "hadd has joined the frames 1:3 of one.root more than once"),
        ("a flipped", None, "hadd has joined tracks of one.root whose configs differ in field"),
    ],
)
def test_what_has_no_right_result_is_refused(parts, cycles, cause):
    with pytest.raises(tracker.TrackerError, match=cause):
        tracker.evaluate(hadd(parts, cycles), "one.root")


def test_vertices_of_other_frames_are_refused_where_no_provenance_tells_the_parts(its2):
    with pytest.raises(tracker.TrackerError, match=r"none of its frame.*hadd"):
        analysis.v0s(analysis.read_result(hadd("a b", cycles=""), its2))
