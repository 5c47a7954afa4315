"""Passive discs and short tubes count for the tracks that cross them, and for no others."""

import awkward as ak
import msgspec
import numpy as np
import pytest

import tracker
from tracker import analysis, stages
from tracker.cli import main
from tracker.detector import material_budget

RADII, PLANES = (3, 6, 9, 25, 40, 55), (45, 60, 75, 90)
LAYER = {"resolution": [0.001, 0.001], "material": 0.004, "inefficiency": 0.0}
DISC, TUBE = {"z": 52, "r": [3, 50], "material": 0.25}, {"radius": 16, "z": [4, 40], "material": 0.15}
CELLULAR = {"name": "all", "pt_min": 0.15, "min_hits": 5, "eta_max": 2.0, "max_chi2": 4.0}
FOLLOWING = {"name": "all", "pt_min": 0.15, "min_hits": 5, "eta_max": 2.0, "seed": [0, 1, 2]}


def detector(search=FOLLOWING, **material):
    layers = [{"shape": "cylinder", "r": [r, r + 0.001], "z": [-40, 40], **LAYER} for r in RADII]
    layers += [{"shape": "disc", "r": [4, 55], "z": [z, z + 0.001], **LAYER} for z in PLANES]
    table = {"layers": layers, "field": {"bz": 2.0}, "beam": {"sigma_z": 0.5}, "passes": [search], "material": material}
    return tracker.config.config_from_builtins(table)


def pions(config, eta, frames=12):
    return tracker.simulate(config, frames, 1, multiplicity=80, noise=0, pdg=211, pt=(0.3, 1), eta=eta)


def owners(simulation, tracks):
    return simulation.particles[ak.flatten(simulation.hits.particle_id)[tracks.hit_index[:, 2]]]


def momentum_pulls(simulation, tracks):
    true = owners(simulation, tracks)
    return ak.to_numpy((1 / tracks.pt - 1 / np.hypot(true.px, true.py)) / tracks.cov[:, 14] ** 0.5)


@pytest.mark.parametrize("search", [CELLULAR, FOLLOWING], ids=["cellular", "following"])
@pytest.mark.parametrize(
    ("material", "eta"),
    [({"discs": [DISC]}, (1.4, 1.8)), ({"discs": [DISC | {"z": 60}]}, (1.4, 1.8)), ({"tubes": [TUBE]}, (0.4, 0.6))],
    ids=["disc", "disc on a layer", "tube"],
)
def test_tracks_behind_thick_material_are_whole_and_have_unit_pulls(search, material, eta):
    config = detector(search, **material)
    simulation = pions(config, eta)
    tracks = tracker.reconstruct(simulation.hits, config, threads=1).tracks
    assert ak.count(tracks.hit_index) > 0.985 * ak.count(simulation.hits.x)
    owner = ak.unflatten(
        ak.flatten(simulation.hits.particle_id)[ak.flatten(tracks.hit_index)], ak.num(tracks.hit_index)
    )
    is_pure = ak.to_numpy(ak.all(owner == owner[:, 0], axis=1))
    pulls = momentum_pulls(simulation, tracks)[is_pure]
    assert is_pure.mean() > 0.98
    assert (np.median(pulls), pulls.std(), np.mean(tracks.chi2 / tracks.ndf)) == pytest.approx((0, 1, 1), abs=0.13)
    assert np.mean(stages.fit(simulation.hits, detector(search), tracks).tracks.chi2 / tracks.ndf) > 2


@pytest.mark.parametrize("search", [CELLULAR, FOLLOWING], ids=["cellular", "following"])
def test_a_track_that_passes_beside_them_is_not_charged(search):
    bare, built = detector(search), detector(search, discs=[DISC], tubes=[TUBE])
    hits = pions(bare, (-0.6, 0.0), frames=2).hits
    expected, found = (stages.select(hits, config) for config in (bare, built))
    # Wider windows may add a hit that lies far out in the tails.
    assert np.mean([a == b for a, b in zip(found.hit_index.tolist(), expected.hit_index.tolist(), strict=True)]) > 0.98
    assert np.median(abs(found.score - expected.score)) < 0.3
    first, second = (stages.fit(hits, config, expected) for config in (bare, built))
    assert first.tracks.to_list() == second.tracks.to_list()
    assert analysis.state_at(first, r=50).to_list() == analysis.state_at(second, r=50).to_list()


