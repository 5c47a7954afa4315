"""A web server for the files of one folder, on this machine."""

import base64
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@contextmanager
def serving(folder, has_ranges=True, has_head=True, refusal=lambda login, query: None):
    """Yields the host and port. `?file=NAME` picks a file too, and `refusal` may return the reason for a 403."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            query = dict(parse_qsl(url.query))
            login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
            if reason := refusal(login, query):
                return self.send_error(403, reason)
            if not (path := folder / query.get("file", url.path.lstrip("/"))).is_file():
                return self.send_error(404)
            data = path.read_bytes()
            wanted = has_ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            self.send_response(206 if wanted else 200)
            if wanted:
                self.send_header("Content-Range", f"bytes {wanted[1]}-{wanted[2]}/{len(data)}")
                data = data[int(wanted[1]) : int(wanted[2]) + 1]
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            return self.wfile.write(data if self.command == "GET" else b"")

        def do_HEAD(self):
            return self.do_GET() if has_head else self.send_error(403)

        def log_message(self, *arguments):
            """The server logs nothing, so that the test's output stays clean."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{running.server_port}"
        finally:
            running.shutdown()
