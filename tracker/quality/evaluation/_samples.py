"""The particles and tracks over which figures are taken, for any detector."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tracker.arrays import Integers, Mask
from tracker.config import Config, Layer, load_config
from tracker.data import Columns
from tracker.detector import layers_crossed
from tracker.errors import TrackerError
from tracker.physics import pt_of
from tracker.quality._matching import FEWEST_LAYERS, Particles

_LONG = 7  # layers; more add little to a track's precision
# Pions cross every layer steeply above this many times the pT that just reaches the outermost radius, and above this pT
# in GeV. The derived samples of stiff particles start there.
_STIFF_REACHES, _LEAST_STIFF_PT = 3, 0.15
_CENTRAL_ETA = 0.5  # a detector has a barrel if lines within this make long tracks
# A config is a preset's detector if its layers are this near in position and length, as those that `init` measures are.
_SAME_POSITION, _SAME_LENGTH = 0.1, 0.3
_ROUNDING = 1e-6  # of a stored momentum, so that a range holds a gun's particles that lie on its end


@dataclass(frozen=True)
class Choice:
    """The user's own cuts replace those of every sample. Ranges include both ends, and `eta` has its sign."""

    pt: tuple[float, float] | None = None
    eta: tuple[float, float] | None = None
    pdg: tuple[int, ...] = ()

    @classmethod
    def of(cls, pt: Sequence[float] | None, eta: Sequence[float] | None, pdg: int | Sequence[int] | None) -> "Choice":
        codes = np.atleast_1d(pdg) if pdg is not None else np.empty(0, int)
        if codes.ndim != 1 or codes.dtype.kind not in "iu" or not codes.all():
            raise TrackerError(f"pdg must be a PDG code, such as 211 for pions, or a list of them; got {pdg!r}")
        return cls(_checked("pt", pt), _checked("eta", eta), tuple(sorted({abs(code) for code in codes.tolist()})))

    def __bool__(self) -> bool:
        return bool(self.pt or self.eta or self.pdg)

    def select(self, columns: Columns) -> Mask:
        return self.in_range(columns) & (np.isin(np.abs(columns["pdg"]), self.pdg) | (not self.pdg))

    def in_range(self, columns: Columns) -> Mask:
        """Apply the cuts that tracks can pass too, which have no species."""
        chosen = np.ones(len(columns["eta"]), bool)
        for name, limits in (("pt", self.pt), ("eta", self.eta)):
            if limits:
                slack = _ROUNDING * np.abs(columns[name])
                chosen &= (columns[name] + slack >= limits[0]) & (columns[name] - slack <= limits[1])
        return chosen

    def __str__(self) -> str:
        cuts = [f"pT from {self.pt[0]:g} to {self.pt[1]:g} GeV"] if self.pt else []
        cuts += [f"eta from {self.eta[0]:g} to {self.eta[1]:g}"] if self.eta else []
        return ", ".join(cuts + ([f"|pdg| = {' or '.join(map(str, self.pdg))}"] if self.pdg else []))


EVERY_PARTICLE = Choice()


def _checked(name: str, limits: Sequence[float] | None) -> tuple[float, float] | None:
    if limits is None:
        return None
    try:
        low, high = (float(limit) for limit in limits)
    except (TypeError, ValueError):
        raise TrackerError(f"{name} must be two numbers, the lowest and the highest; got {limits!r}") from None
    if not low <= high:
        raise TrackerError(f"{name} must go from a lower number to a higher one; got {low:g} to {high:g}")
    return low, high


