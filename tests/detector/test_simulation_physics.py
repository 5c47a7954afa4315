"""The simulation against closed forms."""

import numpy as np
import pytest
import uproot
from detector_layouts import cylinder, disc, flat, layout
from hypothesis import example as explicitly, given, settings, strategies as st

import tracker

MASSES = {211: 0.13957, 321: 0.49368, 2212: 0.93827}
RADII = (10.0, 20.0, 30.0, 40.0)


def shoot(config, count=20_000, **options):
    """Hits, and for each the particle that made it."""
    simulation = tracker.simulate(config, frames=1, seed=1, multiplicity=count, noise=0, **options)
    hits, particles = flat(simulation.hits), flat(simulation.particles)
    return hits, {name: column[hits["particle_id"]] for name, column in particles.items()}


def miss(hits, makers, bz):
    """The distance from the ideal helix in the x-y plane, and in z at the same turning angle."""
    momentum = makers["px"] + 1j * makers["py"]
    start = makers["vx"] + 1j * makers["vy"]
    centre = start - 1j * momentum / (0.00299792458 * bz * makers["charge"])
    point, radius = hits["x"] + 1j * hits["y"], np.abs(start - centre)
    # One that starts beside the axis may turn by a little more than pi on its way out.
    path = radius * (np.angle((point - centre) / (start - centre)) * -np.sign(bz * makers["charge"]) % (2 * np.pi))
    return np.abs(point - centre) - radius, hits["z"] - makers["vz"] - path * makers["pz"] / np.abs(momentum)


def highland(momentum, mass, thickness):
    beta = momentum / np.hypot(momentum, mass)
    return 0.0136 / (beta * momentum) * np.sqrt(thickness) * (1 + 0.038 * np.log(thickness / beta**2))


def bethe(beta_gamma):
    """(1/2 ln(2 m_e beta^2 gamma^2 W_max / I^2) - beta^2) / beta^2 for a heavy particle in silicon, with m_e in eV."""
    beta2, most = beta_gamma**2 / (1 + beta_gamma**2), 2 * 510_999 * beta_gamma**2
    return (np.log(2 * 510_999 * beta_gamma**2 * most / 173**2) / 2 - beta2) / beta2


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.floats(0.2, 4), st.sampled_from([-1, 1]), st.floats(-0.4, 0.4), st.floats(-20, 20))
@explicitly(3.578125, -1, 0.0, 0.0)
def test_hits_in_vacuum_lie_on_the_helix_and_on_their_layer(field, sign, beam_x, beam_z):
    layers = [cylinder(r, 50.0) | {"r": [r, r + 0.5]} for r in RADII] + [disc(z, (2, 40)) for z in (80, -60, 60, -80)]
    config = layout(layers, sign * field, beam={"x": beam_x, "y": 0.2, "z": beam_z})
    hits, makers = shoot(config, 300, eta=(-3, 3))
    across, along = miss(hits, makers, sign * field)
    assert set(hits["layer"]) == set(range(8))
    assert np.abs(across).max() < 1e-4
    assert np.abs(along).max() < 2e-3
    for name, value in (("r", np.hypot(hits["x"], hits["y"])), ("z", hits["z"])):
        low, high = np.array([layer[name] for layer in layers])[hits["layer"]].T
        assert np.all((value > low - 1e-4) & (value < high + 1e-4))


@pytest.mark.parametrize("bz", [0.5, -0.5])
def test_positive_particles_turn_clockwise_in_a_positive_field(bz):
    hits, makers = shoot(layout([cylinder(r) for r in RADII], bz), 100)
    turn = makers["px"] * hits["y"] - makers["py"] * hits["x"]
    assert np.array_equal(np.sign(turn), -makers["charge"] * np.sign(bz))


def test_a_particle_reaches_only_layers_within_the_diameter_of_its_circle():
    pt = 0.00299792458 * 2 * 12.5
    hits, _ = shoot(layout([cylinder(r) for r in RADII], 2.0), 100, pt=(pt, pt), eta=(-1, 1))
    counts = np.bincount(hits["layer"], minlength=4)
    assert list(counts) == [hits["particle_id"].max() + 1] * 2 + [0, 0]


@pytest.mark.parametrize("scatterer", ["cylinder", "tube", "disc", "gas"])
@pytest.mark.parametrize("eta", [0.5, 1.5])
def test_scattering_follows_highland_for_the_path_in_matter(scatterer, eta):
    """Matter at r = 10 cm in a negligible field, seen at r = 40 cm."""
    layers, material = [cylinder(r) for r in (5.0, 10.0, 40.0, 50.0)], {"energy_loss": 0.0, "gas_length": 1e30}
    thickness = 0.02 * np.cosh(eta)
    if scatterer == "cylinder":
        layers[1] = cylinder(10.0, material=0.02)
    elif scatterer == "tube":
        material["tubes"] = [{"radius": 10.0, "material": 0.02}]
    elif scatterer == "gas":
        material["gas_length"] = 5.0 / 0.02
    else:
        layers[1], thickness = disc(10 * np.sinh(eta), material=0.02), 0.02 / np.tanh(eta)
    hits, makers = shoot(layout(layers, 0.01, material=material), pt=(0.5, 0.5), eta=(eta, eta))
    across, along = miss(hits, makers, 0.01)
    for code, mass in MASSES.items():
        chosen = (hits["layer"] == 2) & (np.abs(makers["pdg"]) == code)
        expected = highland(0.5 * np.cosh(eta), mass, thickness) * 30 * np.cosh(eta)
        error = 4 / np.sqrt(2 * chosen.sum())
        assert across[chosen].std() == pytest.approx(expected, rel=error)
        assert along[chosen].std() == pytest.approx(expected * np.cosh(eta), rel=error)


