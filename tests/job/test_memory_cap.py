import json
import re
import subprocess
import sys

import pytest
from hypothesis import given, settings, strategies as st
from job_support import COMMAND, PATIENCE, names, rows, run, sample_copies

from tracker import TrackerError
from tracker.cli._options import parse_size
from tracker.job._memory import MB, MemoryBudget
from tracker.runtime._memory import cgroup_headroom


@pytest.mark.skipif(sys.platform != "linux", reason="the peak is read from /proc")
@pytest.mark.slow
def test_the_least_cap_that_the_error_names_is_kept_and_changes_no_row(out, tmp_path):
    inputs = sample_copies(tmp_path / "copies", 8)
    words = [*COMMAND, *inputs, "-o", out / "capped.root", "--summary", out / "s.json", "--max-memory"]
    refusal = subprocess.run([*words, "20MB"], capture_output=True, text=True, timeout=PATIENCE)
    assert (refusal.returncode, names(out)) == (2, ["s.json"])
    least = re.search(r"too small.* at least (\d+MB)", refusal.stderr)[1]
    subprocess.run([*words, least], check=True, timeout=PATIENCE)
    assert json.loads((out / "s.json").read_text())["peak_memory_bytes"] <= parse_size(least)
    assert run(*inputs, "-o", out / "free.root") == 0
    assert rows(out / "capped.root") == rows(out / "free.root")


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(0, 4000 * MB), st.integers(0, 500 * MB), st.integers(1, 16), st.sampled_from([0, 0.2]))
def test_shares_never_add_up_to_more_than_the_cap(cap, baseline, engines, set_aside):
    try:
        budget = MemoryBudget(cap, baseline, engines, set_aside).split()
    except TrackerError as error:
        advised = parse_size(str(error).split()[-1])
        assert advised > cap
        cap, budget = advised, MemoryBudget(advised, baseline, engines, set_aside).split()
    raw_chunk = 18 * budget.chunk_hits
    assert budget.engine_bytes > 0
    assert baseline + engines * (budget.engine_bytes + 3 * raw_chunk) <= cap * (1 - set_aside)


@pytest.mark.parametrize(
    ("text", "size"), [("400MB", 4 * 10**8), ("400m", 4 * 10**8), ("1.5 GiB", 3 * 2**29), ("123", 123), ("2kb", 2000)]
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    ("membership", "files", "left"),
    [
        (
            "0::/batch/job",
            {
                "batch/job/memory.max": "max",
                "batch/job/memory.current": "5",
                "batch/memory.max": "1000",
                "batch/memory.current": "700",
                "batch/memory.stat": "anon 500\ninactive_file 200",
            },
            [500],
        ),
        (
            "5:cpu:/a\n4:memory:/hidden/from/the/container",
            {"memory/memory.limit_in_bytes": "1000", "memory/memory.usage_in_bytes": "100"},
            [900],
        ),
        ("0::/", {}, []),
    ],
)
def test_limits_of_both_cgroup_versions_are_found(tmp_path, membership, files, left):
    for name, text in {"cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(cgroup_headroom(tmp_path / "cgroup", tmp_path)) == left
