import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest
from hypothesis import given, settings, strategies as st
from job_support import COMMAND, PATIENCE, SAMPLE, names, rows, run, sample_hits, with_nan, write_hits

pytest.importorskip("distributed")

from tracker.job._cluster import split
from tracker.job._job import FrameRange

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

# Every process of these tests starts with this. It stops the call before the system sees it.
ONLY_LOOPBACK = """
import os, sys

def guard(event, arguments):
    if event in ("socket.bind", "socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        if arguments[1][0] != "127.0.0.1":
            with open(os.environ["STRAYS"], "a") as log:
                print(event, arguments[1], file=log)
            raise RuntimeError("only loopback is allowed")

sys.addaudithook(guard)
"""

DIE_WITH_A_RESULT = """
import os, signal
from distributed import WorkerPlugin

class Die(WorkerPlugin):
    def transition(self, key, start, finish, **_):
        if finish == "memory":
            os.kill(os.getpid(), signal.SIGKILL)

async def dask_setup(worker):
    await worker.plugin_add(Die())
"""


@pytest.fixture(autouse=True)
def only_loopback(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(ONLY_LOOPBACK)
    (tmp_path / "strays").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("STRAYS", str(tmp_path / "strays"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    yield
    assert (tmp_path / "strays").read_text() == ""


@contextmanager
def started(*words, **options):
    with subprocess.Popen([sys.executable, *map(str, words)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(process, text):
    return next(line for line in process.stderr if text in line)


def test_killing_a_worker_changes_nothing(tmp_path, out):
    (tmp_path / "die.py").write_text(DIE_WITH_A_RESULT)
    inputs = [os.path.relpath(SAMPLE, out)] * 2
    with ExitStack() as stack:

        def dask(role, *words):
            return stack.enter_context(
                started("-m", f"distributed.cli.dask_{role}", *LOOPBACK, *words, cwd=tmp_path, stderr=subprocess.PIPE)
            )

        address = wait_for(dask("scheduler", "--port", "0"), "Scheduler at:").split()[-1]
        doomed = dask("worker", address, "--no-nanny", "--nthreads", "1", "--preload", tmp_path / "die.py")
        survivor = dask("worker", address, "--no-nanny", "--nthreads", "2")
        for worker in (doomed, survivor):
            wait_for(worker, "Registered to:")
        words = [*COMMAND, *inputs, "-o", "cluster.root", "--scheduler", address, "--summary", "cluster.json"]
        subprocess.run(words, cwd=out, check=True, timeout=PATIENCE)
        assert (doomed.poll(), survivor.poll()) == (-signal.SIGKILL, None)

    assert run(SAMPLE, SAMPLE, "-o", out / "single.root", "--summary", out / "single.json") == 0
    assert rows(out / "cluster.root") == rows(out / "single.root")
    cluster, single = (json.loads((out / f"{name}.json").read_text()) for name in ("cluster", "single"))
    assert cluster["passes"] == single["passes"]


def test_a_local_cluster_goes_on_after_a_bad_file(tmp_path, out):
    bad = write_hits(tmp_path / "bad.root", with_nan(sample_hits(0, 62), frame=1))
    threads = max(1, os.cpu_count() // 2)
    words = [*COMMAND, bad, SAMPLE, "-o", out, "--scheduler", "local", "--threads", str(threads)]
    done = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE)
    (error,) = done.stderr.splitlines()
    assert (done.returncode, names(out)) == (2, [SAMPLE.name])
    assert "bad.root: frame 1" in error
    assert run(SAMPLE, "-o", tmp_path / "single.root") == 0
    assert rows(out / SAMPLE.name) == rows(tmp_path / "single.root")


def test_an_absent_scheduler_is_a_clear_error(hits, out, monkeypatch, capsys):
    monkeypatch.setattr("tracker.job._cluster._CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert run(hits, "-o", out / "t.root", "--scheduler", address) == 2
    assert f"--scheduler {address}: cannot connect" in capsys.readouterr().err
    assert names(out) == []


def test_workers_of_one_machine_take_different_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    code = (
        "import os, tracker.job._cluster as gpus; gpus.claim_gpu(); "
        "print(os.environ['CUDA_VISIBLE_DEVICES'], flush=True); input()"
    )
    with ExitStack() as stack:

        def worker():
            process = stack.enter_context(started("-c", code, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            return process, process.stdout.readline().strip()

        (_, first), (dying, second) = worker(), worker()
        dying.kill()
        dying.wait()
        assert [first, second, worker()[1], worker()[1]] == ["4", "7", "7", "4"]


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(0, 10**9), st.integers(1, 300), st.floats(0, 1e6), st.floats(1e4, 2e6))
def test_pieces_cover_each_frame_once_and_in_order(start, count, density, piece_hits):
    pieces = split(FrameRange("a.root", None, start, start + count, density, 0, 0), piece_hits)
    assert [frame for piece in pieces for frame in range(piece.start, piece.stop)] == [*range(start, start + count)]
    assert all(piece.start < piece.stop and (piece.stop - piece.start - 1) * density <= piece_hits for piece in pieces)
