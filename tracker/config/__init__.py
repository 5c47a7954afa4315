"""Typed, validated settings, from presets and TOML files."""

from tracker.config._load import config_from_builtins, load_config
from tracker.config._schema import Config

__all__ = ["Config", "config_from_builtins", "load_config"]
