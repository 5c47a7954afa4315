"""`evaluate` and `display` compare tracks with another program's, in the forms in which people have those."""

import json

import awkward as ak
import numpy as np
import pyarrow as pa
import pytest
import uproot
from hypothesis import given, settings, strategies as st
from pyarrow import parquet
from quality_files import SIGMA, take, write_trees
from quality_truth import in_memory, perfect_result, write_pair

import tracker
from tracker.cli import main
from tracker.physics import curvature_of
from tracker.quality import display
from tracker.quality.drawing._drawn_frame import gather_frame
from tracker.quality.drawing._report import report_page
from tracker.quality.evaluation.reference._pairing import SIGMAS, Windows
from tracker.quality.evaluation.reference._track_sets import TrackSet

PLAIN = ("frame", "pt", "eta", "phi", "charge", "dca_xy", "z0")
BEAM = {"beam.x": 0.08, "beam.y": -0.05}


@pytest.fixture(scope="module")
def simulation():
    return tracker.simulate(tracker.load_config("its2", BEAM), frames=6, seed=4, multiplicity=40, pt=(0.3, 2))


@pytest.fixture(scope="module")
def ours(simulation):
    """We lack every tenth particle."""
    result = perfect_result(simulation)
    result["tracks"] = take(result["tracks"], [row for row in range(len(result["tracks"]["pt"])) if row % 10])
    held = in_memory(result)
    held.config = simulation.config
    return held


@pytest.fixture(scope="module")
def theirs(simulation):
    """The reference lacks another tenth, and has the true parameters but for a pT that is 2 % lower."""
    tracks = perfect_result(simulation, smearing=0)["tracks"]
    tracks = take(tracks, [row for row in range(len(tracks["pt"])) if row % 10 != 5])
    return {name: tracks[name] for name in (*PLAIN, "hit_index")} | {"pt": tracks["pt"] / 1.02}


def plain(tracks):
    return {name: tracks[name] for name in PLAIN}


@pytest.fixture(scope="module")
def expected(ours, theirs):
    return tracker.evaluate(ours, reference=theirs)


def agree(figures, expected, *keys):
    for key in ("reference_tracks", "paired_tracks", "found_again", "extra", *keys):
        assert figures[key] == pytest.approx(expected[key], abs=0.01 if "_um" in key else 1e-4), key


def test_known_losses_and_differences_come_back(expected, simulation):
    rows = np.arange(len(perfect_result(simulation)["tracks"]["pt"])) % 10
    assert expected["found_again"] == round(1 - np.sum(rows == 0) / np.sum(rows != 5), 4)
    assert expected["extra"] == round(np.sum(rows == 5) / np.sum(rows != 0), 4)
    assert expected["pt_difference_median"] == pytest.approx(0.02, abs=0.007)
    assert expected["dca_xy_difference_width_um"] == pytest.approx(1e4 * SIGMA[0], rel=0.2)
    assert expected["phi_difference_width_mrad"] == pytest.approx(1e3 * SIGMA[2], rel=0.2)
    assert expected["charge_same"] == 1
    assert "share over half of the hits" in expected.notes[1]
    assert {"found_again_vs_pt", "extra_vs_eta", "z0_difference_width_um_vs_eta"} <= set(expected.curves)


def test_hits_pair_tracks_whose_parameters_differ(ours, theirs, expected):
    agree(tracker.evaluate(ours, reference=theirs | {"eta": -theirs["eta"]}), expected)


def as_csv(path, columns, separator=","):
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    path.write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))
    return path


def other_units(t, _):
    """These follow ATLAS's units, but do not say so."""
    names = "Event", "trk_qOverP", "trk_theta", "trk_phi", "trk_d0", "trk_z0"
    inverse, theta = t["charge"] / (1e3 * t["pt"] * np.cosh(t["eta"])), 2 * np.arctan(np.exp(-t["eta"]))
    values = t["frame"] + 1, inverse, theta, np.degrees(t["phi"]) % 360, -10 * t["dca_xy"], 10 * t["z0"]
    return dict(zip(names, values, strict=True))


def stated_units(t, folder):
    columns = {"event id": t["frame"], "pT [MeV/c]": 1e3 * t["pt"], "Eta": t["eta"], "phi (rad)": t["phi"]}
    return as_csv(
        folder / "a.csv", columns | {"q": t["charge"], "d0_um": 1e4 * t["dca_xy"], "z0 [m]": t["z0"] / 100}, ";"
    )


