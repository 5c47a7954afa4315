"""Whole layers whose hits lie elsewhere than the config says are refused, and nothing else is."""

import re

import awkward as ak
import numpy as np
import pytest
import uproot
from detector_layouts import example

import tracker
from tracker.cli import main
from tracker.config import plain
from tracker.io import frames_from_array, open_hits

BY_POSITION = {"input.layer_by_position": True}


@pytest.fixture(scope="module")
def hits(its2):
    return tracker.simulate(its2, 4, noise=3).hits[["x", "y", "z", "layer"]]


def moved(hits, layers, factor, axes="xy"):
    scale = ak.where(sum(hits.layer == number for number in layers) > 0, factor, 1.0)
    return ak.Array({name: hits[name] * scale if name in axes else hits[name] for name in hits.fields})


def named(action, *arguments):
    """The layers that a refusal names, or none if there is no refusal."""
    try:
        action(*arguments)
    except tracker.TrackerError as error:
        return [int(number) for number in re.findall(r"layer (\d+) is at", str(error))] or str(error)
    return []


def named_in_file(folder, hits, config):
    with uproot.recreate(folder / "hits.root") as file:
        file["hits"] = {name: hits[name] for name in hits.fields}
    return named(lambda: open_hits(folder / "hits.root", config).close())


@pytest.mark.parametrize(
    ("layers", "factor"), [([5, 6], 1.07), ([0], 0.7), ([3], 0.9), ([6], 1.032), ([4], 1.2), ([2, 3, 4, 5, 6], 1.3)]
)
def test_moved_layers_are_named_in_files_and_arrays(tmp_path, its2, hits, layers, factor):
    hits = moved(hits, layers, factor)
    assert named(frames_from_array, hits, its2) == layers
    assert named_in_file(tmp_path, hits, its2) == layers
    assert named_in_file(tmp_path, hits, tracker.load_config("its2", {"input.check": False})) == []
    if len(layers) < 3:
        assert named_in_file(tmp_path, hits, tracker.load_config("its2", BY_POSITION)) == layers


@pytest.mark.parametrize("overrides", [{}, BY_POSITION])
def test_a_moved_disc_is_named(tmp_path, overrides):
    config = example("barrel_and_discs", overrides)
    hits = tracker.simulate(config, 10).hits[["x", "y", "z", "layer"]]
    assert named_in_file(tmp_path, hits, config) == []
    assert named_in_file(tmp_path, moved(hits, [7], 1.06, "z"), config) == [7]


@pytest.mark.parametrize("kept", [[0, 1, 2, 3], [0, 1, 2, 3, 4, 5], [0, 1, 2, 4, 6], [3, 4, 5, 6]])
def test_a_config_or_a_file_may_cover_a_part_of_the_detector(tmp_path, its2, hits, kept):
    layers = [plain(its2.layers[number]) for number in kept]
    part = {"layers": layers, "passes": [], "vertexing": {}}
    for rule in (BY_POSITION, {"input.layer_labels": kept}):
        assert named_in_file(tmp_path, hits, tracker.load_config("its2", part | rule)) == []
    is_kept = sum(hits.layer == number for number in kept) > 0
    fewer = ak.Array({name: hits[name][is_kept] for name in hits.fields})
    assert named_in_file(tmp_path, fewer, tracker.load_config("its2", BY_POSITION)) == []


@pytest.mark.parametrize("strays", [5, 60, 1200])
def test_strays_and_tiny_files_pass(tmp_path, its2, hits, strays):
    rng = np.random.default_rng(strays)
    noise = dict(zip("xyz", rng.uniform(-40, 40, (3, 1, strays)), strict=True)) | {
        "layer": rng.integers(0, 7, (1, strays))
    }
    noisy = ak.Array({name: ak.concatenate([ak.from_regular(noise[name]), hits[name]]) for name in hits.fields})
    assert named(frames_from_array, noisy, its2) == []
    assert named_in_file(tmp_path, noisy, tracker.load_config("its2", BY_POSITION)) == []
    assert named(frames_from_array, moved(hits[:1, :20], [6], 1.07), its2) == []


def test_the_verdict_does_not_depend_on_the_frames_that_are_run(tmp_path, capsys, its2, hits):
    named_in_file(tmp_path, moved(hits, [6], 1.07), its2)
    for frames in ("0:0", "3:"):
        command = ["run", str(tmp_path / "hits.root"), "--config", "its2", "-o", str(tmp_path / "tracks.root")]
        assert main([*command, "--frames", frames]) == 2
        assert "layer 6 is at r" in capsys.readouterr().err
