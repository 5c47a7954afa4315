"""Runs the stages on hits: engines, batches, filters, and the driver of the public stage functions."""

from tracker.pipeline._engine import Engine as Engine, open_device as open_device
from tracker.pipeline._pieces import Piece as Piece, assemble as assemble
from tracker.pipeline._reconstruct import Result as Result, reconstruct as reconstruct, result_of as result_of
