"""The lines of a text file, which may be gzipped, and is in UTF-8 unless a byte-order mark says otherwise."""

import gzip
import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, BinaryIO

import webencodings

from tracker.errors import TrackerError

LONGEST_LINE = 2**22  # characters
BLOCK_BYTES = 2**20  # So much of a file is decoded and parsed at a time.
_GZIP_MAGIC = b"\x1f\x8b"


@dataclass(frozen=True)
class Text:
    """Each method reads the file from its start. Lines count from 1, and end in "\\n" whatever the file has."""

    place: str
    """The name of the file, with which every message starts."""
    file: BinaryIO

    def blocks(self, first_line: int = 1) -> Iterator[str]:
        """Yields runs of whole lines, from `first_line` to the end."""
        unwanted, rest = first_line - 1, ""
        for number, piece in enumerate(self._pieces()):
            rest += piece
            if len(rest) > LONGEST_LINE and rest.find("\n", 0, LONGEST_LINE + 1) < 0:
                # Lines are counted only here, since that would take a tenth of the time of reading.
                line = 1 + sum(earlier.count("\n") for earlier in islice(self._pieces(), number))
                raise TrackerError(f"{self.place}: line {line} is longer than the limit of {LONGEST_LINE} characters")
            end = rest.rfind("\n") + 1
            *skipped, block = rest[:end].split("\n", unwanted)
            unwanted, rest = unwanted - len(skipped), rest[end:]
            if block:
                yield block
        if rest and not unwanted:
            yield rest + "\n"

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yields each line that is not blank, with its number."""
        lines = (line for block in self.blocks() for line in block[:-1].split("\n"))
        return ((number, line) for number, line in enumerate(lines, 1) if line.strip())

    def line(self, number: int) -> str:
        return next(self.blocks(number)).partition("\n")[0]

    def _pieces(self) -> Iterator[str]:
        try:
            self.file.seek(0)
            stream: Any = gzip.GzipFile(fileobj=self.file) if self.file.read(2) == _GZIP_MAGIC else self.file
            self.file.seek(0)
            decoded, _ = webencodings.iter_decode(iter(lambda: stream.read(BLOCK_BYTES), b""), "utf-8")
            newlines = io.IncrementalNewlineDecoder(None, translate=True)
            yield from map(newlines.decode, decoded)
            yield newlines.decode("", final=True)
        except (OSError, EOFError, zlib.error) as error:
            raise TrackerError(f"{self.place}: cannot be read: {getattr(error, 'strerror', None) or error}") from None
