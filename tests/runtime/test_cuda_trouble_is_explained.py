"""What a user meets when there is no GPU, an odd one, or one that fails."""

import ctypes.util
import os
import subprocess
import sys

import pytest
from runtime_support import case_named

from tracker import TrackerError
from tracker.runtime._cuda import CudaDevice
from tracker.runtime._nvrtc import cache_folder


def failing(message):
    def fail(*_):
        raise RuntimeError(message)

    return fail


def check_falls_back(reason):
    case = case_named("its2")
    with case.engine(backend="auto") as engine:
        assert engine.backend == "cpu"
        assert reason in engine.backend_note
        assert "\n" not in engine.backend_note
    with pytest.raises(TrackerError, match=f"{reason}.*--backend cpu"):
        case.engine(backend="cuda")


def test_auto_takes_a_gpu_and_says_so(emulate):
    emulate()
    with case_named("its2").engine(backend="auto") as engine:
        assert engine.backend_note == "cuda (Emulated), since a GPU is there"


def test_without_a_driver_cupy_is_not_imported():
    if ctypes.util.find_library("cuda"):
        pytest.skip("needs a machine without an NVIDIA driver")
    script = (
        "import sys, tracker, tracker.pipeline._engine as e; "
        "print(e.Engine(tracker.load_config('its2')).backend_note, 'cupy' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.endswith("False\n")
    assert "no NVIDIA driver" in printed or "CuPy is not installed" in printed


def test_a_driver_that_is_too_old(emulate):
    emulate().cupy.cuda.runtime.getDeviceCount = failing("cudaErrorInsufficientDriver")
    check_falls_back("cudaErrorInsufficientDriver")


def test_a_missing_nvrtc(emulate):
    emulate().cupy.cuda.nvrtc.getVersion = failing('Failure finding "libnvrtc.so.13"\n  listdir: ...')
    check_falls_back("NVRTC cannot be loaded")


def test_a_broken_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    check_falls_back("CuPy cannot be imported")


def test_a_gpu_older_than_nvrtc(emulate):
    emulate(capability=70)
    check_falls_back("compute capability 7.0; the extra cuda12")


@pytest.mark.parametrize(
    ("capability", "target"), [(80, ("sm", "80")), (89, ("compute", "80")), (130, ("compute", "90"))]
)
def test_a_gpu_that_nvrtc_does_not_know_gets_ptx(emulate, capability, target):
    gpu = emulate(capability=capability)
    CudaDevice().close()
    assert gpu.cupy.cuda.nvrtc.targets == [target]


def test_the_cache_is_used_unless_it_is_damaged_stale_or_unwritable(emulate, monkeypatch, capsys):
    compiled = emulate().cupy.cuda.nvrtc.targets

    def compiles():
        compiled.clear()
        CudaDevice().close()
        assert ("compiling the kernels for sm_90" in capsys.readouterr().err) == bool(compiled)
        return bool(compiled)

    assert [compiles(), compiles()] == [True, False]
    (stored,) = cache_folder().iterdir()
    stored.write_bytes(stored.read_bytes()[:-1])
    assert [compiles(), compiles()] == [True, False]
    monkeypatch.setattr("tracker.runtime._nvrtc.sources", lambda: {"all.h": "edited"})
    assert [compiles(), compiles()] == [True, False]
    monkeypatch.setenv("TRACKER_CACHE_DIR", os.fspath(stored))
    assert [compiles(), compiles()] == [True, True]


@pytest.mark.parametrize("launches", [0, 100, 900, 2500])
@pytest.mark.parametrize("graph", [False, True])
def test_a_fault_of_the_device_is_a_clear_error(emulate, launches, graph):
    emulate().launches_before_fault = launches
    with pytest.raises(TrackerError, match=r"the GPU failed \(cudaErrorIllegalAddress.*--backend cpu"):
        case_named("steady").run(backend="cuda", frames_per_batch=1, graph=graph)


def test_tracing_needs_no_nvtx(emulate):
    emulate().cupy.cuda.nvtx = object()
    assert case_named("its2").check(backend="cuda", trace=True).trace_events()


def test_memory_that_another_process_takes_splits_batches(emulate):
    case, gpu = case_named("steady"), emulate()
    with case.engine(backend="cuda") as engine:
        case.through(engine)
        needed = gpu.used
    with case.engine(backend="cuda") as engine:
        gpu.memory = needed // 2
        assert case.differences(case.through(engine)) == []
    with case.engine(backend="cuda") as engine:
        gpu.memory = 50_000
        with pytest.raises(TrackerError, match="frame 0: its buffers need at least"):
            case.through(engine)
