import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import Mock

import awkward as ak
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from job_support import (
    COMMAND,
    PATIENCE,
    SAMPLE,
    names,
    rows,
    run,
    sample_copies,
    sample_hits,
    with_nan,
    write_field_map,
    write_hits,
)

import tracker

pytest.importorskip("distributed")

from distributed import KilledWorker, LocalCluster

from tracker.conditions import Settled
from tracker.job._cluster import ClusterReconstructor, split
from tracker.job._job import Job
from tracker.job._ranges import FrameRange
from tracker.job._reconstructor import Tally
from tracker.job._worker import PieceResult
from tracker.runtime import Dispatcher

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

CUTS = """
import os, sys, warnings
from pathlib import Path
from tracker.io import HitSource

def note(self, path, *others, real=HitSource.__init__, **options):
    if str(path).endswith(".csv"):
        with Path(__file__).with_name("csv_readers").open("a") as log:
            print(os.getpid(), file=log)
    real(self, path, *others, **options)

if "pytest" not in sys.modules:
    HitSource.__init__ = note

def stiff(rows):
    warnings.warn("on a worker")
    return abs(rows["curvature"]) < 0.006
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
    copies = sample_copies(tmp_path / "copies", 2)
    inputs = [os.path.relpath(copy, out) for copy in copies]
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

    assert run(*copies, "-o", out / "single.root", "--summary", out / "single.json") == 0
    assert rows(out / "cluster.root") == rows(out / "single.root")
    cluster, single = (json.loads((out / f"{name}.json").read_text()) for name in ("cluster", "single"))
    assert cluster["passes"] == single["passes"]


@pytest.mark.filterwarnings("ignore:on a worker")
def test_a_local_cluster_filters_pieces_of_a_continuous_readout_and_goes_on_after_a_bad_file(
    tmp_path, out, its2, monkeypatch
):
    monkeypatch.setattr(sys, "path", [*sys.path])
    bad = write_hits(tmp_path / "bad.root", with_nan(sample_hits(0, 62), frame=1))
    simulation = tracker.simulate(its2, frames=40, pileup=1, continuous=True)
    simulation.write(tmp_path / "tree.root")
    hits = simulation.hits
    columns = [hits.x, hits.y, hits.z, hits.layer, hits.sensor_phi, ak.local_index(hits, axis=0) + 0 * hits.x]
    table = np.stack([ak.flatten(column).to_numpy() for column in columns], axis=1)
    np.savetxt(text := tmp_path / "text.csv", table, "%.9g", ",", header="x,y,z,layer,sensor_phi,frame", comments="")
    (tmp_path / "cuts.py").write_text(CUTS)
    options = ["--filter", f"tracklets={tmp_path}/cuts.py:stiff", "--set", "readout.continuous=true"]
    options += ["--set", f"field.map={write_field_map(tmp_path / 'map.txt')}"]
    words = [*COMMAND, bad, tmp_path / "tree.root", text, "-o", out, "--scheduler", "local", *options]
    done = subprocess.run(
        [*words, "--threads", str(max(1, os.cpu_count() // 2))], capture_output=True, text=True, timeout=PATIENCE
    )
    error, *others = sorted(set(done.stderr.splitlines()))
    assert (done.returncode, names(out), others) == (2, ["text.root", "tree.root"], ["tracker: warning: on a worker"])
    assert "bad.root: frame 1" in error
    assert len(set((tmp_path / "csv_readers").read_text().split())) == 1, "the client alone parses a CSV file"
    assert run(tmp_path / "tree.root", "-o", tmp_path / "single.root", *options) == 0
    assert rows(out / "tree.root") == rows(out / "text.root") == rows(tmp_path / "single.root")


class Doomed:
    """A client with one worker, which dies of any piece of `killer.root`, and takes all its tasks with it."""

    def __init__(self):
        self.futures = []

    def nthreads(self):
        return {"worker": 2}

    def submit(self, call, **_):
        name = Path(call.args[1].name).name
        future = Mock(status="pending", is_killer=name == "killer.root")
        future.cancel.side_effect = lambda: setattr(future, "status", "cancelled")

        def result():
            pending = [other for other in self.futures if other.status == "pending"]
            for other in pending if any(other.is_killer for other in pending) else ():
                other.status = "error"
            if future.status == "error":
                raise KilledWorker("task", Mock(), 3)
            future.status = "finished"
            return PieceResult([name], Tally(), [])

        future.result = result
        self.futures.append(future)
        return future


@pytest.mark.parametrize("order", ["killer a b", "a killer b", "a b killer c d e"])
def test_an_input_that_kills_its_worker_fails_alone(its2, order):
    ranges = [FrameRange(f"{name}.root", None, 0, 2, 1e4, 0, 0, Settled(its2)) for name in order.split()]
    cluster = ClusterReconstructor(Job([], "out", its2), ranges, None, Doomed())
    for whole in ranges:
        if whole.name == "killer.root":
            with pytest.raises(tracker.TrackerError, match=r"killer\.root: every worker that tried"):
                list(cluster.outputs([whole], Tally()))
        else:
            assert [name for _, name in cluster.outputs([whole], Tally())] == [whole.name] * 2


def test_an_absent_scheduler_is_a_clear_error(hits, out, monkeypatch, capsys):
    monkeypatch.setattr("tracker.job._connection._CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert run(hits, "-o", out / "t.root", "--scheduler", address) == 2
    assert f"--scheduler {address}: cannot connect" in capsys.readouterr().err
    assert names(out) == []


def test_workers_of_one_machine_take_different_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    code = (
        "import os, tracker.job._gpus as gpus; gpus.claim_gpu(); "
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
    pieces = split(FrameRange("a.root", None, start, start + count, density, 0, 0, None), piece_hits)
    assert [frame for piece in pieces for frame in range(piece.start, piece.stop)] == [*range(start, start + count)]
    assert all(piece.start < piece.stop and (piece.stop - piece.start - 1) * density <= piece_hits for piece in pieces)


def test_a_worker_takes_its_gpu_before_it_imports_a_filter(tmp_path, out, hits, monkeypatch):
    """The import may start CUDA, which reads the variable only then."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "64,67")
    (tmp_path / "cuts.py").write_text(
        "import os\n"
        "with open(__file__ + '.log', 'a') as log:\n"
        "    print(os.environ['CUDA_VISIBLE_DEVICES'], file=log)\n"
        "def keep(rows):\n"
        "    return rows['curvature'] < 1\n"
    )
    words = [*COMMAND, hits, "-o", out / "t.root", "--scheduler", "local", "--filter", f"cells={tmp_path}/cuts.py:keep"]
    subprocess.run([*words, "--backend", "auto"], check=True, timeout=PATIENCE)
    client, *workers = (tmp_path / "cuts.py.log").read_text().split()
    assert client == "64,67"
    assert workers and set(workers) <= {"64", "67"}


def test_a_worker_thread_keeps_one_engine_with_batches_in_flight_together(emulate, monkeypatch, out):
    gpu, busy, start = emulate(), [], Dispatcher._start

    def noting(self, batch, workspace):
        start(self, batch, workspace)
        busy.append((self, sum(other._is_busy for other in self.workspaces)))

    monkeypatch.setattr(Dispatcher, "_start", noting)
    monkeypatch.setattr("tracker.job._worker._budgets", {})
    loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
    loopback["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, memory_limit=0, **loopback) as cluster:
        assert run(SAMPLE, "-o", out / "t.root", "--backend", "cuda", "--scheduler", cluster.scheduler_address) == 0
        assert gpu.finish() == [], "the workers live on, and must give the card back"
    dispatchers, counts = zip(*busy, strict=True)
    assert len(busy) > 4, "there are four tasks"
    assert (len(set(dispatchers)), gpu.calls["cuModuleLoadData"]) == (1, 1)
    assert max(counts) > 1
    assert rows(out / "t.root") == rows(SAMPLE.with_name("its2_sample_reference.root"))
