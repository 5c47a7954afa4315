"""`tracker inspect`: show what a hits file holds, or what a config describes."""

import argparse
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracker.cli._deferred import awkward_deferred
from tracker.cli._options import add_config
from tracker.cli._process import imports_hidden_from_gc
from tracker.errors import TrackerError

if TYPE_CHECKING:
    from tracker.config import Config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", nargs="?", help="a ROOT or CSV file of hits, or its URL")
    add_config(parser, default=None)
    parser.add_argument(
        "--plot", metavar="FILE.png", help="draw the config's layout, and its material against eta (also .pdf or .svg)"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the plot if it exists")
    parser.epilog = (
        "With --config, or a config that the file records, hits are counted by its layers, its passes are shown, and "
        "the beam is measured from tracks. With --config and no FILE, only the passes are shown, and --plot drawn."
    )


def execute(args: argparse.Namespace) -> int:
    with imports_hidden_from_gc(), awkward_deferred():
        from tracker.config import load_config
        from tracker.survey import describe_passes

    overrides = dict(args.overrides)
    config = None if args.config is None else load_config(args.config, overrides)
    if args.plot is not None:
        _plot(args, config)
    if args.file is not None:
        lines = _file_lines(args.file, config, overrides)
    elif config is not None:
        lines = describe_passes(config)
    else:
        raise TrackerError("inspect needs a FILE of hits, or a --config whose passes it is to show")
    for line in lines:
        print(line, flush=True)
    return 0


def _plot(args: argparse.Namespace, config: "Config | None") -> None:
    from tracker.io import recorded_config, reserved
    from tracker.quality import layout_figure

    with reserved({"plot": args.plot}, [args.file], args.overwrite) as scratch:
        if config is None and args.file is not None:
            config = recorded_config(args.file, dict(args.overrides))
        if config is None:
            raise TrackerError("--plot draws a config, so give --config, or a FILE that records one")
        layout_figure(config, Path(args.config or "The recorded config").name).savefig(scratch["plot"])


def _file_lines(path: str, config: "Config | None", overrides: dict[str, Any]) -> Iterator[str]:
    """A file whose record cannot be used is described all the same, unless overrides were meant for that record."""
    from tracker.config import load_input
    from tracker.io import recorded_config
    from tracker.survey import describe_file

    changes = overrides if config is None else {}
    try:
        recorded = recorded_config(path, changes)
    except TrackerError as error:
        if any(not key.startswith("input") for key in changes):
            raise
        rows = {"config": f"not usable: {error}"}
    else:
        rows = _conditions(recorded, bool(changes)) if recorded else {"config": "the file records none"}
        if recorded and config:
            rows["config"] += "; --config is used in its place"
        config = config or recorded
    lines = describe_file(path, load_input(overrides) if config is None else config.input, config)
    # The config follows the list of the file's trees, which ends at the first empty line.
    yield from takewhile(bool, lines)
    yield ""
    yield from (f"{key:<12}{text}" for key, text in rows.items())
    yield ""
    yield from lines


def _conditions(config: "Config", is_changed: bool) -> dict[str, str]:
    field, beam, discs = config.field, config.beam, sum(layer.is_disc for layer in config.layers)
    shape = f"at the origin of the map {field.map}" if field.map else "in a solenoid" if field.solenoid else "uniform"
    tilt = f", dx_dz = {beam.dx_dz:g}, dy_dz = {beam.dy_dz:g}" if beam.dx_dz or beam.dy_dz else ""
    return {
        "config": "recorded in the file" + (", and changed by --set" if is_changed else ""),
        "  layers": f"{len(config.layers) - discs} cylinders and {discs} discs",
        "  field": "off" if field.is_off else f"{field.bz:+g} T, {shape}",
        "  beam": f"at ({beam.x:g}, {beam.y:g}, {beam.z:g}) cm, sigma {beam.sigma_xy:g} cm across and "
        f"{beam.sigma_z:g} cm along{tilt}",
        "  readout": "continuous" if config.readout.continuous else "triggered",
    }
