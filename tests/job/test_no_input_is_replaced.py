import shutil

import pytest
from job_support import run, write_field_map

from tracker.cli import main

COMMANDS = {
    "run": "run hits.root --config top.toml -o",
    "summary": "run hits.root --config top.toml -o new.root --summary",
    "trace": "run hits.root --config top.toml -o new.root --trace",
    "simulate": "simulate --frames 1 --config top.toml -o",
    "evaluate": "evaluate t.root --hits hits.root --config top.toml --json",
    "display": "display hits.root t.root --config top.toml -o",
    "bench": "bench hits.root --config top.toml --repeats 1 --backend cpu --json",
}


@pytest.fixture(autouse=True)
def files(tmp_path, hits, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(hits, "hits.root")
    write_field_map(tmp_path / "map.txt")
    (tmp_path / "base.toml").write_text('extends = "its2"\n[field]\nmap = "map.txt"\n')
    (tmp_path / "top.toml").write_text('extends = "base.toml"\n')


def assert_refused(words, victim, capsys):
    before = victim.read_bytes()
    assert main([*words.split(), "--overwrite"]) == 2
    assert "input" in capsys.readouterr().err
    assert victim.read_bytes() == before


@pytest.mark.parametrize("command", COMMANDS)
def test_no_command_replaces_its_config_what_that_extends_or_its_map(command, tmp_path, capsys):
    assert run("hits.root", "-o", "t.root", "--frames", ":1") == 0
    for name in ("top.toml", "base.toml", "map.txt"):
        (link := tmp_path / f"{name}.png").symlink_to(name)
        assert_refused(f"{COMMANDS[command]} in/../{link.name}", tmp_path / name, capsys)


def test_the_input_that_a_tracks_file_records_is_kept_too(tmp_path, capsys):
    assert run("hits.root", "-o", "t.root", "--frames", ":1") == 0
    assert_refused("evaluate t.root --json hits.root", tmp_path / "hits.root", capsys)


def test_init_keeps_its_hits_under_any_spelling(tmp_path, capsys):
    assert_refused("init hits.root:hits --set field.bz=0.5 -o ./hits.root", tmp_path / "hits.root", capsys)
