"""What a pass with a `seed` adds: all hits of a track, displaced tracks, and one track for a looper."""

import awkward as ak
import numpy as np
import pytest
from hit_tools import from_rows, hit_lists
from hypothesis import given, settings, strategies as st

import tracker
from tracker import TrackerError, stages

GENERIC = tracker.load_config("generic")
BARREL = [layer.position for layer in GENERIC.layers[:10]]


def on_barrel(pt, phi, t, z0=0.0, offset=0.0, half_turns=1, radii=BARREL):
    """Rows of (x, y, z, layer) of a helix that passes the axis at `offset`, and turns anticlockwise."""
    radius, rows = pt / (0.00299792458 * GENERIC.field.bz), []
    centre = radius + offset
    for half in range(half_turns):
        for r in radii:
            angle = np.arccos((radius**2 + centre**2 - r * r) / (2 * radius * centre))
            angle = (half + 1) * np.pi - angle if half % 2 else half * np.pi + angle
            at = (1j * centre - 1j * radius * np.exp(1j * angle)) * np.exp(1j * phi)
            rows.append((at.real, at.imag, z0 + t * radius * angle, np.abs(np.array(BARREL) - r).argmin()))
    return np.array(rows)


def found(rows, config=GENERIC):
    return tracker.reconstruct(from_rows([rows]), config).tracks


def test_every_hit_of_overlapping_sensors_is_on_the_one_track():
    radii = sorted([*BARREL, *(r + shift for r in BARREL[:5] for shift in (-0.1, 0.1))])
    assert hit_lists(found(on_barrel(2.0, 1.0, 0.3, radii=radii))) == [tuple(range(20))]


def test_a_seed_on_an_overlapping_sensor_is_followed_only_if_it_is_another_particles():
    radii = sorted([*BARREL, BARREL[2] + 0.1])
    rows = on_barrel(2.0, 1.0, 0.3, radii=radii)
    hits = from_rows([rows])
    seeds = {"hit_index": [[1, 2, 4], [1, 3, 4]], "curvature": [0.003] * 2, "score": [9.0, 8.0]}
    assert stages.follow(hits, GENERIC, seeds).road.tolist() == [0]

    # The second particle shares the first one's hit on layer 1, and is 2 mm from it on layer 2.
    other = on_barrel(2.0, 1.0, 0.35, z0=-0.05 * BARREL[1])
    seeds["hit_index"][1] = [1, 12, 13]
    assert stages.follow(from_rows([np.r_[rows, other[[0, *range(2, 10)]]]]), GENERIC, seeds).road.tolist() == [0, 1]


@pytest.mark.parametrize("missing", [(0,), (1,), (2,), (3,), (4, 5), (1, 8), (7, 8)])
def test_no_hole_hides_a_track(missing):
    rows = np.delete(on_barrel(1.5, -2.0, -0.5), missing, axis=0)
    assert hit_lists(found(rows)) == [tuple(range(len(rows)))]


@pytest.mark.parametrize("half_turns", [3, 5])
def test_a_looper_gives_its_first_half_turn(half_turns):
    tracks = found(on_barrel(0.5, 0.4, 0.01, half_turns=half_turns))
    assert hit_lists(tracks) == [tuple(range(10))] and tracks.charge.tolist() == [-1]


def test_stiff_tracks_back_to_back_are_no_looper():
    assert len(found(np.r_[on_barrel(5.0, 0.4, 0.01), on_barrel(5.0, 0.4 + np.pi, -0.01)])) == 2


@pytest.mark.parametrize(("z0", "offset"), [(22.0, 0.0), (-30.0, 0.0), (0.0, 0.3), (5.0, -0.3)])
def test_generic_finds_far_collisions_and_b_decays(z0, offset):
    tracks = found(on_barrel(1.0, 2.0, 0.1, z0, offset))
    assert hit_lists(tracks) == [tuple(range(10))]
    assert tracks.z0[0] == pytest.approx(z0, abs=0.01) and abs(tracks.dca_xy[0]) == pytest.approx(abs(offset), abs=0.01)


def test_a_decay_far_out_needs_the_displaced_preset():
    rows = on_barrel(1.0, 0.5, 0.2, 3.0, 8.0, radii=BARREL[4:])
    assert len(found(rows)) == 0
    assert hit_lists(found(rows, tracker.load_config("generic-displaced"))) == [tuple(range(6))]


def test_a_loser_gives_up_a_shared_hit():
    stiff, soft = on_barrel(9.0, 1.0, 0.0), on_barrel(0.8, 0.0, 0.3)
    turn = complex(*stiff[0, :2]) / complex(*soft[0, :2])
    soft[:, 0], soft[:, 1] = np.real(at := (soft[:, 0] + 1j * soft[:, 1]) * turn), at.imag
    soft[:, 2] -= soft[0, 2]
    one_pass = tracker.load_config("generic", {"passes": [GENERIC.passes[0]]})
    assert sorted(hit_lists(found(np.r_[stiff, soft[1:]], one_pass))) == [tuple(range(10)), tuple(range(10, 19))]


@pytest.fixture(scope="module")
def busy():
    return tracker.simulate(GENERIC, 2, 3, multiplicity=200, noise=20).hits


def test_select_follows_what_has_not_been_followed(busy):
    roads = stages.roads(busy, GENERIC)
    followed = stages.follow(busy, GENERIC, roads)
    assert set(ak.num(roads.hit_index)) == {3} and ak.min(ak.num(followed.hit_index)) >= 7
    direct, by_way_of = stages.select(busy, GENERIC, roads), stages.select(busy, GENERIC, followed)
    assert hit_lists(direct) == hit_lists(by_way_of) and len(direct) > 100
    assert direct.road.tolist() == followed.road[by_way_of.road].tolist()
    with pytest.raises(TrackerError, match="followed already"):
        stages.follow(busy, GENERIC, followed)


@settings(derandomize=True, max_examples=10, deadline=None)
@given(st.integers(0, 2**32), st.floats(-1, 1, width=32))
def test_any_seeds_give_sound_candidates(busy, seed, curvature):
    rng, seen = np.random.default_rng(seed), stages.index(busy[:1], GENERIC).hit_index.to_numpy()
    lists = [rng.choice(seen, rng.integers(3, 9), replace=False).tolist() for _ in range(200)]
    roads = {"hit_index": lists, "curvature": [curvature] * 200, "score": [100.0] * 200}
    for own in hit_lists(stages.follow(busy[:1], GENERIC, roads)):
        assert len(set(own)) == len(own) >= 3 and set(own) <= set(seen)
    assert len(stages.select(busy[:1], GENERIC, roads)) <= 200
