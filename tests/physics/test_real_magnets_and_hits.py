"""Fields that are not uniform, errors of single hits, masses and a tilted beam."""

import itertools

import awkward as ak
import numpy as np
import pytest
from hit_tools import BEND, assert_sound, changed, flat, from_rows, helix_hits, hit_lists

import tracker
from tracker import stages

VACUUM = {"layers.*.material": 0.0, "material.tubes": [], "material.energy_loss": 0.0, "material.gas_length": 1e30}
COIL = {"field.solenoid": {"radius": 125.0, "length": 600.0}}
PROTON = 0.93827


def bottle(x, y, z, skew=0.0):
    """A field without divergence or curl that falls to 1.1 T at z = 3 m. `skew` breaks its symmetry around the axis."""
    fall = 1e-5
    return np.array(
        [fall * x * z + skew * (1 + y / 100), fall * y * z + skew * x / 100, 2 - fall * (z * z - (x * x + y * y) / 2)]
    )


def write_map(path, skew):
    if skew:
        x, y, z = np.meshgrid(*[np.arange(-110, 111, 10.0)] * 2, np.arange(-310, 311, 10.0))
        columns = [10 * x, 10 * y, 10 * z, *bottle(x, y, z, skew)]
    else:
        r, z = np.meshgrid(np.arange(0, 111, 2.0), np.arange(-310, 311, 2.0))
        columns = [10 * r, 10 * z, *bottle(r, 0 * r, z)[[0, 2]]]
    np.savetxt(path, np.stack([column.ravel() for column in columns], axis=1), "%.7g")
    return str(path)


def integrated_hits(config, skew, pt, eta, phi, charge):
    """By the midpoint rule in steps of 2 mm, in float64: the crossings of each track, as rows of (x, y, z, layer)."""
    step, bending = 0.2, charge * BEND / (pt * np.cosh(eta))
    at, heading = np.zeros((3, len(pt))), np.array([np.cos(phi), np.sin(phi), np.sinh(eta)]) / np.cosh(eta)
    path = [at]
    for _ in range(1700):
        halfway = heading + step / 2 * bending * np.cross(heading, bottle(*at, skew), axis=0)
        turned = heading + step * bending * np.cross(halfway, bottle(*(at + step / 2 * heading), skew), axis=0)
        at, heading = at + step * (heading + turned) / 2, turned / np.linalg.norm(turned, axis=0)
        path.append(at)
    tracks = []
    for x, y, z in np.transpose(path):
        r = np.hypot(x, y)
        end = np.argmax(np.append(np.diff(r) < 0, True) | (r > 104))
        rows = []
        for number, layer in enumerate(config.layers):
            depth, span = (z * np.sign(z[1]), r) if layer.is_disc else (r, z)
            place = layer.position * (np.sign(z[1]) if layer.is_disc else 1)
            turn, on_layer, *point = (
                np.interp(place, depth[:end], own[:end], np.nan, np.nan) for own in (r, span, x, y, z)
            )
            if layer.span[0] < on_layer < layer.span[1]:
                rows.append((turn, *point, number))
        tracks.append(np.array(sorted(rows))[:, 1:])
    return tracks


@pytest.mark.parametrize("skew", [0.0, 0.05], ids=["r-z", "x-y-z"])
def test_finder_and_fit_agree_with_an_integrator_in_double_precision(tmp_path, skew):
    rows = itertools.product([0.5, 1.0, 10.0], [-2.4, -1.8, 0.4, 1.3, 2.0], [0.3, -2.0], [-1, 1])
    pt, eta, phi, charge = np.array(list(rows)).T
    field = {"field.map": write_map(tmp_path / "map.txt", skew)}
    config = tracker.load_config("generic", field)
    hits = from_rows(integrated_hits(config, skew, pt, eta, phi, charge))
    lists = ak.unflatten(np.arange(ak.count(hits.x)), ak.num(hits.x))
    assert hit_lists(tracker.reconstruct(hits, config).tracks) == [tuple(own) for own in lists.tolist()]

    exact = tracker.load_config("generic", field | {"material.energy_loss": 0.0})
    tracks = stages.fit(hits, exact, lists).tracks
    assert tracks.charge.tolist() == charge.tolist()
    # A tenth of the resolution, or less.
    np.testing.assert_allclose(tracks.pt.to_numpy(), pt, rtol=1e-3)
    np.testing.assert_allclose(tracks.eta.to_numpy(), eta, atol=1e-4)
    np.testing.assert_allclose(tracks.phi.to_numpy(), phi, atol=1e-4)
    assert ak.max(abs(tracks.dca_xy)) < 3e-4 and ak.max(abs(tracks.z0)) < 6e-4 and ak.max(tracks.chi2) < 0.3
    uniform = stages.fit(hits, tracker.load_config("generic", {"material.energy_loss": 0.0}), lists).tracks
    assert np.abs(uniform.pt.to_numpy() / pt - 1).max() > 0.05, "this field would show nothing"


