"""Saves evaluations as a report, as plots and as JSON."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tracker.errors import TrackerError
from tracker.io import PICTURE_FORMATS, PathName, Progress, check_writable, refuse_url, reserved
from tracker.quality.evaluation._curves import overlaid
from tracker.quality.evaluation._evaluation import Evaluation
from tracker.quality.evaluation._headline import report_plots


def save(
    evaluations: Evaluation | Sequence[Evaluation],
    *,
    report: PathName | None = None,
    plot: PathName | None = None,
    json: PathName | None = None,
    plots: PathName | None = None,
    plot_format: str = "png",
    overwrite: bool = False,
) -> None:
    """Write the HTML report, the plot of efficiency against pT, the figures as JSON, or every plot into a folder.

    Several results are overlaid.

    >>> save([tracker.evaluate(path, "hits.root") for path in paths], report="report.html", plots="plots")
    """
    with (
        plot_folder(plots, plot_format, overwrite) as folder,
        reserved({"report": report, "plot": plot, "json": json}, (), overwrite) as scratch,
    ):
        write_outputs([evaluations] if isinstance(evaluations, Evaluation) else evaluations, scratch, folder)


@dataclass(frozen=True)
class PlotFolder:
    path: Path
    format: str
    overwrite: bool

    def file(self, plot: str) -> str:
        return str(self.path / f"{plot}.{self.format}")


@contextmanager
def plot_folder(path: PathName | None, plot_format: str, overwrite: bool) -> Iterator[PlotFolder | None]:
    """Check the folder before the work starts. One that was made for it, and stays empty, is removed again."""
    if plot_format not in PICTURE_FORMATS:
        raise TrackerError(f"the format of plots must be one of {', '.join(PICTURE_FORMATS)}; got {plot_format!r}")
    if path is None:
        yield None
        return
    refuse_url(os.fspath(path))
    folder, is_new = PlotFolder(Path(path), plot_format, overwrite), not Path(path).exists()
    try:
        folder.path.mkdir(exist_ok=True)
    except OSError as error:
        raise TrackerError(f"{path}: cannot be a folder of plots: {error.strerror}") from None
    try:
        check_writable(folder.file("tracks_vs_eta"), overwrite)
        yield folder
    finally:
        if is_new:
            with suppress(OSError):
                folder.path.rmdir()


def write_outputs(
    evaluations: Sequence[Evaluation], paths: Mapping[str, Path], folder: PlotFolder | None, progress: bool = False
) -> None:
    curves, labels = overlaid([evaluation.panels for evaluation in evaluations]), [e.label for e in evaluations]
    if "json" in paths:
        records = [
            evaluation.to_json({name: same[number] for name, same in curves.items() if number in same})
            for number, evaluation in enumerate(evaluations)
        ]
        paths["json"].write_text(json.dumps(records[0] if len(records) == 1 else records, indent=1) + "\n", "utf-8")
    if not (folder or paths.keys() & {"plot", "report"}):
        return
    from tracker.quality.drawing._plots import Canvas, efficiency_figure  # matplotlib is slow to import.
    from tracker.quality.drawing._report import report_page

    if "plot" in paths:
        efficiency_figure(curves, labels).savefig(paths["plot"])
    names = report_plots({key for evaluation in evaluations for key in evaluation}, curves)
    count = sum(map(len, names)) * ("report" in paths) + len(curves) * bool(folder)
    with Progress(count, "plot", wanted=progress) as bar:
        if "report" in paths:
            paths["report"].write_text(report_page(evaluations, curves, names, bar.advance), "utf-8")
        if folder:
            canvas = Canvas.for_files(labels)
            with reserved({name: folder.file(name) for name in curves}, (), folder.overwrite) as scratch:
                for name, same in curves.items():
                    canvas.draw(same, curves).savefig(scratch[name], format=folder.format)
                    bar.advance()
