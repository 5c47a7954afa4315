"""What `simulate` returns and writes."""

import awkward as ak
import numpy as np
import pytest
import uproot
from detector_layouts import disc, flat, layout

import tracker
from tracker.cli import main


def test_the_seed_decides_the_hits():
    first, again, other = (tracker.simulate(tracker.load_config("its2"), 3, seed).hits for seed in (1, 1, 2))
    assert first.to_list() == again.to_list() != other.to_list()


def test_the_file_holds_the_arrays_and_its_ids_run_on_across_blocks(tmp_path):
    simulation = tracker.simulate(tracker.load_config("generic"), 12, multiplicity=300, pileup=3)
    counts = simulation.write(tmp_path / "a:b.root")
    with (tmp_path / "a:b.root").open("rb") as stream, uproot.open(stream) as file:
        assert file["hits"]["x"].num_baskets > 1
        assert sorted(file.classnames().values()) == ["TObjString", "TTree", "TTree", "TTree"]
        for name in ("hits", "particles", "collisions"):
            array = getattr(simulation, name)
            assert ak.array_equal(file[name].arrays(array.fields), array)
    hits, particles, collisions = flat(simulation.hits), flat(simulation.particles), flat(simulation.collisions)
    assert list(counts.values()) == [12, len(collisions["x"]), len(particles["px"]), len(hits["x"])]
    assert np.array_equal(particles["particle_id"], np.arange(counts["particles"]))
    assert np.array_equal(collisions["collision"], np.arange(counts["collisions"]))
    assert np.array_equal(collisions["z"][particles["collision"]], particles["vz"])
    frame, signal = np.repeat(np.arange(12), ak.num(simulation.hits.x)), hits["particle_id"] >= 0
    assert np.array_equal(particles["frame"][hits["particle_id"][signal]], frame[signal])


def test_the_order_of_hits_tells_nothing():
    hits = flat(tracker.simulate(tracker.load_config("its2"), 1, multiplicity=2000).hits)
    for name in ("layer", "particle_id"):
        assert abs(np.corrcoef(hits[name], np.arange(len(hits[name])))[0, 1]) < 0.04


def test_particles_aim_at_the_layers_by_default():
    particles = flat(tracker.simulate(layout([disc(z, (2, 30)) for z in (50, 60, 70, 80)]), 20).particles)
    slope = particles["pz"] / np.hypot(particles["px"], particles["py"])
    assert [slope.min(), slope.max()] == pytest.approx([80 / 30, 50 / 2], rel=0.02)


@pytest.mark.parametrize(("options", "frames"), [("--frames 0", 0), ("--frames 3 --multiplicity 0 --noise 0", 3)])
def test_a_file_may_have_no_hits(tmp_path, options, frames):
    assert main(["simulate", "-o", str(tmp_path / "hits.root"), *options.split()]) == 0
    with uproot.open(tmp_path / "hits.root") as file:
        assert file["hits"]["x"].array().to_list() == [[]] * frames


@pytest.mark.parametrize(
    "options",
    ["--frames -1", "--seed -1", "--multiplicity nan", "--pileup 1e6", "--noise -1", "--pt 0 1", "--eta 2 1"],
)
def test_an_impossible_option_is_named(tmp_path, capsys, options):
    assert main(["simulate", "-o", str(tmp_path / "hits.root"), *options.split()]) == 2
    assert options.split()[0].lstrip("-") in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_file_is_replaced_only_on_request(tmp_path):
    (path := tmp_path / "hits.root").write_text("older")
    command = ["simulate", "-o", str(path), "--frames", "1"]
    assert (main(command), path.read_bytes()) == (2, b"older")
    assert (main([*command, "--overwrite"]), path.read_bytes()[:4]) == (0, b"root")
