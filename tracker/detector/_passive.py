"""Passive material, and how much of it straight lines cross."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tracker.arrays import Floats
from tracker.config import Config, Passive, Surface
from tracker.detector._surfaces import line_crossing

# Up to this x/X0, it does not matter where between two hits a track loses its energy, or at what slant in phi.
_THIN = 0.02
LEAST_TAN_LAMBDA = 0.05
"""Without this floor, a line that grazes a disc would meet unbounded material."""


class PassiveSurfaces(NamedTuple):
    pipes: tuple[Passive, ...]
    """These tubes are thin, and as long as the detector. A track crosses one whenever it passes its radius."""
    structures: tuple[Passive, ...]
    """These are all others. It matters where a track meets one, so the kernels find that point."""


@lru_cache(8)
def passive_surfaces(config: Config) -> PassiveSurfaces:
    low, high = min(layer.z[0] for layer in config.layers), max(layer.z[1] for layer in config.layers)

    def is_pipe(surface: Passive) -> bool:
        return not surface.is_disc and surface.material <= _THIN and surface.z[0] <= low and surface.z[1] >= high

    every = config.material.surfaces
    return PassiveSurfaces(tuple(filter(is_pipe, every)), tuple(one for one in every if not is_pipe(one)))


def equivalent_thickness(surface: Surface, thickness: float, tan_lambda: Floats) -> Floats:
    """Returns the x/X0 of a cylinder that is as thick as this surface for each line."""
    return thickness / np.where(surface.is_disc, np.maximum(np.abs(tan_lambda), LEAST_TAN_LAMBDA), 1)


def lever_shares(low: float, high: float, crossed: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """Shares out the material between two hits at the radii `low` and `high`. `crossed` has radii and x/X0.

    Scattering by an angle a at the fraction f of the way between two hits turns the chord between them by (1 - f) a
    as seen from the first, and by f a from the second. So material there counts (1 - f)^2 and f^2 times.
    """
    return [
        (material * ((high - r) / (high - low)) ** 2, material * ((r - low) / (high - low)) ** 2)
        for r, material in crossed
        if low < r < high
    ]


def material_budget(config: Config, eta: Floats) -> dict[str, Floats]:
    """Returns the x/X0 of each kind that a line from the centre of the beam spot crosses, up to its last layer.

    A layer counts once, without the overlaps of its sensors.
    """
    tan_lambda, secant = np.sinh(eta), np.cosh(eta)
    radii = np.array([line_crossing(surface, config.beam.z, tan_lambda)[0] for surface in config.surfaces])
    last = np.nan_to_num(radii[: len(config.layers)]).max(axis=0)
    budget = {name: np.zeros(len(eta)) for name in ("passive tubes", "passive discs", "cylinders", "discs")}
    for surface, r in zip(config.surfaces, radii, strict=True):
        budget[kind_of(surface)] += (r <= last) * secant * equivalent_thickness(surface, surface.material, tan_lambda)
    return budget | {"gas": last * secant / config.material.gas_length}


def kind_of(surface: Surface) -> str:
    if isinstance(surface, Passive):
        return "passive discs" if surface.is_disc else "passive tubes"
    return "discs" if surface.is_disc else "cylinders"
