"""Finding a column by its name, in any letter case and in the other spellings that ROOT's classes give it."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from tracker.errors import TrackerError

_PUNCTUATION = re.compile(r"[\W_]")
_ELEMENT = re.compile(r"(.+)\[(\d{1,9})\]")
# ROOT's classes write fX or mX for x, and its points keep those in fCoordinates.
_MEMBER_MARKS = re.compile(r"(?<![^.])(fCoordinates\.|[fm](?=[A-Z])|m_)")


class ColumnNames:
    """The names of a table's columns. `name[2]` is a column too, which holds that element of each array in `name`."""

    def __init__(self, place: str, noun: str, columns: Iterable[str], aliases: Mapping[str, str]) -> None:
        self.place = place
        """The file and the tree, with which every message starts."""
        self.noun = noun
        """What the format calls a column."""
        self.columns = tuple(columns)
        self._aliases = aliases

    @cached_property
    def names(self) -> dict[str, str]:
        """This maps every name to its column. Another spelling counts only if no column is called so."""
        names = {column: column for column in self.columns}
        taken = {column.casefold() for column in self.columns}
        plain = ((_MEMBER_MARKS.sub("", name), column) for name, column in (names | dict(self._aliases)).items())
        words = ((column.replace(" ", "_"), column) for column in self.columns)
        for name, column in [*self._aliases.items(), *plain, *words]:
            if name.casefold() not in taken:
                taken.add(name.casefold())
                names[name] = column
        return names

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name, column in self.names.items():
            spellings.setdefault(name.casefold(), []).append(column)
        return spellings

    def _matches(self, name: str) -> list[str]:
        if name.casefold() not in self._spellings and (element := _ELEMENT.fullmatch(name)):
            return [f"{column}[{element[2]}]" for column in self._spellings.get(element[1].casefold(), [])]
        return self._spellings.get(name.casefold(), [])

    def split_element(self, column: str) -> tuple[str, int | None]:
        element = None if column in self.names else _ELEMENT.fullmatch(column)
        return (element[1], int(element[2])) if element else (column, None)

    def has(self, *names: str) -> bool:
        return all(map(self._matches, names))

    def collections_with(self, member: str, separator: str = ".") -> list[str]:
        """Lists each `name` that has a column `name.member`, without uproot's counters `nname.member`."""
        suffix, found = (separator + member).casefold(), dict[str, str]()
        for name, column in self.names.items():
            if name.casefold().endswith(suffix) and "/" not in name:
                found.setdefault(column, name[: -len(suffix)])
        known = set(found.values())
        return [name for name in found.values() if not (name.startswith("n") and name[1:] in known)]

    def find(self, *names: str) -> str | None:
        """Returns the column of the first of these names that the table has, in any letter case."""
        for name in names:
            matches = self._matches(name)
            if name in matches:
                return name
            if len(matches) > 1:
                raise TrackerError(
                    f"{self.place}: {name!r} could be {' or '.join(map(repr, matches))}; "
                    "name the right one in the config's [input] table"
                )
            if matches:
                return matches[0]
        return None

    def find_loosely(self, *names: str) -> str | None:
        """As `find`, but blanks and punctuation do not count either, so "Event ID" is found as `event_id`."""
        columns = {_PUNCTUATION.sub("", column).casefold(): column for column in reversed(self.columns)}
        return next(filter(None, (columns.get(_PUNCTUATION.sub("", name).casefold()) for name in names)), None)

    def require(self, name: str, advice: str) -> str:
        if (column := self.find(name) or self.find(name.rpartition("/")[2])) is None:
            near = difflib.get_close_matches(name, self.columns[:5000], 1, 0.7)
            guess = f" (did you mean {near[0]!r}?)" if near else ""
            raise TrackerError(
                f"{self.place}: there is no {self.noun} {name!r}{guess}; it has {listing(self.columns)}. {advice}"
            )
        return column


def listing(names: Sequence[str], most: int = 20) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(name[:80] for name in names[:most]) + more if names else "none"
