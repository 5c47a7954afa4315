"""Turns a generator's records of collisions into the particles to transport, and the decays that made them."""

from collections import Counter

import numpy as np

from tracker.arrays import Floats, Integers, Mask
from tracker.config import Config
from tracker.data import Columns, take_rows
from tracker.detector import magnetic_field
from tracker.io import BEAM_STATUS, NO_MOTHER
from tracker.physics import can_be_mother, charge_of, has_known_charge, is_short_lived, species_of
from tracker.simulation._decays import (
    DECAY_POINT,
    MOMENTUM,
    NO_DECAY,
    ORIGIN,
    STRANGE_HADRONS,
    decay_strange_hadrons,
    properties,
)

FINAL_STATUS, DOCUMENTATION_STATUS = 1, 3
MOST_CHARGE = 127
"""The file's column holds no larger charge."""
_LEAST_PT = 1e-6  # Below so many GeV a particle goes down the beam pipe, and has no azimuth.
_LEAST_FLIGHT = 1e-4  # A particle that decays within so many cm is a resonance, or an earlier state of another.
_PRIMARY_DISTANCE = 0.1  # A primary starts within so many cm of its collision, as in the truth of other programs.
_TO_PHOTONS = (111,)  # It loses the tracker next to nothing if the generator leaves these undecayed.


def particles_and_decays(
    rng: np.random.Generator, config: Config, record: Columns, collisions: Columns, unused: Counter[int]
) -> tuple[Columns, Columns]:
    """Return the charged particles that may cross a layer, and the decays of all their ancestors.

    `record` has the columns of `read_hepmc` for several events, and the `collision` of each row. Its `mother` counts
    through all of them. Final particles that the model cannot treat in full are counted in `unused`, by their number.
    """
    record = _at_collisions(_with_species(record), collisions)
    is_final = (record["status"] == FINAL_STATUS) & ~_has_daughters(record) & _leaves_the_axis(record)
    _count_unused(record, is_final, unused)
    record = decay_strange_hadrons(rng, magnetic_field(config), record, np.flatnonzero(is_final))

    decays, end = _has_daughters(record), _decay_points(record)
    start = np.stack([record[name] for name in ORIGIN])
    flight = np.where(decays, np.linalg.norm(end - start, axis=0), np.inf)
    gets_to_a_layer = (np.hypot(*end[:2]) >= min(layer.r[0] for layer in config.layers)) & (flight > _LEAST_FLIGHT)
    is_free = np.where(decays, gets_to_a_layer & (record["status"] != BEAM_STATUS), record["status"] == FINAL_STATUS)
    is_free &= record["status"] != DOCUMENTATION_STATUS
    is_charged = (record["charge"] != 0) & (np.abs(record["charge"]) <= MOST_CHARGE)
    rows = np.flatnonzero(is_free & is_charged & _leaves_the_axis(record))
    rows = rows[np.argsort(record["collision"][rows], kind="stable")]

    mother = _true_mothers(record)
    ancestors = _ancestors(mother, rows)
    ancestors = ancestors[np.argsort(record["collision"][ancestors], kind="stable")]
    record["decay_id"] = _numbered(ancestors, len(mother))[mother]
    record["mother_pdg"] = np.append(record["pdg"], 0)[mother]
    collision = np.stack([collisions[axis] for axis in "xyz"])[:, record["collision"]]
    record["primary"] = np.linalg.norm(start - collision, axis=0) < _PRIMARY_DISTANCE

    particles = take_rows(record, rows) | {"lifetime_path": _paths(record, rows, flight, rng)}
    mothers = take_rows(record, ancestors) | dict(zip(DECAY_POINT, end[:, ancestors], strict=True))
    mothers["mother_decay_id"] = mothers.pop("decay_id")
    mothers["n_daughters"] = np.bincount(record["mother"] + 1, minlength=len(mother) + 1)[ancestors + 1]
    return particles, mothers


def describe_unused(unused: Counter[int]) -> list[str]:
    """Return a sentence for each way in which the counted particles fall short."""
    causes: dict[str, list[str]] = {}
    for code, count in unused.most_common():
        if (species := species_of(code)) and is_short_lived(code):
            cause = "the generator left these short-lived particles undecayed, so they have no daughters"
        else:
            cause = "these particles are left out, since their numbers give no charge that a free particle can have"
        causes.setdefault(cause, []).append(f"{count:,} of {code}" + (f" ({species.name})" if species else ""))
    return [f"{cause}: {', '.join(kinds[:5])}{', ...' * (len(kinds) > 5)}" for cause, kinds in causes.items()]