def from_the_beam(t, folder):
    beam = BEAM["beam.y"] * np.cos(t["phi"]) - BEAM["beam.x"] * np.sin(t["phi"])
    momentum = {"px": np.cos(t["phi"]), "py": np.sin(t["phi"]), "pz": np.sinh(t["eta"])}
    columns = {name: t["pt"] * own for name, own in momentum.items()} | {"dxy": t["dca_xy"] - beam, "dz": t["z0"]}
    order = np.argsort(t["phi"])
    parquet.write_table(pa.table(take(columns | {"evt": t["frame"]}, order)), folder / "a.parquet", row_group_size=50)
    return folder / "a.parquet"


def track_summary(t, folder):
    """ACTS writes an entry for each event, with the true values beside the fitted ones, and NaN for a failed fit."""
    own = other_units(t, folder)
    columns = {"eQOP_fit": 1e3 * own["trk_qOverP"], "eTHETA_fit": own["trk_theta"], "ePHI_fit": t["phi"]}
    columns |= {"eLOC0_fit": 10 * t["dca_xy"], "eLOC1_fit": 10 * t["z0"], "t_phi": -t["phi"], "t_eta": t["eta"]}
    counts = np.bincount(t["frame"]) + (np.arange(6) == 5)
    with uproot.recreate(folder / "a.root") as file:
        lists = {name: ak.unflatten(np.append(values, np.nan), counts) for name, values in columns.items()}
        file["tracksummary"] = {"event_nr": 70 + 3 * np.arange(6), **lists}
    return folder / "a.root"


@pytest.mark.parametrize("form", [lambda t, _: plain(t), other_units, stated_units, from_the_beam, track_summary])
def test_any_form_of_the_parameters_gives_the_pairs_of_the_hits(ours, theirs, expected, tmp_path, form):
    figures = tracker.evaluate(ours, reference=form(theirs, tmp_path))
    agree(figures, expected, "pt_difference_median", "dca_xy_difference_width_um", "z0_difference_width_um")


def test_a_file_for_each_event_may_count_its_own_hits(ours, theirs, expected, simulation, tmp_path):
    starts = np.cumsum([0, *ak.num(simulation.hits.x)])
    for frame in range(6):
        own = take(theirs, np.flatnonzero(theirs["frame"] == frame))
        lists = ['"[' + "".join(f"{hit - starts[frame]}," for hit in hits) + ']"' for hits in own["hit_index"]]
        columns = {"pT": own["pt"], "eta": own["eta"], "phi": own["phi"], "Measurements_ID": lists}
        as_csv(tmp_path / f"event{frame:09}-tracks.csv", columns)
    figures = tracker.evaluate(ours, reference=tmp_path / "event*-tracks.csv")
    agree(figures, expected)
    assert "share over half of the hits" in figures.notes[1]


def test_an_entry_for_each_event_may_hold_lists_of_hits(ours, theirs, expected, tmp_path):
    tracks = ak.Array({name: theirs[name] for name in ("eta", "phi", "hit_index")})
    ak.to_parquet(ak.Array({"Track": ak.unflatten(tracks, np.bincount(theirs["frame"]))}), tmp_path / "a.parquet")
    figures = tracker.evaluate(ours, reference=tmp_path / "a.parquet")
    agree(figures, expected)
    assert "share over half of the hits" in figures.notes[1]


def test_another_run_may_have_had_other_hits(ours, simulation):
    """It had one more hit in frame 3, so all later indices differ."""
    other = perfect_result(simulation, smearing=0)
    other["frames"]["n_hits"] = other["frames"]["n_hits"] + (np.arange(6) == 3)
    tracks = other["tracks"]
    tracks["hit_index"] = [np.add(h, f > 3) for h, f in zip(tracks["hit_index"], tracks["frame"], strict=True)]
    assert tracker.evaluate(ours, reference=in_memory(other))["extra"] == 0


def test_hits_of_another_numbering_are_not_believed(ours, theirs, expected):
    shuffled = np.random.default_rng(0).permutation(10_000)
    figures = tracker.evaluate(ours, reference=theirs | {"hit_index": [shuffled[h] for h in theirs["hit_index"]]})
    agree(figures, expected)
    assert "not numbered as ours" in figures.notes[1]


@pytest.mark.parametrize("form", [plain, dict], ids=["by parameters", "by hits"])
def test_duplicates_of_the_reference_count_once(ours, theirs, expected, form):
    count = len(theirs["pt"])
    twice = take(theirs, [*range(count), *range(60)])
    twice["phi"][-30:] += 1e-3
    figures = tracker.evaluate(ours, reference=form(twice))
    agree(figures, expected)
    assert figures["reference_duplicate"] == round(60 / (count + 60), 4)


