"""Seeded fast simulation of any config, with truth."""

from tracker.simulation._simulate import Simulation, simulate

__all__ = ["Simulation", "simulate"]
