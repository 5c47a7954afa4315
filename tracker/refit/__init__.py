"""Fits finished tracks again, as linear models in NumPy, to give each hit's residual and its derivatives."""

from tracker.refit._linear import LinearTracks as LinearTracks, linear_tracks as linear_tracks, unbiased as unbiased
from tracker.refit._sensors import Sensors as Sensors, by_length as by_length, sensors_of as sensors_of
from tracker.refit._trajectory import Starts as Starts
