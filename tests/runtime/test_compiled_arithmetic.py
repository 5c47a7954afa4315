"""Only + - * / and sqrt, each rounded once: in the PTX and in the host libraries."""

import re
import shutil
import subprocess
from importlib import metadata

import pytest

from tracker.runtime._layouts import bundle_size, dtype_of, kernel_shapes, layout_assertions
from tracker.runtime._library import BUILDS, library_path
from tracker.runtime._nvrtc import _nvrtc, compile_kernels

EXACT = re.compile(
    r"(add|sub|mul|div|rcp|sqrt)\.rn\.f32|(abs|neg|min|max|mov|selp)\.f32|(ld|st)\.[\w.:]+|setp?\.\w+(\.[su]32)?\.f32"
    r"|cvt\.rn\.f32\.[su](8|16|32)|cvt\.rzi\.s32\.f32"
)
FUSED = re.compile(r"\s(vfn?m(?:add|sub)\w*|fn?madd|fn?msub|fml[as]|fcmla|v?rsqrt\w+|v?rcp\w+|frecpe|frsqrte)\s")
LIBM = re.compile(r"\b(?:a?(?:sin|cos|tan)h?|atan2|sincos|exp2?|log(?:2|10|1p)?|pow|sqrt|cbrt|hypot|fma|fmod)f?\b")


def broken_rules(ptx):
    """The instructions on floats that need not give the host's bits."""
    instructions = re.findall(r"^\s+(?:@!?%\w+\s+)?([a-z][\w.:]+)\s+([^;]*);", ptx, re.MULTILINE)
    floating = [(name, operands) for name, operands in instructions if re.search(r"\.b?f(16|32|64)", name)]
    inexact = {name for name, _ in floating if not EXACT.fullmatch(name) or ".ftz" in name or ".f64" in name}
    # `a < b ? a : b` gives b if that is NaN, and min gives a. With a constant for b they agree.
    return inexact | {name for name, operands in floating if name[:4] in ("min.", "max.") and "0f" not in operands}


@pytest.fixture(scope="session")
def compiled(nvrtc):
    return compile_kernels("90", options=["--ptxas-options=-v"])


@pytest.mark.ptx
def test_nvrtc_is_the_one_that_was_installed(nvrtc):
    """CI tries several, and one of the system's must not take their place."""
    names = ("nvidia-cuda-nvrtc", "nvidia-cuda-nvrtc-cu12")
    versions = [found.version for name in names for found in metadata.distributions(name=name)]
    if not versions:
        pytest.skip("NVRTC does not come from an extra")
    assert _nvrtc().getVersion() in [tuple(map(int, version.split(".")[:2])) for version in versions]


def spills_in(compiled):
    spills = dict(re.findall(r"Function properties for (\w+)\n.* (\d+) bytes spill stores", compiled.log))
    assert "FitTracks_entry" in spills
    return {name: size for name, size in spills.items() if size != "0"}


@pytest.mark.ptx
def test_no_kernel_spills_a_register(compiled):
    assert spills_in(compiled) == {}


@pytest.mark.ptx
@pytest.mark.slow
def test_nor_does_one_on_the_newest_cards(nvrtc):
    if 120 not in _nvrtc().getSupportedArchs():
        pytest.skip("this NVRTC is older than they are")
    assert spills_in(compile_kernels("120", options=["--ptxas-options=-v"])) == {}


@pytest.mark.ptx
def test_nvrtc_compiles_every_kernel_without_a_warning(compiled):
    expected = {f"{name}_entry": bundle_size(name) * dtype_of(name).itemsize for name in kernel_shapes()}
    expected["Pace_entry"] = dtype_of("Pace").itemsize
    entries = re.findall(r"\.entry (\w+)\(\s*\.param [^[]*\[(\d+)\]\s*\)", compiled.ptx)
    assert {name: int(size) for name, size in entries} == expected
    assert max(expected.values()) <= 4096  # what a launch may pass
    assert compiled.cubin.startswith(b"\x7fELF")
    assert [line for line in compiled.log.strip("\0").splitlines() if line and not line.startswith("ptxas")] == []
    assert "warning" not in compiled.log


