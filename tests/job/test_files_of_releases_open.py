"""Every tracks file that a release has written opens whole."""

import json
from pathlib import Path

import pytest
import uproot
from job_support import SAMPLE, TREES

import tracker
from tracker import analysis
from tracker.data import RESULT_TABLES
from tracker.io import branches_added_after, open_tracks_file, recorded_release
from tracker.quality import validate

FIXTURES = Path(__file__).parents[1] / "fixtures"
pytestmark = pytest.mark.parametrize(
    "path",
    [FIXTURES / f"release_{name}" / "tracks.root" for name in ("0_1_0", "0_2_0")],
    ids=lambda path: path.parent.name,
)


def test_every_row_and_setting_is_read(path):
    result = analysis.read_result(path)
    with uproot.open(path) as file:
        for tree in TREES:
            stored = file[tree].arrays()
            stored = stored[[name for name in stored.fields if name != "nhit_index"]]
            assert getattr(result, tree).tolist() == stored.tolist() != []
        recorded = json.loads(file["provenance"])["config"]
    assert [(one.name, one.pt_min) for one in result.config.passes] == [
        (one["name"], one["pt_min"]) for one in recorded["passes"]
    ]
    assert validate(path, path)
    assert tracker.evaluate(path, truth=SAMPLE)["stored_tracks"] == len(result.tracks)


def test_the_branches_are_those_declared_for_its_release(path):
    """This fails when a branch is added without its first release, which `validate` needs to know."""
    with open_tracks_file(path) as file:
        for tree, declared in RESULT_TABLES.items():
            later = branches_added_after(recorded_release(file.provenance), tree)
            assert getattr(file, tree).fields == [
                column.name for column in declared.columns if column.name not in later
            ]