def test_a_second_fit_without_the_inner_hits_is_a_duplicate(ours, theirs, expected, simulation):
    """It starts 5 mm off, and meets the particle's path at r = 22 and 38 cm. Turned by 50 mrad it is another track."""
    count, config = len(theirs["pt"]), simulation.config
    rows = np.flatnonzero((theirs["frame"] == 0) & (theirs["pt"] > 0.8))[1:4]
    twice = take(plain(theirs), [*range(count), *rows])
    q_over_pt = twice["charge"][count:] / twice["pt"][count:] + 2 * 0.5 / (22 * 38) / curvature_of(1, config.field.bz)
    twice["pt"][count:], twice["charge"][count:] = 1 / np.abs(q_over_pt), np.sign(q_over_pt)
    twice["dca_xy"][count:] += 0.5
    twice["phi"][count:] -= 0.5 * (1 / 22 + 1 / 38)
    agree(tracker.evaluate(ours, reference=twice), expected)
    drawn = gather_frame(simulation, ours, 0, None, 0, reference=twice).reference
    assert len(drawn.is_found) == np.sum(theirs["frame"] == 0)
    twice["phi"][count:] += 0.05
    assert tracker.evaluate(ours, reference=twice)["reference_tracks"] == count + 3


def test_only_the_frames_of_both_count(ours, theirs):
    other = plain(theirs) | {"frame": np.where(theirs["frame"] > 3, theirs["frame"] + 100, theirs["frame"])}
    figures = tracker.evaluate(ours, reference=other)
    counts = np.sum(theirs["frame"] <= 3), ak.sum(ours.tracks.frame <= 3)
    assert (figures["reference_tracks"], figures["compared_tracks"]) == counts
    assert any("has no track in 2 of our 6 frames" in note for note in figures.notes)
    assert any("2 of the reference's 6 frames were not reconstructed" in note for note in figures.notes)


def test_a_choice_applies_to_each_side_after_the_pairing(ours, theirs):
    figures = tracker.evaluate(ours, reference=plain(theirs), pt=(0.5, 1), eta=(0, 1))
    ranges = [(t["pt"] >= 0.5) & (t["pt"] <= 1) & (t["eta"] >= 0) & (t["eta"] <= 1) for t in (theirs, ours.tracks)]
    assert [figures["reference_tracks"], figures["compared_tracks"]] == [np.sum(own) for own in ranges]
    known = {hits[0] for hits in ours.tracks.hit_index.to_list()}
    assert figures["found_again"] == round(
        np.mean(np.array([h[0] in known for h in theirs["hit_index"]])[ranges[0]]), 4
    )


def test_a_wrong_field_shows_in_the_differences_and_costs_no_pair(ours, theirs, expected):
    figures = tracker.evaluate(ours, reference=plain(theirs) | {"pt": 2 * theirs["pt"], "charge": -theirs["charge"]})
    agree(figures, expected)
    assert (figures["charge_same"], figures["pt_difference_median"]) == (0, pytest.approx(-0.49, abs=0.01))
    assert figures["pt_difference_width"] == expected["pt_difference_width"]
    sign, scale = repr(figures).split("\n\n")[:2]
    assert "wrong sign of field.bz" in sign
    assert "our pT is 49% below" in scale
    assert float(scale.split()[-1].rstrip(".")) == pytest.approx(-2 * ours.config.field.bz / 1.02, rel=0.01)
    assert "Warning" not in repr(expected)
    page = report_page([figures], {}, ([], []), lambda: None)
    assert page.index("wrong strength of the field") < page.index("found_again")


def test_one_frame_of_other_events_is_named(ours, theirs):
    figures = tracker.evaluate(ours, reference=plain(theirs) | {"phi": theirs["phi"] + (theirs["frame"] == 4)})
    assert any("hardly any tracks pair in frame 4." in note for note in figures.notes)


