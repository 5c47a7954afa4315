"""With the field off, tracks are straight, and nothing claims their momentum or charge."""

import dataclasses
import json
import warnings
from functools import cache
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from hit_tools import changed, flat, framed

import tracker
from tracker import analysis, stages
from tracker.cli import main
from tracker.errors import TrackerError

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def off(source="its2", **more):
    return tracker.load_config(source, {"field.bz": 0} | more)


@cache
def collisions(bz=0.0, frames=6, **options):
    config = tracker.load_config("its2", {"field.bz": bz})
    return tracker.simulate(config, frames, 1, **{"multiplicity": 150, "pt": (0.08, 20)} | options)


@cache
def result():
    return tracker.reconstruct(collisions().hits, off(), threads=1)


def particles_of(tracks, simulation):
    """Return each track's particle, or -1 if it has hits of several."""
    ids = ak.unflatten(flat(simulation.hits)["particle_id"][ak.flatten(tracks.hit_index)], ak.num(tracks.hit_index))
    return ak.to_numpy(ak.where(ak.min(ids, axis=1) == ak.max(ids, axis=1), ids[:, 0], -1))


def layers_of(simulation):
    hits = flat(simulation.hits)
    pairs = np.unique(np.c_[hits["particle_id"], hits["layer"]][hits["particle_id"] >= 0], axis=0)
    return np.bincount(pairs[:, 0], minlength=len(simulation.particles))


def pt_of(particles):
    return np.hypot(particles.px.tolist(), particles.py.tolist())


def test_soft_and_stiff_tracks_are_found_and_have_honest_errors():
    simulation, tracks = collisions(), result().tracks
    owner, pt = particles_of(tracks, simulation), pt_of(simulation.particles)
    is_found = np.isin(np.arange(len(pt)), owner)
    assert is_found[(layers_of(simulation) == 7) & (pt > 0.15)].mean() >= 0.995
    assert is_found[(layers_of(simulation) == 7) & (pt < 0.15)].mean() > 0.9
    assert np.mean(owner < 0) < 0.005

    tracks, true = tracks[owner >= 0], simulation.particles[owner[owner >= 0]]
    phi, t = np.arctan2(true.py, true.px), true.pz / pt_of(true)
    misses = [
        tracks.dca_xy - (true.vy * np.cos(phi) - true.vx * np.sin(phi)),
        tracks.z0 - (true.vz - t * (true.vx * np.cos(phi) + true.vy * np.sin(phi))),
        np.sin(tracks.phi - phi),
        np.sinh(tracks.eta) - t,
    ]
    pulls = np.array([miss.tolist() for miss in misses]) / np.sqrt(np.array(tracks.cov.tolist())[:, [0, 2, 5, 9]].T)
    assert np.allclose(np.quantile(np.abs(pulls), 0.683, axis=1), 1, atol=0.15)
    # These two groups scatter ten times as much as each other, which no single momentum would describe.
    for group in (pt_of(true) < 0.2, pt_of(true) > 1):
        assert 0.75 < np.quantile(np.abs(pulls[:, group]), 0.683) < 1.25

    z = ak.to_numpy(simulation.collisions.z)
    assert len(result().vertices) == len(z) and np.allclose(result().vertices.z, z, atol=0.005)


def test_the_fit_of_a_detector_without_matter_is_the_line_of_least_squares():
    bare = {
        "layers.*.material": 0,
        "material.tubes": [],
        "material.gas_length": 1e30,
        "layers.*.resolution": [0.01] * 2,
    }
    config, rng = off(**bare), np.random.default_rng(1)
    r = np.array([layer.position for layer in config.layers])
    y, z = 0.02 + rng.normal(0, 0.01, 7), 1 + 0.3 * r + rng.normal(0, 0.01, 7)
    hits = framed({"x": r, "y": y, "z": z, "layer": np.arange(7), "sensor_phi": 0 * r})
    (track,) = stages.fit(hits, config, [list(range(7))]).tracks
    fits = [np.polyfit(r, values, 1, w=np.full(7, 100), cov="unscaled") for values in (y, z)]
    chi2 = sum(np.sum((np.polyval(line, r) - v) ** 2) / 0.01**2 for (line, _), v in zip(fits, (y, z), strict=True))
    assert np.allclose([track.phi, track.dca_xy, np.sinh(track.eta), track.z0], [*fits[0][0], *fits[1][0]], atol=2e-5)
    assert np.allclose(ak.to_numpy(track.cov)[[5, 0, 9, 2]], [*np.diag(fits[0][1]), *np.diag(fits[1][1])], rtol=0.01)
    assert track.ndf == 10 and track.chi2 == pytest.approx(chi2, rel=0.01)


