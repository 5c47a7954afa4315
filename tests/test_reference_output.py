"""What a user checks first: the sample gives the reference output, however it is run."""

from pathlib import Path

import pytest

import tracker
from tracker.cli import main

SAMPLE = Path(__file__).parents[1] / "sample_data" / "its2_sample.root"
REFERENCE = SAMPLE.with_name("its2_sample_reference.root")


@pytest.mark.parametrize(
    "options",
    [
        "--backend cpu --schedule serial --threads 1",
        "--backend cpu --schedule overlap",
        "--backend cpu --frames-per-batch 7",
        pytest.param("--backend cuda --schedule serial", marks=pytest.mark.gpu),
        pytest.param("--backend cuda --schedule overlap", marks=pytest.mark.gpu),
    ],
)
def test_the_sample_gives_the_reference(tmp_path, options):
    output = str(tmp_path / "tracks.root")
    assert main(["run", str(SAMPLE), "-o", output, *options.split()]) == 0
    assert main(["validate", output, str(REFERENCE)]) == 0


# Three standard deviations of this small sample below what the large ones of docs/performance.md reach.
@pytest.mark.parametrize(
    ("preset", "floors", "most_fakes"),
    [
        ("its2", {"full": 0.996, "holes": 0.965, "soft": 0.88, "generated": 0.952, "secondary": 0.75}, 0.007),
        ("its2-fast", {"full": 0.975, "holes": 0.925, "generated": 0.93}, 0.004),
    ],
)
def test_the_presets_find_the_tracks_of_the_sample(sample_hits, preset, floors, most_fakes):
    result = tracker.reconstruct(sample_hits, tracker.load_config(preset))
    figures = tracker.evaluate(result, truth=SAMPLE)
    assert {name: figures[f"{name}_efficiency"] >= floor for name, floor in floors.items()} == dict.fromkeys(
        floors, True
    )
    assert figures["fake"] <= most_fakes
    assert figures["vertex_efficiency"] >= 0.98
    assert all(0.9 < figures[f"{name}_pull_width"] < 1.15 for name in ("dca_xy", "z0", "q_over_pt"))