@dataclass(frozen=True)
class Sample:
    """Ranges of `layers` include both ends, those of `pt` the upper, and those of |`eta`| the lower."""

    primary: bool | None = True
    pt: tuple[float, float] = (0, math.inf)
    eta: tuple[float, float] = (0, math.inf)
    layers: tuple[int, float] = (0, math.inf)
    aimed_at: int = 0
    """The layers that a straight line along the particle's first direction must cross."""
    missing: tuple[float, float] = (-math.inf, math.inf)
    """How many fewer layers than that line the particle has hits on."""
    choice: Choice = EVERY_PARTICLE
    named_for: Literal["pt", "eta"] | None = None
    """This range gives the sample its name, as that of pT does for `soft`. So a choice only narrows it."""

    def at_any_pt(self) -> "Sample":
        return replace(self, pt=(0, math.inf))

    def at_any_eta(self) -> "Sample":
        """Being aimed at many layers is a cut in eta too, unless the sample counts the layers that were missed."""
        return replace(self, eta=(0, math.inf), aimed_at=self.aimed_at * (self.missing[1] < math.inf))

    def with_choice(self, choice: Choice) -> "Sample":
        sample = replace(self, choice=choice)
        sample = sample.at_any_pt() if choice.pt and self.named_for != "pt" else sample
        return sample.at_any_eta() if choice.eta and self.named_for != "eta" else sample

    def widened(self) -> list["Sample"]:
        """Return this sample, and then those that stand in for it if hardly anything was simulated in its ranges."""
        return list(dict.fromkeys([self, self.at_any_pt(), self.at_any_eta(), self.at_any_pt().at_any_eta()]))

    def select(self, particles: Particles, aimed: Integers) -> Mask:
        chosen = particles.counted & _between(particles.layers, self.layers)
        if particles.columns is None:
            return chosen
        pt, eta = particles.columns["pt"], np.abs(particles.columns["eta"])
        chosen &= (pt > self.pt[0]) & (pt <= self.pt[1]) & (eta >= self.eta[0]) & (eta < self.eta[1])
        chosen &= (aimed >= self.aimed_at) & _between(aimed - particles.layers, self.missing)
        chosen &= self.choice.select(particles.columns) & ((particles.columns["charge"] != 0) | (particles.layers > 0))
        return chosen if self.primary is None else chosen & (particles.columns["primary"] == self.primary)

    def __str__(self) -> str:
        cuts = [_range("pT", *self.pt, " GeV"), _range("|eta|", *self.eta, "")]
        if self.aimed_at:
            cuts.append(f"aimed at {self.aimed_at}+ layers")
        if self.missing[1] < math.inf:
            cuts.append("missing none" if self.missing[1] == 0 else f"missing {self.missing[0]} to {self.missing[1]}")
        if self.layers[0]:
            most = "+" if self.layers[1] == math.inf else f" to {self.layers[1]}"
            cuts.append(f"hits on {self.layers[0]}{most} layers")
        kind = {True: "primaries", False: "secondaries", None: "particles"}[self.primary]
        return ", ".join([kind, *filter(None, cuts)]) + (f", with {self.choice}" if self.choice else "")


@dataclass(frozen=True)
class Definitions:
    name: str
    samples: dict[str, Sample]
    """`findable` is always there, and is the one that is plotted."""
    long: int = _LONG
    """The layers of a track that measures the resolution, or that makes a collision visible."""
    fit: Sample = Sample(pt=(0.7, 1.5), eta=(0, 1))
    """The particles that measure the resolution."""

    def for_labels_alone(self) -> "Definitions":
        return replace(self, samples={"findable": Sample(None, layers=self.samples["findable"].layers)})

    def with_choice(self, choice: Choice) -> "Definitions":
        samples = {name: sample.with_choice(choice) for name, sample in self.samples.items()}
        return replace(self, samples=samples, fit=self.fit.with_choice(choice))


