"""Why a run found next to nothing."""

from tracker.job._outcome import Outcome

# Too few hits are not expected to make a track.
_LEAST_HITS = 100
_LEAST_SHARE_USED = 0.2

# A stage, the least count per hit with which that share of the hits could end on tracks, and what governs it.
_STAGES = (
    ("tracklets", 0.16, "beam.x, beam.y, beam.z, field.bz, the order and r and z of the layers, and passes.*.pt_min"),
    ("cells", 0.12, "field.bz, beam.x, beam.y, and the resolution, material and alignment of the layers"),
    ("roads", 0.03, "field.bz, the alignment and inefficiency of the layers, and passes.*.min_hits and min_score"),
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
    # The first pass sees all hits. Later ones have wide windows, which chance alone fills.
    name, found = next(iter(outcome.work.passes.items()))
    collapsed = ((stage, settings) for stage, least, settings in _STAGES if found[stage] < least * hits)
    stage, settings = next(collapsed, ("tracks", _SELECTION))
    return (
        f"{opening} The counts collapse at {stage}: pass {name!r} makes {found[stage]:,} from {hits:,} hits. "
        f"Check {settings}. --verbose shows each pass."
    )
