"""The commands and the Python of the manual work as they are printed."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

import tracker
from tracker import quality
from tracker.cli import main

ROOT = Path(__file__).parents[1]


@pytest.fixture
def follow(tmp_path, monkeypatch):
    for folder in ("sample_data", "docs"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)

    def follow(page, names=None):
        """With `names`, the Python blocks go on from each other, and leave their variables there."""
        text = (ROOT / page).read_text()
        for language, block in re.findall(r"^```(python|sh)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            if language == "python":
                exec(compile(block, page, "exec"), {} if names is None else names)
            for command in re.findall(r"^python (docs/.*)", block * (language == "sh"), re.MULTILINE):
                monkeypatch.setattr(sys, "argv", shlex.split(command))
                runpy.run_path(sys.argv[0], run_name="__main__")
            for command in re.findall(r"(?:^|&& \.venv/bin/)tracker (.*)", block * (language == "sh"), re.MULTILINE):
                assert main(shlex.split(command)) == 0, command
        return {path.name for path in tmp_path.iterdir()}

    return follow


def test_the_readme(follow):
    assert {"tracks.root", "report.html", "frame.png"} <= follow("README.md")


@pytest.mark.slow
def test_the_page_on_quality(follow):
    assert {"report.html", "frame.png", "figures.json", "frame3.png"} <= follow("docs/quality.md")


def test_the_python_page_names_the_functions_of_quality():
    functions = {name for name in quality.__all__ if name.islower()}
    assert functions >= {"display", "save", "validate"}
    assert [name for name in functions if f"`{name}" not in (ROOT / "docs" / "python.md").read_text()] == []


@pytest.mark.slow
def test_from_a_foreign_file_to_an_efficiency_plot(follow):
    assert {"my.toml", "efficiency.png", "both.png"} <= follow("docs/tutorial-files.md")
    assert sorted(layer.shape for layer in tracker.load_config("my.toml").layers) == 5 * ["cylinder"] + 8 * ["disc"]
    assert tracker.evaluate("tracks.root", truth="geant.root")["findable_efficiency"] > 0.98


@pytest.mark.slow
def test_the_page_on_conditions(follow, capsys):
    follow("docs/conditions.md")
    shown = (ROOT / "docs/conditions.md").read_text().split("these lines:\n\n```\n")[1].split("```")[0]
    assert shown in capsys.readouterr().out


def test_the_page_on_continuous_readout(follow, capsys):
    assert "walk_tracks.root" in follow("docs/readout.md")
    assert "looks continuous" in capsys.readouterr().out


@pytest.mark.slow
def test_a_study_compares_two_layouts_and_finds_the_d0_in_each(follow):
    names = {}
    assert {"alice3.png", "cld.png", "report.html", "d0.png"} <= follow("docs/tutorial-study.md", names)
    assert len(names["d0s"]) == 2
    for d0s in names["d0s"].values():
        pulls = ((d0s.mass - 1.86484) / d0s.mass_error).to_numpy()
        peak = pulls[abs(pulls) < 3.5]
        assert len(peak) > 200
        assert np.median(peak) == pytest.approx(0, abs=0.2)
        assert np.median(abs(peak)) == pytest.approx(0.674, rel=0.25)


@pytest.mark.slow
def test_the_page_on_simulation(follow):
    assert {"muons.root", "on.root", "off.root", "hits.root"} <= follow("docs/simulation.md")


@pytest.mark.slow
def test_an_alignment_restores_the_k0s_peak(follow):
    names = {}
    assert {"alignment.html", "alignment_k0s.png"} <= follow("docs/tutorial-alignment.md", names)
    before, after = (abs(names["masses"][name] - 0.4976) < 0.01 for name in ("before", "after"))
    assert after.sum() > max(200, 1.7 * before.sum())
    assert np.median(names["masses"]["after"][after]) == pytest.approx(0.4976, abs=0.001)
    assert "constants.csv" in follow("docs/alignment.md")


@pytest.mark.slow
def test_a_trained_filter_drops_chance_cells_and_keeps_the_tracks(follow):
    names = {}
    follow("docs/tutorial-stages.md", names)
    assert names["is_kept"][names["is_true"]].mean() > 0.99
    assert names["is_kept"][~names["is_true"]].mean() < 0.8
    assert names["filtered"]["findable_efficiency"] > names["plain"]["findable_efficiency"] - 0.01


@pytest.mark.parametrize("page", ["configuration.md", "detectors.md", "input.md"])
def test_the_printed_configs_load(page, tmp_path):
    blocks = re.findall(r"^```toml\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)
    assert blocks
    for block in blocks:
        preset = 'extends = "its2"\n' if block.startswith("[[passes]]") else ""
        (tmp_path / "printed.toml").write_text(preset + block)
        assert tracker.load_config(tmp_path / "printed.toml").passes
