"""A layout that gives no passes."""

from collections import Counter

import msgspec
import numpy as np
import pytest
from detector_layouts import cylinder, disc, efficiency_and_fakes, example, flat, layout
from hypothesis import given, settings, strategies as st

import tracker
from tracker import stages
from tracker.cli import main
from tracker.config import config_from_builtins

REAL = {"resolution": [0.001, 0.001], "material": 0.005, "inefficiency": 0.02}
TOML = "field.bz = 2\nlayers = [{}]".format(
    ", ".join(
        f'{{shape = "cylinder", r = [{r}, {r}], z = [-40, 40], resolution = [0.001, 0.001], material = 0.005}}'
        for r in (3, 6, 12, 20, 30)
    )
)


def test_long_tracks_come_whole_and_once():
    barrel = [cylinder(r, 62.0, **REAL) for r in (1.2, 2.5, 3.75, 7.0, 12.0, 20.0, 30.0, 45.0, 60.0)]
    discs = [disc(side * z, (5.0, 70.0), **REAL) for side in (-1, 1) for z in (77, 100, 122, 150, 180, 220, 260, 300)]
    config = layout(barrel + discs, 2.0, passes=[], beam={}, material={})
    simulation = tracker.simulate(config, 6, multiplicity=150)
    efficiency, fakes = efficiency_and_fakes(simulation, config)
    assert efficiency > 0.98
    assert fakes < 0.005
    owner = flat(simulation.hits)["particle_id"]
    tracks = tracker.reconstruct(simulation.hits, config, backend="cpu", threads=1).tracks
    makers = [np.median(owner[rows]) for rows in tracks.hit_index.to_list()]
    assert len(set(makers)) > 0.997 * len(makers)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.lists(st.floats(0.5, 300), max_size=12),
    st.lists(st.floats(-400, 400), min_size=4, max_size=12),
    st.floats(0.001, 100),
    st.sampled_from([0.001, 3.0]),
)
def test_any_layout_gets_passes_that_can_be_stored(radii, heights, bz, error):
    layers = [*map(cylinder, radii), *map(disc, heights)]
    config = layout([layer | {"resolution": [0.001, error]} for layer in layers], bz, passes=[])
    assert config.passes
    assert config_from_builtins(msgspec.to_builtins(config)) == config


@pytest.mark.parametrize("count", range(4, 8))
def test_a_few_layers_of_strips_get_seeds_that_lie_on_them(count):
    config = layout([cylinder(10.0 * (n + 1), resolution=[0.002, 3.0]) for n in range(count)], passes=[])
    assert all(len(one.seed) >= 3 and one.seed[-1] < count for one in config.passes)


def test_a_stronger_field_raises_the_least_pt():
    weak, strong = (layout([cylinder(r) for r in (5, 20, 50, 100)], bz, passes=[]) for bz in (0.5, -4.0))
    assert strong.passes[0].pt_min == pytest.approx(1.5 * 0.003 * 4 * 100 / 2, rel=0.01)
    assert weak.passes[0].pt_min == 0.2


def test_inspect_shows_the_passes_and_where_they_come_from(tmp_path, capsys):
    (tmp_path / "few.toml").write_text(TOML)
    assert main(["inspect", "--config", str(tmp_path / "few.toml")]) == 0
    text = capsys.readouterr().out
    assert "derived" in text
    assert all(one.name in text for one in tracker.load_config(tmp_path / "few.toml").passes)
    assert main(["inspect", "--config", "its2"]) == 0
    assert "as the config gives them" in capsys.readouterr().out
    assert main(["inspect"]) == 2


def found_and_split(simulation, config):
    """Tells for each particle whether a track has most of its hits and few others, and counts the second tracks."""
    owner, particles = flat(simulation.hits)["particle_id"], flat(simulation.particles)
    particles["hits"] = np.bincount(owner[owner >= 0], minlength=len(particles["px"]))
    particles["found"], makers = np.zeros(len(particles["px"]), bool), []
    for rows in tracker.reconstruct(simulation.hits, config, backend="cpu", threads=1).tracks.hit_index.to_list():
        maker, votes = Counter(owner[rows]).most_common(1)[0]
        if maker >= 0 and votes >= 0.75 * len(rows):
            particles["found"][maker] |= 2 * votes > particles["hits"][maker]
            makers.append(maker)
    return particles, 1 - len(set(makers)) / len(makers)


SEVEN = [cylinder(r, 30.0 + r, **REAL) for r in (2.3, 3.1, 3.9, 19.5, 24.5, 34.5, 39.5)]
DETECTORS = {
    "alice3": lambda: example("alice3", {"beam.sigma_xy": 0.003}),
    "close pairs": lambda: layout(
        [
            cylinder(r, 20.0 + 2 * r, **REAL)
            for r in (1.7, 1.8, 3.7, 3.8, 5.7, 5.8, 13.0, 25.0, 40.0, 67.0, 100.0, 150.0)
        ],
        2.0,
        passes=[],
        beam={},
        material={},
    ),
    "seven layers": lambda: layout(SEVEN, 0.5, passes=[], beam={}, material={}),
}


@pytest.mark.parametrize("name", DETECTORS)
def test_far_decays_and_soft_pions_are_found(name):
    config = DETECTORS[name]()
    decays, split = found_and_split(tracker.simulate(config, 60, multiplicity=60, v0s=12, eta=(-1, 1)), config)
    is_far = (np.hypot(decays["vx"], decays["vy"]) > 7) & (decays["hits"] >= 4)
    assert is_far.sum() > 100
    assert decays["found"][is_far].mean() > 0.95
    assert split < 0.01
    soft, _ = found_and_split(tracker.simulate(config, 10, multiplicity=30, pdg=[211], pt=(0.05, 0.07)), config)
    assert soft["found"][soft["hits"] >= 4].mean() > 0.8


