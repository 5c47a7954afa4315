import sys
from pathlib import Path

import pytest
from native_builds import built, compiler_command

import tracker
from tracker.io import frames_from_array

HERE = Path(__file__).parent
sys.path += [str(HERE.parents[1] / "benchmarks"), str(HERE.parent / "runtime")]


@pytest.fixture(scope="session")
def few_frames(its2):
    return frames_from_array(tracker.simulate(its2, frames=6, seed=3, multiplicity=25, pileup=1, noise=3).hits, its2)


@pytest.fixture(scope="session")
def cxx():
    return compiler_command()


@pytest.fixture(scope="session")
def entries_with_direct_kernel():
    if sys.platform != "linux":
        pytest.skip("the emulator's fibers need Linux")
    return built(HERE / "emulated_direct.cpp", "-O1", "-DTRACKER_SCALAR")


@pytest.fixture
def emulated_card(entries_with_direct_kernel, monkeypatch, tmp_path):
    """An emulated GPU behind `import cupy`, which also has the direct tracklet kernel."""
    from emulated_cupy import real_cuda, stand_in
    from emulated_gpu import Gpu, HostKernels

    real_cuda()  # while it can still be imported
    gpu = Gpu(HostKernels(entries_with_direct_kernel))
    cupy = stand_in(gpu)
    monkeypatch.setenv("TRACKER_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "cupy.cuda", cupy.cuda)
    return gpu
