"""Tracks are drawn, analysed and judged only with the hits and the field map that they were made with."""

from dataclasses import replace
from pathlib import Path

import awkward as ak
import numpy as np
import pytest

import tracker
from tracker import analysis
from tracker.cli import main
from tracker.detector._field import _field_within
from tracker.io.output._own_hits import UsedHits, _misses
from tracker.quality import display, validate
from tracker.quality.drawing._drawn_frame import gather_frame


@pytest.fixture(scope="module")
def made(its2):
    simulation = tracker.simulate(its2, 1, seed=3, multiplicity=40)
    return simulation, tracker.reconstruct(simulation.hits, its2, threads=1)


def write_csv(path, hits, scale=1):
    table = np.stack([*(scale * hits[axis][0].to_numpy() for axis in "xyz"), hits.layer[0].to_numpy()], axis=1)
    np.savetxt(path, table, ["%.3f", "%.3f", "%.3f", "%d"], ",", header="x,y,z,layer", comments="")
    return path


def readers(result, hits, file):
    return [
        lambda: analysis.layers_hit(result, hits).tolist(),
        lambda: analysis.layers_hit(result, file).tolist(),
        lambda: gather_frame(hits, result, 0, None, 0).used.tolist(),
        lambda: gather_frame(file, result, 0, None, 0).used.tolist(),
        lambda: tracker.evaluate(result, hits=file)["holes"],
    ]


def reordered(how, hits, tracks):
    layer, order = hits.layer[0].to_numpy(), np.arange(len(hits.x[0]))
    if how == "reversed":
        return order[::-1]
    if how == "two hits":
        moved = tracks.hit_index[np.argsort(tracks.pt)[-2:], -1].to_numpy()
    else:
        moved = np.flatnonzero(layer == how)
    order[moved] = np.roll(moved, 1)
    return order


@pytest.mark.parametrize(
    ("how", "lacking"),
    [("reversed", ""), (0, ""), (4, ""), ("two hits", ""), (4, "first_state")],
)
def test_reordered_hits_are_refused(made, tmp_path, how, lacking):
    simulation, result = made
    hits = simulation.hits[["x", "y", "z", "layer"]]
    order = reordered(how, hits, result.tracks)
    hits = ak.Array({name: hits[name][:, order] for name in hits.fields})
    result = replace(result, tracks=result.tracks[[name for name in result.tracks.fields if name != lacking]])
    for read in readers(result, hits, write_csv(tmp_path / "hits.csv", hits)):
        with pytest.raises(tracker.TrackerError, match=r"not the hits that were|not reconstructed from"):
            read()


def test_hits_that_have_moved_are_refused(made):
    simulation, result = made
    with pytest.raises(tracker.TrackerError, match="cm from its track"):
        analysis.layers_hit(result, ak.with_field(simulation.hits, simulation.hits.z + 0.05, "z"))


@pytest.mark.parametrize("charge", [-1, 1])
def test_a_hit_past_half_a_turn_is_on_its_track(its2, charge):
    k, pt = -charge * 0.00299792458 * its2.field.bz / 0.5, 0.5
    turn = np.sign(k) * np.array([0, 1, 3, 3.3])
    position = np.stack([np.sin(turn) / k, (1 - np.cos(turn)) / k, turn / k], axis=1).astype(np.float32)
    tracks = ak.Array([{"charge": charge, "chi2": 1.0, "first_state": [0, 0, 0, pt, 0, pt]}])
    used = UsedHits(np.zeros(4, int), np.arange(4), position, np.arange(4, dtype=np.int16), np.zeros(4, np.float32))
    assert _misses(tracks, used, its2)[0].max() < 0.01


def test_a_rounded_copy_in_another_format_will_do(made, tmp_path):
    simulation, result = made
    simulation.write(tmp_path / "hits.root")
    copies = readers(result, simulation.hits, write_csv(tmp_path / "hits.csv", simulation.hits))
    assert [read() for read in copies] == [read() for read in readers(result, simulation.hits, tmp_path / "hits.root")]


def test_a_simulation_and_its_hits_are_drawn(its2):
    simulation = tracker.simulate(its2, 3, multiplicity=10)
    result = tracker.reconstruct(simulation.hits, its2, threads=1)
    title = f"Frame 2: {len(simulation.hits.x[2])} hits, {result.frames.n_tracks[2]} tracks, 1 vertex"
    assert (
        display(simulation.hits, result, 2).get_suptitle()
        == gather_frame(simulation, result, 2, None, 0).title
        == title
    )


def write_map(name, fall):
    rows = (f"{r},{z},0,{0.5 - fall * z * z}" for z in range(-800, 801, 100) for r in range(0, 501, 100))
    Path(name).write_text("\n".join(rows))


def test_a_lost_or_changed_map_is_an_error_until_it_is_found(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_map("map.csv", 2e-7)
    options = ["--config", "its2", "--set", "field.map=map.csv"]
    assert main(["simulate", "-o", "hits.root", "--frames", "1", "--multiplicity", "10", *options]) == 0
    assert main(["run", "hits.root", "-o", "tracks.root", "--threads", "1", *options]) == 0
    needing = [
        lambda **where: analysis.state_at(analysis.read_result("tracks.root", **where), r=39, material=False).tolist(),
        lambda **where: gather_frame("hits.root", "tracks.root", 0, None, 0, **where).curves.tolist(),
    ]
    right = [read() for read in needing]
    Path("map.csv").rename("moved.csv")
    write_map("other.csv", 1e-7)
    _field_within.cache_clear()  # A new process would not remember the map.
    other = tracker.load_config("its2", {"field.map": "other.csv"})
    for read in needing:
        for where, cause in [({}, "cannot be read"), ({"field_map": "other.csv"}, "has changed")]:
            with pytest.raises(tracker.TrackerError, match=f"{cause}.*--field-map"):
                read(**where)
    for read in (analysis.v0s, analysis.impact_parameters):
        with pytest.raises(tracker.TrackerError, match="--field-map"):
            read("tracks.root")
    with pytest.raises(tracker.TrackerError, match="made with another field map"):
        analysis.read_result("tracks.root", other)
    assert [read(field_map="moved.csv") for read in needing] == right

    assert len(analysis.momenta("tracks.root")) == len(analysis.layers_hit("tracks.root")) == len(right[0])
    assert validate("tracks.root", "tracks.root", 0.01)
    assert "holes" not in tracker.evaluate("tracks.root")
    assert main(["evaluate", "tracks.root", "--hits", "hits.root"]) == 2
    assert main(["evaluate", "tracks.root", "--hits", "hits.root", "--field-map", "moved.csv"]) == 0
    assert main(["display", "hits.root", "tracks.root", "-o", "frame.png"]) == 2
    assert "--field-map" in capsys.readouterr().err
