"""Modules, their displacements, and the field off."""

import awkward as ak
import numpy as np
import pytest
import uproot
from detector_layouts import cylinder, disc, flat, layout
from hypothesis import given, settings, strategies as st

import tracker
from tracker.cli import main

LAYERS = [cylinder(10.0, 30.0), cylinder(20.0, 30.0), disc(40, (5, 25)), disc(-40, (5, 25))]
CONSTANTS = ("du", "dv", "dw", "ru", "rv", "rw")


def vectors(table, names):
    return np.stack([table[name] for name in names], axis=1)


def distance_from_line(points, hits, particles):
    start, momentum = (vectors(particles, [k + axis for axis in "xyz"])[hits["particle_id"]] for k in "vp")
    return np.linalg.norm(np.cross(points - start, momentum), axis=1) / np.linalg.norm(momentum, axis=1)


def test_without_a_field_even_the_slowest_particles_fly_straight():
    config = layout(LAYERS, 0.0, beam={"x": 0.3, "sigma_z": 3.0})
    simulation = tracker.simulate(config, 5, pt=(0.001, 1), spectrum="log", eta=(-2, 2), v0s=20, noise=0)
    hits, particles = flat(simulation.hits), flat(simulation.particles)
    assert set(hits["layer"]) == {0, 1, 2, 3}
    assert distance_from_line(vectors(hits, "xyz"), hits, particles).max() < 1e-4
    central = particles["primary"] & (abs(particles["pz"]) < np.hypot(particles["px"], particles["py"]))
    assert set(np.bincount(hits["particle_id"], minlength=len(central))[central]) == {2}


def test_a_hit_names_the_module_whose_centre_is_nearest():
    simulation = tracker.simulate(layout(LAYERS), 2, multiplicity=500, noise=300, eta=(-2.5, 2.5), modules=(6, 2))
    hits, modules = flat(simulation.hits), flat(simulation.modules)
    assert set(hits["module"]) == set(modules["module"]) == set(range(4 * 6 * 2))
    centre = {name: column[hits["module"]] for name, column in modules.items()}
    assert np.array_equal(centre["layer"], hits["layer"])
    point, middle = hits["x"] + 1j * hits["y"], centre["x"] + 1j * centre["y"]
    assert abs(np.angle(point / middle)).max() == pytest.approx(np.pi / 6, rel=0.01)
    assert abs(hits["z"] - centre["z"]).max() == pytest.approx(15, rel=0.01)
    assert abs(abs(point) - abs(middle)).max() == pytest.approx(5, rel=0.01)


@settings(derandomize=True, max_examples=5, deadline=None)
@given(st.integers(0, 99), st.sampled_from([(24, 12), (8, 1), (1, 1)]))
def test_the_true_constants_put_each_hit_back_on_its_particle(seed, grid):
    options = {"noise": 0, "eta": (-2.5, 2.5), "modules": grid, "misalignment": 0.02, "misalignment_seed": seed}
    simulation = tracker.simulate(layout(LAYERS, 0.0), 10, **options)
    hits, particles = flat(simulation.hits), flat(simulation.particles)
    module = {name: column[hits["module"]] for name, column in flat(simulation.modules).items()}
    point, centre, on_disc = vectors(hits, "xyz"), vectors(module, "xyz"), hits["layer"][:, None] > 1
    radial = centre * [1, 1, 0] / np.hypot(module["x"], module["y"])[:, None]
    axes = np.cross([0, 0, 1], radial), np.where(on_disc, radial, [0, 0, 1]), np.where(on_disc, [0, 0, 1], radial)
    shift, turn = (sum(module[k + n][:, None] * axis for n, axis in zip("uvw", axes, strict=True)) for k in "dr")
    once = np.cross(turn, point - centre)
    assert distance_from_line(point + shift + once + np.cross(turn, once) / 2, hits, particles).max() < 1e-4
    assert distance_from_line(point, hits, particles).mean() > 0.01
    depth = np.where(on_disc[:, 0], hits["z"], np.hypot(hits["x"], hits["y"]))
    assert depth == pytest.approx(np.array([10, 20, 40, -40])[hits["layer"]], abs=0.005)


def test_files_with_the_field_on_and_off_share_their_detector(tmp_path):
    tables = []
    for number, options in enumerate(["", "--seed 5 --set field.bz=0", "--misalignment-seed 1"]):
        sizes = "--misalignment 0.01 0.01 0.01 0.03 0.03 0.03 0"
        assert main(f"simulate --frames 1 {sizes} {options} -o {tmp_path / f'{number}.root'}".split()) == 0
        with uproot.open(tmp_path / f"{number}.root") as file:
            tables.append(file["modules"].arrays())
    assert ak.array_equal(tables[0], tables[1])
    assert not np.any(tables[0].du[:288] == tables[2].du[:288])
    shifts = vectors(flat(tables[0]), CONSTANTS[:3]).reshape(7, -1)
    assert shifts.std(axis=1) == pytest.approx([0.01] * 3 + [0.03] * 3 + [0], rel=0.1)


def test_given_constants_move_only_the_hits_of_their_module():
    constants = np.zeros((4, 6))
    constants[1, 1] = 0.05
    ideal, moved = (
        flat(tracker.simulate(layout(LAYERS), 3, eta=(-2, 2), modules=(1, 1), misalignment=given).hits)
        for given in (0, constants)
    )
    is_moved = (ideal["layer"] == 1) & (ideal["particle_id"] >= 0)
    assert moved["z"] - ideal["z"] == pytest.approx(-0.05 * is_moved, abs=1e-5)
    assert moved["x"] == pytest.approx(ideal["x"], abs=1e-5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"misalignment": 100}, "is in cm"),
        ({"misalignment": float("nan")}, "is in cm"),
        ({"misalignment": [0.01, 0.02]}, "each of the 4 layers"),
        ({"misalignment": np.zeros((3, 6))}, "each of 1152 modules"),
        ({"misalignment": np.ones((1152, 6))}, "may shift by"),
        ({"misalignment_seed": -1}, "misalignment_seed"),
        ({"modules": (0, 3)}, "two whole numbers"),
        ({"modules": 12}, "two whole numbers"),
        ({"modules": (10**6, 10**6)}, "the limit"),
    ],
)
def test_impossible_modules_are_explained(options, cause):
    with pytest.raises(tracker.TrackerError, match=cause):
        tracker.simulate(layout(LAYERS), eta=0, **options)
