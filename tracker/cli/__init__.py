"""The `tracker` command. Each subcommand is a module with `add_arguments(parser)` and `execute(args)`."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from tracker import TrackerError, __version__
from tracker.cli._process import (
    Terminated,
    discard_stdout,
    print_any_name,
    quieten_blas,
    unwinding_on_signals,
    warnings_as_lines,
)
from tracker.downloads import keeping_last_download
from tracker.inputs import protecting_inputs
from tracker.urls import hide_secrets, is_url, without_secrets

_COMMANDS = {
    "run": "reconstruct tracks and vertices from hits",
    "validate": "compare a tracks file with a reference",
    "evaluate": "measure efficiency, fakes and resolutions",
    "inspect": "show what a hits file holds",
    "init": "write a config for the detector of a hits file",
    "align": "measure where the modules of a built detector are",
    "simulate": "make hits, with truth, for any config",
    "display": "draw the hits and tracks of one frame",
    "bench": "time the serial and the overlapped schedule",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code: 0 done or identical, 1 outputs differ, 2 bad input or usage.

    A fault of the program itself gives 70, and a signal 128 plus its number.
    """
    quieten_blas()
    print_any_name()
    try:
        with unwinding_on_signals(), warnings_as_lines(), protecting_inputs(), keeping_last_download():
            args = _parse(list(sys.argv[1:] if argv is None else argv))
            code = int(args.execute(args))
            print(end="", flush=True)
            return code
    except KeyboardInterrupt as stop:
        number = stop.number if isinstance(stop, Terminated) else signal.SIGINT
        return _fail(
            "interrupted" if number == signal.SIGINT else f"ended by {signal.Signals(number).name}", number + 128
        )
    except BrokenPipeError:
        discard_stdout()
        return 128 + 13  # This is the code of a process that SIGPIPE has ended, which is what `| head` expects.
    except Exception as error:
        if os.environ.get("TRACKER_TRACEBACK"):
            raise
        if isinstance(error, TrackerError):
            return _fail(f"error: {error}", 2)
        if isinstance(error, MemoryError):
            return _fail("error: out of memory; `tracker run` takes a lower cap as --max-memory", 2)
        if isinstance(error, OSError):
            return _fail(f"error: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}", 2)
        return _fail(f"internal error: {type(error).__name__}: {error} (TRACKER_TRACEBACK=1 shows where)", 70)


def _parse(words: list[str]) -> argparse.Namespace:
    class Parser(argparse.ArgumentParser):
        def error(self, message: str) -> NoReturn:
            # A word such as --truth=URL has to reach the parser whole, and may come back in its message.
            super().error(without_secrets(message, *(word for word in words if not is_url(word))))

    words = [hide_secrets(word) if is_url(word) else word for word in words]
    parser = Parser(prog="tracker", description="Track reconstruction for silicon detectors.")
    parser.add_argument("--version", action="version", version=f"tracker {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:
            module = importlib.import_module(f"tracker.cli._{name}")
            module.add_arguments(command)
            command.set_defaults(execute=module.execute)
    try:
        return parser.parse_args(words)
    except SystemExit as stop:
        if stop.code and words[:1] == ["run"]:
            module.after_usage_error(words[1:])
        raise


def _fail(message: str, code: int) -> int:
    try:
        print(end="", flush=True)
    except OSError:
        discard_stdout()
    with suppress(OSError):  # The terminal may be gone.
        print(f"tracker: {without_secrets(message)}", file=sys.stderr)
    return code
