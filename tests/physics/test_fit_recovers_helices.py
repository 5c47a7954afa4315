import itertools

import awkward as ak
import numpy as np
import pytest
from hit_tools import BEND, flat, from_rows, helix_hits, hit_lists

import tracker
from tracker import stages

VACUUM = {"layers.*.material": 0.0, "material.tubes": [], "material.energy_loss": 0.0, "material.gas_length": 1e30}
# Tracks that start on, just before and just after the seam, and that curve across it.
ANGLES = [np.pi, -np.pi, np.pi - 1e-4, 1e-4 - np.pi, np.pi - 0.03, 0.03 - np.pi, 0.0, np.pi / 2, -2.0]
LAYOUTS = {
    "its2": ("its2", (0.25, 1.0, 10.0), (-1.1, 0.01, 0.6)),
    "barrels": ("generic", (0.8, 10.0), (-0.7, 0.3)),
    "discs": ("generic", (0.8, 10.0), (-2.6, -1.7, 1.4, 2.3)),
}


def helices(config, pts, etas, origins):
    rows = [(*row[:4], *row[4]) for row in itertools.product(pts, etas, ANGLES, (-1, 1), origins)]
    truth = dict(zip(["pt", "eta", "phi", "charge", "dca_xy", "z0"], np.array(rows).T, strict=True))
    hits = from_rows([helix_hits(config, *row) for row in rows])
    return truth, hits, ak.unflatten(np.arange(ak.count(hits.x)), ak.num(hits.x))


def assert_recovered(tracks, truth):
    """Each limit is far below the resolution, and leaves room only for float32."""
    assert tracks.charge.tolist() == truth["charge"].tolist()
    np.testing.assert_allclose(1 / tracks.pt.to_numpy(), 1 / truth["pt"], rtol=2e-4, atol=5e-5)
    np.testing.assert_allclose(np.angle(np.exp(1j * (tracks.phi.to_numpy() - truth["phi"]))), 0, atol=2e-5)
    for name, limit in [("eta", 2e-5), ("dca_xy", 1e-4), ("z0", 2e-4)]:
        np.testing.assert_allclose(tracks[name].to_numpy(), truth[name], rtol=0, atol=limit, err_msg=name)
    assert ak.all(abs(tracks.phi) <= np.float32(np.pi)) and ak.max(tracks.chi2) < 0.1


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_exact_hits_give_back_their_helix(layout, sign):
    preset, pts, etas = LAYOUTS[layout]
    config = tracker.load_config(preset, VACUUM | {"field.bz": sign * tracker.load_config(preset).field.bz})
    truth, hits, lists = helices(config, pts, etas, [(0.0, 0.0), (0.3, -4.0), (-0.5, 2.0)])
    assert any(config.layers[layer].is_disc for layer in flat(hits)["layer"]) == (layout == "discs")
    assert_recovered(stages.fit(hits, config, lists).tracks, truth)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_helices_are_found_whole_across_the_seam(layout, sign):
    preset, pts, etas = LAYOUTS[layout]
    config = tracker.load_config(preset, {"field.bz": sign * tracker.load_config(preset).field.bz})
    truth, hits, lists = helices(config, pts, etas, [(0.0, 1.0)])
    tracks = tracker.reconstruct(hits, config).tracks
    assert hit_lists(tracks) == [tuple(own) for own in lists.tolist()]
    assert tracks.charge.tolist() == truth["charge"].tolist()
    # The fit allows for an energy loss that these did not have.
    np.testing.assert_allclose(tracks.pt.to_numpy(), truth["pt"], rtol=0.02)


def fitted_pions(config, **settings):
    """Residuals and covariances over (dca_xy, z0, phi, tan lambda, q/pT), and the tracks."""
    simulation = tracker.simulate(config, 80, 6, noise=0, **settings)
    owner, particles = flat(simulation.hits)["particle_id"], simulation.particles
    is_wanted = (abs(particles.pdg.to_numpy()) == 211) & (np.bincount(owner, minlength=len(particles)) >= 6)
    order = np.argsort(owner, kind="stable")
    lists = ak.unflatten(order, np.bincount(owner, minlength=len(particles)))[is_wanted]
    tracks = stages.fit(simulation.hits, config, lists).tracks
    own = particles[owner[tracks.hit_index[:, 0]]]
    px, py, pz, vx, vy, vz, charge = (
        np.asarray(own[name], float) for name in ["px", "py", "pz", "vx", "vy", "vz", "charge"]
    )

    pt, direction = np.hypot(px, py), (px + 1j * py) / np.hypot(px, py)
    k, start = -charge * BEND * config.field.bz / pt, (vx + 1j * vy) / direction
    turn = -np.arctan2(k * start.real, 1 + k * start.imag)  # from the vertex to the closest approach
    dca = (np.abs(k * start + 1j) - 1) / k
    residuals = [
        tracks.dca_xy - dca,
        tracks.z0 - (vz + pz / pt * turn / k),
        np.angle(np.exp(1j * (tracks.phi.to_numpy() - turn)) / direction),
        np.sinh(tracks.eta) - pz / pt,
        tracks.charge / tracks.pt - charge / pt,
    ]
    covariance = np.empty((len(tracks), 5, 5))
    row, column = np.tril_indices(5)
    covariance[:, row, column] = covariance[:, column, row] = tracks.cov.to_numpy()
    return np.stack([np.asarray(values) for values in residuals], axis=1), covariance, tracks


@pytest.mark.parametrize(
    ("preset", "changes", "settings"),
    [
        ("its2", {}, {"pt": (0.15, 0.4)}),
        ("its2", {"field.bz": -0.5, "beam.x": 0.05, "beam.y": -0.1}, {"pt": (0.4, 5.0)}),
        ("its2", {"layers.*.alignment": 0.002}, {"pt": (2.0, 20.0)}),
        ("generic", {}, {"pt": (0.5, 5.0), "eta": (-0.8, 0.8)}),
        ("generic", {"field.bz": -2.0}, {"pt": (0.5, 5.0), "eta": (1.4, 2.7)}),
        ("generic", {}, {"pt": (10.0, 50.0), "eta": (-2.7, -1.4)}),
    ],
)
def test_the_full_covariance_describes_the_errors_of_pions(preset, changes, settings):
    residuals, covariance, tracks = fitted_pions(tracker.load_config(preset, changes), **settings)
    assert len(tracks) > 2000  # so a width is known to 1.6 %
    pulls = residuals / np.sqrt(np.einsum("nii->ni", covariance))
    np.testing.assert_allclose(pulls.std(axis=0), 1, atol=0.1)
    np.testing.assert_allclose(pulls.mean(axis=0), 0, atol=0.12)
    # A wrong energy loss moves the two charges in opposite directions.
    assert abs(np.mean(pulls[:, 4] * tracks.charge.to_numpy())) < 0.15

    # Whitening tests the ten correlations as well, and fails if a matrix is not positive definite.
    white = np.linalg.solve(np.linalg.cholesky(covariance), residuals[..., None])[..., 0]
    np.testing.assert_allclose(np.cov(white.T), np.eye(5), atol=0.21)  # widths within 10 %
    assert np.sum(white**2, axis=1).mean() == pytest.approx(5, rel=0.15)
    assert ak.sum(tracks.chi2) / ak.sum(tracks.ndf) == pytest.approx(1, rel=0.15)
