"""The position and the tilt of the beam, from tracks."""

import re

import numpy as np
import pytest
from detector_layouts import EXAMPLES, example

import tracker
from tracker.cli import main
from tracker.config import Beam
from tracker.survey import fit_beam
from tracker.survey._describe import describe_detector

TRUE = Beam(0.1, -0.2, dx_dz=0.01, dy_dz=-0.004)


def tracks_from(beam, random, collisions=40, each=10):
    """One in ten is an outlier."""
    count, z = collisions * each, random.normal(3, 5, collisions)
    phi, frame = random.uniform(-np.pi, np.pi, count), np.arange(count) // each
    x, y = np.array(beam.at(z)) + random.normal(0, beam.sigma_xy, (2, collisions))
    error = random.normal(0, np.where(random.random(count) < 0.1, 0.3, 0.004))
    dca, z0 = y[frame] * np.cos(phi) - x[frame] * np.sin(phi) + error, random.normal(z[frame], 0.004)
    return {"phi": phi, "dca_xy": dca, "z0": z0, "frame": frame, "cov": np.full((count, 15), 0.004**2)}


def test_the_fit_resists_outliers_and_has_honest_errors():
    random, pulls = np.random.default_rng(0), []
    for _ in range(100):
        found = fit_beam(tracks_from(TRUE, random))
        miss = np.subtract(found.moved(TRUE).at(found.z), TRUE.at(found.z))
        turn = np.subtract((found.dx_dz, found.dy_dz), (TRUE.dx_dz, TRUE.dy_dz))
        pulls.append([miss / (found.x_error, found.y_error), turn / (found.dx_dz_error, found.dy_dz_error)])
        assert not found.corrections(TRUE)
    assert np.sqrt(np.mean(np.square(pulls), axis=(0, 2))) == pytest.approx([1, 1], abs=0.15)
    assert fit_beam(tracks_from(TRUE, random) | {"phi": np.zeros(400)}) is None


@pytest.mark.parametrize("collisions", [1, 2, 3])
def test_a_few_collisions_give_a_position_and_no_tilt(collisions):
    tracks = tracks_from(TRUE, np.random.default_rng(1), collisions, each=1000)
    found = fit_beam(tracks, TRUE)
    assert not found.has_tilt
    shifted = Beam(dx_dz=TRUE.dx_dz, dy_dz=TRUE.dy_dz)
    assert found.corrections(shifted) == pytest.approx({"beam.x": 0.1, "beam.y": -0.2}, abs=0.01)


def test_inspect_and_init_find_a_tilted_beam(tmp_path, capsys):
    beam = {"beam.x": 0.05, "beam.y": 0.0, "beam.dx_dz": -0.006, "beam.dy_dz": 0.01}
    tracker.simulate(example("four_barrels", beam), 30).write(tmp_path / "hits.root")
    command = ["inspect", str(tmp_path / "hits.root"), "--config", str(EXAMPLES / "four_barrels.toml")]
    assert main(command) == 0
    advice = dict(re.findall(r"--set (beam\.\w+)=(\S+)", capsys.readouterr().out))
    assert {key: float(value) for key, value in advice.items()} == pytest.approx(beam, abs=0.0015)
    assert main([*command, *(f"--set={key}={value}" for key, value in advice.items())]) == 0
    assert "--set beam" not in capsys.readouterr().out
    found = describe_detector(tmp_path / "hits.root", {"field.bz": 3.8}).config.beam
    assert (found.x, found.y) == pytest.approx((0.05, 0.0), abs=0.003)
    assert (found.dx_dz, found.dy_dz) == pytest.approx((-0.006, 0.01), abs=0.0015)
