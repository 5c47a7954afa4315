"""Opens a tracks file: ours, one that `hadd` has joined from ours, or another program's with the same branch names."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np

from tracker.config import Config
from tracker.data import RESULT_TABLES
from tracker.errors import TrackerError
from tracker.io.formats._bytes import decoding
from tracker.io.formats._paths import PathName, expand_inputs
from tracker.io.formats._root import open_root
from tracker.io.output._parts import COUNTED, FrameCounts, Part, Record, input_key, join, not_joinable, parts_of
from tracker.io.output._stored_trees import JoinedTree, Rows, StoredTree
from tracker.io.output._tracks_format import FORMAT_VERSION, PROVENANCE, branches_added_after, recorded_release
from tracker.urls import record_without_secrets

_FRAME_BRANCHES = ["frame", *(f"n_{name}" for name in COUNTED)]


@dataclass(frozen=True)
class OpenTracks:
    """The trees and the provenance of a tracks file or of a result in memory. What it lacks is None."""

    name: str
    tracks: Rows
    vertices: Rows | None
    frames: Rows | None
    provenance: Record | None
    parts: Sequence[Part] = ()
    """Only a joined file, or one of several inputs, lists its parts."""

    @property
    def inputs(self) -> list[str]:
        """The provenance names these hits files as the ones that were reconstructed."""
        return [entry["name"] for entry in (self.provenance or {}).get("inputs", [])]

    @property
    def is_joined(self) -> bool:
        return isinstance(self.tracks, JoinedTree)

    @property
    def configs(self) -> list[Record]:
        """Each part has this recorded config. A file that lists no parts has one, or none."""
        whole = (self.provenance or {}).get("config")
        return [part.config for part in self.parts] or [whole] if whole else []

    def with_field_map(self, path: PathName | None, config: Config | None) -> "OpenTracks":
        """Record that the field map is now at `path`. Refuse a `config` whose map is not the one of the tracks."""
        fields = [own["field"] for own in self.configs if isinstance(own.get("field"), dict)]
        hashes = {field["map_hash"] for field in fields if field.get("map_hash")}
        if config is not None and config.field.map and hashes and config.field.map_hash not in hashes:
            raise TrackerError(
                f"{self.name}: was made with another field map than {config.field.map}, or that map has changed; "
                "give the map that the tracks were fitted with"
            )
        if path is None:
            return self
        if config is not None or not hashes:
            cause = "a config names its own field map" if config is not None else f"{self.name} records no field map"
            raise TrackerError(f"{os.fspath(path)}: cannot stand for the recorded field map, since {cause}")

        def moved(own: Record) -> Record:
            return own | {"field": own["field"] | {"map": str(Path(path).absolute())}} if own["field"]["map"] else own

        provenance = self.provenance and self.provenance | {"config": moved(self.provenance["config"])}
        return replace(self, provenance=provenance, parts=[replace(p, config=moved(p.config)) for p in self.parts])

    def ordered_like(self, other: "OpenTracks") -> "OpenTracks":
        """Return a joined file with its rows ordered and numbered as by one run over the inputs of `other`."""
        if not self.is_joined or self.provenance is None:
            return self
        ours, theirs = self.provenance["inputs"], (other.provenance or {}).get("inputs", [])
        if len(ours) != len(theirs) or not all(entry.keys() >= {"identity", "hit_offset"} for entry in theirs):
            theirs = ours
        own_keys, keys = [input_key(entry) for entry in ours], {input_key(entry): n for n, entry in enumerate(theirs)}
        # Inputs that cannot be recognised, such as copies in another format, are paired in their order.
        is_known = len(keys) == len(theirs) and set(own_keys) == set(keys)
        numbers = [keys[key] for key in own_keys] if is_known else range(len(ours))
        parts = [replace(part, input=numbers[part.input]) for part in self.parts]
        parts.sort(key=lambda part: (part.input, part.positions.start))
        stored = {tree: getattr(self, tree).stored for tree in RESULT_TABLES}
        provenance = self.provenance | {"inputs": theirs}
        return replace(self, **_joined_trees(stored, parts, theirs), provenance=provenance, parts=parts)


@contextmanager
def open_tracks_file(path: PathName) -> Iterator[OpenTracks]:
    """Open a file or URL. Its trees can be read until the block ends."""
    name, *others = expand_inputs([path])
    if others:
        raise TrackerError(f"{os.fspath(path)}: matches {len(others) + 1} files, where one is needed")
    with ExitStack() as stack:
        with decoding(name):
            file = open_root(name, stack)[0].root_directory
            trees = {key: _tree(name, file, key) for key in RESULT_TABLES}
            if trees["tracks"] is None:
                held = ", ".join(file.keys(cycle=False, recursive=False)) or "nothing"
                raise TrackerError(f"{name}: is not a tracks file: it has no tree 'tracks' (it holds {held})")
            opened = _opened(name, trees, _cycles(name, file))
        yield opened


def read_provenance(path: PathName) -> Record | None:
    """Read only the record of how a tracks file was made, which is much quicker than opening its trees."""
    name = os.fspath(path)
    with ExitStack() as stack, decoding(name):
        cycles = _cycles(name, open_root(name, stack)[0].root_directory)
    if len(cycles) > 1:
        raise TrackerError(f"{name}: has the provenances of {len(cycles)} files, as after hadd")
    return cycles[0] if cycles else None


def _opened(name: str, trees: Mapping[str, Any], cycles: Sequence[Record]) -> OpenTracks:
    plain = OpenTracks(name, **trees, provenance=cycles[-1] if cycles else None)
    records = [record for record in cycles if record.keys() >= {"frame_range", "inputs"}]
    frames = trees["frames"]
    if not records:
        return plain
    if frames is None or not set(_FRAME_BRANCHES) <= set(frames.fields):
        if len(records) > 1:
            raise not_joinable(name, "it lacks the tree frames, or a branch of it")
        return plain
    is_joined = len(records) > 1 or len(frames) > len(range(*records[0]["frame_range"]))
    if not is_joined and len(records[0]["inputs"]) < 2:
        return plain
    table = frames[_FRAME_BRANCHES][:]
    counts = FrameCounts({branch: np.asarray(ak.to_numpy(table[branch]), np.int64) for branch in _FRAME_BRANCHES})
    if not is_joined:
        return replace(plain, parts=[part for part in parts_of(records[0], counts) if part.positions])

    provenance, parts = join(name, records, counts)
    stored = {}
    for key, tree in trees.items():
        if tree is None or len(tree) != sum(len(part.rows[key]) for part in parts):
            raise not_joinable(name, f"its tree {key} has not as many entries as its parts had")
        # Where an older part has no value for a branch, hadd repeats the last value that it has read.
        lacking = branches_added_after(recorded_release(provenance) or (), key)
        stored[key] = tree[[branch for branch in tree.fields if branch not in lacking]] if lacking else tree
    return OpenTracks(name, **_joined_trees(stored, parts, provenance["inputs"]), provenance=provenance, parts=parts)


def _joined_trees(stored: Mapping[str, StoredTree], parts: Sequence[Part], inputs: Sequence[Record]) -> dict[str, Any]:
    firsts = {kind: [inputs[part.input][f"{kind}_offset"] for part in parts] for kind in ("frame", "hit")}
    firsts["vertices"] = np.cumsum([0, *(len(part.rows["vertices"]) for part in parts)])[:-1].tolist()
    shifts = {kind: np.subtract(own, [part.firsts[kind] for part in parts]) for kind, own in firsts.items()}
    return {key: JoinedTree(key, tree, [part.rows[key] for part in parts], shifts) for key, tree in stored.items()}


def _cycles(name: str, file: Any) -> list[Record]:
    """Return every provenance in a file, the oldest first. Equal ones are one object."""
    keys = sorted(file.keys(filter_name=PROVENANCE, recursive=False), key=lambda key: int(key.rpartition(";")[2]))
    parsed: dict[str, Record | None] = {}
    records = []
    for key in keys:
        if (text := str(file[key])) not in parsed:
            parsed[text] = _provenance(name, text)
        records.append(parsed[text])
    return [record for record in records if record is not None]


def _provenance(name: str, text: str) -> Record | None:
    try:
        record = json.loads(text)
    except json.JSONDecodeError:
        return None  # Another program has stored something else under this name.
    if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
        return None
    if record["format_version"] > FORMAT_VERSION:
        raise TrackerError(
            f"{name}: has format version {record['format_version']}, from tracker {record.get('program_version')}; "
            f"this tracker reads versions up to {FORMAT_VERSION}, so upgrade it"
        )
    # Releases before 0.3 stored URLs whole.
    return {key: record_without_secrets(value) for key, value in record.items()}


def _tree(name: str, file: Any, key: str) -> StoredTree | None:
    if key not in file:
        return None
    if not hasattr(tree := file[key], "arrays"):
        raise TrackerError(f"{name}: '{key}' is a {file.classname_of(key)}, not a tree")
    return StoredTree(f"{name}: tree {key!r}", tree)
