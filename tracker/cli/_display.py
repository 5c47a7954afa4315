"""`tracker display`."""

import argparse

from tracker.cli._options import add_optional_config, optional_config_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("hits", metavar="HITS", help="the hits file")
    parser.add_argument("tracks", metavar="TRACKS", help="the tracks file made from it")
    parser.add_argument("--frame", type=int, metavar="N", help="the frame's id (default: the first that has tracks)")
    parser.add_argument("-o", "--output", required=True, metavar="FILE.png", help="the picture (also .pdf or .svg)")
    parser.add_argument("--pt-min", type=float, default=0.0, metavar="GEV", help="draw only tracks above this pT")
    parser.add_argument(
        "--reference", metavar="FILE", help="draw another program's tracks too, and mark those that differ"
    )
    add_optional_config(parser)
    parser.add_argument("--field-map", metavar="FILE", help="where the map that the tracks record is now")
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")


def execute(args: argparse.Namespace) -> int:
    from tracker.io import reserved
    from tracker.quality import display

    with reserved({"plot": args.output}, [args.hits, args.tracks, args.reference], args.overwrite) as scratch:
        config = optional_config_of(args)
        figure = display(
            args.hits,
            args.tracks,
            args.frame,
            config,
            pt_min=args.pt_min,
            reference=args.reference,
            field_map=args.field_map,
        )
        figure.savefig(scratch["plot"])
    return 0
