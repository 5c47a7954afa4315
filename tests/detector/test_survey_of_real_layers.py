"""`init` on what built detectors have: deep layers, long strips, labels of all kinds and modules out of place."""

import awkward as ak
import numpy as np
import pytest
from detector_layouts import efficiency_and_fakes, example, flat

import tracker
from tracker.config import Input
from tracker.io import survey_hits
from tracker.survey._describe import describe_detector
from tracker.survey._layers import find_geometry
from tracker.survey._measured import generous_layers

STRIPS = example("strips")
COLUMNS = ("x", "y", "z", "layer", "sensor_phi", "sigma_u", "sigma_v", "strip_angle")


def write(tmp_path, columns):
    """A column of None is left out."""
    kept = {name: own for name, own in columns.items() if own is not None}
    lists = {name: own[None] if isinstance(own, np.ndarray) else own for name, own in kept.items()}
    ak.to_parquet(ak.Array(lists), tmp_path / "hits.parquet")
    return str(tmp_path / "hits.parquet")


def geometry_of(tmp_path, columns):
    return find_geometry("hits", survey_hits(write(tmp_path, columns), Input()))


def deep_detector(seed, count=300):
    """Returns the hits of four deep cylinders, a disc of three rings of strips 12 cm long, and one of a single ring."""
    rng = np.random.default_rng(seed)
    layers = [(radius * rng.uniform(0.83, 1.17, count), rng.uniform(-25, 25, count)) for radius in (4, 7, 11, 17)]
    layers.append((rng.choice([28.0, 40.0, 52.0], count), rng.choice([75.0, 78.0, 82.0, 85.0], count)))
    layers.append((rng.normal(52, 0.05, count), rng.choice([150.0, 152.0, 155.0], count)))
    r, z = np.concatenate(layers, axis=1)
    phi, layer = rng.uniform(-np.pi, np.pi, len(r)), np.repeat(np.arange(6), count)
    return {"x": r * np.cos(phi), "y": r * np.sin(phi), "z": z, "layer": layer, "sigma_v": (layer > 3) * 12 / 12**0.5}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("changes", [{}, {"sigma_v": None}], ids=["with errors", "without"])
def test_labels_of_deep_layers_are_believed_and_discs_reach_to_the_ends_of_their_strips(tmp_path, seed, changes):
    hits = deep_detector(seed)
    geometry = geometry_of(tmp_path, hits | changes)
    assert np.array_equal(geometry.frames.layer, hits["layer"]) and not geometry.notes
    layers = generous_layers(geometry.layers)
    assert [layer.is_disc for layer in layers] == 4 * [False] + 2 * [True]
    assert (*layers[4].r, *layers[5].r) == pytest.approx((22, 58, 46, 58), abs=0.4)
    assert layers[5].resolution[1] == pytest.approx(12 / 12**0.5, rel=0.01)


def test_without_labels_deep_layers_are_refused_and_not_invented(tmp_path):
    with pytest.raises(tracker.TrackerError, match=r"cannot be told apart .* near r = 3\.\d+ .*input\.layer"):
        geometry_of(tmp_path, deep_detector(0, 3000) | {"layer": None})


@pytest.fixture(scope="module")
def strips():
    return tracker.simulate(STRIPS, 12)


@pytest.mark.parametrize("labels", ["faces apart", "end caps together", "none"])
def test_other_labels_give_the_same_layers(tmp_path, strips, labels):
    hits = {name: column for name, column in flat(strips.hits).items() if name in COLUMNS}
    true = hits["layer"].astype(np.int64)
    other = {
        "faces apart": 2 * true + (np.abs(hits["strip_angle"]) > 0.09) * (true < 9),
        "end caps together": np.where(true > 12, true - 4, true),
        "none": None,
    }
    geometry = geometry_of(tmp_path, hits | {"layer": other[labels]})
    assert geometry.input.layer_by_position
    assert len(set(zip(geometry.frames.layer, true, strict=True))) == len(geometry.layers) == len(STRIPS.layers)


@pytest.mark.slow
def test_strips_give_their_material_even_if_their_errors_are_understated(tmp_path, strips):
    hits = {name: strips.hits[name] for name in COLUMNS} | {"sigma_u": strips.hits.sigma_u / 5}
    config = describe_detector(write(tmp_path, hits), {"field.bz": 3.8}).config
    assert config.field.solenoid is None
    layers = config.layers[3:]
    assert np.median([layer.material for layer in layers]) == pytest.approx(0.01, rel=0.35)
    assert np.median([np.hypot(layer.resolution[0], layer.alignment) for layer in layers]) < 0.004
    assert [layer.resolution[1] for layer in layers] == pytest.approx(6 * [3.46] + 8 * [2.89], rel=0.02)
    efficiency, fakes = efficiency_and_fakes(strips, config, ak.zip(hits, depth_limit=1))
    assert efficiency > efficiency_and_fakes(strips, STRIPS)[0] - 0.01 and fakes < 0.01


@pytest.mark.parametrize("bz", [0.5, pytest.param(0, marks=pytest.mark.slow)])
def test_misalignment_is_not_taken_for_material(tmp_path, bz):
    true = tracker.load_config("its2", {"field.bz": bz})
    simulation = tracker.simulate(true, 30, multiplicity=25, misalignment=0.015)
    simulation.write(tmp_path / "hits.root")
    description = describe_detector(tmp_path / "hits.root")
    layers = description.config.layers
    assert max(layer.material for layer in layers) < 0.025
    assert 0.01 < np.median([layer.alignment for layer in layers]) < 0.025
    assert "`tracker align`" in "".join(description.report)
    assert efficiency_and_fakes(simulation, description.config)[0] > 0.97
