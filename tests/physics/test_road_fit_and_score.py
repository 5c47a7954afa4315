"""The kernels' road fit and score equal the equations of docs/algorithm.md in float64; see road_equations.py."""

from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import road_equations as equations
from hit_tools import hit_lists, kept
from native_builds import built

import tracker
from tracker import stages


def random_roads(rng, roads, hits):
    """Returns the probe's arrays. They range from roads that scattering dominates to those that hit errors do."""

    def between(low, high):
        """Each road has its own scale, from which each of its hits differs by up to a factor of three."""
        return low * (high / low) ** rng.random(roads) * 3 ** rng.uniform(-1, 1, (hits, roads))

    across, along, path, scattering = between(1e-7, 1e-4), between(1e-7, 1e-2), between(1, 15), between(1e-9, 1e-3)
    sec2, lever = 1 + between(0.01, 10), (path + np.roll(path, 1, axis=0)) / 2

    def kinks(hit_variance, angle_variance):
        slopes = np.diff(rng.normal(0, np.sqrt(hit_variance)), axis=0, prepend=0) / path
        return np.diff(slopes, axis=0, prepend=0) + rng.normal(0, np.sqrt(angle_variance))

    k, t_kink = rng.uniform(-0.02, 0.02, roads) + kinks(across, scattering) / lever, kinks(along, sec2 * scattering)
    weights = np.array([1 / path[1], 1 / path[1] + 1 / path[2], 1 / path[2]])
    k_variance = (scattering[2] + np.sum(across[:3] * weights**2, axis=0)) / lever[2] ** 2
    return [np.float32(own) for own in (across, along, path, k, lever, t_kink, scattering, sec2, k_variance)]


@pytest.mark.parametrize("hits", [3, 4, 7, 16])
def test_the_filter_equals_a_fit_with_the_full_covariance(hits):
    roads, probe = 128, built(Path(__file__).with_name("road_fit_probe.cpp"), "-O1")
    arrays, results = random_roads(np.random.default_rng(hits), roads, hits), np.empty((4, roads), np.float32)
    probe.probe_road_fit(roads, hits, *(array.ctypes for array in arrays), results.ctypes)

    for road, (k, k_variance, chi2, log_peak) in enumerate(results.T.tolist()):
        across, along, path, *cells, first_variance = (array[..., road].tolist() for array in arrays)
        kinks = [equations.Kink(*values) for values in zip(*cells, strict=True)][2:]
        exact = equations.fit(equations.Measurements(across, along, path[1:], kinks, first_variance))
        assert k == pytest.approx(exact.k, rel=0, abs=exact.k_error)
        assert k_variance == pytest.approx(exact.k_variance, rel=0, abs=exact.k_variance_error)
        assert chi2 == pytest.approx(exact.chi2, rel=0, abs=exact.chi2_error)
        assert log_peak == pytest.approx(exact.log_peak, rel=0, abs=exact.log_peak_error)


def compare(hits, config, vertices):
    """Checks that the first pass has the reference's candidates, curvatures and scores, and returns the reference's."""
    tracklets = stages.tracklets(hits, config, vertices)
    cells = stages.cells(hits, config, tracklets)
    roads = stages.roads(hits, config, cells)
    scored = equations.Roads(config, 0, hits[0], stages.index(hits, config), vertices, tracklets, cells).scored()
    least = config.passes[0].seed_score if config.passes[0].seed else config.passes[0].min_score
    expected = {road: own for road, own in scored.items() if own.score > least}

    assert sorted(hit_lists(roads)) == sorted(expected)
    for road, k, score in zip(hit_lists(roads), roads.curvature.tolist(), roads.score.tolist(), strict=True):
        assert k == pytest.approx(expected[road].k, rel=0, abs=expected[road].k_error)
        assert score == pytest.approx(expected[road].score, rel=0, abs=expected[road].error)
    assert len(expected) > 50
    assert np.median([own.error for own in expected.values()]) < 0.01, "rounding excuses too much"
    return expected


def one_pass(preset, changes=None, **settings):
    """The pass is loose, so that roads are also wrong, short and full of holes."""
    loose = {"name": "loose", "pt_min": 0.08, "min_hits": 4, "shortfall": 1, "min_score": 0.0, "max_chi2": 3.0}
    return tracker.load_config(preset, {"passes": [loose | settings], **(changes or {})})


def vertices_at(z):
    return ak.Array({"frame": np.zeros(len(z), int), "z": np.sort(z), "z_error": np.linspace(0.002, 0.02, len(z))})


def origins(roads):
    return {own.origin for own in roads.values()}


def test_in_a_barrel_with_each_origin():
    config = one_pass("its2", {"layers.*.alignment": 0.001}, target="beam", slack=0.05, mass=0.4937, occupancy=10.0)
    simulation = tracker.simulate(config, 1, 1, multiplicity=15, pileup=3, noise=20, pt=(0.08, 20.0))
    # One collision has no preliminary vertex.
    roads = compare(simulation.hits, config, vertices_at(ak.to_numpy(simulation.collisions.z)[1:]))
    assert origins(roads) == {"vertex", "beam", "decay"}
    assert {len(road) for road in roads} == {4, 5, 6, 7}


def test_in_a_barrel_with_a_dead_layer_and_stiff_tracks():
    config = one_pass("its2", {"score.pt_scale": 0.3, "layers.5.inefficiency": 0.0, "beam.z": 2.0})
    simulation = tracker.simulate(config, 1, 2, multiplicity=60, pt=(0.3, 20.0), spectrum="flat")
    hits = kept(simulation.hits, ak.to_numpy(simulation.hits.layer[0]) != 4)
    assert "vertex" in origins(compare(hits, config, vertices_at(ak.to_numpy(simulation.collisions.z))))


def test_in_a_barrel_without_a_vertex():
    config = one_pass("its2", slack=0.2, pt_min=0.15, shortfall=2)
    hits = tracker.simulate(config, 1, 5, multiplicity=40).hits
    assert origins(compare(hits, config, vertices_at(np.empty(0)))) == {"beam", "decay"}


def test_growth_allows_for_the_heavy_particle_of_the_pass():
    config = one_pass("its2", mass=0.4937, n_sigma=2.0, max_chi2=30.0, min_score=-20.0, shortfall=3)
    simulation = tracker.simulate(config, 1, 6, multiplicity=40, pdg=2212, pt=(0.3, 1.0))
    compare(simulation.hits, config, vertices_at(ak.to_numpy(simulation.collisions.z)))


def test_slow_protons_score_as_heavy_particles():
    config = one_pass("its2", mass=0.9383, shortfall=2)
    simulation = tracker.simulate(config, 1, 6, multiplicity=40, pdg=2212, pt=(0.25, 0.8))
    assert "heavy" in origins(compare(simulation.hits, config, vertices_at(ak.to_numpy(simulation.collisions.z))))


def test_with_discs():
    config = one_pass("generic", pt_min=0.25, min_hits=7, shortfall=0, eta_max=3.0)
    hits = tracker.simulate(config, 1, 3, multiplicity=120, pt=(0.25, 20.0)).hits
    roads = compare(hits, config, vertices_at(np.empty(0)))
    on_disc = np.array([layer.is_disc for layer in config.layers])[ak.to_numpy(hits.layer[0])]
    shares = [on_disc[list(road)].mean() for road in roads]
    assert min(shares) == 0 and max(shares) > 0.8
    assert "beam" in origins(roads)


def test_seeds_pay_for_no_holes():
    config = tracker.load_config("generic")
    compare(tracker.simulate(config, 1, 4, multiplicity=300).hits, config, vertices_at(np.empty(0)))
