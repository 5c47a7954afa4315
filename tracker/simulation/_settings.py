"""The arguments of `simulate`, checked."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from tracker.arrays import Floats
from tracker.config import Layer
from tracker.errors import TrackerError
from tracker.physics import V0_DECAYS, is_short_lived, species_of
from tracker.simulation._modules import Modules
from tracker.simulation._records import MOST_CHARGE

Values = float | Sequence[float]

HITS_PER_BLOCK = 300_000
"""This bounds the memory. Another value would give other hits for the same seed."""
SPECTRA = ("falling", "flat", "log")
_MOST_PER_FRAME = 2_000_000  # particles; a frame is made whole, in memory
_MOST_SPREAD = 10.0
_MOST_MODULES = 1_000_000
_MOST_SHIFT, _MOST_ROTATION = 1.0, 0.3  # These are in cm and rad. Beyond them a module would leave its layer.


@dataclass(frozen=True)
class Gun:
    """The gun makes the particles where the user gives none."""

    multiplicity: float
    pt: tuple[float, float]
    eta: tuple[float, float]
    pdg: tuple[int, ...]
    """Each is as likely as the next. With none, the mix of a hadron collision."""
    spectrum: str
    v0s: float

    def __post_init__(self) -> None:
        for name in ("multiplicity", "v0s"):
            _require_mean(name, getattr(self, name))
        if self.spectrum not in SPECTRA:
            raise TrackerError(f"spectrum must be one of {', '.join(SPECTRA)}, but is {self.spectrum!r}")

    @property
    def shoots_v0s(self) -> bool:
        return any(code in V0_DECAYS for code in self.pdg)

    @property
    def has_decays(self) -> bool:
        return self.v0s > 0 or self.shoots_v0s

    def particles_per_frame(self, pileup: float) -> int:
        return math.ceil((self.multiplicity * (2 if self.shoots_v0s else 1) + 2 * self.v0s) * (1 + pileup))


@dataclass(frozen=True)
class Settings:
    frames: int | None
    """With None, there are as many as the user's events fill."""
    seed: int
    gun: Gun | None
    pileup: float
    noise: float
    inefficiency: tuple[float, ...]
    dead_area: tuple[float, ...]
    error_spread: float
    continuous: bool
    time_walk: float

    def __post_init__(self) -> None:
        if self.frames is not None:
            _require_whole("frames", self.frames)
        _require_whole("seed", self.seed)
        for name in ("pileup", "noise"):
            _require_mean(name, getattr(self, name))
        if not 1 <= self.error_spread <= _MOST_SPREAD:
            raise TrackerError(f"error_spread must be a factor from 1 to {_MOST_SPREAD:g}, not {self.error_spread!r}")
        if not 0 <= self.time_walk <= 1:
            raise TrackerError(f"time_walk must be a share of a frame, from 0 to 1, but is {self.time_walk!r}")
        if self.gun and self.gun.particles_per_frame(self.pileup) > _MOST_PER_FRAME:
            raise TrackerError(f"multiplicity, v0s and pileup ask for over {_MOST_PER_FRAME} particles in a frame")


def as_range(name: str, value: Values, low: float, high: float) -> tuple[float, float]:
    """One number stands for a range that holds nothing else."""
    ends = _numbers(name, value)
    if len(ends) not in (1, 2) or not low <= ends[0] <= ends[-1] <= high:
        raise TrackerError(f"{name} must be one value or a range, lower end first, in {low:g} to {high:g}: {value!r}")
    return ends[0], ends[-1]


