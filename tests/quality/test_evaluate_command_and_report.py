import base64
import json
import re
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from quality_files import take, write_trees
from quality_truth import perfect_result, write_pair

import tracker
from tracker.cli import main
from tracker.quality.drawing._plots import efficiency_figure
from tracker.quality.evaluation._curves import Panel, Plot, PlotValues, Variable, overlaid


@pytest.fixture(scope="module")
def simulation():
    return tracker.simulate(tracker.load_config("its2"), frames=10, seed=3)


@pytest.fixture(scope="module")
def files(simulation, tmp_path_factory):
    return write_pair(tmp_path_factory.mktemp("evaluate"), simulation)


def write_hits(path, hits):
    return write_trees(path, {"hits": {name: hits[name] for name in hits.fields}})


def test_files_and_memory_give_the_same_figures(files, simulation, tmp_path, capsys):
    hits, tracks = files
    assert main(["evaluate", tracks, "--truth", hits, "--json", str(tmp_path / "out.json")]) == 0
    saved, expected = json.loads((tmp_path / "out.json").read_text()), tracker.evaluate(tracks, simulation)
    assert {key: saved[key] for key in expected} == dict(expected)
    assert saved["denominators"]["holes_efficiency"] == "holes_particles"
    printed = capsys.readouterr().out
    assert re.search(rf"full_particles +{saved['full_particles']}  primaries, pT > 0.15 GeV, hits on 7\+", printed)
    assert re.search(r"full_efficiency +100\.00", printed)


def test_report_overlays_files_and_needs_nothing_else(its2, tmp_path):
    simulation = tracker.simulate(its2, frames=60, seed=3, pt=(0.5, 2))
    hits, tracks = write_pair(tmp_path, simulation)
    peer = perfect_result(simulation)["tracks"]
    peer = take(peer, np.flatnonzero(peer["pt"] > 1))
    del peer["cov"], peer["ndf"], peer["vertex"]
    other = write_trees(tmp_path / "peer.root", {"tracks": peer})
    outputs = [f"--{role}={tmp_path / name}" for role, name in [("report", "r.html"), ("plot", "p.png"), ("json", "j")]]
    assert main(["evaluate", tracks, other, "--truth", hits, "--label", "ours", "--label", "<$x^$>", *outputs]) == 0
    page = (tmp_path / "r.html").read_text("utf-8")
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert "<th>&lt;$x^$&gt;</th>" in page
    pictures = dict(re.findall(r'alt="([^"]*)" src="data:image/svg\+xml;base64,([^"]*)"', page))
    for quantity in ("efficiency (%)", "fake (%)", "duplicate (%)", "p_T resolution (%)", "pull width of z_0"):
        assert all(f"{quantity} against {x}" in pictures for x in ("p_T (GeV)", "eta", "varphi (rad)"))
    leading, quantities = page.split("<details")[0], ("efficiency", "fake", "pt_resolution", "pt_bias")
    quantities += "dca_xy_resolution_um", "dca_xy_bias_um"
    assert re.findall(r'<figure id="(\w+)"', leading) == [f"{q}_vs_{x}" for q in quantities for x in ("pt", "eta")]
    assert "&lt;$x^$&gt;: The efficiency falls to" in leading
    assert ">ours<" in base64.b64decode(pictures["efficiency (%) against eta"]).decode()
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    assert [record["label"] for record in json.loads((tmp_path / "j").read_text())] == ["ours", "<$x^$>"]


def test_efficiency_plot_shows_where_tracks_are_lost(simulation, tmp_path):
    tracks = perfect_result(simulation)["tracks"]
    stiff = write_trees(tmp_path / "stiff.root", {"tracks": take(tracks, np.flatnonzero(tracks["pt"] > 0.5))})
    figure = efficiency_figure(overlaid([tracker.evaluate(stiff, simulation).panels]), ["stiff"])
    decades, efficiency = figure.axes[0].lines[-1].get_data()
    pt = 10**decades
    assert np.nanmax(efficiency[pt < 0.35]) == 0
    assert np.nanmin(efficiency[pt > 0.7]) == 100


def test_bins_hold_shares_and_leave_out_too_few():
    x = np.repeat([0.5, 1.5, 2.5], [10, 8, 2])
    passed = np.repeat([True, False, True], [9, 1, 10])
    panel = Panel(Plot("", "share", "", "", Variable("x", "")))
    panel.add(PlotValues(panel.plot, x, passed))
    curve = panel.curve(np.arange(4))
    np.testing.assert_allclose(curve.values, [0.9, 1, np.nan])
    np.testing.assert_allclose([curve.low[1], curve.high[1]], [8 / 9, 1])


def test_without_truth_holes_come_from_the_recorded_input(simulation, tmp_path, capsys):
    hits, tracks = write_pair(tmp_path, simulation)
    figures = tracker.evaluate(tracks)
    assert "fake" not in figures
    assert 0.01 < figures["holes"] < 0.06
    moved = Path(hits).rename(tmp_path / "moved.root")
    assert tracker.evaluate(tracks, hits=moved) == figures
    assert main(["evaluate", tracks, "--report", str(tmp_path / "r.html")]) == 0
    assert f"Holes per layer are not shown, since the input {hits} is not found; pass --hits" in capsys.readouterr().out
    assert "tracks against chi^2 / ndf" in (tmp_path / "r.html").read_text("utf-8")


