"""`tracker inspect`: show what a hits file holds."""

import argparse

from tracker.cli._options import add_config
from tracker.errors import TrackerError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", nargs="?", help="a ROOT or CSV file of hits, or its URL")
    add_config(parser, default=None)
    parser.epilog = (
        "With --config, hits are counted by its layers, its passes are shown, and the beam is measured from tracks. "
        "With --config and no FILE, only the passes are shown."
    )


def execute(args: argparse.Namespace) -> int:
    from tracker.config import load_config, load_input
    from tracker.survey import describe_file, describe_passes

    overrides = dict(args.overrides)
    config = None if args.config is None else load_config(args.config, overrides)
    if args.file is not None:
        lines = describe_file(args.file, load_input(overrides) if config is None else config.input, config)
    elif config is not None:
        lines = describe_passes(config)
    else:
        raise TrackerError("inspect needs a FILE of hits, or a --config whose passes it is to show")
    for line in lines:
        print(line, flush=True)
    return 0
