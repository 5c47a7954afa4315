"""The optional columns of a hit take one route from the reader to the kernels and the filters."""

import awkward as ak
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from input_files import ITS2, flat, its2, one_row_per_hit, sample, with_value, write, write_csv

import tracker
from tracker import stages
from tracker.algorithm import _hit_columns
from tracker.data import OPTIONAL_HIT_COLUMNS, HitColumn
from tracker.io import frames_from_array, open_hits
from tracker.pipeline import _engine

COUNTS = ak.num(sample()["x"])
# No float holds these exactly, so they survive only as integers.
MODULES = 2**60 + 7 * np.arange(ak.sum(COUNTS))


def with_module(values=MODULES, name="module"):
    return sample() | {name: ak.unflatten(values, COUNTS)}


def array_of(columns):
    return ak.zip(columns, depth_limit=1)


def tracks_of(columns, config=ITS2, **options):
    return tracker.reconstruct(array_of(columns), config, backend="cpu", **options).tracks.tolist()


@pytest.mark.parametrize("form", ["tree", "rntuple", "flat tree", "csv", "parquet"])
def test_module_is_read_exactly_from_every_format(tmp_path, form):
    rows = one_row_per_hit(with_module())
    if form == "csv":
        path = write_csv(tmp_path / "hits.csv", rows)
    elif form == "parquet":
        ak.to_parquet(ak.zip(rows), path := tmp_path / "hits.parquet")
    else:
        path = write(tmp_path / "hits.root", rows if form == "flat tree" else with_module(), rntuple=form == "rntuple")
    module = flat(tracker.read_hits(path, ITS2).module)
    assert module.dtype == np.int64 and np.array_equal(module, MODULES)


def test_module_can_be_named_and_switched_off(tmp_path):
    path = write(tmp_path / "hits.root", with_module(MODULES % 100, "stave") | with_module())
    assert np.array_equal(flat(tracker.read_hits(path, its2(module="stave")).module), MODULES % 100)
    assert "module" not in tracker.read_hits(path, its2(module="")).fields


def test_a_gap_means_no_module(tmp_path):
    rows = one_row_per_hit(with_module(MODULES % 100))
    rows["module"] = np.where(np.arange(len(MODULES)) == 5, "", rows["module"].astype(str))
    module = flat(tracker.read_hits(write_csv(tmp_path / "hits.csv", rows), ITS2).module)
    assert module[4:7].tolist() == [MODULES[4] % 100, -1, MODULES[6] % 100]


@pytest.mark.parametrize("held", ["text", "fractions", "one for each frame", "other lengths"])
def test_a_column_that_only_has_the_name_is_left_unread(tmp_path, held):
    if held == "text":
        path = write_csv(tmp_path / "hits.csv", one_row_per_hit(sample()) | {"module": ["B0_L1"] * len(MODULES)})
    else:
        module = {
            "fractions": ak.unflatten(MODULES % 100 / 8, COUNTS),
            "one for each frame": np.arange(len(COUNTS)),
            "other lengths": ak.Array([[1, 2]] * len(COUNTS)),
        }[held]
        path = write(tmp_path / "hits.root", sample() | {"module": module})
    assert tracker.read_hits(path, ITS2).tolist() == array_of(sample()).tolist()
    with open_hits(path, ITS2) as source:
        assert source.notes == ["'module' is not read, since it is not a whole number for each hit"]
    with pytest.raises(tracker.TrackerError, match="'module'"):
        tracker.reconstruct(tracker.read_hits(path, its2(module="module")), ITS2, backend="cpu")


def test_a_fraction_in_an_array_is_refused():
    module = with_value(ak.unflatten(MODULES % 100, COUNTS), 1, 2, 0.5)
    with pytest.raises(tracker.TrackerError, match=rf"frame 1: 'module' of hit {COUNTS[0] + 2} is 0.5: not a whole"):
        tracks_of(sample() | {"module": module})


