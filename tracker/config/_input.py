"""The `[input]` table: how a file's columns become hits."""

from tracker.config._section import Section


class Input(Section, frozen=True):
    tree: str | None = None
