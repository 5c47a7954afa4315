"""What a user meets when there is no GPU, an odd one, or one that fails."""

import ctypes.util
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from runtime_support import case_named
from stand_in.gpu import Status

import tracker
from tracker import TrackerError
from tracker.cli import main
from tracker.runtime import _nvrtc
from tracker.runtime._cuda import CudaDevice

TESTS = Path(__file__).parents[1]
SAMPLE = TESTS.parent / "sample_data" / "its2_sample.root"


def check_falls_back(reason):
    case = case_named("its2")
    with pytest.warns(UserWarning, match=f"(?s)the GPU cannot be used, so this runs on the CPU: .*{reason}"):
        engine = case.engine(backend="auto")
    with engine:
        assert engine.backend == "cpu"
        assert reason in engine.backend_note
        assert "\n" not in engine.backend_note
    with pytest.raises(TrackerError, match=f"(?s){reason}.*--backend cpu"):
        case.engine(backend="cuda")


def test_auto_takes_a_gpu_and_says_so(emulate):
    emulate()
    with case_named("its2").engine(backend="auto") as engine:
        assert engine.backend_note == "cuda (Emulated), since a GPU is there"


def test_without_a_driver_a_run_just_says_cpu_and_does_not_import_cupy():
    if ctypes.util.find_library("cuda"):
        pytest.skip("needs a machine without an NVIDIA driver")
    script = (
        "import sys, tracker, tracker.pipeline._engine as e; "
        "print(e.Engine(tracker.load_config('its2'), threads=1).backend_note, 'cupy' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("cpu (1 thread) False\n", "")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("has_cupy", [True, False])
def test_a_driver_without_a_card_is_no_trouble(emulate, monkeypatch, has_cupy):
    emulate(failing=dict.fromkeys(["cuInit", "cudaGetDeviceCount"], Status.NO_DEVICE))
    if not has_cupy:
        monkeypatch.setitem(sys.modules, "cupy", None)
    with case_named("its2").engine(backend="auto", threads=1) as engine:
        assert engine.backend_note == "cpu (1 thread)"
    with pytest.raises(TrackerError, match="cannot run: there is no GPU"):
        case_named("its2").engine(backend="cuda")


def test_a_driver_that_is_too_old(emulate):
    emulate(failing={"cudaGetDeviceCount": Status.OLD_DRIVER})
    check_falls_back("cudaErrorInsufficientDriver")


def test_a_missing_nvrtc(emulate, monkeypatch):
    def missing():
        raise RuntimeError('Failure finding "libnvrtc.so.13"\n  listdir: ...')

    emulate()
    monkeypatch.setattr("cupy.cuda.nvrtc.getVersion", missing)
    check_falls_back("NVRTC cannot be loaded")


def test_a_broken_cupy(emulate, monkeypatch):
    emulate()
    monkeypatch.setitem(sys.modules, "cupy", None)
    check_falls_back("CuPy cannot be imported")


def test_a_missing_cupy(emulate, monkeypatch):
    emulate()
    monkeypatch.delitem(sys.modules, "cupy")
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    check_falls_back("CuPy is not installed; the extras")


def test_a_gpu_older_than_nvrtc(emulate):
    emulate(capability=35)
    check_falls_back("compute capability 3.5; the extra cuda12")


@pytest.fixture
def compile_only(monkeypatch, tmp_path):
    """Has NVRTC compile another source, into a cache of this test's own."""
    monkeypatch.setenv("TRACKER_CACHE_DIR", str(tmp_path / "cache"))
    return lambda source='extern "C" __global__ void nothing() {}': monkeypatch.setattr(
        _nvrtc, "entry_source", lambda: source
    )


@pytest.mark.filterwarnings("default")
def test_a_run_gives_the_compilers_own_words_once_on_standard_error(emulate, compile_only, tmp_path, capsys):
    emulate()
    compile_only("__device__ int wrong = no_such_name;")
    assert main(["run", str(SAMPLE), "-o", str(tmp_path / "tracks.root"), "--frames", "0:3"]) == 0
    printed = capsys.readouterr()
    (warning,) = (line for line in printed.err.splitlines() if "warning" in line)
    assert "the GPU cannot be used, so this runs on the CPU: NVRTC cannot compile the kernels for sm_90" in warning
    assert '"no_such_name" is undefined' in warning
    assert "since the GPU cannot be used" in printed.out


@pytest.mark.parametrize(("capability", "image"), [(80, ("cubin", 80)), (81, ("ptx", 80)), (99, ("ptx", 90))])
def test_a_gpu_that_nvrtc_does_not_know_gets_ptx(emulate, compile_only, capability, image):
    gpu = emulate(capability=capability)
    compile_only()
    CudaDevice().close()
    assert [module[:2] for module in gpu.modules] == [image]


def test_the_cache_is_used_unless_it_is_damaged_stale_or_unwritable(emulate, compile_only, monkeypatch, capsys):
    def compiles():
        emulate()
        CudaDevice().close()
        return "compiling the kernels for sm_90" in capsys.readouterr().err

    compile_only()
    assert [compiles(), compiles()] == [True, False]
    (stored,) = _nvrtc.cache_folder().iterdir()
    stored.write_bytes(stored.read_bytes()[:-1])
    assert [compiles(), compiles()] == [True, False]
    monkeypatch.setattr(_nvrtc, "sources", lambda: {"all.h": "edited"})
    assert [compiles(), compiles()] == [True, False]
    monkeypatch.setenv("TRACKER_CACHE_DIR", os.fspath(stored))
    assert [compiles(), compiles()] == [True, True]


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("launches", [0, 100, 900, 2500])
@pytest.mark.parametrize("graph", [False, True])
def test_a_fault_of_the_device_is_a_clear_error(emulate, launches, graph):
    emulate(launches_before_fault=launches)
    with pytest.raises(TrackerError, match=r"the GPU failed \(.*(IllegalAddress|ILLEGAL_ADDRESS).*--backend cpu"):
        case_named("steady").run(backend="cuda", frames_per_batch=1, graph=graph)


def test_after_a_fault_auto_takes_the_cpu(emulate):
    case = case_named("its2")
    emulate(launches_before_fault=50)
    with pytest.raises(TrackerError, match="the GPU failed"):
        tracker.reconstruct(case.hits, case.config)
    check_falls_back("cudaErrorIllegalAddress")


@pytest.mark.parametrize("options", [[], ["--filter", "cells=cuts.py:stiff"]])
def test_a_fault_ends_the_command_with_one_line_and_leaves_the_old_output(driver, tmp_path, options):
    _nvrtc.cached_image(90)  # or the command would say that it compiles
    (tmp_path / "cuts.py").write_text("def stiff(rows):\n    return abs(rows['curvature']) < 0.004\n")
    (folder := tmp_path / "out").mkdir()
    (folder / "tracks.root").write_text("older")
    words = ["run", SAMPLE, "-o", folder / "tracks.root", "--overwrite", "--frames-per-batch", "9", *options]
    done = subprocess.run(
        [sys.executable, "-m", "stand_in", json.dumps({"launches_before_fault": 900}), *words],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))},
        capture_output=True,
        text=True,
    )
    (line,) = done.stderr.splitlines()
    assert (done.returncode, line.partition(" (")[0]) == (2, "tracker: error: the GPU failed")
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"tracks.root": "older"}


def test_tracing_needs_no_nvtx(emulate, monkeypatch):
    emulate()
    monkeypatch.setattr("cupy.cuda.nvtx", object())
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


def test_auto_passes_over_a_card_that_others_have_filled(emulate):
    case = case_named("its2")
    emulate(memory=1_000_000)
    with pytest.warns(UserWarning, match="runs on the CPU: only 1 MB of its memory are free"):
        assert case.check(backend="auto").backend == "cpu"
    with pytest.raises(TrackerError, match=r"the GPU's free memory and the cap leave 0 MB.*--backend cpu"):
        case.run(backend="cuda")