def test_nothing_claims_a_momentum_or_a_charge():
    tracks = result().tracks
    assert ak.all(tracks.charge == 0) and ak.all(tracks.pt == np.float32(0.45))
    assert ak.all(tracks.ndf == 2 * ak.num(tracks.hit_index) - 4)
    assert ak.all(tracks.cov[:, 10:14] == 0) and ak.all(np.isinf(result().frames.pt_min))
    with_other_config = dataclasses.replace(result(), config=tracker.load_config("its2"))
    for function in (analysis.momenta, analysis.v0s):
        for source in (result(), with_other_config):
            with pytest.raises(TrackerError, match="needs the tracks' momenta"):
                function(source)


def test_tracks_are_extrapolated_along_a_line():
    some = dataclasses.replace(result(), tracks=result().tracks[:100])
    tracks, far, bare = some.tracks, analysis.state_at(some, r=500.0), analysis.state_at(some, r=500.0, material=False)
    phi = ak.to_numpy(tracks.phi).astype(float)
    assert np.allclose(far.y * np.cos(phi) - far.x * np.sin(phi), tracks.dca_xy, atol=1e-5)
    assert np.allclose(far.z, tracks.z0 + 500 * np.sinh(tracks.eta), atol=1e-3)
    assert ak.all(np.isnan(far.pt) & np.isnan(far.px)) and ak.all(far.u_error > bare.u_error)
    assert 0.5 < np.median(analysis.impact_parameters(some).chi2.tolist()) < 2
    assert ak.all(ak.sum(analysis.layers_hit(some, collisions().hits), axis=1) >= 4)


@pytest.mark.parametrize(
    ("source", "layers"),
    [("generic", 9), (EXAMPLES / "barrel_and_discs.toml", 5), (EXAMPLES / "forward_telescope.toml", 5)],
)
def test_following_and_derived_passes_on_cylinders_and_discs(source, layers):
    config = off(source)
    simulation = tracker.simulate(config, 2, 1, multiplicity=80, pt=(0.5, 20), eta=None if layers == 5 else (-2.5, 2.5))
    owner = particles_of(stages.fit(simulation.hits, config).tracks, simulation)
    findable = np.flatnonzero(layers_of(simulation) >= layers)
    assert len(findable) > 40 and np.isin(findable, owner).mean() > 0.97
    assert len(set(owner)) > 0.98 * len(owner)


def test_the_stage_functions_give_the_same_tracks():
    hits, config, found = collisions().hits[:2], off(), []
    vertices = stages.vertices(hits, config)
    for settings in config.passes:
        roads = stages.roads(hits, config, pass_=settings.name, vertices=vertices, used=found)
        assert ak.all(abs(roads.curvature) < 1e-9)
        found.append(stages.select(hits, config, roads, vertices=vertices, used=found))
    tracks = result().tracks[result().tracks.frame < 2]
    assert stages.fit(hits, config, found).tracks.tolist() == tracks.tolist()
    assert stages.fit(hits, config, tracks.hit_index, mass=0.94).tracks.eta.tolist() == tracks.eta.tolist()


@pytest.mark.gpu
@pytest.mark.parametrize("source", ["its2", "generic"])
def test_both_back_ends_give_the_same_bits(source):
    config = off(source, **{"passes": [tracker.config.plain(off(source).passes[0])]})
    hits = tracker.simulate(config, 1, 1, multiplicity=20, pt=(0.5, 20)).hits
    cpu, cuda = (stages.fit(hits, config, backend=backend) for backend in ("cpu", "cuda"))
    assert len(cpu.tracks) > 5 and cuda.tracks.tolist() == cpu.tracks.tolist()
    assert cuda.vertices.tolist() == cpu.vertices.tolist()


