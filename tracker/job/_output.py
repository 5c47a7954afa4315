"""Makes one output file: reconstructs its frames under the right conditions, and writes the rows as they come."""

import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

from tracker.data import Output
from tracker.io import Progress, atomic_path, listing, tracks_writer_for
from tracker.job._assignments import Assignment
from tracker.job._conditions import Checks, DoubtError, settled_ranges
from tracker.job._job import Job
from tracker.job._memory import MemoryBudget
from tracker.job._ranges import FrameRange, OpenInputs
from tracker.job._reconstructor import Reconstructor
from tracker.job._summary import Outcome, conditions_in
from tracker.job._thread import BackgroundThread
from tracker.job._timeline import Timeline


@dataclass(frozen=True)
class OutputMaker:
    job: Job
    sources: OpenInputs
    reconstructor: Reconstructor
    budget: MemoryBudget | None
    """It is None on a cluster, where the cap is for the workers."""
    timeline: Timeline
    progress: Progress

    def make(self, assignment: Assignment) -> Outcome:
        """Whole inputs are checked as they pass, which costs nothing. Others, or after a doubt, are settled first."""
        started, count, ranges = time.perf_counter(), self.progress.count, assignment.ranges
        outcome = None
        if all(frame_range.is_whole and not frame_range.config.field.is_off for frame_range in ranges):
            with suppress(DoubtError):
                outcome = self._write(assignment, ranges, is_settled=False)
        if outcome is None:
            self.progress.advance(count - self.progress.count)
            self.reconstructor.give_up(ranges)
            budget = self.budget
            max_memory = budget.split(self.job.threads).engine_bytes if budget and not budget.device_cap else None
            with self.timeline.timed("conditions"):
                ranges = settled_ranges(ranges, self.job, self.sources, max_memory)
            self.reconstructor.take_up(ranges)
            outcome = self._write(assignment, ranges, is_settled=True)
        outcome.seconds = time.perf_counter() - started
        say_warnings(outcome, self.progress)
        return outcome

    def _write(self, assignment: Assignment, ranges: Sequence[FrameRange], is_settled: bool) -> Outcome:
        destination, timed = assignment.destination, partial(self.timeline.timed, "write")
        outcome, checks = Outcome(destination, "done", notes=assignment.notes), Checks(is_settled)
        open_writer = tracks_writer_for(destination.output)
        with (
            atomic_path(destination.output, self.job.overwrite, keep_suffix=False, tidy=False) as scratch,
            open_writer(scratch, threads=self.reconstructor.file_threads, span=timed) as writer,
            BackgroundThread[None]("write") as thread,
            closing(self.reconstructor.outputs(ranges, outcome.tally)) as outputs,
        ):

            def write(frame_range: FrameRange, output: Output) -> None:
                writer.append(frame_range.renumber(output))

            for frame_range, output in outputs:
                checks.add(frame_range, output)
                thread.start(write, frame_range, output)
                outcome.count(frame_range, output)
                self.progress.advance(len(output.frames["frame"]))
            checks.end_input()
            name, n_layers = listing(destination.inputs, 3), len(assignment.config.layers)
            outcome.warnings = [*assignment.warnings, *checks.warnings(name, outcome.counts, outcome.tally, n_layers)]
            provenance = assignment.settled_provenance(ranges)
            outcome.conditions = conditions_in(provenance)
            thread.wait()
            with timed():
                writer.finish(provenance | outcome.record)
        return outcome


def say_warnings(outcome: Outcome, progress: Progress) -> None:
    for warning in outcome.warnings:
        progress.say(f"tracker: warning: {warning}")
