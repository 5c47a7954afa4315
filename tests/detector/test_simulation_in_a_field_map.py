"""Particles in a field that is not uniform, against an integrator with fine steps."""

import numpy as np
import pytest
from detector_layouts import cylinder, disc, flat, layout
from fine_steps import fly, uneven_field, write_map

import tracker

RADII, PLANES = (5.0, 15.0, 30.0, 50.0), (-110.0, -70.0, 70.0, 110.0)
LAYERS = [cylinder(r, 60.0) for r in RADII] + [disc(z, (2, 50)) for z in PLANES]


def coil(x, y, z, radius=70.0, length=200.0):
    """A solenoid of 2 T at its centre: Biot and Savart's integral, in closed form along z and summed around."""
    angle = np.linspace(0, 2 * np.pi, 48, endpoint=False)[:, None]
    cos, sin = np.cos(angle), np.sin(angle)
    rho2, total = (x - radius * cos) ** 2 + (y - radius * sin) ** 2, 0
    for side in (1, -1):
        distance = np.sqrt(rho2 + (z + side * length / 2) ** 2)
        axial = (radius - x * cos - y * sin) * (z + side * length / 2) / rho2
        total = total + side * np.mean(np.stack(np.broadcast_arrays(-cos, -sin, axial)) / distance, axis=1)
    return 2 * total * radius * np.hypot(radius, length / 2) / length


def crossings(field, particles):
    """By layer and particle, before the particle curls back; NaN for none."""
    start = [np.stack([particles[kind + axis] for axis in "xyz"]) for kind in "vp"]
    path = fly(field, *start, particles["charge"], 200.0, 400)
    r, outward = np.hypot(path[:, 0], path[:, 1]), (path[:, :2] * path[:, 3:5]).sum(axis=1)
    turned = np.logical_or.accumulate((outward[:-1] < 0) & (r[:-1] > 1))
    found = []
    for depth, target in [(r, own) for own in RADII] + [(path[:, 2] * np.sign(z), abs(z)) for z in PLANES]:
        passes = (depth[:-1] < target) & (depth[1:] >= target) & ~turned
        step, column = passes.argmax(axis=0), np.arange(r.shape[1])
        before, after = depth[step, column], depth[step + 1, column]
        state = path[step, :, column].T
        length = 0.5 * np.clip((target - before) / (after - before), 0, 1)
        x, y, z, px, py, _ = state = fly(field, state[:3], state[3:], particles["charge"], length, 1)[-1]
        on_layer = np.abs(z) <= 60 if depth is r else (np.hypot(x, y) >= 2) & (np.hypot(x, y) <= 50)
        found.append(np.where(passes.any(axis=0) & on_layer & (x * px + y * py > 0), state, np.nan))
    return np.array(found)


@pytest.mark.parametrize("kind", ["map", "solenoid"])
@pytest.mark.slow
def test_hits_lie_on_the_true_path_and_none_is_missing(kind, tmp_path):
    if kind == "map":
        field, table, tolerance = uneven_field, write_map(tmp_path / "map.txt"), 2e-4
    else:  # its grid is good to 0.02 % of the field, and the softest particles are bent by a metre
        field, table, tolerance = coil, {"bz": 2.0, "solenoid": {"radius": 70.0, "length": 200.0}}, 0.01
    config = layout(LAYERS, field=table, beam={"sigma_z": 5.0})
    simulation = tracker.simulate(config, 8, 3, multiplicity=15, noise=0, pt=(0.08, 5), spectrum="log", eta=(-3, 3))
    hits, expected = flat(simulation.hits), crossings(field, flat(simulation.particles))

    pairs = np.stack([hits["layer"], hits["particle_id"]], axis=1)
    assert sorted(pairs.tolist()) == np.argwhere(np.isfinite(expected[:, 0])).tolist()
    assert set(hits["layer"]) == set(range(8))
    point, momentum = np.split(expected[hits["layer"], :, hits["particle_id"]], 2, axis=1)
    offset = np.stack([hits[axis] for axis in "xyz"], axis=1) - point
    across = np.linalg.norm(np.cross(offset, momentum), axis=1) / np.linalg.norm(momentum, axis=1)
    assert across.max() < tolerance
    depth = np.where(hits["layer"] < 4, np.hypot(hits["x"], hits["y"]), hits["z"])
    assert depth == pytest.approx(np.array(RADII + PLANES)[hits["layer"]], abs=1e-4)


def test_a_flat_map_gives_the_hits_of_the_uniform_field(tmp_path):
    """With matter, gas, decays and layers that have a depth."""
    layers = [layer | {"material": 0.01, "r": [layer["r"][0], layer["r"][1] + 1]} for layer in LAYERS[:4]]
    table = write_map(tmp_path / "map.txt", lambda x, y, z: np.stack([0 * x, 0 * x, 0 * x + 2]))
    uniform, mapped = (
        flat(tracker.simulate(layout(layers, field=own, material={}), 3, v0s=20, pdg=211, pt=3, eta=(-0.3, 0.3)).hits)
        for own in ({"bz": 2.0}, table)
    )
    assert len(uniform["x"]) > 800
    for name in uniform:
        assert mapped[name] == pytest.approx(uniform[name], abs=1e-4)
