"""Options that several commands share."""

import argparse
import tomllib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tracker.config import Config


def add_config(parser: argparse.ArgumentParser, default: str | None = "its2") -> None:
    parser.add_argument(
        "--config", default=default, metavar="NAME|FILE", help="a preset or a TOML file (default: %(default)s)"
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
