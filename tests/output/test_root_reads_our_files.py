"""We lay out the records of a tracks file ourselves, so ROOT itself must read them, and `hadd` must join them."""

import json
import shutil
import subprocess
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot

from tracker import analysis
from tracker.cli import main
from tracker.data import RESULT_TABLES, Output
from tracker.io import TracksWriter
from tracker.quality import validate

pytestmark = pytest.mark.skipif(
    not (shutil.which("root") and shutil.which("hadd")), reason="needs ROOT's programs root and hadd on the PATH"
)

SAMPLE = Path(__file__).parents[2] / "sample_data" / "its2_sample.root"
TYPE_NAMES = {"int32": "Int_t", "int64": "Long64_t", "float32": "Float_t"}
JOINS = {
    "joined_runs": ["first_run", "second_run"],
    "joined_baskets": ["no_rows", "no_vertices", "many_baskets"],
    "copied_baskets": ["many_baskets", "no_rows", "first_run"],
}
# hadd says this of any input whose codec is not ROOT's default.
HARMLESS = ("Info in", "Warning in <hadd>: Sources and Target have different compression", "hadd merging will be")


def random_output(seed, **rows):
    """Its floats do not compress and its integers do, so that baskets are stored in both ways."""
    random, tables = np.random.default_rng(seed), {}
    for tree, count in rows.items():
        tables[tree] = columns = {
            name: random.uniform(0, 9, (count, *dtype.shape)).astype(dtype.base)
            for name, dtype in RESULT_TABLES[tree].types.items()
        }
        for column in (own for own in RESULT_TABLES[tree].columns if own.is_list):
            columns[column.name] = random.integers(0, 2**40, columns[column.counter].sum())
    return Output(tables)


def write(path, outputs):
    with TracksWriter(path, cluster_bytes=50_000, threads=2) as writer:
        for output in outputs:
            writer.append(output)
        writer.finish({"note": "20 µm " * 50})


def run_quietly(folder, *command):
    """ROOT reports most damage only by a warning, and still exits with 0."""
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    complaints = [line for line in done.stderr.splitlines() if not line.startswith(HARMLESS)]
    assert (done.returncode, complaints) == (0, []), done.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds our files, those that `hadd` joined from them, and ROOT's dump of each."""
    folder = tmp_path_factory.mktemp("root")
    for name, frames in [("first_run", "0:5"), ("second_run", "5:12")]:
        assert main(["run", str(SAMPLE), "--frames", frames, "-o", str(folder / f"{name}.root")]) == 0
    write(folder / "many_baskets.root", [random_output(n, tracks=300, vertices=400, frames=999) for n in range(4)])
    write(folder / "no_vertices.root", [random_output(9, tracks=20, vertices=0, frames=2)])
    write(folder / "no_rows.root", [])
    for name, parts in JOINS.items():
        # By default hadd compresses every row again. With -fk it copies our baskets as they are.
        options = ["-fk"] if name == "copied_baskets" else []
        run_quietly(folder, "hadd", *options, f"{name}.root", *(f"{part}.root" for part in parts))
    run_quietly(folder, "root", "-l", "-b", "-q", Path(__file__).with_name("dump.C"))
    return folder


def read_by_root(folder, name):
    return {path.name: path.read_bytes() for path in (folder / f"{name}.root.dump").iterdir()}


def read_by_uproot(folder, name):
    """Returns what dump.C should write."""
    with uproot.open(folder / f"{name}.root") as file:
        dump = {"provenance": str(file["provenance"]).encode()}
        for tree in RESULT_TABLES:
            dump[f"{tree}.entries"] = str(file[tree].num_entries).encode()
            for branch, array in file[tree].arrays(how=dict).items():
                values = ak.to_numpy(ak.ravel(array))
                dump[f"{tree}.{branch}.{TYPE_NAMES[values.dtype.name]}"] = values.tobytes()
    return dump


@pytest.mark.parametrize("name", ["first_run", "many_baskets", "no_vertices", "no_rows", *JOINS])
def test_root_reads_every_branch_as_uproot_does(name, folder):
    assert read_by_root(folder, name) == read_by_uproot(folder, name)


def test_the_files_hold_what_their_names_say(folder):
    with uproot.open(folder / "many_baskets.root") as file:
        branches = [branch for tree in RESULT_TABLES for branch in file[tree].branches]
        assert min(branch.num_baskets for branch in branches) >= 3
        assert {branch.compressed_bytes < branch.uncompressed_bytes for branch in branches} == {False, True}
    assert int(read_by_root(folder, "first_run")["tracks.entries"]) > 0
    assert read_by_root(folder, "no_vertices")["vertices.entries"] == b"0"


def test_root_reads_the_provenance(folder):
    assert json.loads(read_by_root(folder, "first_run")["provenance"])["config"]["field"]["bz"] == 0.5
    assert json.loads(read_by_root(folder, "no_rows")["provenance"])["note"] == "20 µm " * 50


@pytest.mark.parametrize("name", JOINS)
def test_hadd_keeps_all_rows_in_order(name, folder):
    joined, parts = read_by_root(folder, name), [read_by_uproot(folder, part) for part in JOINS[name]]
    for key in parts[0].keys() - {"provenance"}:
        if key.endswith(".entries"):
            assert int(joined[key]) == sum(int(part[key]) for part in parts)
        else:
            assert joined[key] == b"".join(part[key] for part in parts), key


def test_we_read_what_hadd_has_joined_and_appended_to(folder, tmp_path):
    for name, frames in [("last_run", "12:14"), ("whole", "0:14")]:
        assert main(["run", str(SAMPLE), "--frames", frames, "-o", str(tmp_path / f"{name}.root")]) == 0
    shutil.copy(tmp_path / "last_run.root", tmp_path / "all.root")
    run_quietly(tmp_path, "hadd", "-a", "all.root", folder / "joined_runs.root")
    assert validate(tmp_path / "all.root", tmp_path / "whole.root")
    result = analysis.read_result(tmp_path / "all.root")
    named = result.tracks[result.tracks.vertex >= 0]
    assert result.vertices.frame[named.vertex].tolist() == named.frame.tolist()
