"""Bad files raise a TrackerError that names file and cause. Bad frames are marked, and spare the others."""

import gzip
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot
from hypothesis import given, settings, strategies as st
from input_files import (
    FIXTURES,
    GENERIC,
    ITS2,
    expected,
    flat,
    its2,
    joined,
    one_row_per_hit,
    sample,
    streamed,
    with_value,
    write,
)
from numpy.testing import assert_equal

from tracker import TrackerError, read_hits
from tracker.io import frames_from_array


def refusal(path, config=ITS2):
    with pytest.raises(TrackerError) as caught:
        streamed(path, config)
    assert str(path) in str(caught.value)
    return str(caught.value)


@pytest.fixture(scope="module")
def good_bytes(tmp_path_factory):
    return Path(write(tmp_path_factory.mktemp("good") / "hits.root", sample(), step=4)).read_bytes()


def test_missing_empty_and_foreign_files(tmp_path):
    assert "no such file" in refusal(tmp_path / "missing.root")
    assert "is a directory" in refusal(tmp_path)
    for content, cause in [(b"", "empty"), (b"x,y,z\n" * 100, "not a ROOT file")]:
        (tmp_path / "hits.root").write_bytes(content)
        assert cause in refusal(tmp_path / "hits.root")
    uproot.recreate(tmp_path / "bare.root").close()
    assert "no TTree or RNTuple" in refusal(tmp_path / "bare.root")


@pytest.mark.parametrize("kept", [10, 150, 3000, -1])
def test_a_truncated_file_is_refused_when_it_is_opened(kept, good_bytes, tmp_path):
    (tmp_path / "hits.root").write_bytes(good_bytes[:kept])
    assert "truncated" in refusal(tmp_path / "hits.root")


def overwritten(path, start):
    data = bytearray(Path(path).read_bytes())
    data[start : start + 8] = b"\x01damage\x02"
    Path(path).write_bytes(data)
    return path


def test_a_corrupt_basket_is_named(tmp_path):
    path = write(tmp_path / "hits.root", sample(), step=4)
    with uproot.open(path) as file:
        start = int(file["hits/y"].member("fBasketSeek")[1])
    assert "branch 'y', in entries 4 to 7, is corrupt" in refusal(overwritten(path, start + 300))


def test_an_rntuple_page_must_match_its_checksum(tmp_path):
    path = FIXTURES / "checksums.root"
    assert streamed(path)["z"].tolist() == np.repeat([1, 2, 3, 4], 7).tolist()
    # The page of z in the second cluster is stored as it is, so any number that is put there could be read.
    page, data = np.repeat(np.float32([3, 4]), 7).tobytes(), path.read_bytes()
    assert data.count(page) == 1
    (tmp_path / "hits.root").write_bytes(data.replace(page, np.float32(3.5).tobytes() + page[4:]))
    message = refusal(tmp_path / "hits.root")
    assert "branch 'z', in entries 2 to 3, is corrupt or cannot be read: a page fails its checksum" in message


@pytest.mark.parametrize(("missing", "setting"), [("y", "input.y="), ("layer", "input.layer_by_position=true")])
def test_a_missing_branch_is_named_with_its_setting(missing, setting, tmp_path):
    message = refusal(write(tmp_path / "hits.root", {k: v for k, v in sample().items() if k != missing}))
    assert f"no branch {missing!r}" in message
    assert setting in message


def test_a_flat_tree_needs_a_frame_column_or_a_word_that_it_has_none(tmp_path):
    path = write(tmp_path / "hits.root", one_row_per_hit(sample(), "spill"))
    assert "input.frame=NAME" in refusal(path)
    assert_equal(streamed(path, its2(frame="spill")), expected())
    assert streamed(path, its2(frame=""))["counts"].tolist() == [len(expected()["x"])]


def test_branches_of_the_wrong_shape_or_kind(tmp_path):
    assert "'layer' has one value" in refusal(write(tmp_path / "a.root", sample() | {"layer": np.zeros(12, int)}))
    assert "'layer' holds" in refusal(write(tmp_path / "b.root", sample() | {"layer": ["inner"] * 12}))
    rows = one_row_per_hit(sample())
    assert "0.5, which is no frame id" in refusal(write(tmp_path / "c.root", rows | {"frame": rows["frame"] + 0.5}))


def test_two_candidate_trees_need_a_choice(tmp_path):
    path = write(tmp_path / "hits.root", sample(), "raw", others={"aligned": {k: v[:3] for k, v in sample().items()}})
    assert "raw, aligned. Choose one with --set input.tree=" in refusal(path)
    assert len(streamed(path, its2(tree="aligned"))["ids"]) == len(streamed(f"{path}:aligned")["ids"]) == 3
    assert "no tree 'nope'" in refusal(path, its2(tree="nope"))


def test_two_spellings_of_a_branch_need_a_choice(tmp_path):
    columns = sample()
    columns["Layer"] = columns["LAYER"] = columns.pop("layer")
    path = write(tmp_path / "hits.root", columns)
    assert "'Layer' or 'LAYER'" in refusal(path)
    assert_equal(streamed(path, its2(layer="Layer")), expected())


@pytest.mark.parametrize(
    ("scale", "shift", "fix"),
    [
        (10, 0, {"unit": "mm"}),
        (0.01, 0, {"unit": "m"}),
        (1, 1, {"first_layer": 1}),
        (10, 1, {"unit": "mm", "first_layer": 1}),
    ],
)
def test_another_unit_or_numbering_is_refused_with_the_setting_that_reads_it(scale, shift, fix, tmp_path):
    columns = sample() | {axis: ak.values_astype(sample()[axis], np.float64) * scale for axis in "xyz"}
    path = write(tmp_path / "hits.root", columns | {"layer": columns["layer"] + shift})
    assert " ".join(f"--set input.{key}={value}" for key, value in fix.items()) in refusal(path)
    assert_equal(streamed(path, its2(**fix)), expected())


