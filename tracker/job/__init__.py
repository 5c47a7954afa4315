"""`tracker run` takes input files to output files, in this process or on a cluster."""

from tracker.job._filters import NamedFilter as NamedFilter
from tracker.job._job import Job as Job
from tracker.job._reports import (
    remove_earlier_summary as remove_earlier_summary,
    summary_of_failure as summary_of_failure,
)
from tracker.job._run import run_job as run_job