def for_each_layer(name: str, value: Values, layers: int) -> tuple[float, ...]:
    shares = _numbers(name, value)
    if len(shares) not in (1, layers):
        raise TrackerError(f"{name} must be one share, or one for each of the {layers} layers, but has {len(shares)}")
    if not all(0 <= share <= 1 for share in shares):
        raise TrackerError(f"{name} is a share from 0 to 1, not a percentage, but is {value!r}")
    return shares * (layers // len(shares))


def as_modules(layers: tuple[Layer, ...], modules: Sequence[int]) -> Modules:
    counts = np.ravel(np.asarray(modules, object)).tolist()
    if len(counts) != 2 or not all(isinstance(count, Integral) and int(count) >= 1 for count in counts):
        raise TrackerError(f"modules must be two whole numbers from 1, around and along a layer, but is {modules!r}")
    around, along = map(int, counts)
    pieces = Modules(layers, (around, along))
    if (total := sum(own.sectors * own.rows if own else around * along for own in pieces.strips)) > _MOST_MODULES:
        raise TrackerError(f"the layers would have {total:,} modules in all, and the limit is {_MOST_MODULES:,}")
    return pieces


def as_constants(misalignment: Any, seed: int, modules: Modules) -> Floats:
    """Return six constants for each module. They are given, or drawn from one size, or from one for each layer."""
    _require_whole("misalignment_seed", seed)
    values, layers = _numbers("misalignment", misalignment), len(modules.layers)
    if np.ndim(misalignment) == 2:
        if (shape := np.shape(misalignment)) != (len(modules), 6):
            raise TrackerError(f"misalignment needs 6 constants for each of {len(modules)} modules, but is {shape}")
        constants = np.reshape(values, shape)
        if not np.all(np.abs(constants) <= np.repeat([_MOST_SHIFT, _MOST_ROTATION], 3)):
            raise TrackerError(f"misalignment may shift by {_MOST_SHIFT:g} cm, and turn by {_MOST_ROTATION:g} rad")
        return constants
    if len(values) not in (1, layers):
        raise TrackerError(f"misalignment must be one size, or one for each of the {layers} layers, not {len(values)}")
    if not all(0 <= size <= _MOST_SHIFT / 4 for size in values):
        raise TrackerError(
            f"misalignment is in cm, from 0 to {_MOST_SHIFT / 4:g}, so that 100 um are 0.01, but is {misalignment!r}"
        )
    return modules.random_constants(seed, values * (layers // len(values)))


def as_codes(pdg: int | Sequence[int] | None, antiparticles: bool) -> tuple[int, ...]:
    if pdg is None:
        return ()
    given = np.ravel(pdg).tolist()
    if not given or any(type(code) is not int for code in given):
        raise TrackerError(f"pdg must be one or more particle numbers, such as 13 for a muon, but is {pdg!r}")
    codes = []
    for code in given:
        species = species_of(code)
        if species is None:
            raise TrackerError(f"pdg {code} is no free particle in the tables of the Particle Data Group")
        if code not in V0_DECAYS and not (0 < abs(species.charge) <= MOST_CHARGE and not is_short_lived(code)):
            cause = f"decays, with a c tau of {species.c_tau:.2g} cm" if species.charge else "is neutral"
            offered = "e, mu, pi, K, p, nuclei, K0S (310) and Lambda (3122)"
            raise TrackerError(f"pdg {code} ({species.name}) {cause}; the gun shoots {offered}")
        codes += [code, species.antiparticle] if antiparticles else [code]
    return tuple(codes)


def _require_mean(name: str, value: float) -> None:
    if not 0 <= value <= _MOST_PER_FRAME:
        raise TrackerError(f"{name} must be from 0 to {_MOST_PER_FRAME}, but is {value!r}")


def _require_whole(name: str, value: Any) -> None:
    if not isinstance(value, Integral) or not 0 <= int(value) < 2**63:
        raise TrackerError(f"{name} must be a whole number, 0 or more, but is {value!r}")


def _numbers(name: str, value: Any) -> tuple[float, ...]:
    try:
        return tuple(np.ravel(np.asarray(value, float)).tolist())
    except (TypeError, ValueError):
        raise TrackerError(f"{name} must be one or more numbers, but is {value!r}") from None
