import awkward as ak
import numpy as np
import pytest
from hit_tools import changed, flat, framed, hit_lists
from hypothesis import given, settings, strategies as st

import tracker

PARAMETERS = ["dca_xy", "z0", "phi", "tan_lambda", "q_over_pt"]


@pytest.fixture(scope="module", params=["its2", "generic"])
def case(request, sample_hits):
    config = tracker.load_config(request.param)
    hits = sample_hits if request.param == "its2" else tracker.simulate(config, 4, 7, multiplicity=400, noise=20).hits
    hits = hits[["x", "y", "z", "layer", "sensor_phi"]]
    return request.param, config, hits, tracker.reconstruct(hits, config)


def parameters(tracks):
    columns = [tracks.dca_xy, tracks.z0, tracks.phi, np.sinh(tracks.eta), tracks.charge / tracks.pt]
    return np.stack([np.asarray(column, float) for column in columns], axis=1)


def assert_same_but_for_rounding(result, image, signs, turn=0.0):
    """Rounding may tip a cut for one track in a thousand, and move the others by a small part of their errors."""
    rows, image_rows = ({hits: row for row, hits in enumerate(hit_lists(r.tracks))} for r in (result, image))
    common = sorted(rows.keys() & image_rows.keys())
    assert len(common) > 500 and len(rows.keys() ^ image_rows.keys()) <= 2 + 0.002 * len(rows)
    tracks, images = result.tracks[[rows[hits] for hits in common]], image.tracks[[image_rows[hits] for hits in common]]
    shift = parameters(images) - parameters(tracks) * signs
    shift[:, 2] = np.angle(np.exp(1j * (shift[:, 2] - turn)))
    variances = tracks.cov.to_numpy()[:, [0, 2, 5, 9, 14]]
    assert np.abs(shift / np.sqrt(variances)).max() < 0.05
    row, column = np.tril_indices(5)
    change = images.cov.to_numpy() - tracks.cov.to_numpy() * np.outer(signs, signs)[row, column]
    assert np.abs(change / np.sqrt(variances[:, row] * variances[:, column])).max() < 0.02
    assert image.vertices.frame.tolist() == result.vertices.frame.tolist()
    assert ak.all(abs(image.vertices.z - result.vertices.z) < 0.2 * result.vertices.z_error)


def test_turning_by_180_degrees(case):
    _, config, hits, result = case
    old = flat(hits)
    turned = changed(
        hits, x=-old["x"], y=-old["y"], sensor_phi=old["sensor_phi"] - np.copysign(np.pi, old["sensor_phi"])
    )
    assert_same_but_for_rounding(result, tracker.reconstruct(turned, config), [1, 1, 1, 1, 1], np.pi)


def test_mirroring_with_the_field_reversed(case):
    preset, config, hits, result = case
    old = flat(hits)
    mirrored = changed(hits, y=-old["y"], sensor_phi=-old["sensor_phi"])
    reversed_field = tracker.load_config(preset, {"field.bz": -config.field.bz})
    assert_same_but_for_rounding(result, tracker.reconstruct(mirrored, reversed_field), [-1, 1, -1, 1, 1])


def test_reversing_the_field_alone_swaps_the_charges(case):
    preset, config, hits, result = case
    image = tracker.reconstruct(hits, tracker.load_config(preset, {"field.bz": -config.field.bz}))
    assert_same_but_for_rounding(result, image, [1, 1, 1, 1, -1])


@settings(max_examples=4, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**32))
def test_reordering_hits_changes_hit_index_and_nothing_else(case, seed):
    _, config, hits, result = case
    counts = ak.num(hits.x)
    frame = np.repeat(np.arange(len(hits)), counts)
    order = np.lexsort((np.random.default_rng(seed).random(len(frame)), frame))
    other = tracker.reconstruct(framed({name: column[order] for name, column in flat(hits).items()}, counts), config)

    restored = ak.unflatten(order[ak.flatten(other.tracks.hit_index)], ak.num(other.tracks.hit_index))
    assert ak.array_equal(ak.with_field(other.tracks, restored, "hit_index"), result.tracks)
    assert ak.array_equal(other.vertices, result.vertices)
