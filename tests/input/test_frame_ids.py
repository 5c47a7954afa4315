"""Frames that a file's ids do not tell apart are mended or refused, and never merged without a word."""

import awkward as ak
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from input_files import flat, its2, one_row_per_hit, sample, write, write_csv, write_parquet

from tracker import TrackerError, read_hits, reconstruct
from tracker.io import open_hits


def rows(frame="event"):
    return one_row_per_hit(sample(), frame)


def twice(columns):
    return {name: np.tile(values, 2) for name, values in columns.items()}


def sizes(path, **keys):
    return ak.num(read_hits(path, its2(**keys)).x).tolist()


def notes(path, **keys):
    with open_hits(path, its2(**keys)) as source:
        return " ".join(source.notes)


SIZES = ak.num(sample()["x"]).tolist()


@pytest.mark.parametrize("name", ["run", "runNumber", "run_id"])
@pytest.mark.parametrize("save", [write, write_csv])
def test_runs_that_share_event_ids_stay_apart(tmp_path, name, save):
    columns = twice(rows()) | {name: np.repeat([7, 8], sum(SIZES))}
    path = save(tmp_path / ("a.root" if save is write else "a.csv"), columns)
    hits = read_hits(path, its2())
    assert ak.num(hits.x).tolist() == 2 * SIZES
    assert hits.frame.tolist() == [*range(700, 712), *range(800, 812)] and "100 * " in notes(path)


