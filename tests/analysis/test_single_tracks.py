"""Momenta, states and impact parameters, against an independent integrator and against sampling."""

from dataclasses import replace

import awkward as ak
import numpy as np
import pytest
from analysis_support import array, result_of
from fine_steps import fly, uneven_field, write_map
from hypothesis import given, settings, strategies as st

import tracker
from tracker import analysis

ERRORS = np.array([0.01, 0.02, 1e-3, 2e-3, 0.01])
COV = (0.6 * np.eye(5) + 0.4) * np.outer(ERRORS, ERRORS)
ITS2 = tracker.load_config("its2")


@pytest.fixture(params=["uniform", "map"])
def magnet(request, tmp_path):
    if request.param == "map":
        return tracker.load_config("its2", {"field.map": write_map(tmp_path / "map.txt")["map"]}), uneven_field
    return tracker.load_config("its2", {"field.bz": -2.0}), lambda x, y, z: np.stack([0 * x, 0 * x, 0 * x - 2])


def starts(parameters, phi=None):
    """Position, momentum and charge. `dca_xy` runs across the direction `phi`, by default each track's own."""
    dca, z0, own, t, q_over_pt = parameters.T
    phi = own if phi is None else phi
    momentum = np.stack([np.cos(own), np.sin(own), t]) / np.abs(q_over_pt)
    return np.stack([-dca * np.sin(phi), dca * np.cos(phi), z0]), momentum, np.sign(q_over_pt)


@pytest.mark.parametrize("target", [{"r": 30.0}, {"r": 90.0}, {"z": -60.0}, {"z": 120.0}])
def test_a_state_lies_on_the_true_path(magnet, target):
    """The further targets lie beyond the layers."""
    (config, field), rng = magnet, np.random.default_rng(1)
    parameters = rng.uniform([-3, -5, -np.pi, 0.7, 0.1], [3, 5, np.pi, 1.2, 2], (40, 5))
    parameters[:, 3:] *= rng.choice([-1, 1], (40, 2))
    states = analysis.state_at(result_of(config, parameters, COV), **target, material=False)
    ((name, depth),), arrived = target.items(), ~ak.to_numpy(ak.is_none(states))
    assert arrived.all() if name == "r" else np.array_equal(arrived, parameters[:, 3] * depth > 0)
    states = states[arrived]
    true = fly(field, *starts(parameters[arrived]), array(states.length), 200)[-1]
    assert array(states[name]) == pytest.approx(depth, abs=1e-5)
    assert np.stack([array(states[axis]) for axis in "xyz"]) == pytest.approx(true[:3], abs=3e-4)
    assert np.stack([array(states[f"p{axis}"]) for axis in "xyz"]) == pytest.approx(true[3:], abs=1e-5)


@pytest.mark.parametrize("name", ["r", "z"])
def test_the_covariance_is_that_of_a_sample(magnet, name):
    (config, field), mean = magnet, np.array([2.0, 1.0, 3.0, 0.8, -2.5])
    state = analysis.state_at(result_of(config, mean, COV), **{name: 40.0}, material=False)[0]
    # Ten tracks whose spread is exactly the covariance.
    shifts = np.sqrt(5) * np.linalg.cholesky(COV).T
    sample, length = starts(mean + np.vstack([shifts, -shifts]) / 10, mean[2]), np.full(10, state.length)
    for _ in range(5):
        x, y, z, px, py, pz = fly(field, *sample, length, 40)[-1]
        r, p = np.hypot(x, y), np.sqrt(px**2 + py**2 + pz**2)
        length += (40 - r) * r * p / (x * px + y * py) if name == "r" else (40 - z) * p / pz
    u, phi = state.r * np.angle((x + 1j * y) / (state.x + 1j * state.y)), np.unwrap(np.arctan2(py, px))
    expected = 100 * np.cov([u, z if name == "r" else r, phi, pz / np.hypot(px, py), -1 / np.hypot(px, py)], ddof=0)
    scale = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))[np.tril_indices(5)]
    assert array(state.cov) / scale == pytest.approx(expected[np.tril_indices(5)] / scale, abs=1e-3)
    assert [state.u_error, state.v_error] == pytest.approx(np.sqrt(np.diag(expected)[:2]), rel=1e-3)


