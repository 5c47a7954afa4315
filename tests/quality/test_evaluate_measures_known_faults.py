import copy

import awkward as ak
import msgspec
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from quality_files import SIGMA, take
from quality_truth import VERTEX_SIGMA, in_memory, perfect_result

import tracker
from tracker.data import nearest_in_frame
from tracker.quality._matching import match_tracks
from tracker.quality._results import PARAMETERS
from tracker.quality.evaluation._samples import definitions_for
from tracker.quality.evaluation._statistics import half_width, wilson_interval


@pytest.fixture(scope="module")
def simulation():
    return tracker.simulate(tracker.load_config("its2"), frames=150, seed=1, multiplicity=20, pileup=1, eta=(-1.1, 1.1))


@pytest.fixture(scope="module")
def pristine(simulation):
    return perfect_result(simulation)


@pytest.fixture
def result(pristine):
    return copy.deepcopy(pristine)


def judge(result, simulation):
    return tracker.evaluate(in_memory(result), simulation)


def test_perfect_result_scores_perfectly(result, simulation):
    figures = judge(result, simulation)
    best = ["full_efficiency", "holes_perfect", "layer_completeness", "vertex_efficiency", "vertex_right"]
    assert [figures[key] for key in best] == [1] * len(best)
    assert [figures[key] for key in ("fake", "impure", "duplicate", "vertex_fake", "vertex_wrong")] == [0] * 5
    assert figures["secondary_particles"] == 0
    assert figures["secondary_efficiency"] is None


def test_known_smearing_comes_back_as_resolutions_and_unit_pulls(result, simulation):
    figures = judge(result, simulation)
    for name in (*PARAMETERS, "vertex_x", "vertex_y", "vertex_z"):
        assert figures[f"{name}_pull_width"] == pytest.approx(1, abs=0.17), name
    assert figures["dca_xy_resolution_um"] == pytest.approx(1e4 * SIGMA[0], rel=0.1)
    assert figures["z0_resolution_um"] == pytest.approx(1e4 * SIGMA[1], rel=0.1)
    assert figures["pt_resolution"] == pytest.approx(SIGMA[4] * 0.95, rel=0.15)
    assert figures["vertex_z_resolution_um"] == pytest.approx(1e4 * VERTEX_SIGMA, rel=0.17)
    result["tracks"]["cov"] /= 4
    assert judge(result, simulation)["phi_pull_width"] == pytest.approx(2 * figures["phi_pull_width"], abs=1e-3)


def test_samples_are_the_stated_ones(result, simulation):
    particles, hits = simulation.particles, ak.flatten(ak.zip([simulation.hits.particle_id, simulation.hits.layer]))
    layers = np.bincount([owner for owner, _ in set(hits.tolist()) if owner >= 0], minlength=len(particles))
    pt = np.asarray(np.hypot(particles.px, particles.py))
    central = np.abs(np.arcsinh(np.asarray(particles.pz) / pt)) < 0.9
    figures = judge(result, simulation)
    assert figures["full_particles"] == np.sum((pt > 0.15) & (layers == 7))
    assert figures["holes_particles"] == np.sum((pt > 0.15) & central & np.isin(layers, [5, 6]))
    assert figures["soft_particles"] == np.sum((pt <= 0.15) & central & (layers >= 5))
    assert figures["generated_particles"] == np.sum((pt > 0.15) & central)


def test_losses_fakes_and_clones_are_counted(result, simulation):
    tracks, before = result["tracks"], judge(result, simulation)
    layer = np.asarray(ak.flatten(simulation.hits.layer))
    full = [
        r for r, hits in enumerate(tracks["hit_index"]) if layer[hits].tolist() == [*range(7)] and tracks["pt"][r] > 0.3
    ]
    fake, impure, donor, cloned, lost = full[:5]
    assert len(set(tracks["frame"][[fake, impure, donor]])) == 1
    tracks["hit_index"][fake][:2] = tracks["hit_index"][donor][:2]
    tracks["hit_index"][impure][0] = tracks["hit_index"][donor][0]
    result["tracks"] = take(tracks, [*(row for row in range(len(tracks["pt"])) if row != lost), cloned])
    after = judge(result, simulation)
    assert round((1 - after["full_efficiency"]) * before["full_particles"]) == 2
    assert round((1 - after["full_perfect"]) * before["full_particles"]) == 3
    assert [round(after[key] * after["tracks"]) for key in ("fake", "impure", "duplicate")] == [1, 2, 1]


def test_misplaced_vertices_and_wrong_names_are_counted(result, simulation):
    result["vertices"]["z"][:15] += 0.2
    result["tracks"]["vertex"][:100] = -1
    result["tracks"]["vertex"][100:300] = len(result["vertices"]["z"]) - 1
    figures = judge(result, simulation)
    assert round(figures["vertex_fake"] * figures["vertices"]) == 15
    assert round((1 - figures["vertex_efficiency"]) * figures["visible_collisions"]) == 15
    assert round(figures["vertex_wrong"] * figures["primary_tracks"]) == 200
    assert round((1 - figures["vertex_right"]) * figures["primary_tracks"]) == 300


