"""A config for the detector of a hits file, measured from the hits alone."""

from tracker.survey._describe import Description, describe_detector, write_config
from tracker.survey._inspection import describe_file as describe_file

__all__ = ["Description", "describe_detector", "write_config"]