def test_a_track_that_never_gets_there_has_no_state(magnet):
    """Too soft, born outside, and fine. The second flies at right angles to z."""
    result = result_of(magnet[0], [[0, 0, 1, 0.1, 20], [35, 0, 1, 0, 1], [0, 0, 1, 0.5, 1]], COV)
    assert ak.is_none(analysis.state_at(result, r=30)).to_list() == [True, True, False]
    assert ak.is_none(analysis.state_at(result, r=[10, 36, 1], material=False)).to_list() == [False, False, False]
    assert ak.is_none(analysis.state_at(result, z=-1e4)).to_list() == [True, True, True]


@pytest.mark.parametrize("field", [{}, {"field.solenoid": {"radius": 60.0, "length": 150.0}}])
def test_material_gives_the_loss_and_the_spread_of_the_simulation(field):
    exact = {
        "layers.*.resolution": [1e-5, 1e-5],
        "layers.*.material": 0.02,
        "beam.sigma_xy": 1e-5,
        "beam.sigma_z": 1e-5,
    }
    config = tracker.load_config("generic", {"field.bz": 1.0} | exact | field)
    simulation = tracker.simulate(config, 1, multiplicity=8000, noise=0, pdg=2212, pt=0.4, eta=0.4)
    hits = ak.zip({name: simulation.hits[name][0] for name in simulation.hits.fields})
    hits = hits[hits.layer == 5]
    true = simulation.particles[hits.particle_id]
    px, py, pz, charge = (array(true[name]).astype(float) for name in ("px", "py", "pz", "charge"))
    result = result_of(config, np.stack([0 * px, 0 * px, np.arctan2(py, px), pz / 0.4, charge / 0.4], axis=1), 0 * COV)
    point = array(hits.x) + 1j * array(hits.y)
    states = analysis.state_at(result, r=np.abs(point), mass=0.93827)
    across = charge * np.abs(point) * np.angle(point / (array(states.x) + 1j * array(states.y)))
    for pull in (across / array(states.u_error), array((hits.z - states.z) / states.v_error)):
        assert [pull.mean(), pull.std()] == pytest.approx([0, 1], abs=0.04)
    lossless = analysis.state_at(result, r=np.abs(point), material=False)
    turn = charge * np.angle(point / (array(lossless.x) + 1j * array(lossless.y)))
    assert np.mean(np.abs(point) * turn / array(states.u_error)) < -0.08


@settings(derandomize=True, max_examples=10, deadline=None)
@given(st.floats(-5, 5), st.floats(-np.pi, np.pi), st.floats(-3, 3), st.floats(-20, 20), st.sampled_from([-9, 0.01, 2]))
def test_impact_parameters_are_those_of_the_circle(dca, phi, t, x, q_over_pt):
    passing = analysis.impact_parameters(result_of(ITS2, [dca, 1, phi, t, q_over_pt], COV), {"x": x, "y": 2, "z": 3})[0]
    radius = -1 / (0.00299792458 * ITS2.field.bz * q_over_pt)
    centre = 1j * np.exp(1j * phi) * (dca + radius)
    turn = np.angle((x + 2j - centre) / (-1j * np.exp(1j * phi) * radius))
    assert passing.dca_xy == pytest.approx(np.sign(radius) * abs(x + 2j - centre) - radius, abs=1e-6)
    assert passing.dca_z == pytest.approx(1 + t * radius * turn - 3, abs=1e-5)


