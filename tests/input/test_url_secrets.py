"""The password or token of a URL reaches its server, and nothing else."""

import json
import pickle
import shutil
import zipfile
from types import SimpleNamespace

import awkward as ak
import pyarrow.parquet
import pytest
import uproot
from file_server import serving
from hypothesis import given, settings, strategies as st
from input_files import ITS2, SAMPLE, expected, flat, one_row_per_hit, sample, streamed, write, write_csv
from numpy.testing import assert_equal

import tracker
from tracker import TrackerError, analysis
from tracker.cli import main
from tracker.io import open_hits, read_provenance
from tracker.io.formats._paths import base_name, beside, expand_inputs, split_tree
from tracker.io.truth._hit_labels import csv_companions, first_of
from tracker.urls import address_of, hide_secrets

SECRET = "MADEUP"


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A server that wants a password and its current token, and quotes a wrong one. Outputs go to a folder apart."""
    (folder := tmp_path / "served").mkdir()
    (out := tmp_path / "out").mkdir()
    monkeypatch.chdir(out)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    site = SimpleNamespace(folder=folder, out=out, token=f"{SECRET}1")

    def refusal(login, query):
        if (login, query.get("token")) != (f"me:{SECRET}pw", site.token):
            return f"{query.get('token')} has expired"

    with serving(folder, refusal=refusal) as site.host:
        site.url = lambda name, more="": f"http://me:{SECRET}pw@{site.host}/{name}?token={site.token}{more}#{SECRET}"
        yield site


def run(*words):
    return main(["run", "--config", "its2", "--backend", "cpu", "--threads", "1", *words])


def two_frames(start=0):
    return {name: column[start : start + 2] for name, column in sample().items()}


def assert_nothing_leaked(site, capsys):
    said = "".join(capsys.readouterr())
    assert SECRET not in said
    for path in site.out.rglob("*.*"):
        with_record = str(uproot.open(path)["provenance"]).encode() if path.suffix == ".root" else b""
        assert SECRET.encode() not in path.name.encode() + path.read_bytes() + with_record, path
    return said


@pytest.mark.parametrize(
    ("url", "shown", "name"),
    [
        ("https://me:pw@host:8443/a.root?t=1#f", "https://...@host:8443/a.root?...", "a.root"),
        ("https://TOKEN@[::1]/a.csv#key", "https://...@[::1]/a.csv?...", "a.csv"),
        ("https://me:p/w?d@host/a.root", "https://...@host/a.root", "a.root"),
        ("https://host/a.root:hits?t=x/y.csv", "https://host/a.root?...:hits", "a.root"),
        ("https://host/get?t=1&file=a.root:hits", "https://host/get?...:hits", "get"),
        ("root://host:1094//d/a.root?authz=Bearer x", "root://host:1094//d/a.root?...", "a.root"),
        ("root://host//a.root?TOKEN", "root://host//a.root?...", "a.root"),
        ("root://host//run?.root?&authz=x", "root://host//run?.root?...", "run?.root"),
        ("simplecache::s3://key:secret@bucket/a.root", "simplecache::s3://...@bucket/a.root", "a.root"),
        ("zip://d/a.csv::https://u:p@host/all.zip?t=1", "zip://d/a.csv::https://...@host/all.zip?...", "a.csv"),
        ("s3://bucket/run?/year=1/a#1.root", "s3://bucket/run?/year=1/a#1.root", "a#1.root"),
        ("https://host:80/me@work/a.root", "https://host:80/me@work/a.root", "a.root"),
        ("file:///me@work/a?b=c.root", "file:///me@work/a?b=c.root", "a?b=c.root"),
    ],
)
def test_a_url_is_shown_without_login_and_options(url, shown, name):
    hidden = pickle.loads(pickle.dumps(hide_secrets(url)))
    assert (f"{hidden}", address_of(hidden), base_name(split_tree(hidden)[0])) == (shown, url, name)
    assert hide_secrets(shown) == shown


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(
    st.sampled_from(["http://", "HTTPS://", "root://", "zip://a.root::https://", "simplecache::root://"]),
    st.text("ab1:@!$'()*+,;=%.", max_size=6),
    st.text("ab1:@/?#&=*[]'()%.", max_size=8),
)
def test_no_spelling_of_a_secret_shows(scheme, password, token):
    url = f"{scheme}me:{password}{SECRET}@host/a.root?t={token}{SECRET}"
    assert SECRET not in f"{hide_secrets(url)!r} {split_tree(url)} {beside(url, 'b.root')} {TrackerError(f'{url}: no')}"
    assert address_of(beside(url, "b.root")) == url.replace("a.root", "b.root", 1)


def test_no_command_shows_or_stores_a_secret(site, capsys):
    shutil.copy(SAMPLE, site.folder / "hits.root")
    url = site.url("hits.root")
    particles = ["--config", "its2", "--set", f"input.particles={site.url('hits.root:particles')}"]
    assert run(url, "-o", "tracks/", "--frames", ":2", "--summary", "s.json", "--trace", "t.json", *particles) == 0
    tracks = "tracks/hits.0-2.root"
    assert read_provenance(tracks)["inputs"][0]["name"] == f"http://...@{site.host}/hits.root?..."
    assert main(["evaluate", tracks, "--json", "alone.json"]) == 0
    assert "must be given again with any password or token; pass --hits" in (site.out / "alone.json").read_text()
    assert main(["evaluate", tracks, f"--truth={url}", "--json", "truth.json", *particles]) == 0
    assert main(["inspect", url]) == 0
    with pytest.raises(TrackerError, match=r"stored without its password.*the argument `hits`"):
        analysis.layers_hit(tracks)
    assert ak.all(analysis.layers_hit(tracks, url) == analysis.layers_hit(tracks, SAMPLE))
    assert_nothing_leaked(site, capsys)


def test_no_error_shows_a_secret(site, capsys):
    (site.folder / "page.root").write_text("<html>")
    stale = site.url("page.root").replace(site.token, f"{SECRET}0")
    names = [stale, site.url("gone.csv"), site.url("page.root", "&b"), f"http://me:{SECRET}/pw@{site.host}/bad.root"]
    for name in names:
        assert run(name, "-o", "tracks/", "--summary", "s.json") == 2
        with pytest.raises(TrackerError) as caught:
            tracker.read_hits(name, ITS2)
        assert SECRET not in repr(caught.value)
        assert caught.value.__context__ is None
    for option in ("-o", "--config", "--summary"):
        assert run(str(SAMPLE), "-o", "tracks.root", option, stale) == 2
    for words in ([stale], ["inspect", "a", stale], ["run", f"--frames={stale}"], ["inspect", "a", f"--b={stale} c"]):
        with pytest.raises(SystemExit):
            main(words)
    assert "the server answers 403 ... has expired" in assert_nothing_leaked(site, capsys)


def test_a_token_that_expires_amid_reading_is_not_called_damage(site):
    shutil.copy(SAMPLE, site.folder / "hits.root")
    with open_hits(site.url("hits.root"), tracker.load_config("its2", {"input.check": False})) as source:
        site.token = "another"
        with pytest.raises(TrackerError, match=r"\?\.\.\.: cannot be read: the server answers 403 \.\.\.") as caught:
            list(source.frames())
    assert SECRET not in f"{caught.value!r} {caught.value.__context__!r}"


def test_a_job_resumes_with_a_new_token_but_not_with_another_file(site, capsys):
    rows = one_row_per_hit(two_frames())
    for name, sign in (("a", 1), ("b", -1)):
        table = pyarrow.table(rows | {"z": sign * rows["z"]})
        pyarrow.parquet.write_table(table, site.folder / name, compression="none", use_dictionary=False)
    assert (site.folder / "a").stat().st_size == (site.folder / "b").stat().st_size
    assert run(site.url("get.parquet", "&file=a"), "-o", "tracks/") == 0
    site.token = f"{SECRET}2"
    assert run(site.url("get.parquet", "&file=a"), "-o", "tracks/") == 0
    assert "up to date" in assert_nothing_leaked(site, capsys)
    assert run(site.url("get.parquet", "&file=b"), "-o", "tracks/") == 2
    assert "comes from another input" in assert_nothing_leaked(site, capsys)


def test_queries_make_two_inputs_only_if_they_pick_two_files(site, capsys):
    write(site.folder / "a.root", two_frames())
    write(site.folder / "b.root", two_frames(2))
    a, b, again = (site.url("get", more) for more in ("&file=a.root", "&file=b.root", "&file=a.root&try=2"))
    assert run(a, b, again, "-o", "tracks.root") == 0
    assert_equal(uproot.open("tracks.root")["frames/n_hits"].array(library="np"), expected()["counts"][:4])
    assert main(["evaluate", "tracks.root", "--hits", b]) == 0
    assert_nothing_leaked(site, capsys)


def test_an_older_tracks_file_does_not_pass_its_secret_on(site, capsys):
    old = site.folder / "old.root"
    assert run(str(write(site.folder / "hits.root", two_frames())), "-o", str(old)) == 0
    record = read_provenance(old)
    record["inputs"][0]["name"] = record["config"]["input"]["particles"] = site.url("hits.root")
    with uproot.open(old) as stored, uproot.recreate(older := site.folder / "older.root") as file:
        file["tracks"], file["provenance"] = stored["tracks"].arrays(), json.dumps(record)
    assert main(["evaluate", str(older), "--json", "figures.json"]) == 0
    assert site.host in assert_nothing_leaked(site, capsys)
    assert SECRET not in repr(analysis.read_result(older).config)


def test_files_beside_the_hits_and_within_archives_get_the_secrets(site):
    write_csv(site.folder / "event1-truth.csv", {"hit_id": [1]})
    with first_of(csv_companions(site.url("event1-hits.csv"), "particles", "truth")) as file:
        assert file.path == f"http://...@{site.host}/event1-truth.csv?..."
    with zipfile.ZipFile(site.folder / "all.zip", "w") as archive:
        archive.write(write(site.folder / "hits.root", two_frames()), "hits.root")
    (name,) = expand_inputs([f"zip://*.root::{site.url('all.zip')}"])
    assert name == f"zip://hits.root::http://...@{site.host}/all.zip?..."
    assert_equal(streamed(name)["z"], flat(two_frames()["z"]))
