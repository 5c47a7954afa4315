"""A quick look at the ordinary result of the sample, for signs that the config's conditions are wrong.

Every run pays for it, so it reads only what the output already has. A false alarm costs a measurement and no more,
since the measurement has the last word.
"""

import math
from typing import Literal

import numpy as np

from tracker.arrays import Integers, Mask
from tracker.conditions._beam import beam_doubt
from tracker.conditions._readout import FEWEST_FRAMES
from tracker.conditions._sample import Sample
from tracker.conditions._scatter import harmless_factor
from tracker.conditions._spot import FEWEST_TRACKS, median, miss_variances, misses, spread
from tracker.config import Beam, Config
from tracker.data import Columns
from tracker.physics import pt_of

Doubt = Literal["beam", "readout", "scatter", "field"]

_SIGNIFICANT = 4.0  # A sign counts from so many standard deviations on.
_FEWEST_HITS = 100  # Fewer may all be noise.


def doubts_about(config: Config, sample: Sample) -> set[Doubt]:
    """Return the conditions that have to be measured."""
    searched, used, tracks = sample.searched, sample.used, sample.tracks
    if searched.sum() < _FEWEST_HITS:
        return set()
    vertices = {name: column[sample.vertices["n_contributors"] > 2] for name, column in sample.vertices.items()}
    is_blind = len(tracks["pt"]) < FEWEST_TRACKS or used.sum() < LEAST_SHARE_USED * searched.sum()
    # A frame of a continuous readout may hold little but the late hits of the frame before.
    if is_blind or (not config.readout.continuous and are_starved(searched, used, used.sum() / searched.sum()).any()):
        return {"beam", "readout", "scatter", "field"}
    fit_badly = _straight_tracks_fit_badly if config.field.is_off else _stiff_tracks_fit_badly
    doubts: set[Doubt] = {"scatter"} if fit_badly(tracks) else set()
    # No column shows whether straight tracks bend, so that is always looked into.
    if config.field.is_off or _may_be_straight(tracks, config, used.sum() / searched.sum()):
        doubts.add("field")
    elif lack_momenta(tracks):
        # In a field that weak, the chi2 of soft tracks says nothing about the errors of their hits.
        doubts = (doubts if look_stiff(config, median(tracks["pt"])) else set()) | {"field"}
    is_leaning = beam_doubt(config.layers) < config.beam.sigma_xy / 2 and _vertices_lean(vertices, config.beam)
    if is_leaning or _tracks_miss(tracks, config) or _vertices_stray(vertices, config.beam):
        doubts.add("beam")
    is_open = not config.readout.continuous and len(searched) >= FEWEST_FRAMES
    if is_open and (_has_twins(vertices, config.beam) or _has_many_holes(tracks, config)):
        doubts.add("readout")
    return doubts


LEAST_SHARE_USED = 0.04
"""A right config puts more of the hits on tracks, even in recorded events, which are mostly noise and loopers."""
_STARVED = 0.7  # A frame is starved with less than this share of the usual share of its hits on tracks.
_HITS_PER_PARTICLE = 8  # Hits are used or lost in groups of about this size, which sets their fluctuation.


def are_starved(searched: Integers, used: Integers, usual: float) -> Mask:
    """Mark the frames that leave far more hits unused than the `usual` share, as a lost or split collision does."""
    expected = usual * searched
    return np.asarray(used < _STARVED * expected - 3 * np.sqrt(_HITS_PER_PARTICLE * expected * (1 - usual)))


