"""Why a run found next to nothing."""

from tracker.job._outcome import Outcome

# Too few hits are not expected to make a track.
_LEAST_HITS = 100
_LEAST_SHARE_USED = 0.1

# A stage, the least count per hit with which that share of the hits could end on tracks, and what governs it.
_STAGES = (
    ("tracklets", 0.08, "beam.x, beam.y, beam.z, field.bz, the order and r and z of the layers, and passes.*.pt_min"),
    ("cells", 0.06, "field.bz, beam.x, beam.y, and the resolution, material and alignment of the layers"),
    ("roads", 0.015, "field.bz, the alignment and inefficiency of the layers, and passes.*.min_hits and min_score"),
)
_SELECTION = "field.bz, the resolution, material and alignment of the layers, and passes.*.min_score and max_chi2"


def diagnose(outcome: Outcome) -> str | None:
    """A warning if almost all hits stayed unused, with the stage where the counts collapsed."""
    counts = outcome.counts
    hits = counts["hits"] - counts["skipped_hits"]
    if hits < _LEAST_HITS or counts["hits_on_tracks"] >= _LEAST_SHARE_USED * hits:
        return None
    opening = f"{1 - counts['hits_on_tracks'] / hits:.1%} of the hits are unused."
    if counts["hits_off_layer"] > hits / 2:
        return (
            f"{opening} The counts collapse at the index: {counts['hits_off_layer']:,} of {hits:,} hits are off "
            "their layer. Check --config, the r, z and tolerance of the layers, and [input]; "
            "`tracker inspect` shows where the hits are."
        )
    stage, settings = next(
        (
            (stage, settings)
            for stage, least, settings in _STAGES
            if max((found[stage] for found in outcome.work.passes.values()), default=0) < least * hits
        ),
        ("tracks", _SELECTION),
    )
    total = sum(found[stage] for found in outcome.work.passes.values())
    return (
        f"{opening} The counts collapse at {stage}: {total:,} from {hits:,} hits, over all passes. "
        f"Check {settings}. --verbose shows each pass."
    )
