import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from emulated_cupy import real_cuda, stand_in
from emulated_gpu import Gpu, HostKernels

from tracker.runtime._layouts import KERNEL_SOURCES


@pytest.fixture(scope="session")
def compiler():
    """The start of a command that compiles C++ with the kernel headers."""
    found = shutil.which(os.environ.get("CXX", "c++"))
    if not found:
        pytest.skip("needs a C++ compiler")
    return [found, "-std=c++17", f"-I{KERNEL_SOURCES}"]


@pytest.fixture(scope="session")
def emulated_entries(compiler, tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("the emulator's fibers need Linux")
    library = tmp_path_factory.mktemp("emulator") / "entries.so"
    source = Path(__file__).with_name("emulated_entries.cpp")
    flags = ["-O1", "-ffp-contract=off", "-fno-math-errno", "-DTRACKER_SCALAR", "-fPIC", "-shared", "-Wl,-Bsymbolic"]
    subprocess.run([*compiler, *flags, source, "-o", library], check=True)
    return HostKernels(ctypes.CDLL(str(library)))


@pytest.fixture
def emulate(request, monkeypatch, tmp_path):
    """Puts a new emulated GPU behind `import cupy`, and returns it."""
    real_cuda()  # while it can still be imported
    monkeypatch.setenv("TRACKER_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32")

    def install(kernels=None, **settings):
        gpu = Gpu(kernels or request.getfixturevalue("emulated_entries"), **settings)
        gpu.cupy = stand_in(gpu)
        monkeypatch.setitem(sys.modules, "cupy", gpu.cupy)
        monkeypatch.setitem(sys.modules, "cupy.cuda", gpu.cupy.cuda)
        return gpu

    return install
