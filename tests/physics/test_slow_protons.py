"""The finder does not choose among slow protons by their measured momentum."""

import awkward as ak
import numpy as np
import pytest

import tracker
from tracker import stages


def test_slow_protons_are_found_whole_and_without_a_bias(its2):
    simulation = tracker.simulate(its2, 250, 1, multiplicity=60, noise=0, pdg=2212, pt=(0.25, 0.45), eta=(-1, 1))
    tracks = stages.fit(simulation.hits, its2, mass=0.93827, threads=1).tracks
    true = simulation.particles[ak.flatten(simulation.hits.particle_id)[tracks.hit_index[:, 0]]]
    assert np.median(tracks.pt / np.hypot(true.px, true.py)) == pytest.approx(1, abs=0.004)
    assert ak.count(tracks.hit_index) > 0.88 * ak.count(simulation.hits.x)
