"""What the lines above a field map's rows, or the names of its branches, say of its columns' order and units."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from tracker.field_map._grid import COLUMNS
from tracker.field_map._units import UNIT_OF_WORD, Quantity, mentions, normal_form, words_of

_UNIT = "|".join(UNIT_OF_WORD)
# A name is spelled as in Bz, B_z, B_{z}, B(z), Bfield_z, Brho or radius, and a unit may follow it directly.
_NAME = re.compile(
    r"(?<![a-z0-9])((?:b_?field|field|b)[_.]?[{(\[]?)?(rho|radius|radial|[rxyz])"
    rf"(?=(?:{_UNIT})?(?![a-z0-9]))[}})\]]?"
)
# Whatever stands in brackets or after a slash, right behind a name, is meant as its unit.
_MEANT_AS_UNIT = re.compile(r"[\s_]*(?:[\[({<]([^\])}>]*)|/\s*([^\s,;]+))")
_BEFORE_A_UNIT = re.compile(r"units?(?![a-z])|(\bin|[\[({<:=]|\bb?_?(rho|[rxyz])\s*[/_])\s*$")
_AROUND_UNITS = {"in", "unit", "units", "and"}
_DEFAULTS: dict[Quantity, str] = {"length": "mm", "field": "T"}
_LONGEST = 1000  # No line that names six columns has so many letters.


@dataclass(frozen=True)
class Heading:
    order: list[int]
    """This holds the place in the file of each of `COLUMNS`."""
    units: list[str | None]
    """This holds the unit of each of `COLUMNS`, or None where the file gives none."""
    unclear: dict[Quantity, str]
    """These words of the file seem to give a unit, but not one that is certain."""

    def units_of(self, quantity: Quantity) -> set[str]:
        return {self.units[column] or "" for column in _columns(quantity, len(self.units))} - {""}


def name_of_branch(branch: str) -> str | None:
    """Return the column that a branch holds, in lower case, if its name is that of a column and perhaps of a unit."""
    text = normal_form(branch)
    found = _NAME.match(text)
    is_column = found and not re.search(r"\d", text) and set(words_of(text[found.end() :])) <= set(UNIT_OF_WORD)
    return _name(found) if found and is_column else None


def without_other_columns(lines: Sequence[str], width: int) -> tuple[list[int], list[str]] | None:
    """Find a header of `width` names that holds a map's among others.

    Returns the places of the map's columns, and the lines as they would be without the others.
    """
    for number in reversed(range(len(lines))):
        names = list(map(name_of_branch, _cells(lines[number])))
        for columns in reversed(COLUMNS.values()):
            if len(names) == width and all(names.count(column.lower()) == 1 for column in columns):
                places, kept = sorted(names.index(column.lower()) for column in columns), list(lines)
                # A row of units may follow the header.
                for place, cells in enumerate(map(_cells, lines[number : number + 2]), number):
                    kept[place] = ",".join(cells[own] for own in places) if len(cells) == width else lines[place]
                return places, kept
    return None


def _cells(line: str) -> list[str]:
    line = line[:_LONGEST].lstrip("#% ")
    # A blank does not separate a name from a unit in brackets.
    return [
        cell.strip() for cell in re.split(r"[,;\t]" if re.search(r"[,;\t]", line) else r" +(?![ \[(])", line.strip(" "))
    ]


def read_heading(lines: Sequence[str], columns: Sequence[str]) -> Heading:
    """The last line that names each column once gives their order. Raises ValueError if it names other columns.

    A unit counts first beside its column's name, then in a row of units, and then in any other words.
    """
    lines, wanted = [normal_form(line[:_LONGEST]) for line in lines], [name.lower() for name in columns]
    order, beside = _named_columns(lines, wanted)
    units: list[str | None] = []
    unclear: dict[Quantity, str] = {}
    for quantity in _DEFAULTS:
        own = _columns(quantity, len(wanted))
        found = [_only_unit(beside[column], quantity) for column in own]
        if strange := [text for column in own if (text := _strange_unit(beside[column]))]:
            found, unclear[quantity] = [None] * len(own), strange[0]
        elif not any(found):
            found = _row_of_units(lines, [order[column] for column in own], quantity)
        known = set(filter(None, found))
        if not known and quantity not in unclear:
            known, is_certain = _units_in_words(lines, quantity)
            if not is_certain and known - {_DEFAULTS[quantity]}:
                unclear[quantity] = " and ".join(sorted(known))
            known = known if is_certain else set()
        # One unit may stand for all columns of its kind, as in "x y z [cm]".
        units += [unit or (min(known) if len(known) == 1 else None) for unit in found]
    return Heading(order, units, unclear)


def _columns(quantity: Quantity, width: int) -> range:
    return range(width // 2) if quantity == "length" else range(width // 2, width)


def _name(found: re.Match[str]) -> str:
    return ("b" if found[1] else "") + found[2][0]


def _named_columns(lines: Sequence[str], wanted: list[str]) -> tuple[list[int], list[str]]:
    """Return each column's place, and the text between its name and the next."""
    for line in reversed(lines):
        found = list(_NAME.finditer(line))
        names = list(map(_name, found))
        if sorted(names) == sorted(wanted):
            ends = [*(own.start() for own in found[1:]), len(line)]
            order = [names.index(name) for name in wanted]
            return order, [line[found[place].end() : ends[place]] for place in order]
    for line in lines:
        _refuse_other_columns(line, wanted)
    return list(range(len(wanted))), [""] * len(wanted)