def test_labels_alone_give_efficiency_and_fakes(files, simulation, tmp_path):
    figures = tracker.evaluate(files[1], write_hits(tmp_path / "labels.root", simulation.hits))
    assert (figures["findable_efficiency"], figures["fake"], figures["duplicate"]) == (1, 0, 0)
    assert "pt_resolution" not in figures


def test_tracks_without_provenance_get_the_preset_that_fits(tmp_path):
    simulation = tracker.simulate(tracker.load_config("generic"), frames=3, seed=1)
    hits, _ = write_pair(tmp_path, simulation)
    figures = tracker.evaluate(write_trees(tmp_path / "peer.root", perfect_result(simulation)), hits)
    assert figures["soft_efficiency"] == 1
    assert "preset generic" in figures.notes[0]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda hits: hits[:5], "that file has no frame 5"),
        (lambda hits: hits[::-1], "frame 0 had"),
        (lambda hits: hits[ak.argsort(hits.z)], "do not line up"),
    ],
)
def test_truth_of_other_hits_is_refused(files, simulation, tmp_path, capsys, spoil, cause):
    other = write_hits(tmp_path / "other.root", spoil(simulation.hits))
    assert main(["evaluate", files[1], "--truth", other, "--json", str(tmp_path / "out.json")]) == 2
    assert re.search(f"tracks.root: was not reconstructed from .*other.root: .*{cause}", capsys.readouterr().err)
    assert [path.name for path in tmp_path.iterdir()] == ["other.root"]


@pytest.mark.parametrize(
    ("hit", "cause"), [(10**7, "has hit 10000000"), (-1, "has hit -1"), (0, "of frame 0 there"), (None, "twice")]
)
def test_impossible_hit_indices_are_named(simulation, tmp_path, hit, cause):
    tracks = perfect_result(simulation)["tracks"]
    tracks["hit_index"][-1].append(tracks["hit_index"][-1][0] if hit is None else hit)
    with pytest.raises(tracker.TrackerError, match=cause):
        tracker.evaluate(write_trees(tmp_path / "bad.root", {"tracks": tracks}), simulation)


def test_outputs_never_replace_inputs_or_older_files(files, tmp_path, capsys):
    hits, tracks = files
    older = tmp_path / "older.json"
    older.write_text("kept")
    for options, cause in [
        (["--json", str(older)], "already exists"),
        (["--truth", hits, "--json", hits, "--overwrite"], "also an input"),
        (["--json", str(tmp_path / "a"), "--report", str(tmp_path / "a")], "both the report and the json"),
        (["--truth", hits, "--plot", str(tmp_path / "plot.txt")], "must end in"),
        (["--plot", str(tmp_path / "plot.png")], "needs truth"),
        (["--label", "a", "--label", "b"], "one --label for each"),
    ]:
        assert main(["evaluate", tracks, *options]) == 2
        assert cause in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


def test_one_input_of_a_merged_output_is_judged_alone(files, simulation, tmp_path):
    hits, tracks = files
    first, second = perfect_result(simulation), perfect_result(simulation)
    n_hits = int(first["frames"]["n_hits"].sum())
    second["tracks"]["hit_index"] = [[hit + n_hits for hit in row] for row in second["tracks"]["hit_index"]]
    second["tracks"]["vertex"] += len(first["vertices"]["z"])
    merged = {}
    for tree, table in second.items():
        table["frame"] += 10
        merged[tree] = {
            name: first[tree][name] + column
            if isinstance(column, list)
            else np.concatenate([first[tree][name], column])
            for name, column in table.items()
        }
    inputs = [
        {"name": "first.root", "n_frames": 10, "frame_offset": 0, "hit_offset": 0},
        {"name": hits, "n_frames": 10, "frame_offset": 10, "hit_offset": n_hits},
    ]
    path = write_trees(tmp_path / "merged.root", merged, {"inputs": inputs, "frame_range": [0, 20]})
    assert tracker.evaluate(path, hits) == tracker.evaluate(tracks, hits)


def test_a_range_of_frames_scores_like_the_same_frames_in_memory(files, simulation, tmp_path):
    hits, output = files[0], str(tmp_path / "part.root")
    assert main(["run", hits, "-o", output, "--frames", "0:4", "--backend", "cpu", "--threads", "1"]) == 0
    result = tracker.reconstruct(simulation.hits[:4], simulation.config, backend="cpu", threads=1)
    figures = tracker.evaluate(output, hits)
    assert figures == tracker.evaluate(result, simulation)
    assert figures["full_efficiency"] > 0.95
    assert tracker.evaluate(output)["holes"] == figures["holes"]


@pytest.mark.parametrize("preset", ["its2", "generic"])
def test_truth_files_in_the_wrong_order_are_named(its2, tmp_path_factory, capsys, preset):
    (hits, tracks), (other_hits, other) = (
        write_pair(tmp_path_factory.mktemp("pair"), tracker.simulate(config, frames=1, seed=seed))
        for seed, config in enumerate([its2, tracker.load_config(preset)])
    )
    assert main(["evaluate", tracks, other, "--truth", other_hits, "--truth", hits]) == 2
    assert f"from {hits}, and not from {other_hits}. Give the --truth files in the order" in capsys.readouterr().err
