"""`tracker bench` times the serial and the overlapped schedule on the same hits."""

from tracker.bench._compare import compare_schedules as compare_schedules
from tracker.bench._report import report_text as report_text, write_outputs as write_outputs
