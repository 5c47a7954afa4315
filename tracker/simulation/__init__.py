"""Simulates the detector of any config quickly and from a seed, and keeps the truth."""

from tracker.simulation._simulate import Simulation as Simulation, simulate as simulate
