"""The hits that an alignment takes. They are read once and set aside, since every round goes through them again."""

import os
import pickle
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import awkward as ak
import numpy as np

from tracker.arrays import Floats
from tracker.config import Config, config_from_builtins, plain, with_origins
from tracker.data import Frames
from tracker.detector import check_modules
from tracker.errors import TrackerError
from tracker.io import (
    PathName,
    SpillFile,
    config_for,
    expand_inputs,
    file_key,
    frames_from_array,
    open_hits,
    recorded_config,
    split_tree,
)
from tracker.simulation import Simulation

Hits: TypeAlias = PathName | ak.Array | Simulation
_CHUNK_HITS = 130_000  # The tracks of so many hits are found and fitted at a time.
_FRAME_SIZES = 4000 * 1.5 ** np.arange(30)  # No frame with under the first of these numbers of hits is crowded.


class Shelf:
    """Keeps any number of objects in a temporary file, and hands them out again in their order."""

    def __init__(self, file: SpillFile) -> None:
        self._file, self._places = file, list[list[tuple[int, int]]]()

    def add(self, item: object) -> None:
        # Arrays are kept apart from the pickle, so that they come back without a second copy.
        buffers: list[pickle.PickleBuffer] = []
        data = pickle.dumps(item, pickle.HIGHEST_PROTOCOL, buffer_callback=buffers.append)
        parts = [np.frombuffer(own, np.uint8) for own in (memoryview(data), *(buffer.raw() for buffer in buffers))]
        self._places.append([(self._file.append(part), len(part)) for part in parts])

    def __iter__(self) -> Iterator[Any]:
        """The arrays of an item cannot be changed."""
        for places in self._places:
            data, *buffers = (self._file.read(place, np.dtype(np.uint8), size).data for place, size in places)
            yield pickle.loads(data, buffers=buffers)


@dataclass
class Input:
    """An input is a file or an array. Each has a beam of its own, since the beam may move from one run to the next."""

    name: str
    config: Config
    """This is the user's config, with the field off if the input was taken so."""
    chunks: Shelf
    """Each has whole frames, and numbers its hits from 0."""
    n_frames: int = 0
    n_hits: int = 0
    warnings: list[str] = field(default_factory=list)
    hits_by_size: Floats = field(default_factory=lambda: np.zeros(len(_FRAME_SIZES)))
    """So many hits lie in the frames that have up to each of `_FRAME_SIZES`, and more than the one before."""

    def emptiest(self, hits: int) -> Iterator[Frames]:
        """Yield about so many hits, from the least crowded frames. Wide errors would make fakes in the others."""
        largest = _FRAME_SIZES[min(int(np.searchsorted(np.cumsum(self.hits_by_size), hits)), len(_FRAME_SIZES) - 1)]
        for chunk in self.chunks:
            sizes = np.diff(chunk.offsets)
            if (is_kept := np.repeat(sizes <= largest, sizes)).any():
                # The crowded frames stay, but are empty.
                part = replace(chunk.only(is_kept), hit_index=None)
                yield part.first(1 + int(np.searchsorted(part.offsets[1:], hits)))
                if (hits := hits - len(part.x)) <= 0:
                    return


def listed(hits: Hits | Sequence[Hits] | None) -> list[Any]:
    """Return each input by itself, with globs expanded. A file is a `str`."""
    given = [] if hits is None else hits if isinstance(hits, list | tuple) else [hits]
    for own in given:
        if not isinstance(own, str | os.PathLike | ak.Array | Simulation):
            raise TrackerError(f"hits must be files, arrays or simulations, not {type(own).__name__}")
    return [one for own in given for one in (expand_inputs([own]) if isinstance(own, str | os.PathLike) else [own])]


