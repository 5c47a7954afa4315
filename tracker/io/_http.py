"""ROOT files on a web server."""

import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen


def request_start(url: str, size: int, stack: ExitStack) -> tuple[bytes, str]:
    """The file's first bytes, and where to read it: the URL, or a temporary copy if the server cannot send parts."""
    try:
        with urlopen(Request(url, headers={"Range": f"bytes=0-{size - 1}"}), timeout=30) as response:
            start = response.read(size)
            if response.status == 206 or not start.startswith(b"root"):
                return start, url
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tracker-"))) / "download.root"
            with copy.open("wb") as stream:
                stream.write(start)
                shutil.copyfileobj(response, stream)
            return start, str(copy)
    except HTTPError as error:
        error.close()
        if error.code == 404:
            raise FileNotFoundError from None
        raise
