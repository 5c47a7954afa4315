"""Moving a member of a kernels' record is harmless or does not compile; see kernels/core/layout.h."""

import re
import subprocess

import pytest
from native_builds import compiler_command

from tracker import TrackerError
from tracker.runtime._layouts import KERNEL_SOURCES, packer_of, sources

# These headers declare the records that several files share.
RECORD_HEADERS = ["core/shapes.h"] + [
    f"model/{name}.h"
    for name in (
        *("detector", "grid", "records", "field", "material", "kalman", "search"),
        *("hit_columns", "frame_cuts", "tracklet_cuts", "cell_cuts", "next_layer", "incidence", "follow_model"),
    )
]


@pytest.fixture
def errors_with(tmp_path):
    def errors_with(changed, source, *flags):
        """Returns the compiler's errors for a source, in a copy of the headers of which some are changed."""
        for name, text in (sources() | changed).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        compiler, *options = compiler_command()
        command = [compiler, f"-I{tmp_path}", *options, *flags, "-fsyntax-only", "-w", "-x", "c++", "-"]
        done = subprocess.run(command, input=source, capture_output=True, text=True)
        assert bool(done.returncode) == bool(done.stderr)
        return done.stderr

    return errors_with


def swapped(header, struct, first, second):
    """Returns the header, with the declarations of two members of a struct in each other's place."""
    text = sources()[header]
    start = re.search(rf"^struct (QUADS )?{struct} {{", text, re.MULTILINE).end()
    a, b = (re.compile(rf"^  [\w<>*]+ {name};", re.MULTILINE).search(text, start) for name in (first, second))
    assert a.end() < b.start() < text.index("\n};", start)
    return {header: text[: a.start()] + b[0] + text[a.end() : b.start()] + a[0] + text[b.end() :]}


@pytest.mark.parametrize(
    ("header", "struct", "first", "second", "message"),
    [
        ("model/detector.h", "Layer", "span_low", "span_high", "Outline must mirror Layer"),
        ("model/detector.h", "Layer", "thickness", "inefficiency", "Plate must mirror Layer"),
        ("model/detector.h", "Plate", "thickness", "inefficiency", "Plate must mirror Layer"),
        ("model/detector.h", "Link", "outer", "inner", "LinkFacts must mirror Link"),
        ("model/grid.h", "RawHit", "x", "y", "RawStart must mirror RawHit"),
        ("model/grid.h", "RawHit", "row", "frame", "RawStart must mirror RawHit"),
        ("model/grid.h", "SortedEnd", "r", "phi", "SortedEnd must mirror SortedHit"),
        ("model/grid.h", "LayerGrid", "rows", "columns", "Bins must mirror LayerGrid"),
        ("model/records.h", "Tracklet", "outer", "inner", "TrackletWords must mirror Tracklet"),
        ("model/records.h", "Tracklet", "link", "opens", "TrackletWords must mirror Tracklet"),
        ("model/records.h", "Cell", "outer", "inner", "CellWords must mirror Cell"),
        ("model/records.h", "Candidate", "score", "k", "CandidateWords must mirror Candidate"),
        ("model/field.h", "FieldNode", "x", "z", "FieldNode<float> is filled by position"),
        ("core/shapes.h", "Range", "begin", "end", "Range is filled by position"),
    ],
)
def test_a_swap_that_would_change_the_physics_does_not_compile(errors_with, header, struct, first, second, message):
    assert message in errors_with(swapped(header, struct, first, second), f'#include "{header}"')


def test_a_swap_outside_the_twins_compiles(errors_with):
    changed = swapped("model/detector.h", "Layer", "inside", "outside")
    assert errors_with(changed, '#include "model/detector.h"') == ""


def test_a_twin_that_a_gpu_could_not_load_does_not_compile(errors_with):
    text = sources()["model/detector.h"].replace("  float position;", "  int added;\n  float position;")
    assert "Outline must be aligned" in errors_with({"model/detector.h": text}, '#include "model/detector.h"')


@pytest.mark.parametrize("members", ["int n; Items items;", "Items items; int n; Output<int> out;"])
def test_a_kernel_whose_arguments_start_otherwise_does_not_compile(errors_with, members):
    source = f"""
        #include "core/shapes.h"
        using namespace tracker;
        struct Probe {{ {members} void operator()(int) const {{}} }};
        void run(const Probe& probe) {{ run_items(probe, {{0, 1}}); }}
    """
    assert "first member must be `items`" in errors_with({}, source)


@pytest.mark.parametrize("width", [[], ["-DTRACKER_SCALAR"]], ids=["lanes", "scalar"])
def test_records_that_declare_no_order_are_filled_by_name(errors_with, width):
    """Each gets a first member that no value converts to, so that a list of values in braces does not compile."""
    everything = "".join(sources().values())
    ordered = set(re.findall(r"^(?:KEEP_ORDER\(|WORDS_OF\(\w+, )(\w+)[<,]", everything, re.MULTILINE))

    def marked(match):
        return match[0] if match[1] in ordered else f"{match[0]} enum class ByName {{}} by_name;"

    changed = {
        name: re.sub(r"^struct (?:QUADS )?(\w+) {$", marked, sources()[name], flags=re.MULTILINE)
        for name in RECORD_HEADERS
    }
    # The first two lines show that the check bites, and the entry points instantiate every kernel.
    source = '#include "model/records.h"\ntracker::TrackletShape<float> probe = {1.f, 2.f, 3.f, 4.f};\n'
    source += (KERNEL_SOURCES / "cpu_entries.cpp").read_text()
    errors = errors_with(changed, source, "-Dstatic_assert(...)=", '-DTRACKER_SOURCE_HASH=""', *width)
    places = set(re.findall(r"^(\S+?:\d+):\d+: error", errors, re.MULTILINE))
    assert places == {"<stdin>:2"}, "fill these by name, or give their struct a KEEP_ORDER"


def test_python_packs_a_struct_only_in_the_order_of_its_header():
    assert packer_of("Range", "begin end")(1, 2) == bytes([1, 0, 0, 0, 2, 0, 0, 0])
    with pytest.raises(TrackerError, match="has the members `begin end`, but Python packs `end begin`"):
        packer_of("Range", "end begin")
