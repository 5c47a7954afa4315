"""`simulate` on a user's events, from HepMC files and from arrays."""

import bz2
import gzip
import lzma
import sys

import awkward as ak
import numpy as np
import pyhepmc
import pytest
import uproot
from detector_layouts import cylinder, flat, layout
from hypothesis import given, settings, strategies as st

import tracker
from tracker.cli import main

BARREL = layout([cylinder(r) for r in (2.0, 10.0, 20.0, 30.0)], beam={"x": 0.1, "sigma_xy": 0.01, "sigma_z": 3.0})
START, END = "HepMC::Version 3.02.05\nHepMC::Asciiv3-START_EVENT_LISTING\n", "HepMC::Asciiv3-END_EVENT_LISTING\n"
# The generator has put the collision at z = 50 mm. The vertices' ids are out of order, as Pythia writes them, and the
# decays of the D* and the rho have no position of their own.
EVENT = """E 0 7 19
U GEV MM
P 1 0 2212 0 0 7000 7000 0.938 4
P 2 0 2212 0 0 -7000 7000 0.938 4
V -1 0 [1,2] @ 0 0 50 0
P 3 -1 413 3.2 0 0 3.78 2.01 2
P 4 -1 3312 0 2 0 2.4 1.32 2
P 5 -1 23 0 -9 0 91.6 91.2 62
P 6 -1 1000020030 -3 0 1 4.23 2.808 1
P 7 -1 1000822080 0 0 900 920 193.7 1
P 8 3 421 3 0 0 3.53 1.865 2
P 9 3 211 0.2 0 0 0.244 0.1396 1
V -4 0 [8] @ 0.3 0 50 0
P 10 -4 -321 1.5 0.5 0 1.66 0.4937 1
P 11 -4 213 1.5 -0.5 0 1.76 0.77 2
V -3 0 [4] @ 0 150 50 0
P 12 -3 2112 0 1.5 0 1.77 0.94 1
P 13 -3 -211 0 0.5 0 0.52 0.1396 1
P 14 11 211 1 -0.5 0 1.13 0.1396 1
P 15 11 111 0.5 0 0 0.52 0.135 1
P 16 5 13 40 -4 0 40.2 0.1057 23
P 17 5 -13 -40 -5 0 40.3 0.1057 1
P 18 16 13 39 -4 0 39.2 0.1057 1
P 19 16 22 1 0 0 1 0 1
"""
# These are each transported particle's number, mother, px, and start as seen from the collision.
EXPECTED = [
    (-321, 421, 1.5, 0.03, 0),
    (-211, 3312, 0, 0, 15),
    (-13, 23, -40, 0, 0),
    (13, 23, 39, 0, 0),
    (211, 213, 1, 0.03, 0),
    (211, 413, 0.2, 0, 0),
    (3312, 0, 0, 0, 0),
    (1000020030, 0, -3, 0, 0),
]


