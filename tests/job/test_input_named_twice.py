"""One input is reconstructed once, under whatever names it is given."""

from pathlib import Path

import pytest
import uproot
from job_support import names, rows, run, sample_hits, write_hits


@pytest.fixture
def aliases(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hits = write_hits(tmp_path / "data" / "a.root", sample_hits(0, 2))
    Path("data/soft.root").symlink_to(hits)
    Path("data/hard.root").hardlink_to(hits)
    spellings = ["data/a.root", "data/a.root", "./data/../data/a.root", hits, "data/*.root", f"file://{hits}"]
    return [*spellings, "data/a.root:hits", "data/soft.root:hits;1", "data/hard.root:Hits"]


def test_all_names_of_a_file_give_its_frames_once(aliases, out, capsys):
    other = write_hits(Path("other.root"), sample_hits(2, 3))
    assert run(*aliases, other, "-o", out / "all.root") == 0
    assert "data/hard.root is the same input as data/a.root, and is reconstructed once" in capsys.readouterr().out
    assert run(aliases[0], other, "-o", out / "once.root") == 0
    assert rows(out / "all.root") == rows(out / "once.root")


def test_all_names_of_a_file_give_one_output(aliases, out):
    assert run(*aliases, "-o", out) == 0
    assert names(out) == ["a.root"]


def test_two_trees_of_a_file_are_two_inputs(tmp_path, out):
    with uproot.recreate(two := tmp_path / "two.root") as file:
        file["a"], file["run/b"] = sample_hits(0, 1), sample_hits(1, 3)
    assert run(f"{two}:a", f"{two}:run/b", "-o", tmp_path / "both.root") == 0
    assert rows(tmp_path / "both.root")["frames"]["frame"] == [0, 1, 2]
    assert run(f"{two}:a", f"{two}:run/b", "-o", out) == 0
    assert names(out) == ["two.a.root", "two.run.b.root"]
