"""Every command takes every kind of file, and the same hits give the same tracks in all of them."""

import json
import re
from functools import cache, partial

import awkward as ak
import each_kind
import numpy as np
import pytest
import uproot
from input_files import ITS2

import tracker
from tracker.cli import main
from tracker.quality import display

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

# Each kind has its writer, its layout, and the column that `inspect` gives for sigma_v.
KINDS = {
    "TTree": (each_kind.native, "native", "none"),
    "RNTuple": (partial(each_kind.native, rntuple=True), "native", "none"),
    "flat tree": (each_kind.flat_tree, "native", "none"),
    "CSV": (each_kind.csv, "native", "none"),
    "Parquet": (each_kind.parquet, "native", "none"),
    "ACTS CSV hits": (partial(each_kind.acts_csv, kind="hits"), "acts-hits", "none"),
    "ACTS CSV measurements": (partial(each_kind.acts_csv, kind="measurements"), "acts-measurements", "var_local1"),
    "ACTS CSV space points": (partial(each_kind.acts_csv, kind="spacepoint"), "acts-spacepoints", "var_r, var_z"),
    "ACTS ROOT hits": (partial(each_kind.acts_root, kind="hits"), "acts-hits", "none"),
    "ACTS ROOT measurements": (partial(each_kind.acts_root, kind="measurements"), "acts-measurements", "var_loc1"),
    "ACTS ROOT space points": (partial(each_kind.acts_root, kind="spacepoints"), "acts-spacepoints", "var_r, var_z"),
    "ACTS Parquet": (each_kind.acts_parquet, "acts-hits", "none"),
    "TrackML": (each_kind.trackml, "trackml", "none"),
    "O2": (each_kind.o2, "o2-its", "none"),
    "EDM4hep": (partial(each_kind.edm4hep, with_errors=False), "edm4hep", "none"),
    "EDM4hep with errors": (partial(each_kind.edm4hep, with_errors=True), "edm4hep", "Rec.positionError.yy"),
}
WITHOUT_TRUTH, WITHOUT_PARTICLES = "ACTS ROOT space points", "Parquet"
CONFIG, ONE_THREAD = ["--config", "its2"], ["--backend", "cpu", "--threads", "1"]
ONE_PASS = ["--set", 'passes=[{name="all", pt_min=0.5, min_hits=7}]', "--set", "vertexing.layers=[]"]


def points_of_tracks(hits, hit_index):
    """Returns the z of each track's hits, in um, which tells the hits apart in any order and unit of the file."""
    z = np.asarray(ak.flatten(hits.z))
    if "hit_index" in hits.fields:
        z = z[np.argsort(np.asarray(ak.flatten(hits.hit_index)))]
    return np.array(sorted(np.pad(1e4 * z[rows], (0, 20 - len(rows))).tolist() for rows in hit_index.tolist()))


@cache
def expected_tracks(n_frames):
    table = each_kind.simulated()[0]
    hits = ak.zip(table.lists(table.named(*"xyz", "layer")), depth_limit=1)[:n_frames]
    return points_of_tracks(hits, tracker.reconstruct(hits, ITS2, backend="cpu", threads=1).tracks.hit_index)


@pytest.mark.parametrize("kind", KINDS)
def test_every_command_takes_the_file(kind, tmp_path, monkeypatch, capsys):
    def command(*words, code=0):
        assert main(list(words)) == code, capsys.readouterr().err
        out, err = capsys.readouterr()
        assert code or not err
        return err if code else out

    monkeypatch.chdir(tmp_path)
    writer, layout, errors = KINDS[kind]
    path = writer(tmp_path)
    hits = tracker.read_hits(path, ITS2)
    n_hits, n_particles = ak.count(hits.x), int(np.sum(each_kind.simulated()[1]["frame"] < len(hits)))

    described = command("inspect", path)
    for line in (
        f"layout +{layout}",
        f"sigma_v +{errors}\n",
        f"frames +{len(hits)} .0 empty, 0 bad",
        f"hits +{n_hits} ",
    ):
        assert re.search(f"^{line}", described, re.MULTILINE)

    assert "tracks, which hold" in command("init", path, "-o", "own.toml", "--set", "field.bz=0.5")
    radii = [[layer.position for layer in config.layers] for config in (tracker.load_config("own.toml"), ITS2)]
    assert radii[0] == pytest.approx(radii[1], abs=0.2)

    command("run", path, "-o", "tracks.root", *CONFIG, *ONE_THREAD)
    with uproot.open("tracks.root") as file:
        tracks = points_of_tracks(hits, file["tracks"].arrays(["hit_index"]).hit_index)
    assert len(tracks) >= 0.9 * n_particles
    np.testing.assert_allclose(tracks, expected_tracks(len(hits)), atol=0.1)
    assert "identical" in command("validate", "tracks.root", "tracks.root")

    if kind == WITHOUT_TRUTH:
        assert "holds no truth" in command("evaluate", "tracks.root", "--truth", path, code=2)
        assert re.search(f"tracks +{len(tracks)} ", command("evaluate", "tracks.root"))
    else:
        command("evaluate", "tracks.root", "--truth", path, "--json", "figures.json")
        figures = json.loads((tmp_path / "figures.json").read_text())
        assert (figures["fake"], figures["duplicate"], figures["tracks"]) == (0, 0, len(tracks))
        if kind != WITHOUT_PARTICLES:
            assert figures["generated_efficiency"] == pytest.approx(len(tracks) / n_particles)
            assert figures["pt_resolution"] < 0.1 and figures["vertex_efficiency"] == 1

    # The command only adds the rendering, which is slow and does not depend on the kind of file.
    title = display(path, "tracks.root").get_suptitle()
    assert f"{len(hits[0].x)} hits" in title
    if kind == "ACTS Parquet":
        command("display", path, "tracks.root", "-o", "frame.png")
        assert (tmp_path / "frame.png").read_bytes().startswith(b"\x89PNG")

    assert f"{n_hits} hits" in command("bench", path, *CONFIG, *ONE_PASS, *ONE_THREAD, "--repeats", "1")
