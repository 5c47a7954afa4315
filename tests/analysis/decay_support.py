"""Simulated collisions with decays of known mass and flight, and the tracks of their daughters."""

from types import SimpleNamespace

import awkward as ak
import numpy as np
from analysis_support import array, fitted

import tracker
from tracker.physics import species_of


def _isotropic(rng, count):
    directions = rng.normal(size=(3, count))
    return directions / np.linalg.norm(directions, axis=0)


def _split(rng, momentum, mass, first, second):
    """Returns the momenta of both products of a two-body decay."""
    own = np.sqrt((mass**2 - (first + second) ** 2) * (mass**2 - (first - second) ** 2)) / (2 * mass)
    at_rest, energy = own * _isotropic(rng, momentum.shape[1]), np.sqrt(mass**2 + (momentum**2).sum(axis=0))
    boosted = at_rest + momentum * ((at_rest * momentum).sum(axis=0) / (energy + mass) + np.hypot(own, first)) / mass
    return boosted, momentum - boosted


def _momenta(rng, count, pt, eta):
    phi = rng.uniform(-np.pi, np.pi, count)
    return rng.uniform(*pt, count) * np.stack([np.cos(phi), np.sin(phi), np.sinh(rng.uniform(*eta, count))])


def decays(config, mass, codes, count, *, flight, pt=(1, 5), eta=(-0.7, 0.7), primaries=6, find=False, seed=1):
    """Each of `count` frames has one decay to the particles `codes`, after a flight within that range in cm.

    The `rows` of the result's tracks are those of the decays whose daughters all have one, and the rest is their truth.
    """
    rng, masses = np.random.default_rng(seed), [species_of(code).mass for code in codes]
    total = rest = _momenta(rng, count, pt, eta)
    length, momenta, left = rng.uniform(*flight, count), [], np.full(count, mass)
    for place, own in enumerate(masses[:-1]):
        least = sum(masses[place + 1 :])
        others = least if place == len(masses) - 2 else least + (left - own - least) * rng.uniform(0.1, 0.9, count)
        (first, rest), left = _split(rng, rest, left, own, others), others
        momenta.append(first)
    momenta += [rest, *(_momenta(rng, count, (0.4, 2), (-0.8, 0.8)) for _ in range(primaries))]
    is_daughter = np.arange(len(momenta)) < len(codes)
    point = length * total / np.linalg.norm(total, axis=0)
    particles = dict(zip(("px", "py", "pz"), np.stack(momenta, axis=-1), strict=True))
    particles |= dict(zip(("vx", "vy", "vz"), point[..., None] * is_daughter, strict=True))
    particles["pdg"] = np.tile([*codes, *np.resize([211, -211], primaries)], (count, 1))
    events = ak.from_regular(ak.zip({name: own.copy() for name, own in particles.items()}))
    simulation = tracker.simulate(config, count, seed, particles=events, noise=0)

    if find:
        result = tracker.reconstruct(simulation.hits, config, threads=1)
        owner = ak.flatten(simulation.hits.particle_id)[result.tracks.hit_index[:, 2]]
        owners = simulation.particles[owner]
    else:
        result, owners = fitted(config, simulation, least_hits=4)
    frame = array(result.tracks.frame)
    place = np.abs(particles["px"][frame] - array(owners.px)[:, None]).argmin(axis=1)
    rows = np.full((count, len(momenta)), -1)
    rows[frame, place] = np.arange(len(frame))
    whole = (rows[:, is_daughter] >= 0).all(axis=1)
    collision = np.stack([array(simulation.collisions[axis]) for axis in "xyz"])
    truth = {"length": length[whole], "point": (collision + point)[:, whole], "momentum": total[:, whole]}
    return SimpleNamespace(
        simulation=simulation, result=result, rows=rows[whole][:, is_daughter], masses=masses, **truth
    )