@pytest.mark.parametrize(
    ("spoil", "options", "cause"),
    [
        (lambda t: t | {"phi": t["phi"][::-1]}, {}, "is not from the same events as result: their tracks do not agree"),
        (lambda t: t | {"frame": t["frame"] + 50, "eta": -t["eta"]}, {}, "no frame id is in both. It has 6 frames"),
        (lambda t: {n: t[n] for n in ("frame", "pt", "phi")}, {}, "it has frame, pt, phi. Tracks need a direction"),
        (lambda t: {n: t[n] for n in ("eta", "phi")}, {}, "has no column frame or event"),
        (lambda t: {n: t[n] for n in ("frame", "eta", "phi")}, {"pt": (1, 2)}, "the reference has none"),
        (lambda t: {f"{s}_{n}": t[n] for s in ("trk", "track") for n in t}, {}, "holds 2 sets of tracks"),
        (lambda t: take(t, []), {}, "holds no track"),
        (lambda t: t, {"pt": (50, 60)}, "a track with pT from 50 to 60 GeV"),
        (lambda t: t, {"pdg": 13}, "--pdg needs --truth"),
    ],
)
def test_a_reference_that_cannot_serve_is_refused(ours, theirs, spoil, options, cause):
    with pytest.raises(tracker.TrackerError, match=cause):
        tracker.evaluate(ours, reference=spoil(plain(theirs)), **options)


def test_any_window_gives_one_answer(ours, theirs, expected, monkeypatch):
    monkeypatch.setattr("tracker.quality.evaluation.reference._comparison.ROWS_AT_A_TIME", 50)
    assert dict(tracker.evaluate(ours, reference=theirs)) == dict(expected)


def test_the_command_compares_tracks_and_vertices_and_keeps_its_input(simulation, tmp_path, capsys):
    hits, tracks = write_pair(tmp_path, simulation)
    other = perfect_result(simulation, smearing=0)
    other["vertices"]["z"][0] += 1
    reference = write_trees(tmp_path / "other.root", other)
    assert main(["evaluate", tracks, "--reference", reference, "--json", reference, "--overwrite"]) == 2
    assert "also an input" in capsys.readouterr().err
    assert (
        main(["evaluate", tracks, "--reference", reference, "--truth", hits, "--json", str(tmp_path / "a.json")]) == 0
    )
    saved = json.loads((tmp_path / "a.json").read_text())
    assert [saved[key] for key in ("found_again", "extra", "fake")] == [1, 0, 0]
    assert (saved["vertices_found_again"], saved["vertices_extra"]) == (0.8333, 0.1667)


def test_display_marks_the_tracks_that_only_one_side_has(ours, theirs, simulation):
    drawn = gather_frame(simulation, ours, 0, None, 0, reference=other_units(theirs, None))
    rows = np.arange(np.sum(perfect_result(simulation)["tracks"]["frame"] == 0)) % 10
    assert drawn.reference.is_extra.tolist() == (rows[rows != 0] == 5).tolist()
    assert drawn.reference.is_found.tolist() == (rows[rows != 5] != 0).tolist()
    ends = drawn.curves[:, ~drawn.reference.is_extra, -1], drawn.reference.curves[:, drawn.reference.is_found, -1]
    assert np.median(np.linalg.norm(ends[0] - ends[1], axis=0)) < 0.3
    assert np.hypot(*drawn.reference.curves[:2, ~drawn.reference.is_found, -1]).max() == pytest.approx(39.6, abs=1)
    directions = {name: theirs[name] for name in ("frame", "eta", "phi")}
    labels = [text.get_text() for text in display(simulation, ours, 0, reference=directions).legends[0].texts]
    assert f"only in the reference ({np.sum(rows == 0)})" in labels


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 2**32), st.integers(0, 12), st.integers(0, 12))
def test_the_nearest_tracks_within_the_windows_pair_first(seed, n_ours, n_theirs):
    """The tracks lie around phi = pi, where the angle jumps."""
    rng, windows = np.random.default_rng(seed), Windows({"phi": 1, "eta": 1})
    one, other = (
        TrackSet(
            rng.integers(2, size=n), {"eta": rng.normal(0, 0.01, n), "phi": np.angle(-1 + 0.01j * rng.normal(size=n))}
        )
        for n in (n_ours, n_theirs)
    )
    sigmas, ranked, pairs = windows.sigmas(one), [], {}
    for i, j in np.ndindex(n_ours, n_theirs):
        pulls = [np.angle(np.exp(1j * (one.values[n][i] - other.values[n][j]))) / sigmas[n][i] for n in sigmas]
        if one.frame[i] == other.frame[j] and np.abs(pulls).max() < SIGMAS:
            ranked.append((np.square(pulls).sum(), i, j))
    for _, i, j in sorted(ranked):
        if i not in pairs and j not in pairs.values():
            pairs[i] = j
    found = windows.pairs(one, other)
    assert dict(zip(found.ours.tolist(), found.reference.tolist(), strict=True)) == pairs
