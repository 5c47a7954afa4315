"""Times the serial and the overlapped schedule on the same hits."""

from tracker.bench._compare import Comparison, compare_schedules
from tracker.bench._report import report_text, write_outputs

__all__ = ["Comparison", "compare_schedules", "report_text", "write_outputs"]