def matched(simulation, tracks):
    """The tracks whose hits are all of one particle, and those particles."""
    owners = ak.unflatten(flat(simulation.hits)["particle_id"][ak.flatten(tracks.hit_index)], ak.num(tracks.hit_index))
    is_pure = ak.all(owners == owners[:, 0], axis=1) & (owners[:, 0] >= 0)
    return tracks[is_pure], simulation.particles[owners[is_pure][:, 0]]


def momentum_pulls(tracks, particles):
    residual = tracks.charge / tracks.pt - particles.charge / np.hypot(particles.px, particles.py)
    return (residual / np.sqrt(tracks.cov[:, 14])).to_numpy()


AUTOMATON = {
    "passes": [{"name": "all", "pt_min": 0.4, "min_hits": 7, "eta_max": 2.8, "target": "beam", "n_sigma": 4.5}]
}


@pytest.mark.parametrize("passes", [{}, AUTOMATON], ids=["following", "automaton"])
def test_forward_tracks_are_found_whole_in_a_solenoid(passes):
    config = tracker.load_config("generic", COIL | passes)
    simulation = tracker.simulate(config, 10, 3, multiplicity=80, noise=0, pt=(0.5, 3), eta=(1.2, 2.4), pdg=[211])
    tracks, particles = matched(simulation, tracker.reconstruct(simulation.hits, config).tracks)
    assert ak.count(tracks.hit_index) > 0.97 * ak.count(simulation.hits.x)
    assert momentum_pulls(tracks, particles).std() == pytest.approx(1, abs=0.12)


def test_each_hit_counts_by_its_own_errors():
    config = tracker.load_config("its2", {"layers.*.resolution": [0.003, 0.003]})
    simulation = tracker.simulate(config, 30, 4, noise=0, pt=(3, 20), pdg=[211], error_spread=4)
    tracks, particles = matched(simulation, tracker.reconstruct(simulation.hits, config).tracks)
    assert momentum_pulls(tracks, particles).std() == pytest.approx(1, abs=0.1)
    assert ak.sum(tracks.chi2) / ak.sum(tracks.ndf) == pytest.approx(1, abs=0.1)
    blind = stages.fit(simulation.hits[["x", "y", "z", "layer"]], config, tracks).tracks
    assert ak.sum(blind.chi2) > 1.5 * ak.sum(tracks.chi2)


def test_errors_of_zero_are_the_layers():
    config = tracker.load_config("generic")
    hits = tracker.simulate(config, 2, 5, multiplicity=40).hits
    zeros = dict.fromkeys(["sigma_u", "sigma_v", "strip_angle"], np.zeros(ak.count(hits.x), np.float32))
    plain, given = (tracker.reconstruct(own, config).tracks for own in (hits, changed(hits, **zeros)))
    assert hit_lists(given) == hit_lists(plain)
    np.testing.assert_allclose(given.pt.to_numpy(), plain.pt.to_numpy(), rtol=1e-4)


@pytest.mark.parametrize("eta", [0.4, 2.3], ids=["barrels", "discs"])
def test_a_hit_may_slide_along_its_strip(eta):
    config = tracker.load_config("generic", VACUUM)
    rows = helix_hits(config, 5.0, eta, 0.7, 1)
    angle, slide = 0.3 * (-1.0) ** np.arange(len(rows)), np.random.default_rng(1).normal(0, 0.05, len(rows))
    is_disc = np.array([config.layers[int(layer)].is_disc for layer in rows[:, 3]])
    radial = (rows[:, 0] + 1j * rows[:, 1]) / np.hypot(rows[:, 0], rows[:, 1])
    shift = slide * radial * (-1j * np.sin(angle) + is_disc * np.cos(angle))
    rows[:, :3] += np.stack([shift.real, shift.imag, slide * np.cos(angle) * ~is_disc], axis=1)
    errors = {"sigma_u": np.full(len(rows), 1e-3), "sigma_v": np.full(len(rows), 0.5)}
    right, wrong = (
        stages.fit(
            changed(from_rows([rows]), strip_angle=sign * angle, **errors), config, [list(range(len(rows)))]
        ).tracks
        for sign in (1, -1)
    )
    assert right.chi2[0] < 0.3 and wrong.chi2[0] > 100 * right.chi2[0]
    assert right.pt[0] == pytest.approx(5.0, rel=2e-3)


