"""Where a measured beam contradicts a config's. A value stays unless the evidence against it is strong."""

import math

from msgspec.structs import replace

from tracker.conditions._beam import Length, MeasuredBeam, beam_doubt, between_discs, is_inside
from tracker.conditions._spot import Estimate, Scatter
from tracker.config import Beam, Config

# One value must be off by so many errors to overturn the config. The others then follow from fewer errors on.
_CONTRADICTED, _FOLLOWS = 5.0, 2.5
_HARMLESS_SHIFT = 0.2  # A shift of this share of the beam's width biases no vertex by more than a tenth of its error.
_DOUBTS = 2.0  # A shift of up to so many times `beam_doubt` may be that of the modules.
_HARMLESS_WIDTHS = 0.75, 1.2  # Within these factors of the true width, the pulls of vertices stay within 10 % of 1.
_HARMLESS_Z, _HARMLESS_LENGTH = 0.3, 1.2  # In beam.sigma_z. The search then still reaches 99 % of the collisions.
_REACH = 3.0  # Every pass looks at least so many beam.sigma_z far.
_IMPOSSIBLE = 5.0  # No collision of a Gaussian spot lies so many sigmas out.


def beam_corrections(measured: MeasuredBeam, config: Config) -> dict[str, float]:
    """Return the keys of the beam that the measurement contradicts, with their measured values."""
    values = _across(measured, config, _CONTRADICTED) and _across(measured, config, _FOLLOWS)
    beam = replace(config.beam, **values, **_along(measured.length, config.beam))
    if beam.sigma_z != config.beam.sigma_z:
        beam = between_discs(beam, config.layers)
    if not is_inside(beam, config.layers):
        return {}
    changed = (name for name in beam.__struct_fields__ if getattr(beam, name) != getattr(config.beam, name))
    return {f"beam.{name}": _rounded(name, getattr(beam, name)) for name in changed}


def _across(measured: MeasuredBeam, config: Config, errors: float) -> dict[str, float]:
    """Return the slopes, position and width that are off by more than so many errors."""
    spot, beam, doubt = measured.spot, config.beam, beam_doubt(config.layers)
    width = _width(spot.scatter, beam.sigma_xy, errors)
    width = width if abs(width**2 - beam.sigma_xy**2) > doubt**2 else beam.sigma_xy
    # A few collisions can lie to one side by as much as the spot is wide, even if they happen to lie close together.
    chance = width / math.sqrt(spot.collisions)

    def is_off(estimate: Estimate, value: float, lever: float = 1.0) -> bool:
        least = max(errors * estimate.error * lever, errors * chance, _HARMLESS_SHIFT * width, _DOUBTS * doubt)
        return abs(estimate.value - value) * lever > least

    lever, values = max(measured.length.rms, 1e-3), {}
    for slope in ("dx_dz", "dy_dz"):
        if is_off(estimate := getattr(spot, slope), getattr(beam, slope), lever):
            values[slope] = estimate.value
    tilted = replace(beam, **values)
    for axis, at_centre in zip("xy", tilted.at(spot.centre), strict=True):
        if is_off(estimate := getattr(spot, axis), at_centre):
            values[axis] = getattr(beam, axis) + estimate.value - at_centre
    return values | ({"sigma_xy": width} if width != beam.sigma_xy else {})


def _width(scatter: Scatter | None, assumed: float, errors: float) -> float:
    narrowest, widest = _HARMLESS_WIDTHS
    if scatter is None or narrowest < scatter.width / assumed < widest:
        return assumed
    return scatter.width if abs(scatter.variance - assumed**2) > errors * scatter.error_at(assumed**2) else assumed


def _along(length: Length, beam: Beam) -> dict[str, float]:
    """A spot that is shorter than the config's loses nothing, so its length stays."""
    count, values = length.collisions, {}
    error = max(length.rms, beam.sigma_z) / math.sqrt(count)
    if abs(length.mean - beam.z) > max(_CONTRADICTED * error, _HARMLESS_Z * beam.sigma_z):
        values["z"] = length.mean
    z = values.get("z", beam.z)
    rms = math.hypot(length.rms, length.mean - z)
    if rms > beam.sigma_z * max(_HARMLESS_LENGTH, math.sqrt(1 + _CONTRADICTED * math.sqrt(2 / count))):
        values["sigma_z"] = rms * (1 + 1 / math.sqrt(count))  # Too short a spot would lose tracks.
    farthest = max(abs(end - z) for end in length.farthest)
    if farthest > _IMPOSSIBLE * values.get("sigma_z", beam.sigma_z):
        values["sigma_z"] = farthest / _REACH
    return values


def _rounded(name: str, value: float) -> float:
    """Round to the digits that matter, since the last ones of a fit differ between machines."""
    if name.startswith("sigma"):
        return float(f"{value:.3g}")
    return round(value, {"z": 2, "x": 4, "y": 4}.get(name, 5)) + 0.0
