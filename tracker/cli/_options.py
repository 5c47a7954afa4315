"""Options that several commands share."""

import argparse
import re
import tomllib
from typing import TYPE_CHECKING, Any

from tracker.errors import TrackerError

if TYPE_CHECKING:
    from tracker.config import Config


def add_config(
    parser: argparse.ArgumentParser, default: str | None = "its2", default_text: str = "%(default)s"
) -> None:
    parser.add_argument(
        "--config", default=default, metavar="NAME|FILE", help=f"a preset or a TOML file (default: {default_text})"
    )
    add_overrides(parser)


def add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        type=_override,
        dest="overrides",
        metavar="KEY=VALUE",
        help="change one setting, such as field.bz=-0.2; may be repeated",
    )


def config_of(args: argparse.Namespace) -> "Config":
    from tracker.config import load_config

    return load_config(args.config, dict(args.overrides))


def _override(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, got {text!r}")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), value.strip()


def add_optional_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", metavar="NAME|FILE", help="a preset or a TOML file (default: the one that the tracks record)"
    )
    add_overrides(parser)


def optional_config_of(args: argparse.Namespace) -> "Config | None":
    if args.config is None and args.overrides:
        raise TrackerError("--set changes the config that --config names, so give that too")
    return None if args.config is None else config_of(args)


def parse_count(text: str, digits: int = 9) -> int:
    """Nine digits always fit the 32 bits in which kernels count."""
    if not re.fullmatch(r"[0-9]+", text) or len(text) > digits or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(text)


def parse_size(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]*)?|\.[0-9]+) *(?:([kmgt])(i?))?b?", text.strip().lower())
    if not match:
        raise argparse.ArgumentTypeError(f"expected a size such as 400MB or 2GiB, got {text!r}")
    number, prefix, binary = match.groups()
    return round(float(number) * (1024.0 if binary else 1000.0) ** " kmgt".index(prefix or " "))
