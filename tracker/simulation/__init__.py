"""Seeded fast simulation of any config, with truth."""

from tracker.simulation._acceptance import ETA_GRID as ETA_GRID, crossing_radii as crossing_radii
from tracker.simulation._simulate import Simulation, simulate

__all__ = ["Simulation", "simulate"]
