"""Tables of simulated particles and collisions, brought into the native form. Only evaluation reads them."""

import re
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.config import UNITS_PER_CM
from tracker.data import Columns
from tracker.errors import TrackerError
from tracker.io.formats._names import listing
from tracker.io.formats._paths import base_name, is_url, split_tree
from tracker.io.formats._table import Table, TableFile
from tracker.io.hits._framing import HitPerEntry
from tracker.io.hits._layouts import NATIVE, distinct_rows
from tracker.io.hits._source import Source, find_tree, open_file
from tracker.io.truth._barcodes import barcode_columns, unpack_barcode
from tracker.io.truth._companions import csv_companions, first_of, in_same_folder
from tracker.io.truth._labels import HitLabels, Keys, whole_numbers
from tracker.physics import charge_of, is_long_lived


@dataclass(frozen=True)
class StoredParticles:
    """A table of particles as the file has it, but in cm."""

    place: str
    frame: NDArray[np.int64]
    keys: Keys
    ids_are_local: bool
    columns: Columns
    collisions: Columns | None

    def keys_shared_with(self, labels: HitLabels) -> list[str]:
        shared = [name for name in self.keys if name in labels.keys]
        if not shared:
            raise TrackerError(f"{self.place}: there is no particle id of the kind that the hits have")
        return [name for name in ("collection", "id") if name in shared] if "id" in shared else shared


def owners(labels: HitLabels, frame: NDArray[np.int64], particles: StoredParticles) -> NDArray[np.int64]:
    """The particle's row for each label, given the frame of its hit, or -1 if the table does not list it."""
    shared = particles.keys_shared_with(labels)
    theirs: list[NDArray[Any]] = [particles.keys[name] for name in shared]
    ours: list[NDArray[Any]] = [labels.keys[name] for name in shared]
    count = len(particles.frame)
    # Ids that start again in each frame need the frame to tell them apart.
    if particles.ids_are_local or len(distinct_rows(theirs)[0]) < count:
        theirs, ours = [particles.frame, *theirs], [frame, *ours]
    # Each column in turn refines the groups of particles that agree so far. Only the particles are sorted, since the
    # hits are many more.
    group, wanted = np.zeros(count, np.int64), np.zeros(len(frame), np.int64)
    for their_key, our_key in zip(theirs, ours, strict=True):
        values, rank = np.unique(their_key, return_inverse=True)
        groups, group = np.unique(group * len(values) + rank, return_inverse=True)
        place = _places(our_key, values)
        wanted = _places(np.where((wanted < 0) | (place < 0), -1, wanted * len(values) + place), groups)
    row = np.full(count + 1, -1, np.int64)
    row[group] = np.arange(count)
    return row[wanted]


