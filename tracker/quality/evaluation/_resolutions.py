"""Measures the bias, the resolution and the pulls of tracks against their true particles."""

import numpy as np

from tracker.arrays import Floats, Integers, Mask
from tracker.config import Config
from tracker.data import Columns
from tracker.physics import curvature_of, wrap_angle
from tracker.quality._matching import FEWEST_LAYERS, Matches, Particles
from tracker.quality._results import floats, parameter_errors, parameters
from tracker.quality._windows import Window
from tracker.quality.evaluation._curves import Plot, PlotValues, Variable, true_kinematics
from tracker.quality.evaluation._figures import PULL_WIDTHS, SYMBOLS, Alternatives, Figures
from tracker.quality.evaluation._samples import Definitions, Sample
from tracker.quality.evaluation._statistics import Estimate, GroupValues, Values

RESIDUAL, PULL = "width of fitted - true", "width of (fitted - true) / error"
_BIAS = "median of fitted - true"

# Each figure has the residual that it is taken from, its statistic, its label in plots, and its meaning.
_FIGURES: dict[str, tuple[str, Estimate, str, str]] = {
    "pt_resolution": ("pt", "relative_width", "resolution", "width of fitted / true pT, over its median"),
    "pt_bias": ("pt", "bias", "bias", "median of fitted / true pT - 1"),
    "dca_xy_resolution_um": ("dca_xy", "width", "resolution (µm)", RESIDUAL),
    "dca_xy_bias_um": ("dca_xy", "bias", "bias (µm)", _BIAS),
    "z0_resolution_um": ("z0", "width", "resolution (µm)", RESIDUAL),
    "z0_bias_um": ("z0", "bias", "bias (µm)", _BIAS),
    "phi_resolution_mrad": ("phi", "width", "resolution (mrad)", RESIDUAL),
}


def pull_plot(section: str, name: str, symbol: str, caption: str, pulls: Floats) -> PlotValues:
    variable = Variable(f"{name}_pull", f"pull of {symbol}", 0.1, limits=(-5, 5))
    return PlotValues(Plot(section, "pull", "density", "density", variable, caption), pulls)


def resolutions(
    window: Window,
    matches: Matches,
    particles: Particles,
    aimed: Integers,
    definitions: Definitions,
    config: Config,
    is_straight: bool,
) -> Alternatives:
    """Straight tracks have no measured pT or charge, so they get no figure for either."""
    assert particles.columns is not None
    clean = matches.matched & matches.pure
    fitted, particle, layers = window.tracks[clean], matches.particle[clean], matches.layers_found[clean]
    true = {name: column[particle] for name, column in particles.columns.items()}
    fit, errors = parameters(fitted), parameter_errors(fitted) or {}
    residuals = {name: fit[name] - value for name, value in _true_parameters(true, config).items()}
    residuals["phi"] = wrap_angle(residuals["phi"])
    with np.errstate(divide="ignore", invalid="ignore"):
        pulls = {name: residuals[name] / error for name, error in errors.items()}
    shown = {"dca_xy": 1e4 * residuals["dca_xy"], "z0": 1e4 * residuals["z0"], "phi": 1e3 * residuals["phi"]}
    charge = floats(fitted, "charge")
    if is_straight:
        pulls.pop("q_over_pt", None)
    else:
        # A tracker measures pT / |charge|, which for helium is half of its pT.
        pt = floats(fitted, "pt") * np.maximum(np.abs(true["charge"]), 1) / np.maximum(np.abs(charge), 1)
        shown["pt"] = pt / true["pt"] - 1
    figures = {key: figure for key, figure in _FIGURES.items() if figure[0] in shown}
    variables = true_kinematics(is_straight, definitions.fit.choice)

    def select(sample: Sample, fewest: int = FEWEST_LAYERS) -> tuple[Mask, str]:
        chosen = sample.select(particles, aimed)[particle] & (layers >= fewest)
        return chosen, f"pure tracks on {fewest}+ layers, of {sample}"

    def measure(sample: Sample, fewest: int) -> tuple[int, Figures]:
        use, meaning = select(sample, fewest)
        measures = [Values(kind, key, text, shown[n][use], n == "pt") for key, (n, kind, _, text) in figures.items()]
        if not is_straight:
            right = np.sign(charge) == np.sign(true["charge"])
            measures.append(Values("share", "charge_right", "have the true charge", right[use]))
        measures += [Values("width", f"{name}_pull_width", PULL, pull[use]) for name, pull in pulls.items()]
        plots = [pull_plot("Pulls", n, SYMBOLS[n], f"Of the {meaning}.", pull[use]) for n, pull in pulls.items()]

        # Soft and forward particles cross few layers, so the curves that reach them take short tracks too.
        scans = {"pt": select(sample.at_any_pt()), "eta": select(sample.at_any_eta()), "phi": (use, meaning)}
        curves = [
            ("Resolution", kind, key, f"{SYMBOLS[name]} {label}", shown[name], name == "pt")
            for key, (name, kind, label, _) in figures.items()
        ]
        curves += [
            (PULL_WIDTHS, "width", f"{n}_pull_width", f"pull width of {SYMBOLS[n]}", pulls[n], False) for n in pulls
        ]
        for section, kind, key, label, values, percent in curves:
            for name, (chosen, text) in scans.items():
                plot = Plot(section, kind, key, label, variables[name], f"Of the {text}.", percent)
                plots.append(PlotValues(plot, true[name][chosen], values[chosen]))
        return int(use.sum()), ([GroupValues("fit_tracks", meaning, int(use.sum()), measures)], plots)

    # In a range that the user chose, long tracks may be a lucky few.
    choice = definitions.fit.choice
    lengths = dict.fromkeys([FEWEST_LAYERS if choice.pt or choice.eta else definitions.long, FEWEST_LAYERS])
    return Alternatives("fit", (measure(sample, fewest) for sample in definitions.fit.widened() for fewest in lengths))


def _true_parameters(true: Columns, config: Config) -> dict[str, Floats]:
    """Return the particles' parameters at their closest approach to the z axis, where the fitted ones are given.

    The step from the point of production is taken to first order in its length, and to second order in the part of it
    that the beam's offset makes.
    """
    turn = np.exp(-1j * true["phi"])
    beam_x, beam_y = config.beam.at(true["vz"])
    origin, beam = (true["vx"] + 1j * true["vy"]) * turn, (beam_x + 1j * beam_y) * turn
    tan_lambda, q_over_pt = np.sinh(true["eta"]), true["charge"] / true["pt"]
    curvature = curvature_of(q_over_pt, config.field.bz)
    path = origin.real / (1 + curvature * beam.imag)
    return {
        "dca_xy": origin.imag + curvature * beam.real**2 / 2,
        "z0": (true["vz"] - path * tan_lambda).astype(np.float32),  # The fitted z0 is rounded alike.
        "phi": true["phi"] - curvature * path,
        "tan_lambda": tan_lambda,
        "q_over_pt": q_over_pt,
    }
