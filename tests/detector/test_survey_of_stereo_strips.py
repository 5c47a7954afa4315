"""`init` on stereo strips whose angles are wrong or missing, or that lie in much noise."""

import awkward as ak
import numpy as np
import pytest
from detector_layouts import example
from msgspec.structs import replace

import tracker
from tracker.cli import main
from tracker.conditions import TrackHits
from tracker.config import Input
from tracker.io import survey_hits
from tracker.pipeline import track_finder
from tracker.survey._describe import describe_detector
from tracker.survey._stereo import layers_without_angles, measure_crossings
from tracker.survey._strip_angles import check_strip_angles

STRIPS = example("strips")
STEREO_CYLINDERS = (3, 4, 7)
COLUMNS = ("x", "y", "z", "layer", "sensor_phi", "sigma_u", "sigma_v", "strip_angle")


def simulated(path, multiplicity=150, noise=20, eta=2.0):
    """Returns the hits of one frame, as `init` reads them, and the particle of each."""
    hits = tracker.simulate(STRIPS, 1, multiplicity=multiplicity, noise=noise, eta=(-eta, eta), pt=(0.7, 3)).hits
    ak.to_parquet(hits[list(COLUMNS)], path)
    return survey_hits(path, Input()).frames, ak.to_numpy(hits.particle_id[0])


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    return simulated(tmp_path_factory.mktemp("stereo") / "hits.parquet")[0]


def check(frames, factor):
    angles = (frames.optional["strip_angle"] * factor).astype(np.float32)
    config = replace(STRIPS, passes=STRIPS.passes[:1])
    check_strip_angles(config, frames.with_columns({"strip_angle": angles}), track_finder(1))


def written(path, frames, **changes):
    """Writes only the six innermost cylinders, which keeps `init` quick."""
    columns = {name: own[None, frames.layer < 6] for name, own in (frames.columns | changes).items() if own is not None}
    ak.to_parquet(ak.Array(columns), path)
    return str(path)


def test_init_refuses_the_wrong_sign_and_writes_nothing(tmp_path, frames, capsys):
    hits = written(tmp_path / "hits.parquet", frames, strip_angle=None, stereo=-frames.optional["strip_angle"])
    options = ["--set", "field.bz=3.8", "--set", "input.strip_angle=stereo"]
    assert main(["init", hits, "-o", str(tmp_path / "my.toml"), *options]) == 2
    assert "hits.parquet: the column 'stereo' has the wrong sign: " in capsys.readouterr().err
    assert not (tmp_path / "my.toml").exists()


@pytest.mark.parametrize(
    ("factor", "first_layer", "cause"),
    [(57.3, 0, "is in degrees: "), (-1, 13, "has the wrong sign on the discs at z > 0: ")],
)
def test_the_cause_and_the_place_of_wrong_angles_are_named(frames, factor, first_layer, cause):
    with pytest.raises(tracker.TrackerError, match=cause):
        check(frames, np.where(frames.layer >= first_layer, factor, 1))


def test_only_wrong_angles_are_refused_and_not_on_the_evidence_of_a_few_tracks(tmp_path, frames):
    few = simulated(tmp_path / "few.parquet", multiplicity=5)[0]
    for own, factor in (frames, 1), (few, 1), (few, -1):
        check(own, factor)
    with pytest.raises(tracker.TrackerError, match="wrong sign"):
        check(frames, -1)


def test_stereo_layers_without_angles_are_named(tmp_path, frames):
    assert layers_without_angles(STRIPS.layers, frames, np.arange(len(frames.x))) == ()
    report = describe_detector(written(tmp_path / "hits.parquet", frames, strip_angle=None), {"field.bz": 3.8}).report
    assert "the strips of the layers 3, 4 are parallel, since they have no `strip_angle`" in "".join(report)


@pytest.mark.parametrize("noise", [0, 3000])
def test_both_faces_count_even_if_tracks_have_only_one(tmp_path, noise):
    frames, particle = simulated(tmp_path / "hits.parquet", noise=noise, eta=0.5)
    true = np.flatnonzero(particle >= 0)
    rows = true[np.unique(100 * particle[true] + frames.layer[true], return_index=True)[1]]
    tracks = TrackHits.of(frames, rows, np.unique(particle[rows], return_counts=True)[1], STRIPS.layers)
    crossings = measure_crossings(STRIPS, frames, rows, tracks, np.zeros(len(tracks.counts)))
    assert crossings == pytest.approx(1 + len(STEREO_CYLINDERS) / 9, abs=0.04)
