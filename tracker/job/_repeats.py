"""Finds the inputs of a job that are one input under several names."""

from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any

from tracker.config import Input
from tracker.errors import TrackerError
from tracker.inputs import file_key
from tracker.io import hits_table, is_url, open_input, split_tree
from tracker.urls import links_of


def without_repeats(names: Sequence[str], settings: Input) -> dict[str, list[str]]:
    """Return the first name of each input, with a note for each later name that it has."""

    @cache
    def content(name: str) -> dict[str, Any] | None:
        try:
            with open_input(name, settings) as (_, file, own):
                return file.identity | {"tree": hits_table(file, own).tree}
        except TrackerError:
            return None  # The input fails again when its turn comes.

    def is_same(first: str, second: str) -> bool:
        if first == second or (split_tree(first)[1] == split_tree(second)[1] and not any(map(is_url, (first, second)))):
            return True
        # Only the file tells whether `a.root` means `a.root:hits`, and whether a query picks a file or holds a token.
        one, other = content(first), content(second)
        return one is not None and other is not None and all(one[key] == other[key] for key in one.keys() & other)

    notes: dict[str, list[str]] = {}
    by_place: dict[Hashable, list[str]] = {}
    for name in names:
        others = by_place.setdefault(_place(split_tree(name)[0]), [])
        if (first := next((other for other in others if is_same(other, name)), None)) is None:
            others.append(name)
            notes[name] = []
        else:
            note = "is named more than once" if str(name) == str(first) else f"is the same input as {first}"
            notes[first].append(f"{name} {note}, and is reconstructed once")
    return {name: list(dict.fromkeys(own)) for name, own in notes.items()}


def _place(path: str) -> Hashable:
    """Two names can be one input only if this is equal: the local file, or a URL's host and path."""
    last = links_of(path)[-1]
    if not last.scheme or last.scheme.lower().endswith(("file://", "local://")):
        return file_key(path)
    return tuple(part for part in last.place.split("/") if part not in ("", "."))
