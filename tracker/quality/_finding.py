"""Track finding against truth: efficiency, fakes and duplicates."""

import math
from dataclasses import replace

import awkward as ak
import numpy as np

from tracker.quality._matching import FEWEST_LAYERS, LEAST_PURITY, Matches
from tracker.quality._measures import Group, mean, share
from tracker.quality._panels import KINEMATICS, Panel, Variable
from tracker.quality._particles import Particles
from tracker.quality._samples import Sample
from tracker.quality._tables import Integers, Mask, floats

EFFICIENCY = "Efficiency"
_COUNTED = f"tracks with hits on {FEWEST_LAYERS}+ layers"
_FAKE = f"have no particle that gave {LEAST_PURITY * 100:g} % of their hits"


def fakes(tracks: ak.Array, matches: Matches, particles: Particles) -> tuple[list[Group], list[Panel]]:
    fake = matches.particle < 0
    rates = [
        share("fake", _FAKE, fake),
        share("impure", "hold a hit of another particle, or noise", ~matches.pure),
        share("duplicate", "are further tracks of a particle that has one", matches.duplicate),
    ]
    complete = matches.layers_found[matches.matched] / particles.layers[matches.particle[matches.matched]]
    groups = [
        Group("tracks", _COUNTED, len(fake), rates),
        Group(
            "matched_tracks",
            "tracks that are not fake and hold over half of their particle's layers",
            len(complete),
            [mean("layer_completeness", "of the particle's layers, on average", complete, percent=True)],
        ),
    ]
    caption = f"Of the {_COUNTED}, by their fitted parameters."
    panels = [
        Panel("Fakes and duplicates", "share", variable, quantity, caption, floats(tracks, name)[matches.row], passed)
        for quantity, passed in [("fake", fake), ("impure", ~matches.pure), ("duplicate", matches.duplicate)]
        for name, variable in KINEMATICS.items()
    ]
    return groups, panels


def efficiencies(
    samples: dict[str, Sample], matches: Matches, particles: Particles, aimed: Integers
) -> tuple[list[Group], list[Panel]]:
    found, perfect = np.zeros((2, len(particles.layers)), bool)
    found[matches.particle[matches.matched]] = True
    perfect[matches.particle[matches.matched & matches.pure]] = True
    groups = []
    for name, sample in samples.items():
        chosen = sample.select(particles, aimed)
        measures = [
            share(f"{name}_efficiency", "have a matched track", found[chosen]),
            share(f"{name}_perfect", "have a matched track with no foreign hit", perfect[chosen]),
        ]
        groups.append(Group(f"{name}_particles", str(sample), int(chosen.sum()), measures))
    return groups, _efficiency_panels(samples, found, particles, aimed)


def _efficiency_panels(samples: dict[str, Sample], found: Mask, particles: Particles, aimed: Integers) -> list[Panel]:
    def panel(quantity: str, sample: Sample, name: str) -> Panel:
        chosen = sample.select(particles, aimed)
        if name == "layers" or particles.columns is None:
            variable, x = Variable("layers with a hit of the particle", "integer"), particles.layers.astype(float)
        else:
            variable, x = KINEMATICS[name], particles.columns[name]
        return Panel(EFFICIENCY, "share", variable, quantity, f"Of the {sample}.", x[chosen], found[chosen])

    findable = samples["findable"]
    by_layers = panel("efficiency", replace(findable, layers=(FEWEST_LAYERS, math.inf)), "layers")
    if particles.columns is None:
        return [by_layers]
    return [
        panel("efficiency", findable, "pt"),
        panel("efficiency", replace(findable, eta=(0, math.inf), aimed_at=0), "eta"),
        panel("efficiency", findable, "phi"),
        by_layers,
        panel("efficiency with detector losses", replace(findable, layers=(0, math.inf)), "pt"),
        panel("efficiency for secondaries", replace(findable, primary=False, eta=(0, math.inf), aimed_at=0), "pt"),
    ]
