"""Runs the plan on hits: engines, batches and users' filters."""

from tracker.pipeline._batches import Finished as Finished, Span as Span
from tracker.pipeline._engine import Engine as Engine, open_device as open_device
from tracker.pipeline._filters import FILTERED_TABLES as FILTERED_TABLES, Filter as Filter
from tracker.pipeline._kept import kept_engine as kept_engine, release_memory as release_memory
from tracker.pipeline._partial import (
    UnseenHitError as UnseenHitError,
    Upload as Upload,
    run_partial_fit as run_partial_fit,
    run_partial_plan as run_partial_plan,
)
from tracker.pipeline._pipeline import (
    Pipeline as Pipeline,
    Result as Result,
    reconstruct as reconstruct,
    records_of as records_of,
    result_of as result_of,
)
from tracker.pipeline._readout import Pairs as Pairs, halo_frames as halo_frames
from tracker.pipeline._stereo import WIDEST_FACE_GAP as WIDEST_FACE_GAP
from tracker.pipeline._trials import track_finder as track_finder
