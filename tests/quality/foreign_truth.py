"""One small simulation as other programs would store it, with clusters that several particles share."""

from dataclasses import dataclass, replace
from functools import cache

import awkward as ak
import numpy as np
import uproot
from quality_truth import in_memory, perfect_result

import tracker

ITS2 = tracker.load_config("its2")
FRAMES = 2
PARTS = ("vertex_primary", "vertex_secondary", "particle", "generation", "sub_particle")


@dataclass(frozen=True)
class Truth:
    """Simulated hit `i` was left by the particle `particle[i]` in the cluster `hit[i]`. All is sorted by frame."""

    hits: dict
    particles: dict
    hit: np.ndarray
    particle: np.ndarray

    def barcodes(self):
        count = len(self.particles["frame"])
        generation = ~self.particles["primary"]
        return np.stack(
            [np.ones(count), np.zeros(count), places(self.particles["frame"]) + 1, generation, generation], 1
        ).astype(np.int64)

    def packed(self):
        return (self.barcodes() << [52, 40, 24, 16, 0]).sum(axis=1)

    def by_hit(self, values):
        return ak.unflatten(values[self.particle], np.bincount(self.hit, minlength=len(self.hits["x"])))


@cache
def simulated(frames=FRAMES):
    return tracker.simulate(ITS2, frames=frames, seed=3, multiplicity=30 // frames, pileup=1, pt=(0.8, 1.4))


def perfect_tracks(frames=FRAMES):
    return in_memory(perfect_result(simulated(frames)))


def plain_truth(frames=FRAMES):
    simulation = simulated(frames)
    hits = {name: np.asarray(ak.flatten(simulation.hits[name])) for name in ("x", "y", "z", "layer", "particle_id")}
    hits["frame"] = np.repeat(np.arange(frames), ak.num(simulation.hits.x))
    particles = {name: np.asarray(simulation.particles[name]) for name in simulation.particles.fields}
    hit = np.flatnonzero(hits["particle_id"] >= 0)
    return Truth(hits, particles, hit, hits["particle_id"][hit].astype(np.int64))


def shared_truth(frames=FRAMES, seed=0):
    """A soft electron shares a third of the clusters, and a particle makes two steps in others, in any order."""
    truth, rng = plain_truth(frames), np.random.default_rng(seed)
    shared, count = np.arange(0, len(truth.hit), 3), len(truth.particles["frame"])
    electrons = {name: column[truth.particle[shared]] for name, column in truth.particles.items()}
    electrons |= {f"v{axis}": truth.hits[axis][truth.hit[shared]] for axis in "xyz"}
    electrons |= {"primary": np.zeros(len(shared), bool), "px": electrons["px"] / 500, "py": electrons["py"] / 500}
    particles = {name: np.append(column, electrons[name]) for name, column in truth.particles.items()}
    rows = np.argsort(particles["frame"], kind="stable")
    hit = np.concatenate([truth.hit, truth.hit[shared], truth.hit[::4]])
    particle = np.argsort(rows)[np.concatenate([truth.particle, count + np.arange(len(shared)), truth.particle[::4]])]
    order = np.lexsort((rng.random(len(hit)), hit))
    return replace(truth, particles=taken(particles, rows), hit=hit[order], particle=particle[order])


def taken(table, rows):
    return {name: column[rows] for name, column in table.items()}


def places(frame):
    return np.arange(len(frame)) - np.searchsorted(frame, frame)


def write_root(path, **trees):
    """Only an RNTuple can take lists of strings or of lists from uproot."""
    with uproot.recreate(path) as file:
        for name, table in trees.items():
            columns = {key: ak.to_packed(ak.Array(column)) for key, column in table.items()}
            if name == "podio_metadata" or any(column.ndim > 2 for column in columns.values()):
                file.mkrntuple(name, columns)
            else:
                file.mktree(name, {key: column.type.content for key, column in columns.items()}).extend(columns)
    return str(path)


def write_csv(path, columns):
    rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in [columns, *rows]))
    return str(path)


def acts_particles(truth):
    own = truth.particles
    lengths = {f"v{axis}": 10 * own[f"v{axis}"] for axis in "xyz"}
    return {"event_id": own["frame"], "q": own["charge"], **lengths, **{f"p{a}": own[f"p{a}"] for a in "xyz"}}


def acts_measurements(truth, prefix="rec_g"):
    position = {prefix + axis: 10 * truth.hits[axis] for axis in "xyz"}
    return position | {"event_nr": truth.hits["frame"], "geometry_id": truth.hits["layer"].astype(np.uint64) << 36}


def members(name, frame, **columns):
    """Returns the branches of a podio collection or relation, whose objects lie in these frames."""
    counts = np.bincount(frame, minlength=FRAMES)
    whole = {key.replace("__", "."): np.broadcast_to(value, len(frame)).copy() for key, value in columns.items()}
    return {f"{name}.{key}": ak.unflatten(values, counts) for key, values in whole.items()}


def mc_particles(name, particles):
    lengths = {f"vertex__{axis}": 10 * particles[f"v{axis}"] for axis in "xyz"}
    momenta = {f"momentum__{axis}": particles[f"p{axis}"] for axis in "xyz"}
    status = particles["primary"].astype(np.int32)
    return members(name, particles["frame"], generatorStatus=status, charge=particles["charge"], **lengths, **momenta)


def podio_hits(name, hits, **more):
    return members(name, hits["frame"], cellID=0, **{f"position__{a}": 10 * hits[a] for a in "xyz"}, **more)


def write_podio(path, events, ids):
    metadata = {"podio_metadata": {"m_names": [list(ids)], "m_collectionIDs": [list(ids.values())]}} if ids else {}
    return write_root(path, events=events, **metadata)
