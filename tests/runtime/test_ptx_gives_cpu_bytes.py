"""NVRTC's own output, executed instruction by instruction under the CUDA back end, with every access checked."""

import numpy as np
import pytest
from runtime_support import SMALL_CASES, case_named, filtered_result, results_of_stages
from stand_in.gpu import TO_DEVICE, Gpu, Queue
from stand_in.ptx import Machine, entries_of
from stress import SeparateBuffers, Stress

import tracker
from tracker.runtime._nvrtc import compile_kernels

pytestmark = pytest.mark.ptx

SETTINGS = {"its2": {"stress": Stress(table_scale=0.01)}, "degenerate": {"frames_per_batch": 3, "copy_rate": 1e9}}
PARTS = [(filtered_result, "its2"), (results_of_stages, "its2"), (results_of_stages, "generic")]

FAULTY = """
struct Faulty { int* data; };
#define ENTRY(name) extern "C" __global__ void name(const Faulty f)
ENTRY(sound) {
  __shared__ int values[64];
  values[threadIdx.x] = f.data[threadIdx.x];
  __syncthreads();
  const int other = __shfl_xor_sync(~0u, values[63 - threadIdx.x], 1);
  f.data[threadIdx.x] = other + __popc(__ballot_sync(~0u, threadIdx.x % 32 < 5));
}
ENTRY(shared_race) {
  __shared__ int values[64];
  values[threadIdx.x] = 1;
  __syncwarp();
  f.data[threadIdx.x] = values[63 - threadIdx.x];
}
ENTRY(warp_race) { f.data[threadIdx.x] = __shfl_sync(~0u, f.data[threadIdx.x ^ 1], 0); }
ENTRY(handed_over) {
  if (threadIdx.x) return;
  f.data[10 + blockIdx.x] = 1;
  __threadfence();
  const bool is_last = atomicAdd(f.data, 1) == 1;
  __threadfence();
  if (is_last) f.data[1] = f.data[10] + f.data[11];
}
ENTRY(unfenced) {
  if (threadIdx.x) return;
  f.data[10 + blockIdx.x] = 1;
  const bool is_last = atomicAdd(f.data, 1) == 1;
  __threadfence();
  if (is_last) f.data[1] = f.data[10] + f.data[11];
}
ENTRY(waits_for_ever) { while (!*(volatile int*)f.data) __nanosleep(100); }
ENTRY(past_the_end) { f.data[threadIdx.x + 65] = 0; }
ENTRY(past_shared) {
  __shared__ int values[64];
  values[threadIdx.x + f.data[1]] = 1;
  __syncthreads();
  f.data[threadIdx.x + 64] = values[1];
}
ENTRY(unwritten) { f.data[threadIdx.x] = f.data[threadIdx.x + 64]; }
ENTRY(misaligned) { ((long long*)(f.data + 1))[threadIdx.x / 2] = 0; }
ENTRY(half_a_barrier) { if (f.data[threadIdx.x] % 2) __syncthreads(); }
ENTRY(half_a_shuffle) { if (f.data[threadIdx.x] % 2) f.data[threadIdx.x] = __shfl_sync(~0u, threadIdx.x, 0); }
"""


def test_every_entry_runs_without_a_fault_and_gives_the_cpus_bytes(emulate, monkeypatch):
    monkeypatch.setattr("tracker.runtime._workspace.Blocks", SeparateBuffers)
    gpus = []
    for name in [*SMALL_CASES, "dense"]:
        gpus.append(emulate(seed=name, checks=True))
        case_named(name).check(backend="cuda", **SETTINGS.get(name, {}))
        assert gpus[-1].finish() == [], name
    for results, name in PARTS:
        gpus.append(emulate(seed=name, checks=True))
        assert results(case_named(name), "cuda") == results(case_named(name), "cpu"), name
        tracker.release_memory()
        assert (gpus[-1].faults, gpus[-1].used) == ([], 0), name
    _, _, entries = gpus[0].modules[0]
    missed = sorted(set(entries).difference(*(gpu.launched for gpu in gpus)))
    assert not missed, f"nothing launches {', '.join(missed)}: add a case that does to SMALL_CASES"


@pytest.fixture(scope="module")
def faulty(nvrtc, compiler):
    return entries_of(compile_kernels("compute_90", FAULTY).ptx)


def launch(entry, blocks=1):
    """On a buffer of 128 numbers, of which the first 64 have been written. Returns those, and the faults."""
    gpu = Gpu(checks=True)
    staged, data, stream = gpu.allocate(256, is_pinned=True), gpu.allocate(512, is_pinned=False), Queue()
    gpu.memory_at(staged, 256).view(np.int32)[:] = range(64)
    gpu.copy(data, staged, 256, TO_DEVICE, stream)
    gpu.launch(entry, (blocks, 1), 64, np.uint64(data).tobytes(), stream)
    gpu.synchronize(stream)
    return gpu.memory_at(data, 256).view(np.int32).tolist(), gpu.faults


def test_barriers_shuffles_and_votes_give_the_right_values(faulty):
    assert launch(faulty["sound"]) == ([63 - (thread ^ 1) + 5 for thread in range(64)], [])


def test_fences_around_an_atomic_order_two_blocks(faulty):
    values, faults = launch(faulty["handed_over"], blocks=2)
    assert (values[:2], faults) == ([2, 2], [])


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("shared_race", "a race in shared memory"),
        ("warp_race", "a race in global memory"),
        ("unfenced", "a race in global memory"),
        ("waits_for_ever", "a block waits"),
        ("past_the_end", "outside all buffers"),
        ("past_shared", "outside all buffers"),
        ("unwritten", "nothing has written"),
        ("misaligned", "misaligned"),
        ("half_a_barrier", "only some threads of a warp"),
        ("half_a_shuffle", "not all of its threads"),
    ],
)
def test_a_planted_fault_is_caught(faulty, name, fault):
    _, faults = launch(faulty[name], blocks=2 if name == "unfenced" else 1)
    assert any(fault in found for found in faults), faults


@pytest.mark.parametrize(
    ("statement", "name"),
    [
        ("*f.data = fmaf(f.data[0], f.data[1], f.data[2])", "fma.rn.f32"),
        ("atomicCAS(f.data, 1, 2)", "atom.global.cas.b32"),
        ("*f.data = __match_any_sync(~0u, f.data[1])", "match.any.sync.b32"),
        ('printf("")', "call.uni"),
    ],
)
def test_an_inexact_or_unknown_instruction_is_refused_by_name(nvrtc, compiler, statement, name):
    source = FAULTY + f"ENTRY(novel) {{ {statement}; }}"
    with pytest.raises(NotImplementedError, match=f"novel.*{name}"):
        Machine(checks=False).load(entries_of(compile_kernels("compute_90", source).ptx)["novel"])
