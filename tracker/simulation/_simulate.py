"""Collisions and their particles, made into frames of hits with their truth, block by block."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from os import PathLike

import awkward as ak
import numpy as np

from tracker.arrays import Floats
from tracker.config import Beam, Config
from tracker.data import Columns
from tracker.detector import ETA_GRID, layers_crossed
from tracker.errors import TrackerError
from tracker.io import COLLISION_TYPES, HIT_TYPES, PARTICLE_TYPES, SimulatedFrames, write_simulated
from tracker.physics import KAON_MASS, PION_MASS, PROTON_MASS
from tracker.simulation._response import NOISE, cross_layers, displace_sensors, make_noise, measure

# Pions, kaons and protons, in about the shares that they have at the LHC.
_CODES = np.array([211, 321, 2212])
_MASSES = np.array([PION_MASS, KAON_MASS, PROTON_MASS])
_SHARES = np.array([0.83, 0.12, 0.05])
# The pT spectrum is about that of proton collisions there.
_TSALLIS_POWER = 7.0
_TSALLIS_TEMPERATURE = 0.13  # GeV
_SPECTRUM_BINS = 2000  # each under 1 % wide in pT
_MOST_PER_FRAME = 2_000_000  # particles; a frame is made whole, in memory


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
    edges = np.geomspace(*limits, _SPECTRUM_BINS + 1)
    centres = np.sqrt(edges[1:] * edges[:-1])
    pt = rng.random(size)
    for number, mass in enumerate(_MASSES):
        kinetic = np.hypot(centres, mass) - mass
        density = centres**2 * (1 + kinetic / (_TSALLIS_POWER * _TSALLIS_TEMPERATURE)) ** -_TSALLIS_POWER
        integral = np.append(0, np.cumsum(density))
        pt[species == number] = np.interp(pt[species == number], integral / integral[-1], edges)
    return species, pt


_HITS_PER_BLOCK = 300_000  # bounds the memory; another value would give other hits for the same seed


@dataclass(frozen=True)
class Simulation:
    """Simulated frames. The arrays are made on first use; `write` streams the same values without holding them."""

    config: Config
    settings: Settings

    @property
    def hits(self) -> ak.Array:
        """One entry per frame, with jagged x, y, z, layer, sensor_phi and particle_id (-1 for noise)."""
        return self._arrays["hits"]

    @property
    def particles(self) -> ak.Array:
        """One entry per particle: particle_id, frame, collision, pdg, charge, px, py, pz, vx, vy, vz, primary."""
        return self._arrays["particles"]

    @property
    def collisions(self) -> ak.Array:
        """One entry per collision: collision, frame, x, y, z."""
        return self._arrays["collisions"]

    def write(self, path: str | PathLike[str], overwrite: bool = False) -> dict[str, int]:
        """Write a ROOT file with the three trees. Returns the counts of frames, collisions, particles and hits."""
        return write_simulated(path, self._blocks(), overwrite)

    @cached_property
    def _arrays(self) -> SimulatedFrames:
        blocks = list(self._blocks())
        return {name: ak.concatenate([block[name] for block in blocks]) for name in blocks[0]}

    def _blocks(self) -> Iterator[SimulatedFrames]:
        config, settings = self.config, self.settings
        rng = np.random.default_rng(settings.seed)
        shifts = displace_sensors(rng, config)
        per_frame = (settings.particles_per_frame + settings.noise) * len(config.layers) + settings.pileup + 1
        step = max(1, int(_HITS_PER_BLOCK / per_frame))
        first_collision = first_particle = 0
        for start in range(0, max(settings.frames, 1), step):
            frames = range(start, min(start + step, settings.frames))
            collisions = make_collisions(rng, config.beam, frames, settings.pileup)
            particles = make_particles(rng, collisions, settings)
            hits = measure(rng, config, _join(list(cross_layers(rng, config, particles))), shifts)
            hits["frame"] = particles["frame"][hits["particle_id"]]
            hits = _join([hits, make_noise(rng, config, frames, settings.noise)])

            hits["particle_id"] += np.where(hits["particle_id"] == NOISE, 0, first_particle)
            particles["collision"] += first_collision
            particles["particle_id"] = first_particle + np.arange(len(particles["frame"]))
            collisions["collision"] = first_collision + np.arange(len(collisions["frame"]))
            first_particle += len(particles["frame"])
            first_collision += len(collisions["frame"])

            shuffled = rng.permutation(len(hits["frame"]))
            order = shuffled[np.argsort(hits["frame"][shuffled], kind="stable")]
            counts = np.bincount(hits["frame"] - start, minlength=len(frames))
            jagged = {name: ak.unflatten(hits[name][order].astype(kind), counts) for name, kind in HIT_TYPES.items()}
            yield {
                "hits": ak.Array(jagged),
                "particles": ak.Array({name: particles[name].astype(kind) for name, kind in PARTICLE_TYPES.items()}),
                "collisions": ak.Array({name: collisions[name].astype(kind) for name, kind in COLLISION_TYPES.items()}),
            }


def simulate(
    config: Config,
    frames: int = 100,
    seed: int = 0,
    *,
    multiplicity: float = 50.0,
    pileup: float = 0.0,
    noise: float = 1.0,
    pt: tuple[float, float] = (0.1, 20.0),
    eta: tuple[float, float] | None = None,
) -> Simulation:
    """Simulate the detector of `config`. The same arguments give the same hits.

    A frame has 1 + Poisson(`pileup`) collisions, and Poisson(`noise`) noise hits on each layer. A collision makes
    Poisson(`multiplicity`) pions, kaons and protons, with a falling spectrum within `pt` (GeV), and evenly spread
    within `eta`. That is by default the range in which a line from the beam spot crosses four layers.

    >>> simulation = tracker.simulate(config, frames=10, seed=1)
    >>> tracker.reconstruct(simulation.hits, config)
    >>> simulation.write("hits.root")
    """
    eta = _eta_coverage(config) if eta is None else eta
    return Simulation(config, Settings(frames, seed, multiplicity, pileup, noise, pt, eta))


def _eta_coverage(config: Config) -> tuple[float, float]:
    covered = ETA_GRID[layers_crossed(config.layers, config.beam.z, ETA_GRID) >= 4]
    if not len(covered):
        raise TrackerError("no line from the beam spot crosses four layers; check the layers and beam.z, or give eta")
    return float(covered[0]), float(covered[-1])


def _join(tables: list[Columns]) -> Columns:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
