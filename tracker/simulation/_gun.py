"""Draws collisions, the particles that leave them, and the decays of K0S and Lambda."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracker.arrays import Floats
from tracker.config import Beam
from tracker.data import Columns, join_rows, take_rows
from tracker.physics import K0S, KAON_MASS, LAMBDA, PION_MASS, PROTON_MASS, V0_DECAYS
from tracker.simulation._decays import DECAY_POINT, MOMENTUM, NO_DECAY, ORIGIN, first_daughter, properties
from tracker.simulation._settings import Gun

# Pions, kaons and protons come in about the shares that they have at the LHC.
_CODES = np.array([211, 321, 2212])
_MASSES = np.array([PION_MASS, KAON_MASS, PROTON_MASS])
_SHARES = np.array([0.83, 0.12, 0.05])
_V0_MIX = (K0S, K0S, LAMBDA, -LAMBDA)
# The falling spectrum is about that of proton collisions there.
_TSALLIS_POWER = 7.0
_TSALLIS_TEMPERATURE = 0.13  # This is T, in GeV. The power above is n.
_SPECTRUM_BINS = 2000  # With this many bins, each is under 1 % wide in pT.


class Block(NamedTuple):
    """Consecutive frames before their particles fly. Ids count from the block's own start."""

    frames: range
    is_last: bool
    collisions: Columns
    particles: Columns
    decays: Columns | None


def make_collisions(rng: np.random.Generator, beam: Beam, frames: range, pileup: float) -> Columns:
    return place_collisions(rng, beam, frames, (1 + rng.poisson(pileup, len(frames))).tolist())


def place_collisions(rng: np.random.Generator, beam: Beam, frames: range, counts: Sequence[int]) -> Columns:
    frame = np.repeat(np.arange(frames.start, frames.stop), np.array(counts, np.int64))
    dx, dy, z = rng.normal((0, 0, beam.z), (beam.sigma_xy, beam.sigma_xy, beam.sigma_z), (len(frame), 3)).T
    x, y = beam.at(z)
    return {"frame": frame, "x": x + dx, "y": y + dy, "z": z}


def make_particles(rng: np.random.Generator, collisions: Columns, gun: Gun) -> tuple[Columns, Columns | None]:
    """Draw the charged particles of each collision, and return them and their decays."""
    particles = _shoot(rng, collisions, gun.multiplicity, gun.pdg, gun)
    if not gun.has_decays:
        return particles, None
    particles = join_rows([particles, _shoot(rng, collisions, gun.v0s, _V0_MIX, gun)])
    particles = take_rows(particles, np.argsort(particles["collision"], kind="stable"))
    return _decayed(rng, particles)


def _shoot(rng: np.random.Generator, collisions: Columns, mean: float, codes: Sequence[int], gun: Gun) -> Columns:
    count = len(collisions["frame"])
    collision = np.repeat(np.arange(count), rng.poisson(mean, count))
    size = len(collision)
    if codes:
        pdg = rng.choice(codes, size)
        mass, charge, _ = properties(pdg)
    else:
        kind = rng.choice(len(_SHARES), size, p=_SHARES)
        mass = _MASSES[kind]
    pt = _draw_pt(rng, mass, gun)
    phi, eta = rng.uniform(-np.pi, np.pi, size), rng.uniform(*gun.eta, size)
    if not codes:
        charge = rng.choice([-1, 1], size)
        pdg = charge * _CODES[kind]
    return {
        "frame": collisions["frame"][collision],
        "collision": collision,
        "pdg": pdg,
        "charge": charge,
        "mass": mass,
        "px": pt * np.cos(phi),
        "py": pt * np.sin(phi),
        "pz": pt * np.sinh(eta),
        **{f"v{axis}": collisions[axis][collision] for axis in "xyz"},
        "primary": np.ones(size, bool),
    }


def _draw_pt(rng: np.random.Generator, mass: Floats, gun: Gun) -> Floats:
    (low, high), share = gun.pt, rng.random(len(mass))
    if gun.spectrum == "flat":
        return low + share * (high - low)
    if gun.spectrum == "log":
        return np.asarray(low * (high / low) ** share)
    # The spectrum dN/dpT ~ pT (1 + (mT - m) / nT)^-n is drawn by inverting its integral over log pT.
    edges = np.geomspace(low, high, _SPECTRUM_BINS + 1)
    centres = np.sqrt(edges[1:] * edges[:-1])
    pt = np.empty(len(mass))
    for own in np.unique(mass):
        kinetic = np.hypot(centres, own) - own
        density = centres**2 * (1 + kinetic / (_TSALLIS_POWER * _TSALLIS_TEMPERATURE)) ** -_TSALLIS_POWER
        integral = np.append(0, np.cumsum(density))
        pt[mass == own] = np.interp(share[mass == own], integral / integral[-1], edges)
    return pt


def _decayed(rng: np.random.Generator, particles: Columns) -> tuple[Columns, Columns]:
    """Replace each K0S and Lambda by its two daughters. The positive one is first, and its row is their `v0_id`."""
    decays = np.isin(particles["pdg"], list(V0_DECAYS))
    mothers, rows = take_rows(particles, decays), 1 + decays
    first = (np.cumsum(rows) - rows)[decays]
    result = take_rows(particles, np.repeat(np.arange(len(rows)), rows))
    result |= {"mother_pdg": np.zeros(rows.sum(), np.int64)}
    result |= {name: np.full(rows.sum(), NO_DECAY) for name in ("v0_id", "decay_id")}

    momentum, mass = np.stack([mothers[name] for name in MOMENTUM]), mothers["mass"]
    flight = momentum / mass * rng.exponential(properties(mothers["pdg"])[2])
    origin = np.stack([mothers[name] for name in ORIGIN]) + flight
    codes = np.zeros((2, len(mass)), np.int64)
    for code, daughters in V0_DECAYS.items():
        codes[:, mothers["pdg"] == code] = np.array(daughters)[:, None]
    masses = [properties(own)[0] for own in codes]
    positive = first_daughter(rng, momentum, mass, *masses)
    for side, own in enumerate((positive, momentum - positive)):
        changes = {
            **dict(zip(MOMENTUM + ORIGIN, (*own, *origin), strict=True)),
            **{"pdg": codes[side], "mass": masses[side], "charge": 1 - 2 * side},
            **{"primary": False, "mother_pdg": mothers["pdg"], "v0_id": first, "decay_id": np.arange(len(mass))},
        }
        for name, values in changes.items():
            result[name][first + side] = values
    lineage = {"n_daughters": np.full(len(mass), 2), "mother_decay_id": np.full(len(mass), NO_DECAY)}
    return result, mothers | lineage | dict(zip(DECAY_POINT, origin, strict=True))