def test_a_tube_that_is_longer_than_the_detector_equals_an_endless_one():
    tube = {"radius": 16, "material": 0.01}
    endless, long = detector(tubes=[tube]), detector(tubes=[tube | {"z": [-500, 500]}])
    hits = pions(endless, (-1, 1), frames=1).hits
    assert tracker.reconstruct(hits, long).tracks.to_list() == tracker.reconstruct(hits, endless).tracks.to_list()


def test_an_extrapolated_track_scatters_and_slows_in_a_disc():
    config = detector(discs=[DISC | {"z": -52}, DISC | {"z": 95, "r": [0, 90]}])
    result = tracker.reconstruct(pions(config, (1.5, 1.7), frames=1).hits, config)
    before, behind = (analysis.state_at(result, z=z) for z in (94, 96))
    energy = [np.sqrt(own.pt**2 + own.pz**2 + config.fit.mass**2) for own in (before, behind)]
    slant = np.hypot(before.pt, before.pz) / before.pz
    assert ak.mean((energy[0] - energy[1]) / slant) == pytest.approx(0.05 * DISC["material"], rel=0.05)


def test_a_nucleus_gets_its_momentum_and_errors_with_its_charge():
    config = detector(tubes=[TUBE])
    simulation = tracker.simulate(config, 12, 1, multiplicity=60, noise=0, pdg=1000020030, pt=(1.6, 3), eta=(-0.5, 0.5))
    owner = ak.to_numpy(ak.flatten(simulation.hits.particle_id))
    lists = ak.unflatten(np.argsort(owner, kind="stable"), np.bincount(owner))
    lists = lists[ak.num(lists) == len(RADII)]
    result = stages.fit(simulation.hits, config, lists, mass=2.80839, charge=2)
    tracks = result.tracks
    assert tracks.charge.to_list() == owners(simulation, tracks).charge.to_list()
    pulls = 2 * momentum_pulls(simulation, tracks)
    assert (np.median(pulls), pulls.std(), np.mean(tracks.chi2 / tracks.ndf)) == pytest.approx((0, 1, 1), abs=0.15)
    assert ak.mean(analysis.state_at(result, r=2).pt / tracks.pt) == pytest.approx(1)
    helium = msgspec.structs.replace(config, fit=type(config.fit)(2.80839, 2))
    assert stages.fit(simulation.hits, helium, lists).tracks.to_list() == tracks.to_list()
    with pytest.raises(tracker.TrackerError, match="charge: row 0: it must be a whole number"):
        stages.fit(simulation.hits, config, lists, charge=1.5)


def test_the_budget_is_that_of_a_straight_line():
    eta = np.array([-0.5, 0.5, 1.6])
    budget = material_budget(detector(discs=[DISC], tubes=[TUBE], gas_length=1000.0), eta)
    assert budget["passive tubes"] == pytest.approx(0.15 * np.cosh(eta) * [0, 1, 1])
    assert budget["passive discs"] == pytest.approx([0, 0, 0.25 / np.tanh(1.6)])
    assert budget["cylinders"] == pytest.approx(0.004 * np.cosh(eta) * [6, 6, 3])
    assert budget["gas"] == pytest.approx([0.055 * np.cosh(0.5)] * 2 + [0.09 / np.tanh(1.6)], rel=1e-4)


def test_inspect_draws_a_config_without_hits(tmp_path, capsys):
    plot = tmp_path / "layout.svg"
    command = ["inspect", "--config", "its2", "--plot", str(plot)]
    assert main([*command, "--set", "material.discs=[{z = 50, r = [4, 40], material = 0.1}]"]) == 0
    assert "passive discs" in plot.read_text()
    assert main(command) != 0
    assert main(["inspect", "--plot", str(tmp_path / "other.png")]) != 0
    errors = capsys.readouterr().err
    assert "already exists" in errors and "give --config" in errors
    assert list(tmp_path.iterdir()) == [plot]


@pytest.mark.parametrize(
    ("material", "cause"),
    [
        ({"discs": [DISC | {"r": [50, 3]}]}, "material.discs.0: r is a range"),
        ({"discs": [DISC | {"z": [52, 53]}]}, "material.discs.0.z is"),
        ({"tubes": [TUBE | {"z": [4, 4]}]}, "material.tubes.0: z is a range"),
        ({"tubes": [TUBE | {"z": 40}]}, "material.tubes.0.z is 40"),
    ],
)
def test_a_wrong_shape_is_explained(material, cause):
    with pytest.raises(tracker.TrackerError, match=cause):
        detector(**material)