def _with_species(record: Columns) -> Columns:
    """Add the charge unless it is given, and take the tables' mass where the record has none."""
    mass = np.where(record["mass"] > 0, record["mass"], properties(record["pdg"])[0])
    return {"charge": charge_of(record["pdg"])} | record | {"mass": mass}


def _at_collisions(record: Columns, collisions: Columns) -> Columns:
    row = record["collision"]
    moved = {f"v{axis}": record[f"v{axis}"] + collisions[axis][row] for axis in "xyz"}
    return record | moved | {"frame": collisions["frame"][row]}


def _has_daughters(record: Columns) -> Mask:
    return np.bincount(record["mother"] + 1, minlength=len(record["mother"]) + 1)[1:] > 0


def _leaves_the_axis(record: Columns) -> Mask:
    return np.asarray(np.hypot(record["px"], record["py"]) > _LEAST_PT)


def _count_unused(record: Columns, is_final: Mask, unused: Counter[int]) -> None:
    codes, first, counts = np.unique(record["pdg"][is_final], return_index=True, return_counts=True)
    for code, charge, count in zip(codes.tolist(), record["charge"][is_final][first], counts.tolist(), strict=True):
        is_undecayed = is_short_lived(code) and code not in (*STRANGE_HADRONS, *_TO_PHOTONS)
        if is_undecayed or abs(charge) > MOST_CHARGE or not (charge or has_known_charge(code)):
            unused[code] += count


def _decay_points(record: Columns) -> Floats:
    """Return the rows x, y and z of the place where each particle's daughters start, or 0 if it has none."""
    end, daughters = np.zeros((3, len(record["mother"]))), record["mother"] != NO_MOTHER
    end[:, record["mother"][daughters]] = [record[name][daughters] for name in ORIGIN]
    return end


def _paths(record: Columns, rows: Integers, flight: Floats, rng: np.random.Generator) -> Floats:
    """Return the path in cm after which each particle is gone. A short-lived one needs no daughters to end."""
    path, pdg = flight[rows], record["pdg"][rows]
    fades = np.isinf(path) & np.isin(pdg, [code for code in np.unique(pdg).tolist() if is_short_lived(code)])
    mass, _, c_tau = properties(pdg[fades])
    momentum = np.linalg.norm([record[name][rows[fades]] for name in MOMENTUM], axis=0)
    path[fades] = momentum / mass * rng.exponential(c_tau)
    return path


def _true_mothers(record: Columns) -> Integers:
    """Return the row of the particle in whose decay each one was made, or NO_MOTHER.

    A generator lists a particle anew whenever it radiates or recoils, so a mother of the same species is the particle
    itself. Beams, partons and strings are no mothers.
    """
    mother, pdg = record["mother"], record["pdg"]
    is_copy = (mother != NO_MOTHER) & (pdg[mother] == pdg)
    original = np.where(is_copy, mother, np.arange(len(pdg)))
    for _ in range(len(pdg).bit_length()):  # Each round doubles the number of steps back.
        if np.array_equal(original, original := original[original]):
            break
    mother = mother[original]
    is_real = can_be_mother(pdg) & (record["status"] != BEAM_STATUS)
    return np.where((mother != NO_MOTHER) & is_real[mother] & (pdg[mother] != pdg), mother, NO_MOTHER)


def _ancestors(mother: Integers, rows: Integers) -> Integers:
    is_listed = np.zeros(len(mother) + 1, bool)
    is_listed[NO_MOTHER] = True
    while len(rows := np.unique(mother[rows][~is_listed[mother[rows]]])):
        is_listed[rows] = True
    return np.flatnonzero(is_listed[:-1])


def _numbered(rows: Integers, count: int) -> Integers:
    """Return for each of `count` rows its place in `rows`. All others have NO_DECAY, and so has the index -1."""
    places = np.full(count + 1, NO_DECAY)
    places[rows] = np.arange(len(rows))
    return places
