"""Every relative link in the repository's Markdown leads to a file, and every anchor to a heading."""

import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# The folders are named, because a clone may also hold a virtual environment with Markdown files of its own.
FOLDERS = ("benchmarks", "configs", "docs", "sample_data", "scripts", "tests", "tracker")
PAGES = sorted([*ROOT.glob("*.md"), *(page for folder in FOLDERS for page in (ROOT / folder).rglob("*.md"))])


def prose(page):
    """Return the page without its fenced blocks, in which `#` starts no heading."""
    return re.sub(r"^ *```.*?^ *```", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """Return the anchors that GitHub gives the headings. It numbers a heading that is repeated."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)
    return {f"{name}-{repeat}" if repeat else name for name, count in counts.items() for repeat in range(count)}


def broken_links(page):
    text = re.sub(r"`[^`]*`|\$\$[^$]*\$\$|\$[^$\n]*\$", "", prose(page))  # Code and formulas hold no links.
    broken = []
    for link in re.findall(r'(?:\]\(|(?:src|href)=")(?!\w+:)([^)"\s]+)', text):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    assert broken_links(page) == []


def test_broken_links_are_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `[input]` table\n## Twice\n## Twice\n```sh\n# comment\n```\n"
        "[good](#the-input-table) [good](page.md#twice-1) [good](https://example.org) `a[0](b)`\n"
        '[bad](#comment) [bad](page.md#twice-2) [bad](gone.md) <img src="gone.png">\n'
    )
    assert broken_links(page) == ["#comment", "page.md#twice-2", "gone.md", "gone.png"]
