"""`init` on files without layer labels: long strips, staggered rings, few hits, and lengths in another unit."""

import awkward as ak
import numpy as np
import pytest

import tracker
from tracker.cli import main
from tracker.config import Input
from tracker.io import survey_hits
from tracker.survey._clusters import cluster_layers
from tracker.survey._layers import find_geometry
from tracker.survey._measured import generous_layers
from tracker.survey._strips import strip_layers


def detector(seed, count, stagger=1.0, pitch=10.0):
    """Returns r, z and layer of `count` hits on each disc, and of ten times as many on each cylinder.

    Pixels lie within two barrels and eight discs of long strips, whose inner rings have the radius of a barrel.
    """
    rng, layers = np.random.default_rng(seed), []
    for radius in (3.0, 7.0, 12.0, 30.0):
        layers.append((radius + rng.uniform(0, 0.2, 10 * count), rng.uniform(-45, 45, 10 * count)))
    for radius in (70.0, 95.0):
        centres = pitch * np.round(rng.uniform(-90, 90, 10 * count) / pitch)
        layers.append((radius + stagger * rng.uniform(-1, 1, 10 * count), centres + rng.normal(0, 0.05, 10 * count)))
    for side in (-1, 1):
        for z in (55.0, 70.0, 90.0):
            r = rng.uniform(4, 16, 2 * count)
            layers.append((r, side * (z + 0.7 * (r > 10) + rng.choice([0, 0.1], 2 * count))))
        for z in (120.0, 150.0, 190.0, 240.0):
            ring = np.arange(count) % 2
            depth = stagger * (3 * ring + rng.choice([0, 0.5, 1.5, 2], count))
            layers.append((np.hypot(70 + 17 * ring, rng.uniform(0, 5, count)), side * (z + depth)))
    r, z = np.concatenate(layers, axis=1)
    return r, z, np.repeat(np.arange(len(layers)), [len(own) for own, _ in layers])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("count", [20, 200])
@pytest.mark.parametrize("pitch", [5.0, 18.0])
def test_long_strips_and_staggered_rings_give_the_layers_of_the_detector(seed, count, pitch):
    r, z, true = detector(seed, count, pitch=pitch)
    found = cluster_layers(r, z)
    assert np.mean(found < 0) < 0.002
    assert len(set(zip(found[found >= 0], true[found >= 0], strict=True))) == found.max() + 1 == true.max() + 1


@pytest.mark.parametrize("count", [15, 30, 60, 120])
def test_a_few_hits_on_a_continuous_layer_are_not_taken_for_strips(count):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        r = np.repeat([30.0, 50.0, 70.0, 100.0], count) + rng.uniform(0, 1, 4 * count)
        assert strip_layers(r, rng.uniform(-100, 100, 4 * count)) == []


def write(path, r, z, **others):
    phi = np.random.default_rng(0).uniform(-np.pi, np.pi, len(r))
    columns = {"x": r * np.cos(phi), "y": r * np.sin(phi), "z": z} | others
    ak.to_parquet(ak.Array({name: values[None] for name, values in columns.items()}), path)
    return str(path)


def test_labelled_discs_of_two_rings_of_strips_are_layers(tmp_path):
    r, z, true = detector(0, 50, stagger=1.1)
    geometry = find_geometry("hits", survey_hits(write(tmp_path / "hits.parquet", r, z, layer=true), Input()))
    assert np.array_equal(geometry.frames.layer, true)
    lengths = [layer.strip_length for layer in geometry.layers]
    assert lengths == pytest.approx(4 * [0] + 2 * [10] + 2 * (3 * [0] + 4 * [17]), abs=0.1)
    last = generous_layers(geometry.layers)[-1]
    assert (*last.r, last.resolution[1]) == pytest.approx((61.5, 95.6, 17 / 12**0.5), abs=0.1)


@pytest.mark.parametrize(
    ("unit", "per_cm", "largest"), [("mm", 10, 100), ("mm", 10, 20), ("m", 0.01, 100), ("um", 1e4, 100)]
)
def test_init_asks_for_a_unit_that_is_not_likely_to_be_cm(tmp_path, capsys, unit, per_cm, largest):
    r, z, true = detector(0, 20)
    r, z, true = (own[r < largest] for own in (r, z, true))
    path = write(tmp_path / "hits.parquet", per_cm * r, per_cm * z)
    assert main(["init", path, "-o", str(tmp_path / "my.toml"), "--set", "field.bz=2"]) == 2
    assert f"Pass --set input.unit={unit} " in capsys.readouterr().err
    assert not (tmp_path / "my.toml").exists()
    layers = find_geometry("hits", survey_hits(path, Input(unit=unit))).layers
    assert len(layers) == len(set(true)) and layers[0].r == pytest.approx((3, 3.2), abs=0.02)


def test_a_large_detector_is_in_cm_if_the_user_says_so(tmp_path):
    r, z, _ = detector(0, 20)
    path = write(tmp_path / "hits.parquet", 5 * r, 5 * z)
    with pytest.raises(tracker.TrackerError, match=r"or else --set input\.unit=cm"):
        find_geometry("hits", survey_hits(path, Input()))
    assert find_geometry("hits", survey_hits(path, Input(unit="cm"))).layers[0].r[0] == pytest.approx(15, abs=0.1)
