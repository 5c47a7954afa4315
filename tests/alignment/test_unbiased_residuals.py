"""A residual is the hit minus the fit without it, and its error is right."""

from dataclasses import replace
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from alignment_support import reconstructed, width

import tracker
from tracker import analysis, stages

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
SOLENOID = {"field.solenoid": {"radius": 60, "length": 200}}


@pytest.mark.parametrize(
    ("source", "changes", "options"),
    [
        ("its2", {}, {}),
        (EXAMPLES / "barrel_and_discs.toml", SOLENOID, {"error_spread": 2}),
        (EXAMPLES / "strips.toml", {}, {}),
    ],
)
def test_the_pulls_are_one_wide(source, changes, options):
    config = tracker.load_config(source, changes)
    hits = tracker.simulate(config, 12, 1, pdg=211, pt=(0.5, 20), **options).hits
    result = reconstructed(hits, config)
    found = analysis.residuals(result, hits)
    assert ak.array_equal(ak.num(found), ak.num(result.tracks.hit_index))
    assert ak.mean(ak.is_none(found, axis=1)) < 0.01
    found = ak.drop_none(ak.flatten(found))
    for layer in np.flatnonzero(np.bincount(found.layer) > 300):
        own = found[found.layer == layer]
        assert width(own.u / own.u_error) == pytest.approx(1, abs=0.15)
        assert np.std(own.v / own.v_error) == pytest.approx(1, abs=0.2)


def test_a_hit_that_moves_takes_its_whole_residual_along(its2):
    hits = tracker.simulate(its2, 2, 1).hits
    result = reconstructed(hits, its2)
    result = replace(result, tracks=result.tracks[ak.num(result.tracks.hit_index) == 7])
    shifted = ak.with_field(hits, hits.z + np.float32(0.002) * (hits.layer == 1), "z")
    refitted = stages.fit(shifted, its2, result.tracks[["frame", "hit_index"]], backend="cpu", threads=1)
    before, after = analysis.residuals(result, hits)[:, 1], analysis.residuals(refitted, shifted)[:, 1]
    assert ak.all(before.layer == 1)
    assert np.asarray(after.v - before.v) == pytest.approx(0.002, abs=1e-4)
    assert np.asarray(after.u - before.u) == pytest.approx(0, abs=1e-4)


def test_a_result_has_its_own_hits(its2):
    hits = tracker.simulate(its2, 1, 1).hits
    result = reconstructed(hits, its2)
    for function in (analysis.residuals, analysis.layers_hit):
        assert function(result).to_list() == function(replace(result, hits=None), hits).to_list()


def test_three_hits_or_no_tracks_give_no_residuals(its2):
    hits = tracker.simulate(its2, 1, 1).hits
    result = reconstructed(hits, its2)
    short = ak.zip({"frame": result.tracks.frame, "hit_index": result.tracks.hit_index[:, -3:]}, depth_limit=1)
    found = analysis.residuals(stages.fit(hits, its2, short, backend="cpu", threads=1), hits)
    assert ak.all(ak.is_none(found, axis=1))
    assert len(analysis.residuals(replace(result, tracks=result.tracks[:0]), hits)) == 0
