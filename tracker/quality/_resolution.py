"""The track fit against truth: residuals and pulls."""

import math
from dataclasses import replace

import awkward as ak
import numpy as np

from tracker.data import Columns
from tracker.quality._helix import CURVATURE_PER_TESLA
from tracker.quality._matching import Matches
from tracker.quality._measures import Group, share, width
from tracker.quality._panels import KINEMATICS, Panel, pull_panel
from tracker.quality._particles import Particles
from tracker.quality._samples import Definitions, Sample
from tracker.quality._tables import Floats, Integers, Mask, floats, parameter_errors, parameters, wrap_angle

_SYMBOLS = {
    "dca_xy": "dca$_{xy}$",
    "z0": "$z_0$",
    "phi": "$\\varphi$",
    "tan_lambda": "tan $\\lambda$",
    "q_over_pt": "$q/p_\\mathrm{T}$",
}


def resolutions(
    tracks: ak.Array, matches: Matches, particles: Particles, aimed: Integers, definitions: Definitions, bz: float
) -> tuple[list[Group], list[Panel]]:
    if particles.columns is None:
        return [], []
    clean = matches.matched & matches.pure & (matches.layers_found >= definitions.long)
    fitted, particle = tracks[matches.row[clean]], matches.particle[clean]
    true = {name: column[particle] for name, column in particles.columns.items()}
    fit, errors = parameters(fitted), parameter_errors(fitted) or {}
    residuals = {name: fit[name] - value for name, value in _true_parameters(true, bz).items()}
    residuals["phi"] = wrap_angle(residuals["phi"])
    with np.errstate(divide="ignore", invalid="ignore"):
        pulls = {name: residuals[name] / error for name, error in errors.items()}
    pt_residual = floats(fitted, "pt") / true["pt"] - 1

    def select(sample: Sample) -> tuple[Mask, str]:
        return sample.select(particles, aimed)[particle], f"pure tracks on {definitions.long}+ layers, of {sample}"

    use, meaning = select(definitions.fit)
    measures = [
        width("pt_resolution", "width of fitted / true pT", pt_residual[use], percent=True),
        width("dca_xy_resolution_um", "width of fitted - true", 1e4 * residuals["dca_xy"][use]),
        width("z0_resolution_um", "width of fitted - true", 1e4 * residuals["z0"][use]),
        width("phi_resolution_mrad", "width of fitted - true", 1e3 * residuals["phi"][use]),
        share("charge_right", "have the true charge", (floats(fitted, "charge") == true["charge"])[use]),
        *(width(f"{name}_pull_width", "width of (fitted - true) / error", pull[use]) for name, pull in pulls.items()),
    ]
    panels = [pull_panel("Pulls", _SYMBOLS[name], f"Of the {meaning}.", pull[use]) for name, pull in pulls.items()]

    scans = {
        "pt": select(replace(definitions.fit, pt=(0, math.inf))),
        "eta": select(replace(definitions.fit, eta=(0, math.inf))),
        "phi": (use, meaning),
    }
    spreads = {
        ("Resolution", "$p_\\mathrm{T}$ resolution (%)"): 100 * pt_residual,
        ("Resolution", "dca$_{xy}$ resolution (µm)"): 1e4 * residuals["dca_xy"],
        ("Resolution", "$z_0$ resolution (µm)"): 1e4 * residuals["z0"],
        **{("Pull widths", f"pull width of {_SYMBOLS[name]}"): pull for name, pull in pulls.items()},
    }
    panels += [
        Panel(section, "width", KINEMATICS[name], quantity, f"Of the {text}.", true[name][chosen], values[chosen])
        for (section, quantity), values in spreads.items()
        for name, (chosen, text) in scans.items()
    ]
    return [Group("fit_tracks", meaning, int(use.sum()), measures)], panels


def _true_parameters(true: Columns, bz: float) -> dict[str, Floats]:
    """At the closest approach to the z axis, to first order in the distance from the particle's origin."""
    origin = (true["vx"] + 1j * true["vy"]) * np.exp(-1j * true["phi"])
    tan_lambda, q_over_pt = np.sinh(true["eta"]), true["charge"] / true["pt"]
    return {
        "dca_xy": origin.imag,
        "z0": (true["vz"] - origin.real * tan_lambda).astype(np.float32),  # the precision of the fitted one
        "phi": true["phi"] + CURVATURE_PER_TESLA * bz * q_over_pt * origin.real,
        "tan_lambda": tan_lambda,
        "q_over_pt": q_over_pt,
    }