def test_at_the_axis_the_errors_are_those_of_track_and_vertex():
    result = result_of(ITS2, [0.03, 0.05, 0.0, 0.0, 1], COV, vertices=[0, 0, 0, 0])
    (passing,), cov = analysis.impact_parameters(result), COV[:2, :2] + 1e-6 * np.eye(2)
    assert [passing.dca_xy, passing.dca_z] == pytest.approx([0.03, 0.05])
    assert [passing.dca_xy_error, passing.dca_z_error] == pytest.approx(np.sqrt(np.diag(cov)))
    assert passing.chi2 == pytest.approx([0.03, 0.05] @ np.linalg.solve(cov, [0.03, 0.05]))
    for vertex in (0, [0], result.vertices, result.vertices[0], result.vertices[analysis.nearest_vertex(result)]):
        assert analysis.impact_parameters(result, vertex).to_list() == [passing.to_list()]


def test_the_nearest_vertex_is_in_the_same_frame_and_near_the_beam():
    """The first track passes the beam 1 cm further along z than it passes the axis."""
    config = tracker.load_config("its2", {"beam.x": 0.5})
    vertices = [[7, 0.5, 0, 0], [7, 0.5, 0, 1.2], [9, 0.5, 0, 5]]
    result = result_of(config, [[0, 0, 0, t, 1] for t in (2, 0, 0, 0, 0)], COV, [7, 7, 7, 8, 9], vertices)
    result.tracks["vertex"] = np.array([-1, -1, 1, -1, -1])
    assert analysis.nearest_vertex(result).to_list() == [1, 0, 1, None, 2]
    assert ak.round(analysis.impact_parameters(result).dca_z, 3).to_list() == [-0.2, 0, -1.2, None, -5]


def test_frames_that_share_an_id_stay_apart():
    result = result_of(ITS2, [[0, 0, 0, 0, 1]] * 2, COV, 4, [[4, 0, 0, 0], [4, 0, 0, 9]])
    result = replace(result, frames=ak.Array({"frame": [4, 4], "n_tracks": [1, 1], "n_vertices": [1, 1]}))
    assert analysis.nearest_vertex(result).to_list() == [0, 1]
    with pytest.raises(tracker.TrackerError, match="frame ids repeat"):
        analysis.nearest_vertex(replace(result, tracks=result.tracks[1:]))


def test_momenta_are_vectors():
    result = result_of(ITS2, [[0, 0, 0, 0.75, 0.25], [0, 0, np.pi, -0.75, -0.25]], COV)
    assert array(analysis.momenta(result).mass) == pytest.approx(0.13957)
    first, second = analysis.momenta(result, mass=[0, 12])
    assert [first.px, first.py, first.pz, first.E, (first + second).mass] == pytest.approx([4, 0, 3, 5, 18])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda result: analysis.state_at(result), "either r or z"),
        (lambda result: analysis.state_at(result, r=-1), "at least 0"),
        (lambda result: analysis.state_at(result, z=np.nan), "finite"),
        (lambda result: analysis.momenta(result, [1, 2, 3]), "each of the 2 tracks"),
        (lambda result: analysis.momenta(result.tracks), "dataclasses.replace"),
        (lambda result: analysis.impact_parameters(result, 1), "no row of the 0 vertices"),
        (lambda result: analysis.impact_parameters(result, (0.0, 0.0, 1.0)), "a point with x, y and z"),
        (lambda result: analysis.impact_parameters(result, {"x": 0.0}), "'y'"),
        (lambda result: analysis.layers_hit(result), "needs the hits"),
        (lambda result: analysis.v0s(replace(result, tracks=ak.with_field(result.tracks, 0, "charge"))), "momenta"),
        (lambda result: analysis.v0s(result, max_chi2=np.nan), "max_chi2"),
        (lambda result: analysis.v0s(replace(result, tracks=ak.without_field(result.tracks, "cov"))), "'cov'"),
    ],
)
def test_a_wrong_argument_is_explained(call, cause):
    with pytest.raises(tracker.TrackerError, match=cause):
        call(result_of(ITS2, [[0, 0, 0, 0, 1]] * 2, COV))
