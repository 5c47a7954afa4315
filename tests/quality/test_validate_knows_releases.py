"""A missing branch is excused only in a file whose recorded release did not write it."""

from pathlib import Path

import numpy as np
import pytest
import uproot
from quality_files import write_trees

from tracker.cli import main

FIXTURES = Path(__file__).parents[1] / "fixtures"
FIRST, SECOND = (str(FIXTURES / f"release_{name}" / "tracks.root") for name in ("0_1_0", "0_2_0"))


def trees_of(path):
    with uproot.open(path) as file:
        trees = {tree: file[tree].arrays(library="np") for tree in ("tracks", "vertices", "frames")}
    trees["tracks"]["hit_index"] = [row.tolist() for row in trees["tracks"]["hit_index"]]
    del trees["tracks"]["nhit_index"]
    return trees


def test_a_file_of_the_first_release_is_compared_on_its_branches(tmp_path, capsys):
    trees = trees_of(FIRST)
    trees["tracks"]["first_state"] = np.zeros((len(trees["tracks"]["pt"]), 6), np.float32)
    new = write_trees(tmp_path / "new.root", trees)
    for command in ([new, FIRST], [FIRST, new], [new, FIRST, "--tolerance"]):
        assert main(["validate", *command]) == 0
    assert "tracks: not compared, since the older file lacks them: first_state" in capsys.readouterr().out
    trees["tracks"]["pt"][3] *= 2
    assert main(["validate", write_trees(tmp_path / "new.root", trees), FIRST]) == 1


@pytest.mark.parametrize(
    ("tree", "branch", "version", "exact", "tolerant"),
    [
        ("tracks", "first_state", "0.1.0", 0, 0),
        ("vertices", "cov", "0.1.3.post1", 0, 0),
        ("tracks", "cov", "0.1.0", 1, 1),
        ("tracks", "first_state", "0.2.0", 1, 1),
        ("vertices", "cov", "0.10.0", 1, 1),
        # Without a release it may be another program's file, which a comparison within a tolerance accepts.
        ("tracks", "first_state", None, 1, 0),
        ("tracks", "first_state", "unknown", 1, 0),
    ],
)
def test_the_recorded_release_decides(tmp_path, capsys, tree, branch, version, exact, tolerant):
    trees = trees_of(SECOND)
    del trees[tree][branch]
    lacking = write_trees(tmp_path / "lacking.root", trees, version and {"program_version": version})
    for files, state in [([lacking, SECOND], "is missing"), ([SECOND, lacking], "is not in the reference")]:
        for options, code in [([], exact), (["--tolerance"], tolerant)]:
            assert main(["validate", *files, *options]) == code
            assert (f"{tree}: branch {branch} {state}" in capsys.readouterr().out) == bool(code)


def test_a_lost_tree_is_a_difference_within_any_tolerance(tmp_path, capsys):
    trees = trees_of(SECOND)
    del trees["vertices"]
    lacking = write_trees(tmp_path / "lacking.root", trees, {"program_version": "0.2.0"})
    assert main(["validate", lacking, SECOND, "--tolerance"]) == 1
    assert "vertices: the tree is missing" in capsys.readouterr().out
