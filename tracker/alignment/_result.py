"""What an alignment has found, in words and as files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import awkward as ak
import numpy as np

import tracker
from tracker.alignment._fit import FEWEST_TRACKS, WeakMode
from tracker.alignment._spreads import AFTER, BEFORE, Spreads
from tracker.alignment_table import CONSTANTS, AlignmentTable, table_text
from tracker.config import Config
from tracker.io import PathName, listing, reserved
from tracker.physics import curvature_of

_MOST_PRINTED, _MOST_REPORTED = 20, 2000  # So many modules with few tracks are named.


@dataclass(frozen=True, eq=False)
class Alignment:
    """Printing it gives the summary of `tracker align`."""

    constants: AlignmentTable = field(repr=False)
    weak_modes: Sequence[WeakMode] = field(repr=False)
    spreads: Spreads = field(repr=False)
    config: Config = field(repr=False)
    """This is the config of the first input, with the table that the fit started from."""
    inputs: Sequence[str]
    """Each input has a line, with its name and its number of tracks."""
    notes: Sequence[str]

    @property
    def table(self) -> ak.Array:
        """Each module has an entry: module, layer, its centre x, y, z, the constants, their errors, hits and tracks."""
        own = self.constants
        columns = {"module": own.module, "layer": own.layer, **dict(zip("xyz", own.centre.T, strict=True))}
        columns |= dict(zip(CONSTANTS, own.constants.T, strict=True))
        columns |= {f"{name}_error": errors for name, errors in zip(CONSTANTS, own.errors.T, strict=True)}
        return ak.zip(columns | {"hits": own.hits.astype(np.int64), "tracks": own.tracks.astype(np.int64)})

    @property
    def held(self) -> list[str]:
        """These are the names of the modes that the data cannot determine, and that the fit has left alone."""
        return [own.mode.name for own in self.weak_modes if own.is_held]

    @property
    def few_tracks(self) -> list[int]:
        """These modules have too few tracks, and mostly follow their neighbours."""
        return list(self.constants.module[self.constants.tracks < FEWEST_TRACKS].tolist())

    def save(self, path: PathName, *, report: PathName | None = None, overwrite: bool = False) -> None:
        """Write the table that `alignment.file` takes, and a web page with the residuals and a map of the shifts."""
        with reserved({"table": path, "report": report}, (), overwrite) as scratch:
            self.write(scratch)

    def write(self, paths: Mapping[str, Path]) -> None:
        comments = [
            f"It was made by tracker {tracker.__version__}. A module with under {FEWEST_TRACKS} tracks mostly follows "
            "its neighbours.",
            f"These modes were {self._held_words}: {' / '.join(self.held)}",
        ]
        paths["table"].write_text(table_text(self.constants, comments), "utf-8")
        if "report" in paths:
            from tracker.alignment._report import report_page  # matplotlib is slow to import.

            lists = {
                "inputs": [*self.inputs, *self.notes],
                "held": self.mode_lines(True),
                "rough": self.mode_lines(False) or ["There are none."],
                "few": [self.few_tracks_line(_MOST_REPORTED)],
            }
            held = self._held_words.capitalize()
            page = report_page(self.constants, self.spreads, self.config.layers, self.layer_rows(), lists, held)
            paths["report"].write_text(page, "utf-8")

    def layer_rows(self) -> list[list[str]]:
        """Return a heading, and a row of figures in um for each layer that has modules."""
        table, widths = self.constants, self.spreads.widths()
        rows = [["layer", "modules", "rms shift u, v, w", "median error", "residual u", "residual v"]]
        for layer in np.unique(table.layer):
            own = table.layer == layer
            shifts, errors = (
                np.sqrt(np.mean(table.constants[own, :3] ** 2, axis=0)),
                np.median(table.errors[own, :3], 0),
            )
            residuals = (" -> ".join(map(_in_um, widths[[BEFORE, AFTER], layer, axis])) for axis in range(2))
            rows.append(
                [str(layer), f"{own.sum():,}", *(", ".join(map(_in_um, v)) for v in (shifts, errors)), *residuals]
            )
        return rows

    @property
    def _held_words(self) -> str:
        return "kept as in the earlier table" if self.config.alignment.file else "held at zero"

    def mode_lines(self, are_held: bool) -> list[str]:
        lines, per_gev = [], abs(float(curvature_of(np.ones(1), self.config.field.bz)[0]))
        for mode, error, is_held, curvature in self.weak_modes:
            if is_held == are_held:
                name = mode.name if is_held else f"{mode.name} (to {_in_um(error)} um)"
                has_size = mode.bias and per_gev and not is_held
                effect = mode.bias.format(f"{curvature / per_gev:.2g} / GeV") if has_size else mode.effect
                lines.append(f"{name}: {mode.meaning}, which {effect}. It needs {mode.remedy}")
        return lines

    def few_tracks_line(self, most: int) -> str:
        if not (few := self.few_tracks):
            return f"Every module has at least {FEWEST_TRACKS} tracks"
        names = listing(list(map(str, few)), most)
        return f"Modules with too few tracks (under {FEWEST_TRACKS}), which mostly follow their neighbours: {names}"

    def __str__(self) -> str:
        rows, rough = self.layer_rows(), self.mode_lines(False)
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            [
                *self.inputs,
                f"{len(self.constants):,} modules, {self.constants.constants.size:,} constants. In um, with the widths "
                "of the residuals before and after:",
                *("  " + "   ".join(map(str.rjust, row, widths)) for row in rows),
                f"{self._held_words.capitalize()}, since these data cannot determine them:",
                *(f"  {line}" for line in self.mode_lines(True)),
                *["Fitted, but only weakly determined:"] * bool(rough),
                *(f"  {line}" for line in rough),
                self.few_tracks_line(_MOST_PRINTED),
                *self.notes,
            ]
        )


def _in_um(length: float) -> str:
    return "-" if np.isnan(length) else f"{1e4 * length:.{int(length < 1e-3)}f}"