def test_a_tiny_first_frame_does_not_hide_the_unit(tmp_path):
    columns = {name: np.tile(flat(column), 4) for name, column in sample().items()}
    columns |= {axis: columns[axis] * 10 for axis in "xyz"}
    jagged = {name: ak.unflatten(values, [0, 1, len(values) - 1]) for name, values in columns.items()}
    assert "input.unit=mm" in refusal(write(tmp_path / "hits.root", jagged))


def test_hits_of_another_detector_are_refused_unless_the_check_is_off(tmp_path):
    message = refusal(write(tmp_path / "its2.root", sample()), GENERIC)
    assert "another detector" in message
    assert "--config its2" in message
    path = write(tmp_path / "big.root", sample() | {axis: sample()[axis] * 3 for axis in "xy"})
    assert "tracker init" in refusal(path)
    assert_equal(streamed(path, its2(check=False))["x"], flat(sample()["x"] * 3))


@pytest.mark.parametrize("rntuple", [False, True])
@pytest.mark.parametrize(
    ("branch", "value", "cause"),
    [
        ("x", float("nan"), "is nan: not a finite"),
        ("z", float("-inf"), "is -inf: not a finite"),
        ("y", 1e300, "is 1e+300: not a finite"),
        ("sensor_phi", float("nan"), "is nan: not a finite"),
        ("layer", 7, "is 7: outside the config's layers 0 to 6"),
        ("layer", -1, "is -1: outside"),
        ("layer", 65536, "is 65536: outside"),
        ("layer", 1.5, "is 1.5: not a whole number"),
    ],
)
def test_a_bad_value_marks_its_frame_alone(branch, value, cause, rntuple, tmp_path):
    columns = sample() | {branch: with_value(sample()[branch], 7, 2, value)}
    path = write(tmp_path / "hits.root", columns, rntuple=rntuple)
    got, want = streamed(path, chunk_hits=1500), expected()
    index = want["counts"][:7].sum() + 2
    assert list(got["faults"]) == [7]
    assert got["faults"][7].startswith(f"{branch!r} of hit {index} {cause}")
    assert_equal(np.delete(got[branch], index), np.delete(want[branch], index))
    assert_equal(joined([frames_from_array(read_hits(path, ITS2), ITS2)]), got)


def test_branches_of_unequal_length_mark_their_frame_and_keep_the_others_aligned(tmp_path):
    z = sample()["z"].tolist()
    z[4].pop()
    z[5].append(1.0)
    got, want = streamed(write(tmp_path / "hits.root", sample() | {"z": z})), expected()
    assert list(got["faults"]) == [4, 5]
    assert f"unequal length: 'z' has {len(z[4])} values and 'x' has {len(z[4]) + 1}" in got["faults"][4]
    good = ~np.isin(np.repeat(want["ids"], want["counts"]), [4, 5])
    assert_equal(got["z"][good], want["z"][good])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"x,y,z,layer\n2.3,0,0,0\n2.3,0", "line 3 has 2 fields, and the header has 4"),
        (b"x,y,z,layer\n2.3,0,0,0\n\n2.3,,0,0\n", "column 'y' has '' on line 4"),
        (b"x;y;z;layer\n2,3;0;0;0\n", "'2,3' on line 2, which is not a number; write numbers with a decimal point"),
        (b"x,y,z,layer\n#N/A,0,0,0\n", "column 'x' has '#N/A' on line 2"),
        (b"x,x,y,z,layer\n1,2,0,0,0\n", "'x' is named twice"),
        (b"\n\n", "empty"),
        (gzip.compress(b"x,y,z,layer\n" * 50, mtime=0)[:-10], "cannot be read"),
    ],
)
def test_bad_csv_names_the_line(content, cause, tmp_path):
    (tmp_path / "hits.csv").write_bytes(content)
    assert cause in refusal(tmp_path / "hits.csv")


@pytest.mark.parametrize(
    "content",
    [
        '\ufeff"X"; "Y"; "Z"; "Layer"; note\r\n2.25; 0; 1e0; 0; inner\r\n;;;;\r\n'.encode(),
        "# made by hand\n\nx\ty\tz\tlayer\n2.25\t0\t1\t0.0".encode("utf-16"),
    ],
)
def test_csv_as_spreadsheets_save_it(content, tmp_path):
    (tmp_path / "hits.csv").write_bytes(content)
    assert read_hits(tmp_path / "hits.csv", ITS2).tolist() == [{"x": [2.25], "y": [0], "z": [1], "layer": [0]}]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.data())
def test_damage_anywhere_gives_hits_or_a_tracker_error(good_bytes, tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "damaged.root"
    path.write_bytes(good_bytes)
    overwritten(path, data.draw(st.integers(0, 9000) | st.integers(0, len(good_bytes) - 8)))
    try:
        got = streamed(path)
    except TrackerError as error:
        assert str(path) in str(error)
        # What uproot learns from a damaged file must not spoil the next.
        assert len(streamed(FIXTURES / "vectors.root")["counts"]) == 60
    else:
        assert np.isfinite(got["x"]).all()
        assert len(got["x"]) == len(got["layer"]) == got["counts"].sum()
