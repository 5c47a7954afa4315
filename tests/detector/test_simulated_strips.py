"""Layers of long strips, judged by the manual's definition of a sensor's directions."""

import numpy as np
import pytest
from detector_layouts import EXAMPLES, cylinder, disc, flat, layout
from hypothesis import given, settings, strategies as st

import tracker
from tracker.cli import main

SIGMA, GAP = 0.002, 0.3


def detector(angle, bz=2.0, **changes):
    strips = {"resolution": [SIGMA, 3.0], "strips": {"length": 10.0, "stereo_angle": angle, "gap": GAP}} | changes
    layers = [
        cylinder(5.0),
        cylinder(30.0, 40.0, **strips) | {"r": [30.0, 31.5]},
        disc(0, (20, 50), **strips) | {"z": [80.0, 81.0]},
        disc(0, (20, 50), **strips) | {"z": [-81.0, -80.0]},
    ]
    return layout(layers, bz)


def residuals(hits, particles, bz):
    """u and v of the place where each particle's helix crosses the plane of its hit, counted from that hit."""
    maker = {name: column[hits["particle_id"]] for name, column in particles.items()}
    point, momentum, on_disc = hits["x"] + 1j * hits["y"], maker["px"] + 1j * maker["py"], hits["layer"] > 1
    normal = np.where(on_disc, point / abs(point), np.exp(1j * hits["sensor_phi"]))
    bend, slope = -0.00299792458 * bz * maker["charge"] / abs(momentum), maker["pz"] / abs(momentum)

    def at(path):
        return momentum / abs(momentum) * path * np.sinc(bend * path / (2 * np.pi)) * np.exp(0.5j * bend * path)

    path = abs(point)
    for _ in range(30):
        path = np.where(on_disc, hits["z"] / slope, path - ((at(path) - point) / normal).real)
    offset = (at(path) - point) / normal
    around, along = offset.imag, np.where(on_disc, offset.real, path * slope - hits["z"])
    cos, sin = np.cos(hits["strip_angle"]), np.sin(hits["strip_angle"])
    return cos * around + sin * along, cos * along - sin * around


@settings(derandomize=True, max_examples=6, deadline=None)
@given(st.sampled_from([0.0, 0.04, -0.1, 0.3]), st.sampled_from([0.0, 2.0, -3.8]))
def test_a_hit_is_the_middle_of_the_strip_that_its_particle_crosses(angle, bz):
    simulation = tracker.simulate(detector(angle, bz), 1, multiplicity=6000, noise=0, pt=(0.8, 5), eta=(-2.2, 2.2))
    hits = flat(simulation.hits)
    u, v = residuals(hits, flat(simulation.particles), bz)
    for layer in (1, 2, 3):
        for face in {0.0, angle}:
            own = (hits["layer"] == layer) & np.isclose(hits["strip_angle"], face)
            assert own.sum() > 800
            assert hits["sigma_v"][own] == pytest.approx(10 / np.cos(face) / np.sqrt(12))
            assert np.sqrt(np.mean((u / hits["sigma_u"])[own] ** 2)) == pytest.approx(1, abs=0.07)
            assert np.sqrt(np.mean((v / hits["sigma_v"])[own] ** 2)) == pytest.approx(1, abs=0.07)
            assert abs(v[own]).max() == pytest.approx(5 / np.cos(face), rel=0.03)


def test_each_face_of_a_flat_module_gives_one_hit():
    simulation = tracker.simulate(detector(0.1), 1, multiplicity=2000, noise=0, pt=(0.3, 5), eta=(-0.8, 0.8))
    hits = flat(simulation.hits[simulation.hits.layer == 1])
    order = np.lexsort([hits["strip_angle"], hits["particle_id"]]).reshape(len(simulation.particles), 2)
    first, second = ({name: column[rows] for name, column in hits.items()} for rows in order.T)
    assert np.array_equal(first["particle_id"], second["particle_id"])
    assert np.array_equal(first["sensor_phi"], second["sensor_phi"])
    assert np.mean(first["module"] == second["module"]) > 0.97
    depths = [one["x"] * np.cos(one["sensor_phi"]) + one["y"] * np.sin(one["sensor_phi"]) for one in (first, second)]
    assert depths[1] - depths[0] == pytest.approx(GAP, abs=1e-4)
    assert len(np.unique(depths[0].round(3))) == 2
    r = np.hypot(hits["x"], hits["y"])
    assert [r.min(), r.max()] == pytest.approx([30, 31.5], abs=0.1)


def test_noise_lies_on_the_strips_of_both_faces():
    hits = flat(tracker.simulate(detector(0.1), 1, multiplicity=0, noise=1000, eta=0).hits)
    barrel, forward = hits["layer"] == 1, hits["layer"] == 2
    assert set(hits["z"][barrel]) == set(range(-35, 40, 10))
    assert set(np.hypot(hits["x"], hits["y"])[forward].round(3)) == {25, 35, 45}
    assert set(hits["z"][forward].round(3)) == {80.0, 80.3, 80.7, 81.0}
    assert np.mean(hits["strip_angle"][barrel] > 0) == pytest.approx(0.5, abs=0.05)
    assert not hits["strip_angle"][hits["layer"] == 0].any()


def test_a_strip_sees_a_displacement_only_across_itself():
    ideal = tracker.simulate(detector(0.1), 5, noise=0, eta=(-2, 2))
    constants = np.tile([0, 0.05, 0, 0, 0, 0], (len(ideal.modules), 1))
    before, after = (
        flat(ideal.hits),
        flat(tracker.simulate(detector(0.1), 5, noise=0, eta=(-2, 2), misalignment=constants).hits),
    )
    barrel = before["layer"] == 1
    around = (after["x"] - before["x"] + 1j * (after["y"] - before["y"])) * np.exp(-1j * before["sensor_phi"])
    assert around[barrel] == pytest.approx(-0.05j * np.tan(before["strip_angle"][barrel]), abs=1e-5)
    assert np.array_equal(after["z"][barrel], before["z"][barrel])


def test_a_dead_module_loses_both_faces():
    simulation = tracker.simulate(detector(0.1), 1, multiplicity=20_000, noise=0, eta=(-1.1, 1.1), dead_area=0.25)
    hits = flat(simulation.hits[simulation.hits.layer == 1])
    live = [set(hits["module"][(hits["strip_angle"] > 0) == face]) for face in (False, True)]
    assert live[0] == live[1]
    assert len(live[0]) == 0.75 * np.sum(simulation.modules.layer == 1)


def test_a_layer_that_cannot_hold_its_modules_is_refused(tmp_path, capsys):
    command = ["simulate", "--config", str(EXAMPLES / "strips.toml"), "--frames", "1", "-o", str(tmp_path / "a.root")]
    assert main([*command, "--set", "layers.3.r=[24, 24.1]"]) == 2
    assert (
        "layers.3.r is too thin for the flat modules of its strips; let it reach from 24 to at least 24.38"
        in capsys.readouterr().err
    )
    assert main([*command, "--set", "layers.3.r=[24, 24.38]"]) == 0
    assert tracker.config_for(tmp_path / "a.root").layers[3].strips.stereo_angle == 0.1
