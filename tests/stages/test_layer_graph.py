from pathlib import Path

import awkward as ak
import pytest

import tracker
from tracker.detector._graph import pass_graph

BARREL_AND_DISCS = Path(__file__).parents[2] / "docs" / "examples" / "barrel_and_discs.toml"


def pairs(config, number):
    return [(link.outer, link.inner) for link in pass_graph(config, config.passes[number]).links]


def test_complete_tracks_link_each_barrel_to_the_next(its2):
    assert pairs(its2, 0) == [(6, 5), (5, 4), (4, 3), (3, 2), (2, 1), (1, 0)]
    assert {(6, 4), (4, 2), (2, 0)} <= set(pairs(its2, 1))


def test_barrels_and_discs_are_linked_but_not_the_two_end_caps():
    config = tracker.load_config("generic")
    linked = [(config.layers[outer], config.layers[inner]) for outer, inner in pairs(config, 0)]
    assert any(outer.is_disc and not inner.is_disc for outer, inner in linked)
    assert all(outer.position * inner.position > 0 for outer, inner in linked if outer.is_disc and inner.is_disc)


def test_follows_routes_tracks_around_a_layer(sample_hits):
    config = tracker.load_config("its2", {"layers.4.follows": [], "layers.5.follows": [3], "passes.0.min_hits": 6})
    assert not any(4 in pair for number in range(len(config.passes)) for pair in pairs(config, number))
    hits = sample_hits[:10]
    tracks = tracker.reconstruct(hits, config).tracks
    layers = ak.unflatten(ak.flatten(hits.layer)[ak.flatten(tracks.hit_index)], ak.num(tracks.hit_index))
    assert not ak.any(layers == 4)
    assert layers.tolist().count([0, 1, 2, 3, 5, 6]) > len(tracks) / 3


def test_a_beam_spot_may_reach_past_the_first_disc():
    config = tracker.load_config(BARREL_AND_DISCS, {"beam.sigma_z": 12.0})
    assert len(tracker.reconstruct(tracker.simulate(config, 5).hits, config).tracks) > 100


def test_slack_is_less_on_links_after_which_a_road_must_go_on():
    config = tracker.load_config("its2")
    links = pass_graph(config, config.passes[-1]).links
    shares = {(link.outer, link.inner): link.slack_share for link in links if link.slack_share != 1}
    # A road of four hits from layer 6 ends on layer 3 at the latest, and one that has jumped a layer on layer 2.
    expected = {(6, 5): 19.93 / 34.17, (6, 4): 4.17 / 24.33, (5, 4): 19.93 / 24.33, (5, 3): 4.17 / 19.38}
    assert shares == pytest.approx(expected)
