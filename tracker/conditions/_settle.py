"""Decides which conditions an input is reconstructed with, once the check has raised a doubt."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Any

from tracker.conditions._beam import measure_beam
from tracker.conditions._check import Doubt
from tracker.conditions._readout import continuous_share
from tracker.conditions._sample import TrackFinder
from tracker.conditions._verdict import beam_corrections
from tracker.config import CONDITIONS, Config, condition, with_conditions
from tracker.data import Frames

_LEAST_KEPT = 0.97  # A measured beam that keeps a smaller share of the hits on tracks cannot be the right one.


@dataclass(frozen=True)
class Settled:
    """The outcome for one input. Without a measurement, it is `Settled(config)`."""

    config: Config
    """This is the given config, with measured values in place of those of its preset that the hits contradict."""
    contradicted: Mapping[str, Any] = field(default_factory=dict)
    """These measured values are not used, because the user or the file has stated others."""

    @property
    def warning(self) -> str | None:
        if not self.contradicted:
            return None
        stated = ", ".join(f"{key} = {_spelled(condition(self.config, key))}" for key in self.contradicted)
        return (
            f"the hits contradict {stated}, so tracks and vertices are lost or biased. "
            f"For what they show, pass {options_for(self.contradicted)}"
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
    measured: dict[str, Any] = _beam(config, sample, find) if "beam" in doubts else {}
    # A wrong beam may have hidden the signs of a continuous readout.
    is_open = not config.readout.continuous and bool("readout" in doubts or measured)
    if is_open and continuous_share(sample, with_conditions(config, measured), find):
        measured["readout.continuous"] = True
    stated = {key: value for key, value in measured.items() if config.is_fixed(key)}
    taken = {key: value for key, value in measured.items() if key not in stated}
    return Settled(with_conditions(config, taken) if taken else config, stated)


def _beam(config: Config, sample: Frames, find: TrackFinder) -> dict[str, float]:
    measured = measure_beam(sample, config, find)
    if not (corrections := beam_corrections(measured, config) if measured else {}):
        return {}
    before, after = (len(find(own, sample).hit_index) for own in (config, with_conditions(config, corrections)))
    return corrections if after >= _LEAST_KEPT * before else {}


def options_for(values: Mapping[str, Any]) -> str:
    return " ".join(f"--set {key}={_spelled(value)}" for key, value in values.items())


def _spelled(value: float | bool) -> str:
    return str(value).lower() if isinstance(value, bool) else f"{value:g}"
