from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from quality_files import take, write_trees
from quality_truth import in_memory, perfect_result, write_pair

import tracker
from tracker.cli import main
from tracker.quality import display
from tracker.quality.drawing._drawn_frame import gather_frame
from tracker.quality.drawing._views import draw_frame


@pytest.mark.parametrize(("preset", "bz"), [("its2", 0.5), ("its2", -1.0), ("generic", 2.0)])
def test_helices_end_at_their_last_hits(tmp_path, preset, bz):
    config = tracker.load_config(preset, {"field.bz": bz})
    simulation = tracker.simulate(config, frames=3, seed=1, pt=(0.8, 1.2), eta=(-1.5, 1.5))
    hits, tracks = write_pair(tmp_path, simulation, smearing=0)
    drawn, result = gather_frame(hits, tracks, 2, None, 0), perfect_result(simulation)["tracks"]
    in_frame = take(result, np.flatnonzero(result["frame"] == 2))["hit_index"]
    last = np.array([ak.flatten(simulation.hits[axis])[[row[-1] for row in in_frame]] for axis in "xyz"])
    miss = np.linalg.norm(drawn.curves[:, :, -1] - last, axis=0) / np.hypot(*last[:2])
    assert np.median(miss) < 0.015
    assert drawn.hits.shape == (3, len(simulation.hits.x[2]))
    assert drawn.used.sum() == sum(map(len, in_frame))
    assert drawn.vertices[2] == pytest.approx([simulation.collisions.z[2]], abs=0.01)


def test_command_writes_a_picture_or_says_why_not(tmp_path, capsys):
    config = tracker.load_config("its2")
    hits, tracks = write_pair(tmp_path, tracker.simulate(config, frames=3))
    picture = tmp_path / "frame.png"
    assert main(["display", hits, tracks, "--frame", "7", "-o", str(picture)]) == 2
    assert "has no frame 7; its 3 frames have ids 0 to 2" in capsys.readouterr().err
    tracker.simulate(config, frames=3, multiplicity=5).write(tmp_path / "other.root")
    assert main(["display", str(tmp_path / "other.root"), tracks, "-o", str(picture)]) == 2
    assert "was not reconstructed from" in capsys.readouterr().err
    assert not picture.exists()
    assert main(["display", hits, tracks, "--frame", "1", "--pt-min", "1", "-o", str(picture)]) == 0
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_empty_frame_is_drawn(tmp_path):
    simulation = tracker.simulate(tracker.load_config("its2"), frames=1)
    both = ak.concatenate([simulation.hits, simulation.hits[:, :0]])
    hits = write_trees(tmp_path / "hits.root", {"hits": {name: both[name] for name in both.fields}})
    figure = display(hits, in_memory(perfect_result(simulation)), 1)
    figure.draw_without_rendering()
    assert figure.get_suptitle() == "Frame 1: 0 hits, 0 tracks, 0 vertices (not in the tracks file)"


def test_tracks_follow_an_uneven_field(tmp_path):
    """In a short coil, a helix in the central field would miss the last hits, and cross other layers."""
    settings = {"field.solenoid": {"radius": 110.0, "length": 200.0}, "layers.*.material": 1e-6}
    config = tracker.load_config("generic", settings | {"layers.*.inefficiency": 0, "material.energy_loss": 0})
    simulation = tracker.simulate(config, frames=1, multiplicity=300, pt=(0.3, 0.6), eta=(1.5, 2.5), noise=0)
    hits, tracks = write_pair(tmp_path, simulation, smearing=0)
    lists = perfect_result(simulation)["tracks"]["hit_index"]
    last = np.array([simulation.hits[axis][0, [row[-1] for row in lists]] for axis in "xy"])
    even = tracker.load_config("generic")
    misses = [np.hypot(*gather_frame(hits, tracks, 0, own, 0).curves[:2, :, -1] - last) for own in (None, even)]
    assert np.median(misses[0]) < 1
    assert np.median(misses[1]) > 5
    assert tracker.evaluate(tracks)["holes"] < 0.005 < tracker.evaluate(tracks, config=even)["holes"]


def test_hidden_tracks_take_their_hits_along_and_strips_show_only_from_the_side():
    config = tracker.load_config(Path(__file__).parents[2] / "docs/examples/strips.toml")
    simulation = tracker.simulate(config, frames=1, seed=1, multiplicity=20, pt=(1, 3), eta=(1.7, 2))
    result = perfect_result(simulation)
    drawn = gather_frame(simulation, in_memory(result), 0, None, 2)
    stiff = take(result["tracks"], np.flatnonzero(result["tracks"]["pt"] >= 2))["hit_index"]
    assert np.flatnonzero(drawn.used).tolist() == sorted(hit for hits in stiff for hit in hits)
    front, side = (len(axes.collections[-1].get_segments()) for axes in draw_frame(drawn).axes[:2])
    assert front == 0 < side == np.sum(drawn.used & drawn.half_strips.any(axis=0))
