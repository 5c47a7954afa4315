"""An output is kept only if its filter is known to give the answers that it gave."""

import json
import sys
from pathlib import Path

import pytest
from job_support import run

from tracker.errors import TrackerError
from tracker.io import read_provenance
from tracker.job import NamedFilter, _filters
from tracker.job._filters import filter_difference

HEAD = "import dataclasses, functools, json, os, pickle, time\nfrom pathlib import Path\nimport numpy as np\n"
# Each defines limit(), with which the filter compares the curvature.
KNOWN = {
    "file at import": "L = float(open('limit.txt').read())\ndef limit(): return L",
    "array at import": "L = {'cut': np.loadtxt('limit.txt', ndmin=1)}\ndef limit(): return np.where(True, L['cut'], 0)",
    "variable at import": "def limit(value=float(os.environ['LIMIT'])): return value",
    "helper": "import helper\ndef limit(): return helper.LIMIT",
    "helper on call": "def limit():\n    from helper import LIMIT\n    return LIMIT",
    "module of a package on call": "def limit():\n    from package import inner\n    return inner.LIMIT",
    "model": (
        "@dataclasses.dataclass\nclass Model:\n    weight: float\n    def predict(self): return self.weight\n"
        "limit = Model(pickle.load(open('model.pkl', 'rb'))).predict"
    ),
    "closure": "def make(value): return lambda: value\nlimit = functools.partial(make(float(os.getenv('LIMIT'))))",
    "file on first call": "@functools.cache\ndef limit():\n    with open('limit.txt') as file: return json.load(file)",
    "array on call": "NAME = 'limit.txt'\ndef limit(): return np.loadtxt(NAME, ndmin=1)",
    "path on call": "def limit(): return float(Path('limit.txt').read_text())",
    "global path on call": "PATH = Path('limit.txt')\ndef limit(): return float(PATH.read_text())",
    "variable on call": "def limit(): return float(os.environ['LIMIT'])",
    "optional variable on call": "def limit(): return float(os.environ.get('LIMIT', '1'))",
}
UNKNOWN = {
    "open": "def limit(name='limit'): return float(open(name + '.txt').read())",
    "numpy.loadtxt": "def name(): return 'limit.txt'\ndef limit(): return np.loadtxt(name())",
    "loadtxt in limit": "def limit(xp=np): return xp.loadtxt('limit.txt')",
    "pickle.load": "def limit(): return pickle.load(open('model.pkl', 'rb'))",
    "os._Environ": "def limit(name='LIMIT'): return float(os.environ[name])",
    "the module os": "def limit():\n    import os\n    return float(os.environ['LIMIT'])",
    "time.time": "def limit(): return time.time()",
    "numpy.random": "def limit(): return np.random.default_rng().uniform()",
    "cannot be examined": "FILE = open('limit.txt')\nFILE.close()\ndef limit(): return float(FILE.read())",
    "limit.txt, which it writes": "def limit(): return open('limit.txt', 'a').write('0')",
}


@pytest.fixture
def set_limit(tmp_path, monkeypatch):
    def change(value):
        Path("limit.txt").write_text(str(value))
        Path("model.pkl").write_bytes(f"F{value}\n.".encode())
        monkeypatch.setenv("LIMIT", str(value))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("package").mkdir()
    Path("package/__init__.py").touch()
    for name in ("helper.py", "package/inner.py"):
        Path(name).write_text("with open('limit.txt') as _:\n    LIMIT = float(_.read())\ndel _\n")
    change(1.0)
    return change


def named(source):
    Path("cuts.py").write_text(f"{HEAD}{source}\ndef keep(rows): return abs(rows['curvature']) < limit()\n")
    return NamedFilter.parse("tracklets=cuts:keep")


def recorded(source):
    return json.loads(json.dumps({"tracklets": named(source).provenance}))


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("kind", KNOWN)
def test_a_filter_is_the_same_until_its_data_change(set_limit, kind):
    before = recorded(KNOWN[kind])
    assert filter_difference(before, [named(KNOWN[kind])]) is None
    set_limit(0.002)
    assert "source or data have changed" in filter_difference(before, [named(KNOWN[kind])])


@pytest.mark.parametrize("cause", UNKNOWN)
def test_a_filter_that_may_read_anything_is_never_the_same(set_limit, cause):
    difference = filter_difference(recorded(UNKNOWN[cause]), [named(UNKNOWN[cause])])
    assert "may be out of date" in difference
    assert cause in difference


def test_a_worker_with_other_data_refuses(set_limit, monkeypatch):
    first = named(KNOWN["helper"])
    set_limit(0.002)
    monkeypatch.setattr(_filters, "_imported", {})
    with pytest.raises(TrackerError, match="its data differ from those that the job began with"):
        first.load()


def test_a_resumed_run_keeps_an_output_only_while_the_data_are_the_same(set_limit, hits, out, capsys):
    named(KNOWN["helper"])
    words = hits, "-o", out, "--filter", "tracklets=cuts:keep"
    assert run(*words) == run(*words) == 0
    assert "up to date" in capsys.readouterr().out
    before = read_provenance(out / hits.name)["counts"]["tracks"]
    set_limit(0.002)
    assert (run(*words), run(*words, "--overwrite")) == (2, 0)
    assert read_provenance(out / hits.name)["counts"]["tracks"] < before
