"""The particle gun, decays, dead sensors and time walk, against closed forms."""

import awkward as ak
import numpy as np
import pytest
import uproot
import vector
from detector_layouts import cylinder, disc, flat, layout
from hypothesis import given, settings, strategies as st

import tracker
from tracker.cli import main

BARREL = layout([cylinder(r, 60.0) for r in (10.0, 20.0, 30.0, 40.0)])
MASSES = {211: 0.13957039, 2212: 0.93827209, 310: 0.497611, 3122: 1.115683}


def particles_of(count=4000, **options):
    particles = flat(tracker.simulate(BARREL, 1, multiplicity=count, **options).particles)
    return particles | {"pt": np.hypot(particles["px"], particles["py"])}


@pytest.mark.parametrize(
    ("options", "charges"),
    [
        ({"pdg": 13}, {13: -1, -13: 1}),
        ({"pdg": [-11, 2212], "antiparticles": False}, {-11: 1, 2212: 1}),
        ({"pdg": 1000020030}, {1000020030: 2, -1000020030: -2}),
    ],
)
def test_the_gun_shoots_the_chosen_particles_in_equal_shares(options, charges):
    particles = particles_of(**options)
    assert dict(zip(particles["pdg"].tolist(), particles["charge"].tolist(), strict=True)) == charges
    assert np.mean(particles["pdg"] > 0) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(("spectrum", "quartiles"), [("flat", [4.75, 8.5, 12.25]), ("log", [2, 4, 8])])
def test_a_spectrum_has_its_shape(spectrum, quartiles):
    pt = particles_of(20_000, spectrum=spectrum, pt=(1, 16))["pt"]
    assert np.quantile(pt, [0, 0.25, 0.5, 0.75, 1]) == pytest.approx([1, *quartiles, 16], rel=0.03)


@pytest.mark.parametrize("spectrum", ["falling", "flat", "log"])
def test_one_value_fixes_pt_and_eta(tmp_path, spectrum):
    command = f"simulate -o {tmp_path}/hits.root --frames 1 --pdg -13 --pt 2 --eta -0.5 --spectrum {spectrum}"
    assert main([*command.split(), "--no-antiparticles"]) == 0
    with uproot.open(tmp_path / "hits.root") as file:
        particles = flat(file["particles"].arrays())
    assert set(particles["pdg"]) == {-13}
    assert np.hypot(particles["px"], particles["py"]) == pytest.approx(2, rel=1e-6)
    assert particles["pz"] == pytest.approx(2 * np.sinh(-0.5), rel=1e-6)


def test_a_double_charge_bends_twice_as_much():
    hits = flat(tracker.simulate(BARREL, 1, multiplicity=20, noise=0, pdg=1000020040, pt=1, eta=0).hits)
    a, b, _, c = (hits["x"] + 1j * hits["y"])[np.lexsort([hits["layer"], hits["particle_id"]])].reshape(-1, 4).T
    radius = np.abs(c - a) / (2 * np.abs(np.sin(np.angle((c - b) / (b - a)))))
    assert radius == pytest.approx(1 / (2 * 0.00299792458), rel=1e-3)


@pytest.mark.parametrize(("code", "c_tau"), [(310, 2.6844), (3122, 7.846)])
def test_decays_have_the_mass_lifetime_and_angles_of_their_mother(code, c_tau):
    particles = particles_of(pdg=code, pt=(0.5, 5), spectrum="log", eta=(-1, 1))
    mass = np.vectorize(MASSES.get)(np.abs(particles["pdg"]))
    daughters = vector.array({name: particles[name] for name in ("px", "py", "pz")} | {"mass": mass})
    mother = daughters[::2] + daughters[1::2]
    assert set(particles["mother_pdg"]) == ({310} if code == 310 else {3122, -3122})
    assert np.array_equal(particles["charge"], np.tile([1, -1], len(mother)))
    assert np.array_equal(np.sign(particles["pdg"]), particles["charge"])
    assert np.array_equal(particles["pdg"][::2] == 2212, particles["mother_pdg"][::2] == 3122)
    assert not particles["primary"].any()
    assert mother.mass == pytest.approx(MASSES[code], abs=1e-4)
    flight = np.stack([particles[name][::2] for name in ("vx", "vy", "vz")])
    length = np.linalg.norm(flight, axis=0)
    assert np.abs(flight - length * np.stack([mother.px, mother.py, mother.pz]) / mother.p).max() < 1e-3
    assert np.quantile(length * mother.mass / mother.p, [0.5, 0.9]) == pytest.approx(c_tau * np.log([2, 10]), rel=0.07)
    cosine = np.cos(daughters[::2].boostCM_of(mother).deltaangle(mother))
    assert np.quantile(cosine, [0.1, 0.5, 0.9]) == pytest.approx([-0.8, 0, 0.8], abs=0.05)


