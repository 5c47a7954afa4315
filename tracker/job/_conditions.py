"""Settles the conditions of a job's inputs, and words the warnings about each output."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tracker.conditions import Sample, Settled, Watch, doubts_about, joined_frames, settle, unused_hits_warning
from tracker.data import Output
from tracker.detector import aligned
from tracker.errors import TrackerError
from tracker.job._job import Job
from tracker.job._ranges import FrameRange, OpenInputs
from tracker.job._reconstructor import Tally
from tracker.pipeline import Engine, track_finder

_CHUNK_HITS = 50_000  # The sample is read in runs of so many hits, so that little is reconstructed beyond its end.


class DoubtError(Exception):
    """The first frames of an input have failed the check, so its output has to be started again."""


class Checks:
    """Takes the rows of one output file as they pass. Each input is judged by itself."""

    def __init__(self, is_settled: bool) -> None:
        """Unless the inputs are settled already, the first rows of each are its sample."""
        self._is_settled = is_settled
        self._input: tuple[FrameRange, Watch] | None = None
        self._is_unchecked = False
        self._found: dict[str, list[tuple[str, str]]] = {}
        """Each kind of warning has the inputs that it is about, and its text for each."""

    def add(self, frame_range: FrameRange, output: Output) -> None:
        if self._input is None or self._input[0] is not frame_range:
            self.end_input()
            self._input = frame_range, Watch(frame_range.conditions, frame_range.start)
            self._is_unchecked = not self._is_settled
        watch = self._input[1]
        watch.add(output)
        if watch.first_rows.is_complete:
            self._check_sample(frame_range, watch)

    def end_input(self) -> None:
        if self._input:
            frame_range, watch = self._input
            self._check_sample(frame_range, watch)
            for kind, text in watch.warnings():
                self._found.setdefault(kind, []).append((frame_range.name, text))
        self._input = None

    def warnings(self, name: str, counts: Mapping[str, int], tally: Tally, n_layers: int) -> Iterator[str]:
        """`name` stands for all inputs."""
        if "conditions" not in self._found and (unused := unused_hits_warning(counts, tally.passes, n_layers)):
            yield f"{name}: {unused}"
        for (first, text), *others in self._found.values():
            yield f"{first}: {text}" + (f" ({len(others)} more of the inputs show the same)" if others else "")

    def _check_sample(self, frame_range: FrameRange, watch: Watch) -> None:
        if self._is_unchecked and doubts_about(frame_range.config, watch.first_rows):
            raise DoubtError
        self._is_unchecked = False


def settled_ranges(
    ranges: Sequence[FrameRange], job: Job, sources: OpenInputs, max_memory: int | None
) -> list[FrameRange]:
    """Reconstruct the sample of each input in this process, check it, and measure what is in doubt."""
    return [replace(own, conditions=_settled(own, job, sources, max_memory)) for own in ranges]


def _settled(frame_range: FrameRange, job: Job, sources: OpenInputs, max_memory: int | None) -> Settled:
    config, sample = frame_range.config, Sample()
    source = sources.open(frame_range.name, config)
    filters = {named.table: named.load() for named in job.filters}
    with Engine(
        config, backend="cpu", threads=job.threads, max_memory=max_memory, on_bad_frame="skip", filters=filters
    ) as engine:
        for output in engine.process(source.frames(chunk_hits=_CHUNK_HITS)):
            sample.add(output)
            if sample.is_complete:
                break
    if not (doubts := doubts_about(config, sample)):
        return frame_range.conditions
    frames = aligned(joined_frames(list(source.frames(0, len(sample.hits)))), config)
    try:
        return settle(config, doubts, frames, track_finder(job.threads, max_memory))
    except TrackerError as error:
        raise TrackerError(f"{frame_range.name}: {error}") from None