def written(tmp_path, text, name="events.hepmc3"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / name


def assert_is_the_event(simulation):
    particles, collisions = flat(simulation.particles), flat(simulation.collisions)
    x, y, z = (particles[f"v{axis}"] - collisions[axis][particles["collision"]] for axis in "xyz")
    rows = np.stack([particles["pdg"], particles["mother_pdg"], particles["px"], x, y], axis=1)
    assert np.allclose(sorted(rows.tolist()), EXPECTED, rtol=0, atol=1e-5)
    assert not z.any()


def test_each_particle_starts_at_its_vertex_and_keeps_its_ancestors(tmp_path):
    simulation = tracker.simulate(BARREL, particles=written(tmp_path, START + EVENT + END), noise=0)
    assert_is_the_event(simulation)
    particles, decays, hits = flat(simulation.particles), flat(simulation.decays), flat(simulation.hits)
    row = {code: number for number, code in enumerate(decays["pdg"])}
    assert set(row) == {413, 421, 213, 3312, 23}
    assert decays["mother_decay_id"][[row[213], row[421], row[413]]].tolist() == [row[421], row[413], -1]
    assert set(decays["n_daughters"]) == {2}
    assert (decays["x"] - decays["vx"])[row[421]] == pytest.approx(0.03, abs=1e-6)
    assert np.array_equal(np.append(decays["pdg"], 0)[particles["decay_id"]], particles["mother_pdg"])
    assert np.array_equal(particles["primary"], particles["mother_pdg"] != 3312)
    layers = {code: sorted(hits["layer"][particles["pdg"][hits["particle_id"]] == code]) for code in (3312, -211, -321)}
    assert layers == {3312: [0, 1], -211: [2, 3], -321: [0, 1, 2, 3]}
    assert particles["charge"][particles["pdg"] == 1000020030] == 2


@pytest.mark.parametrize("name", ["a.hepmc2", "a.hepmc3.gz", "a.hepmc2.bz2", "a.hepmc3.xz", "a.hepmc3.zst"])
def test_format_units_and_compression_do_not_matter(tmp_path, name):
    with pyhepmc.open(written(tmp_path, START + EVENT + END)) as file:
        event = file.read()
    event.set_units(pyhepmc.Units.MEV, pyhepmc.Units.CM)
    with pyhepmc.open(tmp_path / name, "w", format=name.split(".")[1]) as file:
        file.write(event)
    assert_is_the_event(tracker.simulate(BARREL, particles=(tmp_path / name).rename(tmp_path / "no_suffix")))


def test_a_file_from_a_text_editor_and_an_event_with_its_own_position_give_the_same(tmp_path):
    text = (START + EVENT + END).replace("E 0 7 19", "E 0 7 19 @ 0 0 50 0").replace("[1,2] @ 0 0 50 0", "[1,2]")
    assert_is_the_event(tracker.simulate(BARREL, particles=written(tmp_path, "\ufeff" + text.replace("\n", "\r\n"))))


def test_pile_up_uses_every_event_once_and_ids_run_on_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("tracker.simulation._events.HITS_PER_BLOCK", 1000)
    files = [written(tmp_path, START + 40 * EVENT + "E 1 0 0\nU GEV MM\n" + END, name) for name in ("a", "b")]
    output = tmp_path / "hits.root"
    assert main(["simulate", "--input", *map(str, files), "--pileup", "3", "--continuous", "-o", str(output)]) == 0
    with uproot.open(output) as file:
        assert file["decays"]["pdg"].num_baskets > 2
        particles, collisions, decays = (flat(file[name].arrays()) for name in ("particles", "collisions", "decays"))
        assert file["hits"].num_entries == collisions["frame"][-1] + 2 == pytest.approx(82 / 4, abs=6)
    assert np.bincount(particles["collision"], minlength=82).tolist() == 2 * (40 * [8] + [0])
    assert collisions["z"].std() == pytest.approx(5, rel=0.3)
    for table, link in ((particles, "decay_id"), (decays, "mother_decay_id")):
        daughters = table[link] >= 0
        assert np.array_equal(decays["z"][table[link][daughters]], table["vz"][daughters])


def test_only_the_events_that_are_needed_are_read(tmp_path):
    path = written(tmp_path, START + 3 * EVENT + EVENT[:200])
    assert [len(tracker.simulate(BARREL, frames, particles=path).hits) for frames in (0, 3)] == [0, 3]


@pytest.mark.parametrize(
    ("text", "options", "warning"),
    [
        (START + EVENT, {}, "lacks its closing line"),
        (START + EVENT + END, {"frames": 5}, "only 1 of the 5 frames"),
        (START + EVENT.replace(" 2112 ", " 123456789 ") + END, {}, "left out.*1 of 123456789"),
        (START + EVENT.replace(" 2112 ", " 421 ") + END, {}, r"undecayed.*1 of 421 \(D0\)"),
    ],
    ids=range(4),
)
def test_what_falls_short_is_named_in_a_warning(tmp_path, text, options, warning):
    with pytest.warns(UserWarning, match=warning):
        assert_is_the_event(tracker.simulate(BARREL, particles=written(tmp_path, text), **options))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("x,y,z\n1,2,3\n", "is no HepMC 2 or 3 text file"),
        (START + END, "holds no events"),
        (START + EVENT + EVENT[:300], "event at line 27 is cut short"),
        (START + EVENT.replace("3.2 0", "nan 0") + END, "line 8 has 'n' among its numbers"),
        (START + EVENT.replace("3.2 0", "1e999 0") + END, "not finite"),
        (START + EVENT.replace("GEV MM", "TEV MM") + END, "must have the units"),
        (START + EVENT.replace("V -3", "V 0") + END, "damaged"),
        ("HepMC::IO_GenEvent-START_EVENT_LISTING\nE 0 0 0 0 0 0 0 1 0 0 0 0\nP 1 13 1 0 0 1 0 1 0 0 0 0\n", "damaged"),
        *((module.compress((START + EVENT + END).encode())[:-30], "cannot be read") for module in (gzip, bz2, lzma)),
    ],
    ids=range(12),
)
def test_a_file_that_cannot_be_used_is_refused_and_leaves_no_output(tmp_path, capsys, content, cause):
    path = written(tmp_path, content)
    assert main(["simulate", "--input", str(path), "-o", str(tmp_path / "hits.root")]) == 2
    message = capsys.readouterr().err
    assert f"{path}: " in message
    assert cause in message
    assert list(tmp_path.iterdir()) == [path]


