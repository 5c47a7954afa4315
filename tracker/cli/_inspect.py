"""`tracker inspect`: show what a hits file holds."""

import argparse

from tracker.cli._options import add_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a ROOT or CSV file of hits, or its URL")
    add_config(parser, default=None)
    parser.epilog = "With --config, hits are counted by its layers, and the beam position is measured from tracks."


def execute(args: argparse.Namespace) -> int:
    from tracker.config import load_config, load_input
    from tracker.survey import describe_file

    overrides = dict(args.overrides)
    config = None if args.config is None else load_config(args.config, overrides)
    for line in describe_file(args.file, load_input(overrides) if config is None else config.input, config):
        print(line, flush=True)
    return 0
