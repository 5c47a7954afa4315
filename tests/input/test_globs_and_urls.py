"""Inputs may be patterns, and may lie on a server."""

import sys
from pathlib import Path

import fsspec
import pytest
from file_server import serving
from input_files import expected, one_row_per_hit, sample, streamed, write, write_csv
from numpy.testing import assert_equal

from tracker import TrackerError
from tracker.io.formats._paths import expand_inputs


def test_patterns_expand_in_order_and_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("deep.root").mkdir()
    for name in ("b.root", "a.root", "odd[1].root", "deep.root/c.root"):
        Path(name).touch()
    assert expand_inputs(["b.root", "?.root", "odd[1].root", "gone.root"]) == [
        "b.root",
        "a.root",
        "odd[1].root",
        "gone.root",
    ]
    assert expand_inputs(["**/[cd]*.root:hits"]) == ["deep.root/c.root:hits"]
    assert expand_inputs([f"file://{tmp_path}/a*"]) == [f"file://{tmp_path}/a.root"]
    with pytest.raises(TrackerError, match=r"z\*.root: no file matches"):
        expand_inputs(["z*.root"])
    with pytest.raises(TrackerError, match="matches 2 files"):
        streamed("?.root")


@pytest.mark.parametrize("name", ["odd [1] é.root", "12:30.root", "no_suffix"])
def test_any_file_name_works(name, tmp_path):
    Path(write(tmp_path / "hits.root", sample())).rename(tmp_path / name)
    assert_equal(streamed(tmp_path / name), expected())


@pytest.fixture(params=["with ranges", "without ranges", "without HEAD"])
def server(request, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving(tmp_path, request.param != "without ranges", request.param != "without HEAD") as host:
        yield f"http://{host}"


def test_files_are_read_over_http(server, tmp_path):
    write(tmp_path / "hits.root", sample(), step=5)
    write(tmp_path / "ntuple.root", sample(), rntuple=True)
    write_csv(tmp_path / "hits.csv.gz", one_row_per_hit(sample()))
    for name in ("hits.root", "hits.root?token=1", "ntuple.root", "hits.csv.gz"):
        assert_equal(streamed(f"{server}/{name}"), expected())
    (tmp_path / "page.root").write_text("<html>" * 100)
    for name, cause in [("gone.root", "no such file"), ("gone.csv", "Not Found"), ("page.root", "not a ROOT file")]:
        with pytest.raises(TrackerError, match=f"{name}: .*{cause}"):
            streamed(f"{server}/{name}")


def test_file_urls_and_unknown_protocols(tmp_path):
    assert_equal(streamed(f"file://{write(tmp_path / 'hits.root', sample())}"), expected())
    with pytest.raises(TrackerError, match=r"nonsense://hits\.root: cannot be opened: Protocol not known"):
        streamed("nonsense://hits.root")


@pytest.fixture
def storage(tmp_path, monkeypatch):
    """Serves `root://` as fsspec-xrootd does: options stay in the path. Returns the number of parts of each request."""
    requests = []

    def local(path):
        name, _, options = path.partition("?")
        if not name or options != "xrd.wantprot=unix&authz=MADEUP":
            raise OSError(f"[3010] Unable to open {path}; permission denied")
        return tmp_path / name.lstrip("/")

    class Storage(fsspec.AbstractFileSystem):
        protocol, cachable = "root", False

        @classmethod
        def _strip_protocol(cls, path):
            return path.removeprefix("root://host/")

        def ls(self, path, detail=False):
            return [own.name for own in local(path).iterdir()]

        def _open(self, path, **_):
            return local(path).open("rb")

        def cat_ranges(self, paths, starts, ends):
            requests.append(len(starts))
            data = local(paths[0]).read_bytes()
            return [data[start:end] for start, end in zip(starts, ends, strict=True)]

    monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, "root", Storage)
    return requests


OPTIONS = "?xrd.wantprot=unix&authz=MADEUP"


def test_the_options_of_an_xrootd_url_are_no_wildcards(storage, tmp_path):
    for name in ("a1.root", "a2.root", "b1.root"):
        write(tmp_path / name, sample())
    names = expand_inputs([f"root://host//a?.root:hits{OPTIONS}"])
    assert names == ["root://host//a1.root?...:hits", "root://host//a2.root?...:hits"]
    assert_equal(streamed(names[1]), expected())
    with pytest.raises(TrackerError, match=r"cannot be opened: \[3010\] Unable to open /b1.root\?\.\.\.; permission"):
        streamed("root://host//b1.root?authz=EXPIRED")


@pytest.mark.parametrize(("rntuple", "step", "most"), [(False, 1, 8), (True, 4, 1 + 5 * 3)])
def test_a_remote_column_takes_one_round_trip_or_one_for_each_cluster(rntuple, step, most, storage, tmp_path):
    write(tmp_path / "hits.root", sample(), rntuple=rntuple, step=step)
    assert_equal(streamed(f"root://host//hits.root{OPTIONS}", chunk_hits=100), expected())
    assert 0 < len(storage) <= most
    assert rntuple or sum(storage) > 2 * most
