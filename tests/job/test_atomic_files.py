import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest
from job_support import names

from tracker import TrackerError
from tracker.io._atomic import atomic_path


def publish(target, text="new", overwrite=False):
    with atomic_path(target, overwrite) as scratch:
        scratch.write_text(text)


def leave_scratch(target) -> Path:
    code = "import os, sys, tracker.io._atomic as a\nwith a.atomic_path(sys.argv[1], True): os._exit(0)"
    before = set(target.parent.iterdir())
    subprocess.run([sys.executable, "-c", code, target], check=True)
    (left,) = set(target.parent.iterdir()) - before
    return left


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


def test_the_longest_name_works(out):
    publish(out / ("n" * 255))
    assert names(out) == ["n" * 255]


def test_only_regular_files_are_replaced(out):
    os.mkfifo(out / "pipe")
    with pytest.raises(TrackerError, match="not a regular file"):
        publish(out / "pipe", overwrite=True)
    assert (out / "pipe").is_fifo()


def test_an_error_about_another_file_is_not_blamed_on_the_output(out):
    with pytest.raises(FileNotFoundError), atomic_path(out / "a", False):
        (out / "missing").read_text()
    assert names(out) == []


def test_scratch_of_a_dead_process_goes_and_that_of_a_live_one_stays(out):
    with atomic_path(out / "busy", False) as live:
        dead = leave_scratch(out / "killed")
        publish(out / "a")
        assert live.exists()
        assert not dead.exists()


def test_scratch_of_another_machine_goes_only_when_it_is_old(out):
    young, old = (out / f".{name}.00000000-999999999-00000000.partial" for name in ("young", "old"))
    users = out / ".notes.partial"
    for path in (young, old, users):
        path.touch()
    for path in (old, users):
        os.utime(path, (0, 0))
    publish(out / "a")
    assert names(out) == [users.name, young.name, "a"]
