"""`inspect` and `init` measure the beam."""

import re

import pytest
from detector_layouts import EXAMPLES, example

import tracker
from tracker.cli import main
from tracker.survey._describe import describe_detector


def test_inspect_and_init_find_a_tilted_beam(tmp_path, capsys):
    beam = {"beam.x": 0.05, "beam.y": 0.0, "beam.dx_dz": -0.006, "beam.dy_dz": 0.01}
    tracker.simulate(example("four_barrels", beam), 30).write(tmp_path / "hits.root")
    command = ["inspect", str(tmp_path / "hits.root"), "--config", str(EXAMPLES / "four_barrels.toml")]
    assert main(command) == 0
    advice = dict(re.findall(r"--set (beam\.\w+)=(\S+)", capsys.readouterr().out))
    assert {"beam.y": 0.0} | {key: float(value) for key, value in advice.items()} == pytest.approx(beam, abs=0.0015)
    assert main([*command, *(f"--set={key}={value}" for key, value in advice.items())]) == 0
    assert "--set beam" not in capsys.readouterr().out
    found = describe_detector(tmp_path / "hits.root", {"field.bz": 3.8}).config.beam
    assert (found.x, found.y) == pytest.approx((0.05, 0.0), abs=0.003)
    assert (found.dx_dz, found.dy_dz) == pytest.approx((-0.006, 0.01), abs=0.0015)


def test_init_writes_the_beam_of_a_single_collision(tmp_path):
    true = example("four_barrels", {"beam.x": 0.03, "beam.y": -0.04, "beam.sigma_xy": 0.001})
    tracker.simulate(true, 1, multiplicity=40, eta=(-1, 1), pt=(0.7, 3)).write(tmp_path / "hits.root")
    found = describe_detector(tmp_path / "hits.root").config.beam
    assert (found.x, found.y) == pytest.approx((0.03, -0.04), abs=0.006)