def test_only_reconstructed_frames_count(result, simulation):
    result["frames"] = take(result["frames"], range(50, 100))
    result["frames"]["status"][:10] = 1
    for tree in ("tracks", "vertices"):
        frame = result[tree]["frame"]
        result[tree] = take(result[tree], np.flatnonzero((frame >= 60) & (frame < 100)))
    result["tracks"]["vertex"] -= result["tracks"]["vertex"].min()
    figures = judge(result, simulation)
    assert figures["hits"] == ak.count(simulation.hits.x[60:100])
    assert figures["full_efficiency"] == figures["vertex_efficiency"] == figures["vertex_right"] == 1
    assert "Only the 40 reconstructed frames count, of 150." in figures.notes


def test_holes_show_the_dead_layer(result, simulation):
    layer = np.asarray(ak.flatten(simulation.hits.layer))
    result["tracks"]["hit_index"] = [[h for h in hits if layer[h] != 4] for hits in result["tracks"]["hit_index"]]
    figures = judge(result, simulation)
    assert figures["holes_layer_4"] == 1
    assert figures["holes_layer_1"] == pytest.approx(0.02, abs=0.01)
    assert figures["holes_layer_6"] == pytest.approx(0.05, abs=0.015)


def test_no_tracks_give_zero_efficiency_and_no_rates(result, simulation):
    empty = in_memory(result)
    empty.tracks, empty.vertices = empty.tracks[:0], empty.vertices[:0]
    figures = tracker.evaluate(empty, simulation)
    assert (figures["full_efficiency"], figures["vertex_efficiency"], figures["fake"]) == (0, 0, None)


def test_presets_keep_their_samples_in_another_field():
    assert definitions_for(tracker.load_config("its2", {"field.bz": -0.2})).name == "its2"
    assert definitions_for(tracker.load_config("generic")).name == "generic"


@pytest.mark.parametrize(
    ("layers", "eta", "more"),
    [(range(5), (-1, 1), []), (range(17, 24), (2.5, 3.2), []), ([*range(8), *range(30, 36)], (0, 2), ["forward"])],
    ids=["five barrels", "discs alone", "barrel and end-cap"],
)
def test_other_layouts_get_samples_that_they_can_fill(layers, eta, more):
    generic = tracker.load_config("generic")
    passes = (msgspec.structs.replace(generic.passes[0], min_hits=4),)
    config = msgspec.structs.replace(generic, layers=tuple(generic.layers[n] for n in layers), passes=passes)
    simulation = tracker.simulate(config, frames=30, seed=2, eta=eta)
    figures = judge(perfect_result(simulation), simulation)
    for sample in ["full", "holes", "soft", "findable", *more]:
        assert figures[f"{sample}_particles"] > 5, sample
        assert figures[f"{sample}_efficiency"] == 1
    assert figures["generated_efficiency"] > 0.97
    assert figures["pt_resolution"] is not None
    assert figures["holes"] == pytest.approx(0.02, abs=0.012)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(st.lists(st.tuples(st.sampled_from([-1, 0, 0, 0, 0, 0, 1]), st.integers(0, 9)), max_size=9), max_size=5)
)
def test_matching_follows_its_definition(tracks):
    owner, layer = np.array([hit for track in tracks for hit in track], np.int64).reshape(-1, 2).T
    crossed = np.array([len(set(layer[owner == particle])) for particle in (0, 1)])
    user = np.repeat(np.arange(len(tracks)), [len(track) for track in tracks] or 0)
    matches = match_tracks(user, owner, layer, len(tracks), crossed)
    expected = []
    for row, track in enumerate(tracks):
        if len({on for _, on in track}) >= 4:
            particle = next((p for p in (0, 1) if 4 * sum(by == p for by, _ in track) >= 3 * len(track)), -1)
            matched = particle >= 0 and 2 * len({on for by, on in track if by == particle}) > crossed[particle]
            expected.append((row, particle, matched, particle >= 0 and all(by == particle for by, _ in track)))
    rows = np.flatnonzero(matches.counts)
    assert list(zip(rows, matches.particle[rows], matches.matched[rows], matches.pure[rows], strict=True)) == expected
    genuine = [particle for _, particle, _, _ in expected if particle >= 0]
    assert matches.duplicate.sum() == len(genuine) - len(set(genuine))


points = st.lists(st.tuples(st.sampled_from([0, 1, 2**62, 2**62 + 1]), st.integers(-5, 5)), max_size=8)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(points, points)
def test_nearest_point_stays_in_its_frame(ours, others):
    (frame, z), (other_frame, other_z) = (np.array(side, np.int64).reshape(-1, 2).T for side in (ours, others))
    _, distance = nearest_in_frame(frame, z.astype(float), other_frame, other_z.astype(float))
    assert distance.tolist() == [min((abs(a - b) for g, b in others if g == f), default=np.inf) for f, a in ours]


def test_error_bars_cover_68_percent():
    rng = np.random.default_rng(0)
    low, high = wilson_interval(rng.binomial(1000, 0.9, 2000).astype(float), np.full(2000, 1000.0))
    assert np.mean((low < 0.9) & (high > 0.9)) == pytest.approx(0.68, abs=0.04)
    widths, errors = np.transpose([half_width(rng.normal(size=500)) for _ in range(500)])
    assert np.mean(np.abs(widths - 1) < errors) == pytest.approx(0.68, abs=0.06)
