"""Moves hits from their nominal places to where an alignment table says that their modules are."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.alignment_table import AlignmentTable
from tracker.arrays import Integers
from tracker.config import Config, Layer, alignment_table_of
from tracker.data import NO_LAYER, Frames
from tracker.detector._surfaces import are_discs
from tracker.errors import TrackerError

_LONG_STRIP = 10  # A hit whose errors differ by this factor lies on a strip, and its direction matters.

_CHECKED_HITS = 10_000
_FEWEST_HITS = 30  # The size of a module is known from so many hits on.
# Hits thin out towards the ends of a long module, which then reaches beyond its half size by up to this factor.
_REACH, _MARGIN = 1.6, 0.05  # The margin is in cm.
_MOST_STRAYS = 0.15  # So large a share of the hits may lie beside their modules, or on modules that were switched off.


def aligned(frames: Frames, config: Config) -> Frames:
    """Return the hits as `alignment.file` places them. Hits that it has placed already stay as they are."""
    if frames.is_aligned or (table := alignment_table_of(config.alignment)) is None:
        return frames
    return moved(frames, table, config.layers)


def moved(frames: Frames, table: AlignmentTable, layers: Sequence[Layer]) -> Frames:
    """A hit whose module has no row stays. Only + - * / and sqrt are used, so every machine gets the same bits."""
    if not len(frames.x):
        return replace(frames, is_aligned=True)
    rows = table.rows_of(modules_of(frames), frames.layer)
    with np.errstate(all="ignore"):  # A bad frame may hold any values.
        x, y, z = moved_points(table, rows, frames.x, frames.y, frames.z)
        optional = {**frames.optional, **_turned_angles(frames, table, rows, layers, x, y)}
    return replace(frames, x=x, y=y, z=z, optional=optional, is_aligned=True)


def moved_points(table: AlignmentTable, rows: Integers, *point: NDArray[np.float32]) -> list[NDArray[np.float32]]:
    """Return x, y and z of points whose modules have these rows of the table."""
    places = []
    for own, (*slopes, offset) in zip(point, table.motions, strict=True):
        change = offset.take(rows)
        for slope, coordinate in zip(slopes, point, strict=True):
            change += slope.take(rows) * coordinate
        places.append(own + change)
    return places


def modules_of(frames: Frames) -> Integers:
    if "module" not in frames.optional:
        raise TrackerError(
            f"{frames.source}: has no column `module`, which an alignment needs in order to tell the rigid piece on "
            "which each hit lies. If a file's column has another name, pass --set input.module=NAME"
        )
    return frames.optional["module"]


def _turned_angles(
    frames: Frames, table: AlignmentTable, rows: Integers, layers: Sequence[Layer], x: NDArray[Any], y: NDArray[Any]
) -> dict[str, NDArray[np.float32]]:
    """Return the directions of the sensors, for hits that have moved to x and y.

    A turn of 1 mrad moves the end of a long strip by more than its resolution. So a cylinder of such strips gets
    angles even if the file has none. On a disc an angle of 0 means that the direction is unknown, and stays.
    """
    own, angles = frames.optional, {}
    turn = np.pad(table.turn, [(0, 1), (0, 0)]).T
    if "sensor_phi" in own:
        angles["sensor_phi"] = own["sensor_phi"] + turn[2].astype(np.float32).take(rows)
    resolution = np.array([layer.resolution for layer in layers])
    is_disc = are_discs(layers)
    has_strips = np.any((resolution[:, 1] > _LONG_STRIP * resolution[:, 0]) & ~is_disc)
    if not (has_strips or "strip_angle" in own):
        return angles
    layer = np.clip(frames.layer, 0, len(layers) - 1)
    sigma_u, sigma_v = (
        np.where(own[name] > 0, own[name], usual[layer]) if name in own else usual[layer]
        for name, usual in zip(("sigma_u", "sigma_v"), resolution.T, strict=True)
    )
    angle = own.get("strip_angle", np.zeros(len(rows), np.float32))
    x0, y0 = frames.x.astype(np.float64), frames.y.astype(np.float64)
    square = np.maximum(x0 * x0 + y0 * y0, 1e-12)
    # The angle counts from r-phi at the hit, which on a disc turns as the hit moves.
    on_disc = (x0 * y - y0 * x) / square - turn[2, rows]
    on_cylinder = (turn[0, rows] * x0 + turn[1, rows] * y0) / np.sqrt(square)
    if "sensor_phi" in own:
        outward = np.sign(table.axes[:, 2, 0] * table.centre[:, 0] + table.axes[:, 2, 1] * table.centre[:, 1])
        on_cylinder = np.append(outward * table.constants[:, 5], 0)[rows]
    turns = (angle != 0) | (~is_disc[layer] & (sigma_v > _LONG_STRIP * sigma_u))
    change = np.where(turns, np.where(is_disc[layer], on_disc, on_cylinder), 0)
    return angles | {"strip_angle": (angle + change).astype(np.float32)}


def check_modules(first: Frames, config: Config) -> str | None:
    """Refuse a table for other modules than those of an input's first hits. Return a warning if it lacks a few."""
    if (table := alignment_table_of(config.alignment)) is None or not len(first.x):
        return None
    module = modules_of(first)[:_CHECKED_HITS]
    used = np.flatnonzero((module != -1) & (first.layer[:_CHECKED_HITS] != NO_LAYER))
    module, rows = module[used], table.rows_of(module[used], first.layer[used])
    point = np.stack([first.x[used], first.y[used], first.z[used]], axis=1)
    with np.errstate(all="ignore"):
        local = np.vecdot(table.axes[rows], (point - table.centre[rows])[:, None])
    is_known = (rows >= 0) & ~(table.hits[rows] < _FEWEST_HITS)
    # Where the size is unknown, a module is no larger than its distance from the origin.
    reach = np.where(np.isnan(table.half_size), np.linalg.norm(table.centre, axis=1)[:, None], table.half_size)
    is_off = is_known & (np.abs(local) > _REACH * reach[rows] + _MARGIN).any(axis=1)
    # As Good and Turing found, the modules that had one hit hold the share of the hits that the unseen ones hold.
    unseen = np.sum(table.hits == 1) / max(np.nansum(table.hits), 1)
    other = f"alignment.file: {config.alignment.file}: is for other modules than those of {first.source}"
    remedy = "`tracker align` makes a table for them"
    if _exceeds(int(np.sum(rows < 0)), len(used), _MOST_STRAYS + 2 * unseen):
        raise TrackerError(
            f"{other}: it has no row for {np.mean(rows < 0):.0%} of the hits, such as those of module "
            f"{module[rows < 0][0]}. {remedy}"
        )
    if _exceeds(is_off.sum(), is_known.sum(), _MOST_STRAYS):
        raise TrackerError(
            f"{other}: {is_off[is_known].mean():.0%} of the hits do not lie on the module that has their id there, "
            f"such as those of module {module[is_off][0]}. {remedy}"
        )
    if not len(lacking := np.unique(module[rows < 0])):
        return None
    listed = ", ".join(map(str, lacking[:5])) + f" and {len(lacking) - 5} more" * (len(lacking) > 5)
    return f"{first.source}: {config.alignment.file} has no row for module {listed}, whose hits stay where they are"


def _exceeds(count: float, total: float, share: float) -> bool:
    """Tell whether a count lies three standard deviations above this share of the total."""
    return bool(count > share * total + 3 * np.sqrt(share * total))
