"""The JSON files beside the output."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tracker.io import atomic_path, check_writable


@dataclass(frozen=True)
class Report:
    """A kind of report. It replaces one of its kind without --overwrite, so that the same command can resume a job."""

    first_key: str
    indent: int | None

    def check(self, name: str | None, overwrite: bool) -> None:
        if name is not None:
            check_writable(name, overwrite or self._is_replaceable(Path(name)))

    def write(self, name: str | None, content: dict[str, Any]) -> None:
        if name is not None:
            with atomic_path(name, overwrite=True) as scratch:
                scratch.write_text(json.dumps(content, indent=self.indent) + "\n")

    def _is_replaceable(self, path: Path) -> bool:
        try:
            if not path.is_file():
                return False
            with path.open("rb") as stream:
                start = stream.read(64)
        except OSError:
            return False
        return not start or re.match(rb'\{\s*"%s"' % self.first_key.encode(), start) is not None


SUMMARY = Report("program_version", indent=1)
TRACE = Report("traceEvents", indent=None)
