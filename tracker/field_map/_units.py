"""The words by which the header of a field map may name a unit, in any letter case."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Literal, NamedTuple

from tracker.units import TESLA_PER_UNIT, UNITS_PER_CM

Quantity = Literal["length", "field"]

PER_CM: dict[str, float] = {"dm": 0.1, "nm": 1e7, "inch": 1 / 2.54} | dict(UNITS_PER_CM.items())
TESLA: dict[str, float] = {"uT": 1e-6, "nT": 1e-9, "mG": 1e-7} | dict(TESLA_PER_UNIT.items())

_PREFIXES = {"": "", "k": "kilo", "d": "deci", "c": "centi", "m": "milli", "u": "micro", "n": "nano"}
# In a vacuum, a field of one oersted is one of a gauss.
_BASES = {"m": "m meter metre meters metres", "T": "t tesla teslas", "G": "g gs gauss oe oersted"}
UNIT_OF_WORD = {"micron": "um", "microns": "um", "inch": "inch", "inches": "inch"} | {
    start + word: prefix + base
    for prefix, spelled in _PREFIXES.items()
    for base, words in _BASES.items()
    for word in words.split()
    for start in (prefix, spelled)
    if prefix + base in PER_CM | TESLA
}

_RESPELLED = {
    r'["$\\]': "",
    "\N{GREEK SMALL LETTER MU}": "u",
    "\N{GREEK SMALL LETTER RHO}": "rho",
    r"\b(kilo|milli|micro|centi|k)[- ](?=gauss|tesla|met)": r"\1",
    r"\b(wb|v ?s)/m\^?2": "tesla",
    r"\b(k?a|m?t)/(c?m)\b": r"\1per\2",  # The metre in A/m is not that of the positions.
    r"(?<=[\[(_])in(?=[\])]|[,;]|\s+[brxyz]|$)": "inch",
    r"(\bb\w*\}?)\((?:rho|[rxyz])(?:, ?[yz])+\)": r"\1",  # The arguments in Bz(r,z) are no columns.
}


class Mention(NamedTuple):
    unit: str
    before: str
    """This is the text that precedes the unit."""

    @property
    def quantity(self) -> Quantity:
        return "length" if self.unit in PER_CM else "field"


def normal_form(line: str) -> str:
    """Return a line in lower case, with each unit and each name of a column as one word."""
    line = unicodedata.normalize("NFKC", line).casefold()
    for pattern, replacement in _RESPELLED.items():
        line = re.sub(pattern, replacement, line)
    return line


def words_of(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", text)


def mentions(text: str) -> Iterator[Mention]:
    """Find the units in a text of normal form. One that belongs to a value, as in "a 2 T solenoid", does not count."""
    for word in re.finditer(r"(?<![^\W_])[^\W\d_]+(?![^\W_])", text):
        before = text[: word.start()]
        if word[0] in UNIT_OF_WORD and not re.search(r"\d[ -]*$", before):
            yield Mention(UNIT_OF_WORD[word[0]], before)
