"""The layers of long strips. Their hits are given at the strips' centres, and so form spots in the r-z plane.

A spot is a ring of modules. A row of spots at one radius is a cylinder, or has one ring of each disc of an end cap.
"""

from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np

from tracker.arrays import Floats, Integers

_GAP_IN_R = 4.0  # cm; the rings of shorter strips lie so close that their disc is found like any other.
_GAP_IN_Z = 0.04  # As a share of r, this is more than modules are staggered by, and less than long strips are long.
_SPOT_SIZE = 0.05  # As a share of r, this bounds the stagger and tilt of one ring's modules.
_FEWEST_HITS = 3  # Fewer hits lie close together by chance, so their spot proves nothing.
_FEWEST_SPOTS = 3
_IN_SPOTS = 2 / 3  # This share of a row's hits lies in such spots.
_SHARP = 0.06  # As a share of their pitch, this bounds the RMS of spots in z. Hits that fill a strip have 1 / sqrt(12).
_LONGEST_BREAK = 4.5  # After so many pitches without a hit, a barrel has ended.
_BY_CHANCE = 1e-6  # A pattern that is less likely than this is no accident.
_CENTRAL = 0.5  # There is no disc at a smaller |z| / r, since tracks would graze it.
_UNLIKE = 3  # A spot that is so many times longer in z, or thinner in r, than the central ones is not of their barrel.
_ROUNDING = 1e-3  # As a share of r, a smaller spread says nothing about a spot's shape.
_DISC_DEPTH = 0.05  # As a share of |z|, this bounds the stagger of one disc's rings.


class _Spot(NamedTuple):
    rows: Integers
    low: Floats
    """The smallest r and z."""
    high: Floats

    @property
    def is_sure(self) -> bool:
        return len(self.rows) >= _FEWEST_HITS

    @property
    def z(self) -> float:
        return float(self.low[1] + self.high[1]) / 2


def strip_layers(r: Floats, z: Floats) -> list[Integers]:
    """Returns the hits of each cylinder and disc of long strips."""
    points = np.stack([r, z])
    cylinders, rings = [], []
    for row in _rows_of_spots(list(_spots(points)), points):
        count = _count_in_barrel(row)
        if barrel := _regular(row[:count], z):
            cylinders.append(np.concatenate([spot.rows for spot in barrel]))
        rings += row[count:]
    discs: list[list[_Spot]] = []
    for ring in sorted(rings, key=lambda spot: spot.z):
        if not discs or ring.z - discs[-1][0].z > _DISC_DEPTH * abs(ring.z):
            discs.append([])
        discs[-1].append(ring)
    members = (np.concatenate([ring.rows for ring in disc]) for disc in discs)
    # One ring alone has no extent in r, and so cannot be described as a disc.
    return cylinders + [rows for rows in members if np.ptp(r[rows]) > max(_GAP_IN_R, np.ptp(z[rows]))]


def strip_length(along: Floats) -> float:
    """Returns the distance between the rings of strips on which a layer's hits lie, or 0 if they lie anywhere."""
    ordered = np.sort(along)
    rings = np.split(ordered, np.flatnonzero(np.diff(ordered) > _GAP_IN_R) + 1)
    if len(rings) < 2:
        return 0.0
    pitch, width = float(np.median(np.diff([ring.mean() for ring in rings]))), max(map(np.ptp, rings))
    # If hits lay anywhere, each after the first of its ring would lie so close to it with a chance of 2 width / pitch.
    share = min(2 * width / pitch, 1.0)
    is_sure = len(along) - len(rings) >= 2 * _FEWEST_HITS and share ** (len(along) - len(rings)) < _BY_CHANCE
    # The hits of a few collisions that are far apart form clumps on the inner layers too, but no sharp ones.
    spread = np.sqrt(sum(len(ring) * ring.var() for ring in rings) / len(along))
    return pitch if is_sure and spread < _SHARP * pitch else 0.0


