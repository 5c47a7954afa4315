"""From file to tracks: the form of the input changes ids and indices as it should, and nothing else."""

import awkward as ak
import numpy as np
import pytest
import uproot
from input_files import ITS2, flat, its2, one_row_per_hit, sample, write, write_csv
from numpy.testing import assert_equal

from tracker import read_hits, reconstruct
from tracker.cli import main


def columns_of(tracks):
    return {name: flat(tracks[name]) for name in ("frame", "pt", "phi", "cov", "vertex", "hit_index")}


def run(path, *options):
    output = f"{path}.tracks.root"
    fixed = ["--config=its2", "--backend=cpu", "--threads=1", "--frames-per-batch=5"]
    assert main(["run", path, "-o", output, *fixed, *options]) == 0
    with uproot.open(output) as file:
        return columns_of(file["tracks"].arrays())


@pytest.fixture(scope="module")
def reference():
    tracks = reconstruct(ak.Array(sample()), ITS2, backend="cpu", threads=1).tracks
    assert len(tracks) > 100
    return tracks


def test_an_rntuple_and_a_csv_file_give_the_same_bits(reference, tmp_path):
    assert_equal(run(write(tmp_path / "hits.root", sample(), rntuple=True, step=7)), columns_of(reference))
    assert_equal(run(write_csv(tmp_path / "hits.csv", one_row_per_hit(sample()))), columns_of(reference))


def test_shuffled_rows_keep_their_ids_and_file_indices_in_the_command_and_in_python(reference, tmp_path):
    rows = one_row_per_hit(sample(), "event")
    rows["event"] += 2**40
    order = np.random.default_rng(0).permutation(len(rows["x"]))
    path = write(tmp_path / "hits.root", {name: values[order] for name, values in rows.items()})
    want = columns_of(reference)
    want |= {"frame": want["frame"] + 2**40, "hit_index": np.argsort(order)[want["hit_index"]]}
    assert_equal(run(path), want)
    config = its2(smear=True, seed=3)
    smeared = reconstruct(read_hits(path, config), config, backend="cpu", threads=1).tracks
    assert_equal(run(path, "--overwrite", "--set=input.smear=true", "--set=input.seed=3"), columns_of(smeared))


def test_hit_indices_past_2_to_the_31_reach_the_tracks(reference):
    index = ak.unflatten(np.arange(len(flat(sample()["x"]))) + 2**32 - 100, ak.num(sample()["x"]))
    tracks = reconstruct(ak.Array(sample() | {"hit_index": index}), ITS2, backend="cpu", threads=1).tracks
    assert_equal(flat(tracks.hit_index), flat(reference.hit_index) + 2**32 - 100)


def test_without_sensor_phi_nearly_the_same_tracks_are_found(reference):
    tracks = reconstruct(ak.Array(sample(("x", "y", "z", "layer"))), ITS2, backend="cpu", threads=1).tracks
    ours, theirs = ({tuple(hits) for hits in found.hit_index.tolist()} for found in (tracks, reference))
    assert len(ours & theirs) > 0.9 * len(ours | theirs)


def test_the_its2_preset_accepts_the_radii_of_the_real_detector():
    real = [(2.24, 2.65), (3.01, 3.45), (3.78, 4.2), (19.6, 19.97), (24.54, 24.88), (34.38, 34.67), (39.33, 39.61)]
    hits = {"x": [np.ravel(real)], "y": [np.zeros(14)], "z": [np.zeros(14)], "layer": [np.arange(14) // 2]}
    assert reconstruct(ak.Array(hits), ITS2, backend="cpu", threads=1).frames.n_off_layer.tolist() == [0]
