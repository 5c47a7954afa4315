"""Cylinders and discs, hits and tracks on them, and the graph of the layers that a track can cross in turn."""

from tracker.detector._alignment import (
    aligned as aligned,
    check_modules as check_modules,
    modules_of as modules_of,
    moved as moved,
    moved_points as moved_points,
)
from tracker.detector._field import (
    MagneticField as MagneticField,
    magnetic_field as magnetic_field,
    stored_field as stored_field,
)
from tracker.detector._graph import PassGraph as PassGraph, pass_graph as pass_graph
from tracker.detector._lines import neighbours as neighbours, occupancy_weights as occupancy_weights
from tracker.detector._passive import (
    kind_of as kind_of,
    material_budget as material_budget,
    passive_surfaces as passive_surfaces,
)
from tracker.detector._smearing import smear as smear
from tracker.detector._surfaces import (
    ETA_GRID as ETA_GRID,
    accepted_box as accepted_box,
    are_discs as are_discs,
    clear_of_ends as clear_of_ends,
    crossing_radii as crossing_radii,
    depth_and_span as depth_and_span,
    helix_crosses as helix_crosses,
    in_accepted_depth as in_accepted_depth,
    layers_crossed as layers_crossed,
    nearest_layer as nearest_layer,
    radius as radius,
)
