"""Python lays out arguments by the headers, so a library from other headers, or a field it cannot read, is refused."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from native_builds import built

import tracker
from tracker import TrackerError
from tracker.runtime import _layouts
from tracker.runtime._library import library_path, load_library


@pytest.fixture
def package(tmp_path):
    """A copy, with a build in it."""
    copy = shutil.copytree(Path(tracker.__file__).parent, tmp_path / "tracker", ignore=shutil.ignore_patterns("*.so"))
    shutil.copy(library_path("portable"), copy / "runtime" / "native")
    return copy


def error_of_loading(package):
    script = "from tracker.runtime._library import *; load_library(library_path('portable'))"
    return subprocess.run([sys.executable, "-c", script], cwd=package.parent, capture_output=True, text=True).stderr


def test_a_library_is_refused_after_two_fields_were_swapped(package):
    assert error_of_loading(package) == ""
    header = package / "kernels" / "core" / "shapes.h"
    header.write_text(header.read_text().replace("  int begin;\n  int end;\n", "  int end;\n  int begin;\n"))
    assert f"was built from other sources than those in {package}; rebuild it" in error_of_loading(package)


def test_a_library_without_a_hash_is_refused(tmp_path):
    with pytest.raises(TrackerError, match="built from other sources"):
        load_library(Path(built(Path(__file__).parents[1] / "stand_in" / "ptx_machine.cpp", "-O2")._name))
    with pytest.raises(TrackerError, match=r"cannot be loaded.*pip install"):
        load_library(tmp_path / "missing.so")


@pytest.fixture
def layout_with(monkeypatch):
    def layout(lines):
        header = f"struct Probe {{\n  float first;\n{lines}\n  int last;\n}};\n"
        monkeypatch.setattr(_layouts, "sources", lambda: {"probe.h": header})
        monkeypatch.setattr(_layouts, "_structs", _layouts._structs.__wrapped__)
        return _layouts.layout_of.__wrapped__("Probe")

    return layout


@pytest.mark.parametrize(
    ("lines", "offset"),
    [
        ("  int shortfall = 0;", 8),
        ("  float limit = 1 / 3.f;  // of (a + b)", 8),
        ("  int count{};", 8),
        ("  const float* values;", 16),
        ("  short pair[3];", 12),
        ("  static constexpr int grain = 4;\n  DEVICE int one() const { return 1; }", 4),
        ("  DEVICE int two() const {\n    int local;\n    return local = 2;\n  }", 4),
    ],
)
def test_every_field_is_counted(layout_with, lines, offset):
    assert layout_with(lines).dtype.fields["last"][1] == offset


@pytest.mark.parametrize("line", ["double slack;", "bool is_set;", "int a, b;", "unsigned int n;", "int n[WIDTH];"])
def test_a_field_that_python_cannot_read_is_named(layout_with, line):
    with pytest.raises(TrackerError, match="struct Probe: Python cannot read") as caught:
        layout_with(f"  {line}")
    assert f"`{line}`" in str(caught.value)
