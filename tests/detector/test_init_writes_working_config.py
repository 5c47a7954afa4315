"""`tracker init` on simulated files, judged by the tracks that its config finds."""

import tomllib

import awkward as ak
import numpy as np
import pytest
import uproot
from detector_layouts import cylinder, efficiency_and_fakes, example, layout

import tracker
from tracker.cli import main
from tracker.survey import write_config
from tracker.survey._toml import render


def barrel(radii, bz, **layer):
    real = {"resolution": [0.001, 0.003], "material": 0.005, "inefficiency": 0.02} | layer
    layers = [cylinder(float(r), float(1.3 * r + 10), **real) for r in radii]
    return layout(layers, bz, beam={"sigma_xy": 0.003, "sigma_z": 3.0}, material={})


def write_hits(path, simulation, **changes):
    """Without truth. A change of None leaves a branch out."""
    branches = {name: simulation.hits[name] for name in ("x", "y", "z", "layer")} | changes
    with uproot.recreate(path) as file:
        file["hits"] = {name: branch for name, branch in branches.items() if branch is not None}
    return path


def init(path, *settings):
    output = path.with_suffix(".toml")
    assert main(["init", str(path), "-o", str(output), *(f"--set={setting}" for setting in settings)]) == 0
    return tracker.load_config(output)


@pytest.fixture(scope="module")
def small():
    return tracker.simulate(example("four_barrels"), 20)


@pytest.mark.parametrize("name", ["four_barrels", "barrel_and_discs", "forward_telescope"])
def test_the_measured_config_tracks_as_well_as_the_true_one(tmp_path, name):
    true = example(name)
    simulation = tracker.simulate(true, 30, pileup=1)
    config = init(write_hits(tmp_path / "hits.root", simulation), f"field.bz={true.field.bz}")
    other = tracker.simulate(true, 20, seed=1, pileup=1)
    (efficiency, fakes), (reference, _) = efficiency_and_fakes(other, config), efficiency_and_fakes(other, true)
    assert reference > 0.95
    assert efficiency > reference - 0.01
    assert fakes < 0.01
    assert [layer.shape for layer in config.layers] == [layer.shape for layer in true.layers]
    assert (config.beam.x, config.beam.y) == pytest.approx((true.beam.x, true.beam.y), abs=true.beam.sigma_xy)
    assert 0.8 < config.beam.sigma_z / true.beam.sigma_z < 1.8


