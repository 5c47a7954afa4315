"""Runs the stages on hits: engines, batches, filters, and the driver of the public stage functions."""

from tracker.pipeline._engine import Engine as Engine, open_device as open_device
from tracker.pipeline._filters import FILTERED_TABLES as FILTERED_TABLES, Filter as Filter
from tracker.pipeline._given import ArrayLike as ArrayLike
from tracker.pipeline._kept import kept_engine as kept_engine, release_memory as release_memory
from tracker.pipeline._parts import Driver as Driver, Options as Options
from tracker.pipeline._pipeline import Pipeline as Pipeline, Result as Result, reconstruct as reconstruct
from tracker.pipeline._readout import halo_frames as halo_frames
