"""What a study takes from `evaluate`: chosen particles, several layouts, matches, and curves as numbers and files."""

import json

import awkward as ak
import numpy as np
import pytest
import uproot
from quality_files import SIGMA, take, write_trees
from quality_truth import in_memory, perfect_result, write_pair

import tracker
from tracker.cli import main


@pytest.fixture(scope="module")
def simulation(its2):
    return tracker.simulate(its2, frames=30, seed=5, v0s=5, eta=(-1.2, 1.2))


@pytest.fixture(scope="module")
def files(simulation, tmp_path_factory):
    return write_pair(tmp_path_factory.mktemp("study"), simulation)


def test_a_choice_narrows_every_sample(files, simulation, tmp_path):
    hits, tracks = files
    choice = ["--pt", "0.3", "2", "--eta", "-0.5", "0.1", "--pdg", "-321", "--pdg", "2212"]
    assert main(["evaluate", tracks, "--truth", hits, *choice, "--json", str(tmp_path / "out.json")]) == 0
    saved, true = json.loads((tmp_path / "out.json").read_text()), simulation.particles
    pt = np.hypot(true.px, true.py)
    eta = np.arcsinh(true.pz / pt)
    chosen = (pt > 0.3) & (pt < 2) & (eta > -0.5) & (eta < 0.1) & np.isin(np.abs(np.asarray(true.pdg)), [321, 2212])
    assert saved["generated_particles"] == ak.sum(chosen & true.primary) > 20
    assert (saved["soft_particles"], saved["soft_efficiency"]) == (0, None)
    figures = tracker.evaluate(tracks, hits, pt=(0.3, 2), eta=(-0.5, 0.1), pdg=[321, 2212])
    assert {key: saved[key] for key in figures} == dict(figures)
    assert all(any(value is not None for value in curve["values"]) for curve in saved["curves"].values())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--pdg", "13"], "no particle of any sample has |pdg| = 13"),
        (["--pt", "500", "600"], "no particle of any sample has pT from 500 to 600 GeV"),
        (["--eta", "1", "-1"], "from a lower number to a higher"),
        (["--pdg", "0"], "PDG code"),
    ],
)
def test_a_choice_of_nothing_is_a_message(files, tmp_path, capsys, options, cause):
    assert main(["evaluate", files[1], "--truth", files[0], *options, "--plots", str(tmp_path / "plots")]) == 2
    assert cause in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_each_layout_needs_its_own_truth(tmp_path, capsys):
    pairs = []
    for bz in (0.5, 1.0):
        (tmp_path / str(bz)).mkdir()
        config = tracker.load_config("its2", {"field.bz": bz, "layers.*.inefficiency": 0})
        pairs.append(write_pair(tmp_path / str(bz), tracker.simulate(config, 5, pt=(1, 2), eta=0.1, noise=0)))
    (hits, tracks), (other_hits, other_tracks) = pairs
    output = ["--json", str(tmp_path / "out.json")]
    assert main(["evaluate", tracks, other_tracks, "--truth", hits, *output]) == 2
    assert f"{other_tracks}: was not reconstructed from {hits}" in capsys.readouterr().err
    assert main(["evaluate", tracks, other_tracks, "--truth", hits, "--truth", other_hits, *output]) == 0
    records = json.loads((tmp_path / "out.json").read_text())
    assert [record["full_efficiency"] for record in records] == [1, 1]
    assert records[0]["curves"]["efficiency_vs_pt"]["edges"] == records[1]["curves"]["efficiency_vs_pt"]["edges"]


