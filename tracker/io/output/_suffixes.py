"""Chooses the format of an output by the suffix of its name. Another format for tracks is added here."""

import os
from pathlib import Path

from tracker.errors import TrackerError
from tracker.inputs import PathName
from tracker.io.output._tracks_writer import TracksWriter

DEFAULT_SUFFIX = ".root"
"""Names that the program makes end in this, and a name whose suffix says no format gets this format."""
_TRACKS_WRITERS = {DEFAULT_SUFFIX: TracksWriter}

# A reader would take a file with one of these suffixes for that format. Others, as in "tracks.v2", promise nothing.
_FORMAT_SUFFIXES = {
    *(".root", ".parquet", ".parq", ".pq", ".arrow", ".feather", ".orc", ".avro", ".db", ".sqlite"),
    *(".h5", ".hdf", ".hdf5", ".nc", ".npy", ".npz", ".pkl", ".pickle", ".mat", ".fits", ".zarr"),
    *(".hepmc", ".hepmc2", ".hepmc3", ".lhe", ".lcio", ".slcio"),
    *(".csv", ".tsv", ".txt", ".json", ".jsonl", ".toml", ".yaml", ".yml", ".xml", ".xls", ".xlsx"),
    *(".html", ".pdf", ".png", ".svg", ".jpg"),
    *(".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip", ".tar", ".tgz"),
}


def tracks_writer_for(name: PathName) -> type[TracksWriter]:
    """Return the writer that an output's name asks for, or raise if there is none for that format."""
    return _TRACKS_WRITERS[checked_suffix(name, *_TRACKS_WRITERS)]


def checked_suffix(name: PathName, *offered: str) -> str:
    """Return the suffix of the format that a name asks for. It must be among `offered`, by default ROOT's alone."""
    suffix, offered = Path(name).suffix.lower(), offered or (DEFAULT_SUFFIX,)
    if suffix not in _FORMAT_SUFFIXES:
        return DEFAULT_SUFFIX
    if suffix not in offered:
        advice = f"give this output a name that ends in {' or '.join(offered)}"
        raise TrackerError(f"{os.fspath(name)}: cannot be written as {suffix}; {advice}")
    return suffix
