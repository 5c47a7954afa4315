"""Decays from exact tracks, from tracks with known errors, and from fitted ones."""

import numpy as np
import pytest
from analysis_support import array, fitted, result_of, width
from fine_steps import fly, uneven_field, write_map

import tracker
from tracker import analysis
from tracker.analysis import _meeting_pairs
from tracker.analysis._decays import decay_columns

MASSES = {310: ("mass_k0s", 0.497611), 3122: ("mass_lambda", 1.115683), -3122: ("mass_antilambda", 1.115683)}
ERRORS = np.array([0.003, 0.005, 3e-4, 5e-4, 0.005])
COV = np.diag(ERRORS**2)


def decays_in(config, field, count):
    """One true decay in each frame, and the parameters of its daughters at the axis by the tests' own integrator."""
    true = tracker.simulate(config, 1, multiplicity=0, v0s=count, pt=(1, 5), spectrum="log", eta=(-1.5, 1.5)).particles
    radius = np.hypot(true.vx, true.vy)
    true = true[(radius > 1) & (radius < 30)]
    state, charge = np.array([array(true[kind + axis]) for kind in "vp" for axis in "xyz"], float), array(true.charge)
    for _ in range(8):
        x, y, _, px, py, pz = state
        pt, k = np.hypot(px, py), -0.00299792458 * charge * field(*state[:3])[2] / np.hypot(px, py)
        path = np.arctan2(-k * (x * px + y * py) / pt, 1 + k * (y * px - x * py) / pt) / k
        state = fly(field, state[:3], state[3:], charge, path * np.hypot(pt, pz) / pt, 30)[-1]
    x, y, z, px, py, pz = state
    pt = np.hypot(px, py)
    return true[::2], np.stack([(y * px - x * py) / pt, z, np.arctan2(py, px), pz / pt, charge / pt], axis=1)


@pytest.fixture(params=["uniform", "map"])
def magnet(request, tmp_path):
    beam = {"beam.x": 0.1, "beam.dx_dz": 0.01, "beam.sigma_xy": 1e-4}
    if request.param == "map":
        return tracker.load_config("its2", beam | {"field.map": write_map(tmp_path / "map.txt")["map"]}), uneven_field
    return tracker.load_config("its2", beam | {"field.bz": 0.5}), lambda x, y, z: np.stack([0 * x, 0 * x, 0 * x + 0.5])


def test_exact_daughters_give_their_decay(magnet):
    true, parameters = decays_in(*magnet, 200)
    found = analysis.v0s(result_of(magnet[0], parameters, COV, np.arange(len(parameters)) // 2), min_impact_chi2=0)
    assert found.frame.to_list() == list(range(len(true)))
    assert np.array_equal([found.positive, found.negative], [2 * found.frame, 2 * found.frame + 1])
    for axis in "xyz":
        assert array(found[axis]) == pytest.approx(array(true[f"v{axis}"]), abs=2e-3)
        assert array(found.positive_momentum[f"p{axis}"]) == pytest.approx(array(true[f"p{axis}"]), abs=2e-5)
    for code, (name, mass) in MASSES.items():
        assert array(found[name][true.mother_pdg == code]) == pytest.approx(mass, abs=3e-5)
    assert array(found.pointing_angle).max() < 1e-3
    assert set(found.vertex.to_list()) == {-1}
    assert np.array_equal(found.alpha[true.mother_pdg != 310] > 0, true.mother_pdg[true.mother_pdg != 310] > 0)
    assert array(found.qt).max() == pytest.approx(0.206, abs=0.002)


def test_errors_and_chi2_are_those_of_the_smearing(magnet):
    config = magnet[0]
    true, parameters = decays_in(*magnet, 1200)
    (origin,) = tracker.simulate(config, 1, multiplicity=0).collisions
    origin, frames, rng = np.array([origin[axis] for axis in "xyz"]), np.arange(len(true)), np.random.default_rng(1)
    vertices = np.column_stack([frames, origin + rng.normal(0, 1e-3, (len(true), 3))])
    smeared = parameters + rng.normal(size=parameters.shape) * ERRORS
    found = analysis.v0s(result_of(config, smeared, COV, np.repeat(frames, 2), vertices), min_impact_chi2=0)
    assert np.mean(found.vertex == found.frame) * len(found) > 0.98 * len(true)
    true = true[found.frame]
    point = np.stack([array(true[f"v{axis}"]) for axis in "xyz"], axis=1)
    pulls = [
        (found[axis] - true[f"v{axis}"]) / found.cov[:, i] ** 0.5 for axis, i in zip("xyz", (0, 2, 5), strict=True)
    ]
    pulls.append((found.decay_length - np.linalg.norm(point - origin, axis=1)) / found.decay_length_error)
    pulls.append(((found.mass_k0s - 0.497611) / found.mass_k0s_error)[true.mother_pdg == 310])
    assert [width(array(pull)) for pull in pulls] == pytest.approx([1] * 5, abs=0.1)
    assert [np.mean(found.chi2), np.mean(found.pointing_chi2)] == pytest.approx([1, 2], rel=0.15)


def test_the_default_cuts_leave_a_clean_peak_in_a_collision():
    config = tracker.load_config("generic")
    simulation = tracker.simulate(config, 12, multiplicity=60, pileup=2, v0s=15, pt=(0.6, 5), eta=(-2, 2))
    result, particles = fitted(config, simulation)
    found = analysis.v0s(result)
    found = found[abs(found.mass_k0s - 0.497611) < 0.025]
    first, second = particles[found.positive], particles[found.negative]
    is_true = array((first.v0_id == second.v0_id) & (first.mother_pdg == 310))
    both = np.sum(np.unique(array(particles.v0_id[particles.mother_pdg == 310]), return_counts=True)[1] == 2)
    assert both > 100
    assert is_true.sum() > 0.85 * both
    assert is_true.mean() > 0.75
    assert np.median(found.mass_k0s) == pytest.approx(0.497611, abs=0.001)


def test_only_displaced_tracks_of_one_frame_are_paired(its2, monkeypatch):
    pairs, crossings = [], _meeting_pairs._circle_crossings
    monkeypatch.setattr(
        _meeting_pairs,
        "_circle_crossings",
        lambda centre, radius: pairs.append(centre.shape[1]) or crossings(centre, radius),
    )
    rng = np.random.default_rng(1)
    parameters = rng.uniform([0, 0, -np.pi, -1, 1], [0, 0, np.pi, 1, 2], (3000, 5))
    parameters[::2, 4] *= -1
    parameters[np.arange(3000) % 1000 < 10, 0] = 1.0
    analysis.v0s(result_of(its2, parameters, COV, np.arange(3000) // 1000))
    assert sum(pairs) == 3 * 5 * 5


@pytest.mark.filterwarnings("error")
def test_two_stiff_tracks_side_by_side_have_the_mass_of_their_daughters():
    values = np.array([[0, 0, 0, 0.3, 1.5, 1e-9, 0, 0, 0, 0.3, 1.5, -1e-9]])
    table = decay_columns({"values": values, "cov": np.eye(12)[None], "chi2": 0}, np.full(2, 0.13957), np.ones(2))
    assert table["mass"] == pytest.approx([2 * 0.13957], rel=1e-4)
    assert np.isfinite(table["mass_error"]).all()
