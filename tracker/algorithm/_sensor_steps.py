"""The cuts by which the index knows the further steps of a particle in a sensor (kernels/model/sensor_steps.h)."""

import math

from tracker.config import Config
from tracker.physics import GEV_PER_TESLA_CM

_SIGMAS = 4.0  # Two steps miss their line, and a collision the beam spot's centre, by no more standard deviations.
_DECAY_SINE = 0.25  # Most decay products meet the radius at a smaller angle, apart from their curvature.
_STEEPEST_SINE = 0.8  # Only a track that curls up meets it at a larger one, and that on its last layer alone.
# Steps lie within this share of `overlaps.min_separation` in depth, or 175 um by default. The middles of two steps are
# half a sensor apart, and sensors are up to 320 um thick.
_DEPTH_SHARE = 0.35
_FLATTEST = 3.0  # This is StepModel::FLATTEST.


def step_cuts(config: Config, number: int, is_off: bool) -> dict[str, float]:
    """Return the `StepModel` of a layer. With `is_off`, no two hits are near enough to be steps."""
    layer, beam = config.layers[number], config.beam
    softest = GEV_PER_TESLA_CM * abs(config.field.bz) / min(one.pt_min for one in config.passes)
    sine = min(softest * layer.r[1] / 2 + _DECAY_SINE, _STEEPEST_SINE)
    tangent, thickest = sine / math.sqrt(1 - sine * sine), _DEPTH_SHARE * config.overlaps.min_separation
    around, along = (_SIGMAS * math.sqrt(2) * sigma for sigma in layer.resolution)
    farthest = max(abs(end - beam.z) for end in layer.z) + _SIGMAS * beam.sigma_z
    span_per_depth = math.hypot(1, tangent) * (_FLATTEST if layer.is_disc else farthest / layer.r[0])
    return {
        "thickest": thickest,
        "around_error": around,
        "along_error": along,
        "tangent": tangent,
        "z_low": beam.z - _SIGMAS * beam.sigma_z,
        "z_high": beam.z + _SIGMAS * beam.sigma_z,
        "span_reach": 0.0 if is_off else span_per_depth * thickest + along,
        "is_disc": layer.is_disc,
    }
