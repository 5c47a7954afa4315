import errno
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from job_support import names

from tracker import TrackerError
from tracker.inputs import protecting_inputs
from tracker.io.formats._paths import require_file
from tracker.io.output._atomic import atomic_path
from tracker.io.output._scratch import scratch_path


def publish(target, text="new", overwrite=False):
    with atomic_path(target, overwrite) as scratch:
        scratch.write_text(text)


def test_the_name_appears_only_after_the_data_is_synced(out, monkeypatch):
    seen = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: seen.append((out / "a.png").exists()))
    with atomic_path(out / "a.png", False) as scratch:
        assert scratch.suffix == ".png"
    assert seen == [False, True]
    assert names(out) == ["a.png"]


@pytest.mark.parametrize("hard_links", [True, False])
def test_a_file_that_appears_meanwhile_is_kept(out, monkeypatch, hard_links):
    def refuse(*_):
        raise OSError(errno.EPERM, "no hard links")

    if not hard_links:
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    with pytest.raises(TrackerError, match="appeared during the run"), atomic_path(out / "a", False):
        publish(out / "a", "theirs")
    assert (names(out), (out / "a").read_text()) == (["a"], "theirs")


def test_a_link_is_written_through(out):
    publish(out / "real", "old")
    (out / "link").symlink_to("real")
    publish(out / "link", overwrite=True)
    assert (out / "link").is_symlink()
    assert (out / "real").read_text() == "new"


@pytest.mark.parametrize("name", ["n" * 255, "\N{GRINNING FACE}" * 50 + "." + "\N{GRINNING FACE}" * 12])
def test_the_longest_name_works(out, name):
    publish(out / name)
    assert names(out) == [name]


def test_only_regular_files_are_replaced(out):
    os.mkfifo(out / "pipe")
    with pytest.raises(TrackerError, match="not a regular file"):
        publish(out / "pipe", overwrite=True)
    assert (out / "pipe").is_fifo()


def test_an_error_about_another_file_is_not_blamed_on_the_output(out):
    with pytest.raises(FileNotFoundError), atomic_path(out / "a", False):
        (out / "missing").read_text()
    assert names(out) == []


def test_an_output_has_the_permissions_of_any_new_file(out):
    publish(out / "a")
    (out / "b").touch()
    assert (out / "a").stat().st_mode == (out / "b").stat().st_mode


def test_a_command_cannot_replace_a_file_that_it_came_to_read_during_the_work(out):
    publish(out / "a", "old")
    with protecting_inputs(), pytest.raises(TrackerError, match="also an input"), atomic_path(out / "a", True):
        require_file(str(out / "a"))
    assert (names(out), (out / "a").read_text()) == (["a"], "old")
    publish(out / "a", overwrite=True)
    assert (out / "a").read_text() == "new"


WRITER = """
import sys
from tracker.io import atomic_path
with atomic_path(sys.argv[1], False) as scratch:
    print(scratch, flush=True)
    input()
"""


def test_a_scratch_file_stays_while_its_process_lives_or_it_is_an_input(out):
    command = [sys.executable, "-c", WRITER, out / "theirs.root"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        scratch = Path(process.stdout.readline().strip())
        scratch.write_text("half")
        os.utime(scratch, (0, 0))
        publish(out / "a")
        assert scratch.exists()
        process.kill()
    with protecting_inputs():
        require_file(str(scratch))
        publish(out / "b")
    assert scratch.exists()
    publish(out / "c")
    assert names(out) == ["a", "b", "c"]


def test_a_scratch_file_of_another_machine_stays_for_a_week(out, monkeypatch):
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr("tracker.io.output._scratch._machine", lambda: "0" * 16)
        elsewhere.setattr(os, "getpid", lambda: 999_999_999)
        young, old = scratch_path(out / "young", ""), scratch_path(out / "old", "")
    users = out / ".notes.20240101.partial"
    for path, days in [(young, 6), (old, 8), (users, 100)]:
        path.touch()
        os.utime(path, (time.time() - days * 86400,) * 2)
    publish(out / "a")
    assert names(out) == [users.name, young.name, "a"]