@pytest.mark.parametrize(
    "true",
    [
        barrel([3, 6, 12, 22, 35], 1.0),
        barrel(np.geomspace(4, 110, 10), -3.0, resolution=[0.003, 0.05], material=0.02),
        barrel(np.linspace(4, 130, 64), 0.8, material=0.001),
    ],
    ids=lambda config: f"{len(config.layers)} layers",
)
def test_barrels_of_any_depth_are_tracked(tmp_path, true):
    simulation = tracker.simulate(true, 100 // len(true.layers) + 3)
    config = init(write_hits(tmp_path / "hits.root", simulation), f"field.bz={true.field.bz}")
    efficiency, fakes = efficiency_and_fakes(simulation, config)
    assert efficiency > 0.97
    assert fakes < 0.01


@pytest.mark.slow
def test_a_file_without_layer_labels_is_tracked(tmp_path):
    simulation = tracker.simulate(example("barrel_and_discs"), 40)
    path = write_hits(tmp_path / "hits.root", simulation, layer=None)
    config = init(path, "field.bz=-1.7")
    assert len(config.layers) == 13
    assert efficiency_and_fakes(simulation, config, tracker.read_hits(path, config))[0] > 0.97


def test_truth_and_order_of_hits_change_nothing(tmp_path, small):
    small.write(tmp_path / "truth.root")
    backwards = {name: small.hits[name][:, ::-1] for name in ("x", "y", "z", "layer", "sensor_phi")}
    assert init(tmp_path / "truth.root") == init(write_hits(tmp_path / "bare.root", small, **backwards), "field.bz=3.8")


def test_settings_that_are_given_are_kept_and_not_called_assumed(tmp_path, capsys, small):
    in_mm = {name: small.hits[name] * 10 for name in "xyz"}
    settings = ["field.bz=-3.8", "input.unit=mm", "layers.*.material=0.02", "passes.holes.pt_min=0.33", "beam.z=0.5"]
    config = init(write_hits(tmp_path / "hits.root", small, **in_mm), *settings)
    assert (config.field.bz, config.input.unit, config.passes[1].pt_min, config.beam.z) == (-3.8, "mm", 0.33, 0.5)
    assert {layer.material for layer in config.layers} == {0.02}
    assert config.layers[0].r == pytest.approx((2.9, 3.1), abs=0.005)
    assert "field.bz" not in capsys.readouterr().out


def test_labels_with_gaps_are_listed_and_a_stray_label_is_left_out(tmp_path, capsys, small):
    layer = ak.where(small.hits.x == small.hits.x[0, 0], 99, 10 * small.hits.layer + 1)
    init(write_hits(tmp_path / "hits.root", small, layer=layer), "field.bz=3.8")
    assert tomllib.loads((tmp_path / "hits.toml").read_text())["input"]["layer_labels"] == [1, 11, 21, 31]
    assert "left out the layer labels 99" in capsys.readouterr().out


def test_labels_that_name_no_layers_give_way_to_positions(tmp_path, capsys, small):
    config = init(write_hits(tmp_path / "hits.root", small, layer=small.hits.layer % 2), "field.bz=3.8")
    assert (len(config.layers), config.input.layer_by_position) == (4, True)
    assert "labels are not used" in capsys.readouterr().out


def test_hits_without_tracks_give_the_geometry_and_a_warning(tmp_path, capsys):
    noise = tracker.simulate(example("four_barrels"), 100, multiplicity=0)
    config = init(write_hits(tmp_path / "hits.root", noise), "field.bz=3.8")
    assert [layer.position for layer in config.layers] == pytest.approx([3.0, 6.8, 10.9, 16.0], abs=0.02)
    assert "tracks were found to measure them" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("keep", "options", "cause"),
    [
        (0, [], "has no hits"),
        (3, [], "3 cylinders or discs"),
        (4, [], "the field cannot be measured from hits. Add --set field.bz"),
        (4, ["--set", "feild.bz=2"], "did you mean field.bz"),
        (4, ["--set", "field.bz=1e-4"], "at least 0.001 T"),
        (4, ["--set", "field.bz=2", "--set", "layers.9.material=0.1"], "layers has no '9'"),
        (4, ["-o", "hits.root", "--overwrite"], "is the input"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_no_file(tmp_path, monkeypatch, capsys, small, keep, options, cause):
    monkeypatch.chdir(tmp_path)
    kept = {name: small.hits[name][small.hits.layer < keep] for name in ("x", "y", "z", "layer")}
    before = write_hits(tmp_path / "hits.root", small, **kept).read_bytes()
    assert main(["init", "hits.root", "-o", "my.toml", *options]) == 2
    assert cause in capsys.readouterr().err
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


@pytest.mark.slow
def test_tracks_point_to_the_beam_line_where_pile_up_hides_the_vertices(tmp_path):
    simulation = tracker.simulate(example("four_barrels"), 3, multiplicity=3, pileup=300)
    config = init(write_hits(tmp_path / "hits.root", simulation), "field.bz=3.8")
    assert {settings.target for settings in config.passes} == {"beam"}
    assert efficiency_and_fakes(simulation, config)[0] > 0.95


@pytest.mark.slow
def test_a_long_beam_spot_ends_before_the_first_disc(tmp_path):
    simulation = tracker.simulate(example("barrel_and_discs", {"beam.sigma_z": 9.5}), 12)
    config = init(write_hits(tmp_path / "hits.root", simulation), "field.bz=-1.7")
    assert config.beam.sigma_z < 9.5
    assert efficiency_and_fakes(simulation, config)[0] > 0.97


def test_millimetres_read_as_centimetres_are_suspected(tmp_path, capsys, small):
    init(
        write_hits(tmp_path / "hits.root", small, **{name: small.hits[name] * 10 for name in "xyz"}),
        "field.bz=3.8",
        "input.unit=cm",
    )
    assert "input.unit" in capsys.readouterr().out.partition("Assumed:")[2]


def test_the_written_file_is_the_measured_config_whatever_the_input_is_called(tmp_path, small):
    path = write_hits(tmp_path / 'h\u00efts "1"\n.root', small)
    given = {"field.bz": 3.8, "limits.hits": 5000, "score.edge": 0.5, "passes.0.gap_ratio": 0.3, "vertexing.eta_max": 2}
    description = write_config(path, tmp_path / "my.toml", given, overwrite=False)
    assert tracker.load_config(tmp_path / "my.toml") == description.config


@pytest.mark.parametrize("solenoid", [None, {"radius": 60.0, "length": 140.0}])
@pytest.mark.slow
def test_the_shape_of_the_field_is_measured_and_not_taken_for_material(tmp_path, solenoid):
    layers = [cylinder(r, 1.3 * r + 10, resolution=[0.001, 0.003], material=0.005) for r in range(4, 52, 7)]
    field = {"bz": 2.0} | ({"solenoid": solenoid} if solenoid else {})
    true = tracker.load_config("its2", {"layers": layers, "field": field, "passes": [], "material": {}})
    config = init(write_hits(tmp_path / "hits.root", tracker.simulate(true, 60, pt=(0.5, 10))), "field.bz=2")
    assert (config.field.solenoid is None) == (solenoid is None)
    assert np.median([layer.material for layer in config.layers]) == pytest.approx(0.005, rel=0.4)

    gun = tracker.simulate(true, 10, seed=1, pt=2.0, eta=(1.0, 1.1), pdg=211)
    assert np.median(tracker.reconstruct(gun.hits, config).tracks.pt) == pytest.approx(2.0, rel=0.02)


@pytest.mark.parametrize("preset", ["its2-decays", "generic", "trackml"])
def test_any_config_is_written_with_a_line_for_each_layer_and_reads_back(tmp_path, preset):
    config = tracker.load_config(preset, {"field.solenoid": {"radius": 600.0, "length": 1400.0}})
    text = render(config, ["A title"], range(100, 100 + len(config.layers)))
    (tmp_path / "my.toml").write_text(text)
    assert tracker.load_config(tmp_path / "my.toml") == config
    comments = [line.partition(" # ")[2] for line in text.splitlines() if "shape = " in line]
    assert comments == [f"layer {number}, {100 + number} hits" for number in range(len(config.layers))]
