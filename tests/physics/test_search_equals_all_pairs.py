"""The binned, windowed search finds exactly the tracklets and cells of trying every pair; see all_pairs.py."""

import re
from pathlib import Path

import all_pairs
import awkward as ak
import numpy as np
import pytest
from all_pairs import AllPairs
from hit_tools import hit_lists

import tracker
from tracker import stages
from tracker.runtime._layouts import sources

# This is the generic detector, with passes that pair every link.
PAIRED = Path(__file__).parents[1] / "fixtures" / "release_0_1_0" / "generic.toml"
# With these settings every link is searched from every hit, and down to each pass's lowest pT.
EVERYWHERE = {"passes.*.min_hits": 3, "passes.*.start_depth": 0, "passes.*.gap_hits": 1, "passes.*.occupancy": 1e4}


def compare(hits, config, number, vertices, used):
    """Returns the reference and the kernels' tracklets and cells."""
    tracklets = stages.tracklets(hits, config, vertices, pass_=number, used=used)
    cells = stages.cells(hits, config, tracklets, vertices=vertices, used=used)
    reference = AllPairs(hits[0], config, number, vertices.z, vertices.z_error, used)
    for found, sure, possible in zip((tracklets, cells), reference.find(-1), reference.find(1), strict=True):
        distinct = set(hit_lists(found))
        assert len(distinct) == len(found)
        assert not sure - distinct, "the kernels miss these"
        assert not distinct - possible, "the kernels should not have these"
        assert len(possible - sure) <= 10 + 0.03 * len(sure), "rounding excuses too much"
    return reference, tracklets, cells


def compare_passes(hits, config, vertices):
    used, outcomes = np.empty(0, int), []
    for number in range(len(config.passes)):
        outcomes.append(compare(hits, config, number, vertices, used))
        roads = stages.roads(hits, config, outcomes[-1][2], vertices=vertices, used=used)
        used = np.append(used, ak.flatten(stages.select(hits, config, roads, used=used).hit_index))
    assert sum(len(cells) for _, _, cells in outcomes) > 200
    return outcomes


def seeds_at(*z):
    return ak.Array({"frame": np.zeros(len(z), int), "z": np.array(z, float), "z_error": np.full(len(z), 0.01)})


def test_the_reference_has_the_constants_of_the_kernels():
    """A cut that was tuned or renamed is named here, and not only by the tracklets that differ."""
    headers = ("helix", "records", "frame_cuts", "tracklet_cuts", "cell_cuts")
    text = "".join(sources()[f"model/{name}.h"] for name in headers)
    constants = {name: float(value) for name, value in re.findall(r"\b([A-Z][A-Z0-9_]+) = ([\d.]+)f?[,;]", text)}
    own = {"ROUNDING", "Z_ROUNDING", "BEAM_SIGMAS"}
    copied = {name: value for name, value in vars(all_pairs).items() if name.isupper() and name not in own}
    assert "TILT" in copied
    assert {name: constants.get(name) for name in copied} == copied


def test_with_several_vertices_skip_links_slack_and_the_chain_rule():
    config = tracker.load_config("its2", {"beam.sigma_z": 6.0, "beam.x": 0.05, "beam.y": -0.03})
    simulation = tracker.simulate(config, 1, 2, multiplicity=50, pileup=6, noise=250)
    outcomes = compare_passes(simulation.hits, config, seeds_at(*sorted(simulation.collisions.z)))

    assert len(outcomes[0][0].regions) > 1
    assert any(len(region.vertices) > 1 for region in outcomes[0][0].regions)
    assert any(reference.slack > 0 and len(tracklets) for reference, tracklets, _ in outcomes)
    assert any(ak.any(tracklets.layer[:, 1] - tracklets.layer[:, 0] == 2) for _, tracklets, _ in outcomes)
    assert any(ak.any(~tracklets.opens & (tracklets.chain == 0)) for _, tracklets, _ in outcomes)
    assert any(ak.any(~tracklets.opens & (tracklets.chain > 4)) for _, tracklets, _ in outcomes)


def test_along_the_beam_line(its2):
    hits = tracker.simulate(its2, 1, 3, multiplicity=50, noise=80).hits
    outcomes = compare_passes(hits, its2, seeds_at())
    assert all(reference.regions[0].vertices is None for reference, _, _ in outcomes)


def test_on_discs():
    config = tracker.load_config(PAIRED)
    hits = tracker.simulate(config, 1, 4, multiplicity=150, noise=30).hits
    _, _, cells = compare_passes(hits, config, seeds_at())[0]
    on_disc = np.array([layer.is_disc for layer in config.layers])[ak.to_numpy(cells.layer)]
    assert set(on_disc.sum(axis=1)) == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("preset", "changes", "vertices", "noise", "unused"),
    [
        ("its2", {}, (-6.0, -1.0, -0.9, 4.0), 12_000, 200),
        ("its2", {}, (), 12_000, 70),
        (PAIRED, {}, (), 2500, 60),
        (PAIRED, {"passes.*.target": "vertices", "passes.*.slack": 0.1}, (-3.0, 9.0), 2500, 60),
    ],
)
def test_windows_hold_all_that_the_cuts_accept(preset, changes, vertices, noise, unused):
    """Coarse bins would hide a narrow window. They follow the number of hits, so most hits are here only for that."""
    # The noise lies at any depth, so that the index would take a few of its hits for steps.
    config = tracker.load_config(preset, EVERYWHERE | changes | {"overlaps.min_separation": 0.0})
    hits = tracker.simulate(config, 1, 5, multiplicity=0, noise=noise).hits
    used = np.flatnonzero(np.random.default_rng(5).random(len(hits[0].x)) > unused / noise)
    # The last passes have the widest cuts.
    for number in range(len(config.passes))[-2 if preset == "its2" else -1 :]:
        _, tracklets, _ = compare(hits, config, number, seeds_at(*vertices), used)
        assert len(tracklets) > 500
