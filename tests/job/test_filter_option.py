import hashlib
import sys

import pytest
from job_support import names, read_whole, run

import tracker
from tracker.io import read_provenance
from tracker.job import NamedFilter

CUTS = """from limits import MOST

def stiff(rows):
    return abs(rows["curvature"]) < MOST

def long(rows):
    return (rows["layer"] >= 0).sum(axis=1) > 4

def misspelt(rows):
    return rows["curvatur"] > 0

def short_mask(rows):
    return stiff(rows)[1:]

def leaves(rows):
    raise SystemExit(0)
"""


@pytest.fixture(autouse=True)
def cuts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "limits.py").write_text("MOST = 0.003\n")
    (tmp_path / "cuts.py").write_text(CUTS)
    return tmp_path / "cuts.py"


def test_the_file_holds_what_the_same_filters_give_in_python_and_names_them(hits, out, its2, cuts):
    assert run(hits, "-o", out / "t.root", "--filter", "tracklets=cuts:stiff", "--filter", f"roads={cuts}:long") == 0
    assert run(hits, "-o", out / "plain.root") == 0
    filters = {
        "tracklets": lambda rows: abs(rows["curvature"]) < 0.003,
        "roads": lambda rows: (rows["layer"] >= 0).sum(axis=1) > 4,
    }
    expected = tracker.reconstruct(tracker.read_hits(hits, its2), its2, "cpu", filters=filters).tracks
    file, plain = read_whole(out / "t.root"), read_whole(out / "plain.root")
    assert file.tracks.tolist() == expected.tolist()
    assert 0 < len(file.tracks) < len(plain.tracks)
    assert file.provenance["filters"]["roads"] == {
        "function": "cuts:long",
        "sha256": hashlib.sha256(cuts.read_bytes()).hexdigest(),
        "imports": {"limits": hashlib.sha256(b"MOST = 0.003\n").hexdigest()},
        "data": NamedFilter.parse("roads=cuts:long").data,
    }
    assert "filters" not in plain.provenance


@pytest.mark.parametrize("change", ["source", "import", "function", "table", "dropped"])
def test_a_changed_filter_makes_an_output_out_of_date(hits, out, cuts, change, capsys):
    words = ["--filter", "tracklets=cuts:stiff"]
    assert run(hits, "-o", out, *words) == run(hits, "-o", out, *words) == 0
    assert "up to date" in capsys.readouterr().out
    before = read_provenance(out / hits.name)["counts"]["tracks"]
    if change == "source":
        cuts.write_text(CUTS.replace("< MOST", "> MOST"))
    elif change == "import":
        cuts.with_name("limits.py").write_text("MOST = 0.001\n")
    else:
        words = {"function": ["--filter", "tracklets=cuts:long"], "table": ["--filter", "roads=cuts:long"]}
        words = words.get(change, [])
    assert run(hits, "-o", out, *words) == 2
    assert "comes from other filters" in capsys.readouterr().err
    assert run(hits, "-o", out, *words, "--overwrite") == 0
    assert read_provenance(out / hits.name)["counts"]["tracks"] != before


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("cuts:stiff", "expected TABLE=MODULE:FUNCTION"),
        ("tracklets=cuts.stiff", "expected TABLE=MODULE:FUNCTION"),
        ("tracks=cuts:stiff", "there are tracklets, cells, roads"),
        ("cells=cut:stiff", "there is no module 'cut'"),
        ("cells=elsewhere/cuts.py:stiff", "elsewhere/cuts.py: no such file"),
        ("cells=cuts:MOST", "cuts.py has no function 'MOST'"),
        ("cells=cuts:stif", "cuts.py has no function 'stif'"),
        ("cells=cuts:misspelt", "cuts.py, line 10: KeyError: cells have no column 'curvatur'"),
        ("cells=cuts:leaves", "cuts.py, line 16: SystemExit"),
        ("tracklets=cuts:short_mask", "one value for each"),
        ("cells=unparsable:keep", "unparsable.py, line 2: SyntaxError"),
        ("cells=needy:keep", "needy.py, line 1: ModuleNotFoundError: No module named 'not_installed'"),
        ("cells=cuts:stiff --filter cells=cuts:long", "cells have a filter already"),
    ],
)
def test_a_bad_filter_is_one_line_that_names_the_cause(hits, out, cuts, option, cause, capsys):
    cuts.with_name("unparsable.py").write_text("\ndef keep(rows)\n")
    cuts.with_name("needy.py").write_text("import not_installed\n")
    assert run(hits, "-o", out / "t.root", "--filter", *option.split()) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message
    assert names(out) == []


@pytest.mark.parametrize("name", ["cuts.py", "limits.py"])
def test_the_source_of_a_filter_is_never_an_output(hits, cuts, name, capsys):
    before = cuts.with_name(name).read_text()
    assert run(hits, "-o", name, "--overwrite", "--filter", "cells=cuts:stiff") == 2
    assert "is also an input" in capsys.readouterr().err
    assert cuts.with_name(name).read_text() == before
