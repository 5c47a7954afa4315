"""Reads the events of a HepMC 2 or 3 text file, one at a time.

pyhepmc parses each event. It is handed them singly, because on a whole file it takes a damaged or an empty event for
the file's end, and reads a word as the number 0.
"""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
from fsspec.compression import compr

from tracker.arrays import Floats, Integers
from tracker.data import Columns
from tracker.delimited import Text
from tracker.errors import TrackerError
from tracker.io.formats._bytes import decoding, open_bytes
from tracker.physics import is_short_lived

NO_MOTHER = -1
BEAM_STATUS = 4

_COMPRESSIONS = {b"BZh": "bz2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd"}  # `Text` itself undoes gzip.
_START = re.compile(r"^HepMC::(Asciiv3|IO_GenEvent)-START_EVENT_LISTING", re.MULTILINE)
_END = "-END_EVENT_LISTING"
_EVENT = re.compile(r"\n(?=E )")
_NEEDED_LINES = re.compile(r"\n[EUPV] .*")
_NO_NUMBER = re.compile(r"\n[EPV] [-+.eE0-9 \[\],@]*+.")
_WRONG_VERTEX = re.compile(r"\nV (?! *-[1-9][0-9]{0,8} )")
_UNITS = re.compile(r"\nU (GEV|MEV) (MM|CM)\s")
_PER_GEV, _PER_CM = {"GEV": 1.0, "MEV": 1000.0}, {"CM": 1.0, "MM": 10.0}
_is_short_lived = cache(is_short_lived)


def read_hepmc(path: str) -> Iterator[Columns]:
    """Yield a table for each event, with a row for each particle of its record, in cm and GeV.

    The columns are pdg, status, px, py, pz and mass, the production vertex vx, vy, vz as seen from the collision, and
    `mother`. That is the row of the only particle that enters this vertex, or of one of the same species.
    """
    pyhepmc = _import_pyhepmc()
    with ExitStack() as stack, decoding(f"{path}: the file"):
        blocks = Text(path, _decompressed(open_bytes(path, stack, is_read_whole=True).stream)).blocks()
        first = next(blocks, "")
        if not (start := _START.search(first)):
            raise TrackerError(
                f"{path}: is no HepMC 2 or 3 text file, since it lacks the line HepMC::Asciiv3-START_EVENT_LISTING "
                "or HepMC::IO_GenEvent-START_EVENT_LISTING"
            )
        reader = pyhepmc.io.ReaderAscii if start[1] == "Asciiv3" else pyhepmc.io.ReaderAsciiHepMC2
        count, text = 0, ""
        for line, text in _event_texts(chain([first], blocks)):
            count += 1
            yield _table(*_parse(pyhepmc, reader, text, path, line), f"{path}: the event at line {line}")
        if not count:
            raise TrackerError(f"{path}: holds no events")
        if _END not in text:
            warnings.warn(f"{path}: lacks its closing line, so events after these {count:,} may be lost", stacklevel=1)


def _import_pyhepmc() -> Any:
    try:
        import pyhepmc
    except ImportError:
        raise TrackerError(
            "HepMC files need pyhepmc: install tracker with its `hepmc` extra, as in pip install '.[hepmc]'"
        ) from None
    return pyhepmc


def _decompressed(stream: BinaryIO) -> BinaryIO:
    head = stream.read(8)
    stream.seek(0)
    name = next((name for magic, name in _COMPRESSIONS.items() if head.startswith(magic)), None)
    return compr[name](stream, mode="rb") if name else stream


def _event_texts(blocks: Iterator[str]) -> Iterator[tuple[int, str]]:
    """Yield the number of each event's first line, and its text, in which a line break stands before each line."""
    line = 1
    parts: list[str] = []
    for block in chain(blocks, ["E \n"]):  # The last event ends where a further one would start.
        rest, *starts = _EVENT.split("\n" + block[:-1])
        parts.append(rest)
        for start in starts:
            if (text := "".join(parts)).startswith("\nE "):
                yield line, text
            line, parts = line + text.count("\n"), ["\n", start]