def _spots(points: Floats) -> Iterator[_Spot]:
    """Cuts the plane along all its wide empty bands, and yields the pieces that are small."""
    pending = [np.arange(points.shape[1])] if points.size else []
    while pending:
        rows = pending.pop()
        low, high = points[:, rows].min(axis=1), points[:, rows].max(axis=1)
        for values, widest in zip(points[:, rows], (_GAP_IN_R, _GAP_IN_Z * high[0]), strict=True):
            order = np.argsort(values)
            if len(cuts := np.flatnonzero(np.diff(values[order]) > widest)):
                pending += np.split(rows[order], cuts + 1)
                break
        else:
            if (high - low < _SPOT_SIZE * low[0]).all():
                yield _Spot(rows, low, high)


def _rows_of_spots(spots: list[_Spot], points: Floats) -> Iterator[list[_Spot]]:
    """Yields the spots at each radius where few hits lie between them, by rising |z|."""
    bands: list[list[_Spot]] = []
    reach = -np.inf
    for spot in sorted((spot for spot in spots if spot.is_sure), key=lambda spot: spot.low[0]):
        if spot.low[0] > reach * (1 + _ROUNDING):
            bands.append([])
        bands[-1].append(spot)
        reach = max(reach, spot.high[0])
    unsure = [spot for spot in spots if not spot.is_sure]
    for band in (band for band in bands if len(band) >= _FEWEST_SPOTS):
        low, high = np.min([spot.low for spot in band], axis=0), np.max([spot.high for spot in band], axis=0)
        inner, outer, end = low[0] * (1 - _ROUNDING), high[0] * (1 + _ROUNDING), max(-low[1], high[1])
        within = (inner <= points[0]) & (points[0] <= outer) & (abs(points[1]) <= end)
        if sum(len(spot.rows) for spot in band) >= _IN_SPOTS * within.sum():
            is_level = [spot.low[0] <= outer and inner <= spot.high[0] for spot in unsure]
            yield sorted([*band, *compress(unsure, is_level)], key=lambda spot: abs(spot.z))
            unsure = [spot for spot, is_taken in zip(unsure, is_level, strict=True) if not is_taken]


def _count_in_barrel(row: list[_Spot]) -> int:
    """So many spots form a cylinder. An end cap may go on at its radius, but staggers its modules in z and not in r."""
    radius = row[0].low[0]
    central = [spot for spot in row if abs(spot.z) < _CENTRAL * radius]
    if not central:
        return 0
    fullest = max(central, key=lambda spot: len(spot.rows))
    depth, length = fullest.high - fullest.low + _ROUNDING * radius
    sizes = np.array([spot.high - spot.low for spot in row]) + _ROUNDING * radius
    is_alike = (sizes[:, 0] * _UNLIKE > depth) & (sizes[:, 1] < _UNLIKE * length)
    is_alike[: len(central)] = True
    # Each hit votes, and a spot with few hits votes as the nearest sure one does.
    sure, distance = np.flatnonzero([spot.is_sure for spot in row]), np.abs([spot.z for spot in row])
    nearest = sure[np.abs(distance[:, None] - distance[sure]).argmin(axis=1)]
    votes = np.where(is_alike[nearest], 1, -1) * [len(spot.rows) for spot in row]
    return max(int(np.cumsum(votes).argmax()) + 1, len(central))


def _regular(barrel: list[_Spot], z: Floats) -> list[_Spot]:
    """Returns the spots as far out as they follow each other, or none if they are too blurred to be rings of strips."""
    if len(widths := [z[spot.rows].std() for spot in barrel if spot.is_sure]) < _FEWEST_SPOTS:
        return []
    pitch = np.quantile(np.diff(sorted(spot.z for spot in barrel)), 0.25)
    if np.median(widths) > _SHARP * pitch:
        return []
    breaks = np.flatnonzero(np.diff([abs(spot.z) for spot in barrel]) > _LONGEST_BREAK * pitch)
    return barrel[: breaks.min(initial=len(barrel)) + 1]