def test_runs_with_ids_of_their_own_keep_them(tmp_path):
    columns = rows() | {"run": rows()["event"] // 5}
    path = write(tmp_path / "a.root", columns)
    assert sizes(path) == SIZES and "frame" not in read_hits(path, its2()).fields


def test_joined_files_are_refused_with_the_setting_that_decides(tmp_path):
    path = write(tmp_path / "a.root", twice(rows()))
    with pytest.raises(TrackerError, match=r"ids in 'event' repeat.*input.repeated_ids=split"):
        sizes(path)
    assert sizes(path, repeated_ids="split") == 2 * SIZES
    assert sizes(path, repeated_ids="merge") == [2 * size for size in SIZES]


@settings(derandomize=True, max_examples=12, deadline=None)
@given(st.sampled_from(["layer", "barrel", "side", "random"]), st.integers(0, 1000))
def test_the_parts_of_a_frame_are_joined_in_any_order(tmp_path_factory, by, seed):
    columns, rng = rows(), np.random.default_rng(seed)
    key = {
        "layer": rng.permutation(7)[columns["layer"]],
        "barrel": columns["layer"] < 3,
        "side": columns["z"] > 0,
        "random": rng.random(sum(SIZES)),
    }[by]
    order = np.argsort(key, kind="stable")
    path = write(tmp_path_factory.mktemp("parts") / "a.root", {name: own[order] for name, own in columns.items()})
    assert sizes(path) == SIZES


def test_rounded_ids_are_refused_and_exact_floats_are_not(tmp_path):
    for first, name in [(2**24 - 12, "exact.root"), (2**24 + 2, "rounded.root")]:
        write(tmp_path / name, rows() | {"event": (rows()["event"] + first).astype(np.float32)})
    assert sizes(tmp_path / "exact.root") == SIZES
    with pytest.raises(TrackerError, match="ids in 'event' are rounded"):
        sizes(tmp_path / "rounded.root")
    spelled = write_csv(tmp_path / "a.csv", rows() | {"event": [f"{5e7 + n:g}" for n in rows()["event"] * 50 + 100]})
    with pytest.raises(TrackerError, match="ids in 'event' are rounded"):
        sizes(spelled)


@pytest.mark.parametrize("name", ["evt", "EventNumber", "header.event", "fEventID"])
def test_an_id_beside_the_lists_is_found(tmp_path, name):
    path = write(tmp_path / "a.root", sample() | {name: np.arange(12) + 40})
    assert read_hits(path, its2()).frame.tolist() == list(range(40, 52))


def test_an_id_that_is_not_read_is_named(tmp_path):
    assert "my_event_key" in notes(write(tmp_path / "a.root", sample() | {"my_event_key": np.arange(12)}))


SAVERS = {"a.root": write, "a.csv": write_csv, "a.parquet": write_parquet}


@pytest.mark.parametrize("file", SAVERS)
@pytest.mark.parametrize("name", ["Event ID", "event number", "Evt-No", "Event #", "frame_number"])
def test_blanks_and_punctuation_in_the_name_of_the_id_do_not_count(tmp_path, file, name):
    assert sizes(SAVERS[file](tmp_path / file, rows(name))) == SIZES


@pytest.mark.parametrize("file", ["a.csv", "a.parquet"])
@pytest.mark.parametrize(
    ("name", "spell", "order"),
    [
        ("trigger", lambda ids: ids, "file"),
        ("Ereignis Nr", lambda ids: 198 * ids, "layer"),
        ("k", lambda ids: ids % 2, "random"),
        ("hit_trigger", lambda ids: ids, "random"),
        ("time", lambda ids: 0.125 + ids, "file"),
        ("tag", lambda ids: np.char.add("shot ", ids.astype(str)), "file"),
        ("date", lambda ids: ids.astype("datetime64[s]"), "file"),
    ],
)
def test_events_under_an_unknown_name_are_never_merged(tmp_path, file, name, spell, order):
    columns = rows(name)
    key = {"file": columns[name], "layer": columns["layer"], "random": np.random.default_rng(0).random(sum(SIZES))}
    columns[name] = spell(columns[name])
    path = SAVERS[file](tmp_path / file, {k: own[np.argsort(key[order], kind="stable")] for k, own in columns.items()})
    with pytest.raises(TrackerError, match=f"several events, numbered by '{name}'. If so, pass --set '?input.frame="):
        sizes(path)
    assert sizes(path, frame="") == [sum(SIZES)]
    if columns[name].dtype.kind == "i":
        assert sizes(path, frame=name) == np.unique(columns[name], return_counts=True)[1].tolist()


@pytest.mark.parametrize("file", ["a.csv", "a.parquet"])
def test_one_event_needs_no_id_whatever_else_describes_its_hits(tmp_path, file):
    columns, rng, count = rows("particle_id"), np.random.default_rng(0), sum(SIZES)
    columns |= {name: rng.integers(0, 5, count) for name in ("Cluster size", "charge", "stave", "q")}
    columns |= {"id": np.arange(count), "spill": np.full(count, 7), "u": rng.random(count).round(1)}
    columns |= {"shell": columns["layer"] * 2, "group": np.where(columns["layer"] < 3, "inner", "outer")}
    assert sizes(SAVERS[file](tmp_path / file, columns)) == [count]


def test_an_entry_with_the_hits_of_several_events_is_refused(tmp_path):
    path = write(tmp_path / "a.root", sample() | {"event": ak.local_index(sample()["x"]) // 50})
    with pytest.raises(TrackerError, match=r"entry \d+ has several ids in 'event'.*input.frame="):
        sizes(path)
    assert sizes(path, frame="") == SIZES


def padded():
    return {name: ak.fill_none(ak.pad_none(own, max(SIZES), clip=True), own[0, 0]) for name, own in sample().items()}


@pytest.mark.parametrize("name", ["n", "nHits", "hit_count"])
def test_arrays_of_a_fixed_size_end_at_their_count(tmp_path, name):
    hits = read_hits(write(tmp_path / "a.root", padded() | {name: np.array(SIZES)}, step=5), its2())
    assert ak.num(hits.x).tolist() == SIZES and np.array_equal(flat(hits.z), flat(sample()["z"]))


def test_a_count_that_is_in_doubt_or_too_large_is_named(tmp_path):
    path = write(tmp_path / "a.root", padded() | {"n": np.array(SIZES), "size": np.array(SIZES) + 1})
    with pytest.raises(TrackerError, match=r"could be in n, size.*input.count"):
        sizes(path)
    with pytest.raises(TrackerError, match="no count for arrays of"):
        sizes(path, count="size")
    assert sizes(path, count="n") == SIZES


def test_two_objects_with_hits_need_a_choice(tmp_path):
    path = write(tmp_path / "a.root", {f"{n}.{name}": own for n in ("truth", "reco") for name, own in sample().items()})
    with pytest.raises(TrackerError, match=r"'truth' and 'reco'.*input.collections"):
        sizes(path)
    assert sizes(path, collections="reco") == SIZES


def test_angles_in_degrees_make_their_frames_bad(tmp_path):
    path = write(tmp_path / "a.root", sample() | {"sensor_phi": sample()["sensor_phi"] * (180 / np.pi)})
    with pytest.raises(TrackerError, match=r"sensor_phi.*degrees"):
        reconstruct(read_hits(path, its2()), its2())
