"""The vertices that are found among fitted tracks, and their errors."""

from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from native_builds import built

import tracker


def covariances(vertices):
    matrices, (row, column) = np.empty((len(vertices), 3, 3)), np.tril_indices(3)
    matrices[:, row, column] = matrices[:, column, row] = vertices.cov.to_numpy()
    return matrices


def positions(rows):
    return np.stack([rows[name].to_numpy() for name in "xyz"], axis=1)


@pytest.mark.parametrize(
    "beam",
    [
        {"beam.sigma_xy": 0.003},
        {"beam.sigma_xy": 0.02, "beam.x": 0.1, "beam.dx_dz": 0.0125, "beam.dy_dz": -0.02},
        {"beam.sigma_xy": 0.0001, "beam.dx_dz": 0.05},
    ],
    ids=["along z", "wide and tilted", "thin and tilted"],
)
def test_the_covariance_describes_the_errors(beam):
    """Tracks to one side tie z to x and y, and so does a thin beam that leans."""
    config = tracker.load_config("its2", beam)
    simulation = tracker.simulate(config, 300, 1, multiplicity=7, noise=0, pt=(0.5, 3), eta=(0.3, 1.0), pdg=[211])
    vertices = tracker.reconstruct(simulation.hits, config).vertices
    assert len(vertices) > 280
    matrices, miss = covariances(vertices), positions(vertices) - positions(simulation.collisions[vertices.frame])
    errors = np.sqrt(np.diagonal(matrices, axis1=1, axis2=2))
    np.testing.assert_allclose(errors.T, [vertices[f"{name}_error"] for name in "xyz"], rtol=1e-6)
    assert np.std(miss / errors, axis=0) == pytest.approx([1, 1, 1], abs=0.17)
    whitened = np.linalg.solve(np.linalg.cholesky(matrices), miss[..., None])[..., 0]
    assert np.cov(whitened.T) == pytest.approx(np.eye(3), abs=0.3)
    if len(beam) > 1:
        correlations = matrices[:, 2, 0] / (errors[:, 0] * errors[:, 2])
        assert np.median(abs(correlations)) > 0.1
        assert np.mean(correlations * miss[:, 0] * miss[:, 2] / (errors[:, 0] * errors[:, 2])) > 0.02


@pytest.mark.parametrize("sigma", [1e-5, 0.01])
def test_covariances_are_positive_definite(sigma):
    config = tracker.load_config("generic", {"beam.sigma_xy": sigma, "beam.dx_dz": 0.1, "beam.dy_dz": 0.1})
    narrow = tracker.load_config("generic", {"beam.dx_dz": 0.1, "beam.dy_dz": 0.1})
    hits = tracker.simulate(narrow, 40, 2, multiplicity=12, noise=0, pt=(3, 100), eta=(0, 1.5)).hits
    vertices = tracker.stages.fit(hits, config, tracker.reconstruct(hits, narrow).tracks).vertices
    assert len(vertices) > 10 and np.isfinite(np.linalg.cholesky(covariances(vertices))).all()
    assert ak.all(vertices.n_contributors >= 2)


def overlaid(config, collisions, frames=6):
    """Frames with a collision of each (z, multiplicity)."""
    parts = []
    for seed, (z, multiplicity) in enumerate(collisions):
        there = tracker.load_config(config, {"beam.z": z, "beam.sigma_z": 1e-4})
        parts.append(
            tracker.simulate(there, frames, seed, multiplicity=multiplicity, noise=0, pt=(0.5, 3), eta=(-1, 1)).hits
        )
    return ak.concatenate(parts, axis=1)


@pytest.mark.parametrize(
    ("preset", "collisions"),
    [
        ("its2", [(1.0, 200), (1.2, 8)]),
        ("generic", [(1.0, 200), (1.2, 10)]),
        ("its2", [(0.0, 30), (0.04, 30), (0.08, 30)]),
        ("its2", [(-3.0, 2000)]),
    ],
    ids=["small beside large", "the same, without seeds", "0.4 mm apart", "one large"],
)
def test_each_collision_gets_one_vertex(preset, collisions):
    vertices = tracker.reconstruct(overlaid(preset, collisions), tracker.load_config(preset)).vertices
    assert vertices.z.tolist() == pytest.approx([z for z, _ in collisions] * 6, abs=0.015)


def test_a_pile_up_of_200_is_resolved():
    config = tracker.load_config("generic")
    simulation = tracker.simulate(config, 2, 3, multiplicity=12, pileup=200, noise=0, pt=(0.5, 3))
    owner = ak.flatten(simulation.hits.particle_id).to_numpy()
    lists = ak.unflatten(np.argsort(owner, kind="stable"), np.bincount(owner))
    vertices = tracker.stages.fit(simulation.hits, config, lists[ak.num(lists) >= 5]).vertices
    found, true = ((rows.frame * 1000.0 + rows.z).to_numpy() for rows in (vertices, simulation.collisions))
    is_near = abs(found[:, None] - true) < 0.03
    assert is_near.any(axis=0).mean() > 0.95 and is_near.any(axis=1).mean() > 0.99
    assert len(found) > 0.7 * len(true)


@pytest.mark.parametrize("flags", [(), ("-DTRACKER_SCALAR",)], ids=["lanes", "a team's network"])
def test_points_sort_by_z_and_then_by_their_other_fields(flags):
    library, draw = built(Path(__file__).with_name("sort_probe.cpp"), "-O1", *flags), np.random.default_rng(5)
    for count in [*range(70), 1023, 1024, 1025, 2500]:
        rows = draw.integers(1, 3 + count // 3, (count, 3)).astype(np.float32)
        rows[:, 0] -= count // 6
        expected = sorted(rows.tolist())
        library.probe_sort(rows.ctypes, count)
        assert rows.tolist() == expected


def test_a_detector_that_is_coarse_in_z_keeps_its_vertices_with_their_errors():
    config = tracker.load_config(Path(__file__).parents[2] / "docs/examples/four_barrels.toml")
    coarse = {f"layers.{number}.resolution": [0.001, 0.15] for number in range(len(config.layers))}
    config = tracker.load_config(Path(__file__).parents[2] / "docs/examples/four_barrels.toml", coarse)
    simulation = tracker.simulate(config, 200, 1, multiplicity=8, noise=0, pt=(0.5, 3), eta=(-0.5, 0.5), pdg=[211])
    vertices = tracker.reconstruct(simulation.hits, config).vertices
    assert 180 < len(vertices) == len(set(vertices.frame)) and np.median(vertices.z_error) > config.vertexing.window
    pulls = (vertices.z - simulation.collisions.z[vertices.frame]) / vertices.z_error
    assert np.std(pulls) == pytest.approx(1, abs=0.2)
