"""Says why figures are not what they seem, and refuses those that would mean nothing."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tracker.config import Config
from tracker.errors import TrackerError
from tracker.io import RangeTruth
from tracker.quality._matching import Matches, Particles
from tracker.quality._results import floats
from tracker.quality._windows import Window
from tracker.quality.evaluation._evaluation import Evaluation
from tracker.quality.evaluation._samples import EVERY_PARTICLE, Choice, Definitions
from tracker.quality.evaluation.reference._conventions import FEWEST_TRACKS

# With more than this share of wrong charges, the sign of the field is wrong. Tracks that are too straight for their
# charge to be measured reach only one half. So many fakes, too, come from wrong labels rather than from a tracker.
_MOSTLY = 0.8
# Energy loss near 1 GeV moves pT by a percent or two at most, so a bias above this has another cause.
_LARGEST_BIAS = 0.05
# A primary's track starts in its direction, while half of all unrelated tracks start over a right angle away. Particles
# count as unrelated if this share of their tracks does, and if those tracks are at least so many.
_OFTEN_ASTRAY, _FEWEST_ASTRAY = 0.25, 5


@dataclass
class Coverage:
    """Counts how far the labels of the hits and the table of particles belong together."""

    named_hits: int = 0
    owned_hits: int = 0
    tracks: int = 0
    unlisted_tracks: int = 0
    primary_tracks: int = 0
    astray_tracks: int = 0
    unlisted_are_noise: bool = True
    has_no_particles: bool = True
    """This stays true only for a table of particles that is empty, as in a simulation of noise alone."""

    def add(self, window: Window, truth: RangeTruth, matches: Matches, particles: Particles) -> None:
        own = np.repeat(np.isin(window.hits.ids, window.own_ids), window.hits.sizes)
        counted = window.own & matches.counts
        self.named_hits += int(np.sum(truth.named & own))
        self.owned_hits += int(np.sum((truth.owner >= 0) & own))
        self.tracks += int(np.sum(counted))
        self.unlisted_tracks += int(np.sum(counted & ~matches.fake & (matches.particle < 0)))
        self.unlisted_are_noise &= bool((truth.owner[truth.others.hit] >= 0).all())
        self.has_no_particles &= truth.particles is not None and not len(truth.particles["frame"])
        if particles.columns is not None:
            matched = window.own & matches.matched
            primary, phi = (particles.columns[name][matches.particle[matched]] for name in ("primary", "phi"))
            self.primary_tracks += int(np.sum(primary))
            self.astray_tracks += int(np.sum(primary & (np.cos(floats(window.tracks, "phi")[matched] - phi) < 0)))

    def verdicts(self, name: str) -> Iterator[str]:
        if self.named_hits and not self.owned_hits:
            raise TrackerError(
                f"{name}: its hits name particles, but the table of particles lists none of them in their frames. "
                "It must come from the same simulation, and have the same ids; name it with input.particles, "
                "or the hits' column with input.particle_id"
            )
        if self.astray_tracks >= max(_OFTEN_ASTRAY * self.primary_tracks, _FEWEST_ASTRAY):
            raise TrackerError(
                f"{name}: {self.astray_tracks:,} of {self.primary_tracks:,} primaries fly away from their own tracks, "
                "so the table of particles is not from the simulation of these hits. Name it with input.particles"
            )
        if self.tracks and not self.named_hits and not self.has_no_particles:
            raise TrackerError(
                f"{name}: its truth calls every hit noise, so no track can be judged. "
                "Check input.particle_id and input.noise_id, or evaluate without --truth"
            )
        if unlisted := self.named_hits - self.owned_hits:
            start = f"{unlisted:,} hits name only particles that the truth does not list"
            if self.unlisted_are_noise:
                yield f"{start}, and count as noise."
            else:
                yield f"{start}. Their {self.unlisted_tracks:,} tracks are not fake, and are in no sample."


def verdicts(
    evaluation: Evaluation, name: str, config: Config, choice: Choice, definitions: Definitions
) -> Iterator[str]:
    samples, field = definitions.samples, config.field
    if choice and not any(evaluation[f"{key}_particles"] for key in samples) and not evaluation["fit_tracks"]:
        widest = replace(samples["primary"], choice=EVERY_PARTICLE)
        raise TrackerError(f"{name}: no particle of any sample has {choice}. The widest sample holds {widest}")
    if (fake := evaluation.get("fake") or 0) > _MOSTLY:
        yield (
            f"Warning: {fake:.0%} of the tracks match no particle. Unless the hits are noise, the truth does not "
            "describe them: check that input.particle_id names the particle of each hit, in the order of the hits."
        )
    if (opposite := evaluation.get("charge_opposite") or 0) > _MOSTLY:
        yield (
            f"Warning: {opposite:.0%} of the matched tracks have the wrong charge, so the sign of the field is "
            f"wrong. The tracks were made with field.bz = {field.bz:g}; run again with --set field.bz={-field.bz:g}."
        )
    # Soft particles or electrons can have such a bias in the right field.
    bias, error = evaluation.get("pt_bias") or 0, evaluation.errors.get("pt_bias", 0)
    is_usual = any(group.meaning.endswith(str(definitions.fit)) for group in evaluation.groups)
    if not choice and is_usual and abs(bias) > _LARGEST_BIAS + 3 * error and bias > -1:
        yield (
            f"Warning: the fitted pT is {abs(bias):.0%} too {'high' if bias > 0 else 'low'}. If the field is the "
            f"cause, it is {1 / (1 + bias):.3g} times as strong as the one that the tracks were made with."
        )


def reference_verdicts(evaluation: Evaluation, config: Config | None) -> Iterator[str]:
    """Tracks are found in a wrong field almost as well as in the right one, so only their pT and charge show it."""
    same, bias = evaluation.get("charge_same"), evaluation.get("pt_difference_median") or 0
    is_flipped = same is not None and 1 - same > _MOSTLY and (evaluation["paired_tracks"] or 0) >= FEWEST_TRACKS
    is_scaled = abs(bias) > _LARGEST_BIAS + 3 * evaluation.errors.get("pt_difference_median", 0) and bias > -1
    advice = ""
    if config and (bz := config.field.bz):
        fitting = bz * (-1 if is_flipped else 1) / (1 + bias * is_scaled)
        advice = f" The tracks were made with field.bz = {bz:g}, and would agree with field.bz = {fitting:.3g}."
    if is_flipped:
        yield (
            "Warning: the reference has the opposite charges, so one program had the wrong sign of field.bz."
            + advice * (not is_scaled)
        )
    if is_scaled:
        yield (
            f"Warning: our pT is {abs(bias):.0%} {'above' if bias > 0 else 'below'} the reference's, "
            f"so one program probably had the wrong strength of the field.{advice}"
        )
