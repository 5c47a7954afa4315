"""`tracker inspect` shows what a file holds, even one that cannot be tracked, and finds the beam."""

import re

import numpy as np
import pytest
import uproot
from input_files import ITS2, SAMPLE, expected, flat, generic_hits, sample, with_value, write, write_csv

from tracker import read_hits, simulate
from tracker.cli import main


def inspect(capsys, *words, code=0):
    assert main(["inspect", *map(str, words)]) == code
    printed = capsys.readouterr()
    return re.sub(r" +", " ", printed.out + printed.err)


def test_counts_and_extents_are_those_of_the_hits(tmp_path, capsys):
    text, hits = inspect(capsys, write(tmp_path / "hits.root", sample(), rntuple=True)), expected()
    assert "hits (RNTuple, 12 entries): x, y, z, layer, sensor_phi" in text
    assert f"hits {len(hits['x']):,} (at most {hits['counts'].max():,} in a frame)" in text
    r, z = (values[hits["layer"] == 3].astype(float) for values in (np.hypot(hits["x"], hits["y"]), hits["z"]))
    assert f" 3 {len(r):,} {r.min():.3f} {r.mean():.3f} {r.max():.3f} {z.min():.3f} {z.max():.3f}\n" in text


def test_without_a_config_layers_are_the_files_labels(tmp_path, capsys):
    hits = generic_hits()
    text = inspect(
        capsys, write_csv(tmp_path / "hits.csv", {k: hits[k] for k in ("x", "y", "z", "volume_id", "layer_id")})
    )
    assert "layout trackml" in text
    assert len(re.findall(r"\n ?\d+, \d+ 5 ", text)) == 48


def test_a_tracks_file_is_not_taken_for_hits(capsys):
    assert "is a tracks file" in inspect(capsys, SAMPLE.with_name("its2_sample_reference.root"), code=2)


@pytest.mark.parametrize(("scale", "is_doubted"), [(1, False), (10, True)])
def test_a_detector_of_many_metres_may_be_in_mm(tmp_path, capsys, scale, is_doubted):
    hits = sample() | {axis: scale * sample()[axis] for axis in "xyz"}
    assert ("input.unit=mm" in inspect(capsys, write(tmp_path / "hits.root", hits))) == is_doubted


def test_bad_frames_are_counted_and_the_first_is_named(tmp_path, capsys):
    text = inspect(capsys, write(tmp_path / "hits.root", sample() | {"y": with_value(sample()["y"], 0, 3, np.nan)}))
    assert "1 bad)" in text
    assert "frame 0: 'y' of hit 3 is nan" in text


def test_a_file_without_hits_shows_its_trees_and_then_the_error(tmp_path, capsys):
    path = write(tmp_path / "strips.root", {f"pos_{axis}": sample()[axis] for axis in "xyz"}, "strips")
    text = inspect(capsys, path, code=2)
    assert "strips (TTree, 12 entries)" in text
    assert "--set input.x=NAME" in text
    text = inspect(capsys, path, *(f"--set=input.{axis}=pos_{axis}" for axis in "xyz"))
    assert f"all {len(flat(sample()['x'])):,} " in text
    assert "without --config" in inspect(capsys, path, "--set", "field.bz=1", code=2)


@pytest.mark.slow
def test_a_beam_two_millimetres_off_is_found_while_the_config_says_zero(tmp_path, capsys):
    hits = read_hits(SAMPLE, ITS2)[:60]
    moved = {"x": hits.x + 0.12, "y": hits.y - 0.16, "z": hits.z, "layer": hits.layer}
    text = inspect(capsys, write(tmp_path / "hits.root", moved), "--config", "its2")
    x, y = map(float, re.search(r"pass --set beam\.x=(\S+) --set beam\.y=(\S+)", text).groups())
    assert (x, y) == pytest.approx((0.12, -0.16), abs=0.003)
    assert "pass --set" not in inspect(capsys, tmp_path / "hits.root", "--config=its2", "--set=beam={x=0.12,y=-0.16}")


def test_with_a_config_stray_hits_are_counted_and_no_beam_is_made_up(tmp_path, capsys):
    columns = {"x": [[2.3, 9.0], []], "y": [[0.0, 0.0], []], "z": [[0.0, 0.0], []], "layer": [[0, 0], []]}
    text = inspect(capsys, write(tmp_path / "hits.root", columns), "--config", "its2")
    assert "frames 2 (1 empty, 0 bad)" in text
    assert " 0 2 1 2.300 " in text
    assert "beam not measured" in text


@pytest.mark.parametrize("options", [[], ["--config=its2"]])
@pytest.mark.slow
def test_a_continuous_readout_is_named_unless_it_is_set(options, tmp_path, capsys):
    for continuous in (False, True):
        simulate(ITS2, frames=30, seed=3, continuous=continuous).write(tmp_path / f"{continuous}.root")
    with uproot.update(tmp_path / "True.root") as file:
        del file["tracker_config"]
    assert "readout.continuous=true" in inspect(capsys, tmp_path / "True.root", *options)
    assert "continuous" not in inspect(capsys, tmp_path / "False.root", *options).split("frame id")[1]
    told = inspect(capsys, tmp_path / "True.root", "--config=its2", "--set=readout.continuous=true")
    assert "looks continuous" not in told
