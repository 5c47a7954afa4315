"""One small simulation in each kind of file that `tracker` reads. A writer returns the path of the hits."""

from functools import cache

import awkward as ak
import numpy as np
from input_files import ITS2, as_records, write, write_csv, write_parquet

import tracker

RESOLUTION = 5e-3  # mm
PARTS = ("vertex_primary", "vertex_secondary", "particle", "generation", "sub_particle")
CSV_PARTS = [f"particle_id_{part}" for part in ("pv", "sv", "part", "gen", "subpart")]


class Table(dict):
    """Flat columns, sorted by their column `frame`."""

    def only(self, keep):
        return Table({name: values[keep] for name, values in self.items()})

    def lists(self, columns):
        return {name: ak.unflatten(values, np.bincount(self["frame"])) for name, values in columns.items()}

    def named(self, *names, **renamed):
        return {name: self[name] for name in names} | {name: self[old] for name, old in renamed.items()}

    def in_mm(self, prefix, old=""):
        return {prefix + axis: 10 * self[old + axis] for axis in "xyz"}

    def same(self, value):
        return np.full(len(self["frame"]), value)


@cache
def simulated():
    """Returns the hits and the particles of two frames. In both, `row` is the particle's number within its frame."""
    simulation = tracker.simulate(ITS2, 2, seed=2, multiplicity=45, noise=0, pt=(1.0, 2.0), eta=(-0.6, 0.6), pdg=13)
    particles = Table({name: np.asarray(simulation.particles[name]) for name in simulation.particles.fields})
    particles["row"] = particles["particle_id"] - np.searchsorted(particles["frame"], particles["frame"])
    hits = Table({name: np.asarray(ak.flatten(simulation.hits[name])) for name in (*"xyz", "layer", "particle_id")})
    hits |= {name: particles[name][hits["particle_id"]] for name in ("frame", "row")}
    hits |= {"volume_id": 8 + hits["layer"] // 3, "layer_id": 2 + 2 * (hits["layer"] % 3)}
    hits["geometry_id"] = hits["volume_id"].astype(np.int64) << 56 | hits["layer_id"].astype(np.int64) << 36
    return hits, particles


def first_event():
    return [table.only(table["frame"] == 0) for table in simulated()]


def native_particles(particles):
    return particles.named("particle_id", "frame", "pdg", "charge", "px", "py", "pz", "vx", "vy", "vz")


def native(folder, rntuple=False):
    hits, particles = simulated()
    columns = hits.lists(hits.named(*"xyz", "layer", "particle_id"))
    return write(folder / "hits.root", columns, rntuple=rntuple, others={"particles": native_particles(particles)})


def flat_tree(folder):
    hits, particles = simulated()
    hits = hits.only(np.argsort(hits["layer"], kind="stable"))
    columns = hits.named(*"xyz", "layer", "particle_id", event="frame")
    return write(folder / "hits.root", columns, "clusters", others={"particles": native_particles(particles)})


def csv(folder):
    hits, particles = simulated()
    write_csv(folder / "particles.csv", native_particles(particles))
    return write_csv(folder / "hits.csv", hits.named("frame", *"xyz", "layer", "particle_id"))


def parquet(folder):
    hits = simulated()[0]
    return write_parquet(folder / "hits.parquet", hits.lists(hits.named(*"xyz", "layer", "particle_id")))


def barcode(table, names):
    return dict(zip(names, [table.same(1), table.same(0), table["row"] + 1, table.same(0), table.same(0)], strict=True))


def packed(table):
    return 1 << 52 | (table["row"].astype(np.int64) + 1) << 24


def acts_particles(particles):
    return particles.named("px", "py", "pz", particle_type="pdg", q="charge") | particles.in_mm("v", "v")


def variances(hits, *names):
    return dict.fromkeys(names, hits.same(RESOLUTION**2))


def acts_csv(folder, kind):
    hits, particles = first_event()
    rows, place = np.arange(len(hits["x"])), hits.named("geometry_id")
    measured = {"measurement_id": rows} | place
    tables = {
        "particles_simulated": barcode(particles, CSV_PARTS) | acts_particles(particles),
        "hits": barcode(hits, CSV_PARTS) | place | hits.in_mm("t") | {"index": hits["layer"]},
        "measurements": measured | variances(hits, "var_local0", "var_local1") | hits.in_mm("global_"),
        "spacepoint": measured | hits.in_mm("") | variances(hits, "var_r", "var_z"),
        "measurement-simhit-map": {"measurement_id": rows, "hit_id": rows},
    }
    paths = {name: write_csv(folder / f"event000000000-{name}.csv", columns) for name, columns in tables.items()}
    return paths[kind]


def acts_root(folder, kind):
    hits, particles = simulated()
    columns = particles.lists(barcode(particles, PARTS) | acts_particles(particles))
    write(folder / "particles.root", {"event_id": [0, 1]} | columns, "particles")
    place = hits.named("volume_id", "layer_id")
    tables = {
        "hits": hits.named(event_id="frame") | place | hits.in_mm("t") | barcode(hits, [f"barcode_{p}" for p in PARTS]),
        "measurements": hits.named(event_nr="frame")
        | place
        | hits.in_mm("rec_g")
        | variances(hits, "var_loc0", "var_loc1")
        | {"particles": packed(hits)[:, None].tolist()},
        "spacepoints": hits.named("geometry_id", event_id="frame") | hits.in_mm("") | variances(hits, "var_r", "var_z"),
    }
    return write(folder / f"{kind}.root", tables[kind], kind)


def acts_parquet(folder):
    """Each particle also crosses a sensor that is not digitised, and some crossings have no particle."""
    hits, particles = simulated()
    is_extra = hits["layer"] == 6
    hits = hits.only(np.repeat(np.arange(len(is_extra)), 1 + is_extra))
    lacking = np.r_[False, np.diff(hits["x"]) == 0]
    columns = {axis: np.where(lacking, np.nan, values) for axis, values in hits.in_mm("").items()} | hits.in_mm("true_")
    columns |= hits.named("volume_id", "layer_id") | {"surface_id": hits.same(1)}
    columns["particle_id"] = np.where(lacking & (hits["row"] % 2 == 1), -1, hits["row"]).astype(np.uint64)
    own = particles.named("px", "py", "pz", "charge", "primary", particle_id="row", pdg_id="pdg")
    own |= particles.in_mm("v", "v") | {"vertex_primary": particles.same(1)}
    for name, lists in (("particles", particles.lists(own)), ("simhits", hits.lists(columns))):
        (folder / name).mkdir()
        path = folder / name / f"{name}_000000-001000.parquet"
        ak.to_parquet(ak.zip({"event_id": [0, 1]} | lists, depth_limit=1), path, extensionarray=False)
    return str(path)


def trackml(folder):
    hits, particles = first_event()
    ids = {"hit_id": 1 + np.arange(len(hits["x"]))}
    write_csv(folder / "event000000000-truth.csv", ids | {"particle_id": packed(hits), "weight": hits.same(1.0)})
    write_csv(folder / "event000000000-particles.csv", {"particle_id": packed(particles)} | acts_particles(particles))
    columns = ids | hits.in_mm("") | hits.named("volume_id", "layer_id") | {"module_id": ids["hit_id"] % 5}
    return write_csv(folder / "event000000000-hits.csv.gz", columns)


def o2(folder):
    hits, particles = simulated()
    kine = particles.named(mPdgCode="pdg") | {"mMotherTrackId": particles.same(-1)}
    columns = {"mDetectorID": np.array([0, 108, 252, 432, 3120, 6480, 14712])[hits["layer"]], "mTrackID": hits["row"]}
    for axis in "xyz":
        kine[f"mStartVertexMomentum{axis.upper()}"] = particles[f"p{axis}"]
        kine[f"mStartVertexCoordinates{axis.upper()}"] = particles[f"v{axis}"]
        columns |= {f"{point}.fCoordinates.f{axis.upper()}": hits[axis] for point in ("mPos", "mPosStart")}
    write(folder / "o2sim_Kine.root", particles.lists(prefixed("MCTrack", kine)), "o2sim")
    return write(folder / "o2sim_HitsITS.root", hits.lists(prefixed("ITSHit", columns)), "o2sim")


def prefixed(prefix, columns):
    return {f"{prefix}.{name}": values for name, values in columns.items()}


def edm4hep(folder, with_errors):
    """Simulated hits in a TTree, or also measured ones with their errors and links, in an RNTuple."""
    hits, particles = simulated()
    own = (
        particles.named("charge", PDG="pdg") | {"generatorStatus": particles.same(1)} | particles.in_mm("vertex.", "v")
    )
    own |= {f"momentum.{axis}": particles[f"p{axis}"] for axis in "xyz"}
    place = hits.in_mm("position.") | {"cellID": hits["layer"].astype(np.uint64) << np.uint64(8)}
    columns = prefixed("Sim", place | {"pathLength": hits.same(0.05)})
    columns |= prefixed("_Sim_particle", {"index": hits["row"], "collectionID": hits.same(1)})
    if with_errors:
        index = np.arange(len(hits["x"])) - np.searchsorted(hits["frame"], hits["frame"])
        columns |= prefixed("Rec", place | variances(hits, "positionError.xx", "positionError.yy"))
        columns |= prefixed("_Links_from", {"index": index, "collectionID": hits.same(3)})
        columns |= prefixed("_Links_to", {"index": index, "collectionID": hits.same(2)})
    events = hits.lists(columns) | particles.lists(prefixed("MCParticles", own))
    metadata = {"podio_metadata": {"m_names": [["MCParticles", "Sim", "Rec"]], "m_collectionIDs": [[1, 2, 3]]}}
    if with_errors:
        return write(folder / "rec.root", as_records(events), "events", rntuple=True, others=metadata)
    return write(folder / "sim.root", events, "events")
