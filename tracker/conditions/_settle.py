"""Decides which conditions an input is reconstructed with, once the check has raised a doubt."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any

from tracker.conditions._beam import measure_beam
from tracker.conditions._bending import check_field
from tracker.conditions._check import LEAST_SHARE_USED, Doubt
from tracker.conditions._readout import continuous_share
from tracker.conditions._sample import TrackFinder, first_frames
from tracker.conditions._scatter import measure_scatter
from tracker.conditions._verdict import beam_corrections
from tracker.config import CONDITIONS, SCATTER, Config, condition, with_conditions
from tracker.data import Frames

_LEAST_KEPT = 0.97  # A measured beam that keeps a smaller share of the hits on tracks cannot be the right one.
_TRIED_HITS = 60_000  # So many hits show whether wider errors lose tracks.


@dataclass(frozen=True)
class Settled:
    """The outcome for one input. Without a measurement, it is `Settled(config)`."""

    config: Config
    """This is the given config, with measured values in place of those of its preset that the hits contradict."""
    contradicted: Mapping[str, Any] = field(default_factory=dict)
    """These measured values are not used, because the user or the file has stated others."""
    is_widened: bool = False
    """This is true if the config has measured errors in place of those that the hits contradict."""

    @property
    def warning(self) -> str | None:
        """Say which stated values the hits contradict."""
        if not self.contradicted:
            return None
        stated = ", ".join(_described(key, condition(self.config, key)) for key in self.contradicted)
        remedy = f". {_remedy(self.config)}" if SCATTER in self.contradicted else ""
        return (
            f"the hits contradict {stated}, so tracks and vertices are lost or biased. "
            f"For what they show, pass {options_for(self.contradicted)}{remedy}"
        )

    @property
    def scatter_warning(self) -> str | None:
        if not self.is_widened:
            return None
        return (
            f"the hits scatter more than the config allows, so their errors are widened by "
            f"{range_of(condition(self.config, SCATTER))} cm. Tracks are then less precise, and in crowded frames some "
            f"are lost. {_remedy(self.config)}"
        )

    @property
    def record(self) -> dict[str, dict[str, Any]]:
        """Return each condition's value and origin, as the provenance and the summary store them."""
        return {
            key: {"value": condition(self.config, key), "origin": self.config.origin_of(key)}
            | ({"measured": self.contradicted[key]} if key in self.contradicted else {})
            for key in CONDITIONS
        }


def settle(config: Config, doubts: Set[Doubt], sample: Frames, find: TrackFinder) -> Settled:
    """Measure what is in doubt. What the hits contradict is replaced, unless it was stated."""
    # Tracks that bend otherwise than the config says would spoil every other measurement.
    if doubts & {"field", "scatter"} and (contradicted := check_field(config, sample, find)):
        return Settled(config, contradicted)
    measured: dict[str, Any] = _scatter(config, sample, find) if "scatter" in doubts else {}
    # Errors that are too small hide a wrong beam, and also pass for one.
    if "beam" in doubts or measured:
        measured |= _beam(with_conditions(config, measured), sample, find)
    # A wrong beam may have hidden the signs of a continuous readout.
    is_open = not config.readout.continuous and bool("readout" in doubts or measured)
    if is_open and continuous_share(sample, with_conditions(config, measured), find):
        measured["readout.continuous"] = True
    # A wrong beam or errors that are too small may have hidden tracks that bend.
    if measured and config.field.is_off:
        check_field(with_conditions(config, measured), sample, find)
    stated = {key: value for key, value in measured.items() if config.is_fixed(key)}
    taken = {key: value for key, value in measured.items() if key not in stated}
    return Settled(with_conditions(config, taken) if taken else config, stated, SCATTER in taken)


def _scatter(config: Config, sample: Frames, find: TrackFinder) -> dict[str, Any]:
    if (alignment := measure_scatter(sample, config, find)) is None:
        return {}
    measured, frames = {SCATTER: list(alignment)}, first_frames(sample, _TRIED_HITS)
    before, after = (len(find(own, frames).hit_index) for own in (config, with_conditions(config, measured)))
    # Wide errors also let noise pass for a few tracks.
    return measured if after >= max(_LEAST_KEPT * before, LEAST_SHARE_USED * len(frames.x)) else {}


def _beam(config: Config, sample: Frames, find: TrackFinder) -> dict[str, float]:
    measured = measure_beam(sample, config, find)
    if not (corrections := beam_corrections(measured, config) if measured else {}):
        return {}
    before, after = (len(find(own, sample).hit_index) for own in (config, with_conditions(config, corrections)))
    return corrections if after >= _LEAST_KEPT * before else {}


def _remedy(config: Config) -> str:
    again = "The constants of alignment.file may be those of another day. " if config.alignment.file else ""
    return f"{again}If modules are out of place, `tracker align` measures where they are"


def options_for(values: Mapping[str, Any]) -> str:
    single = {key: value for key, value in values.items() if key != SCATTER}
    single |= {f"layers.{number}.alignment": own for number, own in enumerate(values.get(SCATTER, ())) if own}
    return " ".join(f"--set {key}={_spelled(value)}" for key, value in single.items())


def range_of(values: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(f"{end:g}" for end in (min(values), max(values))))


def _described(key: str, value: Any) -> str:
    return f"layers.*.alignment = {range_of(value)}" if key == SCATTER else f"{key} = {_spelled(value)}"


def _spelled(value: float | bool) -> str:
    return str(value).lower() if isinstance(value, bool) else f"{value:g}"
