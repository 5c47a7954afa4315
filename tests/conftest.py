import importlib.util
import os
import platform
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from stand_in.driver import installed
from stand_in.gpu import Gpu
from stress import SeparateBuffers

import tracker
from tracker.pipeline._kept import close_idle_engines
from tracker.runtime import _card, _cpu, _plan, _workspace

SAMPLE_DATA = Path(__file__).parents[1] / "sample_data"

# The compiled kernels are kept from one run of the tests to the next, apart from the user's own.
for variable, name in [("TRACKER_CACHE_DIR", "kernel_cache"), ("CUPY_CACHE_DIR", "cupy_cache")]:
    os.environ.setdefault(variable, str(Path(__file__).parents[1] / "build" / name))

if "address" in os.environ.get("TRACKER_SANITIZE", ""):
    # So that the sanitizer sees exactly where each buffer ends.
    _workspace.Blocks, _plan.ALIGNMENT, _cpu.ALIGNMENT = SeparateBuffers, 1, 1


@cache
def has_card():
    """Another process asks, so that this one's driver has not started."""
    question = [sys.executable, "-c", "import cupy; cupy.cuda.runtime.getDeviceCount()"]
    return subprocess.run(question, capture_output=True).returncode == 0


@pytest.fixture(scope="session")
def nvrtc():
    if not importlib.util.find_spec("cupy"):
        pytest.skip("needs the extra cuda12 or cuda13, but no GPU")


@pytest.fixture(scope="session")
def driver(nvrtc):
    """The stand-in, which then lies below CuPy for the rest of the process."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        pytest.skip("the stand-in for the driver needs Linux on x86-64")
    if has_card():
        pytest.skip("needs the stand-in for the driver, which runs where no card is visible")
    return installed()


@pytest.fixture
def emulate(driver, monkeypatch):
    """Plugs a new emulated GPU in below CuPy, and returns it. It takes the settings of `Gpu`."""

    def unplug():
        close_idle_engines()
        gpu = driver.gpu
        driver.plug_in(None)
        _card._cards.clear()
        return gpu

    def plug_in(**settings):
        unplug()
        driver.plug_in(gpu := Gpu(**settings))
        return gpu

    # Set first, so that it is restored after the product has set it.
    monkeypatch.setenv(_card.QUEUES_VARIABLE, "")
    monkeypatch.delenv(_card.QUEUES_VARIABLE)
    yield plug_in
    if gpu := unplug():
        assert gpu.faults == []


@pytest.fixture(autouse=True)
def card_or_stand_in(request):
    """For the tests that are marked `gpu`. No test leaves an engine to the next."""
    if request.node.get_closest_marker("gpu"):
        request.getfixturevalue("nvrtc")
        if not has_card():
            request.getfixturevalue("emulate")(seed=request.node.name)
    yield
    close_idle_engines()


@pytest.fixture(scope="session")
def its2():
    return tracker.load_config("its2")


@pytest.fixture(scope="session")
def sample_hits():
    """60 pp frames, then two Pb-Pb frames."""
    return tracker.read_hits(SAMPLE_DATA / "its2_sample.root", tracker.load_config("its2"))