def _places(wanted: NDArray[np.int64], rising: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return where each wanted value is among the `rising` ones, or -1."""
    if len(rising) and int(rising[-1]) - int(rising[0]) == len(rising) - 1:
        return np.where((wanted >= rising[0]) & (wanted <= rising[-1]), wanted - rising[0], -1)
    place = np.searchsorted(rising, wanted)
    return np.where((place < len(rising)) & (np.append(rising, 0)[place] == wanted), place, -1)


_SPELLINGS = {
    "pdg": ("pdg", "pdg_id", "particle_type", "mPdgCode"),
    "charge": ("charge", "q"),
    **{f"p{axis}": (f"p{axis}", f"momentum.{axis}", f"mStartVertexMomentum{axis}") for axis in "xyz"},
    **{f"v{axis}": (f"v{axis}", f"vertex.{axis}", f"mStartVertexCoordinates{axis}") for axis in "xyz"},
    "primary": ("primary",),
    "collision": ("collision",),
    "status": ("generatorStatus",),
    "mother": ("mMotherTrackId",),
    "process": ("mProp",),
}
_PRIMARY_DISTANCE = 0.1  # cm from the collision: beyond most charm and beauty decays, short of most strange ones


def locate_particles(source: Source, stack: ExitStack) -> tuple[TableFile, Table] | None:
    """Among the hits file's own trees, or in the files that its layout puts beside it, which `stack` closes."""
    if source.settings.particles is not None:
        return _named_table(source, source.settings.particles, stack)
    for file in (source.file, None):
        file = file or stack.enter_context(first_of(_companion_names(source)))
        if file is not None and (table := _particle_table(file, source.table)) is not None:
            return file, table
    return None


def _named_table(source: Source, name: str, stack: ExitStack) -> tuple[TableFile, Table]:
    if (tree := find_tree(source.file, name)) is not None:
        return source.file, source.file.table(tree)
    path, tree = split_tree(name)
    file = stack.enter_context(closing(open_file(path)))
    table = file.table(tree) if tree in file.trees else _particle_table(file, source.table)
    if table is None:
        raise TrackerError(f"{name}: has no table of particles with momenta (input.particles)")
    return file, table


def _companion_names(source: Source) -> list[str]:
    path, layout = source.file.path, source.mapping.layout.name
    if source.mapping.layout.is_acts_arrow:
        # ACTS gives each table a folder, with files like simhits/simhits_000000-001000.parquet.
        whole = path if is_url(path) else Path(path).absolute().as_posix()
        shard = re.fullmatch(r"(.*/)[^/]+/[^/]*(_\d+-\d+\.parquet)", whole)
        return [f"{shard[1]}particles{suffix}/particles{shard[2]}" for suffix in ("", ".parquet")] if shard else []
    if source.table.tree is None:
        return csv_companions(path, "particles_simulated", "particles", "particles_initial")
    if layout == "o2-its":
        stem, found, _ = base_name(path).partition("_HitsITS.root")
        return in_same_folder(path, f"{stem}_Kine.root") if found else []
    is_acts = layout.startswith("acts")
    return in_same_folder(path, "particles_simulation.root", "particles.root") if is_acts else []


def _particle_table(file: TableFile, hits: Table) -> Table | None:
    beside = (hits.tree or "").rpartition("/")[0] + "/particles"
    for name in (beside, "particles", hits.tree or "", ""):
        if (tree := find_tree(file, name)) is not None and (table := file.table(tree)) is not hits:
            return table
        if tree is not None and _prefix(file.table(tree)):
            return file.table(tree)
    return None


def _prefix(table: Table) -> str:
    """The collection of particles, where the table has several collections."""
    found = [f"{name}." for member in ("generatorStatus", "mPdgCode") for name in table.collections_with(member)]
    return "MCParticles." if "MCParticles." in found else found[0] if found else ""


def read_particles(
    source: Source, file: TableFile, table: Table, frame_ids: NDArray[np.int64], collections: dict[str, int]
) -> StoredParticles | None:
    """`collections` has the names and ids of those to read from a podio file, and is empty for other files."""
    if not collections:
        return _read_collection(source, file, table, frame_ids, _prefix(table))
    parts = []
    for name, number in collections.items():
        if (part := _read_collection(source, file, table, frame_ids, f"{name}.")) is None:
            return None
        parts.append(replace(part, keys=part.keys | {"collection": np.full(len(part.frame), number)}))
    keys, columns = _joined([part.keys for part in parts]), _joined([part.columns for part in parts])
    return replace(parts[0], frame=np.concatenate([part.frame for part in parts]), keys=keys, columns=columns)


def _joined(tables: list[Columns]) -> Columns:
    shared = (name for name in tables[0] if all(name in table for table in tables))
    return {name: np.concatenate([table[name] for table in tables]) for name in shared}


def _read_collection(
    source: Source, file: TableFile, table: Table, frame_ids: NDArray[np.int64], prefix: str
) -> StoredParticles | None:
    names = {role: table.find(*(prefix + name for name in names)) for role, names in _SPELLINGS.items()}
    if not (names["px"] and names["py"] and names["pz"]):
        if source.settings.particles is None:
            return None
        raise TrackerError(f"{table.place}: particles need px, py and pz; it has {listing(table.columns)}")
    lead = table.read_all(names["px"])

    def read(column: str) -> NDArray[Any]:
        values = table.read_all(column).values
        if len(values) != len(lead.values):
            raise TrackerError(f"{table.place}: branches of unequal length: {column!r} and {names['px']!r}")
        return values.astype(values.dtype.newbyteorder("="))

    columns = {role: read(column) for role, column in names.items() if column}
    for role in columns.keys() & {"vx", "vy", "vz"}:
        columns[role] = _in_cm(source, columns[role])
    entry = np.repeat(np.arange(table.n_entries), 1 if lead.offsets is None else np.diff(lead.offsets))
    is_native = source.mapping.layout is NATIVE
    barcode = {} if is_native or prefix else barcode_columns(table)
    keys = {part: whole_numbers(table, column, read(column)) for part, column in barcode.items()}
    if not prefix and (column := table.find(source.settings.particle_id or "particle_id", "particle_id")):
        packed = whole_numbers(table, column, read(column))
        is_row = source.mapping.layout.is_acts_arrow
        keys = {"id": packed, **({} if is_native or is_row else unpack_barcode(packed)), **keys}
        if is_row and "primary" in columns:
            # There it marks the generator's particles, from which the collisions are then found.
            columns["status"] = columns.pop("primary")
    elif not keys:
        keys = {"id": np.arange(len(entry)) - (0 if lead.offsets is None else lead.offsets[entry])}
    frame = _frames(source, table, entry, lead.offsets is not None, frame_ids)
    collisions = _collisions(source, file, table) if "collision" in columns else None
    return StoredParticles(table.place, frame, keys, lead.offsets is not None or not is_native, columns, collisions)


def _in_cm(source: Source, lengths: NDArray[Any]) -> NDArray[np.float32]:
    return (lengths.astype(np.float64) / UNITS_PER_CM[source.mapping.unit]).astype(np.float32)


def _frames(
    source: Source, table: Table, entry: NDArray[np.int64], is_jagged: bool, frame_ids: NDArray[np.int64]
) -> NDArray[np.int64]:
    column = None if table is source.table else table.find(source.mapping.frame or "frame", *NATIVE.frames)
    if column is not None and not table.reader(column).is_jagged:
        if isinstance(source.framing, HitPerEntry) and source.framing.is_renumbered:
            raise TrackerError(
                f"{table.place}: the ids in {column!r} repeat, so the particles of a frame are ambiguous. "
                "Evaluate the files or runs that it was joined from"
            )
        return whole_numbers(table, column, table.read_all(column).values)[entry]
    if is_jagged and table.n_entries == len(frame_ids):
        return frame_ids[entry]
    if not is_jagged and len(frame_ids) == 1:
        return np.full(len(entry), frame_ids[0])
    raise TrackerError(f"{table.place}: there is no {table.noun} 'frame' or 'event' to match particles to frames")


def _collisions(source: Source, file: TableFile, particles: Table) -> Columns | None:
    tree = find_tree(file, (particles.tree or "").rpartition("/")[0] + "/collisions")
    if tree is None or not (table := file.table(tree)).has("frame", "x", "y", "z"):
        return None
    frame, *position = (table.read_all(table.require(name, "")).values for name in ("frame", "x", "y", "z"))
    lengths = {axis: _in_cm(source, values) for axis, values in zip("xyz", position, strict=True)}
    return {"collision": np.arange(len(frame)), "frame": frame.astype(np.int64), **lengths}


def complete(particles: StoredParticles, owner: NDArray[np.int64]) -> tuple[NDArray[np.bool_], Columns, Columns | None]:
    """Which particles are kept (the charged ones, and all that own a hit), their native columns, and the collisions."""
    given, count = particles.columns, len(particles.frame)
    columns = {
        name: given.get(name, np.zeros(count)).astype(np.float32) for name in ("px", "py", "pz", "vx", "vy", "vz")
    }
    pdg = given.get("pdg", np.zeros(count)).astype(np.int32)
    if "charge" not in given and "pdg" not in given:
        raise TrackerError(f"{particles.place}: particles need a charge, in 'charge', 'q' or 'pdg'")
    charge = np.rint(np.nan_to_num(given["charge"])) if "charge" in given else charge_of(pdg)
    collisions: Columns | None = particles.collisions
    if "primary" in given:
        primary, collision = given["primary"].astype(bool), given.get("collision", np.full(count, -1))
    else:
        primary, collision, collisions = _find_collisions(particles, np.stack([columns[f"v{a}"] for a in "xyz"], 1))
    columns |= {"frame": particles.frame, "collision": collision.astype(np.int64), "pdg": pdg, "primary": primary}
    columns["charge"] = np.clip(charge, -128, 127).astype(np.int8)
    kept = charge != 0
    kept[owner[owner >= 0]] = True
    kept_columns = {name: values[kept] for name, values in columns.items()}
    return kept, {"particle_id": np.arange(kept.sum()), **kept_columns}, collisions


def _find_collisions(
    particles: StoredParticles, vertex: NDArray[np.float32]
) -> tuple[NDArray[np.bool_], NDArray[np.int64], Columns]:
    """A collision lies at the median origin of its generated particles. Those that start near it are primary."""
    given, keys = particles.columns, particles.keys
    zeros = np.zeros(len(vertex), np.int64)
    generated = (keys.get("generation", zeros) == 0) & (given.get("status", zeros + 1) == 1)
    if "mother" in given and "pdg" in given:
        # O2 keeps the process that made a particle in bits 1 to 6 of mProp; 0 is the generator.
        generated &= (given["process"] >> 1) & 63 == 0 if "process" in given else given["mother"] < 0
        # It also keeps the generator's resonances, which never reach a sensor.
        generated &= is_long_lived(given["pdg"])
    distinct, collision = distinct_rows([particles.frame, given.get("collision", keys.get("vertex_primary", zeros))])
    any_generated = np.bincount(collision, generated, len(distinct)) > 0
    voters = np.flatnonzero(generated | ~any_generated[collision])
    counts = np.bincount(collision[voters], minlength=len(distinct))
    middle = np.cumsum(counts) - counts + counts // 2
    position = np.stack([axis[np.lexsort((axis, collision[voters]))][middle] for axis in vertex[voters].T], axis=1)
    primary = generated & (np.linalg.norm(vertex - position[collision], axis=1) < _PRIMARY_DISTANCE)
    lengths = dict(zip("xyz", position.T, strict=True))
    return primary, collision, {"collision": np.arange(len(distinct)), "frame": distinct[:, 0], **lengths}
