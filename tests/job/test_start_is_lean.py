"""`tracker run` loads awkward only for an input that needs it. Each test needs a process that has not loaded it yet."""

import subprocess
import sys
from pathlib import Path

import awkward as ak
import pytest
import uproot

from tracker.cli import main

SAMPLE = Path(__file__).parents[2] / "sample_data" / "its2_sample.root"
REFERENCE = SAMPLE.with_name("its2_sample_reference.root")
RUN = "import sys; from tracker.cli import main; code = main(sys.argv[1:]); print(code, 'awkward' in sys.modules)"


def run_afresh(hits, output):
    words = ["run", hits, "-o", output, "--config", "its2", "--backend", "cpu"]
    done = subprocess.run([sys.executable, "-c", RUN, *words], capture_output=True, text=True, check=True)
    assert done.stderr == ""
    return done.stdout.splitlines()[-1]


def test_a_plain_tree_needs_no_awkward(tmp_path):
    assert run_afresh(SAMPLE, tmp_path / "tracks.root") == "0 False"
    assert main(["validate", str(tmp_path / "tracks.root"), str(REFERENCE)]) == 0


def test_the_exit_flushes_a_file_that_a_filter_has_left_open(tmp_path):
    source = """
log = open("log.txt", "w")

def keep(tracklets):
    log.write("called ")
    return tracklets["frame"] >= 0
"""
    (tmp_path / "cuts.py").write_text(source)
    words = ["run", SAMPLE, "-o", "tracks.root", "--frames", "0:2", "--filter", "tracklets=cuts:keep"]
    subprocess.run([sys.executable, "-m", "tracker", *words], cwd=tmp_path, capture_output=True, check=True)
    assert (tmp_path / "log.txt").read_text().endswith("called ")


@pytest.mark.parametrize("name", ["hits.root", "hits.parquet"])
def test_other_inputs_get_it_when_they_ask(tmp_path, name):
    """uproot tests the fields of an RNTuple against the classes that it has listed before awkward was there."""
    hits = uproot.open(SAMPLE)["hits"].arrays(["x", "y", "z", "layer", "sensor_phi"])
    hits["sigma_u"] = ak.mask(hits.x, hits.layer < 0)
    if name.endswith(".parquet"):
        ak.to_parquet(hits, tmp_path / name)
    else:
        with uproot.recreate(tmp_path / name) as file:
            file.mkrntuple("hits", hits)
    assert run_afresh(tmp_path / name, tmp_path / "tracks.root") == "0 True"
    ours, reference = (
        uproot.open(path)["tracks"]["hit_index"].array() for path in (tmp_path / "tracks.root", REFERENCE)
    )
    assert ours.tolist() == reference.tolist()
