"""Layers from hits, with labels and without."""

import numpy as np
import pytest
from detector_layouts import cylinder, disc, example, flat, layout
from hypothesis import example as explicitly, given, settings, strategies as st

import tracker
from tracker.survey._clusters import cluster_layers
from tracker.survey._measured import MeasuredLayer, generous_layers, measure_layer


def hits_of(config, frames=100):
    hits = flat(tracker.simulate(config, frames).hits)
    return np.hypot(hits["x"], hits["y"]), hits["z"], hits["layer"]


def with_strays(r, z, share):
    """Appended to the hits, and spread over the whole detector."""
    rng, count = np.random.default_rng(1), int(share * len(r))
    return np.append(r, rng.uniform(0, r.max(), count)), np.append(z, rng.uniform(z.min(), z.max(), count))


def assert_same_groups(found, true):
    pairs = set(zip(found[found >= 0], true[found >= 0], strict=True))
    assert len(pairs) == len(set(found[found >= 0])) == len(set(true))
    assert np.mean(found < 0) < 0.002


@pytest.mark.parametrize("strays", [0, 0.01])
def test_shapes_and_extents_are_those_of_the_layout(strays):
    config = example("barrel_and_discs")
    r, z, layer = hits_of(config, 200)
    for number, true in enumerate(config.layers):
        on_layer = layer == number
        rng, count = np.random.default_rng(number), int(strays * on_layer.sum())
        measured = measure_layer(
            np.append(r[on_layer], rng.uniform(0, 500, count)), np.append(z[on_layer], rng.uniform(-500, 500, count))
        )
        assert measured.is_disc == true.is_disc
        assert measured.depth == pytest.approx(true.depth, abs=0.02)
        along = (r if true.is_disc else z)[on_layer]
        assert measured.span == pytest.approx(
            (along.min(), along.max()), abs=0.1 * measured.length if strays else 0.02 * measured.length
        )


@pytest.mark.parametrize("strays", [0, 0.005])
@pytest.mark.parametrize("name", ["its2", "generic", "four_barrels", "barrel_and_discs", "forward_telescope"])
def test_positions_alone_give_the_layers(name, strays):
    r, z, layer = hits_of(example(name) if "_" in name else tracker.load_config(name))
    assert_same_groups(cluster_layers(*with_strays(r, z, strays))[: len(r)], layer)


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.integers(0, 40), st.integers(0, 12), st.floats(0.1, 10), st.floats(0, 0.3))
@explicitly(36, 2, 0.109375, 0.0)
def test_any_barrel_with_end_caps_is_told_apart_and_numbered_in_order(cylinders, discs, scale, thickness):
    radii = [scale * (4 + number) for number in range(max(cylinders, 4 - discs))]
    layers = [cylinder(r, 30 * scale) | {"r": [r, r + thickness * scale]} for r in radii]
    layers += [disc(scale * (35 + 4 * number), (3 * scale, 45 * scale)) for number in range(discs)]
    r, z, layer = hits_of(layout(layers, 0.1 / scale), 40)
    found = cluster_layers(r, z)
    assert_same_groups(found, layer)
    assert np.array_equal(found[found >= 0], layer[found >= 0])


def test_staggered_sensors_make_one_layer():
    r, z, layer = hits_of(layout([cylinder(r, 50.0) for r in (20.0, 26.0, 36.0, 50.0)]))
    stagger = np.random.default_rng(0).choice([-0.4, -0.3, 0.3, 0.4], len(r))
    assert_same_groups(cluster_layers(r + stagger, z), layer)


def test_strips_of_one_layer_are_not_layers():
    r, z, layer = hits_of(layout([cylinder(r, 50.0) | {"r": [r, r + 0.3]} for r in (20.0, 22.0, 36.0, 50.0)]))
    assert np.array_equal(cluster_layers(r, 2.5 * np.round(z / 2.5)), layer)


def test_sparse_layers_are_lengthened_but_never_through_each_other():
    barrel = MeasuredLayer("cylinder", (50, 51), (-100, 100), 20)
    end_cap = MeasuredLayer("disc", (10, 70), (104, 105), 20)
    layers = generous_layers([barrel, end_cap])
    assert (layers[0].z, layers[1].r) == (pytest.approx((-120, 104.5), abs=0.005), (9, 76))
    assert layers[0].z[1] < layers[1].position
