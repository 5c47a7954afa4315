"""Particles by their number in the Monte Carlo numbering scheme, from Scikit-HEP's `particle`.

That library is imported on first use: a run never needs it, and its tables take 0.2 s to load.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_MEV_PER_GEV, _MM_PER_CM = 1000, 10
_LONG_LIVED, _SHORT_LIVED = 1.0, 100.0  # cm of c tau
_NO_MOTHERS = (0, 21, 110, 990, 9990)  # no particle, the gluon, and the reggeon, pomeron and odderon

K0S, LAMBDA = 310, 3122
V0_DECAYS = {K0S: (211, -211), LAMBDA: (2212, -211), -LAMBDA: (211, -2212)}
"""The positive and the negative daughter of each neutral particle whose decay leaves two tracks."""


class Species(NamedTuple):
    name: str
    mass: float
    """In GeV."""
    charge: int
    c_tau: float
    """In cm; infinite for a stable particle or a nucleus."""
    antiparticle: int


def species_of(code: int) -> Species | None:
    """None for a number that the tables lack, and for what is never free, such as a quark."""
    from particle import InvalidParticle, Particle, ParticleNotFound

    try:
        particle = Particle.from_pdgid(code)
    except (InvalidParticle, ParticleNotFound):
        return None
    if particle.mass is None or (particle.ctau is None and not particle.pdgid.is_nucleus):
        return None
    c_tau = math.inf if particle.ctau is None else particle.ctau / _MM_PER_CM
    antiparticle = code if particle.is_self_conjugate else -code
    return Species(particle.name, particle.mass / _MEV_PER_GEV, _charge(code), c_tau, antiparticle)


def is_long_lived(pdg: NDArray[np.int32]) -> NDArray[np.bool_]:
    """Whether it is a charged particle with a c tau above 1 cm, or a nucleus."""
    return _for_each(pdg, _is_long_lived, np.bool_)


def is_short_lived(code: int) -> bool:
    """Whether it is known to have a c tau under 1 m, and so decays within a tracker. Pions and charged kaons do not."""
    species = species_of(code)
    return species is not None and species.c_tau < _SHORT_LIVED


def has_known_charge(code: int) -> bool:
    """Whether the number says what the charge is, and that is a whole multiple of the proton's."""
    from particle import pdgid

    thirds = pdgid.three_charge(code)
    return thirds is not None and thirds % 3 == 0


def can_be_mother(pdg: NDArray[Any]) -> NDArray[np.bool_]:
    """False for partons, diquarks, and the strings, clusters and pomerons of a generator's own records."""
    return _for_each(pdg, _can_be_mother, np.bool_)


def charge_of(pdg: NDArray[np.int32]) -> NDArray[np.int64]:
    """0 for an invalid number, and for what cannot cross a sensor: quarks, diquarks and gauge bosons."""
    return _for_each(pdg, _charge, np.int64)


def _for_each(pdg: NDArray[np.int32], function: Callable[[int], Any], dtype: type) -> NDArray[Any]:
    codes, inverse = np.unique(pdg, return_inverse=True)
    return np.array([function(code) for code in codes.tolist()], dtype)[inverse]


def _charge(code: int) -> int:
    from particle import pdgid

    thirds = pdgid.three_charge(code) or 0
    return 0 if thirds % 3 or pdgid.is_gauge_boson_or_higgs(code) else thirds // 3


def _can_be_mother(code: int) -> bool:
    from particle import pdgid

    kinds = pdgid.is_quark, pdgid.is_diquark, pdgid.is_generator_specific
    return code not in _NO_MOTHERS and not any(is_kind(code) for is_kind in kinds)


def _is_long_lived(code: int) -> bool:
    from particle import pdgid

    species = species_of(code)
    return _charge(code) != 0 and (species.c_tau > _LONG_LIVED if species else pdgid.is_nucleus(code))
