"""A command that opens a file for its config and then for its hits fetches it once, and leaves no copy."""

import functools
import http.server
import tempfile
import threading

import tracker
from tracker.cli import main


def test_a_server_without_byte_ranges_sends_the_file_once(tmp_path, monkeypatch, its2):
    whole = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *words):
            whole.append(self.command == "GET" and "Range" not in self.headers)

    tracker.simulate(its2, 1, multiplicity=5).write(tmp_path / "hits.root")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            assert main(["inspect", f"http://127.0.0.1:{server.server_port}/hits.root"]) == 0
        finally:
            server.shutdown()
    assert sum(whole) == 1
    assert not list(scratch.iterdir())
