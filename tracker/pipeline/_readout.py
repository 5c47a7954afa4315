"""Continuous readout, in which a late hit lands in the next frame."""

from tracker.config import Config


def halo_frames(config: Config) -> tuple[int, int]:
    """How many frames before and after a frame decide its tracks and vertices."""
    return (3, 3) if config.readout.continuous else (0, 0)