def test_module_changes_no_track():
    keep_all = {"cells": lambda rows: rows["module"][:, 0] >= 0}
    assert tracks_of(with_module()) == tracks_of(sample()) == tracks_of(with_module(), filters=keep_all)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_filters_see_each_hits_own_values(backend):
    columns, seen = {name: column[:3] for name, column in with_module().items()}, []

    def note(rows):
        seen.append([np.array(rows[name].tolist()) for name in ("hit_index", "module", "sensor_phi")])
        assert "module" in rows and "sigma_u" not in rows
        return rows["module"][:, 0] >= 0

    filters = dict.fromkeys(["tracklets", "cells", "roads"], note)
    config = tracker.load_config("its2-fast", {"readout.continuous": backend == "cpu"})
    tracker.reconstruct(array_of(columns), config, backend, threads=2, frames_per_batch=2, filters=filters)
    assert {2, 3} < {index.shape[1] for index, _, _ in seen}
    for index, module, angle in seen:
        assert np.array_equal(module, np.where(index < 0, -1, MODULES[index]))
        assert np.array_equal(angle, np.where(index < 0, np.nan, flat(columns["sensor_phi"])[index]), equal_nan=True)


def test_a_filter_keeps_a_module_out_of_the_search():
    module = flat(sample()["layer"]).astype(np.int64) * 2 + (flat(sample()["x"]) > 0)
    masked = {"tracklets": lambda rows: (rows["module"] != 12).all(axis=1)}
    before, after = (tracks_of(with_module(module), filters=filters) for filters in (None, masked))
    on_it = [sum(12 in module[track["hit_index"]] for track in tracks) for tracks in (before, after)]
    assert on_it[0] > 20 and on_it[1] == 0


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ((*OPTIONAL_HIT_COLUMNS, HitColumn("charge", "error", 0)), "'charge' reaches no kernel"),
        ((*OPTIONAL_HIT_COLUMNS[:-1], HitColumn("module", "angle", 0)), "'module' reaches no kernel"),
        (OPTIONAL_HIT_COLUMNS[:-1], "'module' is not declared"),
    ],
)
def test_a_column_that_reaches_no_kernel_stops_the_plan(monkeypatch, columns, message):
    monkeypatch.setattr(_hit_columns, "OPTIONAL_HIT_COLUMNS", columns)
    tracker.release_memory()
    with pytest.raises(tracker.TrackerError, match=message):
        tracks_of(sample())


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.floats(0, 1), st.floats(0, 1))
def test_hits_keep_their_numbers_and_frames_when_others_are_left_out(seed, first_share, second_share):
    whole = frames = frames_from_array(array_of(with_module()), ITS2)
    random, expected = np.random.default_rng(seed), np.arange(len(MODULES))
    for share in (first_share, second_share):
        keep = random.random(len(frames.x)) < share
        frames, expected = frames.only(keep), expected[keep]
    assert np.array_equal(frames.indices(), expected)
    assert all(np.array_equal(frames.columns[name], column[expected]) for name, column in whole.columns.items())
    frame_of = np.repeat(whole.ids, COUNTS)
    assert np.array_equal(np.repeat(frames.ids, np.diff(frames.offsets)), frame_of[expected])


def test_files_arrays_and_stages_all_pass_the_steps_before_the_index(monkeypatch, tmp_path):
    from tracker.cli import main

    def drop_and_move(frames):
        kept = frames.only(frames.optional["module"] % 11 != 0)
        return kept.with_columns({"z": kept.z + np.float32(0.25)})

    keep = MODULES % 11 != 0
    by_hand = {name: column[ak.unflatten(keep, COUNTS)] for name, column in sample().items()}
    by_hand["z"] = by_hand["z"] + np.float32(0.25)
    by_hand["hit_index"] = ak.unflatten(np.flatnonzero(keep), ak.num(by_hand["z"]))
    expected = tracker.reconstruct(array_of(by_hand), ITS2, backend="cpu").tracks
    index = stages.index(array_of(by_hand), ITS2, backend="cpu")

    monkeypatch.setattr(_engine, "steps_before_index", lambda *_, **__: [drop_and_move])
    hits, output = array_of(with_module()), str(tmp_path / "tracks.root")
    assert len(expected) > 100 and tracks_of(with_module()) == expected.tolist()
    assert stages.index(hits, ITS2, backend="cpu").tolist() == index.tolist()
    assert stages.fit(hits, ITS2, expected, backend="cpu").tracks.hit_index.tolist() == expected.hit_index.tolist()
    path = write(tmp_path / "hits.root", with_module())
    assert main(["run", path, "--config", "its2", "-o", output, "--backend", "cpu"]) == 0
    assert tracker.analysis.read_result(output).tracks.tolist() == expected.tolist()
