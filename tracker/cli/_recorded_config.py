"""The config options of commands that read a tracks file, which records its own config."""

import argparse
from typing import TYPE_CHECKING

from tracker.cli._options import add_overrides, config_of
from tracker.errors import TrackerError

if TYPE_CHECKING:
    from tracker.config import Config


def add_optional_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", metavar="NAME|FILE", help="a preset or a TOML file (default: the one that the tracks record)"
    )
    add_overrides(parser)


def optional_config_of(args: argparse.Namespace) -> "Config | None":
    if args.config is None and args.overrides:
        raise TrackerError("--set changes the config that --config names, so give that too")
    return None if args.config is None else config_of(args)
