import sys
from pathlib import Path

import pytest
from emulated_cupy import real_cuda, stand_in
from emulated_gpu import Gpu, HostKernels
from native_builds import built, compiler_command


@pytest.fixture(scope="session")
def compiler():
    return compiler_command()


@pytest.fixture(scope="session")
def emulated_entries():
    if sys.platform != "linux":
        pytest.skip("the emulator's fibers need Linux")
    return HostKernels(built(Path(__file__).with_name("emulated_entries.cpp"), "-O1", "-DTRACKER_SCALAR"))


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
