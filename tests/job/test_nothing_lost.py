import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from job_support import COMMAND, PATIENCE, names, run, sample_copies

import tracker.job._local
from tracker.cli import main
from tracker.io import TracksWriter
from tracker.io.hits._hits import HitSource


@pytest.fixture
def older(out):
    (out / "t.root").write_text("older")
    return out / "t.root"


@pytest.fixture
def no_work(monkeypatch):
    monkeypatch.setattr(tracker.job._local, "Engine", lambda *_, **__: pytest.fail("the work has started"))


def is_intact(older):
    return names(older.parent) == [older.name] and older.read_text() == "older"


def stop_midway(older, number, *options):
    inputs = sample_copies(older.parent.with_name("copies"), 100)
    words = [*COMMAND, *inputs, "-o", older, "--overwrite", "--threads", "1", *options]
    with subprocess.Popen(
        words, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        while process.poll() is None and not any(path.stat().st_size > 200_000 for path in older.parent.iterdir()):
            time.sleep(0.02)
        process.send_signal(number)
        message = process.communicate(timeout=PATIENCE)[1]
    return process.returncode, message


@pytest.mark.parametrize(("number", "word"), [(signal.SIGINT, "interrupted"), (signal.SIGTERM, "ended by SIGTERM")])
def test_a_signal_leaves_the_older_file_and_nothing_else(older, number, word):
    assert stop_midway(older, number) == (128 + number, f"tracker: {word}\n")
    assert is_intact(older)


def test_the_summary_of_an_interrupted_run_has_the_outputs_that_are_complete(out, tmp_path, monkeypatch):
    finish, calls = TracksWriter.finish, iter([True, False])

    def finish_once(writer, provenance):
        if not next(calls):
            raise KeyboardInterrupt
        finish(writer, provenance)

    monkeypatch.setattr(TracksWriter, "finish", finish_once)
    assert run(*sample_copies(tmp_path / "copies", 3), "-o", f"{out}/", "--summary", tmp_path / "s.json") == 130
    summary = json.loads((tmp_path / "s.json").read_text())
    assert (summary["error"], summary["done"], summary["failed"], summary["frames"]) == ("interrupted", 1, 1, 62)
    assert [Path(own["output"]).name for own in summary["outputs"]] == names(out)


def test_what_sigkill_leaves_is_hidden_is_no_summary_and_goes_with_the_next_run(older, hits, tmp_path):
    assert run(hits, "-o", tmp_path / "first.root", "--summary", tmp_path / "s.json") == 0
    assert stop_midway(older, signal.SIGKILL, "--summary", tmp_path / "s.json")[0] == -signal.SIGKILL
    assert older.read_text() == "older"
    (left,) = set(older.parent.iterdir()) - {older}
    assert (left.name[0], left.suffix) == (".", ".partial")
    assert not (tmp_path / "s.json").exists()
    assert run(hits, "-o", older.with_name("next.root")) == 0
    assert names(older.parent) == ["next.root", older.name]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--config missing.toml", "no such file"),
        ("--set field.bz=1e-4", "at least 0.001 T"),
        ("--filter cells=missing:keep", "no module"),
        ("--max-memory 1MB", "too small"),
        ("--trace no/t.json", "no directory"),
    ],
)
def test_an_early_failure_takes_the_place_of_an_earlier_summary(hits, out, words, cause):
    command = [hits, "-o", out / "t.root", "--overwrite", "--frames", ":1", "--summary", out / "s.json"]
    assert run(*command) == 0
    good = json.loads((out / "s.json").read_text())
    assert run(*command, *words.split()) == 2
    bad = json.loads((out / "s.json").read_text())
    assert (good["error"], bad["done"], bad["failed"], list(bad)) == (None, 0, 1, list(good))
    assert cause in bad["error"]


def test_a_usage_error_removes_an_earlier_summary_and_no_other_file(hits, older):
    summary = older.with_name("s.json")
    assert run(hits, "-o", hits.with_name("t.root"), "--summary", summary) == 0
    for name in (summary, older):
        with pytest.raises(SystemExit):
            run(hits, "--threads", "0", "--summary", name, "--overwrite")
    assert is_intact(older)


@pytest.mark.parametrize("room", [100, 20_000, 1_000_000])
def test_a_full_disk_is_a_clear_error(older, room, capsys):
    resource = pytest.importorskip("resource")
    inputs = sample_copies(older.parent.with_name("copies"), 4)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        code = run(*inputs, "-o", older, "--overwrite")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (code, capsys.readouterr().err) == (2, f"tracker: error: {older}: cannot be written: File too large\n")
    assert is_intact(older)