def _parse(pyhepmc: Any, reader: Any, text: str, path: str, line: int) -> tuple[Any, Integers]:
    """Return the event's GenEventData, and the ids of its vertices. These need not be in order."""
    if fault := _NO_NUMBER.search(text):
        place = line + text.count("\n", 0, fault.end()) - 1
        raise TrackerError(f"{path}: line {place} has {fault[0][-1]!r} among its numbers")
    if "\nU " in text and not _UNITS.search(text + "\n"):
        raise TrackerError(f"{path}: the event at line {line} must have the units GEV or MEV, and MM or CM")
    # Weights and attributes are left out, since they are not used, and take half the time.
    stream = pyhepmc.io.pyiostream(io.BytesIO(("".join(_NEEDED_LINES.findall(text)) + "\n").encode()))
    event, data = pyhepmc.GenEvent(), pyhepmc.GenEventData()
    # HepMC's reader crashes on a vertex whose id is not negative, and in version 2 on a particle before any vertex.
    is_unsafe = _WRONG_VERTEX.search(text) or (
        reader is pyhepmc.io.ReaderAsciiHepMC2 and "\nP " in text.partition("\nV ")[0]
    )
    if is_unsafe or not reader(stream).read_event(event):
        raise TrackerError(f"{path}: the event at line {line} is cut short or damaged")
    event.write_data(data)
    return data, np.asarray(event.numpy.vertices.id, np.int64)


def _table(data: Any, vertex_ids: Integers, place: str) -> Columns:
    particles, per_gev = data.particles, _PER_GEV[data.momentum_unit.name]
    pdg, status = particles["pid"].astype(np.int64), particles["status"].astype(np.int64)
    start, end = _vertex_rows(data, vertex_ids)
    entering = np.flatnonzero(end)[::-1]
    first_in = np.full(len(data.vertices) + 1, NO_MOTHER)
    first_in[end[entering]] = entering
    position = _positions(data, np.where(first_in == NO_MOTHER, 0, np.append(start, 0)[first_in]))

    # A gun may enter its particle as a beam, but no real beam is short-lived.
    is_along_z = (particles["px"] == 0) & (particles["py"] == 0)
    incoming = np.flatnonzero((start == 0) & (end != 0) & ((status == BEAM_STATUS) | is_along_z))
    beams = [row for row in incoming if not _is_short_lived(int(pdg[row]))]
    status[incoming], status[beams] = 2, BEAM_STATUS
    origin = (position[start] - position[end[beams[0]] if beams else 0]) / _PER_CM[data.length_unit.name]

    momentum = np.stack([particles[name] for name in ("px", "py", "pz")])
    if not (np.isfinite(origin).all() and np.isfinite(momentum).all() and np.isfinite(particles["mass"]).all()):
        raise TrackerError(f"{place} has a momentum, a mass or a position that is not finite")
    return {
        "pdg": pdg,
        "status": status,
        **dict(zip(("px", "py", "pz"), momentum / per_gev, strict=True)),
        "mass": np.abs(particles["mass"]) / per_gev,
        **dict(zip(("vx", "vy", "vz"), origin.T, strict=True)),
        "mother": _mothers(pdg, start, end, first_in),
    }


def _vertex_rows(data: Any, vertex_ids: Integers) -> tuple[Integers, Integers]:
    """Return the vertices at which each particle starts and ends, counted from 1. 0 is the event's own position."""
    # A link leads from a particle's id, which is positive, to that of the vertex that it enters, or from one it leaves.
    sources, targets, order = data.links1, data.links2, np.argsort(vertex_ids)
    particle = np.maximum(sources, targets) - 1
    vertex = 1 + order[np.searchsorted(vertex_ids, np.minimum(sources, targets), sorter=order)]
    rows = np.zeros((2, len(data.particles)), np.int64)
    rows[(sources > 0).astype(np.int64), particle] = vertex
    return rows[0], rows[1]


def _positions(data: Any, earlier: Integers) -> Floats:
    """Return a row for each vertex. One without a position of its own lies at the `earlier` one that leads to it."""
    own = np.stack([np.append(getattr(data.event_pos, axis), data.vertices[axis]) for axis in "xyzt"], axis=1)
    source = np.where(own.any(axis=1), np.arange(len(own)), earlier)
    for _ in range(len(own).bit_length()):  # Each round doubles the number of steps back.
        source = source[source]
    return np.asarray(own[source, :3])


def _mothers(pdg: Integers, start: Integers, end: Integers, first_in: Integers) -> Integers:
    entering = np.flatnonzero(end)
    counts = np.bincount(end[entering], minlength=len(first_in))
    mother = np.where(counts[start] == 1, first_in[start], NO_MOTHER)
    # A shower may let a particle pass through a vertex together with others.
    shared = entering[counts[end[entering]] > 1]
    passing = dict(zip(zip(end[shared].tolist(), pdg[shared].tolist(), strict=True), shared.tolist(), strict=True))
    rows = np.flatnonzero(counts[start] > 1)
    mother[rows] = [passing.get(key, NO_MOTHER) for key in zip(start[rows].tolist(), pdg[rows].tolist(), strict=True)]
    return mother
