"""The functions of kernels/core/maths.h, and `arc`, against float64, within the bounds that their comments state."""

import re
from pathlib import Path

import numpy as np
import pytest
from native_builds import built

from tracker.runtime._layouts import sources

COUNT = 1 << 20


def stated(pattern):
    """The number that stands in the headers where `pattern` has a #."""
    text = sources()["core/maths.h"] + sources()["model/helix.h"]
    (number,) = re.findall(pattern.replace("#", r"([\d.e-]*\d)"), text)
    return float(number)


@pytest.fixture(scope="module")
def call():
    library = built(Path(__file__).with_name("maths_probe.cpp"), "-O1")

    def call(name, a, b=0.0):
        """Returns the arguments as float32 has them, and the result, on which scalars and lanes must agree."""
        count = len(a)
        a, b = (np.resize(np.asarray(values, np.float32), count + -count % 8) for values in (a, b))
        results = np.empty((2, len(a)), np.float32)
        for in_lanes, out in enumerate(results):
            getattr(library, f"probe_{name}")(a.ctypes, b.ctypes, out.ctypes, len(a), in_lanes)
        assert results[0].tobytes() == results[1].tobytes()
        return (values[:count].astype(float) for values in (a, b, results[0]))

    return call


def test_azimuth(call):
    radius = 10 ** np.random.default_rng(0).uniform(-6, 6, COUNT)
    points = radius * np.exp(1j * np.linspace(-np.pi, np.pi, COUNT))
    y, x, angle = call("azimuth", points.imag, points.real)
    assert np.abs(angle - np.arctan2(y, x)).max() < stated(r"azimuth of .*, within # rad") < 1e-6


def test_azimuth_on_the_axes_and_at_the_origin(call):
    *_, angle = call("azimuth", [0, 1, 0, -0.0, -1, 0], [1, 0, -1, -1, 0, 0])
    assert angle.tolist() == np.float32([0, np.pi / 2, np.pi, np.pi, -np.pi / 2, 0]).tolist()


@pytest.mark.parametrize(("name", "exact"), [("sine", np.sin), ("cosine", np.cos)])
def test_sine_and_cosine(call, name, exact):
    angle, _, value = call(name, np.linspace(-7, 7, COUNT))
    assert np.abs(value - exact(angle)).max() < stated(r"within # for \|angle\| < 7") < 1e-5


def test_logarithm(call):
    x, _, value = call("logarithm", np.append(np.geomspace(1.2e-38, 3.4e38, COUNT), np.linspace(0.25, 4, COUNT)))
    assert np.max(np.abs(value - np.log(x)) / np.maximum(1, np.abs(np.log(x)))) < stated(r"within # \* max") < 1e-6


@pytest.mark.parametrize(
    ("turns", "claim", "unit"), [(1 / 6, "# up to a sixth", 1), (1 / 3, "# % up to a third", 0.01)]
)
def test_arc(call, turns, claim, unit):
    chord = 10 ** np.random.default_rng(0).uniform(-2, 3, COUNT)
    chord, k, value = call("arc", chord, 2 * np.sin(np.pi * np.linspace(-turns, turns, COUNT)) / chord)
    assert np.abs(value * k / (2 * np.arcsin(chord * k / 2)) - 1).max() < stated(claim) * unit < 0.02
