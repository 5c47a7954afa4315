"""Floors come from what the hits allow, not from today's results."""

import awkward as ak
import numpy as np
import pytest
from hit_tools import flat, framed, from_rows, helix_hits, hit_lists, kept

import tracker
from tracker import stages

# Particles that cross all seven layers from anywhere in the beam spot, and are not slow.
CENTRAL = {"pt": (0.3, 20.0), "eta": (-0.8, 0.8)}


def efficiency_and_fakes(hits, config, fewest_hits=5):
    """A track is a particle's if all its hits but at most one, and at least four, are."""
    owner = flat(hits)["particle_id"]
    found, fakes, lists = set(), 0, hit_lists(tracker.reconstruct(hits, config).tracks)
    for own in lists:
        particles, counts = np.unique(owner[list(own)], return_counts=True)
        if counts.max() >= max(len(own) - 1, 4) and particles[counts.argmax()] >= 0:
            found.add(particles[counts.argmax()])
        else:
            fakes += 1
    findable = np.flatnonzero(np.bincount(owner[owner >= 0]) >= fewest_hits)
    assert len(findable) > 200
    return np.isin(findable, list(found)).mean(), fakes / max(len(lists), 1)


def test_a_lone_track_is_found_without_a_seed_vertex(its2):
    """It has lost two of the three layers that preliminary vertices."""
    tracks = [helix_hits(its2, pt, 0.4, pt, 1, z0=z0)[2:] for pt in (0.3, 1.0, 5.0) for z0 in (-8.0, 0.0, 6.0)]
    hits = from_rows(tracks)
    assert len(stages.vertices(hits, its2)) == 0
    assert ak.num(tracker.reconstruct(hits, its2).tracks.hit_index).tolist() == [5] * len(tracks)


def test_lone_simulated_tracks_are_found(its2):
    hits = tracker.simulate(its2, 1500, 9, multiplicity=0.5, **CENTRAL).hits
    efficiency, fakes = efficiency_and_fakes(hits, its2)
    assert efficiency > 0.97 and fakes < 0.01


@pytest.mark.parametrize("missing", [[], [1]], ids=["complete", "with a hole"])
def test_a_lone_track_is_found_beside_another_collision(its2, missing):
    simulation, rng = tracker.simulate(its2, 40, 10), np.random.default_rng(10)
    frames, lone, first = [], [], 0
    for frame, z in zip(simulation.hits, simulation.collisions.z.tolist(), strict=True):
        z0 = z - np.sign(z) * rng.uniform(1, 8)
        rows = helix_hits(its2, rng.uniform(0.3, 2), rng.uniform(-0.5, 0.5), rng.uniform(-3, 3), 1, z0=z0)
        rows = np.delete(rows, missing, axis=0)
        frames.append(
            np.concatenate([rows, np.stack([np.asarray(frame[name]) for name in ("x", "y", "z", "layer")], 1)])
        )
        lone.append(tuple(range(first, first + len(rows))))
        first += len(frames[-1])
    found = set(hit_lists(tracker.reconstruct(from_rows(frames), its2).tracks))
    assert len(found.intersection(lone)) >= 0.95 * len(lone)


@pytest.mark.parametrize("dead", range(7))
def test_any_one_layer_may_be_dead(its2, dead):
    """Six layers are left. What is lost are tracks that also miss the layer next to it."""
    hits = tracker.simulate(its2, 20, 11, **CENTRAL).hits
    hits = kept(hits, flat(hits)["layer"] != dead)
    assert efficiency_and_fakes(hits, its2, fewest_hits=6)[0] > 0.97
    efficiency, fakes = efficiency_and_fakes(hits, its2)
    assert efficiency > 0.85 and fakes < 0.01


@pytest.mark.parametrize(
    "changes",
    [{}, {"field.bz": -0.2}, {"beam.x": 0.05, "beam.y": -0.05}, {"beam.x": -0.4, "beam.y": 0.3, "beam.z": 3.0}],
    ids=["as it is", "weak field", "beam off axis", "beam far off axis"],
)
def test_the_preset_holds_for_another_field_or_beam(changes):
    config = tracker.load_config("its2", changes)
    simulation = tracker.simulate(config, 30, 12, **CENTRAL)
    efficiency, fakes = efficiency_and_fakes(simulation.hits, config)
    assert efficiency > 0.98 and fakes < 0.01

    vertices = tracker.reconstruct(simulation.hits, config).vertices
    vertices = vertices[vertices.n_contributors > 10]
    assert vertices.frame.tolist() == list(range(30))
    for axis in "xyz":
        pulls = (vertices[axis] - simulation.collisions[axis]) / vertices[f"{axis}_error"]
        assert 0.6 < np.sqrt(ak.mean(pulls**2)) < 1.5, axis  # 30 values give a width to 13 %


def test_twenty_collisions_in_one_frame(its2):
    hits = tracker.simulate(its2, 40, 13, **CENTRAL).hits
    counts = ak.to_numpy(ak.num(hits.x)).reshape(2, 20).sum(axis=1)
    efficiency, fakes = efficiency_and_fakes(framed(flat(hits), counts), its2)
    assert efficiency > 0.96 and fakes < 0.02


def test_the_alignment_setting_makes_up_for_displaced_sensors(its2):
    """20 microns are four times the resolution, which matters most for stiff tracks."""
    displaced = tracker.load_config("its2", {"layers.*.alignment": 0.002})
    stiff = {"pt": (1.0, 20.0), "eta": CENTRAL["eta"]}
    ideal, _ = efficiency_and_fakes(tracker.simulate(its2, 40, 14, **stiff).hits, its2)
    hits = tracker.simulate(displaced, 40, 14, **stiff).hits
    efficiency, fakes = efficiency_and_fakes(hits, displaced)
    assert efficiency > ideal - 0.01 and fakes < 0.01
    told = tracker.reconstruct(hits, displaced).tracks
    with pytest.warns(UserWarning, match="tracker align"):
        untold = tracker.reconstruct(hits, tracker.load_config("its2", {"layers.*.alignment": 0})).tracks
    assert np.median(told.chi2 / told.ndf) < 1.2 and np.median(untold.chi2 / untold.ndf) > 2
