"""Writes the JSON files beside the output: the summary, even of a run that failed, and the trace."""

import json
import mmap
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from tracker.errors import TrackerError
from tracker.io import atomic_path, check_writable, refuse_clashes, remove_output
from tracker.job._job import Destination
from tracker.job._summary import Outcome, summarise


@dataclass(frozen=True)
class JsonReport:
    """A report is known by its `keys`. It replaces one of its kind without --overwrite, so that a job can resume."""

    keys: frozenset[str]
    indent: int | None

    def check(self, name: str | None, overwrite: bool) -> None:
        if name is not None:
            check_writable(name, overwrite or self.is_replaceable(Path(name)))

    def write(self, name: str | None, content: dict[str, Any]) -> None:
        if name is not None:
            with atomic_path(name, overwrite=True) as scratch:
                scratch.write_text(json.dumps(content, indent=self.indent) + "\n")

    def is_replaceable(self, path: Path) -> bool:
        try:
            if not path.is_file() or not path.stat().st_size:
                return path.is_file()
            with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
                try:
                    return self.keys <= set(msgspec.json.decode(data, type=dict[str, msgspec.Raw]))
                except msgspec.DecodeError as error:
                    # Only the standard library reads what it writes for a file name that is not UTF-8.
                    return "surrogate" in str(error) and self.keys <= set(json.loads(data[:]))
        except (OSError, ValueError, RecursionError, msgspec.MsgspecError):
            return False


SUMMARY = JsonReport(frozenset({"program_version", "up_to_date", "outputs"}), indent=1)
TRACE = JsonReport(frozenset({"traceEvents"}), indent=None)


def remove_earlier_summary(name: str, inputs: Sequence[str]) -> None:
    """Delete the summary of an earlier run, which would pass for this run's if this one were killed."""
    with suppress(TrackerError, OSError):
        refuse_clashes(inputs, [(name, "the summary")])
        if SUMMARY.is_replaceable(Path(name)) and Path(name).stat().st_size:
            remove_output(name)


@contextmanager
def summary_of_failure(
    name: str | None, inputs: Sequence[str], outputs: Sequence[str | None]
) -> Iterator[dict[Destination, Outcome]]:
    """If the block fails, the summary says why, unless its name is that of some other file.

    It also has the outcomes that the block has put into the yielded mapping by then.
    """
    outcomes: dict[Destination, Outcome] = {}
    started = time.perf_counter()
    if name:
        remove_earlier_summary(name, inputs)
    try:
        yield outcomes
    except BaseException as error:
        cause = "interrupted" if isinstance(error, KeyboardInterrupt) else _describe(error)
        with suppress(TrackerError):
            SUMMARY.check(name, overwrite=False)
            refuse_clashes([*inputs, *filter(None, outputs)], [(name, "the summary")] if name else [])
            summary = summarise(list(outcomes.values()), time.perf_counter() - started)
            SUMMARY.write(name, summary | {"error": cause, "failed": summary["failed"] + 1})
        raise


def _describe(error: BaseException) -> str:
    return str(error) if isinstance(error, TrackerError) else f"{type(error).__name__}: {error}"
