"""How the passes of a config change when the field is off."""

from msgspec.structs import replace

from tracker.config import Config, Pass


def searched_passes(config: Config) -> tuple[Pass, ...]:
    """Return the passes as they are run. Without a field, one that allows no hole allows one if the next pass does.

    Two straight tracks that start close together stay so. If each has a hole, their hits make one whole track with a
    kink, which passes for a soft particle. So the true tracks must compete with it in the same pass.
    """
    passes = config.passes
    if not config.field.is_off:
        return passes
    return (*map(_with_hole, passes, passes[1:]), passes[-1])


def _with_hole(own: Pass, following: Pass) -> Pass:
    if own.seed or following.seed or own.skip or not following.skip or following.min_hits >= own.min_hits:
        return own
    start_depth, shortfall = max(own.start_depth - 1, 0), max(own.shortfall, 1)
    return replace(own, skip=1, min_hits=own.min_hits - 1, start_depth=start_depth, shortfall=shortfall)
