"""`evaluate`, `validate` and `display` read a few frames at a time, from any place, even of a continuous readout."""

from pathlib import Path

import awkward as ak
import fsspec
import numpy as np
import pytest
import uproot
from quality_files import write_trees

import tracker
from tracker.cli import main
from tracker.quality import validate
from tracker.quality.drawing._drawn_frame import gather_frame

ROOT = Path(__file__).parents[2]


def reconstructed(hits, name, *options):
    path = Path(hits).with_name(name)
    assert main(["run", str(hits), "-o", str(path), "--config", "its2", "--threads", "1", *options]) == 0
    return str(path)


@pytest.fixture(scope="module", params=[False, True], ids=["triggered", "continuous"])
def run(request, its2, tmp_path_factory):
    """A simulation, its file, and its tracks by two configs."""
    late = {"continuous": True, "time_walk": 0.3} if request.param else {}
    simulation = tracker.simulate(its2, 14, seed=2, multiplicity=25, **late)
    simulation.write(hits := str(tmp_path_factory.mktemp("streaming") / "hits.root"))
    readout = f"--set=readout.continuous={str(request.param).lower()}"
    return simulation, hits, reconstructed(hits, "a.root", readout), reconstructed(hits, "b.root", "--config=its2-fast")


def numbers(figures):
    matches = [table.to_list() for table in figures.matches]
    return dict(figures), {name: curve.to_json() for name, curve in figures.curves.items()}, matches


@pytest.mark.parametrize("window", [1, 700])
def test_evaluate_gives_one_answer_for_any_window(run, monkeypatch, window):
    simulation, hits, tracks, _ = run
    whole = tracker.evaluate(tracks, simulation, matches=True)
    assert whole["findable_efficiency"] > 0.97
    assert whole["layer_completeness"] > 0.98
    monkeypatch.setattr("tracker.quality._windows.WINDOW_HITS", window)
    assert numbers(tracker.evaluate(tracks, hits, matches=True)) == numbers(whole)


def test_a_shuffled_flat_tree_gives_the_figures_of_its_frames(run, monkeypatch, tmp_path):
    simulation, _, tracks, _ = run
    rows = {name: np.asarray(ak.flatten(simulation.hits[name])) for name in simulation.hits.fields}
    rows["frame"] = np.repeat(np.arange(len(simulation.hits)), ak.num(simulation.hits.x))
    order = np.argsort(rows["layer"], kind="stable")
    trees = {"hits": {name: column[order] for name, column in rows.items()}}
    for tree in ("particles", "collisions"):
        table = getattr(simulation, tree)
        trees[tree] = {name: np.asarray(table[name]) for name in table.fields}
    flat = write_trees(tmp_path / "flat.root", trees)
    continuous = tracker.io.read_provenance(tracks)["config"]["readout"]["continuous"]
    own = reconstructed(flat, "tracks.root", f"--set=readout.continuous={str(continuous).lower()}")
    monkeypatch.setattr("tracker.quality._windows.WINDOW_HITS", 700)
    assert dict(tracker.evaluate(own, flat)) == dict(tracker.evaluate(tracks, simulation))


@pytest.mark.parametrize("tolerance", [None, 0.01])
def test_validate_gives_one_answer_for_any_window(run, monkeypatch, tolerance):
    tracks, other = run[2:]
    whole = validate(tracks, other, tolerance, limit=40)
    assert not whole
    for module in ("_validate", "_tolerance"):
        monkeypatch.setattr(f"tracker.quality.validation.{module}.ROWS_AT_A_TIME", 30)
    assert validate(tracks, other, tolerance, limit=40) == whole
    assert validate(tracks, tracks, tolerance)


def test_display_draws_every_hit_of_a_track(run):
    simulation, hits, tracks, _ = run
    with uproot.open(tracks) as file:
        table = file["tracks"].arrays(["frame", "hit_index"])
    sizes, x = np.asarray(ak.num(simulation.hits.x)), np.asarray(ak.flatten(simulation.hits.x))
    frame_of, late = np.repeat(np.arange(len(sizes)), sizes), 0
    for frame in range(4):
        drawn, own = gather_frame(hits, tracks, frame, None, 0), ak.flatten(table.hit_index[table.frame == frame])
        used = np.asarray(ak.flatten(table.hit_index))
        assert sorted(drawn.hits[0, drawn.used]) == sorted(x[np.union1d(own, used[frame_of[used] == frame])])
        late += np.sum(frame_of[own] != frame)
    assert bool(late) == (len(sizes) == 15)


def test_files_may_be_urls(run):
    _, hits, tracks, _ = run
    memory = fsspec.filesystem("memory")
    for path in (hits, tracks):
        memory.put(path, f"/streaming/{Path(path).name}")
    urls = "memory://streaming/a.root", "memory://streaming/hits.root"
    assert validate(urls[0], tracks)
    assert validate(tracks, urls[0], tolerance=0)
    assert tracker.evaluate(*urls) == tracker.evaluate(tracks, hits)
    memory.rm("/streaming", recursive=True)


def test_a_window_is_as_large_as_asked_with_its_halo(run, monkeypatch):
    simulation, hits, tracks, _ = run
    held, read = [], tracker.io.TruthReader.read
    monkeypatch.setattr("tracker.quality._windows.WINDOW_HITS", 1)
    monkeypatch.setattr("tracker.io.TruthReader.read", lambda *own: held.append(read(*own)) or held[-1])
    tracker.evaluate(tracks, hits)
    most_frames = max(len(set(truth.particles["frame"])) for truth in held)
    assert most_frames == (8 if len(simulation.hits) == 15 else 2)
