"""Finds tracks and fits the constants in turn, from wide errors down to the true ones."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from tracker.alignment._agreement import Agreement, median_chi2
from tracker.alignment._bodies import Bodies
from tracker.alignment._equations import NormalEquations
from tracker.alignment._finding import (
    BEAM_LINE,
    TRIED_HITS,
    WIDTHS,
    beam_motion,
    first_width,
    measured_conditions,
    require_field,
    used_share,
    widened,
    with_beam_motion,
)
from tracker.alignment._fit import Fit
from tracker.alignment._inputs import Input
from tracker.alignment._mille import write_tracks
from tracker.alignment._spreads import Spreads
from tracker.alignment._tracks import Block, blocks_of
from tracker.alignment._verdict import FAILED_CHI2, FEWEST_INPUT_TRACKS, KEPT, require_good_fit, require_kept_hits
from tracker.alignment_table import AlignmentTable
from tracker.arrays import Floats, Integers
from tracker.conditions import joined_frames
from tracker.config import Config, with_conditions
from tracker.data import Frames, concatenate
from tracker.detector import magnetic_field, moved
from tracker.errors import TrackerError
from tracker.io import Progress, SpillFile, listing
from tracker.pipeline import Engine, track_finder

_NARROWING = 5.0  # Each round narrows the errors by this factor,
_NARROWEST = 0.001  # and below so many cm they are the true ones.
# A round with wide errors takes so many hits on tracks for each module on average, and at least so many in all.
_WIDE_ROUND_HITS, _FEWEST_WIDE_HITS = 70, 15_000
# A round leaves under a tenth of the way that it goes. So once one gains less than this much chi2 for each constant,
# the next would move the constants by less than a third of their errors.
_CONVERGED = 10.0
_UNSETTLED, _MOST_REPEATS = 6.0, 4  # A round with a larger median chi2 / ndf is repeated, up to so many times.
_MOST_NARROW_ROUNDS = 5
_LOST = 0.25  # A smaller share of the hits on usable tracks may mean that the beam is elsewhere.
_FEWEST_JUDGED_HITS = 200  # With fewer hits on tracks, their share tells nothing.


class Round(NamedTuple):
    width: float
    """The errors of the innermost layer were widened by so many cm."""
    tracks: list[int]
    """Each input has given so many."""
    chi2: float
    """This is the median chi2 / ndf of the tracks."""
    gain: float
    """The new constants have lowered chi2 by so much for each of them."""

    def __str__(self) -> str:
        errors = f"errors widened by {1e4 * self.width:.0f} um" if self.width else "true errors"
        return f"{sum(self.tracks):,} tracks, {errors}, median chi2/ndf {self.chi2:.2f}"


@dataclass
class Rounds:
    inputs: Sequence[Input]
    start: AlignmentTable
    """It has a row for each module that has hits, with the constants that the config gives it."""
    earlier_errors: Floats | None
    """These are the errors of those constants, or NaN where they are unknown. Without a table it is None."""
    threads: int | None
    shows_progress: bool
    mille: tuple[BinaryIO, Integers] | None
    """The tracks of the last round go to this file. Each module has this row in the table that is written."""
    done: list[Round] = field(default_factory=list)

    def __post_init__(self) -> None:
        beams = np.array([[own.config.beam.x, own.config.beam.y, 0] for own in self.inputs])
        self.layers, self.bodies = self.inputs[0].config.layers, Bodies.of(self.start, beams)
        self.fit = Fit(self.bodies, self.layers, any(own.config.field.is_off for own in self.inputs))
        self.spreads = Spreads(len(self.layers))
        self.errors = np.empty((0, 6))
        self.agreements: list[Agreement] = []
        """Each input has one, from the latest round."""
        self._configs = [own.config for own in self.inputs]
        """Each has what was measured for its input, but for the beam line, which is among the constants."""
        self._shares = [1.0] * len(self.inputs)
        """Each input has this share of its hits on usable tracks, with wide errors and before the fit."""

    @property
    def has_converged(self) -> bool:
        return bool(self.done) and not self.done[-1].width and self.done[-1].gain < _CONVERGED

    def run(self) -> None:
        width, numbers = self._first_width(), range(len(self.inputs))
        self._require_fields(width, are_off=True)
        # The fit finds a beam that is a little off. One that is far off costs most tracks, and is measured first.
        for number in numbers:
            if self._measure_share(number, width) < _LOST:
                values = self._measure_conditions(number, WIDTHS[0])
                self.fit.own[self.bodies.beams][number] = beam_motion(self.inputs[number].config, values)
                width = self._first_width() if values else width
                self._measure_share(number, width)
        while width > _NARROWEST:
            self._round(width)
            # A round whose tracks were far off, or fakes, has not gone the whole way. It is then repeated.
            is_early = sum(own.width == width for own in self.done) < _MOST_REPEATS
            width /= 1 if is_early and self.done[-1].chi2 > _UNSETTLED else _NARROWING
        # Straight tracks, the beam's width and the readout show only when the modules are near their places.
        self._require_fields(_NARROWEST, are_off=False)
        for number in numbers:
            self._measure_conditions(number, _NARROWEST)
        for left in reversed(range(_MOST_NARROW_ROUNDS)):
            if not self.has_converged:
                self._round(0, is_last=not left)
                # The first round with the true errors may still be poor. A second one shows that the fit has failed.
                if self.has_converged or not left or (self.done[-1].chi2 > FAILED_CHI2 and not self.done[-2].width):
                    self._require_kept_hits(0)
                    require_good_fit(self.inputs, self.agreements, self.start.layer)

    def _table(self) -> AlignmentTable:
        return replace(self.start, constants=self.start.constants + self.fit.motions[self.bodies.modules])

    def _config(self, number: int) -> Config:
        return with_beam_motion(self._configs[number], self.fit.own[self.bodies.beams][number])

    def _tried_hits(self, number: int) -> Frames:
        frames = joined_frames(list(self.inputs[number].emptiest(TRIED_HITS)))
        return moved(replace(frames, hit_index=None), self._table(), self.layers)

    def _require_fields(self, width: float, are_off: bool) -> None:
        for number, own in enumerate(self.inputs):
            if own.config.field.is_off == are_off:
                config = widened(self._config(number), width)
                require_field(own.name, config, self._tried_hits(number), track_finder(self.threads))

    def _first_width(self) -> float:
        """The input with the emptiest frames tells it best."""
        number = min(range(len(self.inputs)), key=lambda n: np.flatnonzero(self.inputs[n].hits_by_size > 0)[0])
        return first_width(self._config(number), self._tried_hits(number), track_finder(self.threads))

    def _share(self, number: int, width: float) -> float:
        return used_share(widened(self._config(number), width), self._tried_hits(number), track_finder(self.threads))

    def _measure_share(self, number: int, width: float) -> float:
        self._shares[number] = self._share(number, width)
        return self._shares[number]

    def _measure_conditions(self, number: int, width: float) -> dict[str, Any]:
        self._configs[number] = given = self.inputs[number].config
        config = widened(self._config(number), width)
        first = moved(next(iter(self.inputs[number].chunks)), self._table(), self.layers)
        values = measured_conditions(config, first, track_finder(self.threads))
        if others := {key: value for key, value in values.items() if key not in BEAM_LINE}:
            self._configs[number] = with_conditions(given, others)
        return values

    def _round(self, width: float, is_last: bool = False) -> None:
        total = sum(own.n_frames for own in self.inputs)
        with (
            closing(SpillFile(self.inputs[0].name)) as file,
            Progress(total, "frame", wanted=self.shows_progress, delay=1) as progress,
        ):
            equations = NormalEquations(self.bodies.n_leaves, file)
            self.agreements = [Agreement(self.bodies.n_modules) for _ in self.inputs]
            watch = self._watcher() if not width else None
            for number in range(len(self.inputs)):
                self._add_input(number, width, equations, watch, progress)
            tracks = equations.tracks[self.bodies.beams].astype(int).tolist()
            self._require_tracks(tracks, width)
            self.done.append(Round(width, tracks, median_chi2(self.agreements), self.fit.step(equations)))
            if is_last or self.has_converged:
                self.errors = self.fit.finish(self.earlier_errors)
            self.fit.forget_equations()
            if self.shows_progress:
                progress.say(f"round {len(self.done)}: {self.done[-1]}")

    def _add_input(
        self,
        number: int,
        width: float,
        equations: NormalEquations,
        watch: Callable[[Block, Config], None] | None,
        progress: Progress,
    ) -> None:
        own, table, beam = self.inputs[number], self._table(), self.bodies.n_modules + number
        # A window must hold the worst module, while a weight should be that of a usual one.
        config, field = widened(self._config(number), width / 2, keeps_stated=False), magnetic_field(own.config)
        alike = sum(other.n_hits for other in self.inputs if other.config.field.is_off == own.config.field.is_off)
        on_tracks = max(_WIDE_ROUND_HITS * len(table), _FEWEST_WIDE_HITS) * own.n_hits / alike
        wanted = int(on_tracks / self._shares[number]) if width and self._shares[number] else own.n_hits
        finding = widened(self._config(number), width)
        with Engine(finding, backend="cpu", threads=self.threads, on_bad_frame="skip") as engine:
            for chunk in own.emptiest(wanted) if wanted < own.n_hits else own.chunks:
                frames = moved(chunk, table, self.layers)
                output, body = concatenate(list(engine.process([frames]))), table.rows_of(*_ids(chunk))
                blocks = list(blocks_of(output, frames, body, beam, self.bodies, config, field))
                equations.add(blocks, output.entries["vertices"], config.beam.sigma_xy, is_near=not width)
                for block in blocks:
                    self.agreements[number].add(block)
                    if watch:
                        watch(block, config)
                progress.advance(len(chunk))

    def _watcher(self) -> Callable[[Block, Config], None]:
        """Any round with the true errors may be the last. So each starts the histograms and the Mille file anew."""
        self.spreads, motions = Spreads(len(self.layers)), self.fit.motions
        if self.mille:
            self.mille[0].seek(0), self.mille[0].truncate()

        def watch(block: Block, config: Config) -> None:
            change = np.vecdot(block.slopes, motions[block.body][:, :, None]).reshape(len(block.body), -1)
            before = block.model.residual - change
            self.spreads.add(block, before)
            if self.mille:
                rows = np.append(self.mille[1], np.full(len(self.inputs) + 1, -1))
                write_tracks(self.mille[0], block, before, rows, config.beam.sigma_xy)

        return watch

    def _require_kept_hits(self, width: float) -> None:
        """A loss of hits is confirmed in the very frames that gave `_shares`, since those need not be typical."""
        shares = {}
        for number, (own, wide) in enumerate(zip(self.inputs, self._shares, strict=True)):
            if wide * min(own.n_hits, TRIED_HITS) >= _FEWEST_JUDGED_HITS:
                share = self.agreements[number].hits / own.n_hits
                shares[number] = self._share(number, width) if share < KEPT * wide else share, wide
        require_kept_hits(self.inputs, shares)

    def _require_tracks(self, tracks: list[int], width: float) -> None:
        for is_off in (False, True):
            alike = [number for number, own in enumerate(self.inputs) if own.config.field.is_off == is_off]
            if alike and (count := sum(tracks[number] for number in alike)) < FEWEST_INPUT_TRACKS:
                if self.done:
                    self._require_kept_hits(width)
                names = listing([self.inputs[number].name for number in alike], 3)
                raise TrackerError(
                    f"{names}: only {count} usable tracks were found, and an alignment needs thousands. Give more "
                    "frames, and check that the config is this detector's"
                )


def _ids(frames: Frames) -> tuple[Integers, np.ndarray]:
    return frames.optional["module"], frames.layer
