"""However the same hits are stored, the reconstruction gets the same bits."""

import awkward as ak
import numpy as np
import pytest
import uproot
from hypothesis import given, settings, strategies as st
from input_files import (
    FIXTURES,
    ITS2,
    add_tree,
    expected,
    its2,
    joined,
    one_row_per_hit,
    sample,
    streamed,
    write,
    write_csv,
)
from numpy.testing import assert_equal

from tracker import TrackerError, read_hits
from tracker.io import frames_from_array, open_hits
from tracker.io.hits import _frame_ids, _framing


def retyped(dtype, *names):
    return sample() | {name: ak.values_astype(column, dtype) for name, column in sample(names).items()}


def two_cycles(path):
    with uproot.recreate(path) as file:
        add_tree(file, "hits", {name: column[:2] for name, column in sample().items()})
        add_tree(file, "hits", sample())
    return str(path)


FORMS = {
    "tree": lambda path: write(path, sample(), step=5),
    "rntuple": lambda path: write(path, sample(), rntuple=True, step=5),
    "rntuple of records": lambda path: write(path, {"hit": ak.zip(sample())}, rntuple=True),
    "double": lambda path: write(path, retyped(np.float64, "x", "y", "z", "sensor_phi")),
    **{
        f"layer as {dtype}": lambda path, dtype=dtype: write(path, retyped(dtype, "layer"))
        for dtype in ("int8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32")
    },
    **{
        f"compressed by {codec}": lambda path, codec=codec: write(path, sample(), compression=codec)
        for codec in (None, uproot.LZMA(1), uproot.LZ4(1), uproot.ZSTD(1))
    },
    "flat with frame": lambda path: write(path, one_row_per_hit(sample()), step=1000),
    "flat with event": lambda path: write(path, one_row_per_hit(sample(), "Event")),
    "flat rntuple": lambda path: write(path, one_row_per_hit(sample()), rntuple=True, step=1000),
    "csv": lambda path: write_csv(path.with_suffix(".csv"), one_row_per_hit(sample())),
    "gzipped csv": lambda path: write_csv(path.with_suffix(".csv.gz"), one_row_per_hit(sample())),
    "upper case": lambda path: write(path, {name.upper(): column for name, column in sample().items()}, "Hits"),
    "extra branches": lambda path: write(path, sample() | {"run": np.arange(12), "charge": sample()["x"]}),
    "two cycles": two_cycles,
    "another name": lambda path: write(path, sample(), "clusters", others={"collisions": dict.fromkeys("xyz", (0.0,))}),
    "sub-directory": lambda path: write(path, sample(), "run1/its/hits"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_frames(form, tmp_path):
    path = FORMS[form](tmp_path / "hits.root")
    assert_equal(streamed(path, chunk_hits=1500), expected())
    assert_equal(joined([frames_from_array(read_hits(path, ITS2), ITS2)]), expected())


@pytest.mark.parametrize(
    "tree",
    [
        *("counted_arrays", "fixed_arrays", "leaflist", "ntuple", "rntuple_event"),
        *("split_object", "split_object_with_dot", "split_event", "split_vector"),
    ],
)
def test_every_form_that_root_wrote_gives_the_hits_of_its_macro(tree):
    got, counts = streamed(f"{FIXTURES / 'root_forms.root'}:{tree}"), [7, 21, 14, 28]
    assert (got["ids"].tolist(), got["counts"].tolist()) == ([100, 101, 102, 103], counts)
    assert got["z"].tolist() == [hit / 4 - 3 for count in counts for hit in range(count)]
    assert got["layer"].tolist() == [7 * hit // count for count in counts for hit in range(count)]


def test_columns_have_the_types_that_the_kernels_take(tmp_path):
    with open_hits(write(tmp_path / "hits.root", retyped(np.float64, "x", "layer")), ITS2) as source:
        frames = next(source.frames(3, 4))
    types = {
        name: (vars(frames) | frames.columns)[name].dtype
        for name in ("ids", "offsets", "x", "y", "layer", "sensor_phi")
    }
    assert list(types.values()) == [np.dtype(name) for name in ("i8", "i8", "f4", "f4", "i2", "f4")]


def test_sensor_phi_is_optional_and_can_be_ignored(tmp_path):
    bare = sample(("x", "y", "z", "layer"))
    assert_equal(streamed(write(tmp_path / "bare.root", bare)), expected(bare))
    assert_equal(streamed(write(tmp_path / "full.root", sample()), its2(sensor_phi="")), expected(bare))


def test_the_input_table_maps_other_names_units_and_numbering(tmp_path):
    hits = sample()
    columns = {f"pos_{axis}": ak.values_astype(hits[axis], np.float64) * 10 for axis in "xyz"}
    columns |= {"plane": hits["layer"] + 1, "normal": hits["sensor_phi"], "spill": np.arange(12) * 7 + 2**40}
    config = its2(
        x="pos_x", y="pos_y", z="pos_z", layer="plane", sensor_phi="normal", frame="spill", unit="mm", first_layer=1
    )
    assert_equal(streamed(write(tmp_path / "hits.root", columns, "t"), config), expected() | {"ids": columns["spill"]})


def test_repeated_event_ids_give_way_to_entry_numbers_with_a_note(tmp_path):
    with open_hits(write(tmp_path / "hits.root", sample() | {"event": np.arange(12) % 6}), ITS2) as source:
        assert next(source.frames()).ids.tolist() == list(range(12))
        assert "numbered by entry" in source.notes[0]


@pytest.mark.parametrize("rntuple", [False, True])
@pytest.mark.parametrize("counts", [[], [0, 0, 0], [1], [0, 2, 0]])
def test_files_with_few_or_no_hits_are_valid(counts, rntuple, tmp_path):
    columns = {
        name: ak.unflatten(ak.flatten(column)[: sum(counts)], np.array(counts, int))
        for name, column in sample().items()
    }
    path = write(tmp_path / "hits.root", columns, rntuple=rntuple)
    assert streamed(path)["counts"].tolist() == counts
    assert np.diff(frames_from_array(read_hits(path, ITS2), ITS2).offsets).tolist() == counts


def test_a_flat_tree_with_no_rows_has_no_frames(tmp_path):
    path = write(tmp_path / "hits.root", {name: values[:0] for name, values in one_row_per_hit(sample()).items()})
    assert len(streamed(path)["ids"]) == len(read_hits(path, ITS2)) == 0


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Returns several files, each with the order of its rows."""
    folder, rows = tmp_path_factory.mktemp("stored"), one_row_per_hit(sample())
    random = np.random.default_rng(0)
    orders = {
        "in order": np.arange(len(rows["x"])),
        "events shuffled": np.argsort(random.permutation(12)[rows["frame"]], kind="stable"),
        "rows shuffled": random.permutation(len(rows["x"])),
    }
    files = [
        (write(folder / f"{name}.root", {key: values[order] for key, values in rows.items()}, step=900), order)
        for name, order in orders.items()
    ]
    for rntuple in (False, True):
        files.append((write(folder / f"{rntuple}.root", sample(), rntuple=rntuple, step=5), orders["in order"]))
    return files


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.integers(0, 4), st.integers(0, 13), st.integers(0, 13), st.integers(1, 4000), st.sampled_from([257, 65536]))
def test_any_range_in_any_chunks_has_the_ids_and_indices_of_the_whole_file(stored, which, start, stop, chunk, window):
    path, order = stored[which]
    rows = {name: values[order] for name, values in one_row_per_hit(sample()).items()}
    index = np.argsort(rows["frame"], kind="stable")
    index = index[(rows["frame"][index] >= start) & (rows["frame"][index] < stop)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_frame_ids, "SCAN_ENTRIES", window)
        patch.setattr(_framing, "SCAN_ENTRIES", window)
        patch.setattr(_framing, "_HELD_BYTES", 5000)
        with open_hits(path, ITS2) as source:
            runs = list(source.frames(start, stop, chunk))
    assert all(len(run.x) <= chunk or len(run) == 1 for run in runs)
    got = joined(runs)
    assert_equal(got["index"], index)
    assert_equal(np.repeat(got["ids"], got["counts"]), rows["frame"][index])
    assert_equal([got["x"], got["layer"]], [rows["x"][index], rows["layer"][index]])


def test_read_hits_carries_ids_and_indices_only_where_they_differ_and_never_truth(tmp_path):
    rows = one_row_per_hit(sample(("x", "y", "z", "layer", "particle_id")))
    assert read_hits(write(tmp_path / "plain.root", rows), ITS2).fields == ["x", "y", "z", "layer"]
    path = write(tmp_path / "reversed.root", rows | {"frame": 100 - rows["frame"]})
    hits = read_hits(path, ITS2)
    assert hits.frame.tolist() == list(range(89, 101))
    assert_equal(joined([frames_from_array(hits, ITS2)]), streamed(path))


@pytest.mark.parametrize("build", [ak.Array, ak.zip, lambda columns: ak.Array(ak.zip(columns).tolist())])
def test_arrays_of_columns_or_of_records_give_the_same_frames(build):
    assert_equal(joined([frames_from_array(build(sample()), ITS2)]), expected())


def test_a_sliced_and_masked_array_is_read_as_it_appears():
    hits = ak.zip(sample())[3:9]
    hits = hits[hits.layer != 2][::-1]
    assert_equal(joined([frames_from_array(hits, ITS2)]), expected({name: hits[name] for name in hits.fields}))


@pytest.mark.parametrize(
    ("hits", "message"),
    [
        ("hits.root", "read_hits reads a file"),
        (ak.Array(sample())[0], r"hits\[i : i \+ 1\]"),
        (ak.Array(sample("xyz")), "no field 'layer'; it has x, y, z"),
        (ak.Array(one_row_per_hit(sample())), "'x' must hold a list for each frame"),
        (ak.Array([{"x": [None], "y": [1.0], "z": [1.0], "layer": [0]}]), "'x' holds"),
        (ak.Array([{"x": ["a"], "y": [1.0], "z": [1.0], "layer": [0]}]), "'x' holds"),
        (ak.Array(sample() | {axis: sample()[axis] * 10 for axis in "xyz"}), "look like mm"),
    ],
)
def test_an_array_that_is_not_hits_is_explained(hits, message):
    with pytest.raises(TrackerError, match=message):
        frames_from_array(hits, ITS2)