@pytest.mark.parametrize("resolution", [[1e-4, 1.0], [1.0, 1e-4], [1e-5, 10.0]])
def test_covariances_are_positive_definite(resolution):
    config = tracker.load_config("generic", {"layers.*.resolution": resolution})
    simulation = tracker.simulate(
        tracker.load_config("generic"), 4, 8, multiplicity=150, noise=0, pt=(0.3, 200), spectrum="log"
    )
    owner = flat(simulation.hits)["particle_id"]
    lists = ak.unflatten(np.argsort(owner, kind="stable"), np.bincount(owner))
    cov = stages.fit(simulation.hits, config, lists[ak.num(lists) >= 3]).tracks.cov.to_numpy().astype(float)
    matrices, (row, column) = np.empty((len(cov), 5, 5)), np.tril_indices(5)
    matrices[:, row, column] = matrices[:, column, row] = cov
    assert len(cov) > 400 and np.isfinite(np.linalg.cholesky(matrices)).all()


def test_slow_protons_get_their_momentum_with_their_mass():
    config = tracker.load_config("its2")
    simulation = tracker.simulate(config, 40, 9, noise=0, pt=(0.25, 0.45), pdg=[2212])
    tracks, particles = matched(simulation, tracker.reconstruct(simulation.hits, config).tracks)
    as_protons = stages.fit(simulation.hits, config, tracks, mass=PROTON).tracks
    true = np.hypot(particles.px, particles.py).to_numpy()
    assert np.median(tracks.pt.to_numpy() / true) < 0.97
    assert np.median(as_protons.pt.to_numpy() / true) == pytest.approx(1, abs=0.01)
    assert momentum_pulls(as_protons, particles).std() == pytest.approx(1, abs=0.15)

    by_config = stages.fit(simulation.hits, tracker.load_config("its2", {"fit.mass": PROTON}), tracks).tracks
    assert by_config.pt.tolist() == as_protons.pt.tolist()
    is_odd = np.arange(len(tracks)) % 2 == 1
    as_pions = stages.fit(simulation.hits, config, tracks).tracks
    mixed = stages.fit(simulation.hits, config, tracks[::-1], mass=np.where(is_odd, PROTON, config.fit.mass)[::-1])
    assert mixed.tracks.pt.tolist() == np.where(is_odd, as_protons.pt, as_pions.pt).tolist()


@pytest.mark.parametrize(
    ("mass", "message"), [(-1.0, "from 0 to"), (np.nan, "nan"), ([0.1, 0.2], "2 values for 1"), ("p", "mass")]
)
def test_a_wrong_mass_is_explained(mass, message):
    config = tracker.load_config("its2")
    with pytest.raises(tracker.TrackerError, match=message):
        stages.fit(from_rows([helix_hits(config, 1.0, 0.2, 0.0, 1)]), config, [list(range(7))], mass=mass)


@pytest.mark.parametrize("preset", ["its2", "generic"])
def test_a_tilted_beam_costs_no_track(preset):
    shares = []
    for tilt in ({}, {"beam.dx_dz": 0.0125, "beam.dy_dz": -0.005}):
        config = tracker.load_config(preset, tilt)
        simulation = tracker.simulate(config, 30, 2, multiplicity=50, noise=0, pt=(0.5, 3))
        result = tracker.reconstruct(simulation.hits, config)
        shares.append(ak.count(matched(simulation, result.tracks)[0].hit_index) / ak.count(simulation.hits.x))
    assert_sound(result, simulation.hits, config)
    assert shares[1] > shares[0] - 0.01
    assert ak.mean(result.tracks.vertex >= 0) > 0.97