def _stiff_tracks_fit_badly(tracks: Columns) -> bool:
    """Tell whether the stiffest quarter of the tracks has a large chi2. Wrong material shows more in the others."""
    if not tracks["charge"].any():
        return True  # The fit of a straight track takes any scatter for a low momentum, so its chi2 tells nothing.
    chi2, order = tracks["chi2"] / np.maximum(tracks["ndf"], 1), np.argsort(tracks["pt"], kind="stable")
    soft, stiff = np.split(chi2[order], [len(order) * 3 // 4])
    least = harmless_factor(len(stiff))
    return bool(median(stiff) > max(least, median(soft) / least))


_STRAIGHT_CHI2 = 1.07  # Scatter that is as large as the hits' errors raises the median below by twice as much.


def _straight_tracks_fit_badly(tracks: Columns) -> bool:
    """The fit takes any kinks for scattering. So scatter raises chi2 only a little, as far as its pattern is another.

    That fit allows for a little more scattering than it sees, which leaves a median chi2 of ndf^2 / (ndf + 2.5).
    """
    ndf = np.maximum(tracks["ndf"], 1)
    return bool(median(tracks["chi2"] * (ndf + 2.5) / ndf**2) > _STRAIGHT_CHI2 + 1 / math.sqrt(len(ndf)))


_STIFF = 2.0  # The median pT of collisions is half of score.pt_scale, and never this multiple of it.
_MOST_USED = 0.5  # A false field leaves more than this share of the hits of straight tracks unused.


def look_stiff(config: Config, pt: float) -> bool:
    """Tell whether a median pT in GeV is too high for collisions, as that of straight tracks is in a false field."""
    return pt > _STIFF * config.score.pt_scale


def lack_momenta(tracks: Columns) -> bool:
    """Tell whether most tracks have a curvature of under three times its error.

    A config whose field is weaker than the true one overstates that error, as a small chi2 shows.
    """
    variance = tracks["cov"][:, 14] * np.minimum(tracks["chi2"] / np.maximum(tracks["ndf"], 1), 1)
    return bool(np.count_nonzero(np.sqrt(variance) * tracks["pt"] > 1 / 3) >= len(variance) / 2)


def _may_be_straight(tracks: Columns, config: Config, used: float) -> bool:
    return used < _MOST_USED and look_stiff(config, median(tracks["pt"]))


_WIDEST_PULLS = 1.6  # Decay products widen the spread of miss / error from 1 to about 1.2.


def _tracks_miss(tracks: Columns, config: Config) -> bool:
    """Tell whether the tracks miss the beam by more than their errors and its width allow."""
    beam = config.beam
    pulls = misses(tracks, beam, config.field.bz) / np.sqrt(miss_variances(tracks) + beam.sigma_xy**2)
    return spread(pulls) > _WIDEST_PULLS


def _vertices_lean(vertices: Columns, beam: Beam) -> bool:
    """Tell whether the vertices lie to one side of the beam line, or scatter around it otherwise than they should.

    The beam's width sigma is a constraint of the vertex fit. So if it is right, a vertex with the error e lies off the
    line by a Gaussian of variance sigma^2 - e^2.
    """
    if not len(z := vertices["z"].astype(np.float64)):
        return False
    off = (np.stack([vertices["x"], vertices["y"]]) - beam.at(z)) / beam.sigma_xy
    expected = np.maximum(1 - (np.stack([vertices["x_error"], vertices["y_error"]]) / beam.sigma_xy) ** 2, 1e-3)
    lever = z - z.mean()
    shift = off.sum(axis=1) / np.sqrt(expected.sum(axis=1))
    tilt = off @ lever / np.sqrt(expected @ lever**2 + 1e-12)
    # One decay that was taken for a collision must not count as much as a wide beam.
    seen = np.minimum(off**2, _SIGNIFICANT**2 * expected) if len(z) >= FEWEST_TRACKS else off**2
    width = (seen - expected).sum() / np.sqrt(2 * (expected**2).sum())
    is_other_width = abs(width) > _SIGNIFICANT and not 0.7 < seen.sum() / expected.sum() < 1.3
    return bool(max(np.abs(shift).max(), np.abs(tilt).max()) > _SIGNIFICANT or is_other_width)


def _vertices_stray(vertices: Columns, beam: Beam) -> bool:
    """Tell whether the vertices lie further from beam.z than beam.sigma_z allows."""
    pulls = (vertices["z"] - beam.z) / beam.sigma_z
    if not (count := len(pulls)):
        return False
    is_shifted = abs(pulls.mean()) > max(_SIGNIFICANT / math.sqrt(count), 0.25)
    return bool(is_shifted or np.mean(pulls**2) - 1 > max(_SIGNIFICANT * math.sqrt(2 / count), 0.3))


_TWIN_ERRORS = 3.0  # Two vertices are twins if they are within so many errors in z.


def _has_twins(vertices: Columns, beam: Beam) -> bool:
    """Tell whether vertices recur in the next frame more often than by chance, as those of a split collision do."""
    if len(vertices["z"]) < 2:
        return False
    place, length = vertices["frame"], float(np.ptp(vertices["z"])) + 1
    # Along this line each frame has a stretch of its own, so one search finds the nearest vertex of the next frame.
    order = np.argsort(along := vertices["z"] + 2 * length * place)
    along, error = along[order], vertices["z_error"][order]
    above = np.searchsorted(along, along + 2 * length).clip(1, len(along) - 1)
    nearest = above - (along + 2 * length - along[above - 1] < along[above] - along - 2 * length)
    window = _TWIN_ERRORS * np.hypot(error, error[nearest])
    twins = np.count_nonzero(np.abs(along[nearest] - along - 2 * length) < window)
    # The difference in z of two unrelated collisions has the density 1 / (2 sqrt(pi) sigma_z) at 0.
    others = np.append(np.bincount(place)[1:], 0)[place[order]]
    sigma_z = min(beam.sigma_z, max(float(np.std(vertices["z"])), beam.sigma_z / 2))
    chance = float(np.sum(others * window)) / (math.sqrt(math.pi) * sigma_z)
    # This is the logarithm of a bound on the Poisson probability of so many.
    return bool(twins > chance and twins - chance - twins * math.log(twins / max(chance, 1e-9)) < -4)


_CENTRAL_ETA, _STIFF_RADIUS = 0.5, 2.0  # A track is stiff if it curves on twice the radius of the outermost cylinder.


def _has_many_holes(tracks: Columns, config: Config) -> bool:
    """Tell whether central tracks miss cylinders far more often than those are inefficient, as if hits came late."""
    cylinders = [layer for layer in config.layers if not layer.is_disc]
    if not cylinders:
        return False
    outermost = max(layer.position for layer in cylinders)
    is_stiff = tracks["pt"] > pt_of(_STIFF_RADIUS * outermost, config.field.bz)
    hits = tracks["nhit_index"][is_stiff & (np.abs(tracks["eta"]) < _CENTRAL_ETA) & (tracks["vertex"] >= 0)]
    expected = 1 - math.prod(1 - layer.inefficiency for layer in cylinders)
    holed = np.count_nonzero(hits < len(cylinders))
    return bool(holed > 1.5 * expected * len(hits) + _SIGNIFICANT * math.sqrt(len(hits)) / 2)
