"""Makes frames of hits with their truth, block by block."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike

import awkward as ak
import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from tracker.arrays import Floats
from tracker.config import Config, Input, derive_passes
from tracker.data import Columns, join_rows, take_rows
from tracker.detector import ETA_GRID, layers_crossed
from tracker.errors import TrackerError
from tracker.io import COLLISION_TYPES, HIT_TYPES, MODULE_TYPES, PARTICLE_TYPES, SimulatedFrames, write_simulated
from tracker.simulation._flight import cross_layers
from tracker.simulation._gun import NO_DECAY, make_collisions, make_particles
from tracker.simulation._modules import Modules
from tracker.simulation._response import (
    NOISE,
    draw_offsets,
    is_late,
    is_live,
    kill_modules,
    make_noise,
    measure,
    on_modules,
    on_strips,
    with_errors,
)
from tracker.simulation._settings import Settings, Values, as_codes, as_constants, as_modules, as_range, for_each_layer

# A hit is late by this median, in frames. A fifth of the collisions then lose a fifth or more of their hits to the
# next frame.
_TIME_WALK = 0.1
_DECAY_TYPES = {"mother_pdg": "int32", "v0_id": "int32"}
_ERROR_TYPES = {"sigma_u": "float32", "sigma_v": "float32"}
_STRIP_TYPES = _ERROR_TYPES | {"strip_angle": "float32"}
_HITS_PER_BLOCK = 300_000  # This bounds the memory. Another value would give other hits for the same seed.


@dataclass(frozen=True, eq=False)
class Simulation:
    """A simulation makes its arrays on first use. `write` streams the same values without holding them."""

    config: Config
    settings: Settings
    _modules: Modules
    _constants: Floats

    @property
    def hits(self) -> ak.Array:
        """Each frame has an entry, with jagged x, y, z, layer, sensor_phi, module and particle_id (-1 for noise).

        With an `error_spread` it also has sigma_u and sigma_v, and with strips those and strip_angle.
        """
        return self._arrays["hits"]

    @property
    def particles(self) -> ak.Array:
        """Each particle has an entry: particle_id, frame, collision, pdg, charge, px, py, pz, vx, vy, vz, primary.

        With decays it also has mother_pdg (or 0) and v0_id, which both daughters share (or -1).
        """
        return self._arrays["particles"]

    @property
    def collisions(self) -> ak.Array:
        """Each collision has an entry: collision, frame, x, y, z."""
        return self._arrays["collisions"]

    @property
    def modules(self) -> ak.Array:
        """Each module has an entry: module, layer, its nominal centre x, y, z, and its true displacement.

        It is shifted by du, dv, dw around, along and through the layer, and turned by ru, rv, rw about those axes.
        """
        return _typed(self._modules.table(self._constants), MODULE_TYPES)

    def write(self, path: str | PathLike[str], overwrite: bool = False) -> dict[str, int]:
        """Write a ROOT file with these arrays as trees, and with the config that `tracker.config_for` reads back.

        Returns the counts of frames, collisions, particles and hits.
        """
        modules = self.modules if self._constants.any() else None
        return write_simulated(path, self._blocks(), modules, _as_simulated(self.config, self.settings), overwrite)

    @cached_property
    def _arrays(self) -> SimulatedFrames:
        blocks = list(self._blocks())
        return {name: ak.concatenate([block[name] for block in blocks]) for name in blocks[0]}

    def _blocks(self) -> Iterator[SimulatedFrames]:
        config, settings, modules = self.config, self.settings, self._modules
        rng = np.random.default_rng(settings.seed)
        # Dead sensors, time walk and errors have random streams of their own, so that they leave all else as it is.
        sensor_rng, clock_rng, error_rng = rng.spawn(3)
        offsets, dead = draw_offsets(rng, modules), kill_modules(sensor_rng, modules, settings.dead_area)
        per_frame = (settings.particles_per_frame + settings.noise) * len(config.layers) + settings.pileup + 1
        step = max(1, int(_HITS_PER_BLOCK / per_frame))
        hit_types = HIT_TYPES | (_ERROR_TYPES if settings.error_spread > 1 else {})
        hit_types |= _STRIP_TYPES if modules.has_strips.any() else {}
        first_collision = first_particle = 0
        carried: list[Columns] = []  # These are the late hits of the block before.
        for start in range(0, max(settings.frames, 1), step):
            frames = range(start, min(start + step, settings.frames))
            collisions = make_collisions(rng, config.beam, frames, settings.pileup)
            particles = make_particles(rng, collisions, settings)
            crossings = on_modules(modules, join_rows(list(cross_layers(rng, config, modules, particles))))
            if self._constants.any():
                crossings = modules.as_reported(crossings, self._constants)
            crossings = with_errors(error_rng, config, crossings, settings.error_spread)
            hits = measure(rng, modules, crossings, offsets, settings.inefficiency)
            hits["frame"] = particles["frame"][hits["particle_id"]]
            noise = on_modules(modules, make_noise(rng, modules, frames, settings.noise))
            noise = with_errors(error_rng, config, noise, settings.error_spread)
            hits = on_strips(modules, join_rows([{name: hits[name] for name in noise}, noise]))
            hits = take_rows(hits, rng.permutation(len(hits["frame"])))
            if any(settings.dead_area):
                hits = take_rows(hits, is_live(modules, hits, dead))
            if settings.continuous:
                hits["frame"] += is_late(clock_rng, hits, particles, len(collisions["frame"]), settings.time_walk)

            hits["particle_id"] += np.where(hits["particle_id"] == NOISE, 0, first_particle)
            particles["collision"] += first_collision
            particles["particle_id"] = first_particle + np.arange(len(particles["frame"]))
            if settings.has_decays:
                particles["v0_id"] += np.where(particles["v0_id"] == NO_DECAY, 0, first_particle)
            collisions["collision"] = first_collision + np.arange(len(collisions["frame"]))
            first_particle += len(particles["frame"])
            first_collision += len(collisions["frame"])

            if settings.continuous and frames:
                if frames.stop == settings.frames:
                    frames = range(start, frames.stop + 1)
                hits = join_rows([*carried, hits])
                carried = [take_rows(hits, hits["frame"] == frames.stop)]
                hits = take_rows(hits, clock_rng.permutation(np.flatnonzero(hits["frame"] < frames.stop)))
            yield {
                "hits": _by_frame(hits, frames, hit_types),
                "particles": _typed(particles, PARTICLE_TYPES | (_DECAY_TYPES if settings.has_decays else {})),
                "collisions": _typed(collisions, COLLISION_TYPES),
            }


def _as_simulated(config: Config, settings: Settings) -> Config:
    """Return the config of the written file, which has the native layout whatever `[input]` says.

    Further losses of hits are left out, so that the file gives the tracks that its config gives in Python.
    """
    passes = () if config.passes == derive_passes(config) else config.passes
    readout = replace(config.readout, continuous=bool(settings.continuous))
    return replace(config, passes=passes, readout=readout, input=Input(check=config.input.check))


def _typed(table: Columns, types: Mapping[str, str]) -> ak.Array:
    return ak.Array({name: table[name].astype(kind) for name, kind in types.items()})


def _by_frame(hits: Columns, frames: range, types: Mapping[str, str]) -> ak.Array:
    order = np.argsort(hits["frame"], kind="stable")
    counts = np.bincount(hits["frame"] - frames.start, minlength=len(frames))
    return ak.Array({name: ak.unflatten(hits[name][order].astype(kind), counts) for name, kind in types.items()})


def simulate(
    config: Config,
    frames: int = 100,
    seed: int = 0,
    *,
    multiplicity: float = 50.0,
    pileup: float = 0.0,
    noise: float = 1.0,
    pt: Values = (0.1, 20.0),
    eta: Values | None = None,
    pdg: int | Sequence[int] | None = None,
    antiparticles: bool = True,
    spectrum: str = "falling",
    v0s: float = 0.0,
    inefficiency: Values | None = None,
    dead_area: Values = 0.0,
    error_spread: float = 1.0,
    modules: Sequence[int] = (24, 12),
    misalignment: ArrayLike = 0.0,
    misalignment_seed: int = 0,
    continuous: bool | None = None,
    time_walk: float | None = None,
) -> Simulation:
    """Simulate the detector of `config`. The same arguments give the same hits.

    A frame has 1 + Poisson(`pileup`) collisions, and Poisson(`noise`) noise hits on each layer. A collision makes
    Poisson(`multiplicity`) particles: pions, kaons and protons, or those that `pdg` numbers and their `antiparticles`.
    It also makes Poisson(`v0s`) K0S and Lambda, which decay. The `spectrum` is "falling", "flat" or "log" within `pt`
    (GeV), and flat within `eta`. That is by default the range in which a line from the beam spot crosses four layers.
    One number fixes `pt` or `eta`.

    `inefficiency` (by default the layers' own) and `dead_area` are one share for all layers, or one for each.
    With an `error_spread`, each hit has errors of its own, up to that factor above or below its layer's resolution.

    A layer without strips has so many `modules` around and along it. `misalignment` displaces them as rigid bodies.
    It is the rms shift in cm, for all layers or for each, or else a row of du, dv, dw, ru, rv, rw for each module.
    They are drawn from `misalignment_seed` alone, so simulations that differ in `seed` or field share a detector.

    In a `continuous` readout (by default `readout.continuous`), hits are late by a median of `time_walk` frames (0.1),
    and may land in the next frame. One more frame then holds the last late hits.

    >>> simulation = tracker.simulate(config, frames=10, seed=1)
    >>> tracker.reconstruct(simulation.hits, config)
    >>> tracker.simulate(config, pdg=13, pt=(0.2, 50), spectrum="log", eta=0).write("muons.root")
    """
    if continuous is None:
        continuous = config.readout.continuous
    if time_walk is not None and not continuous:
        raise TrackerError("time_walk has an effect only in a continuous readout, so ask for that too")
    if inefficiency is None:
        inefficiency = [layer.inefficiency for layer in config.layers]
    settings = Settings(
        frames=frames,
        seed=seed,
        multiplicity=multiplicity,
        pileup=pileup,
        noise=noise,
        pt=as_range("pt", pt, 1e-3, 1e4),
        eta=as_range("eta", _eta_coverage(config) if eta is None else eta, -8, 8),
        pdg=as_codes(pdg, antiparticles),
        spectrum=spectrum,
        v0s=v0s,
        inefficiency=for_each_layer("inefficiency", inefficiency, len(config.layers)),
        dead_area=for_each_layer("dead_area", dead_area, len(config.layers)),
        error_spread=error_spread,
        continuous=continuous,
        time_walk=_TIME_WALK if time_walk is None else time_walk,
    )
    pieces = as_modules(config.layers, modules)
    return Simulation(config, settings, pieces, as_constants(misalignment, misalignment_seed, pieces))


def _eta_coverage(config: Config) -> tuple[float, float]:
    covered = ETA_GRID[layers_crossed(config.layers, config.beam.z, ETA_GRID) >= 4]
    if not len(covered):
        raise TrackerError("no line from the beam spot crosses four layers; check the layers and beam.z, or give eta")
    return float(covered[0]), float(covered[-1])
