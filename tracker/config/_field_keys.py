"""Which keys of `[field]` the user has stated for the present map, so that none of them is silently ignored."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from tracker.config._schema import Field
from tracker.errors import TrackerError


@dataclass(frozen=True)
class FieldKeys:
    stated: Mapping[str, Any]
    """These were given with the map or after it. What came before it, such as a preset's `bz`, it replaces."""
    written: Mapping[str, Any]
    """This is the table that names the map, if the program wrote it. Such a table has a `map_hash`."""
    switch_off: bool
    """A `bz` of 0 was given after any map. A magnet that is off has no shape, so that takes the map away."""

    @classmethod
    def of(cls, tables: Sequence[Mapping[str, Any]], stored: Mapping[str, Any]) -> Self:
        """Take the user's `[field]` tables, each of which changes those before it, and the first a `stored` one."""
        stated: dict[str, Any] = {}
        switch_off = False
        written = stored if stored.get("map_hash") else {}
        for table in tables:
            if table.get("map") and table.get("map_hash"):
                stated, written = {}, table
            elif "map" in table:
                stated, written = dict(table), {}
            else:
                stated |= table
            if "map" in table or "bz" in table:
                switch_off = table.get("bz") == 0 and not table.get("map")
        return cls(stated, written, switch_off)

    def settles(self, key: str) -> bool:
        return key in self.stated or key in self.written

    def check_without_map(self, name: str) -> None:
        if self.stated.get("map_scale", 1) != 1 and not self.switch_off:
            raise TrackerError(f"{name}: field.map_scale scales a map, but there is no field.map; set field.bz instead")

    def check_beside_map(self, name: str) -> None:
        if "bz" in self.stated:
            raise _bz_beside_map(name)
        if self.stated.get("solenoid") is not None:
            raise TrackerError(f"{name}: field.solenoid and field.map each give the shape of the field; keep one")

    def check_written(self, field: Field, name: str) -> None:
        """The program writes the map's own value as `bz`. So another one beside the same map is the user's."""
        bz = self.written.get("bz", field.bz)
        if self.written.get("map_hash") == field.map_hash and not (
            isinstance(bz, int | float) and math.isclose(bz, field.bz, rel_tol=1e-6)
        ):
            raise _bz_beside_map(name)


def _bz_beside_map(name: str) -> TrackerError:
    return TrackerError(
        f"{name}: field.bz has no effect beside field.map, which gives the field; leave it out. Scale the map with "
        'field.map_scale, where -1 reverses it, or drop the map with field.map = ""'
    )