@pytest.mark.parametrize("missing", range(4))
def test_a_seed_may_miss_any_one_of_its_layers(missing):
    own = {"name": "any", "pt_min": 0.3, "min_hits": 5, "seed": [0, 1, 2, 3], "target": "beam"}
    loses = [float(number == missing) for number in range(len(SEVEN))]
    strict, lenient = (layout(SEVEN, passes=[own | {"seed_hits": hits}], beam={}) for hits in (0, 3))
    simulation = tracker.simulate(strict, 2, pt=(0.5, 2), eta=(-0.5, 0.5), inefficiency=loses)
    assert not len(tracker.reconstruct(simulation.hits, strict, backend="cpu", threads=1).tracks)
    assert found_and_split(simulation, lenient)[0]["found"].mean() > 0.97


def test_a_track_with_many_seeds_is_followed_alike_by_the_stages():
    own = {"name": "any", "pt_min": 0.3, "min_hits": 4, "seed": list(range(7)), "seed_hits": 3, "target": "beam"}
    config = layout(SEVEN, passes=[own | {"chance_cells": 5.0}], beam={})
    hits = tracker.simulate(config, 2, pt=(0.5, 2), eta=(-0.5, 0.5), noise=300).hits
    whole = tracker.reconstruct(hits, config, backend="cpu", threads=1).tracks
    seeds = stages.roads(hits, config, stages.cells(hits, config, stages.tracklets(hits, config)))
    assert len(seeds) > 10 * len(whole) > 500
    by_stages = stages.select(hits, config, stages.follow(hits, config, seeds))
    assert sorted(by_stages.hit_index.to_list()) == sorted(whole.hit_index.to_list())


def test_noise_makes_no_more_cells_than_allowed_and_costs_no_stiff_track():
    coarse = REAL | {"resolution": [0.003, 0.3], "material": 0.03}
    layers = [cylinder(r, 60.0, **coarse) for r in (10.0, 20.0, 30.0, 40.0, 50.0, 60.0)]
    own = {"name": "all", "pt_min": 0.1, "min_hits": 5, "min_score": 5.0, "seed": [0, 1, 2], "target": "beam"}
    free, bound = (layout(layers, passes=[own | {"chance_cells": most}], beam={}) for most in (0.0, 5.0))
    for noise in (1000, 3000):
        simulation = tracker.simulate(free, 1, pt=(2, 5), eta=(-0.5, 0.5), noise=noise, inefficiency=0.0)
        assert len(stages.cells(simulation.hits, bound)) < 5 * noise
        assert found_and_split(simulation, bound)[0]["found"].mean() > 0.9
    assert len(stages.cells(simulation.hits, free)) > 20 * noise


def test_a_sparse_frame_keeps_the_full_limits():
    own = {"name": "all", "pt_min": 0.1, "min_hits": 4, "seed": [0, 1, 2], "target": "beam"}
    free, bound = (layout(SEVEN, passes=[own | {"chance_cells": most}], beam={}) for most in (0.0, 5.0))
    hits = tracker.simulate(free, 3).hits
    assert stages.tracklets(hits, bound).hit_index.to_list() == stages.tracklets(hits, free).hit_index.to_list()


@pytest.mark.parametrize(("pixels", "first_seed"), [(3, (0, 1, 2)), (4, (1, 2, 3))])
def test_seeds_keep_to_the_pixels_inside_long_strips(pixels, first_seed):
    strips = [cylinder(r, **REAL | {"resolution": [0.002, 3.5]}) for r in (30.0, 37.0, 44.0, 51.0)]
    passes = layout([*(cylinder(r, **REAL) for r in (3.3, 5.0, 8.9, 12.3)[-pixels:]), *strips], 2.0, passes=[]).passes
    assert all(one.seed for one in passes)
    assert passes[0].seed == first_seed
    assert next(one for one in passes if one.name == "displaced").seed == tuple(range(pixels))


def test_a_key_of_a_derived_pass_can_be_set(tmp_path):
    (path := tmp_path / "few.toml").write_text(TOML)
    derived = tracker.load_config(path, {"field.bz": 4.0}).passes
    changed = tracker.load_config(path, {"passes.decays.min_score": 9.0, "field.bz": 4.0}).passes
    assert changed == (*derived[:-1], msgspec.structs.replace(derived[-1], min_score=9.0))
    of_preset = tracker.load_config("generic", {"passes": [], "passes[*].n_sigma": 3.0}).passes
    assert {one.n_sigma for one in of_preset} == {3.0}
    assert of_preset[-1].name == "short"
    tracker.simulate(tracker.load_config(path), 1).write(tmp_path / "hits.root")
    assert tracker.config_for(tmp_path / "hits.root", {"passes.0.pt_min": 0.7}).passes[0].pt_min == 0.7
    with pytest.raises(tracker.TrackerError, match=r"no 'decay' .*did you mean"):
        tracker.load_config(path, {"passes.decay.min_score": 9.0})
    with pytest.raises(tracker.TrackerError, match="seed_hits must be from 3 to the 5 layers"):
        tracker.load_config(path, {"passes.decays.seed_hits": 6})
