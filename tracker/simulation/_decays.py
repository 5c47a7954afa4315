"""Two-body decays, and those of the strange hadrons that a generator leaves to the detector."""

import numpy as np

from tracker.arrays import Floats, Integers
from tracker.data import Columns, join_rows, take_rows
from tracker.detector import MagneticField
from tracker.physics import K0S, LAMBDA, species_of
from tracker.simulation._paths import Flights

MOMENTUM, ORIGIN, DECAY_POINT = ("px", "py", "pz"), ("vx", "vy", "vz"), ("x", "y", "z")
NO_DECAY = -1
"""A particle that comes from no decay has this `decay_id` and `v0_id`."""

# These are the branching ratios of the Particle Data Group. Rarer modes make up less than 1 % for each hadron.
_MODES = {
    K0S: {(211, -211): 0.692, (111, 111): 0.307},
    LAMBDA: {(2212, -211): 0.641, (2112, 111): 0.359},
    3222: {(2212, 111): 0.515, (2112, 211): 0.484},
    3112: {(2112, -211): 1.0},
    3322: {(LAMBDA, 111): 1.0},
    3312: {(LAMBDA, -211): 1.0},
    3334: {(LAMBDA, -321): 0.677, (3322, -211): 0.243, (3312, 111): 0.086},
}
STRANGE_HADRONS = (*_MODES, *(-code for code in _MODES if code != K0S))
_PI_ZERO = 111  # Of the daughters of baryons above, only this one is its own antiparticle.


def properties(pdg: Integers) -> tuple[Floats, Integers, Floats]:
    """Return the mass in GeV, the charge, and the mean decay length c tau in cm. All are 0 for an unknown number."""
    codes, inverse = np.unique(pdg, return_inverse=True)
    rows = [(one.mass, one.charge, one.c_tau) if one else (0, 0, 0) for one in map(species_of, codes.tolist())]
    mass, charge, c_tau = np.reshape(rows, (len(codes), 3))[inverse].T
    return mass, charge.astype(np.int64), c_tau


def first_daughter(rng: np.random.Generator, momentum: Floats, mass: Floats, first: Floats, second: Floats) -> Floats:
    """Return the first daughter's momentum in GeV, after an isotropic decay.

    It is p = p* + P (P.p* / (E + M) + E*) / M, where P, E and M are the mother's, and * marks her rest frame.
    """
    rest_energy = (mass**2 + first**2 - second**2) / (2 * mass)
    direction = rng.normal(size=momentum.shape)
    at_rest = np.sqrt(rest_energy**2 - first**2) * direction / np.linalg.norm(direction, axis=0)
    energy = np.hypot(np.linalg.norm(momentum, axis=0), mass)
    return np.asarray(at_rest + momentum * ((momentum * at_rest).sum(axis=0) / (energy + mass) + rest_energy) / mass)


def decay_strange_hadrons(rng: np.random.Generator, field: MagneticField, record: Columns, rows: Integers) -> Columns:
    """Return the record with the daughters of these rows after its own rows, and then with the daughters' daughters."""
    while len(rows := rows[np.isin(record["pdg"][rows], STRANGE_HADRONS)]):
        mothers = take_rows(record, rows)
        mass, _, c_tau = properties(mothers["pdg"])
        point, momentum = _after_flight(field, mothers, rng.exponential(c_tau) / mass)
        codes = _draw_modes(rng, mothers["pdg"])
        masses, charges, _ = zip(*map(properties, codes), strict=True)
        first = first_daughter(rng, momentum, mass, *masses)
        daughters = [
            mothers
            | dict(zip(MOMENTUM + ORIGIN, (*own, *point), strict=True))
            | {"pdg": codes[side], "mass": masses[side], "charge": charges[side], "mother": rows}
            for side, own in enumerate((first, momentum - first))
        ]
        rows = len(record["pdg"]) + np.arange(2 * len(rows))
        record = join_rows([record, *daughters])
    return record


def _after_flight(field: MagneticField, mothers: Columns, cm_per_gev: Floats) -> tuple[Floats, Floats]:
    """Return the place and the momentum after a path of the momentum times `cm_per_gev`.

    A charged hyperon flies a few cm, so it follows a helix in the field of its birthplace.
    """
    point, momentum = (np.stack([mothers[name] for name in names]) for names in (ORIGIN, MOMENTUM))
    size, charged = np.linalg.norm(momentum, axis=0), mothers["charge"] != 0
    state = {"position": point, "direction": momentum / size, "momentum": size, "charge": mothers["charge"]}
    flights = Flights.in_field(field, {name: column[..., charged] for name, column in state.items()})
    flights = flights.advanced((size * cm_per_gev)[charged] * flights.sin_theta)
    point = point + momentum * cm_per_gev
    point[:, charged], momentum[:, charged] = flights.position, flights.direction * size[charged]
    return point, momentum


def _draw_modes(rng: np.random.Generator, pdg: Integers) -> Integers:
    """Return the numbers of the first and of the second daughters."""
    codes = np.zeros((2, len(pdg)), np.int64)
    for code, modes in _MODES.items():
        own, shares = np.abs(pdg) == code, np.array(list(modes.values()))
        codes[:, own] = rng.choice(list(modes), own.sum(), p=shares / shares.sum()).T
    return np.where((pdg < 0) & (codes != _PI_ZERO), -codes, codes)
