"""`tracker evaluate` compares tracks with the truth, or with those of another program."""

import argparse
from typing import Any

from tracker.cli._options import add_optional_config, optional_config_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    repeated: dict[str, Any] = {"action": "append", "default": []}
    limits: dict[str, Any] = {"nargs": 2, "type": float, "metavar": ("LOW", "HIGH")}
    parser.add_argument("tracks", nargs="+", metavar="TRACKS", help="tracks files or URLs; several are overlaid")
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--truth", **repeated, metavar="HITS", help="the simulated hits of the tracks; one for all files, or one each"
    )
    source.add_argument(
        "--hits",
        **repeated,
        metavar="HITS",
        help="hits without truth, for holes per layer (default: the recorded input)",
    )
    parser.add_argument(
        "--reference",
        **repeated,
        metavar="FILE",
        help="another program's tracks of the same events, as ROOT, CSV or Parquet; one for all files, or one each",
    )
    add_optional_config(parser)
    parser.add_argument("--field-map", metavar="FILE", help="where the map that the tracks record is now")
    parser.add_argument("--pt", **limits, help="count this range of pT in GeV, in place of each sample's own")
    parser.add_argument("--eta", **limits, help="count this range of signed eta, in place of each sample's own")
    parser.add_argument(
        "--pdg", action="append", type=int, metavar="N", help="only this species, of both signs; may be repeated"
    )
    parser.add_argument("--label", **repeated, metavar="TEXT", help="a name in tables and plots; one for each file")
    parser.add_argument("--report", metavar="FILE.html", help="write a self-contained page of plots")
    parser.add_argument("--plot", metavar="FILE.png", help="draw efficiency against pT (also .pdf or .svg)")
    parser.add_argument("--plots", metavar="DIR", help="write every plot into this folder, as a file of its own")
    parser.add_argument(
        "--plot-format", choices=("png", "pdf", "svg"), default="png", help="of those files (default: %(default)s)"
    )
    parser.add_argument("--json", metavar="FILE", help="write the figures and curves, with their errors")
    parser.add_argument(
        "--matches",
        **repeated,
        metavar="FILE.root",
        help="write each track's particle and each particle's track; one for each tracks file",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace outputs that exist")


def execute(args: argparse.Namespace) -> int:
    from tracker.io import checked_suffix, reserved
    from tracker.quality import Choice, EvaluationOptions, evaluate_all, plot_folder, text_table, write_outputs

    options = EvaluationOptions(Choice.of(args.pt, args.eta, args.pdg), progress=True, field_map=args.field_map)
    matches = {f"matches of file {number}": name for number, name in enumerate(args.matches, 1)}
    outputs = {"report": args.report, "plot": args.plot, "json": args.json, **matches}
    with (
        plot_folder(args.plots, args.plot_format, args.overwrite) as folder,
        reserved(
            outputs, [*args.tracks, *args.truth, *args.hits, *args.reference, args.config], args.overwrite
        ) as scratch,
    ):
        for name in args.matches:
            checked_suffix(name)
        config, match_files = optional_config_of(args), [scratch[role] for role in matches]
        evaluations = evaluate_all(
            args.tracks, args.truth, config, args.hits, args.label, options, match_files, args.reference
        )
        write_outputs(evaluations, scratch, folder, progress=True)
    print(text_table(evaluations))
    return 0
