"""A user's events, from HepMC files or from an array, and how they are shared out among the frames."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, islice, pairwise
from typing import Any

import awkward as ak
import numpy as np

from tracker.config import Config
from tracker.data import Columns, join_rows
from tracker.errors import TrackerError
from tracker.io import NO_MOTHER, expand_inputs, read_hepmc
from tracker.simulation._decays import MOMENTUM, ORIGIN
from tracker.simulation._gun import Block, place_collisions
from tracker.simulation._records import DOCUMENTATION_STATUS, FINAL_STATUS, describe_unused, particles_and_decays
from tracker.simulation._settings import HITS_PER_BLOCK, Settings

Events = Callable[[], Iterator[Columns]]
"""Each call starts at the first event. An event has the columns of `read_hepmc`."""

_REQUIRED = ("pdg", *MOMENTUM)
_DEFAULTS = {"status": FINAL_STATUS, "mass": 0.0, **dict.fromkeys(ORIGIN, 0.0), "mother": NO_MOTHER}
_WHOLE = ("pdg", "status", "mother", "charge", "mother_pdg", "decay_id", "primary")
_EVENT_COLUMNS = ("event", "collision", "frame")
_LARGEST_VALUE = 2**31 - 1


def as_events(particles: Any) -> Events:
    """Take the name of a HepMC file, a list of such names, or an array."""
    names = [particles] if isinstance(particles, str | os.PathLike) else particles
    if isinstance(names, list | tuple) and names and all(isinstance(name, str | os.PathLike) for name in names):
        paths = expand_inputs(names)
        return lambda: chain.from_iterable(map(read_hepmc, paths))
    columns, counts = _columns(particles)
    edges = np.append(0, np.cumsum(counts))
    return lambda: (_event({name: own[a:b] for name, own in columns.items()}) for a, b in pairwise(edges))


def event_blocks(rng: np.random.Generator, config: Config, settings: Settings, events: Events) -> Iterator[Block]:
    """Give each frame the next 1 + Poisson(pileup) events, until they or the frames are used up."""
    frames, unused = _frames(settings, events()), Counter[int]()
    start, ahead = 0, next(frames, None)
    while ahead is not None or not start:
        taken, size = [], 0.0
        while ahead is not None and size < HITS_PER_BLOCK:
            taken.append(ahead)
            finals = sum(np.count_nonzero(event["status"] == FINAL_STATUS) for event in ahead)
            size += (finals + settings.noise + 1) * len(config.layers) + sum(len(event["pdg"]) for event in ahead)
            ahead = next(frames, None)
        own = range(start, start + len(taken))
        collisions = place_collisions(rng, config.beam, own, [len(frame) for frame in taken])
        particles, decays = particles_and_decays(rng, config, _joined(list(chain(*taken))), collisions, unused)
        yield Block(own, ahead is None, collisions, particles, decays)
        start = own.stop
        if ahead is None:
            break
    if settings.frames is not None and start < settings.frames:
        warnings.warn(f"the events fill only {start:,} of the {settings.frames:,} frames asked for", stacklevel=1)
    for sentence in describe_unused(unused):
        warnings.warn(sentence, stacklevel=1)


def _frames(settings: Settings, events: Iterator[Columns]) -> Iterator[list[Columns]]:
    # The pile-up has random numbers of its own, so that every layout gets the same frames.
    rng = np.random.default_rng([settings.seed, 1])
    return islice(iter(lambda: list(islice(events, 1 + rng.poisson(settings.pileup))), []), settings.frames)


def _joined(events: list[Columns]) -> Columns:
    """Return one table, in which `mother` counts through all events and `collision` numbers them."""
    empty = {name: np.zeros(0, np.int64 if name in _WHOLE else float) for name in (*_REQUIRED, *_DEFAULTS)}
    record, counts = join_rows(events or [empty]), np.array([len(event["pdg"]) for event in events], np.int64)
    record["collision"] = np.repeat(np.arange(len(events)), counts)
    record["mother"] += (record["mother"] != NO_MOTHER) * (np.cumsum(counts) - counts)[record["collision"]]
    return record


def _columns(particles: Any) -> tuple[Columns, np.ndarray]:
    """Return the checked columns of all events in turn, and the number of particles in each event."""
    try:
        array = ak.Array(dict(particles) if isinstance(particles, Mapping) else particles)
    except (TypeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise TrackerError(f"particles must be the name of a HepMC file, or an array of records: {cause}") from None
    if missing := [name for name in _REQUIRED if name not in array.fields]:
        raise TrackerError(f"particles lacks {', '.join(missing)}, and has {', '.join(array.fields) or 'no fields'}")

    order: Any = slice(None)
    if array["pdg"].ndim > 1:
        counts = np.asarray(ak.fill_none(ak.num(array["pdg"], axis=1), 0))
    elif key := next((name for name in _EVENT_COLUMNS if name in array.fields), None):
        event = _numbers(array, key, None)
        order, counts = np.argsort(event, kind="stable"), np.unique(event, return_counts=True)[1]
    else:
        counts = np.array([len(array)])
    names = [name for name in dict.fromkeys((*_REQUIRED, *_DEFAULTS, *_WHOLE)) if name in array.fields]
    columns = {name: _numbers(array, name, counts)[order] for name in names}
    columns = {name: np.full(counts.sum(), value) for name, value in _DEFAULTS.items()} | columns
    if len(wrong := np.flatnonzero((columns["mother"] < NO_MOTHER) | (columns["mother"] >= np.repeat(counts, counts)))):
        raise TrackerError(
            f"particles.mother must be a row within its event, or -1, but is {columns['mother'][wrong[0]]}"
        )
    return columns, counts


def _numbers(array: ak.Array, name: str, counts: np.ndarray | None) -> np.ndarray:
    column = array[name]
    values = np.asarray(ak.ravel(ak.fill_none(column, np.nan)))
    is_shaped = column.ndim == array["pdg"].ndim <= 2 and (counts is None or len(values) == counts.sum())
    if values.dtype.kind not in "biuf" or not is_shaped or (column.ndim == 2 and ak.any(ak.num(column) != counts)):
        raise TrackerError(f"particles.{name} must have one number for each particle, but is {column.type}")
    if counts is None:
        return values
    values = values.astype(np.float64)
    is_good = (np.abs(values) <= _LARGEST_VALUE) & ((values == np.round(values)) | (name not in _WHOLE))
    if not is_good.all():
        kind = "whole number" if name in _WHOLE else "finite number"
        raise TrackerError(f"particles.{name} must be a {kind} below 2^31 in size, but is {values[~is_good][0]}")
    return values.astype(np.int64) if name in _WHOLE else values


def _event(given: Columns) -> Columns:
    """Return an event of an array with the columns of a record. It may be part of an earlier simulation's truth."""
    event = {name: own for name, own in given.items() if name not in ("primary", "mother_pdg", "decay_id")}
    if "primary" in given and (is_primary := given["primary"] != 0).any():
        event |= {name: event[name] - np.median(event[name][is_primary]) for name in ORIGIN}
    if "mother_pdg" in given and (rows := np.flatnonzero((given["mother_pdg"] != 0) & (event["mother"] < 0))).size:
        return _with_mothers(event, rows, given["mother_pdg"][rows], given.get("decay_id", 0 * event["pdg"])[rows])
    return event


def _with_mothers(event: Columns, rows: np.ndarray, mother_pdg: np.ndarray, decay_id: np.ndarray) -> Columns:
    """Add a mother for the rows that share a mother's species, a decay and a vertex. She has their summed momentum."""
    keys = np.stack([decay_id, mother_pdg, *(event[name][rows] for name in ORIGIN)], axis=1)
    _, first, decay = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    mothers = {name: own[rows[first]] for name, own in event.items()}
    mothers |= {name: np.bincount(decay.ravel(), event[name][rows]) for name in MOMENTUM}
    mothers |= {name: np.zeros(len(first)) for name in ("mass", *ORIGIN)}
    mothers |= {"pdg": mother_pdg[first], "status": np.full(len(first), DOCUMENTATION_STATUS)}
    joined = join_rows([event, mothers])
    joined["mother"][rows] = len(event["pdg"]) + decay.ravel()
    return joined
