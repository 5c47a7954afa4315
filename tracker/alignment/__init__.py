"""Finds where the modules of a built detector are, from its tracks. docs/alignment.md describes the method."""

from tracker.alignment._align import align as align, aligned_detector as aligned_detector
from tracker.alignment._inputs import listed as listed
from tracker.alignment._result import Alignment as Alignment
