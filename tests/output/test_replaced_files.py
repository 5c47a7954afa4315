"""An output that replaces a file is never open to more people than that file was, and any name will do for it."""

import io
import json
import os
import struct
from contextlib import redirect_stdout
from pathlib import Path

import pytest

import tracker
from tracker.cli import main
from tracker.io import atomic_path
from tracker.quality import save

ACL = "system.posix_acl_access"


@pytest.fixture(autouse=True)
def usual_umask(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode_of(path):
    return Path(path).stat().st_mode & 0o777


def replace_file(name):
    """Return the mode that the scratch file had."""
    with atomic_path(name, overwrite=True) as scratch:
        scratch.write_text("new")
        return mode_of(scratch)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_the_mode_is_kept_and_the_scratch_file_is_private(mode):
    assert replace_file("out") == mode_of("out") == 0o644
    Path("out").chmod(mode)
    Path("link").symlink_to("out")
    assert (replace_file("link"), mode_of("out")) == (0o600, mode)


def test_a_group_that_cannot_be_kept_passes_its_rights_to_no_other(monkeypatch):
    replace_file("out")
    others = [group for group in ([4321] if os.geteuid() == 0 else os.getgroups()) if group != os.getegid()]
    if not others:
        pytest.skip("needs a user with a second group")
    os.chown("out", -1, others[0])
    Path("out").chmod(0o660)
    replace_file("out")
    assert (Path("out").stat().st_gid, mode_of("out")) == (others[0], 0o660)

    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "chown", refuse)
    replace_file("out")
    assert mode_of("out") == 0o600


def test_an_access_control_list_is_kept_and_none_is_inherited(tmp_path):
    def readable_by(user):
        entries = [(1, 6, -1), (2, 4, user), (4, 0, -1), (16, 4, -1), (32, 0, -1)]  # Owner, user, group, mask, others.
        return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)

    replace_file("plain"), replace_file("listed")
    try:
        os.setxattr("listed", ACL, readable_by(1234))
        os.setxattr(tmp_path, "system.posix_acl_default", readable_by(4321))
    except (OSError, AttributeError):
        pytest.skip("needs a file system with access control lists")
    replace_file("plain"), replace_file("listed")
    assert (ACL in os.listxattr("plain"), os.getxattr("listed", ACL)) == (False, readable_by(1234))


def test_commands_keep_modes_and_take_names_that_are_not_utf8():
    name = os.fsdecode(b"caf\xe9")
    commands = [
        f"simulate --frames 2 --multiplicity 20 -o {name}.root",
        f"run {name}.root --config its2 --threads 1 -o {name}.out.root --summary s.json --trace t.json",
        f"evaluate {name}.out.root --truth {name}.root --json e.json --matches m.root",
    ]
    for output in (f"{name}.root", f"{name}.out.root", "s.json", "t.json", "e.json", "m.root"):
        Path(output).touch(0o600)
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8")):
        # The second run finds a summary, which it removes before it begins.
        assert [main([*commands[n].split(), "--overwrite"]) for n in (0, 1, 1, 2)] == [0, 0, 0, 0]
        assert main(["inspect", f"{name}.root"]) == 0
    assert [mode_of(path) for path in Path().iterdir()] == 6 * [0o600]
    assert json.loads(Path("s.json").read_text())["outputs"][0]["inputs"] == [f"{name}.root"]
    evaluation = tracker.evaluate(f"{name}.out.root", f"{name}.root")
    evaluation.panels = evaluation.panels[:1]  # The other plots would only take time.
    save([evaluation, evaluation], report="r.html")
    assert "<th>caf\\xe9.out.root</th>" in Path("r.html").read_text("utf-8")
