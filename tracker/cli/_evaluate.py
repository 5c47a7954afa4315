"""`tracker evaluate`."""

import argparse

from tracker.cli._options import add_optional_config, optional_config_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tracks", nargs="+", metavar="TRACKS", help="tracks files; several are shown side by side")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--truth", metavar="HITS", help="the simulated hits file that the tracks come from")
    source.add_argument(
        "--hits", metavar="HITS", help="a hits file without truth, for holes per layer (default: the recorded input)"
    )
    add_optional_config(parser)
    parser.add_argument(
        "--label", action="append", default=[], metavar="TEXT", help="a name in tables and plots; one for each file"
    )
    parser.add_argument("--report", metavar="FILE.html", help="write a self-contained page of plots")
    parser.add_argument("--plot", metavar="FILE.png", help="draw efficiency against pT (also .pdf or .svg)")
    parser.add_argument("--json", metavar="FILE", help="write the figures, with their errors and denominators")
    parser.add_argument("--overwrite", action="store_true", help="replace outputs that exist")


def execute(args: argparse.Namespace) -> int:
    from tracker.io import reserved
    from tracker.quality import evaluate_all, text_table, write_outputs

    outputs = {"report": args.report, "plot": args.plot, "json": args.json}
    with reserved(outputs, [*args.tracks, args.truth, args.hits, args.config], args.overwrite) as scratch:
        evaluations = evaluate_all(args.tracks, args.truth, optional_config_of(args), hits=args.hits, labels=args.label)
        write_outputs(evaluations, scratch)
    print(text_table(evaluations))
    return 0