def test_run_writes_straight_tracks_and_refuses_bent_ones(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, bz in (("off", 0), ("on", 0.5)):
        assert main(["simulate", "-o", f"{name}.root", "--frames", "4", "--set", f"field.bz={bz}"]) == 0
    capsys.readouterr()
    assert main(["run", "off.root", "-o", "straight.root", "--summary", "summary.json"]) == 0
    said = capsys.readouterr()
    assert "their pT and charge are not measured" in said.out and "pt_min" not in said.out and "warning" not in said.err
    assert json.loads(Path("summary.json").read_text())["outputs"][0]["busy"] is None

    before = set(tmp_path.iterdir())
    for name, options, words in [
        ("on", ["--set", "field.bz=0"], "on.root: field.bz is 0, but the tracks bend"),
        ("off", ["--config", "its2"], "If the magnet was off, pass --set field.bz=0"),
    ]:
        assert main(["run", f"{name}.root", "-o", "wrong.root", *options]) != 0
        assert words in capsys.readouterr().err and set(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    ("bz", "options"),
    [(-0.2, {}), (3.0, {"pt": (0.4, 0.6), "multiplicity": 30}), (0.5, {"pt": 1.0, "pdg": 13, "antiparticles": False})],
    ids=["weak", "too strong for straight lines", "equal particles"],
)
def test_tracks_that_bend_are_refused(bz, options):
    with pytest.raises(TrackerError, match=r"the tracks bend.*--set field\.bz=TESLA"):
        tracker.reconstruct(collisions(bz, 2, **options).hits, off(), threads=1)


def test_a_curl_of_the_layers_is_not_taken_for_a_field():
    """Each layer turns in proportion to its radius, so every track bends as one of 2 GeV would in 0.5 T."""
    hits = flat(collisions().hits)
    points = hits["x"] + 1j * hits["y"]
    points *= np.exp(1j * np.abs(points) * 7.5e-4 / 2)
    with warnings.catch_warnings(action="ignore"):
        curled = tracker.reconstruct(changed(collisions().hits, x=points.real, y=points.imag), off(), threads=1)
    assert len(curled.tracks) > 0.95 * len(result().tracks)


@pytest.mark.slow
def test_displaced_modules_are_noticed_but_not_refused():
    with pytest.warns(UserWarning, match="tracker align"):
        found = tracker.reconstruct(collisions(misalignment=0.005).hits, off(), threads=1)
    assert len(found.tracks) > 0.95 * len(result().tracks)


def test_a_stated_field_stays_with_a_warning_and_stiff_particles_get_none():
    with pytest.warns(UserWarning, match=r"contradict field\.bz = 0\.5.*--set field\.bz=0$"):
        tracker.reconstruct(collisions().hits[:2], tracker.load_config("its2", {"field.bz": 0.5}), threads=1)
    muons = collisions(0.5, 2, pt=500.0, pdg=13, multiplicity=30, noise=60).hits
    assert len(tracker.reconstruct(muons, tracker.load_config("its2"), threads=1).tracks) > 40


def test_a_residual_field_is_refused_and_passes_for_none():
    hits = collisions(0.003, 2).hits
    with pytest.raises(TrackerError, match=r"less than scattering does.*--set field\.bz=0"):
        tracker.reconstruct(hits, tracker.load_config("its2", {"field.bz": 0.003}), threads=1)
    assert len(tracker.reconstruct(hits, off(), threads=1).tracks) > 250


def test_run_says_that_a_weak_field_measures_no_momenta(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["simulate", "-o", "weak.root", "--frames", "4", "--set", "field.bz=0.04"]) == 0
    assert main(["run", "weak.root", "-o", "tracks.root"]) == 0
    said = capsys.readouterr().err
    assert "too weak to measure the pT" in said and "tracker align" not in said


def test_a_field_of_zero_replaces_a_map_and_a_solenoid(tmp_path):
    rows = (f"{r},{z},0,0.5" for r in (0, 50) for z in (-100, 100))
    (tmp_path / "map.csv").write_text("\n".join(["r [cm],z [cm],Br [T],Bz [T]", *rows]))
    (tmp_path / "my.toml").write_text('extends = "its2"\n[field]\nmap = "map.csv"\nmap_scale = -1\n')
    assert off(tmp_path / "my.toml").field == off().field
    coil = off(**{"field.solenoid": {"radius": 50, "length": 100}})
    assert (
        stages.fit(collisions().hits[:1], coil).tracks.tolist()
        == stages.fit(collisions().hits[:1], off()).tracks.tolist()
    )