@pytest.mark.parametrize(("owner", "method"), [(HitSource, "convert"), (TracksWriter, "append")])
@pytest.mark.parametrize(
    ("error", "code", "text"), [(MemoryError(), 2, "--max-memory"), (KeyError("x"), 70, "KeyError")]
)
def test_an_error_in_any_thread_ends_the_run(older, hits, monkeypatch, capsys, owner, method, error, code, text):
    real, calls = getattr(owner, method), []

    def fail_later(*arguments):
        calls.append(None)
        if len(calls) == 3:
            raise error
        return real(*arguments)

    monkeypatch.setattr(owner, method, fail_later)
    copies = [shutil.copy(hits, hits.with_stem(str(number))) for number in range(8)]
    assert run(*copies, "-o", older, "--overwrite") == code
    (message,) = capsys.readouterr().err.splitlines()
    assert text in message
    assert is_intact(older)


def test_a_closed_pipe_costs_the_summary_but_not_the_output(hits, out):
    reader, writer = os.pipe()
    os.close(reader)
    words = [*COMMAND, hits, "-o", out / "t.root"]
    done = subprocess.run(words, stdout=writer, stderr=subprocess.PIPE, timeout=PATIENCE)
    os.close(writer)
    assert (done.returncode, done.stderr, names(out)) == (141, b"", ["t.root"])


@pytest.mark.usefixtures("no_work")
@pytest.mark.parametrize("flag", ["-o", "--summary", "--trace"])
def test_an_existing_file_needs_overwrite(older, hits, flag, capsys):
    assert run(hits, "-o", older.with_name("new.root"), flag, older) == 2
    assert "already exists; pass --overwrite" in capsys.readouterr().err
    assert is_intact(older)


@pytest.mark.usefixtures("no_work")
@pytest.mark.parametrize("way", ["same", "spelling", "symlink", "hardlink", "directory", "summary"])
def test_an_input_is_never_an_output(hits, out, way, capsys):
    (out / "symlink").symlink_to(hits)
    (out / "hardlink").hardlink_to(hits)
    words = {
        "same": ["-o", hits],
        "spelling": ["-o", out / ".." / "in" / "hits.root"],
        "directory": ["-o", hits.parent],
        "summary": ["-o", out / "t.root", "--summary", hits],
    }.get(way, ["-o", out / way])
    before = hits.read_bytes()
    assert run(hits, *words, "--overwrite") == 2
    assert "is also an input" in capsys.readouterr().err
    assert hits.read_bytes() == before


@pytest.mark.usefixtures("no_work")
@pytest.mark.parametrize("place", ["missing/t.root", "t.root/t.root", "t.root/", "n" * 300])
def test_an_unwritable_output_is_found_before_the_work(older, hits, place, capsys):
    assert run(hits, "-o", f"{older.parent}/{place}") == 2
    assert "cannot be written" in capsys.readouterr().err
    assert is_intact(older)


@pytest.mark.usefixtures("no_work")
@pytest.mark.parametrize("name", ["t.parquet", "t.csv", "t.H5", "t.json", "t.root.gz"])
def test_the_suffix_of_another_format_is_refused_before_the_work(out, name, capsys, monkeypatch):
    monkeypatch.setattr("tracker.simulation._simulate.make_collisions", lambda *_: pytest.fail("the work has started"))
    # The inputs do not exist, so a command that opened one would give another error.
    for command in (
        ["run", "a.root", "-o"],
        ["simulate", "-o"],
        ["evaluate", "a.root", "--truth", "b.root", "--matches"],
    ):
        assert main([*command, str(out / name)]) == 2
        error = capsys.readouterr().err
        assert f"{name}: cannot be written as .{name.rpartition('.')[2].lower()}" in error
        assert "ends in .root" in error
    assert names(out) == []


@pytest.mark.parametrize("name", ["tracks", "tracks.v2", "tracks.ROOT", "hits.csv.root", "tracks.parquet/"])
def test_a_name_that_says_no_other_format_gets_root(hits, out, name):
    assert run(hits, "-o", f"{out}/{name}", "--frames", ":1") == 0
    (written,) = (path for path in out.rglob("*") if path.is_file())
    assert written.read_bytes()[:4] == b"root"
