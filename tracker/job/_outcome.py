"""What became of one output."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from tracker.data import Output, Status
from tracker.job._runner import Work
from tracker.job._targets import Target

COUNTS = ("frames", "skipped_frames", "hits", "skipped_hits", "hits_off_layer", "hits_on_tracks", "vertices", "tracks")


@dataclass
class Outcome:
    target: Target
    status: Literal["done", "up_to_date", "failed"]
    error: str | None = None
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(COUNTS, 0))
    skipped: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warning: str | None = None
    work: Work = field(default_factory=Work)
    seconds: float = 0.0

    def count(self, input_name: str, output: Output) -> None:
        frames = output.frames
        found = {
            "frames": len(frames["frame"]),
            "skipped_frames": len(output.skipped),
            "hits": frames["n_hits"].sum(dtype=np.int64),
            "skipped_hits": frames["n_hits"].sum(dtype=np.int64, where=frames["status"] != Status.OK),
            "hits_off_layer": frames["n_off_layer"].sum(dtype=np.int64),
            "hits_on_tracks": len(output.hit_index),
            "vertices": len(output.vertices["frame"]),
            "tracks": len(output.hit_counts),
        }
        for name, count in found.items():
            self.counts[name] += int(count)
        self.skipped += [{"input": input_name, "frame": int(frame), "reason": why} for frame, why in output.skipped]
