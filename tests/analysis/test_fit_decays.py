"""Decays of known mass and flight, and arguments that cannot be fitted."""

from dataclasses import replace
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from analysis_support import array, result_of, width
from decay_support import decays

import tracker
from tracker import analysis
from tracker.cli import main

ALICE3 = Path(__file__).parents[2] / "docs" / "examples" / "alice3.toml"
D0, LAMBDA, KAON, PION, PROTON = 1.86484, 1.115683, 0.493677, 0.13957039, 0.93827209
COV = np.diag([0.003, 0.005, 3e-4, 5e-4, 0.005]) ** 2


@pytest.fixture(scope="module")
def barrel():
    """ALICE 3's cylinders, with one pass. Its decay lengths are as exact as its vertices, so errors of both show."""
    passes = [{"name": "all", "pt_min": 0.1, "min_hits": 5, "seed": [0, 1, 2]}]
    layers = tracker.config.plain(tracker.load_config(ALICE3, {"passes": passes}).layers[:11])
    return tracker.load_config(ALICE3, {"passes": passes, "layers": layers})


@pytest.mark.parametrize(
    ("mass", "codes", "charges", "options"),
    [
        (D0, [-321, 211], None, {"flight": (0, 0.03), "pt": (0.5, 5), "primaries": 4}),
        (2.28646, [2212, -321, 211], None, {"flight": (0, 0.02), "pt": (2, 5), "primaries": 4}),
        (LAMBDA, [2212, -211], None, {"flight": (0.1, 10), "pt": (0.45, 0.9), "primaries": 0}),
        (2.99131, [1000020030, -211], [2, 1], {"flight": (0.1, 10), "pt": (2, 4), "primaries": 0}),
    ],
    ids=["D0", "three tracks", "slow Lambda", "hypertriton"],
)
def test_mass_and_flight_are_unbiased_and_have_unit_pulls(barrel, mass, codes, charges, options):
    true = decays(barrel, mass, codes, 700, **options)
    found = analysis.fit_decays(true.result, true.rows, true.masses, charges=charges)
    pulls = [
        (found.mass - mass) / found.mass_error,
        (found.decay_length - true.length) / found.decay_length_error,
        (found.x - true.point[0]) / found.cov[:, 0] ** 0.5,
    ]
    assert len(found) > 400
    assert [np.nanmedian(array(pull)) for pull in pulls] == pytest.approx([0, 0, 0], abs=0.2)
    assert [width(array(pull)) for pull in pulls] == pytest.approx([1, 1, 1], abs=0.12)
    assert np.median(found.chi2 / found.ndf) == pytest.approx(0.45 if len(codes) == 2 else 0.79, rel=0.25)
    assert np.nanmedian(array(found.momentum.pz) / true.momentum[2]) == pytest.approx(1, abs=0.003)
    assert np.median(found.charge) == (0 if codes[0] < 3000 and len(codes) == 2 else 1)
    assert array(ak.sum(found.daughter_momenta, axis=1).mass) == pytest.approx(array(found.mass), nan_ok=True)


def test_a_vertex_of_the_daughters_alone_is_no_origin(barrel):
    true = decays(barrel, D0, [-321, 211], 100, flight=(0, 0.004), primaries=0)
    assert len(true.result.vertices) > 50
    assert set(analysis.fit_decays(true.result, true.rows, true.masses).vertex.to_list()) == {-1}


@pytest.fixture(scope="module")
def stored(its2, tmp_path_factory):
    """The hits, the tracks file, the result in memory and its V0s."""
    hits, tracks = (str(tmp_path_factory.mktemp("decays") / name) for name in ("hits.root", "tracks.root"))
    simulation = tracker.simulate(its2, 3, 1, multiplicity=80, v0s=25)
    simulation.write(hits)
    assert main(["run", hits, "-o", tracks, "--threads", "1"]) == 0
    result = tracker.reconstruct(simulation.hits, tracker.config_for(hits), threads=1)
    return hits, tracks, result, analysis.v0s(result)


def test_v0s_have_the_same_fit(stored):
    _, _, result, v0s = stored
    pairs = ak.zip([v0s.positive, v0s.negative])
    assert len(pairs) > 10
    for name, masses in {"k0s": [PION, PION], "lambda": [PROTON, PION], "antilambda": [PION, PROTON]}.items():
        found = analysis.fit_decays(result, pairs, masses)
        assert np.median(abs(found.mass - v0s[f"mass_{name}"]) / found.mass_error) < 0.01