@pytest.mark.ptx
def test_the_ptx_keeps_the_rules(compiled):
    assert "mul.rn.f32" in compiled.ptx
    assert broken_rules(compiled.ptx) == set()
    # A kernel may read what it or the step before has written, which the read-only cache would miss.
    assert "ld.global.nc" not in compiled.ptx


@pytest.mark.parametrize(
    ("statement", "options", "sign"),
    [
        ("x[0] = x[1] * x[2] + x[3] / tracker::sqrt(x[4])", [], None),
        ("x[0] = x[1] * x[2] + x[3]", ["--fmad=true"], "fma"),
        ("x[0] = x[1] * x[2]", ["--ftz=true"], "ftz"),
        ("x[0] = x[1] / x[2]", ["--prec-div=false"], "div.full"),
        ("x[0] = sqrtf(x[1])", ["--prec-sqrt=false"], "sqrt.approx"),
        ("x[0] = atan2f(x[1], x[2])", [], "fma"),
        ("x[0] = x[1] * 0.1", [], "f64"),
        ("x[0] = fminf(x[1], x[2])", [], "min"),
        ("atomicAdd(x, x[1])", [], "add.f32"),
    ],
)
@pytest.mark.ptx
def test_the_check_of_the_ptx_bites(nvrtc, statement, options, sign):
    source = f'#include "core/platform.h"\nextern "C" __global__ void probe(float* x) {{ {statement}; }}'
    broken = broken_rules(compile_kernels("compute_90", source, options).ptx)
    assert any(sign in name for name in broken) if sign else not broken


def wrong_layout():
    return re.sub(r"(OFFSET\(Counter, at\) == )8", r"\g<1>4", layout_assertions())


@pytest.mark.ptx
def test_nvrtc_refuses_a_wrong_layout(nvrtc):
    with pytest.raises(Exception, match="static assertion failed"):
        compile_kernels("compute_90", f'#include "all.h"\n{wrong_layout()}')


HOST_LOOPS = ["MeasureFrames", "LayOutGrids", "CopyBytes", "SplitFrames", "RecordsToColumns", "DeliverBatch"]
HOST_LOOPS += ["GroupByKey", "MergePairs", "ColumnsToRecords"]


def test_the_host_compiler_lays_out_structs_as_numpy_does(compiler):
    def errors(assertions):
        headers = ["all.h", "host/staging.h", "host/columns.h", "host/given.h"]
        source = "".join(f'#include "{header}"\n' for header in headers) + f"{assertions}\n"
        command = [*compiler, "-fsyntax-only", "-w", "-x", "c++", "-"]
        return subprocess.run(command, input=source, capture_output=True, text=True).stderr

    assert errors(layout_assertions([*HOST_LOOPS, *kernel_shapes()])) == ""
    assert "static" in errors(wrong_layout())


def inspect(library):
    """Its fused or approximate instructions, and the functions of libm that it calls."""
    if not shutil.which("objdump"):
        pytest.skip("needs objdump")
    code, symbols = (
        subprocess.run(["objdump", *flags, library], capture_output=True, text=True, check=True).stdout
        for flags in (["-d", "--no-show-raw-insn"], ["-T"])
    )
    return set(FUSED.findall(code)), set(LIBM.findall("\n".join(re.findall(r"\*UND\*.*", symbols))))


@pytest.mark.parametrize("variant", BUILDS)
def test_the_host_library_fuses_nothing_and_calls_no_libm(variant):
    if variant != "portable" and not library_path(variant).exists():
        pytest.skip("is built only for x86-64")
    assert inspect(library_path(variant)) == (set(), set())


def test_the_check_of_the_host_library_bites(compiler, tmp_path):
    source = """
        #ifdef __x86_64__
        __attribute__((target("fma")))
        #endif
        float probe(float a, float b, float c) { return __builtin_atan2f(a * b + c, c); }
    """
    command = [
        *compiler,
        "-O2",
        "-ffp-contract=fast",
        "-fPIC",
        "-shared",
        "-x",
        "c++",
        "-",
        "-o",
        tmp_path / "probe.so",
    ]
    subprocess.run(command, input=source, text=True, check=True)
    fused, calls = inspect(tmp_path / "probe.so")
    assert fused
    assert calls == {"atan2f"}
