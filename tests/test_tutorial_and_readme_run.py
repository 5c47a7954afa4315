"""The commands and the Python of the manual work as they are printed."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import tracker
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
            for command in re.findall(r"(?:^|&& \.venv/bin/)tracker (.*)", block * (language == "sh"), re.MULTILINE):
                assert main(shlex.split(command)) == 0, command
        return {path.name for path in tmp_path.iterdir()}

    return follow


def test_the_readme(follow):
    assert {"tracks.root", "report.html", "frame.png"} <= follow("README.md")


def test_the_page_on_quality(follow):
    assert {"report.html", "frame.png", "figures.json", "frame3.png"} <= follow("docs/quality.md")


def test_from_a_foreign_file_to_an_efficiency_plot(follow):
    assert {"my.toml", "efficiency.png", "both.png"} <= follow("docs/tutorial-files.md")
    assert sorted(layer.shape for layer in tracker.load_config("my.toml").layers) == 5 * ["cylinder"] + 8 * ["disc"]
    assert tracker.evaluate("tracks.root", truth="geant.root")["findable_efficiency"] > 0.98


def test_the_page_on_continuous_readout(follow, capsys):
    assert "walk_tracks.root" in follow("docs/readout.md")
    assert "looks continuous" in capsys.readouterr().out


def test_a_study_agrees_with_gluckstern_and_finds_the_k0s(follow):
    names = {}
    assert {"resolution.png", "k0s.png"} <= follow("docs/tutorial-study.md", names)
    assert Path("plots/pt_resolution_vs_pt.pdf").exists()
    for ratios in names["ratios"].values():
        measured = ratios[np.isfinite(ratios)]
        assert len(measured) > 5
        assert measured == pytest.approx(1, abs=0.15)
    peak = names["masses"][abs(names["masses"] - 0.4976) < 0.025]
    assert len(peak) > 200
    assert np.median(peak) == pytest.approx(0.4976, abs=0.001)


def test_a_trained_filter_drops_chance_cells_and_keeps_the_tracks(follow):
    names = {}
    follow("docs/tutorial-stages.md", names)
    assert names["is_kept"][names["is_true"]].mean() > 0.99
    assert names["is_kept"][~names["is_true"]].mean() < 0.8
    assert names["filtered"]["findable_efficiency"] > names["plain"]["findable_efficiency"] - 0.01


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings], page.name