def test_daughters_have_hits_only_beyond_their_decay_and_ids_that_run_across_blocks(tmp_path):
    config = layout([cylinder(r, 60.0) | {"r": [r, r + 2]} for r in (5.0, 10.0, 20.0, 30.0)])
    simulation = tracker.simulate(config, 200, multiplicity=400, v0s=40, noise=0, pt=(1, 3), eta=(-1, 1))
    simulation.write(tmp_path / "hits.root")
    with uproot.open(tmp_path / "hits.root") as file:
        assert file["particles"]["v0_id"].num_baskets > 1
        particles = flat(file["particles"].arrays())
    hits, daughters = flat(simulation.hits), np.flatnonzero(~particles["primary"])
    assert np.array_equal(particles["v0_id"][daughters], np.repeat(daughters[::2], 2))
    assert set(particles["v0_id"][particles["primary"]]) == {-1}
    assert np.all(np.diff(particles["collision"]) >= 0)
    counts = [np.sum(particles["mother_pdg"] == code) / 2 for code in (310, 3122, -3122)]
    assert counts == pytest.approx([4000, 2000, 2000], rel=0.07)
    born = np.hypot(particles["vx"], particles["vy"])
    assert np.all(np.hypot(hits["x"], hits["y"]) > born[hits["particle_id"]] - 1e-3)
    assert np.mean(np.bincount(hits["particle_id"], minlength=len(born))[~particles["primary"] & (born < 5)]) > 3.9


def test_inefficiency_is_given_for_each_layer():
    hits = flat(tracker.simulate(BARREL, 1, multiplicity=9000, pt=2, eta=0, inefficiency=[0, 0.2, 1, 0.5]).hits)
    counts = np.bincount(hits["layer"])
    assert counts / counts[0] == pytest.approx([1, 0.8, 0, 0.5], abs=0.02)


def test_dead_area_has_its_share_and_stays_in_its_place():
    config = layout([cylinder(10.0, 20.0), cylinder(20.0, 20.0), cylinder(30.0, 20.0), disc(40, (20, 30))])
    shares = [0.0, 0.002, 0.3, 1.0]
    whole, holed = (tracker.simulate(config, 2, multiplicity=0, noise=20_000, eta=0, dead_area=a) for a in (0, shares))
    kept = np.bincount(flat(holed.hits)["layer"], minlength=4) / np.bincount(flat(whole.hits)["layer"])
    assert 1 - kept == pytest.approx(shares, rel=0.05, abs=7e-4)
    maps = []
    for frame in holed.hits[holed.hits.layer == 2]:
        x, y, z = (ak.to_numpy(frame[axis]) for axis in "xyz")
        maps.append(np.histogram2d(np.arctan2(y, x), z, (24, 12), ((-np.pi, np.pi), (-20, 20)))[0] == 0)
    assert np.array_equal(*maps)
    assert maps[0].sum() == int(0.3 * 24 * 12)


def frames_and_hits(simulation):
    hits = flat(simulation.hits)
    order = np.lexsort([hits["z"], hits["y"], hits["x"]])
    frame = np.repeat(np.arange(len(simulation.hits)), ak.num(simulation.hits.x))
    return frame[order], {name: column[order] for name, column in hits.items()}


@settings(derandomize=True, max_examples=6, deadline=None)
@given(st.integers(1, 12), st.sampled_from([0, 30, 1500]), st.integers(0, 99))
def test_a_continuous_readout_only_moves_hits_to_the_next_frame(frames, multiplicity, seed):
    # Layers out of reach make the blocks small, so that hits also move from one block to the next.
    config = layout([cylinder(r, 60.0) for r in (10.0, 20.0, *range(9000, 9060))])
    triggered, continuous = (
        tracker.simulate(config, frames, seed, multiplicity=multiplicity, pt=(0.1, 5), eta=(-1, 1), continuous=on)
        for on in (False, True)
    )
    (before, hits), (after, same) = frames_and_hits(triggered), frames_and_hits(continuous)
    assert len(continuous.hits) == frames + 1
    assert ak.array_equal(triggered.particles, continuous.particles)
    assert all(np.array_equal(hits[name], same[name]) for name in hits)
    assert set(after - before) <= {0, 1}
    assert np.array_equal(after[hits["particle_id"] < 0], before[hits["particle_id"] < 0])


@pytest.mark.parametrize("time_walk", [0.02, 0.1])
def test_the_share_of_late_hits_is_the_mean_delay(time_walk):
    config = layout([cylinder(r) for r in (10.0, 20.0, 30.0, 40.0)], readout={"continuous": True})
    simulation = tracker.simulate(config, 3000, multiplicity=2, pileup=5, noise=0, time_walk=time_walk)
    frame, hits = frames_and_hits(simulation)
    late = frame - flat(simulation.particles)["frame"][hits["particle_id"]]
    assert late.mean() == pytest.approx(time_walk * np.exp(0.8**2 / 2), rel=0.1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--pdg 22", "neutral"),
        ("--pdg 411", "decays"),
        ("--pdg 2", "no free particle"),
        ("--pdg 0", "no free particle"),
        ("--pdg -310", "no free particle"),
        ("--pdg 99999999999999999999999", "no free particle"),
        ("--pt 1 2 3", "one value or a range"),
        ("--dead-area 5", "not a percentage"),
        ("--inefficiency 0.1 0.2", "each of the 7 layers"),
        ("--error-spread 0.5", "a factor from 1"),
        ("--v0s -1", "v0s"),
        ("--time-walk 0.2", "continuous"),
        ("--continuous --time-walk nan", "time_walk"),
    ],
)
def test_an_impossible_choice_is_explained(tmp_path, capsys, options, cause):
    assert main(["simulate", "-o", str(tmp_path / "hits.root"), *options.split()]) == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
