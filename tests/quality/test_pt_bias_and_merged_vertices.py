"""A wrong scale of pT shows as a bias alone, nuclei are judged by their charge, and a vertex finds one collision."""

import awkward as ak
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from quality_files import take
from quality_truth import in_memory, perfect_result

import tracker
from tracker.physics import charge_of, is_long_lived
from tracker.quality._matching import VERTEX_WINDOW, collisions_found
from tracker.quality.drawing._plots import Canvas
from tracker.quality.evaluation._statistics import bias


@pytest.fixture(scope="module")
def simulation(its2):
    return tracker.simulate(its2, frames=10, seed=1, multiplicity=30, pileup=1, pt=(0.7, 1.5))


@pytest.mark.parametrize("scale", [2 / 3, 1.5])
def test_a_wrong_scale_is_a_bias_and_leaves_the_resolution(simulation, scale):
    result = perfect_result(simulation)
    right = tracker.evaluate(in_memory(result), simulation)
    result["tracks"]["pt"] *= scale
    wrong = tracker.evaluate(in_memory(result), simulation)
    assert right["pt_bias"] == pytest.approx(0, abs=3 * right.errors["pt_bias"])
    assert not right.notes
    assert 1 + wrong["pt_bias"] == pytest.approx(scale * (1 + right["pt_bias"]), abs=2e-4)
    assert wrong["pt_resolution"] == right["pt_resolution"]
    assert f"too {'low' if scale < 1 else 'high'}" in wrong.notes[0]
    for variable in ("pt", "eta", "phi"):
        before, after = (figures.curves[f"pt_bias_vs_{variable}"].values for figures in (right, wrong))
        np.testing.assert_allclose(1 + after, scale * (1 + before), rtol=1e-5)
        before, after = (figures.curves[f"pt_resolution_vs_{variable}"].values for figures in (right, wrong))
        np.testing.assert_allclose(after, before, rtol=1e-4)
    curve = wrong.curves["pt_bias_vs_eta"]
    low, high = Canvas.for_files(["a"]).draw({0: curve}).axes[0].get_ylim()
    assert low < min(100 * np.nanmin(curve.low), 0) <= max(100 * np.nanmax(curve.high), 0) < high


def test_the_error_of_the_bias_covers_68_percent():
    medians, errors = np.transpose([bias(values) for values in np.random.default_rng(0).normal(size=(500, 200))])
    assert np.mean(np.abs(medians) < errors) == pytest.approx(0.68, abs=0.06)


def test_helium_is_judged_by_its_charge(its2):
    simulation = tracker.simulate(its2, frames=4, seed=1, multiplicity=50, pt=(2, 3), pdg=[1000020030, -1000020040])
    result = perfect_result(simulation)
    assert np.median(result["tracks"]["pt"]) < 1.5
    figures = tracker.evaluate(in_memory(result), simulation, pt=(2, 3))
    assert (figures["charge_right"], figures["pt_bias"]) == (1, pytest.approx(0, abs=0.02))
    # The tracks have an error of 0.05 / GeV in q / pT, which is about 2 / 2.45 GeV.
    assert figures["pt_resolution"] == pytest.approx(0.05 * 2.45 / 2, rel=0.2)
    # Another program may know the charge, and give the whole pT.
    result["tracks"]["pt"] *= 2
    result["tracks"]["charge"] *= 2
    assert tracker.evaluate(in_memory(result), simulation, pt=(2, 3))["pt_bias"] == figures["pt_bias"]


def test_nuclei_that_the_tables_lack_have_their_charge():
    codes = np.array([1010010030, -1010020040, 1000060129, 1000822080], np.int32)
    assert charge_of(codes).tolist() == [1, -2, 6, 82]
    assert is_long_lived(codes).all()


def test_a_vertex_that_swallows_two_collisions_finds_one(its2):
    config = tracker.load_config("its2", {"beam.sigma_z": 0.002})
    simulation = tracker.simulate(config, frames=5, seed=1, multiplicity=20, pileup=3)
    result, count = perfect_result(simulation), len(simulation.collisions)
    del result["tracks"]["vertex"], result["frames"]["n_vertices"]
    apart = tracker.evaluate(in_memory(result), simulation)
    assert (apart["visible_collisions"], apart["vertex_efficiency"], apart["vertex_merged"]) == (count, 1, 0)
    result["vertices"] = take(result["vertices"], np.unique(result["vertices"]["frame"], return_index=True)[1])
    merged, share = tracker.evaluate(in_memory(result), simulation), len(result["vertices"]["z"]) / count
    assert share < 0.7
    assert (merged["vertex_efficiency"], merged["vertex_merged"]) == pytest.approx((share, 1 - share), abs=1e-4)
    assert merged["vertex_fake"] == 0


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 2**32), st.integers(0, 8), st.integers(0, 8))
def test_the_nearest_are_paired_first_and_visible_collisions_before_others(seed, n_vertices, n_collisions):
    rng = np.random.default_rng(seed)
    ours, true = ({"frame": rng.integers(2, size=n), "z": rng.random(n) / 10} for n in (n_vertices, n_collisions))
    visible, found, used = rng.random(n_collisions) < 0.7, np.zeros(n_collisions, bool), set()
    pairs = [(not visible[c], abs(ours["z"][v] - true["z"][c]), v, c) for v, c in np.ndindex(n_vertices, n_collisions)]
    for _, distance, v, c in sorted(pairs):
        if distance <= VERTEX_WINDOW and ours["frame"][v] == true["frame"][c] and v not in used and not found[c]:
            found[c], used = True, used | {v}
    assert collisions_found(ak.Array(ours), ak.Array(true), visible).tolist() == found.tolist()
