"""Surfaces, their material, and the graph of the layers that a track can cross in turn."""

from tracker.detector._graph import (
    PassGraph as PassGraph,
    neighbours as neighbours,
    occupancy_weights as occupancy_weights,
    pass_graph as pass_graph,
)
from tracker.detector._smearing import smear as smear
from tracker.detector._surfaces import (
    accepted_box as accepted_box,
    nearest_layer as nearest_layer,
    on_layer as on_layer,
    radius as radius,
)
