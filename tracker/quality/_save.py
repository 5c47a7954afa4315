"""Evaluations and pictures as files, which appear only when all are complete."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tracker.errors import TrackerError
from tracker.io import atomic_path
from tracker.quality._evaluation import Evaluation
from tracker.quality._results import PathName

_PICTURE_SUFFIXES = (".png", ".pdf", ".svg")


def save(
    evaluations: Evaluation | Sequence[Evaluation],
    *,
    report: PathName | None = None,
    plot: PathName | None = None,
    json: PathName | None = None,
    overwrite: bool = False,
) -> None:
    """Write the HTML report, the plot of efficiency against pT, or the figures as JSON. Several results are overlaid.

    >>> save([tracker.evaluate(path, "hits.root") for path in paths], report="report.html")
    """
    with reserved({"report": report, "plot": plot, "json": json}, (), overwrite) as scratch:
        write_outputs([evaluations] if isinstance(evaluations, Evaluation) else evaluations, scratch)


@contextmanager
def reserved(
    outputs: dict[str, PathName | None], inputs: Sequence[PathName | None], overwrite: bool
) -> Iterator[dict[str, Path]]:
    """Check the outputs before the work starts, and yield a scratch file for each that has a name."""
    named = {role: os.fspath(name) for role, name in outputs.items() if name is not None}
    taken = {os.path.realpath(name): "an input" for name in inputs if name is not None}
    for role, name in named.items():
        if (real := os.path.realpath(name)) in taken:
            raise TrackerError(f"{name}: this output is also {taken[real]}; choose another name")
        taken[real] = f"the {role}"
        if role == "plot" and Path(name).suffix.lower() not in _PICTURE_SUFFIXES:
            raise TrackerError(f"{name}: the name of a picture must end in one of {', '.join(_PICTURE_SUFFIXES)}")
    with ExitStack() as stack:
        yield {role: stack.enter_context(atomic_path(name, overwrite)) for role, name in named.items()}


def write_outputs(evaluations: Sequence[Evaluation], paths: dict[str, Path]) -> None:
    if "json" in paths:
        records = [evaluation.to_json() for evaluation in evaluations]
        paths["json"].write_text(json.dumps(records[0] if len(records) == 1 else records, indent=1) + "\n", "utf-8")
    if paths.keys() & {"plot", "report"}:
        from tracker.quality._report import efficiency_figure, report_page  # matplotlib is slow to import

        if "plot" in paths:
            efficiency_figure(evaluations).savefig(paths["plot"])
        if "report" in paths:
            paths["report"].write_text(report_page(evaluations), "utf-8")
