"""Makes frames of hits with their truth, block by block."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import Any

import awkward as ak
import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from tracker.arrays import Floats
from tracker.config import Config, Input, derive_passes
from tracker.data import Columns, join_rows, take_rows
from tracker.detector import ETA_GRID, layers_crossed
from tracker.errors import TrackerError
from tracker.io import (
    COLLISION_TYPES,
    DECAY_TYPES,
    HIT_TYPES,
    MODULE_TYPES,
    PARTICLE_TYPES,
    SimulatedFrames,
    write_simulated,
)
from tracker.simulation._built import table_constants
from tracker.simulation._decays import NO_DECAY
from tracker.simulation._events import Events, as_events, event_blocks
from tracker.simulation._flight import cross_layers
from tracker.simulation._gun import Block, make_collisions, make_particles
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
from tracker.simulation._settings import (
    HITS_PER_BLOCK,
    Gun,
    Settings,
    Values,
    as_codes,
    as_constants,
    as_modules,
    as_range,
    for_each_layer,
)

# A hit is late by this median, in frames. A fifth of the collisions then lose a fifth or more of their hits to the
# next frame.
_TIME_WALK = 0.1
_GUN_FRAMES = 100
_LINEAGE = ("mother_pdg", "decay_id", "v0_id")
_ERROR_TYPES = {"sigma_u": "float32", "sigma_v": "float32"}
_STRIP_TYPES = _ERROR_TYPES | {"strip_angle": "float32"}


@dataclass(frozen=True, eq=False)
class Simulation:
    """A simulation makes its arrays on first use. `write` streams the same values without holding them."""

    config: Config
    settings: Settings
    _modules: Modules
    _constants: Floats
    _events: Events | None

    @property
    def hits(self) -> ak.Array:
        """Each frame has an entry, with jagged x, y, z, layer, sensor_phi, module and particle_id (-1 for noise).

        With an `error_spread` it also has sigma_u and sigma_v, and with strips those and strip_angle.
        """
        return self._arrays["hits"]

    @property
    def particles(self) -> ak.Array:
        """Each particle has an entry: particle_id, frame, collision, pdg, charge, px, py, pz, vx, vy, vz, primary.

        With decays it also has mother_pdg (or 0) and decay_id, which is a row of `decays` (or -1).
        The two daughters of a decay of the gun also share a v0_id.
        """
        return self._arrays["particles"]

    @property
    def collisions(self) -> ak.Array:
        """Each collision has an entry: collision, frame, x, y, z."""
        return self._arrays["collisions"]

    @property
    def decays(self) -> ak.Array:
        """Each decay that leads to one of the `particles` has an entry: decay_id, frame, collision and n_daughters.

        It has the mother's pdg, mass, px, py, pz, her birthplace vx, vy, vz, the place of her decay x, y, z, and the
        mother_decay_id that made her (or -1).
        """
        return self._arrays.get("decays", _typed(dict.fromkeys(DECAY_TYPES, np.zeros(0)), DECAY_TYPES))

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
        hit_types = HIT_TYPES | (_ERROR_TYPES if settings.error_spread > 1 else {})
        hit_types |= _STRIP_TYPES if modules.has_strips.any() else {}
        counts = Counter[str]()
        carried: list[Columns] = []  # These are the late hits of the block before.
        for block in self._generated(rng):
            frames, particles = block.frames, block.particles
            crossings = on_modules(modules, join_rows(list(cross_layers(rng, config, modules, particles))))
            if self._constants.any():
                crossings = modules.as_reported(crossings, self._constants)
            crossings = with_errors(error_rng, config, crossings, settings.error_spread)
            hits = measure(rng, modules, crossings, offsets, settings.inefficiency)
            hits["frame"] = particles["frame"][hits["particle_id"]]
            noise = on_modules(modules, make_noise(rng, modules, frames, settings.noise))
            noise = with_errors(error_rng, config, noise, settings.error_spread)
            hits = on_strips(modules, join_rows([{name: hits[name] for name in noise}, noise]))
            order = rng.permutation(len(hits["frame"]))
            if any(settings.dead_area):
                order = order[is_live(modules, hits, dead)[order]]
            hits = take_rows({name: hits[name] for name in (*hit_types, "frame")}, order)
            if settings.continuous:
                hits["frame"] += is_late(clock_rng, hits, particles, len(block.collisions["frame"]), settings.time_walk)
            hits["particle_id"] += np.where(hits["particle_id"] == NOISE, 0, counts["particles"])

            if settings.continuous and frames:
                frames = range(frames.start, frames.stop + block.is_last)
                hits = join_rows([*carried, hits])
                carried = [take_rows(hits, hits["frame"] == frames.stop)]
                hits = take_rows(hits, clock_rng.permutation(np.flatnonzero(hits["frame"] < frames.stop)))
            truth = _truth(block, counts)
            counts.update({name: len(table) for name, table in truth.items()})
            yield {"hits": _by_frame(hits, frames, hit_types), **truth}

    def _generated(self, rng: np.random.Generator) -> Iterator[Block]:
        config, settings = self.config, self.settings
        if self._events:
            yield from event_blocks(rng, config, settings, self._events)
        elif gun := settings.gun:
            particles = gun.particles_per_frame(settings.pileup)
            per_frame = (particles + settings.noise) * len(config.layers) + settings.pileup + 1
            step, count = max(1, int(HITS_PER_BLOCK / per_frame)), settings.frames or 0
            for start in range(0, max(count, 1), step):
                frames = range(start, min(start + step, count))
                collisions = make_collisions(rng, config.beam, frames, settings.pileup)
                yield Block(frames, frames.stop == count, collisions, *make_particles(rng, collisions, gun))


def _truth(block: Block, earlier: Counter[str]) -> SimulatedFrames:
    """Return a block's tables of truth, whose ids go on from the `earlier` numbers of their rows."""
    counted_in = dict.fromkeys(["decay_id", "mother_decay_id"], "decays")
    counted_in |= {"collision": "collisions", "particle_id": "particles", "v0_id": "particles"}

    def numbered(table: Columns, own_id: str, types: Mapping[str, str]) -> ak.Array:
        table = table | {own_id: np.arange(len(table["frame"]))}
        for name in counted_in.keys() & table.keys():
            table[name] = np.where(table[name] == NO_DECAY, NO_DECAY, table[name] + earlier[counted_in[name]])
        return _typed(table, types)

    lineage = {name: "int32" for name in _LINEAGE if name in block.particles}
    return {
        "particles": numbered(block.particles, "particle_id", PARTICLE_TYPES | lineage),
        "collisions": numbered(block.collisions, "collision", COLLISION_TYPES),
        **({} if block.decays is None else {"decays": numbered(block.decays, "decay_id", DECAY_TYPES)}),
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
    frames: int | None = None,
    seed: int = 0,
    *,
    particles: Any = None,
    multiplicity: float | None = None,
    pileup: float = 0.0,
    noise: float = 1.0,
    pt: Values | None = None,
    eta: Values | None = None,
    pdg: int | Sequence[int] | None = None,
    antiparticles: bool | None = None,
    spectrum: str | None = None,
    v0s: float | None = None,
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

    A frame has 1 + Poisson(`pileup`) collisions, and Poisson(`noise`) noise hits on each layer.

    `particles` gives the collisions' own particles. It names HepMC files, or is an array with a list for each event, of
    pdg, px, py, pz and maybe vx, vy, vz, mother, status, mass and charge. Without `frames`, all events are used.

    Without it a gun fills 100 `frames`. A collision makes Poisson(`multiplicity`) particles (50): pions, kaons and
    protons, or those that `pdg` numbers and their `antiparticles`. It also makes Poisson(`v0s`) K0S and Lambda, which
    decay. The `spectrum` is "falling", or else "flat" or "log", within `pt` (0.1 to 20 GeV), and flat within `eta`.
    That is by default the range in which a line from the beam spot crosses four layers. One number fixes `pt` or `eta`.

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
    >>> tracker.simulate(config, particles="events.hepmc3", pileup=5).write("hits.root")
    """
    if continuous is None:
        continuous = config.readout.continuous
    if time_walk is not None and not continuous:
        raise TrackerError("time_walk has an effect only in a continuous readout, so ask for that too")
    if inefficiency is None:
        inefficiency = [layer.inefficiency for layer in config.layers]
    aim: dict[str, Any] = {
        "multiplicity": multiplicity,
        "pt": pt,
        "eta": eta,
        "pdg": pdg,
        "spectrum": spectrum,
        "v0s": v0s,
    }
    aim = {name: value for name, value in (aim | {"antiparticles": antiparticles}).items() if value is not None}
    if particles is not None and aim:
        raise TrackerError(f"{', '.join(aim)}: only the gun takes that, and the given events replace the gun")
    settings = Settings(
        frames=_GUN_FRAMES if frames is None and particles is None else frames,
        seed=seed,
        gun=_gun(config, **aim) if particles is None else None,
        pileup=pileup,
        noise=noise,
        inefficiency=for_each_layer("inefficiency", inefficiency, len(config.layers)),
        dead_area=for_each_layer("dead_area", dead_area, len(config.layers)),
        error_spread=error_spread,
        continuous=continuous,
        time_walk=_TIME_WALK if time_walk is None else time_walk,
    )
    pieces = as_modules(config.layers, modules)
    constants = as_constants(misalignment, misalignment_seed, pieces) + table_constants(config, pieces)
    return Simulation(config, settings, pieces, constants, None if particles is None else as_events(particles))


def _gun(
    config: Config,
    multiplicity: float = 50.0,
    pt: Values = (0.1, 20.0),
    eta: Values | None = None,
    pdg: int | Sequence[int] | None = None,
    antiparticles: bool = True,
    spectrum: str = "falling",
    v0s: float = 0.0,
) -> Gun:
    pt, eta = as_range("pt", pt, 1e-3, 1e4), as_range("eta", _eta_coverage(config) if eta is None else eta, -8, 8)
    return Gun(multiplicity, pt, eta, as_codes(pdg, antiparticles), spectrum, v0s)


def _eta_coverage(config: Config) -> tuple[float, float]:
    covered = ETA_GRID[layers_crossed(config.layers, config.beam.z, ETA_GRID) >= 4]
    if not len(covered):
        raise TrackerError("no line from the beam spot crosses four layers; check the layers and beam.z, or give eta")
    return float(covered[0]), float(covered[-1])
