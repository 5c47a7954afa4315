"""A simulated file records its config. A file that records none gets no field unless the user states one."""

import json
import shutil
import subprocess
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot
from detector_layouts import example
from fine_steps import write_map

import tracker
from tracker.cli import main
from tracker.config import CONDITIONS
from tracker.io import recorded_config

SAMPLE = Path(__file__).parents[2] / "sample_data" / "its2_sample.root"
RECORD = "tracker_config"
DERIVED = {"passes": []}


def simulated(path, config, frames=2, multiplicity=10, **options):
    tracker.simulate(config, frames, multiplicity=multiplicity, **options).write(path)
    return path


def foreign(path, config, scale=1, first_layer=0):
    """Hits as another program writes them."""
    hits = tracker.simulate(config, 1, multiplicity=0, noise=20).hits
    with uproot.recreate(path) as file:
        file["hits"] = {axis: hits[axis] * scale for axis in "xyz"} | {"layer": hits.layer + first_layer}
    return path


def refusal(path, overrides=None):
    with pytest.raises(tracker.TrackerError) as caught:
        tracker.config_for(path, overrides)
    return str(caught.value)


def test_the_sample_records_the_preset(its2):
    """If the preset has changed, sample_data/README.md says how to record it again."""
    assert tracker.config_for(SAMPLE) == its2


def test_the_recorded_config_gives_the_true_charge_and_momentum(tmp_path):
    true = tracker.load_config("its2", {"field.bz": -0.75, "beam.x": 0.04})
    path = simulated(tmp_path / "hits.root", true, pdg=211, antiparticles=False, pt=1.0)
    config = tracker.config_for(path)
    # A recorded config does not tell whether the modules were displaced, so their scatter may still be measured.
    assert (config, config.origins) == (true, dict.fromkeys(CONDITIONS, "file") | {"layers.alignment": "preset"})
    tracks = tracker.reconstruct(tracker.read_hits(path, config), config).tracks
    assert np.median(tracks.pt) == pytest.approx(1.0, rel=0.02)
    assert set(tracks.charge.tolist()) == {1}


def test_overrides_act_as_on_the_config_itself(tmp_path):
    changes = {"field.bz": 0.3, "beam.y": 0.01}
    config = tracker.config_for(simulated(tmp_path / "hits.root", example("four_barrels", DERIVED)), changes)
    assert config == example("four_barrels", DERIVED | changes)
    assert config.passes != example("four_barrels", DERIVED).passes
    assert set(config.origins) == set(CONDITIONS) - set(changes)


def test_the_record_is_true_to_the_options_and_reads_the_file(tmp_path):
    path = tmp_path / "hits.root"
    options = "--frames 2 --multiplicity 0 --config trackml --set input.unit=mm --set input.smear=true --continuous"
    assert main(["simulate", "-o", str(path), *options.split(), "--inefficiency=0.2", "--dead-area=0.5"]) == 0
    config = tracker.config_for(path)
    assert config.readout.continuous
    assert config.layers == tracker.load_config("trackml").layers
    assert ak.array_equal(tracker.read_hits(path, config).x, uproot.open(path)["hits"]["x"].array())


def test_a_lost_or_changed_map_is_refused_until_its_place_is_given(tmp_path, capsys):
    true = tracker.load_config("its2", {"field.map": write_map(tmp_path / "map.txt")["map"]})
    path = simulated(tmp_path / "hits.root", true, 1, multiplicity=1)
    assert tracker.config_for(path) == true
    assert tracker.config_for(path, {"field.map_scale": -1}).field.bz == -2
    assert "field.map_scale" in refusal(path, {"field.bz": 1})
    moved = (tmp_path / "map.txt").rename(tmp_path / "moved.txt")
    assert "map.txt: cannot be read" in refusal(path)
    assert tracker.config_for(path, {"field.map": moved}).field.map_hash == true.field.map_hash
    assert main(["inspect", str(path)]) == 0
    assert "needs the field map" in capsys.readouterr().out
    write_map(tmp_path / "map.txt", lambda x, y, z: np.stack([0 * x, 0 * x, 0 * x + 2]))
    assert "has changed" in refusal(path)
    assert "has changed" in refusal(path, {"field.map_scale": -1})


@pytest.mark.skipif(not shutil.which("hadd"), reason="needs ROOT's program hadd on the PATH")
def test_hadd_keeps_the_record_of_each_file(tmp_path, its2):
    one, two = (simulated(tmp_path / f"{seed}.root", its2, seed=seed) for seed in (1, 2))
    subprocess.run(["hadd", tmp_path / "joined.root", one, two], check=True, capture_output=True)
    assert recorded_config(tmp_path / "joined.root") == its2
    assert uproot.open(tmp_path / "joined.root").keys(filter_name=RECORD) == [f"{RECORD};2", f"{RECORD};1"]


