"""The `tracker` command. Each subcommand is a module with `add_arguments(parser)` and `execute(args)`."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from tracker import TrackerError, __version__

__all__ = ["main"]

_COMMANDS = {
    "run": "reconstruct tracks and vertices from hits",
    "validate": "compare a tracks file with a reference",
    "evaluate": "measure efficiency, fakes and resolutions",
    "inspect": "show what a hits file holds",
    "init": "write a config for the detector of a hits file",
    "simulate": "make hits, with truth, for any config",
    "display": "draw the hits and tracks of one frame",
    "bench": "time the serial and the overlapped schedule",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code: 0 done or identical, 1 outputs differ, 2 bad input or usage."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="tracker", description="Track reconstruction for silicon detectors.")
    parser.add_argument("--version", action="version", version=f"tracker {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:
            module = importlib.import_module(f"tracker.cli._{name}")
            module.add_arguments(command)
            command.set_defaults(execute=module.execute)
    args = parser.parse_args(words)
    try:
        return int(args.execute(args))
    except TrackerError as error:
        print(f"tracker: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("tracker: interrupted", file=sys.stderr)
        return 130