def test_order_blocks_and_the_form_of_the_lists_change_nothing(stored, monkeypatch):
    _, tracks, result, v0s = stored
    rows = np.stack([array(v0s.positive), array(v0s.negative)], axis=1)
    whole = analysis.fit_decays(result, rows, [PROTON, PION])
    assert analysis.fit_decays(tracks, rows.tolist(), (PROTON, PION)).to_list() == whole.to_list()
    swapped = analysis.fit_decays(result, rows[:, ::-1], [PION, PROTON])
    assert array(swapped.mass) == pytest.approx(array(whole.mass), rel=1e-6)
    monkeypatch.setattr("tracker.analysis._decays._NUMBERS_PER_BLOCK", 7 * 144)
    order = np.random.default_rng(1).integers(len(rows), size=20)
    assert analysis.fit_decays(result, map(tuple, rows[order]), [PROTON, PION]).to_list() == whole[order].to_list()
    nothing = analysis.fit_decays(result, [], [PROTON, PION])
    assert (len(nothing), nothing.fields) == (0, whole.fields)


def test_without_the_hits_only_the_fitted_mass_can_be_used(stored):
    hits, tracks, result, v0s = stored
    lost = replace(analysis.read_result(tracks), inputs=[{"name": f"{hits}.gone.root"}])
    rows = [[v0s.positive[0], v0s.negative[0]]]
    with pytest.raises(tracker.TrackerError, match=r"gone.root.*as hits="):
        analysis.fit_decays(lost, rows, [KAON, PION])
    with pytest.raises(tracker.TrackerError, match="not the hits that were reconstructed"):
        analysis.fit_decays(lost, rows, [KAON, PION], hits=result.hits[::-1])
    found = analysis.fit_decays(lost, rows, [KAON, PION], hits=hits)
    assert found.to_list() == analysis.fit_decays(result, rows, [KAON, PION]).to_list()
    assert analysis.fit_decays(lost, rows, [PION, PION]).mass[0] == pytest.approx(v0s.mass_k0s[0], rel=0.01)
    with pytest.warns(UserWarning, match="takes the tracks as they are"):
        assert len(analysis.v0s(lost)) == pytest.approx(len(v0s), rel=0.2)


@pytest.mark.filterwarnings("error")
def test_parallel_opposite_and_failed_tracks_have_a_clear_result(its2):
    parameters = [[0, 0, 1, 0.5, 1], [0, 0, 1, 0.5, 1], [0, 3, 1, 0.5, 1], [0, 0, 1 - np.pi, -0.5, -1]]
    result = result_of(its2, [*parameters, [0, 0, 0, np.nan, 1]], COV)
    same, apart, opposite, failed = analysis.fit_decays(result, [[0, 1], [0, 2], [0, 3], [0, 4]], [PION, PION])
    assert (same.chi2, same.mass) == pytest.approx((0, 2 * PION), abs=1e-6)
    assert same.cov[0] + same.cov[2] > 1
    assert 1e4 < apart.chi2 < np.inf
    assert opposite.mass == pytest.approx(2 * np.sqrt(1.25 + PION**2))
    assert (failed.chi2, np.isnan(failed.mass)) == (np.inf, True)


@pytest.mark.parametrize(
    ("daughters", "options", "cause"),
    [
        ([[0, 1], [1, 1]], {}, r"decay 1 is \[1, 1\], which has one track twice"),
        ([[0, 2]], {}, "different frames"),
        ([[0, 3]], {}, "rows 0 to 2"),
        ([[0, -1]], {}, "rows 0 to 2"),
        ([[0, 1], [0, 1, 2]], {}, "decay 1 has 3 tracks, but there are 2 masses"),
        ([0, 1], {}, "a list of rows"),
        ([[0.0, 1.0]], {}, "a list of rows"),
        ([[0, None]], {}, "a list of rows"),
        ([[[0, 1]]], {}, "a list of rows"),
        (None, {}, "a list of rows"),
        ([[0]], {"masses": [PION]}, "at least two"),
        ([[0, 1]], {"masses": PION}, "masses must be a list"),
        ([[0, 1]], {"masses": [493.7, 139.6]}, "from 0 to 100 GeV"),
        ([[0, 1]], {"charges": [2]}, "2 masses and 1 charges"),
        ([[0, 1]], {"charges": [0, 1]}, "whole numbers from 1"),
    ],
)
def test_bad_arguments_are_explained(its2, daughters, options, cause):
    result = result_of(its2, [[0, 0, phi, 0, 1] for phi in range(3)], COV, [0, 0, 1])
    with pytest.raises(tracker.TrackerError, match=cause):
        analysis.fit_decays(result, daughters, **{"masses": [KAON, PION]} | options)
