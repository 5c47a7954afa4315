"""Curves cover all that was simulated, the main figures hide no loss, and the user's cuts replace a sample's own."""

import re
from pathlib import Path

import numpy as np
import pytest
from quality_files import take
from quality_truth import in_memory, perfect_result

import tracker
from tracker.quality import text_table

LAYOUT = Path(__file__).parents[2] / "docs/examples/barrel_and_discs.toml"


@pytest.fixture(scope="module")
def simulation():
    return tracker.simulate(tracker.load_config(LAYOUT), 30, seed=1, spectrum="log", pt=(0.04, 10), eta=(-2, 2))


@pytest.fixture(scope="module")
def blind(simulation):
    """This result lacks all tracks below 0.2 GeV."""
    result = perfect_result(simulation)
    result["tracks"] = take(result["tracks"], np.flatnonzero(result["tracks"]["pt"] > 0.2))
    return in_memory(result)


@pytest.fixture(scope="module")
def figures(blind, simulation):
    return tracker.evaluate(blind, simulation)


def test_curves_reach_from_the_softest_particle_to_the_hardest(figures):
    for name, low, high in (("pt", 0.041, 9.9), ("eta", -1.99, 1.99)):
        curve, generated = (figures.curves[f"{kind}efficiency_vs_{name}"] for kind in ("", "generated_"))
        assert curve.edges[0] < low < high < curve.edges[-1]
        assert curve.edges.tolist() == generated.edges.tolist()
    curve = figures.curves["efficiency_vs_pt"]
    assert np.nanmax(curve.values[curve.edges[1:] < 0.19]) == 0
    assert np.nanmin(curve.values[curve.edges[:-1] > 0.21]) == 1


def test_the_main_figures_come_first_and_name_the_loss(figures):
    assert figures["full_efficiency"] == 1
    assert max(figures["primary_efficiency"], figures["findable_efficiency"]) < 0.9
    leading = repr(figures).split("All figures")[0]
    assert re.findall(r"^(\w+)  ", leading, re.MULTILINE) == [
        *("primary_efficiency", "findable_efficiency", "fake"),
        *("pt_resolution", "pt_bias", "dca_xy_resolution_um", "dca_xy_bias_um"),
    ]
    (spot,) = figures.weak_spots
    assert spot in leading
    edges = figures.curves["efficiency_vs_pt"].edges
    assert re.fullmatch(rf"The efficiency falls to \d+ % for pT from \S+ to {edges[edges > 0.21][0]:.2g} GeV\.", spot)


def test_a_blind_range_of_eta_is_named(simulation):
    result = perfect_result(simulation)
    assert not tracker.evaluate(in_memory(result), simulation).weak_spots
    result["tracks"] = take(result["tracks"], np.flatnonzero(result["tracks"]["eta"] < -1))
    assert re.search(r"to 0 % for eta from -\S+ to 2", tracker.evaluate(in_memory(result), simulation).weak_spots[0])


def test_a_choice_replaces_the_cuts_of_each_sample(its2):
    simulation = tracker.simulate(its2, 10, seed=1, pt=(0.1, 0.15), eta=(0.95, 1.1))
    result = in_memory(perfect_result(simulation))
    assert tracker.evaluate(result, simulation)["generated_particles"] == 0
    chosen = tracker.evaluate(result, simulation, pt=(0.1, 0.15), eta=(0.9, 1.2))
    assert chosen["generated_particles"] == len(simulation.particles)
    assert chosen["full_efficiency"] == chosen["soft_efficiency"] == 1
    assert chosen["dca_xy_resolution_um"] == pytest.approx(30, rel=0.2)
    assert not re.search(r" - ", repr(chosen).replace("fitted - true", "").replace("pT - 1", "").split("visible_")[0])


def test_a_gun_outside_the_usual_ranges_still_gets_figures_and_curves(its2):
    simulation = tracker.simulate(its2, 10, seed=1, pt=3, eta=(0.95, 1.2))
    result = perfect_result(simulation)
    result["tracks"]["dca_xy"] += 0.01
    figures = tracker.evaluate(in_memory(result), simulation)
    assert figures["dca_xy_bias_um"] == pytest.approx(100, abs=5)
    assert {f"{name}_vs_{x}" for name in ("efficiency", "pt_bias") for x in ("pt", "eta")} <= set(figures.curves)


def test_each_layout_shows_its_own_cuts(figures, its2):
    simulation = tracker.simulate(its2, 2)
    other = tracker.evaluate(in_memory(perfect_result(simulation)), simulation, label="its2")
    assert re.search(r"full_particles .* result: primaries, .*aimed.*; its2: primaries", text_table([figures, other]))