def _refuse_other_columns(line: str, wanted: list[str]) -> None:
    """Columns go by their places if not all their names are known. Those that are known must then be in place."""
    cells = re.findall(r"[^\s,;#%]+", re.sub(r"[\[(].*?[\])]", "", line))
    known = {place: name for place, cell in enumerate(cells) if (name := name_of_branch(cell))}
    if len(cells) == len(wanted) and len(known) > 1 and any(wanted[place] != name for place, name in known.items()):
        raise ValueError(f"its columns are {' '.join(cells)}, but must be r z Br Bz, or x y z Bx By Bz, in any order")


def _only_unit(text: str, quantity: Quantity) -> str | None:
    units = {mention.unit for mention in mentions(text) if mention.quantity == quantity}
    return units.pop() if len(units) == 1 else None


def _strange_unit(text: str) -> str | None:
    """Return what is meant as a unit but is none that is known, such as "a.u." or "0.1 T"."""
    meant = _MEANT_AS_UNIT.match(text)
    unit = (meant[1] or meant[2] or "") if meant else ""
    words = [word for word in words_of(unit) if word not in _AROUND_UNITS]
    return repr(unit) if len(words) > len(list(mentions(unit))) else None


def _is_only_units(line: str) -> bool:
    return set(words_of(line)) <= _AROUND_UNITS | set(UNIT_OF_WORD)


def _row_of_units(lines: Sequence[str], places: Sequence[int], quantity: Quantity) -> list[str | None]:
    for row in (list(mentions(line)) for line in reversed(lines) if _is_only_units(line)):
        if len(row) == 2 * len(places) and all(row[place].quantity == quantity for place in places):
            return [row[place].unit for place in places]
    return [None] * len(places)


def _units_in_words(lines: Sequence[str], quantity: Quantity) -> tuple[set[str], bool]:
    """Return the units that titles and comments name, and whether they clearly state one, as "lengths in cm" does."""
    units, is_stated = set(), False
    for line in lines:
        for mention in mentions(line):
            states = bool(_BEFORE_A_UNIT.search(mention.before)) or _is_only_units(line)
            is_listed = bool(re.search(r"[,;]\s*$", mention.before) and any(mentions(mention.before)))
            # A lone letter may be an initial, or a part of a file's name.
            rest = line[len(mention.before) :]
            is_letter, is_initial = len(words_of(rest)[0]) == 1, re.match(r"\w\. ?[a-z]", rest)
            if mention.quantity == quantity and not is_initial and (states or is_listed or not is_letter):
                units.add(mention.unit)
                is_stated |= states or is_listed
    return units, is_stated and len(units) == 1
