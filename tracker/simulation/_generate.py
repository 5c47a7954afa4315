"""Collisions and the charged particles that they make."""

import math
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from tracker.config import Beam
from tracker.data import Columns
from tracker.errors import TrackerError
from tracker.physics import KAON_MASS, PION_MASS, PROTON_MASS, Floats

# Pions, kaons and protons, in about the shares that they have at the LHC.
_CODES = np.array([211, 321, 2212])
_MASSES = np.array([PION_MASS, KAON_MASS, PROTON_MASS])
_SHARES = np.array([0.83, 0.12, 0.05])
_TSALLIS_POWER = 7.0
_TSALLIS_TEMPERATURE = 0.13
_MOST_PER_FRAME = 2_000_000


@dataclass(frozen=True)
class Settings:
    """The arguments of `simulate`, checked."""

    frames: int
    seed: int
    multiplicity: float
    pileup: float
    noise: float
    pt: tuple[float, float]
    eta: tuple[float, float]

    def __post_init__(self) -> None:
        for name in ("frames", "seed"):
            if not isinstance(value := getattr(self, name), Integral) or not 0 <= int(value) < 2**63:
                raise TrackerError(f"{name} must be a whole number, 0 or more, but is {value!r}")
        for name in ("multiplicity", "pileup", "noise"):
            if not 0 <= (value := getattr(self, name)) <= _MOST_PER_FRAME:
                raise TrackerError(f"{name} must be from 0 to {_MOST_PER_FRAME}, but is {value!r}")
        for name, low, high in (("pt", 1e-3, 1e4), ("eta", -8, 8)):
            if len(value := getattr(self, name)) != 2 or not low <= value[0] <= value[1] <= high:
                raise TrackerError(f"{name} must be a range, lower end first, within {low:g} to {high:g}: {value!r}")
        if self.particles_per_frame > _MOST_PER_FRAME:
            raise TrackerError(f"multiplicity and pileup ask for more than {_MOST_PER_FRAME} particles in a frame")

    @property
    def particles_per_frame(self) -> int:
        return math.ceil(self.multiplicity * (1 + self.pileup))


def make_collisions(rng: np.random.Generator, beam: Beam, frames: range, pileup: float) -> Columns:
    frame = np.repeat(np.arange(frames.start, frames.stop), 1 + rng.poisson(pileup, len(frames)))
    x, y, z = rng.normal((beam.x, beam.y, beam.z), (beam.sigma_xy, beam.sigma_xy, beam.sigma_z), (len(frame), 3)).T
    return {"frame": frame, "x": x, "y": y, "z": z}


def make_particles(rng: np.random.Generator, collisions: Columns, settings: Settings) -> Columns:
    count = len(collisions["frame"])
    collision = np.repeat(np.arange(count), rng.poisson(settings.multiplicity, count))
    size = len(collision)
    species, pt = _draw_spectrum(rng, size, settings.pt)
    phi, eta = rng.uniform(-np.pi, np.pi, size), rng.uniform(*settings.eta, size)
    charge = rng.choice([-1, 1], size)
    return {
        "frame": collisions["frame"][collision],
        "collision": collision,
        "pdg": charge * _CODES[species],
        "charge": charge,
        "mass": _MASSES[species],
        "px": pt * np.cos(phi),
        "py": pt * np.sin(phi),
        "pz": pt * np.sinh(eta),
        **{f"v{axis}": collisions[axis][collision] for axis in "xyz"},
        "primary": np.ones(size, bool),
    }


def _draw_spectrum(rng: np.random.Generator, size: int, limits: tuple[float, float]) -> tuple[np.ndarray, Floats]:
    """Species, and pT from dN/dpT ~ pT (1 + (mT - m) / nT)^-n, by inverting its integral over log pT."""
    species = rng.choice(len(_SHARES), size, p=_SHARES)
    edges = np.geomspace(*limits, 2001)
    centres = np.sqrt(edges[1:] * edges[:-1])
    pt = rng.random(size)
    for number, mass in enumerate(_MASSES):
        kinetic = np.hypot(centres, mass) - mass
        density = centres**2 * (1 + kinetic / (_TSALLIS_POWER * _TSALLIS_TEMPERATURE)) ** -_TSALLIS_POWER
        integral = np.append(0, np.cumsum(density))
        pt[species == number] = np.interp(pt[species == number], integral / integral[-1], edges)
    return species, pt