@pytest.mark.parametrize(
    ("passive", "inside", "outside"),
    [
        ({"tubes": [{"radius": 10.0, "material": 0.02, "z": [0, 8]}]}, [0.5], [-0.5, 1.0]),
        ({"discs": [{"z": -6.0, "r": [4, 12], "material": 0.02}]}, [-0.5, -1.0], [0.5, -0.3, -1.5]),
    ],
)
def test_a_short_tube_or_a_passive_disc_scatters_only_within_its_range(passive, inside, outside):
    material = {"energy_loss": 0.0, "gas_length": 1e30} | passive
    config = layout([cylinder(r) for r in (2.0, 3.0, 40.0, 50.0)], 0.01, material=material)
    for eta in inside + outside:
        hits, makers = shoot(config, 2000, pt=0.5, eta=eta, pdg=211)
        assert np.bincount(hits["layer"]).tolist() == [hits["particle_id"].max() + 1] * 4
        r, slant = (10, np.cosh(eta)) if "tubes" in passive else (-6 / np.sinh(eta), 1 / abs(np.tanh(eta)))
        expected = highland(0.5 * np.cosh(eta), MASSES[211], 0.02 * slant) * (40 - r) * np.cosh(eta) * (eta in inside)
        assert miss(hits, makers, 0.01)[0][hits["layer"] == 2].std() == pytest.approx(expected, rel=0.06, abs=2e-5)


def test_energy_loss_follows_bethe():
    layers = [cylinder(1.0, material=0.001), *(cylinder(r) for r in RADII[:3])]
    config = layout(layers, 1.0, material={"energy_loss": 1.0, "gas_length": 1e30})
    hits, makers = shoot(config, 500, pt=(0.3, 0.3), eta=(0, 0))
    bethe_plateau = 11.0  # what `energy_loss` stands for
    order = np.lexsort([hits["layer"], hits["particle_id"]])
    _, a, b, c = (hits["x"] + 1j * hits["y"])[order].reshape(-1, 4).T
    pt = 0.00299792458 * np.abs(c - a) / (2 * np.abs(np.sin(np.angle((c - b) / (b - a)))))
    for code, mass in MASSES.items():
        after = np.hypot(pt[np.abs(makers["pdg"][order][::4]) == code], mass).mean()
        assert np.hypot(0.3, mass) - after == pytest.approx(0.001 * bethe(0.3 / mass) / bethe_plateau, rel=0.01)


def test_slow_particles_stop():
    config = layout([cylinder(r, material=0.1) for r in RADII], 0.1, material={"energy_loss": 0.05})
    hits, makers = shoot(config, 1000, pt=(0.2, 0.2), eta=(0, 0))
    assert set(hits["layer"][np.abs(makers["pdg"]) == 2212]) == {0}
    assert set(hits["layer"][np.abs(makers["pdg"]) == 211]) == {0, 1, 2, 3}


@pytest.mark.slow
@pytest.mark.parametrize("outermost", [34, 64])
def test_the_pt_resolution_of_equally_spaced_layers_is_glucksterns(outermost):
    n, resolution, material, field, length = 7, 0.001, 0.005, 2.0, outermost - 4
    own = {"resolution": [resolution] * 2, "material": material}
    layers = [cylinder(r, 20 + 1.5 * r, **own) for r in np.linspace(4, outermost, n).tolist()]
    config = layout(layers, field, passes=[], beam={}, material={}, fit={"mass": 0.10566})
    simulation = tracker.simulate(config, 2000, multiplicity=10, pdg=13, spectrum="log", pt=(0.5, 50), eta=0)
    result = tracker.reconstruct(simulation.hits, config, backend="cpu", threads=1)
    curve = tracker.evaluate(result, truth=simulation).curves["pt_resolution_vs_pt"].to_hist()
    pt = np.sqrt(curve.axes[0].edges[1:] * curve.axes[0].edges[:-1])
    hits = resolution / length * np.sqrt(720 * (n - 1) ** 3 / ((n - 2) * n * (n + 1) * (n + 2)))
    scattering = highland(pt, 0, material) * (n - 1) / np.sqrt(n - 2)
    ratios = curve.values() / (np.hypot(hits, scattering) * pt / (0.003 * field * length))
    assert np.isfinite(ratios).sum() > 5
    assert ratios[np.isfinite(ratios)] == pytest.approx(1, abs=0.15)


