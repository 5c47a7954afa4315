"""Draws collisions, the particles that leave them, and the decays of K0S and Lambda."""

from collections.abc import Sequence

import numpy as np

from tracker.arrays import Floats, Integers
from tracker.config import Beam
from tracker.data import Columns, join_rows, take_rows
from tracker.physics import K0S, KAON_MASS, LAMBDA, PION_MASS, PROTON_MASS, V0_DECAYS, species_of
from tracker.simulation._settings import Settings

# Pions, kaons and protons come in about the shares that they have at the LHC.
_CODES = np.array([211, 321, 2212])
_MASSES = np.array([PION_MASS, KAON_MASS, PROTON_MASS])
_SHARES = np.array([0.83, 0.12, 0.05])
_V0_MIX = (K0S, K0S, LAMBDA, -LAMBDA)
# The falling spectrum is about that of proton collisions there.
_TSALLIS_POWER = 7.0
_TSALLIS_TEMPERATURE = 0.13  # This is T, in GeV. The power above is n.
_SPECTRUM_BINS = 2000  # With this many bins, each is under 1 % wide in pT.
_MOMENTUM, _ORIGIN = ("px", "py", "pz"), ("vx", "vy", "vz")

NO_DECAY = -1
"""A particle that comes from no decay has this `v0_id`."""


def make_collisions(rng: np.random.Generator, beam: Beam, frames: range, pileup: float) -> Columns:
    frame = np.repeat(np.arange(frames.start, frames.stop), 1 + rng.poisson(pileup, len(frames)))
    dx, dy, z = rng.normal((0, 0, beam.z), (beam.sigma_xy, beam.sigma_xy, beam.sigma_z), (len(frame), 3)).T
    x, y = beam.at(z)
    return {"frame": frame, "x": x + dx, "y": y + dy, "z": z}


def make_particles(rng: np.random.Generator, collisions: Columns, settings: Settings) -> Columns:
    """Draw the charged particles of each collision. The daughters of a decay share the first one's row as `v0_id`."""
    particles = _shoot(rng, collisions, settings.multiplicity, settings.pdg, settings)
    if not settings.has_decays:
        return particles
    particles = join_rows([particles, _shoot(rng, collisions, settings.v0s, _V0_MIX, settings)])
    particles = take_rows(particles, np.argsort(particles["collision"], kind="stable"))
    return _decayed(rng, particles)


def _shoot(
    rng: np.random.Generator, collisions: Columns, mean: float, codes: Sequence[int], settings: Settings
) -> Columns:
    count = len(collisions["frame"])
    collision = np.repeat(np.arange(count), rng.poisson(mean, count))
    size = len(collision)
    if codes:
        pdg = rng.choice(codes, size)
        mass, charge, _ = _properties(pdg)
    else:
        kind = rng.choice(len(_SHARES), size, p=_SHARES)
        mass = _MASSES[kind]
    pt = _draw_pt(rng, mass, settings)
    phi, eta = rng.uniform(-np.pi, np.pi, size), rng.uniform(*settings.eta, size)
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


def _properties(pdg: Integers) -> tuple[Floats, Integers, Floats]:
    """Return the mass in GeV, the charge, and the mean decay length c tau in cm."""
    codes, inverse = np.unique(pdg, return_inverse=True)
    rows = [(one.mass, one.charge, one.c_tau) for one in map(species_of, codes.tolist()) if one]
    mass, charge, c_tau = np.reshape(rows, (len(codes), 3))[inverse].T
    return mass, charge.astype(np.int64), c_tau


def _draw_pt(rng: np.random.Generator, mass: Floats, settings: Settings) -> Floats:
    (low, high), share = settings.pt, rng.random(len(mass))
    if settings.spectrum == "flat":
        return low + share * (high - low)
    if settings.spectrum == "log":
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


def _decayed(rng: np.random.Generator, particles: Columns) -> Columns:
    """Replace each K0S and Lambda by its two daughters, the positive one first."""
    decays = np.isin(particles["pdg"], list(V0_DECAYS))
    mothers, rows = take_rows(particles, decays), 1 + decays
    first = (np.cumsum(rows) - rows)[decays]
    result = take_rows(particles, np.repeat(np.arange(len(rows)), rows))
    result |= {"mother_pdg": np.zeros(rows.sum(), np.int64), "v0_id": np.full(rows.sum(), NO_DECAY)}

    momentum, mass = np.stack([mothers[name] for name in _MOMENTUM]), mothers["mass"]
    flight = momentum / mass * rng.exponential(_properties(mothers["pdg"])[2])
    origin = np.stack([mothers[name] for name in _ORIGIN]) + flight
    codes = np.zeros((2, len(mass)), np.int64)
    for code, daughters in V0_DECAYS.items():
        codes[:, mothers["pdg"] == code] = np.array(daughters)[:, None]
    masses = [_properties(own)[0] for own in codes]
    positive = _first_daughter(rng, momentum, mass, *masses)
    for side, own in enumerate((positive, momentum - positive)):
        changes = {
            **dict(zip(_MOMENTUM + _ORIGIN, (*own, *origin), strict=True)),
            **{"pdg": codes[side], "mass": masses[side], "charge": 1 - 2 * side},
            **{"primary": False, "mother_pdg": mothers["pdg"], "v0_id": first},
        }
        for name, values in changes.items():
            result[name][first + side] = values
    return result


def _first_daughter(rng: np.random.Generator, momentum: Floats, mass: Floats, first: Floats, second: Floats) -> Floats:
    """Return the first daughter's momentum in GeV, after an isotropic decay.

    It is p = p* + P (P.p* / (E + M) + E*) / M, where P, E and M are the mother's, and * marks her rest frame.
    """
    rest_energy = (mass**2 + first**2 - second**2) / (2 * mass)
    direction = rng.normal(size=momentum.shape)
    at_rest = np.sqrt(rest_energy**2 - first**2) * direction / np.linalg.norm(direction, axis=0)
    energy = np.hypot(np.linalg.norm(momentum, axis=0), mass)
    return np.asarray(at_rest + momentum * ((momentum * at_rest).sum(axis=0) / (energy + mass) + rest_energy) / mass)
