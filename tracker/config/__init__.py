"""Typed, validated settings, from presets and TOML files."""

from tracker.config._load import load_config
from tracker.config._schema import Config

__all__ = ["Config", "load_config"]