def test_smearing_has_the_resolution_of_each_direction():
    errors = {"resolution": [0.002, 0.05]}
    config = layout([cylinder(10.0, **errors), cylinder(20.0, **errors), disc(30, **errors), disc(40, **errors)], 0.001)
    hits, makers = shoot(config, pt=(5, 5), eta=(1, 1))
    across, along = miss(hits, makers, 0.001)
    for layer, slope in ((0, 1), (2, np.sinh(1))):
        assert across[hits["layer"] == layer].std() == pytest.approx(0.002, rel=0.02)
        assert along[hits["layer"] == layer].std() == pytest.approx(0.05 * slope, rel=0.02)


def test_each_hit_is_smeared_by_the_errors_that_the_file_gives_it(tmp_path):
    errors = {"resolution": [0.002, 0.05]}
    config = layout([cylinder(10.0, **errors), cylinder(20.0, **errors), disc(30, **errors), disc(40, **errors)], 0.001)
    hits, makers = shoot(config, 5000, pt=5, eta=1, error_spread=3)
    across, along = miss(hits, makers, 0.001)
    for name, residual, resolution in (("sigma_u", across, 0.002), ("sigma_v", along, 0.05)):
        assert np.quantile(hits[name] / resolution, [0, 0.5, 1]) == pytest.approx([1 / 3, 1, 3], rel=0.04)
        pull = residual / hits[name] / np.where((hits["layer"] > 1) & (name == "sigma_v"), np.sinh(1), 1)
        assert pull.std() == pytest.approx(1, rel=0.02)
    for spread, names in ((1, set()), (3, {"sigma_u", "sigma_v"})):
        tracker.simulate(config, 1, eta=1, error_spread=spread).write(tmp_path / f"{spread}.root")
        with uproot.open(tmp_path / f"{spread}.root") as file:
            assert set(file["hits"].keys(filter_name="sigma*")) == names


def test_collisions_follow_a_tilted_beam():
    beam = {"x": 0.1, "y": -0.2, "z": 3.0, "dx_dz": 0.01, "dy_dz": -0.003, "sigma_xy": 0.001, "sigma_z": 5.0}
    config = layout([cylinder(r) for r in RADII], beam=beam)
    collisions = flat(tracker.simulate(config, 2000, multiplicity=0, noise=0).collisions)
    for axis in "xy":
        offset = collisions[axis] - beam[axis] - beam[f"d{axis}_dz"] * collisions["z"]
        assert np.sqrt(np.mean(offset**2)) == pytest.approx(0.001, rel=0.05)


def test_misalignment_moves_neighbouring_hits_together():
    hits, makers = shoot(
        layout([cylinder(r, 10.0, alignment=0.01) for r in RADII], 0.001), pt=(5, 5), eta=(-0.85, 0.85)
    )
    shifts = miss(hits, makers, 0.001)[1][hits["layer"] == 0]
    assert shifts.std() == pytest.approx(0.01, rel=0.15)
    assert len(np.unique(shifts.round(4))) < 500


def test_inefficiency_loses_its_share_of_hits():
    losses = np.array([0.0, 0.1, 0.5, 1.0])
    config = layout([cylinder(r, inefficiency=loss) for r, loss in zip(RADII, losses.tolist(), strict=True)])
    counts = np.bincount(shoot(config, eta=(-1, 1))[0]["layer"], minlength=4)
    assert counts / counts[0] == pytest.approx(1 - losses, abs=0.015)


def test_collisions_noise_and_spectrum_follow_the_options():
    beam = {"x": 0.05, "y": -0.02, "z": 1.0, "sigma_xy": 0.01, "sigma_z": 3.0}
    config = layout([cylinder(r) for r in RADII], beam=beam)
    simulation = tracker.simulate(config, 2000, multiplicity=5, pileup=2, noise=3, pt=(0.01, 50), eta=(-1, 2))
    hits, particles, collisions = flat(simulation.hits), flat(simulation.particles), flat(simulation.collisions)
    assert len(collisions["z"]) == pytest.approx(2000 * 3, rel=0.04)
    assert len(particles["px"]) == pytest.approx(len(collisions["z"]) * 5, rel=0.02)
    assert np.bincount(hits["layer"][hits["particle_id"] < 0]) == pytest.approx([6000] * 4, rel=0.05)
    for axis, size in zip("xyz", (0.01, 0.01, 3.0), strict=True):
        assert collisions[axis].mean() == pytest.approx(beam[axis], abs=0.05 * size)
        assert collisions[axis].std() == pytest.approx(size, rel=0.04)
    pt = np.hypot(particles["px"], particles["py"])
    assert np.quantile(np.arcsinh(particles["pz"] / pt), [0, 0.5, 1]) == pytest.approx([-1, 0.5, 2], abs=0.04)
    pion, kaon, proton = (pt[np.abs(particles["pdg"]) == code].mean() for code in MASSES)
    assert 0.4 < pion < 0.5 < kaon < proton < 1.1