def test_misuse_is_explained(tmp_path, capsys, monkeypatch):
    path = str(written(tmp_path, START + EVENT + END, "events"))
    monkeypatch.setitem(sys.modules, "pyhepmc", None)
    for options, cause in (
        (["--multiplicity", "5"], "only the gun"),
        (["-o", path, "--overwrite"], "is also an input"),
        ([], "`hepmc` extra"),
    ):
        assert main(["simulate", "--input", path, "-o", str(tmp_path / "hits.root"), *options]) == 2
        assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    ("code", "c_tau", "mass", "daughters", "share"),
    [(310, 2.684, 0.49761, {211, -211}, 0.692), (-3122, 7.85, 1.11568, {211, -2212}, 0.641)],
)
def test_strange_hadrons_that_the_generator_left_decay_in_flight(code, c_tau, mass, daughters, share):
    ones = np.ones(3000)
    simulation = tracker.simulate(BARREL, particles={"pdg": code * ones, "px": ones, "py": 0 * ones, "pz": 0 * ones})
    particles, decays = flat(simulation.particles), flat(simulation.decays)
    assert set(particles["pdg"]) == daughters
    assert len(decays["x"]) / 3000 == pytest.approx(share, abs=0.03)
    assert np.mean(decays["x"] - decays["vx"]) == pytest.approx(c_tau / mass, rel=0.07)
    assert np.bincount(particles["decay_id"], particles["px"]) == pytest.approx(1, abs=1e-6)


def test_a_charged_hyperon_bends_until_its_decay_and_leaves_hits_only_before_it():
    ones = np.ones(300)
    events = {"pdg": 3312 * ones, "px": 2 * ones, "py": 0 * ones, "pz": 0 * ones}
    simulation = tracker.simulate(BARREL, particles=events, noise=0)
    particles, decays, hits = flat(simulation.particles), flat(simulation.decays), flat(simulation.hits)
    xi = {name: column[decays["pdg"] == 3312] for name, column in decays.items()}
    radius = 2 / 0.00299792458
    assert np.hypot(xi["x"] - xi["vx"], xi["y"] - xi["vy"] - radius) == pytest.approx(radius, abs=1e-4)
    counts = np.bincount(hits["layer"][particles["pdg"][hits["particle_id"]] == 3312], minlength=4)
    assert counts.tolist() == [np.sum(np.hypot(xi["x"], xi["y"]) > r) for r in (2, 10, 20, 30)]
    assert set(decays["pdg"][decays["mother_decay_id"][decays["pdg"] == 3122]]) == {3312}


def test_a_particle_that_the_tables_lack_flies_with_its_own_mass_and_charge():
    config = layout([cylinder(r, material=0.1) for r in (2.0, 10.0, 20.0, 30.0)], material={"energy_loss": 0.05})
    stau = {"pdg": 1000015, "px": 5.0, "py": 0.0, "pz": 0.0}
    simulation = tracker.simulate(config, particles=[[stau | {"mass": 1.0}], [stau | {"mass": 500.0}]], noise=0)
    assert simulation.particles.charge.to_list() == [-1, -1]
    assert ak.num(simulation.hits.x).to_list() == [4, 1]


@settings(derandomize=True, max_examples=4, deadline=None)
@given(st.integers(0, 99))
def test_the_particles_of_the_gun_can_be_simulated_again(seed):
    first = tracker.simulate(BARREL, 3, seed, multiplicity=20, pileup=1, v0s=3)
    again = tracker.simulate(BARREL, particles=first.particles)
    for name in ("collision", "pdg", "px", "mother_pdg", "decay_id"):
        assert ak.array_equal(first.particles[name], again.particles[name])
    assert np.allclose(first.decays.px, again.decays.px, atol=1e-5)
    assert np.allclose(*(own.decays.z - own.decays.vz for own in (first, again)), atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"px": None}, "lacks px, and has pdg, py, pz"),
        ({"px": float("nan")}, "particles.px must be a finite number"),
        ({"pdg": 1.5}, "particles.pdg must be a whole number"),
        ({"pdg": "mu"}, "particles.pdg must have one number for each"),
        ({"vx": [1.0, 2.0]}, "particles.vx must have one number for each"),
        ({"mother": 1}, "a row within its event"),
    ],
)
def test_an_array_that_cannot_be_used_is_explained(changes, cause):
    muon = {"pdg": 13, "px": 1.0, "py": 0.0, "pz": 0.0} | changes
    with pytest.raises(tracker.TrackerError, match=cause):
        tracker.simulate(BARREL, particles=[[{name: value for name, value in muon.items() if value is not None}]])
