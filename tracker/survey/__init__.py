"""A config for the detector of a hits file, measured from the hits alone."""

from tracker.survey._describe import Description, describe_detector, write_config

__all__ = ["Description", "describe_detector", "write_config"]