def configs_of(
    on: Sequence[Hits], off: Sequence[Hits], config: Config | None, changes: Mapping[str, Any]
) -> list[Config]:
    """Return the config of each input. Without a given one, those with the field on have their own."""
    if not on:
        raise TrackerError("an alignment needs hits")
    if not isinstance(config, Config | None):
        raise TrackerError(f"config must come from load_config, and {config!r} does not")
    configs = [config or _own_config(own, changes) for own in on]
    for hits, own in zip(on, configs, strict=True):
        if own.layers != configs[0].layers:
            raise TrackerError(
                f"{_name(hits)}: records other layers than {_name(on[0])}; name one config with --config"
            )
    configs += len(off) * [_without_field(configs[0])]
    seen: dict[Hashable, str] = {}
    for hits, own in zip([*on, *off], configs, strict=True):
        _require_field(hits, own)
        if isinstance(hits, str):
            path, tree = split_tree(hits)
            if (key := (file_key(path), tree)) in seen:
                raise TrackerError(f"{hits}: is given twice, the first time as {seen[key]}; give each input once")
            seen[key] = hits
    return configs


def _name(hits: Hits) -> str:
    return hits if isinstance(hits, str) else "the simulation" if isinstance(hits, Simulation) else "the hits array"


def _own_config(hits: Hits, changes: Mapping[str, Any]) -> Config:
    if isinstance(hits, ak.Array):
        raise TrackerError("an array of hits records no config; give one to align")
    return hits.config if isinstance(hits, Simulation) else config_for(hits, changes)


def _without_field(config: Config) -> Config:
    """Return the config as `--set field.bz=0` would make it."""
    origins = {key: origin for key, origin in config.origins.items() if key != "field.bz"}
    return with_origins(config_from_builtins(plain(config), {"field.bz": 0}), origins)


def _require_field(hits: Hits, config: Config) -> None:
    """Refuse an input that records that its field was on where it is taken to be off, or the reverse."""
    recorded = hits.config if isinstance(hits, Simulation) else None
    if isinstance(hits, str):
        with suppress(TrackerError):  # Naming a config is the remedy for a record that cannot be used.
            recorded = recorded_config(hits)
    if recorded is not None and recorded.field.is_off != config.field.is_off:
        remedy = "give it after --field-off" if recorded.field.is_off else "its tracks are not straight"
        raise TrackerError(f"{_name(hits)}: records a field of {recorded.field.bz:g} T, so {remedy}")


def read_input(hits: Hits, config: Config, file: SpillFile, look_at: Callable[[Frames], None]) -> Input:
    own = Input(_name(hits), config, Shelf(file))
    for frames in _of_file(hits, config) if isinstance(hits, str) else _of_array(hits, config):
        for place, cause in sorted(frames.faults.items())[: not own.warnings]:
            own.warnings.append(f"{own.name}: bad frames are left out, such as {frames.ids[place]}: {cause}")
        if len(frames.x):
            if not own.n_hits:
                check_modules(frames, config)
            look_at(frames)
            sizes = np.diff(frames.offsets)
            own.hits_by_size += np.bincount(np.searchsorted(_FRAME_SIZES, sizes), sizes, len(_FRAME_SIZES))
            own.chunks.add(replace(frames, first_hit=0, hit_index=None, is_first=True))
            own.n_frames, own.n_hits = own.n_frames + len(frames), own.n_hits + len(frames.x)
    if not own.n_hits:
        raise TrackerError(f"{own.name}: has no hits")
    return own


def _of_file(name: str, config: Config) -> Iterator[Frames]:
    with open_hits(name, config) as source:
        yield from source.frames(chunk_hits=_CHUNK_HITS)


def _of_array(hits: Any, config: Config) -> Iterator[Frames]:
    frames, start = frames_from_array(hits.hits if isinstance(hits, Simulation) else hits, config), 0
    while start < len(frames):
        stop = max(start + 1, int(np.searchsorted(frames.offsets, frames.offsets[start] + _CHUNK_HITS, "right")) - 1)
        yield frames.part(start, stop)
        start = stop
