"""Writes a HepMC 3 file of toy collisions, each with some pions and with D0 mesons that decay to K pi.

It stands in for a real generator in the study tutorial:  python toy_charm.py charm.hepmc3
"""

import sys
from pathlib import Path

import numpy as np
import pyhepmc
import vector

EVENTS, PIONS, D0S = 200, 12, 3
PION, KAON, PROTON, D0 = 0.139570, 0.493677, 0.938272, 1.86484  # These are masses, in GeV.
C_TAU = 0.123  # This is the mean decay length of a D0, in mm.
BEAM, DECAYED, FINAL = 4, 2, 1
rng = np.random.default_rng(1)


def draw(mass, mean_pt):
    return vector.obj(pt=rng.gamma(2, mean_pt / 2), eta=rng.uniform(-1, 1), phi=rng.uniform(-np.pi, np.pi), mass=mass)


def particle(momentum, pdg, status):
    return pyhepmc.GenParticle((momentum.px, momentum.py, momentum.pz, momentum.energy), pdg, status)


def decay(d0, momentum):
    """Return the vertex at which this D0 decays, isotropically in its rest frame."""
    flight = momentum * (rng.exponential(C_TAU) / D0)
    vertex = pyhepmc.GenVertex((flight.x, flight.y, flight.z, flight.t))
    size = np.sqrt(((D0**2 + KAON**2 - PION**2) / (2 * D0)) ** 2 - KAON**2)
    px, py, pz = size * (direction := rng.normal(size=3)) / np.linalg.norm(direction)
    kaon, sign = vector.obj(px=px, py=py, pz=pz, mass=KAON).boost_p4(momentum), np.sign(d0.pid)
    vertex.add_particle_in(d0)
    vertex.add_particle_out(particle(kaon, -321 * sign, FINAL))
    vertex.add_particle_out(particle(momentum - kaon, 211 * sign, FINAL))
    return vertex


with Path(sys.argv[1]).open("xb") as stream, pyhepmc.open(stream, "w") as file:
    for _ in range(EVENTS):
        event, collision = pyhepmc.GenEvent(pyhepmc.Units.GEV, pyhepmc.Units.MM), pyhepmc.GenVertex()
        event.add_vertex(collision)
        for pz in (6800, -6800):
            collision.add_particle_in(particle(vector.obj(px=0, py=0, pz=pz, mass=PROTON), 2212, BEAM))
        for _ in range(PIONS):
            collision.add_particle_out(particle(draw(PION, 0.7), rng.choice([211, -211]), FINAL))
        for _ in range(D0S):
            momentum = draw(D0, 3.0)
            collision.add_particle_out(d0 := particle(momentum, rng.choice([421, -421]), DECAYED))
            event.add_vertex(decay(d0, momentum))
        file.write(event)
