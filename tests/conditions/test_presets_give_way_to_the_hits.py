"""A preset's beam and readout are replaced where the hits contradict them, and nothing else is."""

import pickle
import warnings

import awkward as ak
import numpy as np
import pytest

import tracker
from tracker.config import condition
from tracker.pipeline import _pipeline

ITS2 = tracker.load_config("its2")


def measured(config):
    return {key: condition(config, key) for key, origin in config.origins.items() if origin == "measured"}


def reconstruct(hits, config, **options):
    return tracker.reconstruct(hits, config, backend="cpu", threads=1, **options)


@pytest.mark.parametrize(
    ("preset", "true"),
    [
        ("its2", {"beam.x": 0.04}),
        ("its2", {"beam.x": -0.3, "beam.y": 0.1, "beam.dy_dz": 0.005}),
        ("its2", {"beam.sigma_xy": 0.05}),
        ("its2", {"beam.sigma_z": 9.0}),
        ("its2", {"readout.continuous": True}),
        ("its2", {"readout.continuous": True, "beam.y": 0.1}),
        ("generic", {"beam.y": -0.05, "beam.z": 20.0}),
    ],
    ids=str,
)
@pytest.mark.slow
def test_the_result_is_as_good_as_if_they_had_been_stated(preset, true):
    stated = tracker.load_config(preset, true)
    simulation = tracker.simulate(stated, 100, seed=1, multiplicity=20, noise=2, continuous=stated.readout.continuous)
    result = reconstruct(simulation.hits, tracker.load_config(preset))
    assert measured(result.config) == pytest.approx(true, rel=0.15)
    ours, best = (tracker.evaluate(own, truth=simulation) for own in (result, reconstruct(simulation.hits, stated)))
    assert ours["findable_efficiency"] > best["findable_efficiency"] - 0.002
    assert ours["vertex_efficiency"] >= best["vertex_efficiency"] - 0.011
    assert ours["vertex_fake"] <= best["vertex_fake"] + 0.011
    assert 0.75 < ours["vertex_x_pull_width"] < 1.25 and 0.75 < ours["vertex_y_pull_width"] < 1.25
    assert reconstruct(simulation.hits, result.config).tracks.tolist() == result.tracks.tolist()


@pytest.mark.parametrize("seed", range(6))
def test_hits_that_agree_are_not_even_measured(monkeypatch, seed):
    monkeypatch.setattr(_pipeline, "settle", lambda *_: pytest.fail("the check has raised a doubt"))
    frames, multiplicity = [(1, 2000), (3, 300), (40, 20)][seed % 3]
    hits = tracker.simulate(ITS2, frames, seed=seed, multiplicity=multiplicity, pileup=seed // 3).hits
    assert reconstruct(hits, ITS2).config is ITS2


@pytest.fixture(scope="module")
def off_axis():
    return tracker.simulate(tracker.load_config("its2", {"beam.x": 0.05, "beam.y": -0.05}), 20, multiplicity=20).hits


def test_a_stated_value_stays_and_the_warning_gives_the_measured_one(off_axis):
    with pytest.warns(UserWarning, match=r"contradict beam.x = 0,.* --set beam.x=0.0(49|50|5$)"):
        config = reconstruct(off_axis, tracker.load_config("its2", {"beam.x": 0})).config
    assert config.beam.x == 0 and measured(config) == pytest.approx({"beam.y": -0.05}, abs=0.002)


def test_a_users_file_states_what_it_has_and_no_more(tmp_path):
    (tmp_path / "my.toml").write_text('extends = "its2"\n[beam]\nx = 0.1\n')
    config = pickle.loads(pickle.dumps(tracker.load_config(tmp_path / "my.toml", {"readout": {"continuous": False}})))
    origins = [config.origin_of(key) for key in ("beam.x", "beam.y", "field.bz", "readout.continuous")]
    assert origins == ["stated", "preset", "preset", "stated"]


def test_a_pipeline_judges_each_input_by_itself(off_axis, sample_hits):
    expected = reconstruct(off_axis, ITS2)
    with tracker.Pipeline(ITS2, "cpu", threads=2, frames_per_batch=3, max_memory=50_000_000) as pipeline:
        first, second = pipeline.run(off_axis), pipeline.run(sample_hits[:10])
    assert first.config == expected.config and first.tracks.tolist() == expected.tracks.tolist()
    assert second.config is ITS2 and second.tracks.tolist() == reconstruct(sample_hits[:10], ITS2).tracks.tolist()


def test_the_stage_functions_take_the_config_as_it_is(off_axis):
    assert tracker.stages.fit(off_axis, ITS2, backend="cpu").config.beam == ITS2.beam


def test_hits_that_fire_again_show_a_continuous_readout_and_hot_pixels_do_not(sample_hits):
    hits, random = sample_hits[["x", "y", "z", "layer"]][:12], np.random.default_rng(0)
    again = {name: ak.concatenate([hits[name][:1, :0], hits[name][:-1]]) for name in hits.fields}
    hot = {name: hits[name][np.zeros(12, int)] for name in hits.fields}
    for more, is_continuous in ((again, True), (hot, False)):
        is_kept = ak.unflatten(random.random(ak.count(more["x"])) < 0.6, ak.num(more["x"]))
        joined = {name: ak.concatenate([hits[name], more[name][is_kept]], axis=1) for name in hits.fields}
        with warnings.catch_warnings(action="error"):
            assert reconstruct(ak.zip(joined, depth_limit=1), ITS2).config.readout.continuous == is_continuous


def test_a_beam_that_jumps_within_the_sample_gets_a_spot_that_holds_both_places():
    parts = [tracker.simulate(tracker.load_config("its2", {"beam.x": x}), 25, multiplicity=20).hits for x in (0, 0.08)]
    result = reconstruct(ak.concatenate(parts), ITS2)
    x, is_later = result.vertices.x.to_numpy(), result.vertices.frame.to_numpy() >= 25
    assert len(x) >= 49 and (x[~is_later].mean(), x[is_later].mean()) == pytest.approx((0, 0.08), abs=0.002)