def test_matches_name_each_track_and_particle(files, simulation, tmp_path):
    tracks = perfect_result(simulation)["tracks"]
    owner, layer = (np.asarray(ak.flatten(simulation.hits[name])) for name in ("particle_id", "layer"))
    fake, donor, cloned = [row for row, hits in enumerate(tracks["hit_index"]) if len(hits) == 7][:3]
    particle = owner[[hits[0] for hits in tracks["hit_index"]]]
    tracks["hit_index"][fake][:3] = tracks["hit_index"][donor][:3]
    path = write_trees(tmp_path / "spoilt.root", {"tracks": take(tracks, [*range(len(particle)), cloned])})
    assert main(["evaluate", path, "--truth", files[0], "--matches", str(tmp_path / "matches.root")]) == 0
    with uproot.open(tmp_path / "matches.root") as file:
        rows, particles = file["tracks"].arrays(), file["particles"].arrays()

    kinds = ["fake" if row == fake else "matched" for row in range(len(particle))]
    assert rows.kind.to_list() == [*kinds, "duplicate"]
    assert rows.particle.to_list() == [*np.where(np.arange(len(particle)) == fake, -1, particle), particle[cloned]]
    assert rows.purity[[fake, donor]].to_list() == pytest.approx([4 / 7, 1])
    track = np.full(len(simulation.particles), -1)
    track[particle], track[particle[fake]] = np.arange(len(particle)), -1
    assert particles.track.to_list() == track.tolist()
    assert particles.layers.to_list() == [len(set(layer[owner == number])) for number in range(len(track))]
    assert particles.pdg.to_list() == simulation.particles.pdg.to_list()
    kept = tracker.evaluate(path, simulation, matches=True).matches
    assert (kept.tracks.to_list(), kept.particles.to_list()) == (rows.to_list(), particles.to_list())


def test_curves_hold_the_known_values_with_their_errors(simulation):
    result = perfect_result(simulation)
    owner = np.asarray(ak.flatten(simulation.hits.particle_id))[[hits[0] for hits in result["tracks"]["hit_index"]]]
    true = simulation.particles[owner]
    result["tracks"] = take(result["tracks"], np.flatnonzero(np.hypot(true.vx, true.vy) < 6))
    curves = tracker.evaluate(in_memory(result), simulation).curves
    radius = curves["efficiency_vs_radius"]
    assert np.nanmin(radius.values[radius.edges[1:] <= 6]) == 1
    assert np.nanmax(radius.values[radius.edges[:-1] >= 6]) == 0
    width = curves["z0_resolution_um_vs_eta"]
    assert np.nanmax(np.abs(width.values - 1e4 * SIGMA[1]) / width.errors) < 4
    histogram = width.to_hist()
    np.testing.assert_equal([histogram.values(), histogram.variances()], [width.values, width.errors**2])
    np.testing.assert_equal(histogram.axes[0].edges, width.edges)


def test_each_curve_gets_a_file(files, tmp_path, capsys):
    command = ["evaluate", files[1], "--plots", str(tmp_path / "plots"), "--plot-format", "pdf"]
    assert main(command) == 0
    written = {path.stem: path.read_bytes()[:4] for path in (tmp_path / "plots").iterdir()}
    assert written == dict.fromkeys(tracker.evaluate(files[1]).curves, b"%PDF")
    assert main(command) == 2
    assert "already exists" in capsys.readouterr().err


def test_trackml_score_follows_its_definition(simulation, tmp_path):
    rng, hits = np.random.default_rng(0), simulation.hits[:1]
    owner = np.asarray(hits.particle_id[0])
    weight = rng.random(len(owner)) * (owner >= 0)
    tracks = perfect_result(simulation)["tracks"]
    tracks = take(tracks, np.flatnonzero(tracks["frame"] == 0))
    lists = tracks["hit_index"] = [own[: rng.integers(2, 8)] for own in tracks["hit_index"]]
    lists[0], lists[1] = lists[0][:2] + lists[1][:2], lists[1][2:] + lists[0][2:]
    earned = 0
    for own in map(np.array, lists):
        for particle in set(owner[own]):
            shared = own[owner[own] == particle]
            earned += weight[shared].sum() * (2 * len(shared) > max(len(own), np.sum(owner == particle)))
    columns = {name: hits[name] for name in hits.fields} | {"weight": ak.Array([weight])}
    paths = write_trees(tmp_path / "t.root", {"tracks": tracks}), write_trees(tmp_path / "h.root", {"hits": columns})
    assert 0.2 < earned / weight.sum() < 0.8
    assert tracker.evaluate(*paths)["trackml_score"] == round(earned / weight.sum(), 4)
