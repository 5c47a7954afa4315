"""Curves cover all that was simulated, the main figures hide no loss, and the user's cuts replace a sample's own."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from quality_files import take
from quality_truth import in_memory, perfect_result

import tracker
from tracker.quality import text_table
from tracker.quality.drawing._plots import Canvas
from tracker.quality.evaluation._curves import PT, Panel, PlotValues, Variable, overlaid
from tracker.quality.evaluation._figures import share_plot
from tracker.quality.evaluation._weak_spots import weak_spots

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
    spot, by_layers = figures.weak_spots
    assert "hits on 4 layers" in by_layers  # Soft particles reach few layers.
    assert spot in leading
    assert re.fullmatch(r"The efficiency falls to \d % for pT from 0.04 to 0.22 GeV, against 100 % elsewhere\.", spot)


def test_a_blind_range_of_eta_is_named(simulation):
    result = perfect_result(simulation)
    assert not tracker.evaluate(in_memory(result), simulation).weak_spots
    result["tracks"] = take(result["tracks"], np.flatnonzero(result["tracks"]["eta"] < -1))
    assert "to 0 % for eta from -1 to 2" in tracker.evaluate(in_memory(result), simulation).weak_spots[0]


def spots_of(variable, x, chance, seed=0):
    panel = Panel(share_plot("", "efficiency", "", variable, ""))
    panel.add(PlotValues(panel.plot, x, np.random.default_rng(seed).random(len(x)) < chance))
    return list(weak_spots([panel]))


@pytest.mark.parametrize("share", [0.27, 0.72, 0.99])
def test_an_even_loss_is_no_weak_spot(share):
    assert not any(spots_of(PT, np.geomspace(0.1, 100, 700), share, seed) for seed in range(20))


def test_a_narrow_dip_and_short_tracks_are_weak_spots():
    radius, layers = np.linspace(0, 40, 20_000), np.arange(600.0) % 12 + 3
    assert spots_of(Variable("radius", "", 0.25), radius, (radius < 3.5) | (radius >= 4.75)) == [
        "The efficiency falls to 0 % for a start at r from 3.5 to 4.75 cm, against 100 % elsewhere."
    ]
    (spot,) = spots_of(Variable("layers", "", scale="integer"), layers, np.where(layers < 5, 0.3, 0.8))
    assert "% for hits on 3 to 4 layers, against" in spot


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


def test_bins_end_where_the_chosen_ranges_do(blind, simulation):
    curves = tracker.evaluate(blind, simulation, reference=blind, pt=(0.3, 3), eta=(-1.23, 0.77)).curves
    for quantity in ("efficiency", "fake", "found_again"):
        for name, ends in (("pt", [0.3, 3]), ("eta", [-1.23, 0.77])):
            edges = curves[f"{quantity}_vs_{name}"].edges
            assert edges[[0, -1]].tolist() == ends
            assert np.diff(edges).min() > 0.01


def test_a_nearly_empty_bin_sets_no_axis_and_the_legend_hides_nothing():
    pt = np.append(np.geomspace(0.1, 10, 20_000), [0.07] * 5)
    panel = Panel(share_plot("", "fake", "fake", replace(PT, bounds=(0.01, 100)), "Of all."))
    panel.add(PlotValues(panel.plot, pt, np.arange(len(pt)) % 500 == 100))
    figure = Canvas.for_files(["one", "other"]).draw(overlaid([[panel], [panel]])["fake_vs_pt"])
    (axes,) = figure.axes
    assert 0.3 < axes.get_ylim()[1] < 1.5
    assert axes.get_legend().get_window_extent().y0 >= axes.get_window_extent().y1 - 1e-6
