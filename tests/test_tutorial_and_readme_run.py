"""The commands and the Python of the manual work as they are printed."""

import re
import shlex
from pathlib import Path

import pytest

import tracker
from tracker.cli import main

ROOT = Path(__file__).parents[1]


@pytest.fixture
def follow(tmp_path, monkeypatch):
    for folder in ("sample_data", "docs"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)

    def follow(page):
        text = (ROOT / page).read_text()
        for language, block in re.findall(r"^```(python|sh)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            if language == "python":
                exec(compile(block, page, "exec"), {})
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


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings], page.name
