"""ACTS's Parquet hits have a row for each true crossing, and NaN where that was not digitised."""

import awkward as ak
import numpy as np
import pytest
from input_files import GENERIC, flat, generic, generic_hits, streamed, write_parquet
from numpy.testing import assert_allclose, assert_equal

from tracker import TrackerError, read_hits
from tracker.cli import main
from tracker.config import Input
from tracker.io import open_hits, survey_hits

HITS = generic_hits()
COUNT = len(HITS["x"])
LACKING = np.arange(COUNT) % 7 == 3


def crossings(path, lacking=LACKING, **changes):
    columns = {axis: np.where(lacking, np.nan, HITS[axis]) for axis in "xyz"}
    columns |= {f"true_{axis}": HITS[axis] for axis in "xyz"}
    columns |= {name: HITS[name] for name in ("volume_id", "layer_id")} | {"surface_id": np.ones(COUNT, int)} | changes
    lists = {name: ak.unflatten(values, [100, COUNT - 100]) for name, values in columns.items()}
    return write_parquet(path / "simhits.parquet", {"event_id": [5, 4]} | lists)


@pytest.mark.parametrize("by_label", [False, True])
def test_a_crossing_that_was_not_digitised_keeps_its_index_and_lies_on_no_layer(tmp_path, by_label):
    pairs = dict(sorted(zip(HITS["layer"], np.c_[HITS["volume_id"], HITS["layer_id"]].tolist(), strict=True)))
    config, path = generic(layer_labels=list(pairs.values())) if by_label else GENERIC, crossings(tmp_path)
    with open_hits(path, config) as source:
        assert "ACTS" in source.notes[0] and "TrackML" not in source.notes[0]
    got = streamed(path, config, chunk_hits=120)
    assert_equal([got["faults"], got["ids"], got["index"]], [{}, [5, 4], np.arange(COUNT)])
    assert_equal(got["layer"], np.where(LACKING, -1, HITS["layer"]))
    assert_allclose(got["z"], np.where(LACKING, 0, HITS["z"] / 10), rtol=1e-6)


def test_it_is_in_no_range_that_inspect_and_init_measure(tmp_path, capsys):
    path = crossings(tmp_path)
    assert_equal(survey_hits(path, Input()).frames.indices(), np.flatnonzero(~LACKING))
    assert main(["inspect", path]) == 0
    out = capsys.readouterr().out
    assert f"{LACKING.sum()} of them were not digitised" in out and " 0.000" not in out and "0 bad" in out


def test_a_position_that_is_only_partly_missing_is_a_fault(tmp_path):
    assert list(streamed(crossings(tmp_path, y=np.r_[np.nan, HITS["y"][1:]]), GENERIC)["faults"]) == [5]


def test_a_job_without_clusters_points_to_the_true_positions(tmp_path):
    path = crossings(tmp_path, lacking=True)
    with pytest.raises(TrackerError, match=r"without clusters.*input\.x=true_x"):
        read_hits(path, GENERIC)
    assert_equal(flat(read_hits(path, generic(x="true_x", y="true_y", z="true_z")).layer), HITS["layer"])