_ANY = math.inf
_STANDARD = {
    "its2": {
        "primary": Sample(layers=(5, _ANY)),
        "full": Sample(pt=(0.15, _ANY), layers=(7, _ANY)),
        "holes": Sample(pt=(0.15, _ANY), eta=(0, 0.9), layers=(5, 6)),
        "soft": Sample(pt=(0.05, 0.15), eta=(0, 0.9), layers=(5, _ANY), named_for="pt"),
        "generated": Sample(pt=(0.15, _ANY), eta=(0, 0.9)),
        "secondary": Sample(False, pt=(0.15, _ANY), layers=(5, _ANY)),
        "findable": Sample(pt=(0.05, _ANY), eta=(0, 0.9), layers=(5, _ANY)),
    },
    "generic": {
        "primary": Sample(layers=(7, _ANY)),
        "barrel": Sample(pt=(1, _ANY), eta=(0, 1), layers=(7, _ANY), named_for="eta"),
        "forward": Sample(pt=(1, _ANY), eta=(1, 2.5), layers=(7, _ANY), named_for="eta"),
        "soft": Sample(pt=(0.5, 1), eta=(0, 2.5), layers=(7, _ANY), named_for="pt"),
        "findable": Sample(pt=(0.5, _ANY), eta=(0, 2.5), layers=(7, _ANY)),
    },
}


def definitions_for(config: Config) -> Definitions:
    """The standard samples for a detector like a preset's, so that figures compare. Derived ones for any other."""
    for name, samples in _STANDARD.items():
        if _same_detector(config.layers, load_config(name).layers):
            return Definitions(name, samples)
    return _derived(config)


def _derived(config: Config) -> Definitions:
    eta = np.linspace(-6, 6, 601)
    crossed = layers_crossed(config.layers, config.beam.z, eta)
    # Not the most: only a sliver of lines, where barrel and discs meet, may cross that many.
    tracked = crossed[crossed >= FEWEST_LAYERS]
    long = min(int(np.median(tracked)), _LONG) if len(tracked) else FEWEST_LAYERS
    enough = (max(long - 2, FEWEST_LAYERS), _ANY)
    # A particle of this pT just reaches the outermost radius.
    reach = pt_of(max(layer.r[1] for layer in config.layers) / 2, config.field.bz)
    hard = max(_LEAST_STIFF_PT, float(f"{_STIFF_REACHES * reach:.1g}"))

    generated = Sample(pt=(hard, _ANY), aimed_at=long)
    stiff = replace(generated, layers=enough)
    samples = {
        "primary": Sample(layers=enough),
        "full": replace(generated, missing=(-_ANY, 0)),
        "holes": replace(stiff, missing=(1, 2)),
        "soft": replace(stiff, pt=(0, hard), named_for="pt"),
        "generated": generated,
        "secondary": replace(_STANDARD["its2"]["secondary"], layers=enough),
    }
    has_barrel = bool(crossed[np.abs(eta) < _CENTRAL_ETA].max() >= long)
    if has_barrel and any(layer.is_disc for layer in config.layers):
        samples["barrel"] = replace(stiff, eta=(0, 1), named_for="eta")
        samples["forward"] = replace(stiff, eta=(1, _ANY), named_for="eta")
    samples["findable"] = stiff.at_any_pt()
    # The range of pT is the same for every layout, so that their resolutions compare.
    fit = replace(Definitions.fit, eta=(0, 1 if has_barrel else _ANY))
    return Definitions("derived", samples, long, fit)


def _same_detector(ours: Sequence[Layer], theirs: Sequence[Layer]) -> bool:
    first, second = (sorted(layers, key=lambda layer: (layer.is_disc, layer.position)) for layers in (ours, theirs))
    return len(first) == len(second) and all(
        a.shape == b.shape
        and math.isclose(a.position, b.position, rel_tol=_SAME_POSITION)
        and math.isclose(a.length, b.length, rel_tol=_SAME_LENGTH)
        for a, b in zip(first, second, strict=True)
    )


def _between(values: Integers, limits: tuple[float, float]) -> Mask:
    return (values >= limits[0]) & (values <= limits[1])


def _range(name: str, low: float, high: float, unit: str) -> str:
    if high == math.inf:
        return f"{name} > {low:g}{unit}" if low else ""
    return f"{low:g} < {name} < {high:g}{unit}" if low else f"{name} < {high:g}{unit}"
