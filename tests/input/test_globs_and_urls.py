"""Inputs may be patterns, and may lie on a server."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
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
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = tmp_path / self.path.partition("?")[0].lstrip("/")
            if not path.is_file():
                return self.send_error(404)
            data = path.read_bytes()
            wanted = request.param != "without ranges" and re.fullmatch(
                r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")
            )
            self.send_response(206 if wanted else 200)
            if wanted:
                self.send_header("Content-Range", f"bytes {wanted[1]}-{wanted[2]}/{len(data)}")
                data = data[int(wanted[1]) : int(wanted[2]) + 1]
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            return self.wfile.write(data if self.command == "GET" else b"")

        def do_HEAD(self):
            return self.send_error(403) if request.param == "without HEAD" else self.do_GET()

        def log_message(self, *arguments):
            """The server logs nothing, so that the test's output stays clean."""

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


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
