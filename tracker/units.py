"""The units in which a file may give lengths and magnetic fields. The program itself works in cm and T."""

from typing import Literal

Unit = Literal["cm", "mm", "um", "m"]
UNITS_PER_CM: dict[Unit, float] = {"cm": 1.0, "mm": 10.0, "um": 1e4, "m": 0.01}

FieldUnit = Literal["T", "kG", "mT", "G"]
TESLA_PER_UNIT: dict[FieldUnit, float] = {"T": 1.0, "kG": 0.1, "mT": 1e-3, "G": 1e-4}
