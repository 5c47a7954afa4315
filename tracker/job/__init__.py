"""`tracker run`: from input files to output files, in this process or on a cluster."""

from tracker.job._job import Job
from tracker.job._run import run_job

__all__ = ["Job", "run_job"]
