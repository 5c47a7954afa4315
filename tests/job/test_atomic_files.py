import errno
import os
from pathlib import Path

import pytest
from job_support import names

from tracker import TrackerError
from tracker.inputs import protecting_inputs
from tracker.io.formats._paths import require_file
from tracker.io.output._atomic import atomic_path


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