def with_records(path, config, *changes):
    """A file of four frames with a cycle of the record for each change, as hadd leaves them."""
    simulated(path, config, 4, multiplicity=1)
    record = json.loads(uproot.open(path)[RECORD]) | {"frames": 2}
    with uproot.update(path) as file:
        del file[RECORD]
        for change in changes:
            file[RECORD] = change if isinstance(change, str) else json.dumps(record | change(record["config"]))
    return path


def same(config):
    return {}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ([same, lambda config: {"config": config | {"field": {"bz": -0.5}}}], "configs differ in field"),
        ([same], "only 2 of its 4 frames"),
        (['{"format_version": 1, "program_v'], "is damaged"),
        (["[]"], "is damaged"),
        ([lambda config: {"format_version": 2, "program_version": "9.0.0", "config": 1}], "from tracker 9.0.0"),
        ([lambda config: {"program_version": "9.0.0", "config": config | {"new": 1}}], "use tracker 9.0.0"),
    ],
)
def test_a_record_that_cannot_be_trusted_is_refused_and_a_named_config_works(tmp_path, its2, changes, cause):
    path = with_records(tmp_path / "hits.root", its2, *changes)
    assert cause in refusal(path)
    assert "--config" in refusal(path)
    assert len(tracker.read_hits(path, its2)) == 4


def test_equal_records_are_one(tmp_path, its2):
    assert tracker.config_for(with_records(tmp_path / "hits.root", its2, same, same)) == its2


@pytest.mark.parametrize(
    ("preset", "form", "options"),
    [
        ("its2-fast", {}, "--config its2 if"),
        ("generic-displaced", {}, "--config generic if"),
        ("its2", {"scale": 10, "first_layer": 1}, "--config its2 --set input.unit=mm --set input.first_layer=1 if"),
        ("its2", {"first_layer": 20}, "--config its2 --set input.layer_by_position=true if"),
        ("its2", {"scale": 1.5}, "tracker init"),
    ],
)
def test_a_file_without_a_field_is_refused_with_the_options_to_add(tmp_path, preset, form, options):
    message = refusal(foreign(tmp_path / "hits.root", tracker.load_config(preset), **form), {"beam.x": 0.1})
    assert "the field cannot be measured" in message
    assert options in message


def test_a_stated_field_is_enough_and_trackml_is_sent_to_its_own_preset(tmp_path):
    config = tracker.load_config("trackml")
    hits = tracker.simulate(config, 1, multiplicity=0, noise=5).hits[0]
    labels = np.array(config.input.labels)[hits.layer]
    rows = np.column_stack([*(10 * hits[axis].to_numpy() for axis in "xyz"), labels])
    np.savetxt(path := tmp_path / "hits.csv", rows, "%.7g", ",", header="x,y,z,volume_id,layer_id", comments="")
    assert "add --config trackml if" in refusal(path)
    stated = tracker.config_for(path, {"field.bz": 2})
    assert stated == tracker.load_config("its2", {"field.bz": 2})
    with pytest.raises(tracker.TrackerError, match="fit --config trackml;"):
        tracker.read_hits(path, stated)


def test_inspect_shows_the_record_and_bench_needs_a_field(tmp_path, capsys, its2):
    path = simulated(tmp_path / "hits.root", example("four_barrels", {"field.bz": -1.5}), 1, multiplicity=5)
    assert main(["inspect", str(path)]) == 0
    assert {"  field     -1.5 T, uniform", "  layers    4 cylinders and 0 discs"} < set(
        capsys.readouterr().out.split("\n")
    )
    options = ["--backend", "cpu", "--threads", "1", "--repeats", "1"]
    assert main(["bench", str(path), *options]) == 0
    assert main(["bench", str(foreign(tmp_path / "foreign.root", its2)), *options]) == 2
    assert "--config its2" in capsys.readouterr().err


def test_init_takes_the_recorded_field_and_readout_or_a_map(tmp_path):
    coil = {"radius": 60.0, "length": 140.0}
    true = example("four_barrels", {"field.bz": -0.7, "field.solenoid": coil, "readout.continuous": True})
    path = simulated(tmp_path / "hits.root", true, 60, multiplicity=0)
    command = ["init", str(path), "-o", str(tmp_path / "my.toml"), "--overwrite"]
    assert main(command) == 0
    config = tracker.load_config(tmp_path / "my.toml")
    assert (config.field, config.readout) == (true.field, true.readout)
    assert main([*command, f"--set=field.map={write_map(tmp_path / 'map.txt')['map']}"]) == 0
    assert tracker.load_config(tmp_path / "my.toml", {"field.map_scale": -1}).field.bz == -2
